//! A person's request to replace, refresh or destroy.
//!
//! Its run plans the baseline, or without one the newest inputs, and never sets a baseline. It is not
//! planned again while it waits for approval, and is applied at most once, whatever comes of that.

use std::ops::ControlFlow::{Break, Continue};

use super::policy::{self, Asked, Deferral};
use super::step::Step;
use super::{
    ApplyOrder, Command, Context, Flow, HookChange, PlanKind, Planned, ReconcileResult, Record,
    after_apply, attribution, conclusion, plans, run_causes, runs, verdict,
};
use crate::module::addr::InstanceAddr;
use crate::runner::Errors;
use crate::store::{
    Cause, Conclusion, ConditionType, LiveRun, Request, RequestKind, RunChange, RunKind, RunOrigin,
    RunPhase, RunTarget, RunWrite, StackStatus, some_of,
};

const KIND: PlanKind = PlanKind::Request;

/// A refresh must see drift before that is corrected, and what is approved must not be changed by
/// other work first. Any other request follows that work, so that it plans the newest commit.
pub fn serve_first(cx: Context) -> Flow<Option<ReconcileResult>> {
    let goes_first = cx.snapshot.request_run().is_some_and(|run| {
        run.phase == RunPhase::Approved
            || run.request.as_ref().is_some_and(|it| it.kind == RequestKind::RefreshOnly)
    });
    Continue(if goes_first { Some(serve(cx, None)?) } else { None })
}

/// `found` is the stack's status, if this reconciliation has found it already.
pub fn serve(cx: Context, found: Option<StackStatus>) -> Flow<ReconcileResult> {
    let run = cx.snapshot.request_run();
    let Some((run, request)) = run.and_then(|run| Some((run, run.request.as_ref()?))) else {
        return Continue(ReconcileResult::in_sync());
    };
    let kind = request.kind;
    if run.phase == RunPhase::AwaitingApproval {
        let cause = Cause::RequestNeedsApproval { run: run.id, kind };
        return Continue(ReconcileResult::differs(ConditionType::AwaitingApproval, &[cause]));
    }
    if kind == RequestKind::Replace && left_to_replace(cx, request).is_empty() {
        let new = some_of(&cx.snapshot.created_since_request);
        let reason = format!("another run has made {new} anew since the request");
        return Break(end(run, None, conclusion(RunPhase::NoChanges, reason)));
    }
    if let Some(deferral) = policy::standstill_of(cx).filter(|_| !run.digest.is_empty()) {
        return defer(cx, run, kind, None, deferral);
    }
    let planned = plan(cx, run, KIND)?;
    if let Some(errors) = shortcoming(cx, request, planned) {
        let failed = Conclusion::new(RunPhase::Failed, Vec::new(), errors.notes);
        return Break(end(run, Some(planned.target.origin()), failed));
    }
    if kind == RequestKind::RefreshOnly && planned.report.is_empty {
        let idle = RunChange::Conclude(planned.conclusion(RunPhase::NoChanges, None).into());
        return Break(with_plan(cx, run, planned, RunTarget::Existing(run.id), idle).into());
    }

    let verdict = verdict::of_request(cx, run, planned, asked(cx, kind, planned, found))?;
    let hold = match (&verdict.step, verdict.deferral.clone()) {
        (Step::Hold(hold), Some(deferral)) if hold.phase != RunPhase::AwaitingApproval => {
            return Continue(defer(cx, run, kind, Some(planned), deferral)?.deferred(cx, &verdict));
        }
        (Step::Hold(hold) | Step::Deny(hold), _) => hold,
        _ => return apply(cx, run, kind, planned),
    };
    let has_changed = run.phase == RunPhase::Approved && run.digest != planned.digest;
    let target =
        if has_changed { RunTarget::RenewalOf(run.id) } else { RunTarget::Existing(run.id) };
    Break(
        with_plan(cx, run, planned, target, RunChange::Conclude(runs::held(planned, hold).into()))
            .into(),
    )
}

/// An object that a commit, a correction or a retry has made anew must not be replaced a second time.
pub fn left_to_replace(cx: Context, request: &Request) -> Vec<InstanceAddr> {
    let left = request.replace.iter().filter(|it| !cx.snapshot.created_since_request.contains(it));
    // Each was the address of a stored object when the request was made.
    left.filter_map(|address| address.parse().ok()).collect()
}

/// A request that cannot be planned is over, so that it never comes true long after it was made.
fn plan<'a>(cx: Context<'a>, run: &LiveRun, kind: PlanKind) -> Flow<&'a Planned> {
    match plans::plan(cx, kind)? {
        Ok(planned) => Continue(planned),
        Err(failure) => Break(end(run, Some(failure.origin.clone()), failure.conclusion())),
    }
}

/// Why the plan would do less than was asked.
fn shortcoming(cx: Context, request: &Request, Planned { report, .. }: &Planned) -> Option<Errors> {
    let omitted = Vec::from_iter(report.coverage.uncertain().map(ToString::to_string));
    // An object that has disappeared is made anew, which is all that is left of replacing it.
    let is_created = |addr: &InstanceAddr| {
        report.changes.iter().any(|it| it.object == addr.current() && it.action.creates())
    };
    let left = left_to_replace(cx, request).into_iter().filter(|addr| !is_created(addr));
    let left = Vec::from_iter(left.map(|addr| addr.to_string()));
    Some(Errors::saying(match (some_of(&omitted), some_of(&left)) {
        (omitted, _) if !omitted.is_empty() => {
            format!("resolve the interrupted creation of {omitted} first")
        }
        (_, left) if !left.is_empty() => {
            format!("the configuration has no {left}, so it cannot be replaced")
        }
        _ => return None,
    }))
}

fn asked(cx: Context, kind: RequestKind, planned: &Planned, found: Option<StackStatus>) -> Asked {
    let (snapshot, inputs) = (cx.snapshot, &planned.target.pinned.inputs);
    let has_baseline = snapshot.baseline.is_some();
    let is_newest = cx.desired.inputs.as_ref().is_ok_and(|(desired, _)| desired == inputs);
    let seems_in_sync = has_baseline && is_newest && snapshot.stored.drift.is_empty();
    match kind {
        RequestKind::Replace => {
            Asked::Replace { in_sync: found.map_or(seems_in_sync, |it| it == StackStatus::InSync) }
        }
        RequestKind::RefreshOnly => Asked::Refresh {
            has_baseline,
            protected_gone: attribution::protected_gone(&planned.report, &snapshot.policy.protect),
        },
        RequestKind::Destroy => Asked::Destroy { consumers: snapshot.policy.consumers.clone() },
    }
}

fn apply(
    cx: Context,
    run: &LiveRun,
    kind: RequestKind,
    planned: &Planned,
) -> Flow<ReconcileResult> {
    if kind != RequestKind::RefreshOnly {
        plans::refresh_if_stale(cx, KIND, planned)?;
    } else if cx.reports.current == Some(KIND) {
        // Once the state has it, drift can no longer be told from new input. So it is recorded
        // first, and goes on being left to the `drift` policy.
        return Break(plans::order(cx, PlanKind::Baseline, &planned.target, None));
    } else if !cx.reports.ends_with([KIND, PlanKind::Baseline])
        || plan(cx, run, PlanKind::Baseline)?.check_saved.is_some()
    {
        return Break(plans::order(cx, KIND, &planned.target, None));
    }
    let (change, hook) = match kind {
        // It leaves nothing to hand over.
        RequestKind::Destroy => (RunChange::BeginDestroy, HookChange::Cancel),
        RequestKind::RefreshOnly if !planned.report.changes_outputs => {
            (RunChange::BeginApply, HookChange::Keep)
        }
        _ => (RunChange::BeginApply, after_apply::schedule(cx, true)),
    };
    let begin = with_plan(cx, run, planned, RunTarget::Existing(run.id), change);
    Break(Command::Apply(Box::new(ApplyOrder {
        kind: KIND,
        begin,
        failures: 0,
        hook,
        left_waiting: Default::default(),
    })))
}

/// The run keeps its phase, and says what it waits for.
fn defer(
    cx: Context,
    run: &LiveRun,
    kind: RequestKind,
    planned: Option<&Planned>,
    Deferral { cause, until }: Deferral,
) -> Flow<ReconcileResult> {
    let digest = planned.map_or(&run.digest, |planned| &planned.digest).clone();
    let waits = Conclusion { digest, ..conclusion(run.phase, cause.to_string()) };
    if (&waits.digest, &waits.notes.reason) != (&run.digest, &run.reason) {
        let (target, change) = (RunTarget::Existing(run.id), RunChange::Conclude(waits.into()));
        return Break(Command::from(match planned {
            Some(planned) => with_plan(cx, run, planned, target, change),
            None => Record::new(RunWrite::new(RunKind::Request, target, change)),
        }));
    }
    let causes = [cause, Cause::RequestDeferred { run: run.id, kind }];
    let waiting = ReconcileResult::differs(ConditionType::OutOfSync, &causes);
    Continue(ReconcileResult { recheck_at: until, ..waiting })
}

/// An approved run keeps the plan that was approved.
fn with_plan(
    cx: Context,
    run: &LiveRun,
    planned: &Planned,
    target: RunTarget,
    change: RunChange,
) -> Record {
    let saves_plan = run.phase != RunPhase::Approved || run.digest != planned.digest;
    let origin = saves_plan.then(|| planned.target.origin());
    let causes = saves_plan.then(|| run_causes::of(cx, KIND, planned));
    Record {
        saves_plan: saves_plan.then_some(KIND),
        ..Record::new(RunWrite {
            origin,
            causes,
            ..RunWrite::new(RunKind::Request, target, change)
        })
    }
}

/// A run that has a plan keeps it, with its origin.
fn end(run: &LiveRun, origin: Option<RunOrigin>, conclusion: Conclusion) -> Command {
    let change = RunChange::Conclude(conclusion.into());
    let write = RunWrite::new(RunKind::Request, RunTarget::Existing(run.id), change);
    Record::new(RunWrite { origin: origin.filter(|_| run.digest.is_empty()), ..write }).into()
}
