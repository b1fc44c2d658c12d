//! Brings a stack to its desired inputs, and keeps it true to its baseline while those wait.

use std::ops::ControlFlow::Continue;

use super::{Context, Flow, ReconcileResult, applies, plans, runs, verdict};
use crate::store::RunKind::{self, Baseline, NewInputs};

pub fn converge(cx: Context) -> Flow<ReconcileResult> {
    let loaded = plans::load(cx)?;
    let only = |kind, other| {
        runs::retire(cx.snapshot.open_runs(other))?;
        serve(cx, kind)
    };
    let mut result = match (applies::result(cx, NewInputs), &cx.snapshot.baseline) {
        (Some(result), _) => result,
        (_, None) => only(NewInputs, Baseline)?,
        (_, Some(baseline)) if loaded.is_ok_and(|it| it.target == *baseline) => {
            only(Baseline, NewInputs)?
        }
        _ if new_inputs_go_first(cx)? => serve(cx, NewInputs)?,
        _ => serve(cx, Baseline)?.beside(serve(cx, NewInputs)?),
    };
    result.differed |= cx.reports.applies.iter().any(applies::has_begun);
    Continue(result)
}

/// They do if they may be applied, since they can adopt a change that would count as drift.
fn new_inputs_go_first(cx: Context) -> Flow<bool> {
    // A correction is first planned again until it is stable.
    if cx.reports.applies.iter().any(|applied| applied.kind == Baseline) {
        return Continue(false);
    }
    let (converges, has_moves) = match plans::plan(cx, NewInputs)? {
        Ok(new) => {
            (verdict::of(cx, NewInputs, new)?.step.converges(), new.report.refresh.has_moves)
        }
        Err(_) => (false, false),
    };
    if converges && !has_moves && cx.snapshot.stored.drift.is_empty() {
        return Continue(true);
    }
    // Only a plan of the baseline tells which of their changes undo drift.
    let _ = plans::plan(cx, Baseline)?;
    // Once they were planned again to be applied, a correction would need yet another plan.
    Continue(converges || cx.reports.ends_with([Baseline, NewInputs]))
}

/// Plans, and does what policy allows. After an apply that succeeds, the next call plans again.
fn serve(cx: Context, kind: RunKind) -> Flow<ReconcileResult> {
    if let Some(result) = applies::result(cx, kind) {
        return Continue(result);
    }
    match plans::plan(cx, kind)? {
        Ok(planned) => runs::carry_out(cx, kind, planned, verdict::of(cx, kind, planned)?),
        Err(failure) => runs::fail(cx, kind, failure),
    }
}
