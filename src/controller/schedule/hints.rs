//! Reads the objects that events have named, between a stack's checks.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use aplomb_runner::{ReadLimits, Signals};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::Worker;
use crate::controller::Controller;
use crate::controller::tasks::on_own_thread;
use crate::controller::work_queue::{Lane, Priority};
use crate::store::{self, StackId, StoreError};

/// More objects than this are left to a check of the whole stack.
const MAX_OBJECTS: usize = 100;
/// So many are read without waiting for the provider's read limit.
const MAX_URGENT_OBJECTS: usize = 10;
/// Events that come within these times after a read are merged into the next.
const AFTER_NOTHING_NEW: Duration = Duration::from_secs(1);
const AFTER_NEWS: Duration = Duration::from_secs(5);
const AFTER_WHOLE_CHECK: Duration = Duration::from_secs(30);

pub struct Hints {
    added: Arc<Notify>,
    not_before: Instant,
    /// Set while the next full run needs them, to say who has changed what.
    pub kept_in: Option<StackId>,
}

impl Hints {
    pub fn new(controller: &Controller, stack: &str) -> Self {
        let added = Arc::clone(controller.hinted.lock().entry(stack.into()).or_default());
        Self { added, not_before: Instant::now(), kept_in: None }
    }

    pub async fn wait(&self) {
        sleep_until(self.not_before).await;
        self.added.notified().await;
    }
}

impl Worker {
    /// Makes the stack due, unless the objects are as the last check found them.
    pub(super) async fn follow_hints(&mut self) -> Result<(), StoreError> {
        let controller = Arc::clone(&self.controller);
        let taken =
            store::hints::take(&controller.store, &self.name, &controller.leases.holder).await?;
        let (Some(&(stack, _)), Some(spec)) = (taken.first(), self.spec.borrow().clone()) else {
            return Ok(());
        };
        let objects =
            BTreeSet::from_iter(taken.iter().filter_map(|(_, address)| address.parse().ok()));
        let (mut is_as_before, mut gap) = (false, AFTER_WHOLE_CHECK);
        if let Some(mut cache) = self.plan_cache.take_if(|_| objects.len() <= MAX_OBJECTS) {
            let signals = Signals { stop: self.shutdown.child_token(), ..Signals::default() };
            if objects.len() <= MAX_URGENT_OBJECTS {
                signals.urgent.cancel();
            }
            let permit = controller
                .work_queue
                .admit(Priority::Urgent, Instant::now(), &ReadLimits::new(), Lane::Short)
                .await;
            let (own, urgent, stop) =
                (Arc::clone(&controller), signals.urgent.clone(), signals.stop.clone());
            let checking = async move {
                (Box::pin(cache.check_only(&own, &spec, objects, &signals)).await, cache)
            };
            if let (Ok((result, cache)), _) =
                permit.spend(on_own_thread(checking), &urgent, &stop).await
            {
                is_as_before =
                    result.inspect_err(|error| tracing::info!("{error}")).unwrap_or(false);
                (self.plan_cache, gap) =
                    (Some(cache), if is_as_before { AFTER_NOTHING_NEW } else { AFTER_NEWS });
            }
        }
        self.hints.not_before = Instant::now() + gap;
        if is_as_before {
            return store::hints::forget_taken(&controller.store, stack).await;
        }
        self.hints.kept_in = Some(stack);
        self.due.notify_one();
        Ok(())
    }
}
