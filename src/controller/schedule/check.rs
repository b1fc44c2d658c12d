//! What a worker does with its turn: a quick check, or a reconciliation under the stack's lease.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Worker;
use crate::controller::decide::{Ending, ReconcileResult, Wakeup};
use crate::controller::driver::Abort;
use crate::controller::inputs::InputFingerprint;
use crate::controller::planner::Planner;
use crate::controller::producers;
use crate::controller::reconcile::{self, Job, Reconciled};
use crate::controller::spec::{Settled, StackSpec};
use crate::controller::tasks::{alongside, on_own_thread};
use crate::controller::timing::WorkResult;
use crate::runner::{CacheMiss, QuickCheckResult, Signals};
use crate::store::{self, Check, FolderNames, Lease, StackStatus, StoreError, derive_reason};

/// Attributes that no plan would change, such as counters, may move all the time. This limits the
/// full runs that they cause within one `full_check_interval`.
const MOVES_PER_FULL_CHECK: u32 = 10;
/// How long a quick check may hold up news for its own stack.
const QUICK_CHECK_GRACE: Duration = Duration::from_secs(3);

impl Worker {
    /// Makes a quick check, if there is a plan cache for one. `None` calls for a full run.
    pub(super) async fn quick_check(
        &mut self,
        spec: StackSpec,
        urgent: &CancellationToken,
        stop: &CancellationToken,
    ) -> Result<Option<WorkResult>, Abort> {
        let controller = Arc::clone(&self.controller);
        let valid = self.plan_cache.take().filter(|it| it.is_valid(&controller, &spec));
        let Some(mut plan_cache) = valid else { return Ok(None) };
        let stop = stop.child_token();
        let signals = Signals { urgent: urgent.clone(), stop: stop.clone(), tip: None };
        let between_moves = spec.stack.full_check_interval() / MOVES_PER_FULL_CHECK;
        let minds_moves = self.last_moves.is_none_or(|last| last.elapsed() >= between_moves);
        // Never twice in a row, or frequent commits would keep a slow check from ever ending.
        let may_cut = !std::mem::take(&mut self.was_cut_short);
        let cutting_short = async {
            if may_cut {
                urgent.cancelled().await;
                tokio::time::sleep(QUICK_CHECK_GRACE).await;
                stop.cancel();
            }
        };
        let own = Arc::clone(&controller);
        let checking = async move {
            (Box::pin(plan_cache.check(&own, &spec, minds_moves, &signals)).await, plan_cache)
        };
        let checked = alongside(on_own_thread(checking), cutting_short).await;
        if self.shutdown.is_cancelled() {
            return Err(Abort::Stopped);
        }
        let Ok((result, plan_cache)) = checked.inspect_err(|panic| tracing::error!("{panic}"))
        else {
            return Ok(None);
        };
        let Some(result) = result? else {
            (self.plan_cache, self.was_cut_short) = (Some(plan_cache), true);
            return Ok(Some(WorkResult::Recorded));
        };
        controller.metrics.count_quick_check(result);
        match result {
            QuickCheckResult::Same => {}
            QuickCheckResult::Throttled => {
                tracing::warn!("an API is throttling, so this check is left out")
            }
            QuickCheckResult::Miss(miss) => {
                tracing::debug!(?miss, "looking closer");
                if miss == CacheMiss::Moves {
                    self.last_moves = Some(Instant::now());
                } else {
                    urgent.cancel();
                }
                return Ok(None);
            }
        }
        Ok(Some(WorkResult::Done(self.plan_cache.insert(plan_cache).expires_in())))
    }

    /// With `may_skip`, a commit that leaves the stack's inputs alone is only recorded.
    pub(super) async fn reconcile(
        &mut self,
        may_skip: bool,
        urgent: &CancellationToken,
        stop: &CancellationToken,
    ) -> Result<WorkResult, Abort> {
        let controller = Arc::clone(&self.controller);
        if !may_skip {
            // This run answers what was asked while it queued.
            self.due.notified().now_or_never();
        }
        let began = Instant::now();
        *self.settled.lock() = None;
        let followed = self.followed.take();
        let old_cache = Arc::new(Mutex::new(self.plan_cache.take()));
        let Some((lease, claim)) =
            controller.store.acquire(&self.name, &controller.leases.holder).await?
        else {
            tracing::debug!("another daemon or a client holds the stack");
            (self.is_standby, self.seen, self.read_limits) = (true, None, None);
            return Ok(WorkResult::Done(None));
        };
        self.is_standby = false;
        controller.leases.end_standby(&self.name);
        let stop = stop.child_token();
        let _guard = controller.leases.guard(lease.stack, stop.clone());
        let unbroken = self.tenure.take().filter(|(last, _)| lease.directly_follows(last));
        let held_since = unbroken.map_or_else(Instant::now, |(_, since)| since);
        self.tenure = Some((lease.clone(), held_since));
        if claim.check_requested {
            urgent.cancel();
        }
        let unanswered = Some(claim.requested).filter(|requested| *requested > claim.answered);
        let mut must_fetch = claim.check_requested;
        let planned_before = self.planned.take().filter(|_| !urgent.is_cancelled());
        let (spec, Reconciled { ending, plan_cache: new_cache, read_limits, planned }) = loop {
            let spec = self.spec.borrow_and_update().clone().ok_or(Abort::Stopped)?;
            self.seen = Some(spec.version);
            let StackSpec { setup, stack, source, tip, .. } = spec.clone();
            let is_as_before = |old: &StackSpec| old.stack == stack && old.tip.is_ok();
            let wakeup = Wakeup {
                pull_request: None,
                only_pushed: may_skip
                    && !claim.check_requested
                    && followed.as_ref().is_some_and(is_as_before),
                must_fetch,
                owes_answer: unanswered.is_some(),
                skips_backoff: claim.retry_requested,
                tip: tip.as_ref().ok().map(|commit| commit.id.clone()),
                has_fetched_since_takeover: source.has_fetched_since(held_since, &tip),
            };
            let (newest, tips) = watch::channel(wakeup.tip.clone().unwrap_or_default());
            let signals = Signals { urgent: urgent.clone(), stop: stop.clone(), tip: Some(tips) };
            let FolderNames { folder, checkout } = match claim.folder_names() {
                Some(names) => names,
                None => store::folders::assign(&lease, &setup.usual_folder_names(&stack)).await?,
            };
            let (controller, folder) =
                (Arc::clone(&controller), setup.settings.working_folder(&folder, &checkout));
            let planner = Planner {
                controller,
                setup,
                stack,
                signals,
                folder,
                shown_root: None,
                preview_home: None,
            };
            let (claim, planned_before) = (claim.clone(), planned_before.clone());
            let (own_lease, old_cache) = (lease.clone(), Arc::clone(&old_cache));
            let job =
                Job { planner, lease: own_lease, claim, tip, wakeup, planned_before, old_cache };
            let running = isolated(&lease, async move { Box::pin(job.run()).await });
            match alongside(running, pass_on_tips(self.spec.clone(), newest)).await {
                Err(Abort::NeedsFetch) => must_fetch = false,
                reconciled => break (spec, reconciled?),
            }
            stop.run_until_cancelled(self.fetch()).await.ok_or(Abort::Stopped)?;
        };
        let result = match ending {
            Ending::Checked(result) => result,
            Ending::CommitRecorded => {
                self.settle(&lease, &spec).await?;
                self.planned = planned_before;
                (self.followed, self.plan_cache) = (Some(spec), old_cache.lock().take());
                self.plan_cache.iter_mut().for_each(|cache| cache.lease = lease.clone());
                return Ok(WorkResult::Recorded);
            }
            Ending::Skipped(wait) => return Ok(WorkResult::Done(Some(wait))),
            Ending::Again | Ending::Previewed(_) => {
                self.due.notify_one();
                return Err(Abort::Stopped);
            }
        };
        (self.read_limits, self.planned) = (Some(read_limits), planned);
        let check = result.check(spec.stack.check_interval(), began.elapsed());
        self.finish(&lease, &result, &Check { has_failed_fetch: spec.tip.is_err(), ..check })
            .await?;
        // Whoever waits for this stack also waits for its turn after those that it depends on.
        self.owes_answer = unanswered.is_some()
            && result.awaited_producers.is_some()
            && producers::may_settle(&controller.store, &spec.setup, &spec.stack).await?;
        if let Some(requested) = unanswered.filter(|_| !self.owes_answer) {
            store::requests::answer_requests(&lease, requested, result.status()).await?;
        }
        if result.is_movable && controller.leases.shed() {
            tracing::info!("leaving the stack to another replica");
            lease.give_up().await?;
            return Ok(WorkResult::Done(Some(self.patience())));
        }
        if result.looked && result.status() != StackStatus::Failed {
            self.settle(&lease, &spec).await?;
        }
        (self.followed, self.plan_cache) = (Some(spec), new_cache);
        let sooner = result.expires_in(Timestamp::now());
        Ok(match result.needs_backoff() {
            true => WorkResult::Failed { checked: result.looked, sooner },
            false => WorkResult::Done(sooner),
        })
    }

    /// Lets the fleet record the commits that leave the stack alone.
    async fn settle(&self, lease: &Lease, spec: &StackSpec) -> Result<(), StoreError> {
        let fingerprint =
            store::memos::load::<InputFingerprint>(lease.store(), lease.stack).await?;
        let current =
            fingerprint.filter(|it| spec.tip.as_ref().is_ok_and(|tip| tip.id == it.latest));
        *self.settled.lock() = current.map(|it| Settled {
            version: spec.version,
            lease: lease.clone(),
            input_paths: it.input_paths,
        });
        Ok(())
    }

    /// Waits until the spec has what a new fetch gives.
    async fn fetch(&mut self) {
        let Some(StackSpec { source, .. }) = self.spec.borrow().clone() else { return };
        // A source that a reload has replaced fetches no more.
        let is_replaced = |spec: &StackSpec| !Arc::ptr_eq(&spec.source, &source);
        tokio::select! {
            () = source.refresh() => {}
            _ = self.spec.wait_for(|spec| spec.as_ref().is_none_or(is_replaced)) => return,
        }
        let mut tip = source.tip();
        loop {
            let newest = tip.borrow_and_update().clone();
            let is_current =
                |spec: &StackSpec| Some(&spec.tip) == newest.as_ref() || is_replaced(spec);
            tokio::select! {
                _ = self.spec.wait_for(|spec| spec.as_ref().is_none_or(is_current)) => return,
                _ = tip.changed() => {}
            }
        }
    }

    async fn finish(
        &mut self,
        lease: &Lease,
        result: &ReconcileResult,
        check: &Check<'_>,
    ) -> Result<(), StoreError> {
        store::stacks::finish_check(lease, check).await?;
        if let Some(stack) = self.hints.kept_in.take() {
            store::hints::forget_taken(lease.store(), stack).await?;
        }
        self.awaited.clone_from(&result.awaited_producers);
        let reason = derive_reason(&result.conditions);
        let status = Some((result.status(), reason.clone()));
        if self.logged != status {
            tracing::info!(status = %result.status(), reason, "the status has changed");
            self.logged = status;
        }
        Ok(())
    }
}

async fn pass_on_tips(
    mut specs: watch::Receiver<Option<StackSpec>>,
    newest: watch::Sender<String>,
) {
    while specs.changed().await.is_ok() {
        if let Some(StackSpec { tip: Ok(commit), .. }) = &*specs.borrow() {
            newest.send_replace(commit.id.clone());
        }
    }
}

/// A panic fails only this reconciliation.
async fn isolated(
    lease: &Lease,
    work: impl Future<Output = Result<Reconciled, Abort>> + Send + 'static,
) -> Result<Reconciled, Abort> {
    match on_own_thread(work).await {
        Ok(ending) => ending,
        Err(panic) => Ok(reconcile::after_panic(lease, &panic).await?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::fixture::create_run;
    use crate::store::{RunStatus, TestDatabase};

    #[tokio::test(flavor = "multi_thread")]
    async fn a_panic_fails_the_run_of_its_own_stack_and_no_other() {
        let (_database, store) = TestDatabase::with_stacks(&["app", "other"]).await;
        let begin = async |name| {
            let (lease, _) = store.acquire(name, "me").await.unwrap().unwrap();
            (create_run(&lease).await, lease)
        };
        let ((run, lease), (other_run, _other_lease)) = (begin("app").await, begin("other").await);

        let Ok(Reconciled { ending: Ending::Checked(result), .. }) =
            isolated(&lease, async { panic!("a bug") }).await
        else {
            panic!("a panic must give a result");
        };
        assert_eq!(result.status(), StackStatus::Failed);
        assert!(derive_reason(&result.conditions).unwrap().contains("aplomb has a bug"));
        store::stacks::finish_check(&lease, &result.check(Duration::ZERO, Duration::ZERO))
            .await
            .unwrap();
        assert_eq!(
            store::history::run(&store, run).await.unwrap().unwrap().status,
            RunStatus::Failed
        );
        assert_eq!(
            store::history::run(&store, other_run).await.unwrap().unwrap().status,
            RunStatus::Planning
        );
        assert!(matches!(
            isolated(&lease, async { Err(Abort::Stopped) }).await,
            Err(Abort::Stopped)
        ));
    }
}
