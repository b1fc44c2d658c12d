//! What a reconciliation has to say of its stack.

use std::time::Duration;

use jiff::Timestamp;

use super::Context;
use super::verdict::Verdict;
use crate::controller::timing::MAX_RETRY_DELAY;
use crate::store::{
    Cause, CauseCode, Check, CheckResult, Condition, ConditionType, Progress, RunId, StackStatus,
    derive_status,
};

const OVERDUE_GRACE: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct ReconcileResult {
    pub conditions: Vec<Condition>,
    /// The wait before what has failed is tried again.
    pub retry_in: Option<Duration>,
    /// When something that it waits for is over.
    pub recheck_at: Option<Timestamp>,
    /// Any change in this, the reason why the stacks that it depends on hold it up, makes it due.
    pub awaited_producers: Option<Cause>,
    /// Whether a plan was made.
    pub looked: bool,
    /// Whether anything differed, even if an apply has removed that.
    pub differed: bool,
    /// Only the baseline was planned, and nothing differs. So another replica could take the stack.
    pub is_movable: bool,
}

impl ReconcileResult {
    pub(super) fn in_sync() -> Self {
        Self { looked: true, ..Self::default() }
    }

    pub(super) fn differs(kind: ConditionType, causes: &[Cause]) -> Self {
        let conditions = causes.iter().map(|cause| Condition::new(kind, cause)).collect();
        Self { conditions, differed: true, ..Self::in_sync() }
    }

    /// For the `causes` that keep `run` from being applied.
    pub(super) fn held(kind: ConditionType, causes: &[Cause], run: RunId) -> Self {
        let mut result = Self::differs(kind, causes);
        for (condition, cause) in result
            .conditions
            .iter_mut()
            .zip(causes)
            .filter(|_| kind == ConditionType::AwaitingApproval)
        {
            condition.message = cause.explain(&format!("run {run}"));
        }
        result
    }

    pub(super) fn failed_apply(errors: String, retry_in: Duration) -> Self {
        let failed = Self::differs(ConditionType::Failed, &[Cause::ApplyFailed(errors)]);
        Self { retry_in: Some(retry_in), ..failed }
    }

    pub fn failed_plan(errors: String) -> Self {
        Self::unplanned(ConditionType::Failed, Cause::PlanFailed(errors))
    }

    pub fn unplanned(kind: ConditionType, cause: Cause) -> Self {
        Self { looked: false, ..Self::differs(kind, &[cause]) }
    }

    /// The calls of a replica that has lost the stack may still change these objects.
    pub(super) fn calls_running(addresses: Vec<String>) -> Self {
        let blocked = Self::unplanned(ConditionType::Blocked, Cause::ReplicaBusy(addresses));
        Self { retry_in: Some(Duration::from_secs(1)), ..blocked }
    }

    /// Notes what would end the verdict's deferral.
    pub(super) fn deferred(mut self, cx: Context, verdict: &Verdict) -> Self {
        if let Some(deferral) = &verdict.deferral {
            self.recheck_by(deferral.until);
            self.awaited_producers = cx.unsettled_producer().filter(|_| verdict.has_inputs);
        }
        self
    }

    pub(super) fn recheck_by(&mut self, time: Option<Timestamp>) {
        self.recheck_at = self.recheck_at.into_iter().chain(time).min();
    }

    /// Joins this result, of the baseline, to that of new inputs which were not applied.
    pub(super) fn beside(mut self, new: Self) -> Self {
        let is_said = |old: &Condition| new.conditions.iter().any(|it| it.message == old.message);
        for old in self.conditions.iter_mut().filter(|old| !is_said(old)) {
            old.message.insert_str(0, "for the applied commit: ");
        }
        self.led_by(new)
    }

    /// For a stack with interrupted creates. That they are all that is left goes without saying.
    pub(super) fn with_uncertain(mut self, cause: &Cause) -> Self {
        self.conditions.retain(|it| it.code != CauseCode::OnlyUncertainLeft);
        self.led_by(Self::differs(ConditionType::Blocked, std::slice::from_ref(cause)))
    }

    pub(super) fn led_by(mut self, mut first: Self) -> Self {
        self.recheck_by(first.recheck_at);
        self.conditions.retain(|own| !first.conditions.contains(own));
        first.conditions.append(&mut self.conditions);
        Self {
            conditions: first.conditions,
            retry_in: self.retry_in.into_iter().chain(first.retry_in).min(),
            awaited_producers: self.awaited_producers.or(first.awaited_producers),
            differed: self.differed || first.differed,
            ..self
        }
    }

    pub fn status(&self) -> StackStatus {
        derive_status(Progress::Done, &self.conditions)
    }

    /// The wait until it may change by itself.
    pub fn expires_in(&self, now: Timestamp) -> Option<Duration> {
        let until = |time| now.duration_until(time).try_into().unwrap_or_default();
        self.retry_in.into_iter().chain(self.recheck_at.map(until)).min()
    }

    /// Whether something has failed that has no retry of its own.
    pub fn needs_backoff(&self) -> bool {
        self.status() == StackStatus::Failed && self.retry_in.is_none()
    }

    /// For a stack that is checked each `interval`, by a check that `took` so long.
    pub fn check(&self, interval: Duration, took: Duration) -> Check<'_> {
        let result = match self.status() {
            StackStatus::Failed => CheckResult::Failed,
            StackStatus::Blocked if self.retry_in.is_some() => CheckResult::Failed,
            _ if self.differed => CheckResult::Differs,
            _ => CheckResult::InSync,
        };
        let wait = if self.needs_backoff() { interval.max(MAX_RETRY_DELAY) } else { interval };
        let overdue_in = 2 * (wait + took) + OVERDUE_GRACE;
        Check {
            conditions: &self.conditions,
            result,
            looked: self.looked,
            has_failed_fetch: false,
            overdue_in,
        }
    }
}
