//! Tells the changes that undo drift from those that follow from new inputs.

use std::collections::BTreeSet;

use super::Adopted;
use super::policy::{Facts, Part};
use crate::engine::plan::Action;
use crate::module::addr::{AddressPattern, InstanceAddr, ResourceAddr};
use crate::runner::{ObjectChange, PlanReport};
use crate::store::RunKind;

/// The protected objects that the refresh found gone.
pub fn protected_gone(report: &PlanReport, protect: &[AddressPattern]) -> Vec<String> {
    let is_protected = |addr: &&InstanceAddr| protect.iter().any(|pattern| pattern.matches(addr));
    report.refresh.gone.iter().filter(is_protected).map(ToString::to_string).collect()
}

/// The adopted objects that the plan changes. One may have been moved since its adoption.
pub fn adopted(report: &PlanReport, Adopted(adopted): &Adopted) -> Vec<String> {
    let is_adopted = |change: &&ObjectChange| {
        let has_its_id = |id: &Option<_>| id.is_some() && *id == change.stored_id;
        adopted.iter().any(|(addr, id)| *addr == change.stored_as() || has_its_id(id))
    };
    let changes = report.changes.iter().filter(|change| change.action != Action::NoOp);
    changes.filter(is_adopted).map(|change| change.object.to_string()).collect()
}

/// What the plan itself says. `drifted` holds the addresses that are known to have drifted.
pub fn facts(
    report: &PlanReport,
    kind: RunKind,
    drifted: &BTreeSet<String>,
    protect: &[AddressPattern],
) -> Facts {
    let has_drifted = |change: &ObjectChange| {
        drifted.contains(&change.object.to_string())
            || change.previous.as_ref().is_some_and(|old| drifted.contains(&old.to_string()))
    };
    let drifted_changes = report.changes.iter().filter(|change| has_drifted(change));
    let drifted_blocks = BTreeSet::from_iter(drifted_changes.map(|it| it.object.instance.block()));
    let follows = |change: &ObjectChange, blocks: &BTreeSet<ResourceAddr>| {
        change.dependencies.iter().any(|block| blocks.contains(block))
    };

    let mut facts = Facts { objects: report.objects, ..Facts::default() };
    for change in &report.changes {
        let ObjectChange { object, action, exists, .. } = change;
        let mut addresses = std::iter::once(&object.instance).chain(&change.previous);
        let comes_back = *action == Action::Create && (has_drifted(change) || change.is_stored);
        let destroys = action.deletes() || (action.forgets() && action.creates());
        if addresses.any(|address| protect.iter().any(|pattern| pattern.matches(address))) {
            if comes_back {
                facts.protected_gone.push(object.to_string());
            } else if destroys {
                facts.protected.push(object.to_string());
            } else if action.forgets() {
                facts.protected_forgotten.push(object.to_string());
            }
        }
        let corrects = has_drifted(change) || follows(change, &drifted_blocks);
        let is_new = kind != RunKind::Baseline || !corrects || follows(change, &report.new_answers);
        for (belongs, part) in [(corrects, &mut facts.correction), (is_new, &mut facts.inputs)] {
            if belongs {
                part.get_or_insert_default().destroys.extend(destroys.then(|| object.to_string()));
            }
        }
        facts.deletes += usize::from(*exists && *action == Action::Delete);
        facts.forgets += usize::from(*exists && *action == Action::Forget);
    }
    // A plan does not say what an output depends on, so it follows drift only if nothing else moved.
    let unexplained = facts.correction.is_none() && !report.is_empty;
    if unexplained || (report.changes_outputs && !report.new_answers.is_empty()) {
        facts.inputs.get_or_insert_with(Part::default);
    }
    facts
}
