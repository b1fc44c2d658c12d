//! What follows from an apply that has ended.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};

use super::{Applied, Context, Flow, ReconcileResult, Record};
use crate::engine::apply::{OperationResult, Status};
use crate::runner::{Omission, OmissionCause};
use crate::state::Operation;
use crate::store::{Conclusion, RunChange, RunKind, RunPhase, RunTarget, RunWrite, some_of};

/// Ends the run of the last apply. True if the reconciliation ends with it.
pub fn conclude(cx: Context) -> Flow<bool> {
    let Some(applied) = cx.reports.applies.last() else { return Continue(false) };
    let (phase, is_request) = (phase(applied), applied.kind == RunKind::Request);
    let own = cx.snapshot.stored.runs.iter().find(|run| run.id == applied.run);
    if !own.is_some_and(|run| matches!(run.phase, RunPhase::Planning | RunPhase::Applying)) {
        return Continue(
            is_request || matches!(phase, RunPhase::Cancelled | RunPhase::Interrupted),
        );
    }

    let Applied { kind, planned, report, .. } = applied;
    let mut end = Conclusion::new(phase, planned.digest.clone(), report.notes.clone());
    end.corrected = corrected(&report.operations);
    let omitted = planned.report.coverage.omitted();
    match (phase, &applied.cancelled_by) {
        (RunPhase::Cancelled, Some(by)) => end.notes.reason = Some(format!("cancelled by {by}")),
        // A request is applied at most once, and sets no baseline.
        _ if is_request || phase == RunPhase::Interrupted => {}
        (RunPhase::Failed, _) => end.retry = Some(applied.retry),
        _ if omitted.is_empty() => end.baseline = Some(planned.target.pinned.clone()),
        _ => (end.is_partial, end.notes.reason) = (true, Some(skipped(omitted))),
    }
    let converges = end.baseline.is_some();
    let wakes_consumers = (converges && *kind == RunKind::NewInputs)
        || ((converges || is_request) && planned.report.changes_outputs);
    let write =
        RunWrite::new(*kind, RunTarget::Existing(applied.run), RunChange::Conclude(end.into()));
    Break(Record { wakes_consumers, ..Record::new(write) }.into())
}

/// Set if the last apply was of this kind, and leaves nothing to plan again.
pub fn result(cx: Context, kind: RunKind) -> Option<ReconcileResult> {
    let applied = cx.reports.applies.last().filter(|applied| applied.kind == kind)?;
    match &applied.report.notes.reason {
        Some(errors) => Some(ReconcileResult::failed_apply(errors.clone(), applied.retry.1)),
        None => (!has_begun(applied)).then(ReconcileResult::in_sync),
    }
}

/// False for an empty plan of new inputs, which only saves its refresh.
pub fn has_begun(applied: &Applied) -> bool {
    applied.kind == RunKind::Request || !applied.planned.is_settled()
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

fn skipped(omitted: &[Omission]) -> String {
    let name = |Omission { instance, cause }: &Omission| match cause {
        OmissionCause::CreateInterrupted => format!("{instance} (its create was interrupted)"),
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
