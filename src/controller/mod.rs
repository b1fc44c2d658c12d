//! When to look at a stack, and what to do about it.
//!
//! The loop is level-triggered: a push, a timer or a request only marks a stack as due, and the
//! reconciliation then reads everything afresh. To follow it, read [`fleet`], which has a worker
//! for each stack, then [`schedule`], [`driver`], [`decide`] and [`reconcile`].

mod backend;
mod command;
mod decide;
mod dependencies;
mod digest;
mod discovery;
mod driver;
mod fleet;
pub mod identity;
mod inputs;
mod kept_files;
mod keys;
mod leases;
mod metrics;
mod notify;
mod planner;
mod preview;
mod producers;
mod propose;
mod quick;
mod reconcile;
mod remote_state;
mod repository;
mod roster;
mod schedule;
mod scratch_run;
mod secrets;
mod setup;
mod spec;
mod stack_metrics;
mod tasks;
mod timing;
mod upkeep;
mod work_queue;

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroUsize;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use self::backend::{Migration, MigrationError, MigrationGoal, MigrationResult, migrate};
pub use self::dependencies::{Dependency, dependencies};
pub use self::discovery::discover_now;
use self::fleet::Fleet;
use self::leases::Leases;
use self::metrics::Metrics;
pub use self::metrics::MetricsError;
pub use self::propose::{DriftChoice, Proposal, ProposalError, ProposalRequest, import, keep};
pub use self::secrets::secrets_of_stack;
pub use self::setup::Setup;
use self::work_queue::WorkQueue;
use crate::settings::Settings;
use crate::store::restore::ApplyCounter;
use crate::store::{self, Heartbeat, Store, StoreError};
use tokio::sync::Semaphore;

const SCRATCH_RUNS: usize = 2;

pub struct Controller {
    setup: Mutex<Arc<Setup>>,
    store: Store,
    metrics: Metrics,
    leases: Leases,
    /// What wakes each stack's worker, by name.
    due: Mutex<HashMap<String, Arc<Notify>>>,
    /// Likewise for an event that names one of its objects.
    hinted: Mutex<HashMap<String, Arc<Notify>>>,
    /// Wakes the fleet.
    reshuffle: Notify,
    /// A webhook has left something in the database.
    heard: Notify,
    /// A notification waits in the database.
    outbox: Notify,
    work_queue: WorkQueue,
    apply_counter: ApplyCounter,
    /// Proposals and listings take turns here, and not among the reconciliations.
    scratch_runs: Semaphore,
    /// Ends those at a shutdown.
    closing: CancellationToken,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Metrics(#[from] MetricsError),
    #[error("cannot read the count of applies in the data folder: {0}")]
    ApplyCounter(#[from] std::io::Error),
}

impl Controller {
    pub async fn new(settings: Settings, mut store: Store) -> Result<Arc<Self>, StartError> {
        store.lease_time = settings.lease;
        let (leases, apply_counter) = (Leases::new(), ApplyCounter::open(&settings.data_dir)?);
        apply_counter.check(&store).await?;
        leases.announce(&store, &[]).await?;
        // So that the API knows the stacks before the first fetch is over.
        let roster =
            roster::roster(&settings, &BTreeMap::new(), &store::roster::members(&store).await?);
        store::roster::register(
            &store,
            &roster.into_iter().map(|(member, _)| member).collect::<Vec<_>>(),
        )
        .await?;
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let metrics = Metrics::new()?;
        Ok(Arc::new(Self {
            due: Mutex::default(),
            hinted: Mutex::default(),
            scratch_runs: Semaphore::new(SCRATCH_RUNS),
            closing: CancellationToken::new(),
            reshuffle: Notify::new(),
            heard: Notify::new(),
            outbox: Notify::new(),
            leases,
            apply_counter,
            work_queue: WorkQueue::new(cores),
            setup: Mutex::new(Arc::new(Setup::new(settings, None, &metrics))),
            metrics,
            store,
        }))
    }

    /// Reconciles until `shutdown` is cancelled. Then lets running operations finish, and frees the leases.
    pub async fn run(self: Arc<Self>, shutdown: CancellationToken) {
        let mut helpers = JoinSet::new();
        let keeper = Arc::clone(&self);
        helpers.spawn(
            async move { keeper.leases.keep(&keeper.store, |it| keeper.dispatch(it)).await },
        );
        helpers.spawn(keys::keep(self.store.clone()));
        helpers.spawn(upkeep::run(Arc::clone(&self)));
        helpers.spawn(propose::follow(Arc::clone(&self)));
        helpers.spawn(discovery::run(Arc::clone(&self)));
        let (closing, stopping) = (self.closing.clone(), shutdown.clone());
        helpers.spawn(async move {
            stopping.cancelled().await;
            closing.cancel();
        });
        helpers.spawn(upkeep::prune_caches(Arc::clone(&self)));
        helpers.spawn(upkeep::sweep_pool(Arc::clone(&self)));
        let previews = tokio::spawn(preview::serve(Arc::clone(&self), shutdown.clone()));
        let notifying = notify::run(Arc::clone(&self), shutdown.clone());
        tokio::join!(Fleet::new(Arc::clone(&self), shutdown).run(), notifying);
        if let Err(panic) = previews.await {
            tracing::error!("{panic}");
        }
        self.closing.cancel();
        helpers.shutdown().await;
        self.setup().runner.pool.close();
        if let Err(error) = self.store.release(Some(&self.leases.holder)).await {
            tracing::warn!("the leases are left to run out: {error}");
        }
    }

    /// Wakes whatever has work waiting in the database.
    fn dispatch(&self, heartbeat: &Heartbeat) {
        heartbeat.requested.iter().for_each(|name| self.wake(name));
        heartbeat.hinted.iter().for_each(|name| self.hint(name));
        if heartbeat.has_notifications {
            self.outbox.notify_one();
        }
    }

    /// A reconciliation keeps the one that it began with.
    pub fn setup(&self) -> Arc<Setup> {
        Arc::clone(&self.setup.lock())
    }

    /// Takes up new settings, but for the data folder.
    pub fn reconfigure(&self, mut settings: Settings) {
        let old = self.setup();
        settings.data_dir.clone_from(&old.settings.data_dir);
        (settings.sandbox, settings.log_format) = (old.settings.sandbox, old.settings.log_format);
        *self.setup.lock() = Arc::new(Setup::new(settings, Some(&old), &self.metrics));
        old.runner.pool.close();
        self.outbox.notify_one();
        self.metrics.settings_valid.set(1);
        self.reshuffle();
    }

    /// Notes that the settings file is not the one in use.
    pub fn refuse_settings(&self) {
        self.metrics.settings_valid.set(0);
    }

    /// Marks a stack as due here. A holder elsewhere learns of a request from the database.
    pub fn wake(&self, stack: &str) {
        if let Some(due) = self.due.lock().get(stack) {
            due.notify_one();
        }
    }

    /// Says that the stack has new hints. A holder elsewhere finds them in the database.
    pub fn hint(&self, stack: &str) {
        if let Some(hinted) = self.hinted.lock().get(stack) {
            hinted.notify_one();
        }
    }

    /// Has the stacks registered afresh.
    pub fn reshuffle(&self) {
        self.reshuffle.notify_one();
    }

    pub async fn render_metrics(&self) -> Result<String, MetricsError> {
        self.metrics.render(&self.store, &self.leases.holder, &self.setup()).await
    }
}
