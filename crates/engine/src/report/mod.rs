//! A plan as text, JSON and a drift report, and stored objects as JSON, all with their secrets hidden.

mod differences;
mod drift;
#[cfg(test)]
mod fixture;
mod held;
mod json;
mod keep;
mod origins;
mod proof;
mod redact;
mod secrets;
mod stored;
mod text;
mod unplanned;

pub use differences::{Difference, differences};
pub use drift::{DriftKind, DriftedAttribute, DriftedObject, changed_ids, drift, stored_id};
pub use held::Advice;
pub use json::{hidden_json, json, policy_json};
pub use keep::{goals, holds_secret};
pub use origins::{Origin, OriginKind, origins};
pub use proof::{Claim, Effect, Effects, Proof, effects, prove};
pub use redact::Redactor;
pub use secrets::Secrets;
pub use secrets::plain;
pub use text::{
    Entry, FORCES_REPLACEMENT, Line, LineKind, Outline, outline, outputs_text, printable,
};
pub use unplanned::unplanned;

use crate::engine::plan::{Action, Change, Goal, Plan};
use crate::module::addr::Mode;

/// The changes that a plan lists, outer modules first.
fn listed_changes(plan: &Plan) -> Vec<&Change> {
    if plan.options.goal == Goal::RefreshOnly {
        return Vec::new();
    }
    let listed = |change: &&Change| {
        change.kind.mode == Mode::Managed || matches!(change.action, Action::Read | Action::Open)
    };
    let mut changes: Vec<_> = plan.changes.iter().filter(listed).collect();
    changes.sort_by_key(|change| change.object.instance.module.0.len());
    changes
}
