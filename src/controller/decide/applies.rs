//! What follows from an apply that has ended.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};

use super::{Applied, Context, Flow, Memory, PlanKind, ReconcileResult, Record};
use crate::engine::apply::{OperationResult, Status};
use crate::module::addr::ObjectAddr;
use crate::runner::{Omission, OmissionCause};
use crate::state::Operation;
use crate::store::{Conclusion, RunChange, RunKind, RunPhase, RunTarget, RunWrite, some_of};

/// Then the stack makes way, since another stack's outputs may go on changing.
const MAX_APPLIES: usize = 8;

/// Ends the run of the last apply. True if the reconciliation ends with it.
pub fn conclude(cx: Context) -> Flow<bool> {
    let Some(applied) = cx.reports.applies.last() else { return Continue(false) };
    let (phase, kind) = (phase(applied), applied.kind.run_kind());
    let is_request = kind == RunKind::Request;
    let own = cx.snapshot.stored.runs.iter().find(|run| run.id == applied.run);
    if !own.is_some_and(|run| matches!(run.phase, RunPhase::Planning | RunPhase::Applying)) {
        let is_cut_short = matches!(phase, RunPhase::Cancelled | RunPhase::Interrupted);
        return Continue(is_request || is_cut_short || cx.reports.applies.len() >= MAX_APPLIES);
    }

    let Applied { planned, report, .. } = applied;
    let mut end = Conclusion::new(phase, planned.digest.clone(), report.notes.clone());
    end.corrected = corrected(&report.operations);
    let omitted = planned.report.coverage.omitted();
    match (phase, &applied.cancelled_by) {
        (RunPhase::Cancelled, Some(by)) => end.notes.reason = Some(format!("cancelled by {by}")),
        // A request is applied at most once, and sets no baseline.
        _ if is_request || phase == RunPhase::Interrupted => {}
        (RunPhase::Failed, _) => end.retry = Some(applied.retry),
        _ if kind == RunKind::Correction => end.is_partial = cx.snapshot.baseline.is_none(),
        _ if omitted.is_empty() => {
            (end.baseline, end.notes.reason) =
                (Some(planned.target.pinned.clone()), ignored(applied));
        }
        _ => (end.is_partial, end.notes.reason) = (true, Some(skipped(omitted))),
    }
    let converges = end.baseline.is_some();
    let wakes_consumers = (converges && kind == RunKind::NewInputs)
        || ((converges || is_request || kind == RunKind::Correction)
            && planned.report.changes_outputs);
    let evidence = cx.snapshot.evidence.after_apply(applied, cx.now);
    let memories =
        Vec::from_iter((evidence != cx.snapshot.evidence).then_some(Memory::Evidence(evidence)));
    let write =
        RunWrite::new(kind, RunTarget::Existing(applied.run), RunChange::Conclude(end.into()));
    Break(Record { wakes_consumers, memories, ..Record::new(write) }.into())
}

/// Set if an apply of this kind has failed in this reconciliation.
pub fn failure(cx: Context, kind: PlanKind) -> Option<ReconcileResult> {
    let applied = cx.reports.applies.iter().rfind(|applied| applied.kind == kind)?;
    Some(ReconcileResult::failed_apply(applied.report.notes.reason.clone()?, applied.retry.1))
}

/// Whether the last apply was of an empty plan, which leaves nothing to plan again.
pub fn has_settled(cx: Context) -> bool {
    cx.reports.applies.last().is_some_and(|it| {
        !has_begun(it)
            && it.report.notes.reason.is_none()
            && it.planned.report.refresh.changed_ids.is_empty()
    })
}

/// The objects that it has created or updated.
pub fn written(applied: &Applied) -> impl Iterator<Item = &ObjectAddr> {
    let done = applied.report.operations.iter().filter(|it| it.status == Status::Done);
    done.filter(|it| matches!(it.operation, Operation::Create | Operation::Update))
        .map(|it| &it.object)
}

/// False for an empty plan of new inputs, which only saves its refresh.
pub fn has_begun(applied: &Applied) -> bool {
    applied.kind == PlanKind::Request || !applied.planned.is_settled()
}

fn phase(applied: &Applied) -> RunPhase {
    let has_failure = applied.report.operations.iter().any(|it| it.status == Status::Failed);
    match applied.report.notes.reason {
        None if has_begun(applied) => RunPhase::Applied,
        None => RunPhase::NoChanges,
        Some(_) if applied.cancelled_by.is_some() => RunPhase::Cancelled,
        Some(_) if applied.was_stopped && !has_failure => RunPhase::Interrupted,
        Some(_) => RunPhase::Failed,
    }
}

fn ignored(applied: &Applied) -> Option<String> {
    let objects = Vec::from_iter(applied.planned.report.ignored.iter().map(ToString::to_string));
    (!objects.is_empty())
        .then(|| format!("ignored the changes to {} that `ignore_drift` covers", some_of(&objects)))
}

fn skipped(omitted: &[Omission]) -> String {
    let name = |Omission { instance, cause }: &Omission| match cause {
        OmissionCause::CreateInterrupted => format!("{instance} (its create was interrupted)"),
        OmissionCause::ProviderUnknown(name) => {
            format!("{instance} (the provider {name} was not known yet)")
        }
    };
    format!(
        "skipped {}, and what depends on that",
        some_of(&Vec::from_iter(omitted.iter().map(name)))
    )
}

/// The objects that were created or updated, with nothing of theirs left undone.
fn corrected(results: &[OperationResult]) -> Vec<String> {
    let undone: BTreeSet<_> =
        results.iter().filter(|it| it.status != Status::Done).map(|it| &it.object).collect();
    let written =
        results.iter().filter(|it| matches!(it.operation, Operation::Create | Operation::Update));
    written.filter(|it| !undone.contains(&it.object)).map(|it| it.object.to_string()).collect()
}
