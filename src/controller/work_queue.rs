//! Which stacks are worked on now. Each queue is first come, first served.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::tasks::alongside;
use crate::provider::pool::ReadLimit;

/// Most of a reconciliation is spent waiting for providers.
const TURNS_PER_CORE: usize = 4;
const ROUTINE_TURNS_PER_CORE: usize = 2;
const LONG_TURNS_PER_CORE: usize = 12;
const CLOUD_PLANS_PER_CORE: usize = 2;
const LONG_TURN: Duration = Duration::from_secs(3);
/// After this, a check whose provider hangs no longer counts against the others of that provider.
const MAX_ADMISSION_TIME: Duration = Duration::from_secs(30);

pub struct WorkQueue {
    all: Semaphore,
    /// Routine checks queue here first. So they hold at most half of `all`, and never queue for long there.
    routine: Semaphore,
    /// What a reconciliation that takes long trades its turn for.
    long: Semaphore,
    long_routine: Semaphore,
    /// Stands in for the read limits of stacks that have not been planned here yet.
    unknown: Arc<Semaphore>,
    cloud_plans: Semaphore,
}

pub struct Permit<'a> {
    long: &'a Semaphore,
    permits: [Option<SemaphorePermit<'a>>; 2],
    admissions: Vec<OwnedSemaphorePermit>,
}

impl WorkQueue {
    pub fn new(cores: usize) -> Self {
        Self {
            all: Semaphore::new(cores * TURNS_PER_CORE),
            routine: Semaphore::new(cores * ROUTINE_TURNS_PER_CORE),
            unknown: Arc::new(Semaphore::new(cores)),
            cloud_plans: Semaphore::new(cores * CLOUD_PLANS_PER_CORE),
            long: Semaphore::new(cores * LONG_TURNS_PER_CORE),
            long_routine: Semaphore::new(cores * LONG_TURNS_PER_CORE),
        }
    }

    /// A fresh process of a cloud's provider takes over a hundred megabytes, so few plan at once.
    pub async fn cloud_plan<T>(&self, plan: impl Future<Output = T>) -> T {
        let permit = self.cloud_plans.acquire().await;
        let leaving = async {
            sleep(MAX_ADMISSION_TIME).await;
            drop(permit);
        };
        alongside(plan, leaving).await
    }

    /// For a push or a request.
    pub async fn urgent(&self) -> Permit<'_> {
        let permits = [self.all.acquire().await.ok(), None];
        Permit { long: &self.long, permits, admissions: Vec::new() }
    }

    /// For a check that will read under `limits`, if those are known.
    pub async fn routine(&self, limits: Option<Vec<Arc<ReadLimit>>>) -> Permit<'_> {
        let mut admissions = Vec::new();
        // Waiting in both queues, first checks would hardly get through once the others fill theirs.
        let Some(limits) = limits else {
            admissions.extend(Arc::clone(&self.unknown).acquire_owned().await);
            return Permit { admissions, ..self.urgent().await };
        };
        for limit in limits {
            admissions.extend(limit.admit().await);
        }
        let permits = [self.routine.acquire().await.ok(), self.all.acquire().await.ok()];
        Permit { long: &self.long_routine, permits, admissions }
    }
}

impl Permit<'_> {
    /// Work that takes long, because it is large or its provider is slow, makes way for the next.
    /// Once `urgent` is cancelled, it waits for no read limit.
    pub async fn spend<T>(self, work: impl Future<Output = T>, urgent: &CancellationToken) -> T {
        let trading = async {
            sleep(LONG_TURN).await;
            let long = self.long.acquire().await;
            drop(self.permits);
            long
        };
        let leaving = async {
            urgent.run_until_cancelled(sleep(MAX_ADMISSION_TIME)).await;
            drop(self.admissions);
        };
        alongside(work, join(trading, leaving)).await
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;

    use futures_util::future::join_all;
    use tokio::time::Instant;

    use super::*;

    /// The seconds until `permit` comes, behind `count` routine checks of `seconds` each.
    async fn wait_behind(
        work_queue: &WorkQueue,
        (count, seconds, limits): (usize, u64, &[Arc<ReadLimit>]),
        permit: impl Future<Output = Permit<'_>>,
    ) -> u64 {
        let check = async |_| {
            let permit = work_queue.routine(Some(limits.to_vec())).await;
            let work = async { sleep(Duration::from_secs(seconds)).await };
            permit.spend(work, &CancellationToken::new()).await;
        };
        let waiting = async {
            sleep(Duration::from_millis(1)).await;
            let began = Instant::now();
            drop(permit.await);
            began.elapsed().as_secs_f64().round() as u64
        };
        tokio::join!(join_all((0..count).map(check)), waiting).1
    }

    #[tokio::test(start_paused = true)]
    async fn a_push_goes_ahead_of_routine_checks_which_wait_in_order() {
        let work_queue = WorkQueue::new(1);
        assert_eq!(wait_behind(&work_queue, (100, 1, &[]), work_queue.urgent()).await, 0);
        assert_eq!(wait_behind(&work_queue, (100, 600, &[]), work_queue.urgent()).await, 0);
        assert_eq!(
            wait_behind(&work_queue, (100, 1, &[]), work_queue.routine(Some(vec![]))).await,
            50
        );
        assert_eq!(wait_behind(&work_queue, (100, 1, &[]), work_queue.routine(None)).await, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn cloud_plans_go_two_for_each_core_unless_they_hang() {
        for (seconds, all_done) in [(10, 30), (600, 660)] {
            let (work_queue, began) = (WorkQueue::new(1), Instant::now());
            let plan =
                |_| work_queue.cloud_plan(async { sleep(Duration::from_secs(seconds)).await });
            join_all((0..6).map(plan)).await;
            assert_eq!(began.elapsed().as_secs(), all_done);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn large_stacks_make_way_for_a_small_one() {
        let work_queue = WorkQueue::new(1);
        assert_eq!(
            wait_behind(&work_queue, (2, 600, &[]), work_queue.routine(Some(vec![]))).await,
            3
        );
    }

    #[tokio::test(start_paused = true)]
    async fn checks_that_wait_for_one_read_limit_leave_turns_to_the_others() {
        let (work_queue, limits) = (WorkQueue::new(4), [Arc::new(ReadLimit::new(NonZeroU32::MIN))]);
        assert_eq!(
            wait_behind(&work_queue, (100, 2, &limits), work_queue.routine(Some(vec![]))).await,
            0
        );
        assert_eq!(
            wait_behind(&work_queue, (4, 600, &limits), work_queue.routine(Some(limits.to_vec())))
                .await,
            30
        );
    }
}
