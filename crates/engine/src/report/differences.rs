//! What a plan would change, by name and without any value.

use std::collections::BTreeSet;

use super::secrets::{is_secret, output_sides, secret_places};
use crate::engine::plan::{Action, Change, Plan};
use crate::value::{Data, Path, Step, Value};

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Difference {
    /// Of an object, or `output.NAME`.
    pub address: String,
    pub action: Action,
    /// Empty when it comes, goes or moves as a whole.
    pub attributes: Vec<String>,
}

/// One for each change that has an effect, and then for each output.
pub fn differences(plan: &Plan) -> Vec<Difference> {
    let secret = secret_places(plan);
    let objects =
        plan.changes.iter().filter(|change| change.has_effect()).map(|change| Difference {
            address: change.object.to_string(),
            action: change.action,
            attributes: names(attributes(change, &secret(change))),
        });
    let outputs =
        plan.outputs.iter().filter(|output| output.action != Action::NoOp).map(|output| {
            let [before, after] = output_sides(output);
            Difference {
                address: format!("output.{}", output.name),
                action: output.action,
                attributes: names(differing(&Path::default(), &before, &after)),
            }
        });
    objects.chain(outputs).collect()
}

fn names(paths: Vec<Path>) -> Vec<String> {
    paths.iter().filter(|path| !path.is_empty()).map(Path::to_string).collect()
}

/// Those that the provider only fills in again are left out, unless nothing else differs.
fn attributes(change: &Change, secret: &[Path]) -> Vec<Path> {
    let [before, after] = [&change.before, &change.after].map(|it| it.with_sensitive_paths(secret));
    let computed = change.kind.block.paths_where(&after, &|attribute| attribute.computed);
    let is_filled_in = |path: &Path| {
        is_recomputed(change, &computed, path)
            && after.at(path).is_some_and(|value| !value.is_known())
    };
    let (recomputed, others): (Vec<_>, Vec<_>) =
        differing(&Path::default(), &before, &after).into_iter().partition(is_filled_in);
    if others.is_empty() { recomputed } else { others }
}

/// A secret, a set, and a list that grows or shrinks are named whole.
pub(super) fn differing(here: &Path, before: &Value, after: &Value) -> Vec<Path> {
    if before.same_as(after) {
        return Vec::new();
    }
    let is_open = !is_secret(before) && !is_secret(after);
    let Some(steps) = members(before, after).filter(|_| is_open) else { return vec![here.clone()] };
    let inside = |step: Step| match (before.child(&step), after.child(&step)) {
        (Some(before), Some(after)) => differing(&here.join(step), before, after),
        _ => vec![here.join(step)],
    };
    steps.into_iter().flat_map(inside).collect()
}

/// The members to compare one by one. Those of a set, or of a list that grew or shrank, have no
/// counterparts.
pub(super) fn members(before: &Value, after: &Value) -> Option<BTreeSet<Step>> {
    let comparable = match (before.data(), after.data()) {
        (Data::Map(_), Data::Map(_)) | (Data::Object(_), Data::Object(_)) => true,
        (Data::List(a) | Data::Tuple(a), Data::List(b) | Data::Tuple(b)) => a.len() == b.len(),
        _ => false,
    };
    let steps = || [before, after].into_iter().flat_map(Value::steps).map(|(step, _)| step);
    comparable.then(|| steps().collect())
}

/// Whether an unknown at `path` only means that the provider will fill it in again.
pub(super) fn is_recomputed(change: &Change, computed: &[Path], path: &Path) -> bool {
    let covers = |paths: &[Path]| paths.iter().any(|outer| path.starts_with(outer));
    covers(computed) && !covers(&change.replace_paths)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::report::fixture::{output, path, plan_of};

    #[test]
    fn recomputed_attributes_are_named_only_when_nothing_else_differs() {
        let before = json!({"id": "a", "name": "a", "tags": {"x": "1"}, "zones": ["a"]});
        let table = [
            (
                json!({"id": "?", "name": "?", "tags": {"y": "1"}, "zones": ["b"]}),
                vec!["name", "tags[\"x\"]", "tags[\"y\"]", "zones"],
            ),
            (json!({"id": "?", "name": "a", "tags": {"x": "1"}, "zones": ["a"]}), vec!["id"]),
            (json!(null), vec![]),
        ];
        for (after, expected) in table {
            let found = differences(&plan_of(Action::Update, before.clone(), after));
            assert_eq!(found[0].attributes, expected);
        }
        assert_eq!(differences(&plan_of(Action::NoOp, before.clone(), before)), []);
    }

    #[test]
    fn no_key_of_a_secret_is_named() {
        let [before, after] = ["one", "two"].map(|key| json!({"tags": {key: "x"}}));
        let mut plan = plan_of(Action::Update, before, after);
        plan.changes[0].before = plan.changes[0].before.with_sensitive_paths(&[path("tags")]);
        let [one, two] = ["one", "two"].map(|key| Value::object([(key, "x".into())]));
        plan.outputs = vec![output("open", one.clone(), two.clone()), output("shut", one, two)];
        plan.outputs[1].was_sensitive = true;
        let found = differences(&plan);
        let found: Vec<_> =
            found.iter().map(|it| format!("{} {}", it.address, it.attributes.join(" "))).collect();
        assert_eq!(found, ["thing.a tags", "output.open one two", "output.shut "]);
    }
}
