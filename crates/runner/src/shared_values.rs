//! A JSON plan has the attributes of an unchanged object four times. This keeps them once.

use std::collections::HashMap;
use std::ops::Range;

use aplomb_lang::lang::functions::hex;
use serde::de::IgnoredAny;
use sha2::{Digest, Sha256};

/// What stands before the attributes of an object.
const KEYS: [&str; 3] = [r#""values":"#, r#""before":"#, r#""after":"#];
/// These are the `values` of a whole state.
const WHOLE_STATES: [&str; 2] = [r#"{"outputs":"#, r#"{"root_module":"#];
/// A reference would save too little of anything shorter.
const MIN_BYTES: usize = 200;
/// It stands on both sides of a reference. JSON text never holds it.
const MARK: char = '\u{1}';

#[derive(Default)]
pub struct SharedValues {
    /// One for each reference.
    pub lines: String,
    /// Where in them each reference has its text.
    known: HashMap<String, Range<usize>>,
}

impl SharedValues {
    /// Gives a part of a plan with references in place of attributes. It must be on one line.
    pub fn split(&mut self, plan: &str) -> String {
        let (Self { lines, known }, mut skeleton) = (self, String::new());
        let mut copied = 0;
        for (start, _) in plan.match_indices(r#"":{"#) {
            let (before, rest) = plan.split_at(start + 2);
            if before.len() < copied
                || !KEYS.iter().any(|key| before.ends_with(key))
                || WHOLE_STATES.iter().any(|it| rest.starts_with(it))
            {
                continue;
            }
            let mut reader = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
            let length = reader.next().and_then(Result::ok).map_or(0, |_| reader.byte_offset());
            let (text, name) = (&rest[..length], hex(&Sha256::digest(&rest[..length])[..6]));
            if length < MIN_BYTES
                || known.get(&name).is_some_and(|other| lines[other.clone()] != *text)
            {
                continue;
            }
            skeleton += &format!("{}{MARK}{name}{MARK}", &before[copied..]);
            copied = before.len() + length;
            known.entry(name).or_insert_with_key(|name| {
                lines.extend([name, " ", text, "\n"]);
                lines.len() - length - 1..lines.len() - 1
            });
        }
        skeleton + &plan[copied..]
    }
}

/// `None` if a reference has no line.
pub fn join(skeleton: &str, lines: &str) -> Option<String> {
    let known = HashMap::<_, _>::from_iter(lines.lines().filter_map(|line| line.split_once(' ')));
    let parts = skeleton.split(MARK).enumerate();
    parts
        .map(|(at, part)| if at % 2 == 0 { Some(part) } else { known.get(part).copied() })
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn attributes_are_kept_once_and_come_back_as_they_were() {
        let text = format!("\"after\":{{\n\u{1} é {}", "x".repeat(MIN_BYTES));
        let (large, small) = (json!({ "text": text, "values": { "a": 1 } }), json!({ "a": 1 }));
        let state = json!({ "root_module": [{ "values": large }, { "values": small }] });
        let change = json!({ "before": large, "after": large });
        let plan = json!({ "values": state, "change": change, "output": text }).to_string();
        let mut shared = SharedValues::default();
        let (skeleton, lines) = (shared.split(&plan), shared.lines);
        assert_eq!((skeleton.matches(MARK).count(), lines.lines().count()), (6, 1));
        assert_eq!(join(&skeleton, &lines), Some(plan));
        assert_eq!(join(&skeleton, ""), None);
    }
}
