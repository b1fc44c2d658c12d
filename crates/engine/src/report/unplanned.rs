//! Changes that no plan would undo: those to arguments that the configuration leaves unset.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::drift::{DriftKind, DriftedAttribute, DriftedObject, stored_id};
use super::secrets::{hide, plain, secret_places_in_drift};
use crate::engine::MERGED;
use crate::engine::keep::is_blank;
use crate::engine::plan::{Drift, Plan};
use crate::module::addr::AttributePattern;
use crate::provider::Block;
use crate::state::{Edit, Object};
use crate::value::{Name, Path, Step, Value};

pub fn unplanned(plan: &Plan) -> Vec<DriftedObject> {
    // An object that another tool wrote gets the record of its configuration from a refresh.
    let refreshed = plan.refreshed.iter().filter_map(|it| {
        if let Edit::Put(addr, object) = it { Some((addr, object)) } else { None }
    });
    let refreshed = BTreeMap::from_iter(refreshed);
    plan.drift
        .iter()
        .filter_map(|it| of_object(plan, it, refreshed.get(&it.instance.current())?))
        .collect()
}

fn of_object(plan: &Plan, drift: &Drift, record: &Object) -> Option<DriftedObject> {
    let change = plan
        .change(&drift.instance.current())
        .filter(|it| !it.action.creates() && !it.action.deletes())?;
    let applied: Json = serde_json::from_str(&record.applied.as_ref()?.json).ok()?;
    let secret = secret_places_in_drift(plan, drift);
    let [stored, actual] =
        [&drift.stored, &drift.actual].map(|it| it.with_sensitive_paths(&secret));
    let mut found = Vec::new();
    moved(&drift.kind.block, &Path::default(), &applied, [&stored, &actual], &mut found);
    let ignored = AttributePattern::ways(&plan.options.ignored, &drift.instance);
    let attribute = |path: &Path| {
        let (old, new) = (stored.at(path)?, actual.at(path)?);
        let is_ignored = ignored
            .iter()
            .any(|way| way.iter().zip(path.steps()).all(|(key, step)| key.matches(step)))
            || plan.ignores_changes(&drift.instance, path);
        let stays = change.after.at(path).is_none_or(|it| !it.is_known() || it.same_as(new));
        (stays && !is_ignored).then(|| DriftedAttribute {
            path: path.to_string(),
            expected: plain(&hide(old)),
            actual: plain(&hide(new)),
        })
    };
    let attributes = Vec::from_iter(found.iter().filter_map(attribute));
    let (address, id) = (drift.instance.clone(), stored_id(plan, drift));
    (!attributes.is_empty()).then_some(DriftedObject {
        address,
        id,
        kind: DriftKind::Unplanned,
        attributes,
    })
}

fn moved(block: &Block, here: &Path, applied: &Json, sides: [&Value; 2], found: &mut Vec<Path>) {
    let is_argument =
        |name: &Name| &**name != "id" && MERGED.iter().all(|(_, merged)| **merged != **name);
    let arguments = block.attributes.iter().filter(|(name, it)| it.optional && is_argument(name));
    for name in arguments.map(|(name, _)| name).chain(block.blocks.keys()) {
        let [Some(old), Some(new)] = sides.map(|it| it.field(name)) else { continue };
        let (path, nested) = (here.join(Step::Attr(name.clone())), block.blocks.get(name));
        match (&applied[&**name], nested) {
            _ if old.same_as(new) || (is_blank(old) && is_blank(new)) => {}
            (Json::Null, _) => found.push(path),
            (Json::Array(own), Some(_)) if own.is_empty() => found.push(path),
            // A block that is written, and of which there is one, has a place that lasts.
            (Json::Array(own), Some(nested)) if old.marks().is_empty() => {
                if let ([own], Some([old]), Some([new])) = (&own[..], old.items(), new.items()) {
                    moved(&nested.block, &path.join(Step::Index(0)), own, [old, new], found);
                }
            }
            _ => {}
        }
    }
}
