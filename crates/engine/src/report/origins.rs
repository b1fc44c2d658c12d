//! Where the changes of an unattended plan come from, besides drift.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::drift::{self, DriftedAttribute, DriftedObject};
use crate::engine::plan::{Action, Change, Influences, Plan, Reason, Subject};
use crate::module::addr::{InstanceAddr, Mode};
use crate::value::{Name, Path, Step};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub kind: OriginKind,
    /// `None` exactly for [`OriginKind::Inputs`].
    pub source: Option<InstanceAddr>,
    /// The objects and outputs that it changes directly.
    pub affected: BTreeSet<String>,
    /// What has moved in the source: `expected` is the old value, and `actual` the new.
    pub values: Vec<DriftedAttribute>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum OriginKind {
    /// A data source answers the same question otherwise.
    Answer,
    /// Likewise, where that is `terraform_remote_state`.
    RemoteState,
    /// An attribute has moved, and no plan would put it back.
    Attribute,
    Expiry,
    /// Its provider changes the object for a reason of its own, or the object was left unfinished.
    Provider,
    /// The configuration is not what was last applied, although no resource accounts for that.
    Inputs,
}

/// `drifted` is the plan's [`drift`](super::drift).
pub fn origins(plan: &Plan, drifted: &[DriftedObject]) -> Vec<Origin> {
    let mut found = BTreeMap::<_, Origin>::new();
    let mut add = |kind, source: Option<&InstanceAddr>, subject: String, values: &dyn Fn() -> _| {
        let source = source.cloned();
        let new =
            || Origin { kind, source: source.clone(), affected: BTreeSet::new(), values: values() };
        found.entry((kind, source.clone())).or_insert_with(new).affected.insert(subject);
    };
    for (subject, Influences { sources, inputs, .. }) in &plan.unattended.influences {
        if *inputs {
            add(OriginKind::Inputs, None, subject.to_string(), &Vec::new);
        }
        let is_taken = |it: &InstanceAddr| sources.contains(&it.block()) && is_near(it, subject);
        for read in plan
            .readings
            .iter()
            .filter(|it| !sources.is_empty() && it.is_new && is_taken(&it.instance))
        {
            let Some(earlier) = &read.earlier else {
                add(OriginKind::Inputs, None, subject.to_string(), &Vec::new);
                continue;
            };
            let is_built_in = read.provider.block.source.is_built_in();
            let kind = if is_built_in { OriginKind::RemoteState } else { OriginKind::Answer };
            add(kind, Some(&read.instance), subject.to_string(), &|| {
                drift::moves(earlier, &read.value)
            });
        }
        for moved in plan
            .drift
            .iter()
            .filter(|it| !sources.is_empty() && !it.actual.is_null() && is_taken(&it.instance))
        {
            let values = || drift::hidden_moves(plan, moved);
            add(OriginKind::Attribute, Some(&moved.instance), subject.to_string(), &values);
        }
    }
    let drifted = BTreeSet::from_iter(drifted.iter().map(|it| &it.address));
    for change in
        plan.changes.iter().filter(|it| it.kind.mode == Mode::Managed && it.action != Action::NoOp)
    {
        let instance = &change.object.instance;
        if let Some(kind) = own_origin(plan, change, drifted.contains(instance)) {
            add(kind, Some(instance), change.object.to_string(), &Vec::new);
        }
    }
    found.into_values().collect()
}

/// False for an instance in another instance of a module that both are in.
fn is_near(source: &InstanceAddr, subject: &Subject) -> bool {
    let Subject::Object(taker) = subject else { return true };
    source.module.is_compatible_with(&taker.module)
}

fn own_origin(plan: &Plan, change: &Change, has_drifted: bool) -> Option<OriginKind> {
    let instance = &change.object.instance;
    let drift = plan.drift_of(instance);
    if change.object.deposed.is_some() || change.reason == Some(Reason::Tainted) {
        return Some(OriginKind::Provider);
    } else if drift.is_some_and(|it| drift::is_expiry(it, change)) {
        return Some(OriginKind::Expiry);
    } else if change.imported.is_some()
        || matches!(change.reason, Some(Reason::Triggered | Reason::Requested))
    {
        return None;
    }
    let influences = plan.unattended.influences.get(&Subject::Object(instance.clone()))?;
    let (applied, outdated) = (change.config.applied.as_ref(), change.outdated_arguments());
    let is_explained = |name: &Name| {
        let has_moved = drift.is_some_and(|it| it.has_moved(&Path::attr(name.clone())));
        has_moved || influences.arguments.contains(name) || outdated.contains(name)
    };
    let first = |path: &Path| path.steps().first().and_then(Step::name).cloned();
    let mut suspects = Vec::from_iter(change.replace_paths.iter().filter_map(first));
    // Without a record of the configuration, only the plan shows that an argument is new.
    if applied.is_none() && change.action == Action::Update {
        let arguments = change.config.now.fields().into_iter().flatten();
        let is_new = |name: &Name| {
            let planned = change.after.field(name).filter(|it| it.is_wholly_known());
            planned.zip(change.before.field(name)).is_some_and(|(a, b)| !a.same_as(b))
        };
        suspects.extend(
            arguments.filter(|(name, it)| !it.is_null() && is_new(name)).map(|(it, _)| it.clone()),
        );
    }
    let has_cause = has_drifted || influences.upstream || influences.inputs || !outdated.is_empty();
    let is_clock = drift::CLOCKS.contains(&&*change.provider.block.source.name);
    (!has_cause || !suspects.iter().all(is_explained)).then_some(
        if is_clock && change.action.deletes() { OriginKind::Expiry } else { OriginKind::Provider },
    )
}
