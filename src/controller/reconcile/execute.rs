//! Carries out a verdict, and writes it into the history unless that already says so.

use tracing::Instrument;

use super::planning::{Failure, Planned};
use super::record::{conclusion, notes};
use super::{Abort, ReconcileResult, Reconciliation, Verdict};
use crate::controller::digest;
use crate::controller::step::{Hold, Step};
use crate::state::Edit;
use crate::store::{Basis, Conclusion, ConditionType, RunPhase, Trigger, describe};

impl Reconciliation<'_> {
    pub(super) async fn execute(
        &mut self,
        basis: Basis,
        verdict: Verdict,
    ) -> Result<ReconcileResult, Abort> {
        let (planned, step) = match verdict {
            Verdict::Failed(failure) => return self.fail(basis, &failure).await,
            Verdict::Blocked(cause) => {
                return Ok(ReconcileResult::unplanned(ConditionType::Blocked, cause));
            }
            Verdict::Planned(planned, step) => (planned, step),
        };
        // New inputs that converge leave nothing to say of the old ones.
        let ends_all = basis == Basis::NewInputs && step.converges();
        let is_denied = matches!(step, Step::Deny(_));
        let (kept, keeps_failed_apply) = match step {
            Step::Settle => (None, false),
            Step::Apply { approved, .. } => (approved, false),
            Step::Hold(Hold { already, .. }) | Step::Deny(Hold { already, .. }) => (already, true),
            Step::BackOff { run, .. } => (Some(run), false),
        };
        self.retire(|run| {
            // A denial may pass, and must not wipe out what people have said or been asked.
            let is_for_people = matches!(
                run.phase,
                RunPhase::AwaitingApproval | RunPhase::Approved | RunPhase::Rejected
            );
            let stays = (is_denied && is_for_people)
                || Some(run.id) == kept
                || (keeps_failed_apply && (run.failures > 0 || run.phase == RunPhase::Cancelled));
            (ends_all || run.basis == basis) && !stays
        })
        .await?;

        match step {
            Step::Settle if basis == Basis::Baseline => {
                let report = self.run_engine(basis, &planned, None).await;
                Ok(match report.diagnostics.or(()) {
                    Ok(()) => {
                        // In an empty plan, only an output's hidden marks can have changed.
                        if planned.plan.refreshed.iter().any(|it| matches!(it, Edit::SetOutput(..)))
                        {
                            self.job.tell_consumers().await?;
                        }
                        let mut result = ReconcileResult::in_sync(false);
                        result.movable = self.job.controller.leases.has_surplus()
                            && !planned.run_environment.has_local_files();
                        result
                    }
                    Err(_) if self.job.stop.is_cancelled() => return Err(Abort::Stopped),
                    Err(errors) => ReconcileResult::failed_plan(errors.to_string()),
                })
            }
            Step::Settle => {
                let run = self.record(basis, &planned, false).await?;
                let span = self.span(Some(run));
                self.apply(basis, &planned, run, RunPhase::NoChanges, 0).instrument(span).await
            }
            Step::Apply { approved, failures, early } => {
                let run = match approved {
                    Some(run) => run,
                    None => self.record(basis, &planned, early).await?,
                };
                if self.job.is_outdated() || !self.job.lease.begin_apply(run).await? {
                    return Err(Abort::Stopped);
                }
                let span = self.span(Some(run));
                self.apply(basis, &planned, run, RunPhase::Applied, failures).instrument(span).await
            }
            Step::Deny(hold) => self.hold(basis, &planned, hold, ConditionType::Blocked).await,
            Step::Hold(hold) => {
                let kind = match hold.phase {
                    RunPhase::AwaitingApproval => ConditionType::AwaitingApproval,
                    _ if basis == Basis::Baseline && !self.drifted.is_empty() => {
                        ConditionType::Drifted
                    }
                    _ => ConditionType::OutOfSync,
                };
                self.hold(basis, &planned, hold, kind).await
            }
            Step::BackOff { reason, wait, .. } => Ok(ReconcileResult::failed_apply(reason, wait)),
        }
    }

    async fn hold(
        &self,
        basis: Basis,
        planned: &Planned,
        Hold { phase, causes, already, asks_again }: Hold,
        kind: ConditionType,
    ) -> Result<ReconcileResult, Abort> {
        // Beside held objects, other interrupted operations still settle.
        let plan = &planned.plan;
        if plan.is_empty() && plan.base.intents.len() > plan.held.len() {
            let report = self.run_engine(basis, planned, None).await;
            if let Err(errors) = report.diagnostics.or(()) {
                tracing::warn!("the refresh was not saved: {errors}");
            }
        }
        if already.is_none() {
            let run = self.record(basis, planned, false).await?;
            let reason = describe(&causes);
            let notes = notes(Some(reason.clone()), planned.shown.warnings.iter());
            let end = Conclusion { asks_again, ..conclusion(phase, &planned.digest, &notes) };
            self.job.lease.conclude(run, &end).await?;
            let status = phase.status();
            self.span(Some(run)).in_scope(|| tracing::info!(%status, reason, "not applying"));
        }
        Ok(ReconcileResult::differs(kind, &causes))
    }

    /// A run that waits goes on waiting through a failure, but an approval is used up by it.
    async fn fail(&mut self, basis: Basis, failure: &Failure) -> Result<ReconcileResult, Abort> {
        let Failure { commit, inputs_digest, errors, .. } = failure;
        let (commit, inputs_digest) = (commit.as_ref(), inputs_digest.as_deref());
        let digest = digest::of_failure(self.job.controller.store.cipher(), inputs_digest, errors);
        let approved =
            self.open_runs.iter().find(|run| (run.basis, run.phase) == (basis, RunPhase::Approved));
        let approved = approved.map(|run| run.id);
        self.retire(|run| {
            let failed_plan = (run.basis, run.phase, run.failures) == (basis, RunPhase::Failed, 0);
            failed_plan && (run.digest != digest || approved.is_some())
        })
        .await?;

        let reason = errors.to_string();
        if !self.open_runs.iter().any(|run| run.basis == basis && run.digest == digest) {
            let trigger = match basis {
                Basis::NewInputs => self.trigger_of_new(commit),
                Basis::Baseline => Trigger::Drift,
            };
            let run = match approved {
                Some(run) => run,
                None => self.create_run(basis, trigger, commit, inputs_digest).await?,
            };
            let notes = notes(Some(reason.clone()), errors.iter());
            self.job.lease.conclude(run, &conclusion(RunPhase::Failed, &digest, &notes)).await?;
            self.span(Some(run)).in_scope(|| tracing::error!(reason, "cannot plan"));
        }
        Ok(ReconcileResult::failed_plan(reason))
    }
}
