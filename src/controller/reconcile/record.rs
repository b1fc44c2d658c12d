//! Writes runs, with their plans and diagnostics, into the history.

use serde_json::Value as Json;
use tokio::task::JoinError;

use super::planning::Planned;
use super::{ReconcileResult, Reconciliation};
use crate::controller::attribution;
use crate::controller::timing::MAX_RETRY_DELAY;
use crate::engine::Plan;
use crate::lang::Diagnostic;
use crate::report;
use crate::source::git::Commit;
use crate::store::{
    Basis, Cause, Conclusion, ConditionType, Lease, NewRun, Note, Notes, PlanRecord, RunId,
    RunPhase, StoreError, Trigger,
};

/// Fails whatever was running when a reconciliation panicked.
pub async fn after_panic(lease: &Lease, panic: &JoinError) -> Result<ReconcileResult, StoreError> {
    tracing::error!("{panic}");
    let notes = Notes { reason: Some(Cause::InternalError.to_string()), diagnostics: Vec::new() };
    for run in lease.active_runs().await? {
        let end = conclusion(RunPhase::Failed, &[], &notes);
        lease.conclude(run, &Conclusion { retry: Some((1, MAX_RETRY_DELAY)), ..end }).await?;
    }
    Ok(ReconcileResult::unplanned(ConditionType::Failed, Cause::InternalError))
}

impl Reconciliation<'_> {
    /// The run that holds this plan.
    pub(super) async fn record(
        &self,
        basis: Basis,
        planned: &Planned,
        early: bool,
    ) -> Result<RunId, StoreError> {
        let Planned { what, inputs_digest, .. } = planned;
        let commit = Some(&what.inputs.commit);
        let trigger = match basis {
            _ if early => Trigger::Manual,
            Basis::NewInputs => self.trigger_of_new(commit),
            Basis::Baseline if self.drifted.is_empty() => Trigger::Inputs,
            Basis::Baseline => Trigger::Drift,
        };
        let run = self.create_run(basis, trigger, commit, Some(inputs_digest)).await?;
        self.save_plan(run, planned).await?;
        Ok(run)
    }

    pub(super) async fn save_plan(&self, run: RunId, planned: &Planned) -> Result<(), StoreError> {
        let Planned { shown, run_environment, .. } = planned;
        let json = report::hidden_json(shown, run_environment.secrets());
        let record = plan_record(shown, &json, report::text(shown));
        self.job.lease.save_plan(run, &record).await
    }

    /// For new inputs, this is the run that was opened before they were planned, if there is one.
    pub(super) async fn create_run(
        &self,
        basis: Basis,
        trigger: Trigger,
        commit: Option<&Commit>,
        inputs_digest: Option<&[u8]>,
    ) -> Result<RunId, StoreError> {
        match self.opened {
            Some(run) if basis == Basis::NewInputs => Ok(run),
            _ => self.job.lease.create_run(&NewRun { basis, trigger, commit, inputs_digest }).await,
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

pub fn plan_record(plan: &Plan, json: &Json, text: String) -> PlanRecord {
    PlanRecord {
        timestamp: plan.options.timestamp,
        summary: plan.summary(),
        addresses: attribution::effective(plan).map(|change| change.object.to_string()).collect(),
        json: json.to_string(),
        text,
    }
}

pub fn conclusion<'a>(phase: RunPhase, digest: &'a [u8], notes: &'a Notes) -> Conclusion<'a> {
    Conclusion { phase, digest, notes, retry: None, corrected: &[], asks_again: false }
}

pub fn notes<'a>(
    reason: Option<String>,
    diagnostics: impl IntoIterator<Item = &'a Diagnostic>,
) -> Notes {
    let note = |diagnostic: &Diagnostic| Note {
        severity: if diagnostic.is_error() { "error" } else { "warning" }.into(),
        summary: diagnostic.summary.clone(),
        detail: diagnostic.detail.clone(),
        address: diagnostic.subject.clone(),
        file: diagnostic.span.as_ref().map(|span| span.source().name.clone()),
        line: diagnostic.span.as_ref().map(|span| span.line()),
        text: diagnostic.render(),
    };
    Notes { reason, diagnostics: diagnostics.into_iter().map(note).collect() }
}
