//! What to do with a plan, given policy's decision and the runs that came before it.

use std::time::Duration;

use super::policy::Decision;
use crate::store::{OpenRun, RunId, RunPhase};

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
    pub reason: String,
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
pub fn next_step(decision: Decision, digest: &[u8], open_runs: &[&OpenRun], urgent: bool) -> Step {
    let same = |phase| open_runs.iter().find(|run| run.phase == phase && run.digest == digest);
    let hold = |phase, reason| {
        let already = same(phase).map(|run| run.id);
        Hold { phase, reason, already, asks_again: false }
    };
    let failed = open_runs.iter().find(|run| run.failures > 0);
    let failures = failed.map_or(0, |run| run.failures);

    let (deferral, ask) = match decision {
        Decision::Show(reason) => return Step::Hold(hold(RunPhase::Planned, reason)),
        Decision::Deny(reason) => return Step::Deny(hold(RunPhase::Planned, reason)),
        Decision::Defer(deferral, ask) => (Some(deferral.reason), ask),
        Decision::Ask(reason) => (None, Some(reason)),
        Decision::Apply => (None, None),
    };
    if let Some(run) = same(RunPhase::Rejected) {
        return Step::Hold(hold(RunPhase::Rejected, format!("run {} was rejected", run.id)));
    }
    if let Some(run) = same(RunPhase::Approved) {
        return match deferral {
            Some(why) => {
                Step::Hold(hold(RunPhase::Approved, format!("{why}; run {} is approved", run.id)))
            }
            None => Step::Apply { approved: Some(run.id), failures, early: false },
        };
    }
    let changed = open_runs.iter().find_map(|run| match run.phase {
        RunPhase::Approved => Some(format!("the plan changed after run {} was approved", run.id)),
        RunPhase::AwaitingApproval if run.asks_again => {
            Some("the plan changed after an approval".into())
        }
        _ => None,
    });
    let cancelled = open_runs.iter().find(|run| run.phase == RunPhase::Cancelled);
    let cancelled = cancelled.map(|run| format!("run {} was cancelled", run.id));
    if ask.is_some() || cancelled.is_some() || changed.is_some() {
        let asks_again = changed.is_some();
        let failed = failed.map(|run| format!("the apply of run {} failed", run.id));
        let reason =
            Vec::from_iter([deferral, cancelled, changed, ask, failed].into_iter().flatten())
                .join("; ");
        return Step::Hold(Hold { asks_again, ..hold(RunPhase::AwaitingApproval, reason) });
    }
    match (deferral, failed.filter(|run| run.retry_in_ms > 0)) {
        (Some(reason), _) => Step::Hold(hold(RunPhase::Planned, reason)),
        (None, Some(run)) if !urgent => Step::BackOff {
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
    use crate::controller::policy::Deferral;
    use crate::store::Basis;

    fn run(phase: RunPhase, digest: &str) -> OpenRun {
        OpenRun {
            id: RunId(7),
            basis: Basis::NewInputs,
            phase,
            commit_id: None,
            inputs_digest: None,
            digest: digest.into(),
            plan_timestamp: None,
            failures: 0,
            retry_in_ms: 0,
            asks_again: false,
            reason: Some("it broke".into()),
        }
    }

    #[test]
    fn earlier_runs_decide_what_becomes_of_a_plan() {
        let (ask, show) = (Decision::Ask("why".into()), Decision::Show("why".into()));
        let held = |phase, reason: &str, already: bool| Hold {
            phase,
            reason: reason.into(),
            already: already.then_some(RunId(7)),
            asks_again: false,
        };
        let hold = |phase, reason, already| Step::Hold(held(phase, reason, already));
        let again = |reason, already| {
            Step::Hold(Hold { asks_again: true, ..held(AwaitingApproval, reason, already) })
        };
        let defer = |ask| Decision::Defer(Deferral { reason: "later".into(), until: None }, ask);
        let (later, later_ask, deny) =
            (defer(None), defer(Some("why".into())), Decision::Deny("no".into()));
        let asked_again = OpenRun { asks_again: true, ..run(AwaitingApproval, "same") };
        let apply = |approved, failures, early| Step::Apply { approved, failures, early };
        let failed = |retry_in_ms| OpenRun { failures: 2, retry_in_ms, ..run(Failed, "other") };
        let changed = "the plan changed after run 7 was approved; why";
        let wait = Duration::from_millis(900);
        let back_off = Step::BackOff { run: RunId(7), reason: "it broke".into(), wait };
        let cases = [
            (&ask, run(AwaitingApproval, "same"), false, hold(AwaitingApproval, "why", true)),
            (&ask, run(AwaitingApproval, "other"), false, hold(AwaitingApproval, "why", false)),
            (&ask, run(Approved, "same"), false, apply(Some(RunId(7)), 0, false)),
            (&ask, run(Approved, "other"), true, again(changed, false)),
            (
                &Decision::Apply,
                run(Approved, "other"),
                true,
                again("the plan changed after run 7 was approved", false),
            ),
            (
                &Decision::Apply,
                asked_again,
                true,
                again("the plan changed after an approval", true),
            ),
            (&later, run(Planned, "same"), true, hold(Planned, "later", true)),
            (
                &later_ask,
                run(AwaitingApproval, "same"),
                true,
                hold(AwaitingApproval, "later; why", true),
            ),
            (
                &later_ask,
                run(Approved, "same"),
                true,
                hold(Approved, "later; run 7 is approved", true),
            ),
            (&deny, run(Approved, "same"), true, Step::Deny(held(Planned, "no", false))),
            (&ask, run(Rejected, "same"), true, hold(Rejected, "run 7 was rejected", true)),
            (&ask, run(Rejected, "other"), false, hold(AwaitingApproval, "why", false)),
            (
                &ask,
                failed(900),
                false,
                hold(AwaitingApproval, "why; the apply of run 7 failed", false),
            ),
            (&show, run(Planned, "same"), false, hold(Planned, "why", true)),
            (&show, run(Approved, "same"), false, hold(Planned, "why", false)),
            (
                &Decision::Apply,
                run(Rejected, "same"),
                true,
                hold(Rejected, "run 7 was rejected", true),
            ),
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
