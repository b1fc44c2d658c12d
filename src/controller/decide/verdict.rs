//! Gathers what policy needs to know of a plan, asks it, and joins its answer with earlier runs.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};

use super::loops::{self, Differences};
use super::policy::{self, Asked, Decision, Deferral, Facts};
use super::step::{Step, next_step};
use super::{Command, Context, Flow, Planned, Snapshot, attribution};
use crate::store::{Cause, LiveRun, RunKind, RunPhase};

pub struct Verdict {
    pub step: Step,
    /// Why nothing may be applied just now, approved or not.
    pub deferral: Option<Deferral>,
    /// Whether the plan has changes from new inputs.
    pub has_inputs: bool,
}

/// For new inputs or the baseline.
pub fn of(cx: Context, kind: RunKind, planned: &Planned) -> Flow<Verdict> {
    if planned.is_settled() {
        return Continue(Verdict { step: Step::Settle, deferral: None, has_inputs: false });
    }
    let (facts, report) = (facts_of_run(cx, kind, planned), &planned.report);
    let has_inputs = facts.inputs.is_some();
    // Inputs cannot become the baseline while a part of them is left out.
    let decision = if report.is_empty {
        Decision::Show(Cause::OnlyUncertainLeft)
    } else if !report.coverage.is_whole() && !facts.stuck.is_empty() {
        Decision::Show(Cause::StuckBesideUncertain(facts.stuck))
    } else {
        ask_policy(cx, kind, planned, facts)?
    };
    let earlier = Vec::from_iter(cx.snapshot.open_runs(kind));
    Continue(Verdict { has_inputs, ..join(cx, decision, planned, &earlier) })
}

pub fn of_request(cx: Context, run: &LiveRun, planned: &Planned, asked: Asked) -> Flow<Verdict> {
    let drifted = known_drift(cx, RunKind::Request, planned);
    let facts =
        Facts { asked: Some(asked), ..facts_of_plan(cx, RunKind::Request, planned, &drifted) };
    let has_inputs = facts.inputs.is_some();
    let decision = ask_policy(cx, RunKind::Request, planned, facts)?;
    Continue(Verdict { has_inputs, ..join(cx, decision, planned, &[run]) })
}

fn join(cx: Context, decision: Decision, planned: &Planned, earlier: &[&LiveRun]) -> Verdict {
    let deferral = if let Decision::Defer(it, _) = &decision { Some(it.clone()) } else { None };
    let step = next_step(decision, &planned.digest, earlier, cx.snapshot.wakeup.skips_backoff);
    Verdict { step, deferral, has_inputs: false }
}

/// `policy_command` is asked once for each plan, unless the plan is only shown anyway.
fn ask_policy(cx: Context, kind: RunKind, planned: &Planned, facts: Facts) -> Flow<Decision> {
    let policy = &cx.snapshot.policy;
    let decision = policy::evaluate(&facts, policy, cx.now);
    if !policy.has_policy_command || matches!(decision, Decision::Show(_)) {
        return Continue(decision);
    }
    let Some(command_result) = cx.reports.policy_commands.get(&planned.digest).cloned() else {
        return Break(Command::RunPolicyCheck(kind));
    };
    Continue(policy::evaluate(&Facts { command_result, ..facts }, policy, cx.now))
}

/// The open drift, and the plan's own unless a plan of the baseline has measured that.
fn known_drift(cx: Context, kind: RunKind, planned: &Planned) -> BTreeSet<String> {
    let mut drifted = BTreeSet::from_iter(cx.snapshot.stored.drift.keys().cloned());
    if kind == RunKind::Request || !matches!(cx.reports.plan(RunKind::Baseline), Some(Ok(_))) {
        drifted.extend(planned.report.drift.iter().map(|it| it.address.to_string()));
    }
    drifted
}

/// What holds for any plan, whatever came before it.
fn facts_of_plan(
    cx: Context,
    kind: RunKind,
    planned: &Planned,
    drifted: &BTreeSet<String>,
) -> Facts {
    Facts {
        pause: cx.snapshot.stored.pause.clone().map(Deferral::from),
        producers: cx.desired.unsettled_producer.clone(),
        ..attribution::facts(&planned.report, kind, drifted, &cx.snapshot.policy.protect)
    }
}

fn facts_of_run(cx: Context, kind: RunKind, planned: &Planned) -> Facts {
    let Snapshot { stored, policy, stuck, adopted, wakeup, .. } = cx.snapshot;
    let (Planned { target, report, .. }, drifted) = (planned, known_drift(cx, kind, planned));
    let mut facts = facts_of_plan(cx, kind, planned, &drifted);
    // A reload may have come since the settings were read.
    facts.inherits_changed = stored.inherits_changed || stored.inherits != policy.inherits;
    facts.adopted = attribution::adopted(report, adopted);
    if (kind == RunKind::Baseline || !report.coverage.is_whole())
        && stuck.inputs_digest == target.inputs_digest
    {
        let differences = Differences::of(report);
        if differences.is_within(&stuck.differences) {
            facts.stuck = differences.names();
        }
    }
    if kind == RunKind::Baseline {
        facts.contest = contest(cx).filter(|_| !wakeup.skips_backoff);
        return facts;
    }
    let waits =
        |run: &LiveRun| matches!(run.phase, RunPhase::AwaitingApproval | RunPhase::Approved);
    let loaded = cx.reports.loaded.as_ref().and_then(|loaded| loaded.as_ref().ok());
    Facts {
        held_before: cx.snapshot.open_runs(kind).any(waits),
        first: !stored.has_state,
        edited: stored.edited,
        destroyed_by: stored.destroyed_by,
        moved_from: stored.moved_from.clone(),
        predecessor: loaded.and_then(|it| it.predecessor.clone()).filter(|_| !stored.has_state),
        rejected_before: stored.rejected_inputs.contains(&target.inputs_digest),
        ..facts
    }
}

/// Set while every drifted object is one whose correction backs off.
fn contest(cx: Context) -> Option<Deferral> {
    let drift = &cx.snapshot.stored.drift;
    let ends = drift.values().map(|corrections| {
        let corrections = corrections.as_ref()?;
        Some((
            corrections.last.checked_add(loops::backoff(corrections.count)).ok()?,
            corrections.count,
        ))
    });
    // An object that was never corrected gives `None`, which is the least.
    let (until, count) = ends.min().flatten().filter(|(until, _)| *until > cx.now)?;
    let (addresses, hours) = (drift.keys().cloned().collect(), loops::MEMORY.as_secs() / 3600);
    Some(Deferral {
        cause: Cause::Contested { addresses, count, hours, until },
        until: Some(until),
    })
}
