//! Undoes drift, and nothing else. What may go ahead shares one run, and what waits shares another.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use super::evidence::{Doubt, names};
use super::groups::{self, Groups};
use super::origins::{Judged, Standing};
use super::{Command, Context, Flow, PlanKind, Planned, ReconcileResult, plans, runs, verdict};
use crate::engine::plan::Correction;
use crate::module::addr::InstanceAddr;
use crate::store::{Cause, ConditionType, LiveRun, RunKind, RunPhase};

/// `baseline` is the whole plan of what was applied, and `judged` are its origins.
pub fn serve(cx: Context, baseline: &Planned, judged: &Judged) -> Flow<ReconcileResult> {
    let doubts = cx.snapshot.evidence.doubts(baseline);
    let groups = groups::sort(cx, baseline, judged, &doubts);
    let Groups { free, held, deferred, entangled, .. } = &groups;
    let drifted = BTreeSet::from_iter(free.iter().chain(held).chain(deferred).cloned());

    let mut result = ReconcileResult::in_sync();
    for (kind, objects) in [(PlanKind::Correction, free), (PlanKind::HeldCorrection, held)] {
        if objects.is_empty() {
            continue;
        }
        let spared = drifted.difference(objects).chain(entangled).cloned().collect();
        let correction = Correction { objects: objects.clone(), spared };
        let earlier = Vec::from_iter(runs_of(cx, objects));
        let planned = match plans::correction(cx, kind, &baseline.target, &correction)? {
            Ok(planned) => planned,
            Err(failure) => {
                let unplanned =
                    cx.snapshot.open_runs(RunKind::Correction).filter(|run| has_no_plan(run));
                return Continue(
                    runs::fail(cx, kind, failure, earlier.into_iter().chain(unplanned).collect())?
                        .led_by(result),
                );
            }
        };
        let waiting = waiting(judged, &correction);
        result =
            correct(cx, (kind, planned), baseline, (&doubts, waiting), earlier)?.led_by(result);
    }
    let current = Vec::from_iter(runs_of(cx, &drifted).map(|run| run.id));
    runs::retire(
        cx.snapshot.open_runs(RunKind::Correction).filter(|run| !current.contains(&run.id)),
    )?;
    Continue(with_unplanned(result, groups, &doubts))
}

fn correct(
    cx: Context,
    (kind, planned): (PlanKind, &Planned),
    baseline: &Planned,
    (doubts, left_waiting): (&[Doubt], BTreeSet<String>),
    earlier: Vec<&LiveRun>,
) -> Flow<ReconcileResult> {
    if let Some(result) = disagreement(cx, planned, baseline) {
        return Continue(result);
    }
    // Its drift is gone, and the baseline changes it for another reason.
    let mut resolved =
        planned.correction.iter().flat_map(|it| &it.objects).collect::<BTreeSet<_>>();
    planned.report.changes.iter().for_each(|it| _ = resolved.remove(&it.object.instance));
    baseline.report.drift.iter().for_each(|it| _ = resolved.remove(&it.address));
    let mut gone = Vec::from_iter(resolved.into_iter().map(ToString::to_string));
    gone.retain(|it| cx.snapshot.stored.drift.contains_key(it));
    if !gone.is_empty() {
        return Break(Command::RecordDrift { kind: PlanKind::Baseline, gone });
    }
    if planned.report.is_empty {
        runs::retire(earlier)?;
        return Continue(ReconcileResult::in_sync());
    }
    let verdict = verdict::of_group(cx, kind, planned, doubts, earlier)?;
    runs::carry_out(cx, kind, planned, verdict::Verdict { left_waiting, ..verdict })
}

/// Set if the correction has read what the plan before it, on which all doubts rest, had not.
fn disagreement(cx: Context, planned: &Planned, baseline: &Planned) -> Option<ReconcileResult> {
    let (own, first) = (&planned.report.refresh, &baseline.report.refresh);
    let mut news = BTreeSet::new();
    for reads in &own.providers {
        let earlier = first.providers.iter().find(|it| it.name == reads.name);
        news.extend(
            reads
                .gone
                .iter()
                .filter(|it| !earlier.is_some_and(|old| old.gone.contains(*it)))
                .cloned(),
        );
        if earlier.is_some_and(|it| it.credentials != reads.credentials)
            && !cx.snapshot.evidence.knows(reads)
        {
            news.extend(reads.differing.iter().cloned());
        }
    }
    let is_known =
        |address: &&InstanceAddr| first.changed_ids.iter().any(|it| it.address == **address);
    news.extend(own.changed_ids.iter().map(|it| &it.address).filter(|it| !is_known(it)).cloned());
    let result =
        ReconcileResult::differs(ConditionType::Drifted, &[Cause::ReadsDisagree(names(&news))]);
    (!news.is_empty())
        .then(|| ReconcileResult { recheck_at: Some(cx.now + Duration::from_secs(1)), ..result })
}

/// The objects and outputs that differ for a reason which waits beside this correction.
fn waiting(judged: &Judged, correction: &Correction) -> BTreeSet<String> {
    let origins =
        judged.iter().filter(|(_, standing)| matches!(standing, Standing::Waits | Standing::Stuck));
    origins
        .flat_map(|(it, _)| it.affected.iter().cloned())
        .chain(names(&correction.spared))
        .collect()
}

/// Adds the conditions that no run stands for.
fn with_unplanned(
    mut result: ReconcileResult,
    groups: Groups,
    doubts: &[Doubt],
) -> ReconcileResult {
    for deferral in groups.deferrals {
        result = ReconcileResult::differs(ConditionType::Drifted, &[deferral.cause]).led_by(result);
        result.recheck_by(deferral.until);
    }
    for Doubt { cause, .. } in doubts {
        if result.conditions.iter().all(|it| !it.message.starts_with(&cause.to_string())) {
            result = result.led_by(ReconcileResult::differs(
                ConditionType::Drifted,
                std::slice::from_ref(cause),
            ));
        }
    }
    match groups.failure {
        Some((errors, wait)) => result.led_by(ReconcileResult::failed_apply(errors, wait)),
        None => result,
    }
}

/// The open corrections that have yet to correct any of the `objects`.
fn runs_of<'a>(
    cx: Context<'a>,
    objects: &BTreeSet<InstanceAddr>,
) -> impl Iterator<Item = &'a LiveRun> + use<'a> {
    let addresses = BTreeSet::from_iter(names(objects));
    let runs = cx.snapshot.open_runs(RunKind::Correction).filter(|run| !has_no_plan(run));
    runs.filter(move |run| run.left.iter().any(|it| addresses.contains(it)))
}

fn has_no_plan(run: &LiveRun) -> bool {
    (run.phase, run.failures) == (RunPhase::Failed, 0)
}
