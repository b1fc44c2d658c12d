//! What a plan shows to people, as data. Text, pages and terminals are rendered from it.
//!
//! Stored plans have this form.

use serde::{Deserialize, Serialize};

use super::page::{Line, LineKind, Page};
use crate::engine::plan::{Action, Goal, Summary};

/// With its secrets hidden, and all its text printable.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outline {
    pub goal: Goal,
    /// Whether an apply would change nothing.
    pub is_empty: bool,
    /// A line for each provider or module whose version it changes.
    pub versions: Vec<String>,
    pub drift: Vec<Entry>,
    pub changes: Vec<Entry>,
    pub summary: Summary,
    pub outputs: Vec<Line>,
}

/// What is said of one object.
#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub action: Action,
    pub is_import: bool,
    /// Its address, and what happens to it.
    pub title: String,
    pub remarks: Vec<String>,
    pub lines: Vec<Line>,
}

pub(super) const LEGEND: [(Action, &str, &str); 8] = [
    (Action::Create, "+", "create"),
    (Action::Update, "~", "update in place"),
    (Action::Delete, "-", "destroy"),
    (Action::DeleteThenCreate, "-/+", "destroy, then create a replacement"),
    (Action::CreateThenDelete, "+/-", "create a replacement, then destroy"),
    (Action::Forget, ".", "remove from the state, without destroying"),
    (Action::ForgetThenCreate, "./+", "create a replacement, and forget the old object"),
    (Action::Read, "<=", "read during the apply"),
];

impl Outline {
    pub fn text(&self) -> String {
        super::page::text(&self.lines())
    }

    /// The whole plan, with its headings, its legend and its summary.
    pub fn lines(&self) -> Vec<Line> {
        let mut page = Page::default();
        if !self.versions.is_empty() {
            page.heading("These versions change:");
            self.versions.iter().for_each(|version| page.line(1, "~", version));
        }
        if !self.drift.is_empty() {
            page.heading("These objects changed outside of aplomb:");
            self.drift.iter().for_each(|entry| entry.add_to(&mut page));
            if self.goal == Goal::RefreshOnly {
                page.heading("An apply records this in the state, and changes no real object.");
            }
        }
        if !self.changes.is_empty() {
            page.heading("Planned actions:");
            for (action, sign, meaning) in LEGEND {
                if self.changes.iter().any(|entry| entry.action == action) {
                    page.line(1, sign, meaning);
                }
            }
            self.changes.iter().for_each(|entry| entry.add_to(&mut page));
            page.heading(format!("Plan: {}.", self.summary));
        }
        if !self.outputs.is_empty() {
            page.heading("Changes to Outputs:");
            page.lines.extend_from_slice(&self.outputs);
        }
        if self.is_empty {
            page.heading(match self.goal {
                Goal::Converge => "No changes. The infrastructure matches the configuration.",
                Goal::Destroy => "No changes. There is nothing to destroy.",
                Goal::RefreshOnly => "No changes. The state matches the infrastructure.",
            });
        }
        page.lines
    }

    /// All of its text that comes from a configuration, a state or a provider.
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let entries = self.drift.iter_mut().chain(&mut self.changes).flat_map(|entry| {
            let lines = entry.lines.iter_mut().map(|line| &mut line.text);
            std::iter::once(&mut entry.title).chain(&mut entry.remarks).chain(lines)
        });
        entries.chain(self.outputs.iter_mut().map(|line| &mut line.text))
    }
}

impl Entry {
    fn add_to(&self, page: &mut Page) {
        page.gap();
        page.lines.push(Line::new(LineKind::Heading, format!("  # {}", self.title)));
        let remarks = self.remarks.iter().map(|remark| format!("  # ({remark})"));
        page.lines.extend(remarks.map(|text| Line::new(LineKind::Remark, text)));
        page.lines.extend_from_slice(&self.lines);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::engine::plan::Reason;
    use crate::report::fixture::{drifted, plan_of};
    use crate::report::{FORCES_REPLACEMENT, outline};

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
            let [entry] = &outline(&plan).changes[..] else { panic!("{title}") };
            assert_eq!((&*entry.lines[0].sign, &*entry.title), (sign, title));
            assert_eq!(entry.remarks, ["its replacement was asked for"]);
            assert_eq!(entry.lines.last().unwrap().to_string(), "    }");
        }
    }

    #[test]
    fn drift_is_kept_apart_from_the_changes() {
        let plan = plan_of(Action::Update, json!({"size": 5}), json!({"size": 1}));
        let Outline { drift, changes, .. } = outline(&drifted(json!({"size": 1}), plan));
        assert_eq!((drift.len(), changes.len()), (1, 1));
        assert_eq!(drift[0].title, "thing.a has changed");
    }

    #[test]
    fn a_value_cannot_pass_for_a_sign_or_a_heading() {
        let kept = "  - item\nEOT\n  # thing.b will be destroyed\n\nPlanned actions:\n";
        let [old, new] = ["old\n", "new\n"].map(|last| json!({"name": format!("{kept}{last}")}));
        let [entry] = &outline(&plan_of(Action::Update, old, new)).changes[..] else { panic!() };
        let signs: Vec<_> = entry.lines.iter().map(|line| &*line.sign).collect();
        assert_eq!(signs, ["~", "~", "", "", "", "", "", "-", "+", "", ""]);

        let added = json!({"name": format!("a{FORCES_REPLACEMENT}\nb\n")});
        let body = &outline(&plan_of(Action::Create, json!(null), added)).changes[0].lines[2];
        assert!(body.text.ends_with(FORCES_REPLACEMENT) && !body.forces_replacement, "{body}");
        assert_eq!(body.kind, LineKind::Heredoc);
    }
}
