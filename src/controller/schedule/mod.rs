//! One stack's loop: wait until it is due, take a turn, and check it quickly or in full.

mod check;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, join};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::leases::RENEWAL_INTERVAL;
use super::orders::Orders;
use super::pace::{Pace, Turn};
use super::quick::Precedent;
use super::reconcile::Halt;
use super::tasks::alongside;
use super::turns::{Ticket, Turns};
use super::{Controller, producers};
use crate::provider::pool::ReadLimit;
use crate::store::{Lease, StackStatus, StoreError};

/// The longest wait before another try when the database or the lease was not to be had.
pub const TROUBLE_WAIT: Duration = Duration::from_secs(5);

const MAX_ABSENCE: Duration = Duration::from_secs(5);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Worker {
    controller: Arc<Controller>,
    name: String,
    /// `None` while the stack has vanished.
    orders: watch::Receiver<Option<Orders>>,
    /// Holds at most one wake-up, so requests collapse.
    due: Arc<Notify>,
    shutdown: CancellationToken,
    /// The orders of the last reconciliation, if it came to an end.
    followed: Option<Orders>,
    /// The orders of the last turn, however that went.
    seen: Option<Orders>,
    /// Its last lease, and since when nobody else has had the stack.
    tenure: Option<(Lease, Instant)>,
    precedent: Option<Box<Precedent>>,
    /// When values that no plan minds last caused a full run.
    last_moves: Option<Instant>,
    was_cut_short: bool,
    /// Those that the last full run read under. `None` before the first.
    read_limits: Option<Vec<Arc<ReadLimit>>>,
    /// Why it waits for stacks that it depends on.
    awaited: Option<String>,
    /// Someone's request is answered only once that wait is over, or needs a person.
    owes_answer: bool,
    /// The last status that was logged.
    logged: Option<(StackStatus, Option<String>)>,
}

impl Worker {
    pub fn new(
        controller: &Arc<Controller>,
        name: &str,
        orders: watch::Receiver<Option<Orders>>,
        shutdown: CancellationToken,
    ) -> Self {
        let due = Arc::clone(controller.due.lock().entry(name.into()).or_default());
        let (controller, name) = (Arc::clone(controller), name.to_owned());
        Self {
            controller,
            name,
            orders,
            due,
            shutdown,
            followed: None,
            seen: None,
            tenure: None,
            precedent: None,
            last_moves: None,
            was_cut_short: false,
            read_limits: None,
            awaited: None,
            owes_answer: false,
            logged: None,
        }
    }

    pub async fn run(mut self) {
        let mut pace = Pace::new(fastrand::f64());
        let (controller, mut place) = (Arc::clone(&self.controller), None);
        while let Some(interval) = self.interval().await {
            // Boxed, as is the work on other threads, so that a thousand idle workers stay small.
            let turn = match Box::pin(self.turn(&pace, &controller.turns, &mut place)).await {
                Ok(turn) => turn,
                Err(Halt::Stopped) => Turn::Done(Some(RENEWAL_INTERVAL.min(self.patience()))),
                Err(Halt::Store(error @ StoreError::LeaseLost)) => {
                    tracing::info!("{error}");
                    Turn::Done(Some(self.patience()))
                }
                Err(Halt::Store(error)) => {
                    tracing::error!("{error}");
                    Turn::Done(Some(self.patience()))
                }
            };
            if !matches!(turn, Turn::Recorded) || self.orders.borrow().is_none() {
                place = None;
            }
            pace.after(turn, interval);
            let mut orders = self.orders.clone();
            tokio::select! {
                () = self.shutdown.cancelled() => {}
                () = pace.wait(&self.due, orders.changed()) => {}
                () = self.follow_producers() => {}
            }
        }
    }

    /// Makes the stack due once those that it waits for have moved on, wherever they run. Never returns.
    async fn follow_producers(&self) {
        if let (Some(awaited), Some(Orders { setup, stack, .. })) = (&self.awaited, &self.followed)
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
                patience = TROUBLE_WAIT.min(patience + patience / 2);
            }
            self.due.notify_one();
        }
        std::future::pending().await
    }

    /// The wait before another try for the lease.
    fn patience(&self) -> Duration {
        TROUBLE_WAIT.min(self.controller.store.lease_time / 4)
    }

    /// Waits for orders. `None` after a shutdown.
    async fn interval(&mut self) -> Option<Duration> {
        if self.orders.borrow().is_none() {
            (self.followed, self.seen, self.precedent) = (None, None, None);
        }
        let orders = self.shutdown.run_until_cancelled(self.orders.wait_for(Option::is_some));
        Some(orders.await?.ok()?.as_ref()?.stack.check_interval())
    }

    /// `place` is that in the routine queue. It outlasts the recording of a commit, or else a busy
    /// repository could keep a stack at the queue's end for good.
    async fn turn<'a>(
        &mut self,
        pace: &Pace,
        turns: &'a Turns,
        place: &mut Option<BoxFuture<'a, Ticket<'a>>>,
    ) -> Result<Turn, Halt> {
        let controller = Arc::clone(&self.controller);
        let orders = self.orders.borrow_and_update().clone().ok_or(Halt::Stopped)?;
        let has_news = self.seen.replace(orders.clone()).is_some_and(|seen| seen != orders);
        let is_routine = !has_news && !pace.is_requested();
        let mut news = pin!(self.news());
        let (queued, hurry) = (Instant::now(), CancellationToken::new());
        let ticket = async {
            if !is_routine {
                return alongside(turns.urgent(), giving_up(place)).await;
            }
            let ticket = place
                .get_or_insert_with(|| Box::pin(turns.routine(self.read_limits.clone())))
                .await;
            *place = None;
            ticket
        };
        let ticket = tokio::select! {
            ticket = ticket => ticket,
            () = &mut news, if is_routine => return Ok(Turn::Recorded),
            () = self.shutdown.cancelled() => return Err(Halt::Stopped),
        };
        controller.metrics.queue_delay.observe(queued.elapsed().max(pace.overdue()).as_secs_f64());

        let hurrying = async {
            if is_routine {
                news.await;
            }
            hurry.cancel();
        };
        let work = async {
            if is_routine && let Some(turn) = self.glance(orders, &hurry).await? {
                return Ok(turn);
            }
            // After a commit that changes nothing for the stack, a quick check will do.
            let may_skip = !pace.is_due() || self.precedent.is_some() && !pace.is_requested();
            self.reconcile(may_skip, &hurry).await
        };
        // Boxed, so that those in the queue do not each hold room for it.
        alongside(ticket.spend(work, &hurry), join(hurrying, giving_up(place))).boxed().await
    }

    /// Ends at a request or at new orders, and leaves either to be acted on.
    fn news(&self) -> impl Future<Output = ()> + use<> {
        let (due, mut orders) = (Arc::clone(&self.due), self.orders.clone());
        async move {
            tokio::select! {
                () = due.notified() => due.notify_one(),
                _ = orders.changed() => {}
            }
        }
    }
}

/// A turn that comes up for `place` meanwhile is lost to others, so that is not kept for long.
async fn giving_up(place: &mut Option<impl Sized>) {
    tokio::time::sleep(MAX_ABSENCE).await;
    *place = None;
}
