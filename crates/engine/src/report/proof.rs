//! Compares the plan of a patch with the plan without it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::differences::differing;
use super::drift::DriftedObject;
use super::keep::parse;
use super::secrets::plain;
use crate::engine::keep::satisfies;
use crate::engine::plan::{Action, Change, Plan};
use crate::module::addr::InstanceAddr;
use crate::value::{Path, Value, json};

/// All that a plan would change, by address. It has real values.
pub type Effects = BTreeMap<String, Effect>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Effect {
    action: Action,
    /// The new value of each place, if it is wholly known. As text, since a null would cross to
    /// another process as `None`.
    places: Vec<(Path, Option<String>)>,
}

/// What a patch is meant to do.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Claim {
    pub without_patch: Effects,
    pub kept: Vec<DriftedObject>,
    pub imported: Vec<InstanceAddr>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Proof {
    /// The addresses at which the plan does not do as claimed.
    pub unexpected: Vec<String>,
    /// The kept objects that no longer have the value, and so will be given it.
    pub to_apply: Vec<String>,
    /// The outputs that change.
    pub outputs: Vec<String>,
}

pub fn effects(plan: &Plan) -> Effects {
    let objects = plan.changes.iter().filter(|it| it.has_effect());
    let objects =
        objects.map(|it| (it.object.to_string(), Effect::of(it.action, &it.before, &it.after)));
    let outputs = plan.outputs.iter().filter(|it| it.action != Action::NoOp);
    objects
        .chain(outputs.map(|it| {
            (format!("output.{}", it.name), Effect::of(it.action, &it.before, &it.after))
        }))
        .collect()
}

pub fn prove(plan: &Plan, Claim { without_patch, kept, imported }: &Claim) -> Proof {
    let (mut left, mut proof) = (effects(plan), Proof::default());
    for object in kept {
        let address = object.address.to_string();
        let (effect, earlier) = (left.remove(&address), without_patch.get(&address));
        match plan.change(&object.address.current()) {
            Some(change) if keeps(change, object, effect.as_ref(), earlier) => {
                proof.to_apply.extend((!has_values(&change.before, object)).then_some(address));
            }
            _ => proof.unexpected.push(address),
        }
    }
    for address in imported {
        left.remove(&address.to_string());
        if !plan
            .change(&address.current())
            .is_some_and(|it| it.imported.is_some() && it.action == Action::NoOp)
        {
            proof.unexpected.push(address.to_string());
        }
    }
    for (address, effect) in left {
        // What only followed the drift's correction may do less now.
        let is_old = without_patch.get(&address).is_some_and(|old| {
            [old.action, Action::Update].contains(&effect.action)
                && effect.places.iter().all(|it| old.places.contains(it))
        });
        match address.strip_prefix("output.") {
            _ if is_old => {}
            Some(name) => proof.outputs.push(name.into()),
            None => proof.unexpected.push(address),
        }
    }
    proof
}

fn keeps(
    change: &Change,
    object: &DriftedObject,
    effect: Option<&Effect>,
    earlier: Option<&Effect>,
) -> bool {
    let Some(effect) = effect else { return has_values(&change.after, object) };
    let paths = Vec::from_iter(object.attributes.iter().filter_map(|it| parse(&it.path)));
    let is_kept = |path: &Path| paths.iter().any(|it| it.starts_with(path) || path.starts_with(it));
    let known = Vec::from_iter(effect.places.iter().filter(|(_, new)| new.is_some()));
    let is_old = |place: &(Path, _)| {
        !is_kept(&place.0) && earlier.is_some_and(|it| it.places.contains(place))
    };
    let does_no_more = match has_values(&change.before, object) {
        // Only a commit that waits may still change it.
        true => {
            !known.is_empty()
                && known.iter().all(|it| is_old(it))
                && earlier.is_some_and(|it| it.action == effect.action)
        }
        false => known
            .iter()
            .all(|it| is_old(it) || is_kept(&it.0) || it.0.starts_with(&Path::attr("manifest"))),
    };
    does_no_more && has_values(&change.after, object)
}

/// What the provider fills in later is taken to follow.
fn has_values(value: &Value, object: &DriftedObject) -> bool {
    object.attributes.iter().all(|attribute| {
        let (Some(path), Ok(wanted)) = (parse(&attribute.path), json::infer(&attribute.actual))
        else {
            return false;
        };
        let own = path
            .steps()
            .iter()
            .try_fold(value, |it, step| if it.is_known() { it.child(step) } else { Some(it) });
        let own = own.map_or(Value::NULL, Value::unmarked_deep);
        !own.is_known() || satisfies(&own, &wanted)
    })
}

impl Effect {
    fn of(action: Action, before: &Value, after: &Value) -> Self {
        let (before, after) = (before.unmarked_deep(), after.unmarked_deep());
        let place = |path: Path| {
            let new = after.at(&path).unwrap_or(&Value::NULL).clone();
            (path, new.is_wholly_known().then(|| plain(&new).to_string()))
        };
        Self {
            action,
            places: differing(&Path::default(), &before, &after).into_iter().map(place).collect(),
        }
    }
}
