//! What the refresh of a plan has read, as evidence: what is gone, through which provider, and as whom.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use aplomb_engine::engine::Plan;
use aplomb_engine::engine::plan::Drift;
use aplomb_engine::provider::pool::Key;
use aplomb_engine::provider::{Processes, credentials};
use aplomb_engine::report;
use aplomb_lang::module::addr::{InstanceAddr, Mode, ObjectAddr, ProviderInstance};
use aplomb_lang::state::{Edit, Object, State};
use serde::{Deserialize, Serialize};

/// An object that the state has, and that its provider did not find.
#[derive(Clone, Serialize, Deserialize)]
pub struct Gone {
    pub address: InstanceAddr,
    pub id: Option<String>,
}

/// The stored objects that were read through one configuration of a provider.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProviderReads {
    /// Such as `aws.west`.
    pub name: String,
    pub objects: usize,
    pub gone: BTreeSet<InstanceAddr>,
    /// Those that are gone, have drifted or seem to be another object.
    pub differing: BTreeSet<InstanceAddr>,
    /// It is made from secrets, without a key.
    pub credentials: Key,
}

/// An object that was read otherwise than the state has it.
#[derive(Serialize, Deserialize)]
pub struct Observation {
    pub object: ObjectAddr,
    /// `None` if it is gone.
    pub seen: Option<Arc<Object>>,
}

impl Gone {
    pub(crate) fn of(shown: &Plan, drift: &Drift) -> Self {
        Self { address: drift.instance.clone(), id: report::stored_id(shown, drift) }
    }
}

/// Not those that an interrupted run may have deleted itself.
pub(crate) fn gone(plan: &Plan) -> impl Iterator<Item = &Drift> {
    plan.drift
        .iter()
        .filter(|it| it.actual.is_null() && !plan.was_interrupted(&it.instance.current()))
}

pub(crate) fn by_provider(
    plan: &Plan,
    processes: &Processes,
    differing: &BTreeSet<&InstanceAddr>,
) -> Vec<ProviderReads> {
    let mut all = BTreeMap::from_iter(plan.unattended.logins.iter().map(|(provider, login)| {
        let (name, credentials) = (name_of(provider), credentials::fingerprint(processes, login));
        let (objects, gone, differing) = Default::default();
        (provider, ProviderReads { name, objects, gone, differing, credentials })
    }));
    let found = plan.changes.iter().filter(|it| {
        it.kind.mode == Mode::Managed
            && it.object.deposed.is_none()
            && it.imported.is_none()
            && !it.before.is_null()
    });
    let found = found.map(|it| (&it.provider, &it.object.instance, false));
    for (provider, instance, is_gone) in
        found.chain(gone(plan).map(|it| (&it.provider, &it.instance, true)))
    {
        let Some(reads) = all.get_mut(provider) else { continue };
        reads.objects += 1;
        reads.gone.extend(is_gone.then(|| instance.clone()));
        let differs = is_gone || differing.contains(instance) || seems_another(plan, instance);
        reads.differing.extend(differs.then(|| instance.clone()));
    }
    all.into_values().collect()
}

/// Whether the object has another full name than in the state, or is to be deleted and has other
/// arguments. Neither is drift, but both are what another account's object would look like.
fn seems_another(plan: &Plan, instance: &InstanceAddr) -> bool {
    let Some(Drift { kind, stored, actual, .. }) = plan.drift_of(instance) else { return false };
    let is_deleted = plan.change(&instance.current()).is_some_and(|it| it.after.is_null());
    let counts = |name: &str, is_argument: bool| {
        matches!(name, "arn" | "self_link") || (is_deleted && is_argument)
    };
    let names =
        kind.block.attributes.iter().filter(|(name, it)| counts(name, it.required || it.optional));
    names
        .filter_map(|(name, _)| stored.field(name).zip(actual.field(name)))
        .any(|(old, new)| !old.is_null() && !old.same_as(new))
}

/// As a configuration would refer to it, after its module.
pub(crate) fn name_of(ProviderInstance { block, key }: &ProviderInstance) -> String {
    let alias = block.alias.as_ref().map(|it| format!(".{it}")).unwrap_or_default();
    let key = key.as_ref().map(ToString::to_string).unwrap_or_default();
    format!("{}{}{}{alias}{key}", block.module, block.module.dot(), block.source.name)
}

/// Those of the `refreshed` edits that give an object of `state` other attributes.
pub(crate) fn observations(state: &State, refreshed: &[Edit]) -> Vec<Observation> {
    let observation = |edit: &Edit| {
        let (object, seen) = match edit {
            Edit::Put(object, seen) => (object, Some(seen)),
            // A data source leaves the state while its read is put off.
            Edit::Remove(object) if object.instance.resource.mode == Mode::Managed => {
                (object, None)
            }
            _ => return None,
        };
        let differs = Some(&state.objects.get(object)?.attributes) != seen.map(|it| &it.attributes);
        differs.then(|| Observation { object: object.clone(), seen: seen.cloned() })
    };
    refreshed.iter().filter_map(observation).collect()
}
