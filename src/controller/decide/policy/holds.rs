//! Why a plan needs approval.

use super::{Asked, Facts, Part, Policy, PolicyCommandResult};
use crate::settings::{ApplyMode, DriftMode};
use crate::store::Cause;

/// Empty if it needs none.
pub fn causes(facts: &Facts, policy: &Policy) -> Vec<Cause> {
    let protected = about(&facts.protected, Cause::DestroysProtected);
    let holds = match &facts.asked {
        Some(Asked::Destroy { consumers }) => {
            vec![Some(Cause::DestroyRequested), protected, about(consumers, Cause::HasConsumers)]
        }
        Some(Asked::Refresh { has_baseline, protected_gone }) => vec![
            (!has_baseline).then_some(Cause::NoBaseline),
            about(protected_gone, Cause::RefreshForgetsProtected),
            (policy.apply == ApplyMode::Manual).then_some(Cause::ApplyManual),
        ],
        None | Some(Asked::Replace { .. }) => vec![
            (facts.asked == Some(Asked::Replace { in_sync: false })).then_some(Cause::NotInSync),
            about(&facts.stuck, Cause::Stuck),
            for_history(facts),
            about(&facts.adopted, Cause::ChangesAdopted),
            about(&facts.being_kept, Cause::UndoesKept),
            protected,
            about(&facts.protected_forgotten, Cause::ForgetsProtected),
            about(&facts.protected_gone, Cause::RecreatesProtected),
            about(&facts.recreated, Cause::Recreates).filter(|_| facts.doubts.is_empty()),
            for_most_of_the_stack(facts, policy),
            facts.inputs.as_ref().and_then(|part| for_inputs(part, facts, policy)),
            facts.correction.as_ref().and_then(|part| for_correction(part, policy)),
        ],
    };
    let restored = facts.is_restored.then_some(Cause::DatabaseRestored);
    let lost = restored.into_iter().chain(facts.has_lost_files.then_some(Cause::FilesLost));
    let evidence = lost.chain(facts.doubts.iter().chain(&facts.sources).cloned());
    let mut causes = Vec::from_iter(evidence.chain(holds.into_iter().flatten()));
    if let PolicyCommandResult::Hold(output) = &facts.command_result {
        causes.push(Cause::PolicyCommandHolds(output.clone()));
    }
    if causes.is_empty() && facts.asked.is_some() && policy.has_strict_approval {
        causes.push(Cause::RequestNeedsApprovers);
    }
    // Deleting an object by hand turns its replacement into a harmless-looking create.
    if causes.is_empty() && facts.held_before && facts.correction.is_some() {
        causes.push(Cause::DriftChangedPlan);
    }
    causes
}

fn for_most_of_the_stack(facts: &Facts, policy: &Policy) -> Option<Cause> {
    let Facts { deletes, forgets, objects, .. } = *facts;
    // The other modes ask about any deletion.
    let is_guarded = forgets > 0 || policy.apply == ApplyMode::Auto;
    let cause = Cause::LosesMostObjects { deletes, forgets, objects };
    (is_guarded && (deletes + forgets) * 2 > objects).then_some(cause)
}

fn for_history(facts: &Facts) -> Option<Cause> {
    let folder = facts.moved_from.clone().filter(|_| facts.inputs.is_some());
    (facts.predecessor.clone().map(Cause::LooksRenamed))
        .or(folder.map(Cause::FolderChanged))
        .or(facts.destroyed_by.map(Cause::RebuildsDestroyed))
        .or(facts.inherits_changed.then_some(Cause::InheritedSettingsChanged))
        .or(facts.edited.then_some(Cause::StateEdited))
        .or(facts.rejected_before.then_some(Cause::RejectedBefore))
}

fn for_inputs(part: &Part, facts: &Facts, policy: &Policy) -> Option<Cause> {
    if let Some(place) = facts.empty_backend.clone().filter(|_| !policy.new) {
        return Some(Cause::BackendEmpty(place));
    }
    match policy.apply {
        ApplyMode::Safe if facts.first && !policy.new => Some(Cause::NotNew),
        ApplyMode::Safe => about(&part.destroys, Cause::Destroys),
        ApplyMode::Auto => None,
        ApplyMode::Manual | ApplyMode::Never => Some(Cause::ApplyManual),
    }
}

fn for_correction(part: &Part, policy: &Policy) -> Option<Cause> {
    match policy.drift {
        DriftMode::Correct if policy.backend_lacks_lock => Some(Cause::BackendLacksLock),
        DriftMode::Correct if policy.apply == ApplyMode::Auto => None,
        DriftMode::Correct => about(&part.destroys, Cause::CorrectionDestroys).or_else(|| {
            // A commit that changes only a provisioner has an empty plan, so nobody was asked about it.
            let is_guarded = policy.apply == ApplyMode::Manual && policy.has_apply_credentials;
            about(&part.provisions, Cause::CorrectionProvisions).filter(|_| is_guarded)
        }),
        DriftMode::Approve => Some(Cause::DriftNeedsApproval),
        DriftMode::Report => Some(Cause::UndoesReportedDrift),
    }
}

fn about(names: &[String], cause: fn(Vec<String>) -> Cause) -> Option<Cause> {
    (!names.is_empty()).then(|| cause(names.to_vec()))
}
