//! How much of its refresh an unattended plan may save. A read is only an observation: the state
//! stays what was last applied, so that a false answer loses nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Action, Change, Goal, Plan, Selection, Volatile};
use crate::module::addr::{Mode, ObjectAddr};
use crate::state::{Edit, Intent, Object, Operation, State};

/// Divides the refresh into what an apply saves first and last. `moved` is the stored state after
/// the configuration's moves, and `refreshed` what the plan has made of that.
pub fn divide(plan: &mut Plan, moved: &State, refreshed: &State) {
    let (mut first, mut last) = (refreshed.clone(), Vec::new());
    if let Selection::Correction(_) = plan.options.selection {
        let is_planned = |addr: &ObjectAddr| plan.change(addr).is_some();
        let interrupted = plan.refreshed.iter().filter(|edit| {
            object_of(edit).is_some_and(|it| is_planned(it) && plan.was_interrupted(it))
        });
        plan.unattended.saved_first.extend(Vec::from_iter(interrupted.cloned()));
        return;
    }
    if plan.options.goal == Goal::Converge {
        let pending = plan.changes.iter().filter(|it| keeps_its_record(plan, it));
        // A person who approves a plan accepts the new id, but nobody sees an empty one.
        let renamed = plan.drift.iter().filter(|it| plan.is_empty() && plan.changes_id(it));
        // Until all its users have it, an answer is still new.
        let answered =
            plan.readings.iter().filter(|it| it.is_new && plan.options.volatile == Volatile::Keep);
        for addr in answered.clone().map(|it| it.instance.current()) {
            last.extend(refreshed.objects.get(&addr).map(|it| Edit::Put(addr.clone(), it.clone())));
        }
        let others = renamed.map(|it| &it.instance).chain(answered.map(|it| &it.instance));
        for addr in pending.map(|it| it.object.clone()).chain(others.map(|it| it.current())) {
            first.objects.extend(moved.objects.get(&addr).map(|it| (addr.clone(), it.clone())));
        }
    }
    (plan.unattended.saved_first, plan.unattended.saved_last) = (plan.base.edits_to(&first), last);
}

/// Its operation writes the next record. Until that has succeeded, the old one is the truth.
fn keeps_its_record(plan: &Plan, change: &Change) -> bool {
    let is_readable = change.previous.as_ref().is_none_or(|old| {
        change.before.is_null() && old.resource.kind == change.object.instance.resource.kind
    });
    !matches!(change.action, Action::NoOp | Action::Open)
        && change.has_effect()
        && is_readable
        && !plan.was_interrupted(&change.stored_as())
}

fn object_of(edit: &Edit) -> Option<&ObjectAddr> {
    match edit {
        Edit::Put(addr, _) | Edit::Remove(addr) => Some(addr),
        _ => None,
    }
}

impl Plan {
    /// Whether an update or a delete of the object began, and its result was never stored.
    pub fn was_interrupted(&self, addr: &ObjectAddr) -> bool {
        let is_its = |it: &Intent| it.object == *addr && it.operation != Operation::Create;
        self.base.intents.values().any(is_its)
    }

    /// All that a check may write: the refresh of the objects that a run has just `written` or was
    /// interrupted in, and of the others only what they lack in marks and configuration.
    pub fn edits_of_check(&self, written: &BTreeSet<ObjectAddr>) -> Vec<Edit> {
        let renamed = self.drift.iter().filter(|it| self.changes_id(it));
        let renamed = BTreeSet::from_iter(renamed.map(|it| it.instance.current()));
        let is_same =
            |name| self.outputs.iter().any(|it| it.name == name && it.action == Action::NoOp);
        let allowed = |edit: &Edit| match edit {
            Edit::SetOutput(name, _) if is_same(name.clone()) => Some(edit.clone()),
            _ if self.is_empty() && object_of(edit).is_some_and(|it| self.was_interrupted(it)) => {
                Some(edit.clone())
            }
            Edit::Put(addr, seen) => {
                let stored = self.base.objects.get(addr)?;
                if addr.instance.resource.mode != Mode::Managed {
                    return (stored.attributes == seen.attributes).then(|| edit.clone());
                }
                self.change(addr).filter(|it| !it.has_effect() && !renamed.contains(addr))?;
                let applied = stored.applied.clone().or_else(|| seen.applied.clone());
                let marked =
                    Object { applied, hidden: seen.hidden.clone(), ..Object::clone(stored) };
                match written.contains(addr) {
                    true => Some(edit.clone()),
                    false => {
                        (marked != **stored).then(|| Edit::Put(addr.clone(), Arc::new(marked)))
                    }
                }
            }
            _ => None,
        };
        let mut edits = Vec::from_iter(self.refreshed.iter().filter_map(allowed));
        if self.is_empty() {
            edits.extend(self.settled_intents().map(|it| Edit::Close(it.id)));
        }
        edits
    }
}
