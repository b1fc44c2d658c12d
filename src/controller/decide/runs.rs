//! Turns a verdict on any plan but a request's into a run, unless the history already says so.

use std::ops::ControlFlow::{Break, Continue};

use super::step::{Hold, Step};
use super::verdict::Verdict;
use super::{
    ApplyOrder, Command, Context, Failure, Flow, Memory, PlanKind, Planned, ReconcileResult,
    Record, Unfinished, after_apply, baseline, origins, plans, run_causes,
};
use crate::store::{
    Cause, Conclusion, ConditionType, LiveRun, RunChange, RunId, RunKind, RunOrigin, RunPhase,
    RunTarget, RunWrite, Trigger, describe,
};

pub fn carry_out(
    cx: Context,
    kind: PlanKind,
    planned: &Planned,
    verdict: Verdict,
) -> Flow<ReconcileResult> {
    let outdated = outdated(cx, kind, &verdict);
    // In the same transaction as the new run, which must take over from an approval or a failure.
    let record = |run: Option<RunId>, trigger, change| {
        let mut record = write(cx, kind, run, trigger, planned.target.origin(), change);
        record.write.retire = outdated.iter().map(|run| run.id).collect();
        record.write.causes = run.is_none().then(|| run_causes::of(cx, kind, planned));
        Record { saves_plan: run.is_none().then_some(kind), ..record }
    };
    let apply = |mut begin: Record, failures| {
        plans::refresh_if_stale(cx, kind, planned)?;
        begin.memories.extend(memory_of_apply(cx, kind, planned));
        let (hook, left_waiting) =
            (after_apply::schedule(cx, !planned.is_settled()), verdict.left_waiting.clone());
        Break(Command::Apply(Box::new(ApplyOrder { kind, begin, failures, hook, left_waiting })))
    };
    // A watched stack has no baseline until a plan is empty, so the plan itself must tell.
    let is_only_drift = cx.snapshot.policy.is_watched
        && !planned.report.drift.is_empty()
        && planned.report.origins.is_empty();
    let drifts = (kind != PlanKind::NewInputs && !verdict.has_inputs) || is_only_drift;
    let trigger = if drifts { Trigger::Drift } else { Trigger::Inputs };
    let (hold, condition) = match &verdict.step {
        Step::Settle => return apply(record(None, trigger, RunChange::None), 0),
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
    if report.is_empty && report.refresh.closes_intents && planned.check_saved.is_none() {
        return Break(Command::SaveCheck { kind, written: Default::default() });
    }
    let Some(run) = hold.already else {
        let mut record = record(None, trigger, RunChange::Conclude(held(planned, hold).into()));
        let undoes_approval = outdated.iter().any(|run| run.phase == RunPhase::Approved);
        let offers = cx.snapshot.offers.after_offer(kind, planned, undoes_approval);
        record.memories.extend((offers != cx.snapshot.offers).then_some(Memory::Offers(offers)));
        return Break(record.into());
    };
    retire(outdated.iter().copied())?;
    Continue(ReconcileResult::held(condition, &hold.causes, run).deferred(cx, &verdict))
}

pub fn held(planned: &Planned, hold: &Hold) -> Conclusion {
    // A run that waits for a person outlasts a pause, and its reason is written only once.
    let lasts = |it: &&Cause| hold.phase != RunPhase::AwaitingApproval || !it.is_deferral();
    let causes = Vec::from_iter(hold.causes.iter().filter(lasts).cloned());
    let conclusion = planned.conclusion(hold.phase, Some(describe(&causes)));
    Conclusion { asks_again: hold.asks_again, ..conclusion }
}

fn memory_of_apply(cx: Context, kind: PlanKind, planned: &Planned) -> Option<Memory> {
    match kind {
        _ if planned.is_settled() => None,
        PlanKind::NewInputs => Some(Memory::Unfinished(Unfinished(planned.target.pinned.clone()))),
        PlanKind::Baseline => {
            let sources = baseline::followed(&origins::judge(cx, planned));
            let is_retry = cx.snapshot.open_runs(RunKind::Baseline).any(|run| run.failures > 0);
            (!is_retry).then(|| Memory::Followed(cx.snapshot.followed.with(sources, cx.now)))
        }
        _ => None,
    }
}

/// The open runs that have nothing more to say once the verdict's step is taken.
fn outdated<'a>(
    cx: Context<'a>,
    kind: PlanKind,
    Verdict { step, earlier, .. }: &Verdict<'a>,
) -> Vec<&'a LiveRun> {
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
    // A whole plan that converges leaves nothing to say of any drift, or of older inputs.
    let ends_all = matches!(kind, PlanKind::NewInputs | PlanKind::Baseline) && step.converges();
    let old = cx.snapshot.runs_of_baseline().filter(|run| ends_all && run.kind != kind.run_kind());
    earlier.iter().copied().chain(old).filter(|run| !stays(run)).collect()
}

/// A run that waits goes on waiting through a failure, but an approval is used up by it. `open` are
/// the runs that the plan was for.
pub fn fail(
    cx: Context,
    kind: PlanKind,
    failure: Failure,
    open: Vec<&LiveRun>,
) -> Flow<ReconcileResult> {
    if let Some(cause) = failure.wait {
        return Continue(ReconcileResult::unplanned(ConditionType::Blocked, cause));
    }
    let approved = open.iter().find(|run| run.phase == RunPhase::Approved).map(|run| run.id);
    let failed_plans =
        open.into_iter().filter(|run| (run.phase, run.failures) == (RunPhase::Failed, 0));
    let (same, others): (Vec<_>, Vec<_>) =
        failed_plans.partition(|run| run.digest == failure.digest && approved.is_none());
    retire(others)?;
    if same.is_empty() {
        let change = RunChange::Conclude(failure.conclusion().into());
        let trigger = if kind == PlanKind::Baseline { Trigger::Check } else { Trigger::Drift };
        return Break(write(cx, kind, approved, trigger, failure.origin, change).into());
    }
    Continue(ReconcileResult::failed_plan(failure.errors.reason()))
}

/// Writes to `run`, or else to the one that was opened for new inputs, or else to a new one. For
/// new inputs, only `manual` counts as a `trigger`.
fn write(
    cx: Context,
    kind: PlanKind,
    run: Option<RunId>,
    trigger: Trigger,
    origin: RunOrigin,
    change: RunChange,
) -> Record {
    let opened = cx.snapshot.opened_run().filter(|_| kind == PlanKind::NewInputs).map(|run| run.id);
    if let Some(run) = run.or(opened) {
        return Record::new(RunWrite::new(kind.run_kind(), RunTarget::Existing(run), change));
    }
    let is_own = kind != PlanKind::NewInputs || trigger == Trigger::Manual;
    let run = RunTarget::New(if is_own { trigger } else { trigger_of_new(cx, &origin) });
    Record::new(RunWrite { origin: Some(origin), ..RunWrite::new(kind.run_kind(), run, change) })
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
