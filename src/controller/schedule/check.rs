//! What a worker does with its turn: a quick check, or a reconciliation under the stack's lease.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Worker;
use crate::controller::orders::Orders;
use crate::controller::pace::Turn;
use crate::controller::producers;
use crate::controller::quick::{Glance, Quick, Surprise};
use crate::controller::reconcile::{self, Ending, Finding, Halt, Job};
use crate::controller::tasks::{alongside, on_own_thread};
use crate::store::{Lease, StoreError};

/// How long a quick check may hold up news for its own stack.
const LAST_WORDS: Duration = Duration::from_secs(3);

impl Worker {
    /// Makes a quick check, if there is a precedent for one. `None` calls for a full run.
    pub(super) async fn glance(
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
        };
        let checking = async move { (Box::pin(quick.run(&mut precedent)).await, precedent) };
        let checked = alongside(on_own_thread(checking), cutting_short).await;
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
    pub(super) async fn reconcile(
        &mut self,
        may_skip: bool,
        hurry: &CancellationToken,
    ) -> Result<Turn, Halt> {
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
        let unbroken = self.tenure.take().filter(|(last, _)| lease.directly_follows(last));
        let held_since = unbroken.map_or_else(Instant::now, |(_, since)| since);
        self.tenure = Some((lease.clone(), held_since));
        if claim.check_requested {
            hurry.cancel();
            stop.run_until_cancelled(self.fetch()).await.ok_or(Halt::Stopped)?;
        }
        let orders = loop {
            let orders = self.orders.borrow_and_update().clone().ok_or(Halt::Stopped)?;
            if !orders.may_predate(claim.commit_id.as_deref(), held_since) {
                break orders;
            }
            stop.run_until_cancelled(self.fetch()).await.ok_or(Halt::Stopped)?;
        };
        self.seen = Some(orders.clone());

        let unanswered = Some(claim.requested).filter(|requested| *requested > claim.answered);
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
        // Whoever waits for this stack also waits for its turn after those that it depends on.
        self.owes_answer = unanswered.is_some()
            && finding.awaited_producers().is_some()
            && producers::may_settle(&controller.store, &orders.setup, &orders.stack).await?;
        if let Some(requested) = unanswered.filter(|_| !self.owes_answer) {
            lease.answer_requests(requested, finding.status).await?;
        }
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
    use crate::store::{Basis, NewRun, RunStatus, StackStatus, TestDatabase, Trigger};

    #[tokio::test(flavor = "multi_thread")]
    async fn a_panic_fails_the_run_of_its_own_stack_and_no_other() {
        let (_database, store) = TestDatabase::with_stacks(&["app", "other"]).await;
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
