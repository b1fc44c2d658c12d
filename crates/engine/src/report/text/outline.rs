//! Reads a plan's text back into its parts. A run keeps only the text, which pages and terminals colour.

/// The line that heads each part is left out, as are the legend and the summary.
#[derive(Debug, Default)]
pub struct Outline<'a> {
    pub drift: Vec<Entry<'a>>,
    pub changes: Vec<Entry<'a>>,
    pub outputs: Vec<Line<'a>>,
}

/// What is said of one object.
#[derive(Debug)]
pub struct Entry<'a> {
    /// Its address, and what happens to it.
    pub title: &'a str,
    pub remarks: Vec<&'a str>,
    pub lines: Vec<Line<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Line<'a> {
    /// As in the legend, or empty.
    pub sign: &'a str,
    /// The same, unless the line only has it from a heredoc that comes or goes as a whole.
    pub written_sign: &'a str,
    pub is_in_heredoc: bool,
    /// The whole line, with its sign.
    pub text: &'a str,
    /// It ends with [`FORCES_REPLACEMENT`], and that is no part of a value.
    pub forces_replacement: bool,
}

pub(super) const DRIFT: &str = "These objects changed outside of aplomb:";
pub(super) const CHANGES: &str = "Planned actions:";
pub(super) const OUTPUTS: &str = "Changes to Outputs:";
pub const FORCES_REPLACEMENT: &str = " # forces replacement";

pub fn lines(text: &str) -> impl Iterator<Item = Line<'_>> {
    let mut signs = Signs::default();
    text.lines().map(move |text| signs.read(text))
}

impl<'a> Outline<'a> {
    pub fn of(text: &'a str) -> Self {
        let (mut outline, mut part) = (Self::default(), "");
        for line in lines(text) {
            if line.text.starts_with(|first| first != ' ') && line.sign.is_empty() {
                part = line.text;
                continue;
            }
            match part {
                DRIFT => add(&mut outline.drift, line),
                CHANGES => add(&mut outline.changes, line),
                OUTPUTS => outline.outputs.push(line),
                _ => {}
            }
        }
        for entry in outline.drift.iter_mut().chain(&mut outline.changes) {
            entry.lines.pop_if(|last| last.text.is_empty());
        }
        outline
    }
}

impl Entry<'_> {
    pub fn sign(&self) -> &str {
        self.lines.first().map_or("", |line| line.sign)
    }
}

fn add<'a>(entries: &mut Vec<Entry<'a>>, line: Line<'a>) {
    match (line.text.strip_prefix("  # "), entries.last_mut()) {
        (Some(remark), Some(entry)) if remark.starts_with('(') => {
            entry.remarks.push(remark[1..].strip_suffix(')').unwrap_or(remark));
        }
        (Some(title), _) => entries.push(Entry { title, remarks: Vec::new(), lines: Vec::new() }),
        (None, Some(entry)) => entry.lines.push(line),
        (None, None) => {}
    }
}

/// Finds each line's sign. The text of a heredoc may itself start with what looks like one.
#[derive(Default)]
struct Signs<'a> {
    /// The column in which the open heredoc's `EOT` will stand.
    heredoc: Option<usize>,
    /// The lines of a heredoc that comes or goes as a whole have no sign of their own.
    inherited: &'a str,
}

impl<'a> Signs<'a> {
    fn read(&mut self, text: &'a str) -> Line<'a> {
        let indent = text.len() - text.trim_start_matches(' ').len();
        if let Some(end) = self.heredoc.filter(|end| indent != *end || text.len() == indent) {
            let written_sign = text.get(end..end + 4).map_or("", str::trim);
            let sign = if written_sign.is_empty() { self.inherited } else { written_sign };
            return Line {
                sign,
                written_sign,
                is_in_heredoc: true,
                text,
                forces_replacement: false,
            };
        }
        let word = text[indent..].split(' ').next().unwrap_or_default();
        let is_sign = (indent + word.len()) % 4 == 3 && word.chars().all(|c| "+-~/.<=".contains(c));
        let (sign, start) = if is_sign { (word, indent + word.len() + 1) } else { ("", indent) };
        self.heredoc =
            text.trim_end_matches(FORCES_REPLACEMENT).ends_with("<<-EOT").then_some(start);
        self.inherited = if matches!(sign, "+" | "-") { sign } else { "" };
        let forces_replacement = text.ends_with(FORCES_REPLACEMENT);
        Line { sign, written_sign: sign, is_in_heredoc: false, text, forces_replacement }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::engine::plan::{Action, Reason};
    use crate::report::fixture::{drifted, plan_of};
    use crate::report::text;

    #[test]
    fn each_action_is_known_by_its_sign_and_keeps_its_remarks() {
        let (old, new, none) = (json!({"name": "a"}), json!({"name": "b"}), json!(null));
        let table = [
            (Action::Create, &none, &new, "+", "thing.a will be created"),
            (Action::Update, &old, &new, "~", "thing.a will be updated in-place"),
            (Action::Delete, &old, &none, "-", "thing.a will be destroyed"),
            (Action::DeleteThenCreate, &old, &new, "-/+", "thing.a must be replaced"),
            (Action::CreateThenDelete, &old, &new, "+/-", "thing.a must be replaced"),
            (
                Action::ForgetThenCreate,
                &old,
                &new,
                "./+",
                "thing.a must be replaced, and the old object will not be destroyed",
            ),
        ];
        for (action, before, after, sign, title) in table {
            let mut plan = plan_of(action, before.clone(), after.clone());
            plan.changes[0].reason = Some(Reason::Requested);
            let text = text(&plan);
            let [entry] = &Outline::of(&text).changes[..] else { panic!("{text}") };
            assert_eq!((entry.sign(), entry.title), (sign, title));
            assert_eq!(entry.remarks, ["its replacement was asked for"]);
            assert_eq!(entry.lines.last().unwrap().text, "    }");
        }
    }

    #[test]
    fn drift_is_kept_apart_from_the_changes() {
        let plan = plan_of(Action::Update, json!({"size": 5}), json!({"size": 1}));
        let text = text(&drifted(json!({"size": 1}), plan));
        let Outline { drift, changes, .. } = Outline::of(&text);
        assert_eq!((drift.len(), changes.len()), (1, 1));
        assert_eq!(drift[0].title, "thing.a has changed");
    }

    #[test]
    fn a_value_cannot_pass_for_a_sign_or_a_heading() {
        let kept = "  - item\nEOT\n  # thing.b will be destroyed\n\nPlanned actions:\n";
        let [old, new] = ["old\n", "new\n"].map(|last| json!({"name": format!("{kept}{last}")}));
        let text = text(&plan_of(Action::Update, old, new));
        let [entry] = &Outline::of(&text).changes[..] else { panic!("{text}") };
        let signs: Vec<_> = entry.lines.iter().map(|line| line.sign).collect();
        assert_eq!(signs, ["~", "~", "", "", "", "", "", "-", "+", "", ""], "{text}");

        let added = json!({"name": format!("a{FORCES_REPLACEMENT}\nb\n")});
        let text = super::super::text(&plan_of(Action::Create, json!(null), added));
        let body = Outline::of(&text).changes[0].lines[2];
        assert!(body.text.ends_with(FORCES_REPLACEMENT) && !body.forces_replacement, "{text}");
        assert_eq!(body.sign, "+");
    }
}
