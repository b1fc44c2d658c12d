//! One stack's loop: wait until it is due, take a turn, and check it quickly or in full.

mod check;
mod hints;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::decide::Target;
use super::driver::Abort;
use super::leases::RENEWAL_INTERVAL;
use super::quick::PlanCache;
use super::spec::{SettledSlot, StackSpec};
use super::tasks::alongside;
use super::timing::{Schedule, WorkResult};
use super::work_queue::{Lane, Priority};
use super::{Controller, producers};
use crate::runner::ReadLimits;
use crate::store::{Cause, Lease, StackStatus, StoreError};

/// The longest wait before another try when the database or the lease was not to be had.
pub const MAX_LEASE_RETRY_DELAY: Duration = Duration::from_secs(5);

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Worker {
    controller: Arc<Controller>,
    name: String,
    /// `None` while the stack has vanished.
    spec: watch::Receiver<Option<StackSpec>>,
    /// Holds at most one wake-up, so requests collapse.
    due: Arc<Notify>,
    hints: hints::Hints,
    shutdown: CancellationToken,
    /// The spec of the last reconciliation, if it came to an end.
    followed: Option<StackSpec>,
    /// The version of the spec of the last turn, however that went.
    seen: Option<u64>,
    settled: SettledSlot,
    /// Someone else holds the stack, so only a request or a free lease is news.
    is_standby: bool,
    /// Where its next routine check queues.
    lane: Lane,
    /// This worker's last lease, and since when nobody else has had the stack.
    tenure: Option<(Lease, Instant)>,
    plan_cache: Option<Box<PlanCache>>,
    /// The new inputs that the last reconciliation planned.
    planned: Option<Target>,
    /// When values that no plan minds last caused a full run.
    last_moves: Option<Instant>,
    was_cut_short: bool,
    /// Those that the last full run read under. `None` before the first.
    read_limits: Option<ReadLimits>,
    /// Why it waits for stacks that it depends on.
    awaited: Option<Cause>,
    /// Someone's request is answered only once that wait is over, or needs a person.
    owes_answer: bool,
    /// The last status that was logged.
    logged: Option<(StackStatus, Option<String>)>,
}

impl Worker {
    pub fn new(
        controller: &Arc<Controller>,
        name: &str,
        (spec, settled): (watch::Receiver<Option<StackSpec>>, SettledSlot),
        shutdown: CancellationToken,
    ) -> Self {
        let due = Arc::clone(controller.due.lock().entry(name.into()).or_default());
        let (controller, name) = (Arc::clone(controller), name.to_owned());
        Self {
            hints: hints::Hints::new(&controller, &name),
            controller,
            name,
            spec,
            due,
            shutdown,
            followed: None,
            seen: None,
            settled,
            is_standby: false,
            lane: Lane::Short,
            tenure: None,
            plan_cache: None,
            planned: None,
            last_moves: None,
            was_cut_short: false,
            read_limits: None,
            awaited: None,
            owes_answer: false,
            logged: None,
        }
    }

    pub async fn run(mut self) {
        let mut timing = Schedule::new(fastrand::f64());
        while let Some(interval) = self.interval().await {
            // Boxed, as is the work on other threads, so that a thousand idle workers stay small.
            let turn = match Box::pin(self.turn(&timing)).await {
                Ok(turn) => turn,
                Err(Abort::Stopped | Abort::NeedsFetch | Abort::Runner(_)) => {
                    WorkResult::Done(Some(RENEWAL_INTERVAL.min(self.patience())))
                }
                Err(Abort::Store(error @ StoreError::LeaseLost)) => {
                    tracing::info!("{error}");
                    WorkResult::Done(Some(self.patience()))
                }
                Err(Abort::Store(error)) => {
                    tracing::error!("{error}");
                    WorkResult::Done(Some(self.patience()))
                }
            };
            timing.after(turn, interval);
            self.wait(&mut timing).await;
        }
    }

    /// Until the next turn.
    async fn wait(&mut self, timing: &mut Schedule) {
        loop {
            tokio::select! {
                () = self.shutdown.cancelled() => return,
                () = timing.wait(&self.due, self.new_spec()) => return,
                () = self.controller.leases.until_free(&self.name), if self.is_standby => {
                    return timing.bring_forward();
                }
                () = self.follow_producers() => return,
                () = self.hints.wait() => {}
            }
            if let Err(error) = Box::pin(self.follow_hints()).await {
                tracing::warn!("cannot follow the events: {error}");
            }
        }
    }

    /// Makes the stack due once those that it waits for have moved on, wherever they run. Never returns.
    async fn follow_producers(&self) {
        if let (Some(awaited), Some(StackSpec { setup, stack, .. })) =
            (&self.awaited, &self.followed)
        {
            let (store, mut patience) = (&self.controller.store, MIN_POLL_INTERVAL);
            // The reason names only one of them, and another may have come to need a person.
            let has_moved_on = || async move {
                Ok::<_, StoreError>(
                    producers::unsettled(store, setup, stack).await?.as_ref() != Some(awaited)
                        || (self.owes_answer
                            && !producers::may_settle(store, setup, stack).await?),
                )
            };
            while !has_moved_on().await.unwrap_or(false) {
                tokio::time::sleep(patience).await;
                patience = MAX_LEASE_RETRY_DELAY.min(patience + patience / 2);
            }
            self.due.notify_one();
        }
        std::future::pending().await
    }

    /// The wait before another try for the lease.
    fn patience(&self) -> Duration {
        MAX_LEASE_RETRY_DELAY.min(self.controller.store.lease_time / 4)
    }

    /// Waits for a spec. `None` after a shutdown.
    async fn interval(&mut self) -> Option<Duration> {
        if self.spec.borrow().is_none() {
            (self.followed, self.seen, self.plan_cache) = (None, None, None);
        }
        let spec = self.shutdown.run_until_cancelled(self.spec.wait_for(Option::is_some));
        Some(spec.await?.ok()?.as_ref()?.stack.check_interval())
    }

    async fn turn(&mut self, timing: &Schedule) -> Result<WorkResult, Abort> {
        let controller = Arc::clone(&self.controller);
        let spec = self.spec.borrow_and_update().clone().ok_or(Abort::Stopped)?;
        let has_news = self.seen.replace(spec.version).is_some_and(|seen| seen != spec.version);
        let is_routine = !has_news && !timing.is_requested();
        let mut news = pin!(self.news());
        let (priority, due) = match &self.read_limits {
            _ if !is_routine => (Priority::Urgent, Instant::now()),
            None => (Priority::FirstCheck, timing.due_at()),
            Some(_) => (Priority::Routine, timing.due_at()),
        };
        let (read_limits, urgent) =
            (self.read_limits.clone().unwrap_or_default(), CancellationToken::new());
        let lane = if is_routine { self.lane } else { Lane::Short };
        let permit = tokio::select! {
            permit = controller.work_queue.admit(priority, due, &read_limits, lane) => permit,
            () = &mut news, if is_routine => return Ok(WorkResult::Recorded),
            () = self.shutdown.cancelled() => return Err(Abort::Stopped),
        };
        controller.metrics.queue_delay.observe(due.min(timing.due_at()).elapsed().as_secs_f64());

        let escalating = async {
            if is_routine {
                news.await;
            }
            urgent.cancel();
        };
        let stop = self.shutdown.child_token();
        let work = async {
            if is_routine && let Some(turn) = self.quick_check(spec, &urgent, &stop).await? {
                return Ok(turn);
            }
            // After a commit that changes nothing for the stack, a quick check will do.
            let may_skip = !timing.is_due() || self.plan_cache.is_some() && !timing.is_requested();
            self.reconcile(may_skip, &urgent, &stop).await
        };
        // Boxed, so that those in the queue do not each hold room for it.
        let (result, lane) =
            alongside(permit.spend(work, &urgent, &stop), escalating).boxed().await;
        self.lane = lane;
        result
    }

    /// Ends at a request or at a new spec, and leaves either to be acted on.
    fn news(&self) -> impl Future<Output = ()> + use<> {
        let (due, new_spec) = (Arc::clone(&self.due), self.new_spec());
        async move {
            tokio::select! {
                () = due.notified() => due.notify_one(),
                () = new_spec => {}
            }
        }
    }

    fn new_spec(&self) -> impl Future<Output = ()> + use<> {
        let (mut spec, seen, is_standby) = (self.spec.clone(), self.seen, self.is_standby);
        let is_new = move |spec: &Option<StackSpec>| match spec {
            Some(spec) => !is_standby && Some(spec.version) != seen,
            None => true,
        };
        async move { _ = spec.wait_for(is_new).await }
    }
}
