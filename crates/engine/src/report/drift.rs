//! Drift: what changed behind the engine's back, as far as the plan would undo it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::differences::{differing, is_recomputed, members};
use super::secrets::{hide, is_secret, plain, secret_places_in_drift};
use crate::engine::plan::{Action, Change, Config, Drift, Plan, Subject};
use crate::module::addr::InstanceAddr;
use crate::value::{Path, Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DriftedObject {
    pub address: InstanceAddr,
    /// The provider's, unless it is a secret.
    pub id: Option<String>,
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
    /// An argument that the configuration leaves unset has moved, which no plan would undo.
    Unplanned,
}

impl DriftKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Changed => "changed",
            Self::Deleted => "deleted",
            Self::Unplanned => "unplanned",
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

/// The providers whose objects nobody can touch, and that only the time makes differ.
pub(super) const CLOCKS: [&str; 2] = ["time", "tls"];
/// How many moved attributes of one source are named.
const MAX_MOVES: usize = 20;

/// The objects that the refresh found changed or gone, and that the plan would put back. An expiry
/// is no drift, nor is what an interrupted operation has left.
pub fn drift(plan: &Plan) -> Vec<DriftedObject> {
    let counts = |drift: &&Drift| {
        let change = plan.change(&drift.instance.current());
        change.is_some_and(|it| !is_expiry(drift, it) && !plan.was_interrupted(&it.stored_as()))
    };
    plan.drift.iter().filter(counts).filter_map(|drift| undone(plan, drift)).collect()
}

/// The objects whose `id` a read has emptied or changed, whether or not the plan minds.
pub fn changed_ids(plan: &Plan) -> Vec<DriftedObject> {
    let object = |drift: &Drift| {
        let attributes = hidden_moves(plan, drift).into_iter().filter(|it| it.path == "id");
        DriftedObject {
            address: drift.instance.clone(),
            id: stored_id(plan, drift),
            kind: DriftKind::Changed,
            attributes: attributes.collect(),
        }
    };
    plan.drift.iter().filter(|it| plan.changes_id(it)).map(object).collect()
}

/// The `id` that the state has for the object, unless that is a secret.
pub fn stored_id(plan: &Plan, drift: &Drift) -> Option<String> {
    let stored = drift.stored.with_sensitive_paths(&secret_places_in_drift(plan, drift));
    hide(&stored).field("id")?.as_str().map(Into::into)
}

/// A provider announces one by dropping the object, or by moving a flag of its own that forces a
/// replacement.
pub(super) fn is_expiry(drift: &Drift, change: &Change) -> bool {
    let source = &drift.provider.block.source;
    let flags = drift.kind.block.paths_where(&drift.actual, &|it| it.computed && !it.optional);
    let is_flag = |path: &Path| {
        flags.contains(path) && drift.actual.at(path).is_some_and(|it| it.as_bool().is_some())
    };
    let is_clock = source.keeps_nothing_remote() && CLOCKS.contains(&&*source.name);
    (is_clock && change.action.creates())
        || change.replace_paths.iter().any(|it| drift.has_moved(it) && is_flag(it))
}

pub(super) fn hidden_moves(plan: &Plan, drift: &Drift) -> Vec<DriftedAttribute> {
    let secret = [secret_places_in_drift(plan, drift), drift.kind.unmarked_secrets()].concat();
    moves(&drift.stored.with_sensitive_paths(&secret), &drift.actual.with_sensitive_paths(&secret))
}

/// What differs between two versions of a value. What is secret in either is hidden in both.
pub(super) fn moves(old: &Value, new: &Value) -> Vec<DriftedAttribute> {
    let secret =
        Vec::from_iter([old, new].into_iter().flat_map(Value::path_marks).map(|(path, _)| path));
    let [old, new] = [old, new].map(|it| it.with_sensitive_paths(&secret));
    let shown =
        |whole: &Value, path: &Path| whole.at(path).map_or(Json::Null, |it| plain(&hide(it)));
    let attribute = |path: Path| DriftedAttribute {
        path: path.to_string(),
        expected: shown(&old, &path),
        actual: shown(&new, &path),
    };
    let mut paths = differing(&Path::default(), &old, &new);
    paths.sort_by_key(|path| *path != Path::attr("id"));
    paths.into_iter().take(MAX_MOVES).map(attribute).collect()
}

pub(super) fn undone(plan: &Plan, drift: &Drift) -> Option<DriftedObject> {
    let change = plan.change(&drift.instance.current())?;
    let after = match change.action {
        action if action == Action::Update || action.creates() => change.after.clone(),
        Action::Delete if !drift.actual.is_null() => as_last_applied(plan, drift, change)?,
        _ => return None,
    };
    let (address, id) = (drift.instance.clone(), stored_id(plan, drift));
    if drift.actual.is_null() {
        return Some(DriftedObject {
            address,
            id,
            kind: DriftKind::Deleted,
            attributes: Vec::new(),
        });
    }
    let secret = secret_places_in_drift(plan, drift);
    let [stored, actual, planned] =
        [&drift.stored, &drift.actual, &after].map(|v| v.with_sensitive_paths(&secret));
    let computed = drift.kind.block.paths_where(&after, &|attribute| attribute.computed);
    let mut search = Search { change, computed, found: Vec::new() };
    search.compare(&Path::default(), &stored, &actual, &planned);
    let attributes = search.found;
    (!attributes.is_empty()).then_some(DriftedObject {
        address,
        id,
        kind: DriftKind::Changed,
        attributes,
    })
}

/// For an object that only a new answer or the like would delete: what a correction would make of it.
fn as_last_applied(plan: &Plan, drift: &Drift, change: &Change) -> Option<Value> {
    let influences = plan.unattended.influences.get(&Subject::Object(drift.instance.clone()))?;
    let applied =
        change.config.applied.as_ref().filter(|_| influences.upstream && !influences.inputs)?;
    Some(drift.actual.map_children(|step, actual| {
        let is_set =
            applied.at(&Path::default().join(step.clone())).is_some_and(|it| !it.is_null());
        drift.stored.child(&step).filter(|_| is_set).unwrap_or(actual).clone()
    }))
}

struct Search<'a> {
    change: &'a Change,
    computed: Vec<Path>,
    found: Vec<DriftedAttribute>,
}

impl Search<'_> {
    fn compare(&mut self, path: &Path, stored: &Value, actual: &Value, planned: &Value) {
        // After a failed update, the state may claim a value that the object never got.
        let Config { now, applied, .. } = &self.change.config;
        let is_unapplied = applied
            .as_ref()
            .is_some_and(|it| !path.is_empty() && it.is_superseded_at(path, now, actual));
        if stored.same_as(actual) || planned.same_as(actual) || is_unapplied {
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
        let expected =
            json!([{"address": "thing.a", "id": null, "kind": "deleted", "attributes": []}]);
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
