//! Drift: what changed behind the engine's back, as far as the plan would undo it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::differences::{is_recomputed, members};
use super::secrets::{hide, is_secret, plain, secret_places_in_drift};
use crate::engine::plan::{Action, Change, Drift, Plan};
use crate::module::addr::InstanceAddr;
use crate::value::{Path, Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DriftedObject {
    pub address: InstanceAddr,
    pub kind: DriftKind,
    /// Empty exactly when the object was deleted.
    pub attributes: Vec<DriftedAttribute>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DriftKind {
    #[default]
    Changed,
    Deleted,
}

impl DriftKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Changed => "changed",
            Self::Deleted => "deleted",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DriftedAttribute {
    pub path: String,
    /// What the plan would make it, or what it was if that is not known yet.
    pub expected: Json,
    pub actual: Json,
}

/// The objects that the refresh found changed or gone, and that the plan would put back.
pub fn drift(plan: &Plan) -> Vec<DriftedObject> {
    plan.drift.iter().filter_map(|drift| undone(plan, drift)).collect()
}

pub(super) fn undone(plan: &Plan, drift: &Drift) -> Option<DriftedObject> {
    let change = plan.change(&drift.instance.current())?;
    if change.action != Action::Update && !change.action.creates() {
        return None;
    }
    let address = drift.instance.clone();
    if drift.actual.is_null() {
        return Some(DriftedObject { address, kind: DriftKind::Deleted, attributes: Vec::new() });
    }
    let secret = secret_places_in_drift(plan, drift);
    let [stored, actual, planned] =
        [&drift.stored, &drift.actual, &change.after].map(|v| v.with_sensitive_paths(&secret));
    let computed = drift.kind.block.paths_where(&change.after, &|attribute| attribute.computed);
    let mut search = Search { change, computed, found: Vec::new() };
    search.compare(&Path::default(), &stored, &actual, &planned);
    let attributes = search.found;
    (!attributes.is_empty()).then_some(DriftedObject {
        address,
        kind: DriftKind::Changed,
        attributes,
    })
}

struct Search<'a> {
    change: &'a Change,
    computed: Vec<Path>,
    found: Vec<DriftedAttribute>,
}

impl Search<'_> {
    fn compare(&mut self, path: &Path, stored: &Value, actual: &Value, planned: &Value) {
        if stored.same_as(actual) || planned.same_as(actual) {
            return;
        }
        let secret = [stored, actual, planned].into_iter().any(is_secret);
        if let Some(steps) = members(stored, actual).filter(|_| !secret) {
            let absent = Value::NULL;
            for step in steps {
                let [stored, actual, planned] = [stored, actual, planned].map(|value| {
                    if value.is_known() { value.child(&step).unwrap_or(&absent) } else { value }
                });
                self.compare(&path.join(step), stored, actual, planned);
            }
        } else if planned.is_known() || !is_recomputed(self.change, &self.computed, path) {
            let expected = if planned.is_wholly_known() { planned } else { stored };
            self.found.push(DriftedAttribute {
                path: path.to_string(),
                expected: plain(&hide(expected)),
                actual: plain(&hide(actual)),
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::report::fixture::{drifted, path, plan_of};

    fn attributes(plan: &Plan) -> Json {
        drift(plan).iter().map(|object| json!(object.attributes)).collect()
    }

    #[test]
    fn only_leaves_that_moved_and_would_be_changed_back_are_named() {
        let table = [
            (
                json!({"size": 1, "id": "a", "name": "old"}),
                json!({"size": 5, "id": "b", "name": "old"}),
                json!({"size": 1, "id": "?", "name": "new"}),
                json!([[{"path": "size", "expected": 1, "actual": 5}]]),
            ),
            (
                json!({"tags": {"env": "prod", "ignored": "a"}}),
                json!({"tags": {"extra": "x", "ignored": "b"}}),
                json!({"tags": {"env": "prod", "ignored": "b"}}),
                json!([[
                    {"path": "tags[\"env\"]", "expected": "prod", "actual": null},
                    {"path": "tags[\"extra\"]", "expected": null, "actual": "x"},
                ]]),
            ),
            (
                json!({"rule": [{"port": 80}], "zones": ["a"]}),
                json!({"rule": [{"port": 81}], "zones": ["b"]}),
                json!({"rule": [{"port": 80}], "zones": ["a"]}),
                json!([[
                    {"path": "rule[0].port", "expected": 80, "actual": 81},
                    {"path": "zones", "expected": ["a"], "actual": ["b"]},
                ]]),
            ),
            (
                json!({"name": "a"}),
                json!({"name": "b"}),
                json!({"name": "?"}),
                json!([[{"path": "name", "expected": "a", "actual": "b"}]]),
            ),
            (json!({"id": "a"}), json!({"id": "b"}), json!({"id": "?", "size": 2}), json!([])),
            (json!({"size": 1}), json!({"size": 2}), json!({"size": 2}), json!([])),
        ];
        for (stored, actual, planned, expected) in table {
            let plan = drifted(stored, plan_of(Action::Update, actual, planned));
            assert_eq!(attributes(&plan), expected);
        }
    }

    #[test]
    fn a_computed_attribute_counts_when_it_forces_the_replacement() {
        let replacement = plan_of(Action::DeleteThenCreate, json!({"id": "b"}), json!({"id": "?"}));
        let mut plan = drifted(json!({"id": "a"}), replacement);
        assert_eq!(attributes(&plan), json!([]));
        plan.changes[0].replace_paths = vec![path("id")];
        assert_eq!(attributes(&plan), json!([[{"path": "id", "expected": "a", "actual": "b"}]]));
    }

    #[test]
    fn a_missing_object_is_drift_only_if_it_would_be_created() {
        let stored = json!({"name": "a"});
        let wanted = drifted(stored.clone(), plan_of(Action::Create, json!(null), stored.clone()));
        let expected = json!([{"address": "thing.a", "kind": "deleted", "attributes": []}]);
        assert_eq!(json!(drift(&wanted)), expected);
        assert_eq!(drift(&drifted(stored, plan_of(Action::NoOp, json!(null), json!(null)))), []);
    }

    #[test]
    fn a_secret_shows_neither_its_values_nor_its_keys() {
        let [stored, actual] = ["one", "two"].map(|key| json!({"tags": {key: "x"}}));
        let mut plan = drifted(stored.clone(), plan_of(Action::Update, actual, stored));
        plan.changes[0].after = plan.changes[0].after.with_sensitive_paths(&[path("tags")]);
        let hidden = "(sensitive value)";
        assert_eq!(
            attributes(&plan),
            json!([[{"path": "tags", "expected": hidden, "actual": hidden}]])
        );
    }
}
