//! Tells the changes that undo drift from those that follow from new inputs.

use std::collections::BTreeSet;

use super::policy::{Facts, Part};
use crate::engine::Plan;
use crate::engine::plan::{Action, Change};
use crate::module::addr::{AddressPattern, InstanceAddr, Mode, ResourceAddr};
use crate::store::Basis;

/// The changes that do something to a managed object.
pub fn effective(plan: &Plan) -> impl Iterator<Item = &Change> {
    plan.changes.iter().filter(|change| change.kind.mode == Mode::Managed && change.has_effect())
}

/// The protected objects that the refresh found gone.
pub fn protected_gone(plan: &Plan, protect: &[AddressPattern]) -> Vec<String> {
    let gone = plan.drift.iter().filter(|drift| drift.actual.is_null()).map(|it| &it.instance);
    let is_protected = |addr: &&InstanceAddr| protect.iter().any(|pattern| pattern.matches(addr));
    gone.filter(is_protected).map(ToString::to_string).collect()
}

/// What the plan itself says. `drifted` holds the addresses that are known to have drifted.
pub fn facts(
    plan: &Plan,
    basis: Basis,
    drifted: &BTreeSet<String>,
    protect: &[AddressPattern],
) -> Facts {
    let has_drifted = |change: &Change| {
        drifted.contains(&change.object.to_string())
            || change.previous.as_ref().is_some_and(|old| drifted.contains(&old.to_string()))
    };
    let drifted_blocks: BTreeSet<_> = effective(plan)
        .filter(|change| has_drifted(change))
        .map(|change| change.object.instance.block())
        .collect();
    // An answer that drift has put off until the apply may turn out to be new too.
    let changed = plan.readings.iter().filter(|read| read.changed).map(|read| &read.instance);
    let put_off =
        plan.changes.iter().filter(|change| change.action == Action::Read && change.has_effect());
    let new_answers: BTreeSet<_> =
        changed.chain(put_off.map(|read| &read.object.instance)).map(InstanceAddr::block).collect();
    let follows = |change: &Change, blocks: &BTreeSet<ResourceAddr>| {
        change.dependencies.iter().any(|block| blocks.contains(block))
    };

    let mut facts = Facts::default();
    for change in effective(plan) {
        let mut addresses = std::iter::once(&change.object.instance).chain(&change.previous);
        let comes_back = change.action == Action::Create
            && (has_drifted(change) || plan.base.objects.contains_key(&change.stored_as()));
        let (deletes, forgets) = (change.action.deletes(), change.action.forgets());
        let destroys = deletes || (forgets && change.action.creates());
        if addresses.any(|address| protect.iter().any(|pattern| pattern.matches(address))) {
            let address = change.object.to_string();
            if comes_back {
                facts.protected_gone.push(address);
            } else if destroys {
                facts.protected.push(address);
            } else if forgets {
                facts.protected_forgotten.push(address);
            }
        }
        let corrects = has_drifted(change) || follows(change, &drifted_blocks);
        let is_new = basis == Basis::NewInputs || !corrects || follows(change, &new_answers);
        for (belongs, part) in [(corrects, &mut facts.correction), (is_new, &mut facts.inputs)] {
            if belongs {
                let destroyed = destroys.then(|| change.object.to_string());
                part.get_or_insert_default().destroys.extend(destroyed);
            }
        }
    }
    // A plan does not say what an output depends on, so it follows drift only if nothing else moved.
    let outputs_change = plan.outputs.iter().any(|output| output.action != Action::NoOp);
    let unexplained = facts.correction.is_none() && !plan.is_empty();
    if unexplained || (outputs_change && !new_answers.is_empty()) {
        facts.inputs.get_or_insert_with(Part::default);
    }

    let existing = plan.changes.iter().filter(|change| {
        change.kind.mode == Mode::Managed
            && change.object.deposed.is_none()
            && !change.before.is_null()
    });
    for change in existing {
        facts.objects += 1;
        facts.deletes += usize::from(change.action == Action::Delete);
        facts.forgets += usize::from(change.action == Action::Forget);
    }
    facts
}
