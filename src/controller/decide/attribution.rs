//! Tells the changes that undo drift from all others.

use std::collections::BTreeSet;

use super::policy::{self, Facts, Part};
use super::{Adopted, Context};
use crate::engine::plan::Action;
use crate::module::addr::{AddressPattern, ResourceAddr};
use crate::runner::{Gone, ObjectChange, PlanReport};

/// The addresses with open drift, and `with_own` those that the report has found.
pub fn drifted(cx: Context, report: &PlanReport, with_own: bool) -> BTreeSet<String> {
    let own = report.drift.iter().filter(|_| with_own).map(|it| it.address.to_string());
    own.chain(cx.snapshot.stored.drift.keys().cloned()).collect()
}

/// The rest of an earlier correction counts too.
pub fn has_drifted(change: &ObjectChange, drifted: &BTreeSet<String>) -> bool {
    change.is_outdated
        || drifted.contains(&change.object.to_string())
        || change.previous.as_ref().is_some_and(|old| drifted.contains(&old.to_string()))
}

/// The protected objects that the refresh found gone.
pub fn protected_gone(report: &PlanReport, protect: &[AddressPattern]) -> Vec<String> {
    let is_protected = |gone: &&Gone| protect.iter().any(|pattern| pattern.matches(&gone.address));
    report.refresh.gone.iter().filter(is_protected).map(|it| it.address.to_string()).collect()
}

/// The adopted objects that are changed. One may have been moved since its adoption.
pub fn adopted(changes: &[&ObjectChange], Adopted(adopted): &Adopted) -> Vec<String> {
    let is_adopted = |change: &&&ObjectChange| {
        let has_its_id = |id: &Option<_>| id.is_some() && *id == change.stored_id;
        adopted.iter().any(|(addr, id)| *addr == change.stored_as() || has_its_id(id))
    };
    let changes = changes.iter().filter(|change| change.action != Action::NoOp);
    changes.filter(is_adopted).map(|change| change.object.to_string()).collect()
}

/// What the `changes` themselves say. Those that undo no drift go into [`Facts::inputs`], and so do
/// all for which `is_new` holds.
pub fn facts(
    cx: Context,
    changes: &[&ObjectChange],
    drifted: &BTreeSet<String>,
    is_new: impl Fn(&ObjectChange) -> bool,
) -> Facts {
    let policy = &cx.snapshot.policy;
    let drifted_changes = changes.iter().filter(|change| has_drifted(change, drifted));
    let drifted_blocks: BTreeSet<ResourceAddr> =
        drifted_changes.map(|it| it.object.instance.block()).collect();

    let mut facts = Facts::default();
    for change in changes {
        let ObjectChange { object, action, exists, .. } = change;
        let mut addresses = std::iter::once(&object.instance).chain(&change.previous);
        let comes_back =
            *action == Action::Create && (has_drifted(change, drifted) || change.is_stored);
        let destroys = action.deletes() || (action.forgets() && action.creates());
        let is_protected =
            addresses.any(|address| policy.protect.iter().any(|it| it.matches(address)));
        if comes_back && (is_protected || change.prevents_destroy) {
            facts.protected_gone.push(object.to_string());
        } else if comes_back && !policy::may_recreate(change, policy) {
            facts.recreated.push(object.to_string());
        } else if destroys && is_protected {
            facts.protected.push(object.to_string());
        } else if action.forgets() && is_protected {
            facts.protected_forgotten.push(object.to_string());
        }
        let corrects = (has_drifted(change, drifted) && *action != Action::Delete)
            || change.dependencies.iter().any(|it| drifted_blocks.contains(it));
        for (belongs, part) in
            [(corrects, &mut facts.correction), (!corrects || is_new(change), &mut facts.inputs)]
        {
            if belongs {
                let part: &mut Part = part.get_or_insert_default();
                part.destroys.extend(destroys.then(|| object.to_string()));
                part.provisions.extend(change.runs_provisioner.then(|| object.to_string()));
            }
        }
        facts.deletes += usize::from(*exists && *action == Action::Delete);
        facts.forgets += usize::from(*exists && *action == Action::Forget);
    }
    facts
}
