//! What to do with a plan, given policy's decision and the runs that came before it.

use std::time::Duration;

use super::policy::Decision;
use crate::store::{Cause, LiveRun, RunId, RunPhase};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Nothing differs.
    Settle,
    Apply {
        /// The run that a person approved for exactly this plan.
        approved: Option<RunId>,
        /// How many applies of these inputs have failed in a row.
        failures: i32,
        /// A person has cut the wait after a failure short.
        early: bool,
    },
    Hold(Hold),
    /// As `Hold`, but not even an approval would let it through.
    Deny(Hold),
    /// The last apply failed, and the next is not due.
    BackOff {
        run: RunId,
        reason: String,
        wait: Duration,
    },
}

/// Record the plan as waiting or as shown, unless the run `already` says just that.
#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub phase: RunPhase,
    pub causes: Vec<Cause>,
    pub already: Option<RunId>,
    /// It takes the place of an approved plan that has changed.
    pub asks_again: bool,
}

impl Step {
    /// Whether the plan's inputs are about to become the baseline.
    pub fn converges(&self) -> bool {
        matches!(self, Self::Settle | Self::Apply { .. })
    }
}

/// `open_runs` holds only runs of the same inputs as the plan, whose digest is `digest`.
pub fn next_step(
    decision: Decision,
    digest: &[u8],
    open_runs: &[&LiveRun],
    skips_backoff: bool,
) -> Step {
    let same = |phase| open_runs.iter().find(|run| run.phase == phase && run.digest == digest);
    let hold = |phase, causes| {
        let already = same(phase).map(|run| run.id);
        Hold { phase, causes, already, asks_again: false }
    };
    let failed = open_runs.iter().find(|run| run.failures > 0);
    let failures = failed.map_or(0, |run| run.failures);

    let (deferral, ask) = match decision {
        Decision::Show(cause) => return Step::Hold(hold(RunPhase::Planned, vec![cause])),
        Decision::Deny(cause) => return Step::Deny(hold(RunPhase::Planned, vec![cause])),
        Decision::Defer(deferral, ask) => (Some(deferral.cause), ask),
        Decision::Ask(causes) => (None, causes),
        Decision::Apply => (None, Vec::new()),
    };
    if let Some(run) = same(RunPhase::Rejected) {
        return Step::Hold(hold(RunPhase::Rejected, vec![Cause::Rejected(run.id)]));
    }
    if let Some(run) = same(RunPhase::Approved) {
        return match deferral {
            Some(why) => {
                Step::Hold(hold(RunPhase::Approved, vec![why, Cause::ApprovedRunDeferred(run.id)]))
            }
            None => Step::Apply { approved: Some(run.id), failures, early: false },
        };
    }
    let changed = open_runs.iter().find_map(|run| match run.phase {
        RunPhase::Approved => Some(Cause::PlanChanged(Some(run.id))),
        RunPhase::Planning | RunPhase::AwaitingApproval if run.asks_again => {
            Some(Cause::PlanChanged(None))
        }
        _ => None,
    });
    let cancelled = open_runs.iter().find(|run| run.phase == RunPhase::Cancelled);
    let cancelled = cancelled.map(|run| Cause::CancelledBefore(run.id));
    if !ask.is_empty() || cancelled.is_some() || changed.is_some() {
        let asks_again = changed.is_some();
        let failed = failed.map(|run| Cause::FailedBefore(run.id));
        let causes = [deferral, cancelled, changed].into_iter().flatten().chain(ask).chain(failed);
        return Step::Hold(Hold {
            asks_again,
            ..hold(RunPhase::AwaitingApproval, causes.collect())
        });
    }
    match (deferral, failed.filter(|run| run.retry_in_ms > 0)) {
        (Some(cause), _) => Step::Hold(hold(RunPhase::Planned, vec![cause])),
        (None, Some(run)) if !skips_backoff => Step::BackOff {
            run: run.id,
            reason: run.reason.clone().unwrap_or_default(),
            wait: Duration::from_millis(run.retry_in_ms.cast_unsigned()),
        },
        (None, waiting) => Step::Apply { approved: None, failures, early: waiting.is_some() },
    }
}

#[cfg(test)]
mod tests {
    use RunPhase::{Approved, AwaitingApproval, Failed, Planned, Rejected};

    use super::*;
    use crate::controller::decide::policy::Deferral;
    use crate::store::RunKind;

    fn run(phase: RunPhase, digest: &str) -> LiveRun {
        LiveRun {
            id: RunId(7),
            kind: RunKind::NewInputs,
            is_open: true,
            request: None,
            phase,
            commit_id: None,
            inputs_digest: None,
            digest: digest.into(),
            plan_timestamp: None,
            failures: 0,
            retry_in_ms: 0,
            asks_again: false,
            left: Vec::new(),
            reason: Some("it broke".into()),
        }
    }

    #[test]
    fn earlier_runs_decide_what_becomes_of_a_plan() {
        let (why, not_now) = (Cause::ApplyManual, Cause::NoAllowWindow { until: None });
        let no = Cause::PolicyCommandDenies("no".into());
        let (ask, show) = (Decision::Ask(vec![why.clone()]), Decision::Show(why.clone()));
        let held = |phase, causes: &[&Cause], already: bool| Hold {
            phase,
            causes: causes.iter().copied().cloned().collect(),
            already: already.then_some(RunId(7)),
            asks_again: false,
        };
        let hold = |phase, causes: &[&Cause], already| Step::Hold(held(phase, causes, already));
        let again = |causes: &[&Cause], already| {
            Step::Hold(Hold { asks_again: true, ..held(AwaitingApproval, causes, already) })
        };
        let defer = |ask| Decision::Defer(Deferral { cause: not_now.clone(), until: None }, ask);
        let (later, later_ask, deny) =
            (defer(Vec::new()), defer(vec![why.clone()]), Decision::Deny(no.clone()));
        let asked_again = LiveRun { asks_again: true, ..run(AwaitingApproval, "same") };
        let apply = |approved, failures, early| Step::Apply { approved, failures, early };
        let failed = |retry_in_ms| LiveRun { failures: 2, retry_in_ms, ..run(Failed, "other") };
        let (changed, rejected) = (Cause::PlanChanged(Some(RunId(7))), Cause::Rejected(RunId(7)));
        let wait = Duration::from_millis(900);
        let back_off = Step::BackOff { run: RunId(7), reason: "it broke".into(), wait };
        let cases = [
            (&ask, run(AwaitingApproval, "same"), false, hold(AwaitingApproval, &[&why], true)),
            (&ask, run(AwaitingApproval, "other"), false, hold(AwaitingApproval, &[&why], false)),
            (&ask, run(Approved, "same"), false, apply(Some(RunId(7)), 0, false)),
            (&ask, run(Approved, "other"), true, again(&[&changed, &why], false)),
            (&Decision::Apply, run(Approved, "other"), true, again(&[&changed], false)),
            (&Decision::Apply, asked_again, true, again(&[&Cause::PlanChanged(None)], true)),
            (&later, run(Planned, "same"), true, hold(Planned, &[&not_now], true)),
            (
                &later_ask,
                run(AwaitingApproval, "same"),
                true,
                hold(AwaitingApproval, &[&not_now, &why], true),
            ),
            (
                &later_ask,
                run(Approved, "same"),
                true,
                hold(Approved, &[&not_now, &Cause::ApprovedRunDeferred(RunId(7))], true),
            ),
            (&deny, run(Approved, "same"), true, Step::Deny(held(Planned, &[&no], false))),
            (&ask, run(Rejected, "same"), true, hold(Rejected, &[&rejected], true)),
            (&ask, run(Rejected, "other"), false, hold(AwaitingApproval, &[&why], false)),
            (
                &ask,
                failed(900),
                false,
                hold(AwaitingApproval, &[&why, &Cause::FailedBefore(RunId(7))], false),
            ),
            (&show, run(Planned, "same"), false, hold(Planned, &[&why], true)),
            (&show, run(Approved, "same"), false, hold(Planned, &[&why], false)),
            (&Decision::Apply, run(Rejected, "same"), true, hold(Rejected, &[&rejected], true)),
            (&Decision::Apply, run(AwaitingApproval, "same"), false, apply(None, 0, false)),
            (&Decision::Apply, run(Failed, "other"), false, apply(None, 0, false)),
            (&Decision::Apply, failed(900), false, back_off),
            (&Decision::Apply, failed(900), true, apply(None, 2, true)),
            (&Decision::Apply, failed(0), false, apply(None, 2, false)),
        ];
        for (decision, earlier, urgent, expected) in cases {
            let step = next_step(decision.clone(), b"same", &[&earlier], urgent);
            assert_eq!(step, expected, "{decision:?} after {earlier:?}");
        }
    }
}
