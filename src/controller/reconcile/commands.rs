//! Runs a stack's `policy_command` and its `after_apply`.

use std::io;

use jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::Job;
use crate::controller::command::{self, CommandError, Finished};
use crate::controller::decide::{HookFailure, PendingHook, Planned, PolicyCommandResult, Report};
use crate::controller::driver::Abort;
use crate::controller::identity;
use crate::controller::planner::Planner;
use crate::controller::timing::backoff;
use crate::provider::identity_token;
use crate::provider::sandbox::Sandbox;
use crate::report::printable;
use crate::runner::PlanHandle;
use crate::settings::Command;
use crate::state::Output;
use crate::store;
use crate::store::run_logs::{self, LogLine};

/// Not 1 or 2, with which Conftest, Checkov and OPA report a failure or a crash.
const HOLD_STATUS: i32 = 3;
const MAX_POLICY_OUTPUT_BYTES: usize = 2000;
const HOOK_LINES_IN_REASON: usize = 5;

pub async fn policy_command(
    job: &Job,
    planned: &Planned,
    handle: &PlanHandle,
) -> Result<Report, Abort> {
    let Planner { setup, stack, signals, .. } = &job.planner;
    let command = stack.policy_command.as_ref().expect("only a stack that has one is asked");
    let mut environment = setup.settings.inherited_by(stack);
    let commit = &planned.target.pinned.inputs.commit.id;
    let own = [("APLOMB_STACK", &stack.name), ("APLOMB_COMMIT", commit)];
    environment.extend(own.map(|(name, value)| (name.into(), value.into())));
    let input = handle.policy_input().await?;
    let Finished { status, output } =
        command::run(command, &environment, None, input.as_bytes(), &signals.stop).await;
    if signals.stop.is_cancelled() {
        return Err(Abort::Stopped);
    }
    let output = handle.stack.hide(output).await?;
    let start = output.floor_char_boundary(output.len().saturating_sub(MAX_POLICY_OUTPUT_BYTES));
    let saying = |verdict: String| match output[start..].trim() {
        "" => format!("`policy_command` {verdict}"),
        words => format!("`policy_command` {verdict}: {words}"),
    };
    let result = match status {
        Ok(status) if status.success() => PolicyCommandResult::Pass,
        Ok(status) if status.code() == Some(HOLD_STATUS) => {
            PolicyCommandResult::Hold(saying("holds the plan".into()))
        }
        Ok(status) => PolicyCommandResult::Deny(saying(format!("denies the plan ({status})"))),
        Err(error) => PolicyCommandResult::Deny(saying(format!("{error}, which denies the plan"))),
    };
    Ok(Report::PolicyCommand(planned.digest.clone(), result))
}

/// Forgets `pending` if the command succeeds, and otherwise notes when to try again.
pub async fn after_apply(job: &Job, pending: Option<PendingHook>) -> Result<Report, Abort> {
    let both = job.planner.stack.after_apply.as_ref().zip(pending);
    let (command, mut pending) = both.expect("only a pending command is run");
    if let Err(reason) = run_hook(job, command, &pending).await? {
        let failures = pending.last_failure.map_or(1, |it| it.failures.saturating_add(1));
        let retry_at = Timestamp::now() + backoff(failures);
        pending.last_failure = Some(HookFailure { failures, reason, retry_at });
        store::memos::save(&job.lease, &pending).await?;
    } else {
        store::memos::forget::<PendingHook>(&job.lease).await?;
    }
    Ok(Report::HookRan)
}

/// The inner error is the reason for the stack's status.
async fn run_hook(
    job: &Job,
    command: &Command,
    pending: &PendingHook,
) -> Result<Result<(), String>, Abort> {
    let (Planner { setup, stack, signals, folder, .. }, run) = (&job.planner, pending.run.0);
    let stack = &stack.for_apply();
    let _token = identity::keep_fresh(job.lease.store(), &setup.settings, stack).await;
    let environment = setup.settings.environment_of(stack).map_err(io::Error::other);
    let mut environment = match environment.and_then(|it| identity_token::filled_in(&it)) {
        Ok(environment) => environment,
        Err(error) => return Ok(Err(format!("`after_apply` could not be run: {error}"))),
    };
    let mut sandbox = setup.settings.sandbox_of(stack, &environment, folder, &setup.protected);
    if let Some(sandbox) = &mut sandbox {
        sandbox.readable.extend(command.files());
    }
    let own = [
        ("APLOMB_STACK", &stack.name),
        ("APLOMB_RUN", &run.to_string()),
        ("APLOMB_COMMIT", &pending.commit),
    ];
    environment.extend(own.map(|(name, value)| (name.into(), value.into())));
    let state = job.lease.state().await?;
    let secrets = job.secrets_of(&state).await?;
    let outputs = Json::from_iter(state.outputs.iter().map(|(name, it)| (&**name, as_json(it))));
    let input = format!("{outputs}\n");

    let Finished { status, output } =
        command::run(command, &environment, sandbox.as_ref(), input.as_bytes(), &signals.stop)
            .await;
    let lines = Vec::from_iter(secrets.hide(&output).lines().map(printable));
    lines.iter().for_each(|line| tracing::info!(run, command = "after_apply", "{line}"));
    let logged = Vec::from_iter(lines.iter().map(|line| LogLine::new(&"after_apply", line)));
    run_logs::append(&job.lease, pending.run, &logged).await?;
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
    let last = lines.iter().skip(lines.len().saturating_sub(HOOK_LINES_IN_REASON));
    let reason = last.fold(failure, |reason, line| reason + "\n" + line);
    let advice = sandbox.and(Sandbox::advice_on(&reason));
    Ok(Err(advice.into_iter().fold(reason, |reason, line| reason + "\n" + line)))
}

/// As `tofu output -json` gives it.
fn as_json(output: &Output) -> Json {
    let mut json = json!(output.unmarked());
    json["sensitive"] = output.sensitive.into();
    json
}
