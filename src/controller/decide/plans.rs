//! Gets the plan of each kind of run, and records what it shows of drift and of applies that do not help.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};

use jiff::SignedDuration;

use super::loops::{self, Differences, Stuck};
use super::{Command, Context, Failure, Flow, Loaded, PlanOrder, Planned, Record, Target, runs};
use crate::engine::plan::{Goal, Volatile};
use crate::runner::PlanSpec;
use crate::store::{
    LiveRun, RequestKind, RunChange, RunKind, RunOrigin, RunPhase, RunTarget, RunWrite,
};

/// The desired inputs with their versions.
pub fn load(cx: Context<'_>) -> Flow<Result<&Loaded, Failure>> {
    let (inputs, digest) = match (&cx.reports.loaded, &cx.desired.inputs) {
        (Some(loaded), _) => return Continue(loaded.as_ref().map_err(Failure::clone)),
        (None, Err(failure)) => return Continue(Err(failure.clone())),
        (None, Ok(inputs)) => inputs,
    };
    let is_new = cx.snapshot.baseline.as_ref().is_none_or(|it| it.pinned.inputs != *inputs);
    match cx.desired.unsettled_producer.clone().filter(|_| is_new) {
        // What a plan would look up may not exist yet.
        Some(cause) => {
            Continue(Err(Failure::waiting(RunOrigin::of(&inputs.commit, digest), cause)))
        }
        None => Break(Command::Load),
    }
}

pub fn plan(cx: Context<'_>, kind: RunKind) -> Flow<Result<&Planned, Failure>> {
    let target = match (kind, &cx.snapshot.baseline) {
        (RunKind::Baseline | RunKind::Request, Some(baseline)) => Ok(baseline),
        _ => load(cx)?.map(|loaded| &loaded.target),
    };
    let RunOrigin { commit, inputs_digest } =
        target.as_ref().map_or_else(|failure| failure.origin.clone(), |target| target.origin());
    // What cannot be read just now is not known to have changed.
    runs::retire(cx.snapshot.open_runs(kind).filter(|run| match (&inputs_digest, &commit) {
        (Some(_), _) => run.inputs_digest != inputs_digest,
        (None, Some(commit)) => run.commit_id.as_ref() != Some(&commit.id),
        (None, None) => false,
    }))?;
    let planned = match (target, cx.reports.plan(kind)) {
        (Err(failure), _) => return Continue(Err(failure)),
        (Ok(target), None) => return Break(order(cx, kind, target)),
        (_, Some(Err(failure))) => return Continue(Err(failure.clone())),
        (_, Some(Ok(planned))) => planned,
    };
    // Without a baseline the way forward may undo drift too, which must not go unreported.
    if kind == RunKind::Baseline || (kind == RunKind::NewInputs && cx.snapshot.baseline.is_none()) {
        record_drift(cx, kind, planned)?;
        note_stuck(cx, planned)?;
    }
    Continue(Ok(planned))
}

/// Has `planned` made again, unless it is the one that may be applied.
pub fn refresh_if_stale(cx: Context, kind: RunKind, planned: &Planned) -> Flow<()> {
    if cx.reports.current == Some(kind) {
        Continue(())
    } else {
        Break(order(cx, kind, &planned.target))
    }
}

pub fn order(cx: Context, kind: RunKind, target: &Target) -> Command {
    let Context { snapshot, reports, now, .. } = cx;
    let (mut earlier, opened) = (snapshot.open_runs(kind), snapshot.opened_run());
    if kind == RunKind::NewInputs && opened.is_none() && earlier.clone().next().is_none() {
        // So that people can see it, and cancel it, while it is planned.
        let origin = target.origin();
        let run = RunTarget::New(runs::trigger_of_new(cx, &origin));
        let write = RunWrite::new(kind, run, RunChange::None);
        return Record::new(RunWrite { origin: Some(origin), ..write }).into();
    }
    let own = snapshot.request_run().filter(|_| kind == RunKind::Request);
    let is_approved = |run: &&LiveRun| run.phase == RunPhase::Approved;
    // With another `plantimestamp()`, a plan that waits could never come out the same.
    let offer = earlier.clone().find(|run| run.failures == 0 && run.plan_timestamp.is_some());
    let offered_at = own.filter(is_approved).or(offer).and_then(|run| run.plan_timestamp);
    // What follows `plantimestamp()` must show after an apply, or it would be applied at every check.
    let applied_at = reports.applies.last().map(|applied| applied.planned.report.timestamp);
    let later = applied_at.and_then(|time| time.checked_add(SignedDuration::from_secs(1)).ok());

    let request = own.and_then(|run| run.request.as_ref());
    let goal = match request.map(|request| request.kind) {
        None | Some(RequestKind::Replace) => Goal::Converge,
        Some(RequestKind::RefreshOnly) => Goal::RefreshOnly,
        Some(RequestKind::Destroy) => Goal::Destroy,
    };
    let is_new = matches!(kind, RunKind::NewInputs | RunKind::Preview);
    let spec = PlanSpec {
        goal,
        destroys_if_emptied: goal == Goal::Converge && snapshot.stored.has_state,
        replace: request.map(|it| super::request::left_to_replace(cx, it)).unwrap_or_default(),
        timestamp: offered_at.map_or(later.map_or(now, |it| it.max(now)), |time| time.0),
        volatile: if is_new { Volatile::Warn } else { Volatile::Keep },
    };
    let run = own.or(offer).or(opened.filter(|_| is_new)).map(|run| run.id);
    let cancelled_with = own.or(earlier.find(is_approved)).or(opened).map(|run| run.id);
    Command::Plan(Box::new(PlanOrder { kind, target: target.clone(), spec, run, cancelled_with }))
}

/// An apply saves the refresh first, so after a failed correction the refresh shows no drift.
/// Open drift therefore stays open for as long as the baseline would change its object.
fn record_drift(cx: Context, kind: RunKind, planned: &Planned) -> Flow<()> {
    let report = &planned.report;
    if planned.is_drift_recorded {
        return Continue(());
    }
    let changed = BTreeSet::from_iter(report.changes.iter().map(|it| it.object.to_string()));
    let is_gone = |open: &&String| !changed.contains(*open) && report.coverage.covers(open);
    let gone = Vec::from_iter(cx.snapshot.stored.drift.keys().filter(is_gone).cloned());
    if gone.is_empty() && report.drift.is_empty() {
        return Continue(());
    }
    Break(Command::RecordDrift { kind, gone })
}

/// Compares the plan with the applies of the same inputs that came just before it.
fn note_stuck(cx: Context, planned: &Planned) -> Flow<()> {
    let applies = cx.reports.applies.iter().filter(|it| it.planned.target == planned.target);
    let applied = Vec::from_iter(applies.map(|it| Differences::of(&it.planned.report)));
    let (left, has_drifted) =
        (Differences::of(&planned.report), !cx.snapshot.stored.drift.is_empty());
    let differences = loops::stuck(&applied, &left, has_drifted);
    // What was stuck stays so, also when a correction has taken it along once more.
    if differences.is_empty() {
        return Continue(());
    }
    save_stuck(cx, Stuck { inputs_digest: planned.target.inputs_digest.clone(), differences })
}

pub fn save_stuck(cx: Context, stuck: Stuck) -> Flow<()> {
    if stuck == cx.snapshot.stuck { Continue(()) } else { Break(Command::SaveStuck(stuck)) }
}
