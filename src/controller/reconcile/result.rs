//! What a reconciliation has to say of its stack.

use std::time::Duration;

use jiff::Timestamp;

use crate::controller::timing::WorkResult;
use crate::store::{
    Cause, CauseCode, Check, CheckResult, Condition, ConditionType, Progress, StackStatus,
    derive_reason, derive_status,
};

#[derive(Clone)]
pub struct ReconcileResult {
    pub conditions: Vec<Condition>,
    /// The wait before a failed apply is tried again.
    pub(super) retry_in: Option<Duration>,
    pub(super) recheck: Recheck,
    /// Whether a plan was made.
    looked: bool,
    differed: bool,
    applied: bool,
    /// Another replica could take the stack, and nothing on this disk would be missed.
    pub(super) movable: bool,
}

/// What will end a wait.
#[derive(Clone, Default)]
pub struct Recheck {
    pub at: Option<Timestamp>,
    /// Any change in this, the reason why the stacks that it depends on hold it up.
    pub producers: Option<Cause>,
}

impl Recheck {
    pub fn not_after(&mut self, time: Option<Timestamp>) {
        self.at = self.at.into_iter().chain(time).min();
    }
}

impl ReconcileResult {
    /// `differed` says that it took an apply.
    pub(super) fn in_sync(differed: bool) -> Self {
        Self {
            conditions: Vec::new(),
            retry_in: None,
            recheck: Recheck::default(),
            looked: true,
            applied: false,
            movable: false,
            differed,
        }
    }

    pub(super) fn differs(kind: ConditionType, causes: &[Cause]) -> Self {
        let conditions = causes.iter().map(|cause| Condition::new(kind, cause)).collect();
        Self { conditions, ..Self::in_sync(true) }
    }

    pub(super) fn failed_apply(errors: String, retry_in: Duration) -> Self {
        let failed = Self::differs(ConditionType::Failed, &[Cause::ApplyFailed(errors)]);
        Self { retry_in: Some(retry_in), ..failed }
    }

    pub(super) fn failed_plan(errors: String) -> Self {
        Self::unplanned(ConditionType::Failed, Cause::PlanFailed(errors))
    }

    pub(super) fn unplanned(kind: ConditionType, cause: Cause) -> Self {
        Self { looked: false, ..Self::differs(kind, &[cause]) }
    }

    pub fn status(&self) -> StackStatus {
        derive_status(Progress::Done, &self.conditions)
    }

    pub fn reason(&self) -> Option<String> {
        derive_reason(&self.conditions)
    }

    /// Joins this result, of the baseline, to that of new inputs which were not applied.
    pub(super) fn beside(mut self, new: Self) -> Self {
        let is_said = |old: &Condition| new.conditions.iter().any(|it| it.message == old.message);
        for old in self.conditions.iter_mut().filter(|old| !is_said(old)) {
            old.message.insert_str(0, "for the applied commit: ");
        }
        Self {
            retry_in: self.retry_in.into_iter().chain(new.retry_in).min(),
            differed: true,
            applied: self.applied || new.applied,
            movable: false,
            ..self.led_by(new.conditions)
        }
    }

    /// For a stack with interrupted creates. That they are all that is left goes without saying.
    pub(super) fn with_uncertain(mut self, advice: String) -> Self {
        self.conditions.retain(|it| it.code != CauseCode::OnlyUncertainLeft);
        self.led_by(vec![Condition::new(ConditionType::Blocked, &Cause::CreateInterrupted(advice))])
    }

    pub(super) fn led_by(mut self, mut first: Vec<Condition>) -> Self {
        self.differed |= !first.is_empty();
        self.conditions.retain(|own| !first.contains(own));
        first.append(&mut self.conditions);
        Self { conditions: first, ..self }
    }

    pub(super) fn after_an_apply(self) -> Self {
        Self { differed: true, applied: true, ..self }
    }

    pub(super) fn has_applied(&self) -> bool {
        self.applied
    }

    /// The calls of a replica that has lost the stack may still change these objects.
    pub(super) fn calls_running(addresses: Vec<String>) -> Self {
        let blocked = Self::unplanned(ConditionType::Blocked, Cause::ReplicaBusy(addresses));
        Self { retry_in: Some(Duration::from_secs(1)), ..blocked }
    }

    pub fn is_movable(&self) -> bool {
        self.movable && self.status() == StackStatus::InSync
    }

    pub fn awaited_producers(&self) -> Option<&Cause> {
        self.recheck.producers.as_ref()
    }

    /// The wait until something that it waits for is over.
    pub fn sooner(&self) -> Option<Duration> {
        let until = |time| Timestamp::now().duration_until(time).try_into().unwrap_or_default();
        self.retry_in.into_iter().chain(self.recheck.at.map(until)).min()
    }

    /// What a check would say that finds the stack as this one leaves it.
    pub(super) fn repeated(&self) -> Self {
        Self { differed: self.status() != StackStatus::InSync, applied: false, ..self.clone() }
    }

    pub fn turn(&self) -> WorkResult {
        let sooner = self.sooner();
        match self.status() {
            StackStatus::Failed if self.retry_in.is_none() => {
                WorkResult::Failed { checked: self.looked, sooner }
            }
            _ => WorkResult::Done(sooner),
        }
    }

    pub fn check(&self) -> Check<'_> {
        let result = match self.status() {
            StackStatus::Failed => CheckResult::Failed,
            StackStatus::Blocked if self.retry_in.is_some() => CheckResult::Failed,
            _ if self.differed => CheckResult::Differs,
            _ => CheckResult::InSync,
        };
        Check { conditions: &self.conditions, result, looked: self.looked }
    }
}
