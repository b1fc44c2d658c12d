//! When a stack's `after_apply` command runs: at least once after each whole apply.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Command, Context, Flow, HookChange, ReconcileResult, applies, policy};
use crate::store::{Cause, Condition, ConditionType, Memo, RunId, StackStatus};

/// The command has yet to succeed for this run.
#[derive(Clone, Serialize, Deserialize)]
pub struct PendingHook {
    pub run: RunId,
    pub commit: String,
    #[serde(rename = "setback")]
    pub last_failure: Option<HookFailure>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct HookFailure {
    pub failures: i32,
    pub reason: String,
    pub retry_at: Timestamp,
}

impl Memo for PendingHook {
    const SUBJECT: &'static str = "after_apply";
}

/// A run that `changes` nothing only takes over a command that is pending already.
pub fn schedule(cx: Context, changes: bool) -> HookChange {
    match &cx.snapshot.hook {
        _ if !cx.snapshot.policy.has_after_apply => HookChange::Keep,
        _ if changes => HookChange::Schedule(None),
        Some((pending, _)) => HookChange::Schedule(pending.last_failure.clone()),
        None => HookChange::Keep,
    }
}

/// Adds the command's failure to the result.
pub fn run_if_due(cx: Context, mut result: ReconcileResult) -> Flow<ReconcileResult> {
    let Context { snapshot, reports, now, .. } = cx;
    let Some((PendingHook { last_failure, .. }, has_converged)) = &snapshot.hook else {
        return Continue(result);
    };
    if !snapshot.policy.has_after_apply {
        return Break(Command::ForgetHook);
    }
    // The outputs of half an apply describe neither the old nor the new.
    if result.status() != StackStatus::InSync && !has_converged {
        return Continue(result);
    }
    // The command belongs to an apply that has just ended, and is otherwise put off as an apply is.
    let follows_apply = last_failure.is_none() && reports.applies.iter().any(applies::has_begun);
    let is_due = |it: &HookFailure| {
        !reports.hook_has_run && (snapshot.wakeup.skips_backoff || it.retry_at <= now)
    };
    match (policy::standstill_of(cx).filter(|_| !follows_apply), last_failure) {
        (Some(deferral), _) => result.recheck_by(deferral.until),
        (None, Some(failure)) if !is_due(failure) => {
            let wait: Duration =
                failure.retry_at.duration_since(now).try_into().unwrap_or_default();
            result.retry_in = Some(result.retry_in.map_or(wait, |other| other.min(wait)));
        }
        (None, _) => return Break(Command::RunHook),
    }
    let cause = last_failure.as_ref().map(|it| Cause::AfterApplyFailed(it.reason.clone()));
    result.conditions.extend(cause.map(|cause| Condition::new(ConditionType::Failed, &cause)));
    Continue(result)
}
