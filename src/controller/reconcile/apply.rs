//! Applies a plan, and records how far it got.

use std::collections::BTreeSet;

use tokio::sync::mpsc;

use super::planning::Planned;
use super::record::{conclusion, notes};
use super::running::Running;
use super::{Abort, Job, ReconcileResult, Reconciliation};
use crate::controller::tasks::alongside;
use crate::controller::timing::backoff;
use crate::controller::versions::Versions;
use crate::engine::apply::{ApplyReport, Event, OperationResult, Status};
use crate::engine::{self, Context};
use crate::lang::Diagnostics;
use crate::report;
use crate::state::Operation;
use crate::store::{Basis, Conclusion, Notes, RunId, RunPhase};

/// How many outcomes one statement saves at most.
const OUTCOME_BATCH: usize = 1000;

/// An apply that nobody has cut short. It has failed if its notes have a reason.
pub struct Attempt {
    pub notes: Notes,
    /// The addresses that it has put right.
    corrected: Vec<String>,
}

impl Attempt {
    pub fn conclusion<'a>(&'a self, phase: RunPhase, planned: &'a Planned) -> Conclusion<'a> {
        Conclusion { corrected: &self.corrected, ..conclusion(phase, &planned.digest, &self.notes) }
    }
}

impl Reconciliation<'_> {
    /// `success` is the run's phase if all goes well.
    pub(super) async fn apply(
        &mut self,
        basis: Basis,
        planned: &Planned,
        run: RunId,
        success: RunPhase,
        failures: i32,
    ) -> Result<ReconcileResult, Abort> {
        let Planned { plan, what, .. } = planned;
        let (lease, commit) = (&self.job.lease, &what.inputs.commit.id);
        let applies = success == RunPhase::Applied;
        self.job.schedule_after_apply(run, commit, applies).await?;
        let mut attempt = self.attempt(basis, planned, run, applies).await?;

        if let Some(reason) = attempt.notes.reason.clone() {
            let failures = failures.saturating_add(1);
            let wait = backoff(failures);
            let end = attempt.conclusion(RunPhase::Failed, planned);
            lease.conclude(run, &Conclusion { retry: Some((failures, wait)), ..end }).await?;
            tracing::error!(reason, "the apply failed");
            self.note_held(&lease.state().await?, &planned.run_environment);
            return Ok(ReconcileResult::failed_apply(reason, wait));
        }
        self.save_fingerprint(planned).await?;
        if !plan.held.is_empty() {
            lease.mark_partial(run).await?;
            attempt.notes.reason = Some("what is held was left out".into());
            lease.conclude(run, &attempt.conclusion(success, planned)).await?;
            return Ok(ReconcileResult::in_sync(applies));
        }
        if basis == Basis::NewInputs {
            self.save_versions(Versions::of(what)).await?;
        }
        lease.converge(run, &attempt.conclusion(success, planned), what, commit).await?;
        if basis == Basis::NewInputs || planned.changes_outputs() {
            self.job.tell_consumers().await?;
        }
        tracing::info!(commit, status = %success.status(), "converged");
        Ok(ReconcileResult::in_sync(applies))
    }

    /// Concludes the run, and aborts, only if it is cancelled or interrupted. Unless it `applies`, it
    /// only saves the refresh.
    pub(super) async fn attempt(
        &self,
        basis: Basis,
        planned: &Planned,
        run: RunId,
        applies: bool,
    ) -> Result<Attempt, Abort> {
        let Job { controller, lease, .. } = self.job;
        if applies {
            let (summary, commit) = (planned.plan.summary(), &planned.what.inputs.commit.id);
            self.job.urgent.cancel();
            tracing::info!(commit, summary.add, summary.change, summary.destroy, "applying");
        }
        let timer = applies.then(|| controller.metrics.apply_duration.start_timer());
        let ApplyReport { outcomes, diagnostics, .. } =
            self.run_engine(basis, planned, Some(run)).await;
        drop(timer);

        let reason = diagnostics.has_errors().then(|| diagnostics.to_string());
        let notes = notes(reason, diagnostics.iter().chain(planned.shown.warnings.iter()));
        let mut attempt = Attempt { notes, corrected: put_right(&outcomes) };
        if !diagnostics.has_errors() {
            return Ok(attempt);
        }
        if let Some(by) = lease.cancelled_by(run).await? {
            attempt.notes.reason = Some(format!("cancelled by {by}"));
            lease.conclude(run, &attempt.conclusion(RunPhase::Cancelled, planned)).await?;
            tracing::warn!(by, "cancelled; what was done is saved");
            controller.wake(&self.job.stack.name);
            return Err(Abort::Stopped);
        }
        if self.job.stop.is_cancelled() && outcomes.iter().all(|it| it.status != Status::Failed) {
            lease.conclude(run, &attempt.conclusion(RunPhase::Interrupted, planned)).await?;
            tracing::warn!("interrupted; what was done is saved");
            return Err(Abort::Stopped);
        }
        Ok(attempt)
    }

    async fn pass_on_cancellation(&self, run: Option<RunId>, context: &Context<'_>) {
        self.job.cancellation(run).await;
        context.stop.cancel();
        context.interrupt.cancel();
    }

    /// Saves each outcome as it comes, so that a killed daemon leaves an account of its run.
    pub(super) async fn run_engine(
        &self,
        basis: Basis,
        planned: &Planned,
        run: Option<RunId>,
    ) -> ApplyReport {
        let (plan, lease) = (&planned.plan, &self.job.lease);
        if plan.is_empty() && plan.refreshed.is_empty() && plan.base.intents.is_empty() {
            return ApplyReport { outcomes: Vec::new(), diagnostics: Diagnostics::default() };
        }
        let journal = lease.journal(run, basis == Basis::NewInputs);
        let (finished, mut outcomes) = mpsc::unbounded_channel();
        let applying = async {
            let finished = finished;
            let running = Running::default();
            let observer = |event: Event<'_>| {
                running.note(&event);
                observe(&event, &finished);
            };
            let context =
                planned.run_environment.context(&self.job.stack, &self.job.stop.child_token());
            let report = alongside(engine::apply(plan, &journal, &observer, &context), async {
                tokio::join!(self.pass_on_cancellation(run, &context), running.publish(lease, run))
            })
            .await;
            for skipped in report.outcomes.iter().filter(|it| it.status == Status::Skipped) {
                let _ = finished.send(skipped.clone());
            }
            report
        };
        let saving = async {
            let mut batch = Vec::new();
            while outcomes.recv_many(&mut batch, OUTCOME_BATCH).await > 0 {
                if let Some(run) = run
                    && let Err(error) = lease.record_outcomes(run, &batch).await
                {
                    tracing::warn!("the run's list of operations is incomplete: {error}");
                }
                batch.clear();
            }
        };
        tokio::join!(applying, saving).0
    }
}

fn observe(event: &Event<'_>, finished: &mpsc::UnboundedSender<OperationResult>) {
    match *event {
        Event::Started { object, operation } => {
            tracing::debug!(address = %object, %operation, "started")
        }
        Event::Provisioner { object, line } => {
            tracing::info!(address = %object, "{}", report::printable(line));
        }
        Event::Finished(OperationResult { status: Status::Skipped, .. }) => {}
        Event::Finished(outcome @ OperationResult { object, operation, status, elapsed }) => {
            let word = if *status == Status::Done { "done" } else { "failed" };
            tracing::info!(address = %object, %operation, ?elapsed, "{word}");
            let _ = finished.send(outcome.clone());
        }
    }
}

/// The objects that were created or updated, with nothing of theirs left undone.
fn put_right(outcomes: &[OperationResult]) -> Vec<String> {
    let undone: BTreeSet<_> =
        outcomes.iter().filter(|it| it.status != Status::Done).map(|it| &it.object).collect();
    let written =
        outcomes.iter().filter(|it| matches!(it.operation, Operation::Create | Operation::Update));
    written.filter(|it| !undone.contains(&it.object)).map(|it| it.object.to_string()).collect()
}
