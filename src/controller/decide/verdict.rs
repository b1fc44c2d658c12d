//! Gathers what policy needs to know of a plan, asks it, and joins its answer with earlier runs.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};

use super::evidence::Doubt;
use super::loops::Differences;
use super::origins::{self, Judged, Standing};
use super::policy::{self, Asked, Decision, Deferral, Facts, Part};
use super::step::{Step, next_step};
use super::{Command, Context, Flow, PlanKind, Planned, Snapshot, attribution};
use crate::engine::plan::Action;
use crate::runner::{ObjectChange, PlanReport};
use crate::store::{BackendMode, Cause, LiveRun, RunKind, RunPhase};

pub struct Verdict<'a> {
    pub step: Step,
    /// Why nothing may be applied just now, approved or not.
    pub deferral: Option<Deferral>,
    /// Whether the plan has changes that are no correction.
    pub has_inputs: bool,
    /// The open runs of the same inputs, or of the same drift.
    pub earlier: Vec<&'a LiveRun>,
    /// The objects and outputs whose differences wait beside the plan.
    pub left_waiting: BTreeSet<String>,
}

pub fn of_new_inputs<'a>(cx: Context<'a>, planned: &Planned) -> Flow<Verdict<'a>> {
    let (Snapshot { stored, .. }, report) = (cx.snapshot, &planned.report);
    let earlier = Vec::from_iter(cx.snapshot.open_runs(RunKind::NewInputs));
    let is_measured = matches!(cx.reports.plan(PlanKind::Baseline), Some(Ok(_)));
    let mut facts =
        of_whole(cx, planned, &attribution::drifted(cx, report, !is_measured), |_| true);
    if planned.is_settled() {
        // Its refresh could drop an object that only reads as gone, or save another account's. It
        // never saves a new id.
        facts.doubts.retain(|it| !matches!(it, Cause::IdChanged(_)));
        if facts.unconfirmed.is_none() && facts.doubts.is_empty() {
            return Continue(verdict(Step::Settle, None, false, earlier));
        }
        let facts =
            Facts { doubts: facts.doubts, unconfirmed: facts.unconfirmed, ..Facts::default() };
        return join(cx, PlanKind::NewInputs, planned, facts, earlier);
    }
    if !report.coverage.is_whole() {
        facts.stuck =
            Differences::of(report).names_if_within(cx.snapshot.stuck.of(&planned.target));
    }
    let waits =
        |run: &&LiveRun| matches!(run.phase, RunPhase::AwaitingApproval | RunPhase::Approved);
    let loaded = cx.reports.loaded.as_ref().and_then(|loaded| loaded.as_ref().ok());
    let facts = Facts {
        inputs: facts.inputs.or_else(|| Some(Part::default())),
        sources: origins::waiting_in_new_inputs(cx, planned),
        held_before: earlier.iter().any(waits),
        first: !stored.has_state,
        empty_backend: stored
            .backend_place
            .clone()
            .filter(|_| stored.backend_mode == BackendMode::Empty),
        edited: stored.edited,
        destroyed_by: stored.destroyed_by,
        moved_from: stored.moved_from.clone(),
        predecessor: loaded.and_then(|it| it.predecessor.clone()).filter(|_| !stored.has_state),
        rejected_before: stored.rejected_inputs.contains(&planned.target.inputs_digest),
        ..facts
    };
    join(cx, PlanKind::NewInputs, planned, facts, earlier)
}

pub fn of_baseline<'a>(cx: Context<'a>, planned: &Planned, judged: &Judged) -> Flow<Verdict<'a>> {
    let report = &planned.report;
    let affected = BTreeSet::from_iter(judged.iter().flat_map(|(it, _)| &it.affected));
    let is_affected = |change: &ObjectChange| affected.contains(&change.object.to_string());
    let mut facts = of_whole(cx, planned, &attribution::drifted(cx, report, true), is_affected);
    if !judged.is_empty() || facts.correction.is_none() {
        facts.inputs.get_or_insert_default();
    }
    if judged.iter().all(|(_, standing)| *standing == Standing::Stuck) {
        let own = Differences::of(report).only(|it| judged.is_empty() || affected.contains(it));
        facts.stuck = own.names_if_within(cx.snapshot.stuck.of(&planned.target));
    }
    facts.sources = origins::waits(judged);
    join(cx, PlanKind::Baseline, planned, facts, cx.snapshot.open_runs(RunKind::Baseline).collect())
}

/// For the plan of one group of corrections.
pub fn of_group<'a>(
    cx: Context<'a>,
    kind: PlanKind,
    planned: &Planned,
    doubts: &[Doubt],
    earlier: Vec<&'a LiveRun>,
) -> Flow<Verdict<'a>> {
    let report = &planned.report;
    let own = BTreeSet::from_iter(
        planned.correction.iter().flat_map(|it| &it.objects).map(ToString::to_string),
    );
    let stuck = Differences::of(report)
        .only(|it| own.contains(it))
        .names_if_within(cx.snapshot.stuck.of(&planned.target));
    let facts =
        Facts { stuck, ..of_correction(cx, report, &Vec::from_iter(&report.changes), doubts) };
    join(cx, kind, planned, facts, earlier)
}

/// The facts of some `changes` that all undo drift, or follow from that.
pub fn of_correction(
    cx: Context,
    report: &PlanReport,
    changes: &[&ObjectChange],
    doubts: &[Doubt],
) -> Facts {
    let all = changes.iter().map(|it| it.object.to_string()).collect();
    let touches =
        |doubt: &&Doubt| changes.iter().any(|it| doubt.objects.contains(&it.object.instance));
    Facts {
        doubts: doubts.iter().filter(touches).map(|it| it.cause.clone()).collect(),
        objects: report.objects,
        ..of_changes(cx, changes, &all, |_| false)
    }
}

pub fn of_request<'a>(
    cx: Context<'a>,
    run: &'a LiveRun,
    planned: &Planned,
    asked: Asked,
) -> Flow<Verdict<'a>> {
    let mut facts =
        of_whole(cx, planned, &attribution::drifted(cx, &planned.report, true), |_| true);
    facts.inputs.get_or_insert_default();
    // A refresh waits for the second read. A replacement asks the person, and a destroy always does.
    let unconfirmed = facts.unconfirmed.take_if(|_| !matches!(asked, Asked::Refresh { .. }));
    let unconfirmed = unconfirmed.filter(|_| matches!(asked, Asked::Replace { .. }));
    facts.doubts.extend(unconfirmed.map(|it| it.cause));
    let facts = Facts { asked: Some(asked), inherits_changed: false, adopted: Vec::new(), ..facts };
    join(cx, PlanKind::Request, planned, facts, vec![run])
}

fn of_whole(
    cx: Context,
    planned: &Planned,
    drifted: &BTreeSet<String>,
    is_new: impl Fn(&ObjectChange) -> bool,
) -> Facts {
    let (evidence, report) = (&cx.snapshot.evidence, &planned.report);
    let mut facts = of_changes(cx, &Vec::from_iter(&report.changes), drifted, is_new);
    facts.objects =
        report.objects + report.coverage.omitted().len() - report.coverage.uncertain().count();
    // A run that left objects out counts together with the one that plans them.
    let partial = cx.reports.applies.iter().map(|it| &it.planned).filter(|it| {
        it.target == planned.target
            && !it.report.coverage.is_whole()
            && facts.deletes + facts.forgets > 0
    });
    let before = partial.flat_map(|it| &it.report.changes).filter(|it| it.exists);
    let [deletes, forgets] = [Action::Delete, Action::Forget]
        .map(|action| before.clone().filter(|it| it.action == action).count());
    Facts {
        deletes: facts.deletes + deletes,
        forgets: facts.forgets + forgets,
        objects: facts.objects + deletes + forgets,
        doubts: evidence.doubts(planned).into_iter().map(|it| it.cause).collect(),
        unconfirmed: evidence.unconfirmed(planned).map(|(_, deferral)| deferral),
        ..facts
    }
}

/// What holds for any changes, whatever came before them.
fn of_changes(
    cx: Context,
    changes: &[&ObjectChange],
    drifted: &BTreeSet<String>,
    is_new: impl Fn(&ObjectChange) -> bool,
) -> Facts {
    let Snapshot { stored, policy, adopted, .. } = cx.snapshot;
    Facts {
        pause: stored.pause.clone().map(Deferral::from),
        producers: cx.unsettled_producer(),
        // A reload may have come since the settings were read.
        inherits_changed: stored.inherits_changed || stored.inherits != policy.inherits,
        is_restored: stored.restored_at.is_some(),
        has_lost_files: cx.snapshot.has_lost_files,
        adopted: attribution::adopted(changes, adopted),
        being_kept: changes
            .iter()
            .map(|it| it.object.to_string())
            .filter(|it| stored.proposals.get(it).is_some_and(|it| !it.is_closed))
            .collect(),
        ..attribution::facts(cx, changes, drifted, is_new)
    }
}

fn join<'a>(
    cx: Context,
    kind: PlanKind,
    planned: &Planned,
    facts: Facts,
    earlier: Vec<&'a LiveRun>,
) -> Flow<Verdict<'a>> {
    let (coverage, has_inputs) = (&planned.report.coverage, facts.inputs.is_some());
    // Inputs cannot become the baseline while a part of them is left out.
    let decision = match coverage.unknown_providers() {
        _ if coverage.is_whole() || kind == PlanKind::Request => {
            ask_policy(cx, kind, planned, facts)?
        }
        unknown if planned.report.is_empty && !unknown.is_empty() => {
            Decision::Show(Cause::ProviderUnknown(unknown))
        }
        _ if planned.report.is_empty => Decision::Show(Cause::OnlyUncertainLeft),
        _ if !facts.stuck.is_empty() && coverage.uncertain().next().is_some() => {
            Decision::Show(Cause::StuckBesideUncertain(facts.stuck))
        }
        _ => ask_policy(cx, kind, planned, facts)?,
    };
    let deferral = if let Decision::Defer(it, _) = &decision { Some(it.clone()) } else { None };
    let step = next_step(decision, &planned.digest, &earlier, cx.snapshot.wakeup.skips_backoff);
    Continue(verdict(step, deferral, has_inputs, earlier))
}

fn verdict(
    step: Step,
    deferral: Option<Deferral>,
    has_inputs: bool,
    earlier: Vec<&LiveRun>,
) -> Verdict<'_> {
    Verdict { step, deferral, has_inputs, earlier, left_waiting: BTreeSet::new() }
}

/// `policy_command` is asked once for each plan, unless the plan is only shown anyway.
fn ask_policy(cx: Context, kind: PlanKind, planned: &Planned, facts: Facts) -> Flow<Decision> {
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
