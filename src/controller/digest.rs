//! Keyed digests. They cover real values, secrets included, and reveal none of them.

use serde_json::json;

use super::inputs::{Baseline, Inputs};
use crate::engine::Plan;
use crate::engine::plan::{Action, Change, Goal};
use crate::lang::Diagnostics;
use crate::module::blocks::ImportBy;
use crate::state::Edit;
use crate::store::{Cipher, Digester};
use crate::value::{Marks, Value};

pub fn of_inputs(cipher: &Cipher, inputs: &Inputs) -> Vec<u8> {
    cipher.digester("inputs").with(json!(inputs.at_origin()).to_string()).finish()
}

/// What an approval binds to.
pub fn of_plan(cipher: &Cipher, what: &Baseline, plan: &Plan) -> Vec<u8> {
    let what = Baseline { inputs: what.inputs.at_origin(), ..what.clone() };
    with_plan(cipher.digester("plan").with(json!(what).to_string()), plan).finish()
}

pub fn of_edits(cipher: &Cipher, edits: &[Edit]) -> Vec<u8> {
    cipher.digester("edits").with(json!(edits).to_string()).finish()
}

fn with_plan(mut digest: Digester, plan: &Plan) -> Digester {
    for change in &plan.changes {
        if change.has_effect() {
            digest = with_change(digest, change);
        }
    }
    for output in plan.outputs.iter().filter(|output| output.action != Action::NoOp) {
        digest = digest.with(format!("output {} {:?}", output.name, output.action));
        digest = with_value(with_value(digest, &output.before), &output.after);
    }
    // Not their values: whatever those are by now, to record them is what was approved.
    for drift in plan.drift.iter().filter(|_| plan.options.goal == Goal::RefreshOnly) {
        digest = digest.with(format!("drift {} {}", drift.instance, drift.actual.is_null()));
    }
    let intents = plan.base.intents.keys();
    intents.fold(digest, |digest, id| digest.with(format!("intent {id}")))
}

/// The same for two failures in the same places. What a provider says is left out, since that
/// often holds a request's id or the time.
pub fn of_failure(cipher: &Cipher, inputs_digest: Option<&[u8]>, errors: &Diagnostics) -> Vec<u8> {
    let mut places: Vec<_> = errors
        .iter()
        .filter(|error| error.is_error())
        .map(|error| match (&error.span, &error.subject) {
            (Some(span), _) => span.to_string(),
            (None, Some(subject)) => subject.clone(),
            (None, None) => error.summary.clone(),
        })
        .collect();
    places.sort();
    let digest = cipher.digester("failure").with(inputs_digest.unwrap_or_default());
    places.iter().fold(digest, Digester::with).finish()
}

/// An attribute that only the provider sets, the id aside, counts only by the new value that is planned
/// for it. Some move all the time, such as a database's last restorable moment, and would void every
/// approval before anyone could give it.
fn with_change(digest: Digester, change: &Change) -> Digester {
    let Change { object, previous, provider, action, before, after, .. } = change;
    let previous = previous.as_ref().map(ToString::to_string);
    let mut digest = digest.with(format!("change {object} {previous:?} {provider} {action:?}"));
    if let Some(ImportBy::Id(by) | ImportBy::Identity(by)) = &change.imported {
        digest = with_value(digest.with("import"), by);
    }
    let block = &change.kind.block;
    for name in block.attributes.keys().chain(block.blocks.keys()) {
        let [before, after] = [before, after]
            .map(|side| side.field(name).map_or(Value::NULL, |it| it.without_marks(Marks::HIDDEN)));
        let only_computed = block
            .attributes
            .get(name)
            .is_some_and(|attribute| attribute.computed && !attribute.optional && &**name != "id");
        if !only_computed {
            digest = with_value(with_value(digest.with(&**name), &before), &after);
        } else if before != after {
            digest = with_value(digest.with(&**name), &after);
        }
    }
    digest
}

/// `Debug` shows every digit and every unknown of an unmarked value. Were its form to change in a new
/// release, waiting plans would be offered again, and nothing worse.
fn with_value(digest: Digester, value: &Value) -> Digester {
    digest.with(format!("{:?}", value.unmarked_deep()))
}
