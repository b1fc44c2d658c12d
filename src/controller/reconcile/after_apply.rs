//! Hands a stack's outputs to its `after_apply` command, at least once after each whole apply.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::{Abort, Job, ReconcileResult, Reconciliation};
use crate::controller::command::{CommandError, Finished, Invocation};
use crate::controller::policy::Deferral;
use crate::controller::timing::backoff;
use crate::report;
use crate::settings::Command;
use crate::state::Output;
use crate::store::{Cause, Condition, ConditionType, Memo, Page, RunId, StackStatus, StoreError};

const LINES_IN_REASON: usize = 5;

/// The command has yet to succeed for this run.
#[derive(Serialize, Deserialize)]
struct PendingHook {
    run: RunId,
    commit: String,
    #[serde(rename = "setback")]
    last_failure: Option<HookFailure>,
}

#[derive(Serialize, Deserialize)]
struct HookFailure {
    failures: i32,
    reason: String,
    retry_at: Timestamp,
}

impl Memo for PendingHook {
    const SUBJECT: &'static str = "after_apply";
}

impl Job {
    /// Call it before the run changes anything: after a crash, the next plan may well be empty. A run
    /// that `applies` nothing only takes over a command that is pending already.
    pub(super) async fn schedule_after_apply(
        &self,
        run: RunId,
        commit: &str,
        applies: bool,
    ) -> Result<(), StoreError> {
        if self.stack.after_apply.is_none() {
            return Ok(());
        }
        let last_failure = match self.lease.load::<PendingHook>().await? {
            _ if applies => None,
            Some(pending) => pending.last_failure,
            None => return Ok(()),
        };
        self.lease.save(&PendingHook { run, commit: commit.to_owned(), last_failure }).await?;
        Ok(())
    }

    /// A destroy leaves nothing to hand over.
    pub(super) async fn cancel_after_apply(&self) -> Result<(), StoreError> {
        self.lease.forget::<PendingHook>().await
    }

    /// The inner error is the reason for the stack's status.
    async fn run_hook(
        &self,
        command: &Command,
        pending: &PendingHook,
    ) -> Result<Result<(), String>, Abort> {
        let (settings, run) = (&self.setup.settings, pending.run.0);
        let mut environment = match settings.environment_of(&self.stack) {
            Ok(environment) => environment,
            Err(error) => return Ok(Err(format!("`after_apply` could not be run: {error}"))),
        };
        let own = [
            ("APLOMB_STACK", &self.stack.name),
            ("APLOMB_RUN", &run.to_string()),
            ("APLOMB_COMMIT", &pending.commit),
        ];
        environment.extend(own.map(|(name, value)| (name.into(), value.into())));
        let outputs = self.controller.store.outputs(self.lease.stack, &Page::ALL).await?;
        let known_secrets = self.known_secrets().await?;

        let input = format!("{}\n", as_json(&outputs));
        let invocation = Invocation {
            command,
            folder: &command.folder,
            environment: &environment,
            input: input.as_bytes(),
            stop: &self.stop,
        };
        let Finished { status, output } = invocation.run().await;
        let lines: Vec<_> = known_secrets.hide(&output).lines().map(report::printable).collect();
        for line in &lines {
            tracing::info!(run, command = "after_apply", "{line}");
        }
        let failure = match status {
            Ok(status) if status.success() => {
                tracing::info!(run, "`after_apply` succeeded");
                return Ok(Ok(()));
            }
            Ok(status) => format!("`after_apply` failed with {status}"),
            Err(CommandError::Stopped) => return Err(Abort::Stopped),
            Err(error) => format!("`after_apply` {error}"),
        };
        tracing::error!(run, "{failure}");
        let last = lines.iter().skip(lines.len().saturating_sub(LINES_IN_REASON));
        Ok(Err(last.fold(failure, |reason, line| reason + "\n" + line)))
    }
}

impl Reconciliation<'_> {
    /// Runs the command if it is pending and due, and adds its failure to the result.
    pub(super) async fn after_apply(
        &mut self,
        mut result: ReconcileResult,
    ) -> Result<ReconcileResult, Abort> {
        let job = self.job;
        let Some(mut pending) = job.lease.load::<PendingHook>().await? else { return Ok(result) };
        let Some(command) = &job.stack.after_apply else {
            job.lease.forget::<PendingHook>().await?;
            return Ok(result);
        };
        // The outputs of half an apply describe neither the old nor the new.
        if result.status() != StackStatus::InSync && !job.lease.has_converged(pending.run).await? {
            return Ok(result);
        }

        let is_due =
            |it: &HookFailure| job.claim.retry_requested || it.retry_at <= Timestamp::now();
        // The command belongs to an apply that has just ended, and is otherwise held as an apply is.
        if (pending.last_failure.is_some() || !result.has_applied())
            && let Some(Deferral { until, .. }) = job.standstill().await?
        {
            self.recheck.not_after(until);
            if let Some(HookFailure { reason, .. }) = pending.last_failure {
                result.conditions.push(hook_failed(reason));
            }
            return Ok(result);
        }
        if pending.last_failure.as_ref().is_none_or(is_due) {
            let Err(reason) = job.run_hook(command, &pending).await? else {
                job.lease.forget::<PendingHook>().await?;
                return Ok(result);
            };
            let failures = pending.last_failure.map_or(1, |it| it.failures.saturating_add(1));
            let retry_at = Timestamp::now() + backoff(failures);
            pending.last_failure = Some(HookFailure { failures, reason, retry_at });
            job.lease.save(&pending).await?;
        }
        if let Some(HookFailure { reason, retry_at, .. }) = pending.last_failure {
            let wait: Duration =
                retry_at.duration_since(Timestamp::now()).try_into().unwrap_or_default();
            result.retry_in = Some(result.retry_in.map_or(wait, |other| other.min(wait)));
            result.conditions.push(hook_failed(reason));
        }
        Ok(result)
    }
}

fn hook_failed(output: String) -> Condition {
    Condition::new(ConditionType::Failed, &Cause::AfterApplyFailed(output))
}

/// As `tofu output -json` gives them.
fn as_json(outputs: &[(String, Output)]) -> Json {
    let entry = |(name, output): &(String, Output)| {
        let mut entry = json!(output.unmarked());
        entry["sensitive"] = output.sensitive.into();
        (name.clone(), entry)
    };
    outputs.iter().map(entry).collect()
}
