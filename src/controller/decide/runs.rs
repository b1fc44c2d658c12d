//! Turns a verdict on new inputs or on the baseline into a run, unless the history already says so.

use std::ops::ControlFlow::{Break, Continue};

use super::step::{Hold, Step};
use super::verdict::Verdict;
use super::{
    ApplyOrder, Command, Context, Failure, Flow, Planned, ReconcileResult, Record, Stuck,
    after_apply, plans,
};
use crate::store::RunKind::{self, Baseline, NewInputs};
use crate::store::{
    Conclusion, ConditionType, LiveRun, RunChange, RunId, RunOrigin, RunPhase, RunTarget, RunWrite,
    Trigger, describe,
};

pub fn carry_out(
    cx: Context,
    kind: RunKind,
    planned: &Planned,
    verdict: Verdict,
) -> Flow<ReconcileResult> {
    let outdated = outdated(cx, kind, &verdict.step);
    // In the same transaction as the new run, which must take over from an approval or a failure.
    let record = |run: Option<RunId>, trigger, change| {
        let mut record = write(cx, kind, run, trigger, planned.target.origin(), change);
        record.write.retire = outdated.iter().map(|run| run.id).collect();
        Record { saves_plan: run.is_none(), ..record }
    };
    let apply = |begin: Record, failures| {
        plans::refresh_if_stale(cx, kind, planned)?;
        let hook = after_apply::schedule(cx, !planned.is_settled());
        Break(Command::Apply(Box::new(ApplyOrder { begin, failures, hook })))
    };
    let drifts = kind == Baseline && !cx.snapshot.stored.drift.is_empty();
    let trigger = if drifts { Trigger::Drift } else { Trigger::Inputs };
    let (hold, condition) = match &verdict.step {
        Step::Settle => {
            if kind == NewInputs {
                return apply(record(None, trigger, RunChange::None), 0);
            }
            plans::save_stuck(cx, Stuck::default())?;
            retire(outdated.iter().copied())?;
            return settle(cx, planned);
        }
        Step::Apply { approved, failures, early } => {
            let trigger = if *early { Trigger::Manual } else { trigger };
            return apply(record(*approved, trigger, RunChange::BeginApply), *failures);
        }
        Step::BackOff { reason, wait, .. } => {
            retire(outdated.iter().copied())?;
            return Continue(ReconcileResult::failed_apply(reason.clone(), *wait));
        }
        Step::Deny(hold) => (hold, ConditionType::Blocked),
        Step::Hold(hold) if hold.phase == RunPhase::AwaitingApproval => {
            (hold, ConditionType::AwaitingApproval)
        }
        Step::Hold(hold) if drifts => (hold, ConditionType::Drifted),
        Step::Hold(hold) => (hold, ConditionType::OutOfSync),
    };
    // Beside interrupted creates, other interrupted operations still end.
    let report = &planned.report;
    if report.is_empty && report.refresh.closes_intents && planned.refresh_saved.is_none() {
        return Break(Command::SaveRefresh(kind));
    }
    if hold.already.is_none() {
        return Break(
            record(None, trigger, RunChange::Conclude(held(planned, hold).into())).into(),
        );
    }
    retire(outdated.iter().copied())?;
    Continue(ReconcileResult::differs(condition, &hold.causes).deferred(cx, &verdict))
}

pub fn held(planned: &Planned, hold: &Hold) -> Conclusion {
    let conclusion = planned.conclusion(hold.phase, Some(describe(&hold.causes)));
    Conclusion { asks_again: hold.asks_again, ..conclusion }
}

/// The open runs that have nothing more to say once `step` is taken.
fn outdated<'a>(cx: Context<'a>, kind: RunKind, step: &Step) -> Vec<&'a LiveRun> {
    let stays = |run: &LiveRun| match step {
        Step::Settle => false,
        Step::Apply { approved, .. } => Some(run.id) == *approved,
        Step::BackOff { run: failed, .. } => run.id == *failed,
        Step::Hold(hold) | Step::Deny(hold) => {
            use RunPhase::{Approved, AwaitingApproval, Cancelled, Rejected};
            // A denial may pass, and must not wipe out what people have said or been asked.
            let is_for_people = matches!(run.phase, AwaitingApproval | Approved | Rejected);
            (is_for_people && matches!(step, Step::Deny(_)))
                || Some(run.id) == hold.already
                || run.failures > 0
                || run.phase == Cancelled
        }
    };
    // New inputs that converge leave nothing to say of the old ones.
    let ends_all = kind == NewInputs && step.converges();
    let old = cx.snapshot.open_runs(Baseline).filter(|_| ends_all);
    cx.snapshot.open_runs(kind).chain(old).filter(|run| !stays(run)).collect()
}

/// An empty plan of the baseline only saves its refresh.
fn settle(cx: Context, planned: &Planned) -> Flow<ReconcileResult> {
    let refresh = &planned.report.refresh;
    Continue(match &planned.refresh_saved {
        None if refresh.has_edits || refresh.closes_intents => {
            plans::refresh_if_stale(cx, Baseline, planned)?;
            return Break(Command::SaveRefresh(Baseline));
        }
        Some(Some(errors)) => ReconcileResult::failed_plan(errors.clone()),
        _ => ReconcileResult { is_movable: true, ..ReconcileResult::in_sync() },
    })
}

/// A run that waits goes on waiting through a failure, but an approval is used up by it.
pub fn fail(cx: Context, kind: RunKind, failure: Failure) -> Flow<ReconcileResult> {
    if let Some(cause) = failure.wait {
        return Continue(ReconcileResult::unplanned(ConditionType::Blocked, cause));
    }
    let open = cx.snapshot.open_runs(kind);
    let approved = open.clone().find(|run| run.phase == RunPhase::Approved).map(|run| run.id);
    let failed_plans = open.filter(|run| (run.phase, run.failures) == (RunPhase::Failed, 0));
    let (same, others): (Vec<_>, Vec<_>) =
        failed_plans.partition(|run| run.digest == failure.digest && approved.is_none());
    retire(others)?;
    if same.is_empty() {
        let change = RunChange::Conclude(failure.conclusion().into());
        return Break(write(cx, kind, approved, Trigger::Drift, failure.origin, change).into());
    }
    Continue(ReconcileResult::failed_plan(failure.errors.reason()))
}

/// Writes to `run`, or else to the one that was opened for new inputs, or else to a new one. For
/// new inputs, only `manual` counts as a `trigger`.
fn write(
    cx: Context,
    kind: RunKind,
    run: Option<RunId>,
    trigger: Trigger,
    origin: RunOrigin,
    change: RunChange,
) -> Record {
    let opened = cx.snapshot.opened_run().filter(|_| kind == NewInputs).map(|run| run.id);
    if let Some(run) = run.or(opened) {
        return Record::new(RunWrite::new(kind, RunTarget::Existing(run), change));
    }
    let is_own = kind == Baseline || trigger == Trigger::Manual;
    let run = RunTarget::New(if is_own { trigger } else { trigger_of_new(cx, &origin) });
    Record::new(RunWrite { origin: Some(origin), ..RunWrite::new(kind, run, change) })
}

pub fn trigger_of_new(cx: Context, origin: &RunOrigin) -> Trigger {
    let commit = origin.commit.as_ref().map(|commit| &commit.id);
    let is_applied = commit.is_some() && commit == cx.snapshot.stored.applied_commit.as_ref();
    if is_applied { Trigger::Inputs } else { Trigger::Commit }
}

pub fn retire<'a>(runs: impl IntoIterator<Item = &'a LiveRun>) -> Flow<()> {
    let ids = Vec::from_iter(runs.into_iter().map(|run| run.id));
    if ids.is_empty() { Continue(()) } else { Break(Command::Retire(ids)) }
}
