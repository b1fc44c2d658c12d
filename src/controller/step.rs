//! What to do with a plan, given policy's decision and the runs that came before it.

use std::time::Duration;

use super::policy::Decision;
use crate::store::{RunId, RunStatus, Standing};

const FIRST_RETRY: Duration = Duration::from_secs(5);
pub const LONGEST_RETRY: Duration = Duration::from_secs(600);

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
    /// Record the plan as waiting or as shown, unless the run `already` says just that.
    Hold { status: RunStatus, reason: String, already: Option<RunId> },
    /// The last apply failed, and the next is not due.
    BackOff { run: RunId, reason: String, wait: Duration },
}

impl Step {
    /// Whether the plan's inputs are about to become the baseline.
    pub fn converges(&self) -> bool {
        matches!(self, Self::Settle | Self::Apply { .. })
    }
}

/// `standing` holds only runs of the same inputs as the plan, whose digest is `digest`.
pub fn next_step(decision: Decision, digest: &[u8], standing: &[&Standing], hurry: bool) -> Step {
    let same = |status| standing.iter().find(|run| run.status == status && run.digest == digest);
    let hold =
        |status, reason| Step::Hold { status, reason, already: same(status).map(|run| run.id) };
    let failed = standing.iter().find(|run| run.failures > 0);
    let failures = failed.map_or(0, |run| run.failures);

    match (decision, same(RunStatus::Rejected), same(RunStatus::Planning)) {
        (Decision::Show(reason), ..) => hold(RunStatus::Planned, reason),
        (_, Some(run), _) => hold(RunStatus::Rejected, format!("run {} was rejected", run.id)),
        (_, _, Some(run)) => Step::Apply { approved: Some(run.id), failures, early: false },
        (Decision::Ask(reason), ..) => {
            let outdated = standing.iter().find(|run| run.status == RunStatus::Planning);
            let reason = match (outdated, failed) {
                (Some(run), _) => {
                    format!("the plan changed after run {} was approved; {reason}", run.id)
                }
                (_, Some(run)) => format!("{reason}; the apply of run {} failed", run.id),
                _ => reason,
            };
            hold(RunStatus::AwaitingApproval, reason)
        }
        (Decision::Apply, ..) => match failed.filter(|run| run.retry_in_ms > 0) {
            Some(run) if !hurry => Step::BackOff {
                run: run.id,
                reason: run.reason.clone().unwrap_or_default(),
                wait: Duration::from_millis(run.retry_in_ms.cast_unsigned()),
            },
            waiting => Step::Apply { approved: None, failures, early: waiting.is_some() },
        },
    }
}

/// The wait after the given number of failed applies in a row.
pub fn backoff(failures: i32) -> Duration {
    LONGEST_RETRY.min(FIRST_RETRY * 2_u32.pow(failures.clamp(1, 16).cast_unsigned() - 1))
}

#[cfg(test)]
mod tests {
    use RunStatus::{AwaitingApproval, Failed, Planned, Planning, Rejected};

    use super::*;
    use crate::store::Basis;

    fn run(status: RunStatus, digest: &str) -> Standing {
        Standing {
            id: RunId(7),
            basis: Basis::NewInputs,
            status,
            commit_id: None,
            inputs_digest: None,
            digest: digest.into(),
            plan_timestamp: None,
            failures: 0,
            retry_in_ms: 0,
            reason: Some("it broke".into()),
        }
    }

    #[test]
    fn earlier_runs_decide_what_becomes_of_a_plan() {
        let (ask, show) = (Decision::Ask("why".into()), Decision::Show("why".into()));
        let hold = |status, reason: &str, already: bool| Step::Hold {
            status,
            reason: reason.into(),
            already: already.then_some(RunId(7)),
        };
        let apply = |approved, failures, early| Step::Apply { approved, failures, early };
        let failed = |retry_in_ms| Standing { failures: 2, retry_in_ms, ..run(Failed, "other") };
        let changed = "the plan changed after run 7 was approved; why";
        let wait = Duration::from_millis(900);
        let back_off = Step::BackOff { run: RunId(7), reason: "it broke".into(), wait };
        let cases = [
            (&ask, run(AwaitingApproval, "same"), false, hold(AwaitingApproval, "why", true)),
            (&ask, run(AwaitingApproval, "other"), false, hold(AwaitingApproval, "why", false)),
            (&ask, run(Planning, "same"), false, apply(Some(RunId(7)), 0, false)),
            (&ask, run(Planning, "other"), true, hold(AwaitingApproval, changed, false)),
            (&ask, run(Rejected, "same"), true, hold(Rejected, "run 7 was rejected", true)),
            (&ask, run(Rejected, "other"), false, hold(AwaitingApproval, "why", false)),
            (
                &ask,
                failed(900),
                false,
                hold(AwaitingApproval, "why; the apply of run 7 failed", false),
            ),
            (&show, run(Planned, "same"), false, hold(Planned, "why", true)),
            (&show, run(Planning, "same"), false, hold(Planned, "why", false)),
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
        for (decision, earlier, hurry, expected) in cases {
            let step = next_step(decision.clone(), b"same", &[&earlier], hurry);
            assert_eq!(step, expected, "{decision:?} after {earlier:?}");
        }
    }

    #[test]
    fn the_wait_doubles_up_to_its_cap() {
        let seconds = [1, 2, 3, 7, 8, i32::MAX].map(|failures| backoff(failures).as_secs());
        assert_eq!(seconds, [5, 10, 20, 320, 600, 600]);
    }
}
