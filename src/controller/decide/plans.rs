//! Gets the plan of each kind of run, and records what it shows: drift, evidence, and applies that do
//! not help.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};

use jiff::SignedDuration;

use super::loops::{self, Differences};
use super::{
    Command, Context, Failure, Flow, Loaded, Memory, PlanKind, PlanOrder, Planned, Record, Target,
    attribution, evidence, remember, runs,
};
use crate::engine::plan::{Correction, Goal, Volatile};
use crate::report::OriginKind;
use crate::runner::PlanSpec;
use crate::store::{LiveRun, RequestKind, RunChange, RunOrigin, RunPhase, RunTarget, RunWrite};

/// The desired inputs with their versions.
pub fn load(cx: Context<'_>) -> Flow<Result<&Loaded, Failure>> {
    let (inputs, digest) = match &cx.desired.inputs {
        Ok(inputs) => inputs,
        Err(failure) => return Continue(Err(failure.clone())),
    };
    let is_new = cx.snapshot.baseline.as_ref().is_none_or(|it| it.pinned.inputs != *inputs);
    match (cx.unsettled_producer().filter(|_| is_new), &cx.reports.loaded) {
        // What a plan would look up may not exist yet.
        (Some(cause), _) => {
            Continue(Err(Failure::waiting(RunOrigin::of(&inputs.commit, digest), cause)))
        }
        (None, Some(loaded)) => Continue(loaded.as_ref().map_err(Failure::clone)),
        (None, None) => Break(Command::Load),
    }
}

/// Any but a correction's.
pub fn plan(cx: Context<'_>, kind: PlanKind) -> Flow<Result<&Planned, Failure>> {
    let snapshot = cx.snapshot;
    let target = match (kind, &snapshot.baseline, snapshot.applied()) {
        (PlanKind::Baseline, _, Some(applied)) | (PlanKind::Request, Some(applied), _) => {
            Ok(applied)
        }
        _ => load(cx)?.map(|loaded| &loaded.target),
    };
    let RunOrigin { commit, inputs_digest } =
        target.as_ref().map_or_else(|failure| failure.origin.clone(), |target| target.origin());
    let open = match kind {
        PlanKind::Baseline => Vec::from_iter(snapshot.runs_of_baseline()),
        _ => Vec::from_iter(snapshot.open_runs(kind.run_kind())),
    };
    // What cannot be read just now is not known to have changed.
    runs::retire(open.into_iter().filter(|run| match (&inputs_digest, &commit) {
        (Some(_), _) => run.inputs_digest != inputs_digest,
        (None, Some(commit)) => run.commit_id.as_ref() != Some(&commit.id),
        (None, None) => false,
    }))?;
    let planned = match (target, cx.reports.plan(kind)) {
        (Err(failure), _) => return Continue(Err(failure)),
        (Ok(target), None) => return Break(order(cx, kind, target, None)),
        (_, Some(Err(failure))) => return Continue(Err(failure.clone())),
        (_, Some(Ok(planned))) => planned,
    };
    if matches!(kind, PlanKind::NewInputs | PlanKind::Baseline) {
        let created = cx.reports.applies.iter().flat_map(evidence::created_by).collect();
        let evidence =
            snapshot.evidence.after_plan(planned, kind == PlanKind::NewInputs, &created, cx.now);
        remember(&snapshot.evidence, evidence, Memory::Evidence)?;
    }
    // Without a baseline the way forward may undo drift too, which must not go unreported.
    let measures = snapshot.baseline.is_none()
        && snapshot.applied().is_none_or(|it| *it == planned.target)
        && cx.reports.plan(PlanKind::Baseline).is_none();
    if kind == PlanKind::Baseline || (kind == PlanKind::NewInputs && measures) {
        record_drift(cx, kind, planned)?;
        note_stuck(cx, planned)?;
    }
    Continue(Ok(planned))
}

pub fn correction<'a>(
    cx: Context<'a>,
    kind: PlanKind,
    target: &Target,
    wanted: &Correction,
) -> Flow<Result<&'a Planned, Failure>> {
    match cx.reports.plan(kind) {
        Some(Ok(planned)) if planned.correction.as_ref() == Some(wanted) => Continue(Ok(planned)),
        Some(Err(failure)) => Continue(Err(failure.clone())),
        _ => Break(order(cx, kind, target, Some(wanted.clone()))),
    }
}

/// Has `planned` made again, unless it is the one that may be applied.
pub fn refresh_if_stale(cx: Context, kind: PlanKind, planned: &Planned) -> Flow<()> {
    if cx.reports.current == Some(kind) {
        Continue(())
    } else {
        Break(order(cx, kind, &planned.target, planned.correction.clone()))
    }
}

pub fn order(
    cx: Context,
    kind: PlanKind,
    target: &Target,
    correction: Option<Correction>,
) -> Command {
    let Context { snapshot, reports, now, .. } = cx;
    let objects = correction.as_ref().map(|it| evidence::names(&it.objects));
    let is_own = |run: &&LiveRun| {
        objects.as_ref().is_none_or(|all| all.iter().any(|it| run.left.contains(it)))
    };
    let (mut earlier, opened) =
        (snapshot.open_runs(kind.run_kind()).filter(is_own), snapshot.opened_run());
    if kind == PlanKind::NewInputs && opened.is_none() && earlier.clone().next().is_none() {
        // So that people can see it, and cancel it, while it is planned.
        let origin = target.origin();
        let run = RunTarget::New(runs::trigger_of_new(cx, &origin));
        let write = RunWrite::new(kind.run_kind(), run, RunChange::None);
        return Record::new(RunWrite { origin: Some(origin), ..write }).into();
    }
    let own = snapshot.request_run().filter(|_| kind == PlanKind::Request);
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
    let is_new = matches!(kind, PlanKind::NewInputs | PlanKind::Preview);
    let spec = PlanSpec {
        goal,
        destroys_if_emptied: goal == Goal::Converge && snapshot.stored.has_state,
        replace: request.map(|it| super::request::left_to_replace(cx, it)).unwrap_or_default(),
        timestamp: offered_at.map_or(later.map_or(now, |it| it.max(now)), |time| time.0),
        volatile: if is_new { Volatile::Warn } else { Volatile::Keep },
        correction,
        pinned: snapshot.offers.pinned(kind, offer.map(|_| target.inputs_digest.as_slice())),
    };
    let run = own.or(offer).or(opened.filter(|_| is_new)).map(|run| run.id);
    let cancelled_with = own.or(earlier.find(is_approved)).or(opened).map(|run| run.id);
    let (target, restored_at) = (target.clone(), snapshot.stored.restored_at);
    Command::Plan(Box::new(PlanOrder {
        kind,
        began_at: now,
        restored_at,
        target,
        spec,
        run,
        cancelled_with,
    }))
}

/// A failed correction, or a refresh that a person asked for, may put drift into the state. Open drift
/// therefore stays open for as long as the baseline would change its object.
fn record_drift(cx: Context, kind: PlanKind, planned: &Planned) -> Flow<()> {
    let report = &planned.report;
    if planned.is_drift_recorded {
        return Continue(());
    }
    let changed = report.changes.iter().map(|it| it.object.to_string());
    let changed =
        BTreeSet::from_iter(changed.chain(report.found_drift().map(|it| it.address.to_string())));
    let is_gone = |open: &&String| !changed.contains(*open) && report.coverage.covers(open);
    let gone = Vec::from_iter(cx.snapshot.stored.drift.keys().filter(is_gone).cloned());
    if gone.is_empty() && report.found_drift().next().is_none() {
        return Continue(());
    }
    Break(Command::RecordDrift { kind, gone })
}

/// Compares the plan with the applies of the same inputs that came just before it.
fn note_stuck(cx: Context, planned: &Planned) -> Flow<()> {
    let (report, stuck) = (&planned.report, &cx.snapshot.stuck);
    let applies = cx.reports.applies.iter();
    let applies = applies
        .filter(|it| it.planned.target == planned.target && it.report.notes.reason.is_none());
    let applied = Vec::from_iter(applies.clone().map(|it| Differences::of(&it.planned.report)));
    // A source that has changed again, or a difference that was left waiting, is no fault of an apply.
    let has_source =
        |kind| matches!(kind, OriginKind::Answer | OriginKind::RemoteState | OriginKind::Expiry);
    let sourceless =
        report.origins.iter().filter(|it| !has_source(it.kind)).flat_map(|it| &it.affected);
    let (drifted, sourceless) =
        (attribution::drifted(cx, report, true), BTreeSet::from_iter(sourceless));
    let all = Differences::of(report);
    let left = all.only(|it| {
        (drifted.contains(it) || sourceless.contains(it))
            && applies.clone().all(|run| !run.left_waiting.contains(it))
    });
    let found = loops::stuck(&applied, &left, !left.only(|it| drifted.contains(it)).is_empty());
    remember(stuck, stuck.updated(&planned.target, &all, &found), Memory::Stuck)
}
