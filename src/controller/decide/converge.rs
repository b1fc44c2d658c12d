//! Brings a stack to its desired inputs, and keeps it true to what was applied while those wait.

use std::ops::ControlFlow::Continue;

use super::{
    Context, Flow, PlanKind, Planned, ReconcileResult, applies, baseline, origins, plans, runs,
    verdict,
};
use crate::report::OriginKind;
use crate::store::RunKind;

const KIND: PlanKind = PlanKind::NewInputs;

pub fn converge(cx: Context) -> Flow<ReconcileResult> {
    let is_current =
        plans::load(cx)?.is_ok_and(|it| Some(&it.target) == cx.snapshot.baseline.as_ref());
    let mut result = if applies::has_settled(cx) {
        ReconcileResult::in_sync()
    } else if is_current {
        runs::retire(cx.snapshot.open_runs(RunKind::NewInputs))?;
        baseline::keep(cx)?
    } else if !has_more_than_new_inputs(cx)? {
        runs::retire(cx.snapshot.runs_of_baseline())?;
        serve_new_inputs(cx)?
    } else if new_inputs_go_first(cx)? {
        serve_new_inputs(cx)?
    } else {
        baseline::keep(cx)?.beside(serve_new_inputs(cx)?)
    };
    result.differed |= cx.reports.applies.iter().any(applies::has_begun);
    Continue(result)
}

/// Whether what was applied needs a plan of its own. While a commit is half applied, the plan that
/// would finish it shows whether anything has drifted.
fn has_more_than_new_inputs(cx: Context) -> Flow<bool> {
    let has_drift = !cx.snapshot.stored.drift.is_empty();
    Continue(match (&cx.snapshot.baseline, cx.snapshot.applied()) {
        (Some(_), _) => true,
        (None, None) => false,
        _ if has_drift || cx.reports.plan(PlanKind::Baseline).is_some() => true,
        _ if applies::failure(cx, KIND).is_some() => false,
        (None, Some(unfinished)) => match plans::plan(cx, KIND)? {
            Ok(new) => new.target != *unfinished || !cx.snapshot.stored.drift.is_empty(),
            Err(_) => true,
        },
    })
}

/// They do if they may be applied, since they can adopt a change that would count as drift.
fn new_inputs_go_first(cx: Context) -> Flow<bool> {
    // A correction is first planned again until it is stable.
    if cx.reports.applies.last().is_some_and(|it| it.kind != KIND)
        || applies::failure(cx, KIND).is_some()
    {
        return Continue(false);
    }
    let Ok(new) = plans::plan(cx, KIND)? else { return Continue(false) };
    // Only a plan of the baseline tells which of their changes are not their doing.
    if may_have_other_causes(cx, new) {
        let _ = plans::plan(cx, PlanKind::Baseline)?;
    }
    let converges = verdict::of_new_inputs(cx, new)?.step.converges();
    // Once they were planned again to be applied, a correction would need yet another plan.
    Continue(converges || cx.reports.ends_with([PlanKind::Baseline, KIND]))
}

fn may_have_other_causes(cx: Context, Planned { report, .. }: &Planned) -> bool {
    !report.drift.is_empty()
        || !cx.snapshot.stored.drift.is_empty()
        || cx.snapshot.open_runs(RunKind::Baseline).any(|run| run.plan_timestamp.is_some())
        || origins::all_of(cx, report).iter().any(|it| it.kind != OriginKind::Inputs)
        || (report.reads_untracked_files && !report.is_empty)
}

/// Plans, and does what policy allows. After an apply that succeeds, the next call plans again.
fn serve_new_inputs(cx: Context) -> Flow<ReconcileResult> {
    if let Some(failure) = applies::failure(cx, KIND) {
        return Continue(failure);
    }
    match plans::plan(cx, KIND)? {
        Ok(planned) => runs::carry_out(cx, KIND, planned, verdict::of_new_inputs(cx, planned)?),
        Err(failure) => {
            runs::fail(cx, KIND, failure, cx.snapshot.open_runs(RunKind::NewInputs).collect())
        }
    }
}
