//! Keeps this daemon's leases alive, and stops the work on a stack whose lease is gone.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::store::{Presence, StackId, Store, StoreError};

pub const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);

pub struct Leases {
    /// Names this process in the database.
    pub holder: String,
    /// What stops the latest reconciliation of each stack.
    work: Mutex<HashMap<StackId, CancellationToken>>,
    presence: tokio::sync::Mutex<Presence>,
    /// How many more stacks it holds than its share.
    surplus: AtomicI64,
}

impl Leases {
    pub fn new() -> Self {
        let holder = Uuid::new_v4().to_string();
        let presence = Presence::new(&holder).into();
        Self { holder, work: Mutex::default(), presence, surplus: AtomicI64::new(0) }
    }

    /// Tells the other replicas that this one is there.
    pub async fn announce(&self, store: &Store) -> Result<(), StoreError> {
        self.surplus.store(self.presence.lock().await.renew(store).await?, Ordering::Relaxed);
        Ok(())
    }

    pub fn has_surplus(&self) -> bool {
        self.surplus.load(Ordering::Relaxed) > 0
    }

    /// Whether a stack should go to another replica. If so, it counts as gone.
    pub fn shed(&self) -> bool {
        self.surplus.fetch_sub(1, Ordering::Relaxed) > 0
    }

    /// Call it once the lease is held. `stop` is cancelled when the lease is lost or in doubt.
    pub fn guard(&self, stack: StackId, stop: CancellationToken) {
        self.work.lock().insert(stack, stop);
    }

    /// Never returns. Calls `requested` for each held stack that someone wants reconciled.
    pub async fn keep(&self, store: &Store, requested: impl Fn(&str)) {
        // Work stops a little before another daemon could take over.
        let interval = RENEWAL_INTERVAL.min(store.lease_time / 10);
        let patience = store.lease_time - 2 * interval;
        let mut deadline = Instant::now() + patience;
        loop {
            sleep(interval).await;
            // Taken first, so that the answer is never older than a lease that it is compared with.
            let work = self.work.lock().clone();
            let began = Instant::now();
            let renewal = async {
                self.announce(store).await?;
                store.renew(&self.holder).await
            };
            let held: HashSet<_> = match timeout_at(deadline, renewal).await {
                Ok(Ok(leases)) => {
                    leases
                        .iter()
                        .filter(|lease| lease.check_requested)
                        .for_each(|l| requested(&l.name));
                    leases.iter().map(|lease| lease.id).collect()
                }
                Ok(Err(error)) if Instant::now() < deadline => {
                    tracing::warn!("cannot renew the leases: {error}");
                    continue;
                }
                _ => {
                    tracing::error!("the leases could not be renewed in time; stopping all work");
                    HashSet::new()
                }
            };
            deadline = if held.is_empty() { Instant::now() } else { began } + patience;
            work.iter()
                .filter(|(stack, _)| !held.contains(stack))
                .for_each(|(_, stop)| stop.cancel());
        }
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
        for (name, holder, stop) in [("kept", &*leases.holder, &kept), ("lost", "other", &lost)] {
            let (lease, _) = store.acquire(name, holder).await.unwrap().unwrap();
            leases.guard(lease.stack, stop.clone());
        }
        let keeping = lost.run_until_cancelled(leases.keep(&store, |_| ()));
        tokio::time::timeout(Duration::from_secs(90), keeping).await.unwrap();
        assert!(!kept.is_cancelled());
    }
}
