//! What becomes of the root module's outputs.

use std::collections::BTreeSet;

use super::planner::Findings;
use super::{Action, OutputChange, Selection};
use crate::engine::program::Program;
use crate::state::{Edit, Output};
use crate::value::{Marks, Name, Value};

/// Outputs that are known or gone wait for nothing, so they go into the refreshed state.
pub fn changes(
    program: &Program,
    selection: &Selection,
    findings: &mut Findings,
) -> Vec<OutputChange> {
    let old = findings.state.outputs.clone();
    let names: BTreeSet<Name> = old
        .keys()
        .filter(|_| selection.is_everything())
        .chain(findings.outputs.keys())
        .cloned()
        .collect();
    let change = |name: Name| {
        let (stored, planned) = (old.get(&name), findings.outputs.get(&name));
        let before = stored.map_or(Value::NULL, |output| output.value.clone());
        let after = planned.cloned().unwrap_or(Value::NULL);
        let was_sensitive = stored.is_some_and(|output| output.sensitive);
        let sensitive = planned.is_some()
            && program.root.declared.outputs.get(&name).is_some_and(|output| output.sensitive);
        let action = match (stored, planned) {
            (_, None) => Action::Delete,
            _ if before.is_null() && after.is_null() => Action::NoOp,
            (None, _) => Action::Create,
            _ if before.same_as(&after) && was_sensitive == sensitive => Action::NoOp,
            _ => Action::Update,
        };
        let change = OutputChange { name, action, before, after, was_sensitive, sensitive };
        if change.after.is_wholly_known() {
            findings.state.edit(change.edit(&change.after));
        }
        change
    };
    names.into_iter().map(change).collect()
}

impl OutputChange {
    /// A null output is not stored.
    pub(in crate::engine) fn edit(&self, value: &Value) -> Edit {
        if value.is_null() {
            return Edit::RemoveOutput(self.name.clone());
        }
        let value = value.without_marks(Marks::SENSITIVE).unknowns_as_null();
        Edit::SetOutput(self.name.clone(), Output { value, sensitive: self.sensitive })
    }
}
