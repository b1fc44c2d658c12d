//! A JSON plan has the attributes of an unchanged object four times. This keeps them once.

use std::collections::HashMap;

use serde::de::IgnoredAny;
use sha2::{Digest, Sha256};

use crate::lang::functions::hex;

/// What stands before the attributes of an object.
const KEYS: [&str; 3] = [r#""values":"#, r#""before":"#, r#""after":"#];
/// These are the `values` of a whole state.
const WHOLE_STATES: [&str; 2] = [r#"{"outputs":"#, r#"{"root_module":"#];
/// A reference would save too little of anything shorter.
const MIN_BYTES: usize = 200;
/// It stands on both sides of a reference. JSON text never holds it.
const MARK: char = '\u{1}';

/// Gives the plan with references in place of attributes, and a line for each reference. `plan`
/// must be on one line.
pub fn split(plan: &str) -> (String, String) {
    let (mut skeleton, mut lines, mut known) = (String::new(), String::new(), HashMap::new());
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
        if length < MIN_BYTES || known.get(&name).is_some_and(|other| *other != text) {
            continue;
        }
        skeleton += &format!("{}{MARK}{name}{MARK}", &before[copied..]);
        copied = before.len() + length;
        if known.insert(name.clone(), text).is_none() {
            lines += &format!("{name} {text}\n");
        }
    }
    (skeleton + &plan[copied..], lines)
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
        let (skeleton, lines) = split(&plan);
        assert_eq!((skeleton.matches(MARK).count(), lines.lines().count()), (6, 1));
        assert_eq!(join(&skeleton, &lines), Some(plan));
        assert_eq!(join(&skeleton, ""), None);
    }
}
