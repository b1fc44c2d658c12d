//! Keeps this daemon's leases alive, and stops the work on a stack whose lease is gone.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::store::{Heartbeat, Presence, StackId, Store, StoreError};

pub const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);

pub struct Leases {
    /// Names this process in the database.
    pub holder: String,
    /// What stops each reconciliation that is under way.
    work: Mutex<HashMap<StackId, CancellationToken>>,
    /// By name, what wakes the workers whose stacks others hold.
    standby: Mutex<HashMap<String, Arc<Notify>>>,
    presence: tokio::sync::Mutex<Presence>,
    /// How many more stacks it holds than its share.
    surplus: AtomicI64,
}

/// Has a stack's lease watched until it is dropped.
pub struct Guard<'a> {
    leases: &'a Leases,
    stack: StackId,
}

impl Leases {
    pub fn new() -> Self {
        let holder = Uuid::new_v4().to_string();
        let presence = Presence::new(&holder).into();
        Self {
            holder,
            work: Mutex::default(),
            standby: Mutex::default(),
            presence,
            surplus: AtomicI64::new(0),
        }
    }

    /// Tells the other replicas that this one is there.
    pub async fn announce(
        &self,
        store: &Store,
        working: &[StackId],
    ) -> Result<Heartbeat, StoreError> {
        let lists_free = !self.standby.lock().is_empty();
        let heartbeat = self.presence.lock().await.renew(store, working, lists_free).await?;
        self.surplus.store(heartbeat.surplus, Ordering::Relaxed);
        Ok(heartbeat)
    }

    pub fn has_surplus(&self) -> bool {
        self.surplus.load(Ordering::Relaxed) > 0
    }

    /// Whether a stack should go to another replica. If so, it counts as gone.
    pub fn shed(&self) -> bool {
        self.surplus.fetch_sub(1, Ordering::Relaxed) > 0
    }

    /// Call it once the lease is held. `stop` is cancelled when the lease is lost or in doubt.
    pub fn guard(&self, stack: StackId, stop: CancellationToken) -> Guard<'_> {
        self.work.lock().insert(stack, stop);
        Guard { leases: self, stack }
    }

    /// Ends once a heartbeat finds that no live replica holds the stack.
    pub async fn until_free(&self, stack: &str) {
        let freed = Arc::clone(self.standby.lock().entry(stack.into()).or_default());
        freed.notified().await;
    }

    pub fn end_standby(&self, stack: &str) {
        self.standby.lock().remove(stack);
    }

    /// Never returns. Shows each heartbeat to `observer`.
    pub async fn keep(&self, store: &Store, observer: impl Fn(&Heartbeat)) {
        // Work stops a little before another daemon could take over.
        let interval = RENEWAL_INTERVAL.min(store.lease_time / 10);
        let patience = store.lease_time - 2 * interval;
        let mut deadline = Instant::now() + patience;
        loop {
            sleep(interval).await;
            // Taken first, so that the answer is never older than a lease that it is compared with.
            let work = self.work.lock().clone();
            let began = Instant::now();
            let working = Vec::from_iter(work.keys().copied());
            let heartbeat = match timeout_at(deadline, self.announce(store, &working)).await {
                Ok(Ok(heartbeat)) => {
                    deadline = began + patience;
                    heartbeat
                }
                Ok(Err(error)) if Instant::now() < deadline => {
                    tracing::warn!("cannot renew the leases: {error}");
                    continue;
                }
                _ => {
                    tracing::error!("the leases could not be renewed in time; stopping all work");
                    deadline = Instant::now() + patience;
                    Heartbeat::default()
                }
            };
            let held = HashSet::<_>::from_iter(&heartbeat.held);
            work.iter()
                .filter(|(stack, _)| !held.contains(stack))
                .for_each(|(_, stop)| stop.cancel());
            observer(&heartbeat);
            let standby = self.standby.lock();
            heartbeat
                .free
                .iter()
                .filter_map(|name| standby.get(name))
                .for_each(|it| it.notify_one());
        }
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.leases.work.lock().remove(&self.stack);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::TestDatabase;

    #[tokio::test]
    async fn only_the_work_whose_lease_is_gone_is_stopped() {
        let (_database, store) = TestDatabase::with_stacks(&["kept", "lost"]).await;
        let leases = Leases::new();
        let (kept, lost) = (CancellationToken::new(), CancellationToken::new());
        let mut guards = Vec::new();
        for (name, holder, stop) in [("kept", &*leases.holder, &kept), ("lost", "other", &lost)] {
            let (lease, _) = store.acquire(name, holder).await.unwrap().unwrap();
            guards.push(leases.guard(lease.stack, stop.clone()));
        }
        let keeping = lost.run_until_cancelled(leases.keep(&store, |_| ()));
        tokio::time::timeout(Duration::from_secs(90), keeping).await.unwrap();
        assert!(!kept.is_cancelled());
    }

    #[tokio::test]
    async fn a_heartbeat_extends_leases_without_touching_a_stack_even_one_that_is_locked() {
        let (_database, store) = TestDatabase::with_stacks(&["app"]).await;
        let leases = Leases::new();
        let (lease, _) = store.acquire("app", &leases.holder).await.unwrap().unwrap();
        let locking = crate::store::fixture::expire_and_lock(&store).await;
        assert_eq!(leases.announce(&store, &[lease.stack]).await.unwrap().held, [lease.stack]);
        drop(locking);
        assert!(store.acquire("app", "other").await.unwrap().is_none());
    }
}
