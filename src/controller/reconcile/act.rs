//! Carries out a verdict, and writes it into the history unless that already says so.

use std::collections::BTreeSet;

use tokio::sync::mpsc;
use tokio::task::JoinError;
use tracing::Instrument;

use super::look::{Failure, Planned};
use super::{Finding, Halt, Reconciliation, Verdict};
use crate::controller::step::{LONGEST_RETRY, Step, backoff};
use crate::controller::{causes, digest};
use crate::engine::apply::{ApplyReport, Event, Outcome, Status};
use crate::engine::{self, Plan};
use crate::lang::{Diagnostic, Diagnostics};
use crate::report::{self, Secrets};
use crate::source::git::Commit;
use crate::state::{Edit, Journal, Operation};
use crate::store::{
    Basis, Conclusion, Lease, NewRun, Note, Notes, PlanRecord, RunId, RunStatus, StackStatus,
    StoreError, Trigger,
};

/// How many outcomes one statement saves at most.
const OUTCOME_BATCH: usize = 1000;

/// Fails whatever was running when a reconciliation panicked.
pub async fn after_panic(lease: &Lease, panic: &JoinError) -> Result<Finding, StoreError> {
    let reason = "aplomb has a bug, and gave up this reconciliation; its log has the details";
    tracing::error!("{panic}");
    let notes = Notes { reason: Some(reason.into()), diagnostics: Vec::new() };
    for run in lease.active_runs().await? {
        let end = conclusion(RunStatus::Failed, &[], &notes);
        lease.conclude(run, &Conclusion { retry: Some((1, LONGEST_RETRY)), ..end }).await?;
    }
    Ok(Finding::failed_plan(reason.into()))
}

impl Reconciliation<'_> {
    pub(super) async fn act(&mut self, basis: Basis, verdict: Verdict) -> Result<Finding, Halt> {
        let (planned, step) = match verdict {
            Verdict::Failed(failure) => return self.fail(basis, &failure).await,
            Verdict::Planned(planned, step) => (planned, step),
        };
        // New inputs that converge leave nothing to say of the old ones.
        let ends_all = basis == Basis::NewInputs && step.converges();
        let (kept, keeps_failed_apply) = match step {
            Step::Settle => (None, false),
            Step::Apply { approved, .. } => (approved, false),
            Step::Hold { already, .. } => (already, true),
            Step::BackOff { run, .. } => (Some(run), false),
        };
        self.retire(|run| {
            let stays = Some(run.id) == kept || (keeps_failed_apply && run.failures > 0);
            (ends_all || run.basis == basis) && !stays
        })
        .await?;

        match step {
            Step::Settle if basis == Basis::Baseline => {
                let report = self.run_engine(basis, &planned, None).await;
                Ok(match report.diagnostics.or(()) {
                    Ok(()) => Finding::in_sync(false),
                    Err(_) if self.job.stop.is_cancelled() => return Err(Halt::Stopped),
                    Err(errors) => Finding::failed_plan(errors.to_string()),
                })
            }
            Step::Settle => {
                let run = self.record(basis, &planned, false).await?;
                self.apply(basis, &planned, run, RunStatus::NoChanges, 0)
                    .instrument(self.span(Some(run)))
                    .await
            }
            Step::Apply { approved, failures, early } => {
                let run = match approved {
                    Some(run) => run,
                    None => self.record(basis, &planned, early).await?,
                };
                self.job.lease.begin_apply(run).await?;
                self.apply(basis, &planned, run, RunStatus::Applied, failures)
                    .instrument(self.span(Some(run)))
                    .await
            }
            Step::Hold { status, reason, already } => {
                if already.is_none() {
                    let run = self.record(basis, &planned, false).await?;
                    let notes = notes(Some(reason.clone()), planned.plan.warnings.iter());
                    self.job
                        .lease
                        .conclude(run, &conclusion(status, &planned.digest, &notes))
                        .await?;
                    self.span(Some(run))
                        .in_scope(|| tracing::info!(%status, reason, "not applying"));
                }
                let status = match status {
                    RunStatus::AwaitingApproval => StackStatus::AwaitingApproval,
                    _ if basis == Basis::Baseline && !self.drifted.is_empty() => {
                        StackStatus::Drifted
                    }
                    _ => StackStatus::OutOfSync,
                };
                Ok(Finding::differs(status, reason))
            }
            Step::BackOff { reason, wait, .. } => Ok(Finding::failed_apply(reason, wait)),
        }
    }

    /// A run that waits goes on waiting through a failure, but an approval is used up by it.
    async fn fail(&mut self, basis: Basis, failure: &Failure) -> Result<Finding, Halt> {
        let Failure { commit, inputs_digest, errors } = failure;
        let (commit, inputs_digest) = (commit.as_ref(), inputs_digest.as_deref());
        let digest = digest::of_failure(self.job.controller.store.cipher(), inputs_digest, errors);
        let approved = self
            .standing
            .iter()
            .find(|run| (run.basis, run.status) == (basis, RunStatus::Planning));
        let approved = approved.map(|run| run.id);
        self.retire(|run| {
            let failed_plan =
                (run.basis, run.status, run.failures) == (basis, RunStatus::Failed, 0);
            failed_plan && (run.digest != digest || approved.is_some())
        })
        .await?;

        let reason = errors.to_string();
        if !self.standing.iter().any(|run| run.basis == basis && run.digest == digest) {
            let trigger = match basis {
                Basis::NewInputs => self.trigger_of_new(commit),
                Basis::Baseline => Trigger::Drift,
            };
            let run = match approved {
                Some(run) => run,
                None => self.open_run(basis, trigger, commit, inputs_digest).await?,
            };
            let notes = notes(Some(reason.clone()), errors.iter());
            self.job.lease.conclude(run, &conclusion(RunStatus::Failed, &digest, &notes)).await?;
            self.span(Some(run)).in_scope(|| tracing::error!(reason, "cannot plan"));
        }
        Ok(Finding::failed_plan(reason))
    }

    /// `success` is the run's status if all goes well.
    async fn apply(
        &self,
        basis: Basis,
        planned: &Planned,
        run: RunId,
        success: RunStatus,
        failures: i32,
    ) -> Result<Finding, Halt> {
        let Planned { plan, what, digest, .. } = planned;
        let lease = &self.job.lease;
        let (summary, commit) = (plan.summary(), &what.inputs.commit.id);
        let applies = success == RunStatus::Applied;
        if applies {
            tracing::info!(commit, summary.add, summary.change, summary.destroy, "applying");
        }
        let timer = applies.then(|| self.job.controller.metrics.apply_duration.start_timer());
        let ApplyReport { outcomes, diagnostics, .. } =
            self.run_engine(basis, planned, Some(run)).await;
        drop(timer);

        let corrected = &put_right(&outcomes);
        let reason = diagnostics.has_errors().then(|| diagnostics.to_string());
        let notes = notes(reason, diagnostics.iter().chain(plan.warnings.iter()));
        let end = |status| Conclusion { corrected, ..conclusion(status, digest, &notes) };
        let Some(reason) = notes.reason.clone() else {
            lease.converge(run, &end(success), what).await?;
            tracing::info!(commit, status = %success, "converged");
            return Ok(Finding::in_sync(applies));
        };
        if self.job.stop.is_cancelled() && outcomes.iter().all(|it| it.status != Status::Failed) {
            lease.conclude(run, &end(RunStatus::Interrupted)).await?;
            tracing::warn!("interrupted; what was done is saved");
            return Err(Halt::Stopped);
        }
        let failures = failures.saturating_add(1);
        let wait = backoff(failures);
        lease
            .conclude(run, &Conclusion { retry: Some((failures, wait)), ..end(RunStatus::Failed) })
            .await?;
        tracing::error!(reason, "the apply failed");
        Ok(Finding::failed_apply(reason, wait))
    }

    /// Saves each outcome as it comes, so that a killed daemon leaves an account of its run.
    async fn run_engine(&self, basis: Basis, planned: &Planned, run: Option<RunId>) -> ApplyReport {
        let (plan, lease) = (&planned.plan, &self.job.lease);
        if plan.is_empty() && plan.refreshed.is_empty() && plan.base.intents.is_empty() {
            return ApplyReport { outcomes: Vec::new(), diagnostics: Diagnostics::default() };
        }
        let journal = lease.journal(run, basis == Basis::NewInputs);
        let (finished, mut outcomes) = mpsc::unbounded_channel();
        let applying = async {
            let finished = finished;
            let observer = |event: Event<'_>| observe(&event, &finished);
            let mut report =
                engine::apply(plan, &journal, &observer, &planned.context(self.job)).await;
            for skipped in report.outcomes.iter().filter(|it| it.status == Status::Skipped) {
                let _ = finished.send(skipped.clone());
            }
            if !report.diagnostics.has_errors() {
                report.diagnostics.keep(close_old_intents(plan, &journal).await);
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

    /// The run that holds this plan.
    async fn record(
        &mut self,
        basis: Basis,
        planned: &Planned,
        early: bool,
    ) -> Result<RunId, Halt> {
        let Planned { plan, what, inputs_digest, .. } = planned;
        let commit = Some(&what.inputs.commit);
        let trigger = match basis {
            _ if early => Trigger::Manual,
            Basis::NewInputs => self.trigger_of_new(commit),
            Basis::Baseline if self.drifted.is_empty() => Trigger::Inputs,
            Basis::Baseline => Trigger::Drift,
        };
        let run = self.open_run(basis, trigger, commit, Some(inputs_digest)).await?;
        let record = PlanRecord {
            timestamp: plan.options.timestamp,
            summary: plan.summary(),
            addresses: causes::effective(plan).map(|change| change.object.to_string()).collect(),
            json: report::json(plan, Secrets::Hidden).to_string(),
            text: report::text(plan, false),
        };
        self.job.lease.save_plan(run, &record).await?;
        Ok(run)
    }

    /// For new inputs, this is the run that was opened before they were planned, if there is one.
    pub(super) async fn open_run(
        &self,
        basis: Basis,
        trigger: Trigger,
        commit: Option<&Commit>,
        inputs_digest: Option<&[u8]>,
    ) -> Result<RunId, StoreError> {
        match self.opened {
            Some(run) if basis == Basis::NewInputs => Ok(run),
            _ => self.job.lease.open_run(&NewRun { basis, trigger, commit, inputs_digest }).await,
        }
    }

    pub(super) fn trigger_of_new(&self, commit: Option<&Commit>) -> Trigger {
        let applied = self.job.claim.applied_commit.as_ref();
        if commit.is_some_and(|commit| Some(&commit.id) == applied) {
            Trigger::Inputs
        } else {
            Trigger::Commit
        }
    }
}

fn observe(event: &Event<'_>, finished: &mpsc::UnboundedSender<Outcome>) {
    match *event {
        Event::Started { object, operation } => {
            tracing::debug!(address = %object, %operation, "started")
        }
        Event::Provisioner { object, line } => {
            tracing::info!(address = %object, "{}", report::printable(line));
        }
        Event::Finished(Outcome { status: Status::Skipped, .. }) => {}
        Event::Finished(outcome @ Outcome { object, operation, status, elapsed }) => {
            let word = if *status == Status::Done { "done" } else { "failed" };
            tracing::info!(address = %object, %operation, ?elapsed, "{word}");
            let _ = finished.send(outcome.clone());
        }
    }
}

/// An intent whose object has left the configuration is never planned anew. Policy has let this
/// plan through in view of it, which settles it.
async fn close_old_intents(plan: &Plan, journal: &dyn Journal) -> Result<(), Diagnostic> {
    if plan.base.intents.is_empty() {
        return Ok(());
    }
    let edits = plan.base.intents.keys().copied().map(Edit::Close).collect();
    journal.commit(edits).await.map_err(Diagnostic::error)
}

/// The objects that were created or updated, with nothing of theirs left undone.
fn put_right(outcomes: &[Outcome]) -> Vec<String> {
    let undone: BTreeSet<_> =
        outcomes.iter().filter(|it| it.status != Status::Done).map(|it| &it.object).collect();
    let written =
        outcomes.iter().filter(|it| matches!(it.operation, Operation::Create | Operation::Update));
    written.filter(|it| !undone.contains(&it.object)).map(|it| it.object.to_string()).collect()
}

fn conclusion<'a>(status: RunStatus, digest: &'a [u8], notes: &'a Notes) -> Conclusion<'a> {
    Conclusion { status, digest, notes, retry: None, corrected: &[] }
}

fn notes<'a>(reason: Option<String>, diagnostics: impl Iterator<Item = &'a Diagnostic>) -> Notes {
    let note = |diagnostic: &Diagnostic| Note {
        severity: if diagnostic.is_error() { "error" } else { "warning" }.into(),
        summary: diagnostic.summary.clone(),
        detail: diagnostic.detail.clone(),
        address: diagnostic.subject.clone(),
        file: diagnostic.span.as_ref().map(|span| span.source().name.clone()),
        line: diagnostic.span.as_ref().map(|span| span.line()),
        text: diagnostic.render(false),
    };
    Notes { reason, diagnostics: diagnostics.map(note).collect() }
}
