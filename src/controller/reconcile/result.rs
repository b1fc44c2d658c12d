//! What a reconciliation has to say of its stack.

use std::time::Duration;

use jiff::Timestamp;

use crate::controller::policy::some_of;
use crate::controller::timing::WorkResult;
use crate::store::{Check, CheckResult, StackStatus};

#[derive(Clone)]
pub struct ReconcileResult {
    pub status: StackStatus,
    pub reason: Option<String>,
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
    pub producers: Option<String>,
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
            status: StackStatus::InSync,
            reason: None,
            retry_in: None,
            recheck: Recheck::default(),
            looked: true,
            applied: false,
            movable: false,
            differed,
        }
    }

    pub(super) fn differs(status: StackStatus, reason: String) -> Self {
        Self { status, reason: Some(reason), ..Self::in_sync(true) }
    }

    pub(super) fn failed_apply(reason: String, retry_in: Duration) -> Self {
        Self { retry_in: Some(retry_in), ..Self::differs(StackStatus::Failed, reason) }
    }

    pub(super) fn failed_plan(reason: String) -> Self {
        Self { looked: false, ..Self::differs(StackStatus::Failed, reason) }
    }

    pub(super) fn blocked(reason: String) -> Self {
        Self { status: StackStatus::Blocked, ..Self::failed_plan(reason) }
    }

    /// Joins this result, of the baseline, to that of new inputs which were not applied.
    pub(super) fn beside(self, new: Self) -> Self {
        use StackStatus::{AwaitingApproval, Blocked, Drifted, Failed};
        let either = |status: &StackStatus| [self.status, new.status].contains(status);
        let status = [Failed, AwaitingApproval, Blocked, Drifted].into_iter().find(either);
        let reason = match (new.reason, self.reason) {
            (Some(new), Some(old)) if new != old => {
                Some(format!("{new}; for the applied commit: {old}"))
            }
            (new, old) => new.or(old),
        };
        Self {
            status: status.unwrap_or(new.status),
            reason,
            retry_in: self.retry_in.into_iter().chain(new.retry_in).min(),
            recheck: self.recheck,
            looked: self.looked,
            differed: true,
            applied: self.applied || new.applied,
            movable: false,
        }
    }

    /// For a stack with held objects. A plan that waits or cannot be made still says so.
    pub(super) fn holding(self, advice: String) -> Self {
        let status = match (self.status, self.retry_in) {
            (StackStatus::AwaitingApproval, _) | (StackStatus::Failed, None) => self.status,
            _ => StackStatus::Blocked,
        };
        self.led_by(status, advice)
    }

    /// For a stack with a request that waits. Of `status` and its own, the more urgent stays.
    pub(super) fn requested(self, status: StackStatus, reason: String) -> Self {
        let status = match (self.status, status) {
            (StackStatus::Failed, _) => self.status,
            (StackStatus::InSync, _) | (_, StackStatus::AwaitingApproval) => status,
            _ => self.status,
        };
        self.led_by(status, reason)
    }

    fn led_by(self, status: StackStatus, reason: String) -> Self {
        let reason = Some(self.reason.iter().fold(reason, |all, own| all + "\nBesides, " + own));
        Self { status, reason, differed: true, ..self }
    }

    pub(super) fn after_an_apply(self) -> Self {
        Self { differed: true, applied: true, ..self }
    }

    pub(super) fn has_applied(&self) -> bool {
        self.applied
    }

    /// The calls of a replica that has lost the stack may still change these objects.
    pub(super) fn calls_running(addresses: &[String]) -> Self {
        let reason = format!("another replica may still be working on {}", some_of(addresses));
        Self { retry_in: Some(Duration::from_secs(1)), ..Self::blocked(reason) }
    }

    pub fn is_movable(&self) -> bool {
        self.movable && self.status == StackStatus::InSync
    }

    pub fn awaited_producers(&self) -> Option<&str> {
        self.recheck.producers.as_deref()
    }

    /// The wait until something that it waits for is over.
    pub fn sooner(&self) -> Option<Duration> {
        let until = |time| Timestamp::now().duration_until(time).try_into().unwrap_or_default();
        self.retry_in.into_iter().chain(self.recheck.at.map(until)).min()
    }

    /// What a check would say that finds the stack as this one leaves it.
    pub(super) fn repeated(&self) -> Self {
        Self { differed: self.status != StackStatus::InSync, applied: false, ..self.clone() }
    }

    pub fn turn(&self) -> WorkResult {
        let sooner = self.sooner();
        match self.status {
            StackStatus::Failed if self.retry_in.is_none() => {
                WorkResult::Failed { checked: self.looked, sooner }
            }
            _ => WorkResult::Done(sooner),
        }
    }

    pub fn check(&self) -> Check<'_> {
        let result = match self.status {
            StackStatus::Failed => CheckResult::Failed,
            StackStatus::Blocked if self.retry_in.is_some() => CheckResult::Failed,
            _ if self.differed => CheckResult::Differs,
            _ => CheckResult::InSync,
        };
        Check { status: self.status, reason: self.reason.as_deref(), result, looked: self.looked }
    }
}
