//! One stack's loop: wait until it is due, take a turn, and check it quickly or in full.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::leases::RENEWAL_INTERVAL;
use super::pace::{Pace, Turn};
use super::quick::{Glance, Precedent, Quick, Surprise};
use super::reconcile::{self, Ending, Finding, Halt, Job};
use super::repository::{Source, Tip};
use super::setup::Setup;
use super::turns::{Ticket, Turns};
use super::{Controller, producers};
use crate::provider::pool::ReadLimit;
use crate::settings::Stack;
use crate::store::{Lease, StackStatus, StoreError};

/// The longest wait before another try when the database or the lease was not to be had.
pub const TROUBLE_WAIT: Duration = Duration::from_secs(5);

/// How long a quick check may hold up news for its own stack.
const LAST_WORDS: Duration = Duration::from_secs(3);
const LONGEST_ABSENCE: Duration = Duration::from_secs(5);
const SHORTEST_POLL: Duration = Duration::from_millis(100);

/// What a stack is to be true to.
#[derive(Clone)]
pub struct Orders {
    /// A new one alone does not make the stack due.
    pub setup: Arc<Setup>,
    pub stack: Arc<Stack>,
    pub source: Arc<Source>,
    pub tip: Tip,
}

impl PartialEq for Orders {
    fn eq(&self, other: &Self) -> bool {
        self.stack == other.stack
            && Arc::ptr_eq(&self.source, &other.source)
            && self.tip == other.tip
    }
}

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
    precedent: Option<Box<Precedent>>,
    /// When values that no plan minds last caused a full run.
    last_moves: Option<Instant>,
    was_cut_short: bool,
    /// Those that the last full run read under. `None` before the first.
    read_limits: Option<Vec<Arc<ReadLimit>>>,
    /// Why it waits for stacks that it depends on.
    awaited: Option<String>,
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
            precedent: None,
            last_moves: None,
            was_cut_short: false,
            read_limits: None,
            awaited: None,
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
            let mut patience = SHORTEST_POLL;
            while producers::unsettled(&self.controller.store, setup, stack)
                .await
                .map_or(true, |reason| reason.as_ref() == Some(awaited))
            {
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
                return holding(place, turns.urgent()).await;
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
            std::future::pending().await
        };
        let work = async {
            if is_routine && let Some(turn) = self.glance(orders, &hurry).await? {
                return Ok(turn);
            }
            // After a commit that changes nothing for the stack, a quick check will do.
            let may_skip = !pace.is_due() || self.precedent.is_some() && !pace.is_requested();
            self.reconcile(may_skip, &hurry).await
        };
        tokio::select! {
            biased;
            never = hurrying => never,
            ended = holding(place, ticket.spend(work, &hurry)) => ended,
        }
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

    /// Makes a quick check, if there is a precedent for one. `None` calls for a full run.
    async fn glance(
        &mut self,
        orders: Orders,
        hurry: &CancellationToken,
    ) -> Result<Option<Turn>, Halt> {
        let controller = Arc::clone(&self.controller);
        let standing = self.precedent.take().filter(|it| it.stands(&controller, &orders));
        let Some(mut precedent) = standing else { return Ok(None) };
        let stop = self.shutdown.child_token();
        let quick = Quick {
            controller: Arc::clone(&controller),
            orders,
            last_moves: self.last_moves,
            hurry: hurry.clone(),
            stop: stop.clone(),
        };
        // Never twice in a row, or frequent commits would keep a slow check from ever ending.
        let may_cut = !std::mem::take(&mut self.was_cut_short);
        let cutting_short = async {
            if may_cut {
                hurry.cancelled().await;
                tokio::time::sleep(LAST_WORDS).await;
                stop.cancel();
            }
            std::future::pending().await
        };
        let checking = async move { (Box::pin(quick.run(&mut precedent)).await, precedent) };
        let checked = tokio::select! {
            checked = on_own_thread(checking) => checked,
            never = cutting_short => never,
        };
        if self.shutdown.is_cancelled() {
            return Err(Halt::Stopped);
        }
        let Ok((glance, precedent)) = checked.inspect_err(|panic| tracing::error!("{panic}"))
        else {
            return Ok(None);
        };
        let Some(glance) = glance? else {
            (self.precedent, self.was_cut_short) = (Some(precedent), true);
            return Ok(Some(Turn::Recorded));
        };
        controller.metrics.quick_checks.with_label_values(&[glance.label()]).inc();
        match glance {
            Glance::Same => {}
            Glance::Throttled => tracing::warn!("an API is throttling, so this check is left out"),
            Glance::Closer(surprise) => {
                tracing::debug!(?surprise, "looking closer");
                if surprise == Surprise::Moves {
                    self.last_moves = Some(Instant::now());
                } else {
                    hurry.cancel();
                }
                return Ok(None);
            }
        }
        Ok(Some(Turn::Done(self.precedent.insert(precedent).sooner())))
    }

    /// With `may_skip`, a commit that leaves the stack's inputs alone is only recorded.
    async fn reconcile(&mut self, may_skip: bool, hurry: &CancellationToken) -> Result<Turn, Halt> {
        let controller = Arc::clone(&self.controller);
        if !may_skip {
            // This run answers what was asked while it queued.
            self.due.notified().now_or_never();
        }
        let (followed, precedent) = (self.followed.take(), self.precedent.take());
        let Some((lease, claim)) =
            controller.store.acquire(&self.name, &controller.leases.holder).await?
        else {
            tracing::debug!("another daemon or a client holds the stack");
            self.orders.mark_unchanged();
            self.read_limits = None;
            return Ok(Turn::Done(Some(self.patience())));
        };
        let stop = self.shutdown.child_token();
        controller.leases.guard(lease.stack, stop.clone());
        if claim.check_requested {
            hurry.cancel();
            stop.run_until_cancelled(self.fetch()).await.ok_or(Halt::Stopped)?;
        }
        let orders = self.orders.borrow_and_update().clone().ok_or(Halt::Stopped)?;
        self.seen = Some(orders.clone());

        let job = Job {
            controller: Arc::clone(&controller),
            setup: Arc::clone(&orders.setup),
            stack: Arc::clone(&orders.stack),
            lease: lease.clone(),
            only_pushed: may_skip
                && !claim.check_requested
                && followed.is_some_and(|old| old.stack == orders.stack && old.tip.is_ok()),
            claim,
            tip: orders.tip.clone(),
            hurry: hurry.clone(),
            stop,
        };
        let Some(Ending { finding, precedent, read_limits }) =
            isolated(&lease, async move { Box::pin(job.run()).await }).await?
        else {
            self.precedent = precedent.map(|old| old.under(lease));
            self.followed = Some(orders);
            return Ok(Turn::Recorded);
        };
        self.read_limits = Some(read_limits);
        self.finish(&lease, &finding).await?;
        if finding.is_movable() && controller.leases.shed() {
            tracing::info!("leaving the stack to another replica");
            lease.give_up().await?;
            return Ok(Turn::Done(Some(self.patience())));
        }
        (self.followed, self.precedent) = (Some(orders), precedent);
        Ok(finding.turn())
    }

    /// Waits until the orders hold what a new fetch gives.
    async fn fetch(&mut self) {
        let Some(Orders { source, .. }) = self.orders.borrow().clone() else { return };
        // A source that a reload has replaced fetches no more.
        let is_replaced = |orders: &Orders| !Arc::ptr_eq(&orders.source, &source);
        tokio::select! {
            () = source.refresh() => {}
            _ = self.orders.wait_for(|orders| orders.as_ref().is_none_or(is_replaced)) => return,
        }
        let mut tip = source.tip();
        loop {
            let newest = tip.borrow_and_update().clone();
            let is_current =
                |orders: &Orders| Some(&orders.tip) == newest.as_ref() || is_replaced(orders);
            tokio::select! {
                _ = self.orders.wait_for(|orders| orders.as_ref().is_none_or(is_current)) => return,
                _ = tip.changed() => {}
            }
        }
    }

    async fn finish(&mut self, lease: &Lease, finding: &Finding) -> Result<(), StoreError> {
        lease.finish_check(&finding.check()).await?;
        self.awaited = finding.awaited_producers().map(str::to_owned);
        let status = Some((finding.status, finding.reason.clone()));
        if self.logged != status {
            let reason = finding.reason.as_deref();
            tracing::info!(status = %finding.status, reason, "the status has changed");
            self.logged = status;
        }
        Ok(())
    }
}

/// A turn that comes up for `place` meanwhile is lost to others, so that is not kept for long.
async fn holding<T>(place: &mut Option<impl Sized>, work: impl Future<Output = T>) -> T {
    let giving_up = async {
        tokio::time::sleep(LONGEST_ABSENCE).await;
        *place = None;
        std::future::pending().await
    };
    tokio::select! {
        done = work => done,
        never = giving_up => never,
    }
}

/// There, checking out and evaluating hold up neither the API nor the leases.
async fn on_own_thread<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> Result<T, JoinError> {
    let (runtime, span) = (Handle::current(), Span::current());
    spawn_blocking(move || runtime.block_on(work.instrument(span))).await
}

/// A panic fails only this reconciliation.
async fn isolated(
    lease: &Lease,
    work: impl Future<Output = Result<Option<Ending>, Halt>> + Send + 'static,
) -> Result<Option<Ending>, Halt> {
    match on_own_thread(work).await {
        Ok(ending) => ending,
        Err(panic) => Ok(Some(reconcile::after_panic(lease, &panic).await?.into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{
        Basis, Cipher, DataDir, Member, NewRun, PrivatePostgres, RunStatus, Store, Trigger,
    };

    #[tokio::test(flavor = "multi_thread")]
    async fn a_panic_fails_the_run_of_its_own_stack_and_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let postgres =
            PrivatePostgres::start(&DataDir::open(folder.path()).unwrap()).await.unwrap();
        let store = Store::open(postgres.connect_options(), Cipher::new([1; 32])).await.unwrap();
        let members =
            ["app", "other"].map(|name| Member { name: name.into(), ..Member::default() });
        store.register(&members).await.unwrap();
        let begin = async |name| {
            let (lease, _) = store.acquire(name, "me").await.unwrap().unwrap();
            let run = NewRun {
                basis: Basis::NewInputs,
                trigger: Trigger::Commit,
                commit: None,
                inputs_digest: None,
            };
            (lease.open_run(&run).await.unwrap(), lease)
        };
        let ((run, lease), (other_run, _other_lease)) = (begin("app").await, begin("other").await);

        let Ok(Some(Ending { finding, .. })) = isolated(&lease, async { panic!("a bug") }).await
        else {
            panic!("a panic must give a finding");
        };
        assert_eq!(finding.status, StackStatus::Failed);
        assert!(finding.reason.as_ref().unwrap().contains("aplomb has a bug"));
        lease.finish_check(&finding.check()).await.unwrap();
        assert_eq!(store.run(run).await.unwrap().unwrap().status, RunStatus::Failed);
        assert_eq!(store.run(other_run).await.unwrap().unwrap().status, RunStatus::Planning);
        assert!(matches!(isolated(&lease, async { Ok(None) }).await, Ok(None)));
    }
}
