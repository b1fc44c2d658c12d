//! Hands a stack's outputs to its `after_apply` command, at least once after each whole apply.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::{Finding, Halt, Job, Reconciliation};
use crate::controller::command::{CommandError, Finished, Invocation};
use crate::controller::pace::backoff;
use crate::controller::policy::Deferral;
use crate::report;
use crate::settings::Command;
use crate::state::Output;
use crate::store::{Memo, Page, RunId, StackStatus, StoreError};

const LINES_IN_REASON: usize = 5;

/// The command has yet to succeed for this run.
#[derive(Serialize, Deserialize)]
struct Owed {
    run: RunId,
    commit: String,
    setback: Option<Setback>,
}

#[derive(Serialize, Deserialize)]
struct Setback {
    failures: i32,
    reason: String,
    retry_at: Timestamp,
}

impl Memo for Owed {
    const SUBJECT: &'static str = "after_apply";
}

impl Job {
    /// Call it before the run changes anything: after a crash, the next plan may well be empty. A run
    /// that `applies` nothing only takes over what is owed already.
    pub(super) async fn owe_after_apply(
        &self,
        run: RunId,
        commit: &str,
        applies: bool,
    ) -> Result<(), StoreError> {
        if self.stack.after_apply.is_none() {
            return Ok(());
        }
        let setback = match self.lease.recall::<Owed>().await? {
            _ if applies => None,
            Some(owed) => owed.setback,
            None => return Ok(()),
        };
        self.lease.remember(&Owed { run, commit: commit.to_owned(), setback }).await?;
        Ok(())
    }

    /// A destroy leaves nothing to hand over.
    pub(super) async fn waive_after_apply(&self) -> Result<(), StoreError> {
        self.lease.forget::<Owed>().await
    }

    /// The inner error is the reason for the stack's status.
    async fn hand_over(&self, command: &Command, owed: &Owed) -> Result<Result<(), String>, Halt> {
        let (settings, run) = (&self.setup.settings, owed.run.0);
        let mut environment = match settings.environment_of(&self.stack) {
            Ok(environment) => environment,
            Err(error) => return Ok(Err(format!("`after_apply` could not be run: {error}"))),
        };
        let own = [
            ("APLOMB_STACK", &self.stack.name),
            ("APLOMB_RUN", &run.to_string()),
            ("APLOMB_COMMIT", &owed.commit),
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
            Err(CommandError::Stopped) => return Err(Halt::Stopped),
            Err(error) => format!("`after_apply` {error}"),
        };
        tracing::error!(run, "{failure}");
        let last = lines.iter().skip(lines.len().saturating_sub(LINES_IN_REASON));
        Ok(Err(last.fold(failure, |reason, line| reason + "\n" + line)))
    }
}

impl Reconciliation<'_> {
    /// Runs the command if it is owed and due, and adds its failure to the finding.
    pub(super) async fn after_apply(&mut self, mut finding: Finding) -> Result<Finding, Halt> {
        let job = self.job;
        let Some(mut owed) = job.lease.recall::<Owed>().await? else { return Ok(finding) };
        let Some(command) = &job.stack.after_apply else {
            job.lease.forget::<Owed>().await?;
            return Ok(finding);
        };
        // The outputs of half an apply describe neither the old nor the new.
        if finding.status != StackStatus::InSync && !job.lease.has_converged(owed.run).await? {
            return Ok(finding);
        }

        let is_due = |it: &Setback| job.claim.retry_requested || it.retry_at <= Timestamp::now();
        // The command belongs to an apply that has just ended, and is otherwise held as an apply is.
        if (owed.setback.is_some() || !finding.has_applied())
            && let Some(Deferral { until, .. }) = job.standstill().await?
        {
            self.recheck.not_after(until);
            if let Some(Setback { reason, .. }) = owed.setback {
                (finding.status, finding.reason) = (StackStatus::Failed, Some(reason));
            }
            return Ok(finding);
        }
        if owed.setback.as_ref().is_none_or(is_due) {
            let Err(reason) = job.hand_over(command, &owed).await? else {
                job.lease.forget::<Owed>().await?;
                return Ok(finding);
            };
            let failures = owed.setback.map_or(1, |it| it.failures.saturating_add(1));
            let retry_at = Timestamp::now() + backoff(failures);
            owed.setback = Some(Setback { failures, reason, retry_at });
            job.lease.remember(&owed).await?;
        }
        if let Some(Setback { reason, retry_at, .. }) = owed.setback {
            let wait: Duration =
                retry_at.duration_since(Timestamp::now()).try_into().unwrap_or_default();
            finding.status = StackStatus::Failed;
            finding.retry_in = Some(finding.retry_in.map_or(wait, |other| other.min(wait)));
            finding.reason = Some(match finding.reason {
                Some(other) => format!("{other}; {reason}"),
                None => reason,
            });
        }
        Ok(finding)
    }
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
