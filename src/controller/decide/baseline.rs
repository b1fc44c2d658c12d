//! Keeps a stack true to what was applied: corrects its drift, and then deals with all else that differs.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};

use super::origins::{self, Judged, Standing};
use super::step::Step;
use super::{
    Command, Context, Flow, PlanKind, Planned, ReconcileResult, applies, corrections, plans, runs,
    verdict,
};
use crate::report::OriginKind;
use crate::store::{Cause, ConditionType, RunKind};

const KIND: PlanKind = PlanKind::Baseline;

pub fn keep(cx: Context) -> Flow<ReconcileResult> {
    if let Some(failure) = applies::failure(cx, KIND) {
        return Continue(failure);
    }
    let own = cx.snapshot.open_runs(RunKind::Baseline);
    let planned = match plans::plan(cx, KIND)? {
        Ok(planned) => planned,
        Err(failure) => {
            return runs::fail(
                cx,
                KIND,
                failure,
                own.chain(cx.snapshot.open_runs(RunKind::Correction)).collect(),
            );
        }
    };
    let judged = origins::judge(cx, planned);
    let mut result = corrections::serve(cx, planned, &judged)?;
    // What is left of a half-applied commit is for the run of new inputs.
    let is_explained = judged.is_empty() && (planned.is_settled() || !result.conditions.is_empty());
    if is_explained || cx.snapshot.baseline.is_none() {
        runs::retire(own)?;
        result.is_movable = planned.is_settled();
    } else {
        result = serve_whole(cx, planned, &judged)?.led_by(result);
    }
    let unknown = planned.report.coverage.unknown_providers();
    if !unknown.is_empty() {
        result =
            ReconcileResult::differs(ConditionType::OutOfSync, &[Cause::ProviderUnknown(unknown)])
                .led_by(result);
    }
    save_check(cx, planned, result)
}

/// The plan stays OpenTofu's whole plan, and must satisfy the policy of each cause in it.
fn serve_whole(cx: Context, planned: &Planned, judged: &Judged) -> Flow<ReconcileResult> {
    let verdict = verdict::of_baseline(cx, planned, judged)?;
    let backs_off = |(origin, standing): &(_, Standing)| {
        let counts = *standing == Standing::Followed && !cx.snapshot.wakeup.skips_backoff;
        cx.snapshot.followed.next_change(&origins::name(origin), cx.now).filter(|_| counts)
    };
    // A source that may change gives `None`, which is the least.
    let due = judged.iter().map(backs_off).min().flatten();
    match (&verdict.step, due) {
        (Step::Apply { approved: None, .. }, Some((until, count))) => {
            runs::retire(verdict.earlier.iter().copied().filter(|run| run.failures == 0))?;
            let sources = judged.iter().map(|(it, _)| origins::name(it)).collect();
            let cause = Cause::SourceKeepsChanging { sources, count, until };
            let result = ReconcileResult::differs(ConditionType::OutOfSync, &[cause]);
            Continue(ReconcileResult { recheck_at: Some(until), ..result })
        }
        _ => runs::carry_out(cx, KIND, planned, verdict),
    }
}

/// The sources whose change counts towards their back-off. A renewal must never be put off.
pub fn followed(judged: &Judged) -> Vec<String> {
    let counted = judged
        .iter()
        .filter(|(it, standing)| *standing == Standing::Followed && it.kind != OriginKind::Expiry);
    counted.map(|(it, _)| origins::name(it)).collect()
}

fn save_check(cx: Context, planned: &Planned, result: ReconcileResult) -> Flow<ReconcileResult> {
    let refresh = &planned.report.refresh;
    match &planned.check_saved {
        None if refresh.has_edits
            || refresh.closes_intents
            || cx.snapshot.stored.has_observations =>
        {
            let written =
                BTreeSet::from_iter(cx.reports.applies.iter().flat_map(applies::written).cloned());
            Break(Command::SaveCheck { kind: KIND, written })
        }
        Some(Some(errors)) => Continue(result.led_by(ReconcileResult::failed_plan(errors.clone()))),
        _ => Continue(result),
    }
}
