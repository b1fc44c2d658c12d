//! Prunes history and caches, and retires idle providers, beside the reconciliations.

use std::sync::Arc;
use std::time::Duration;

use super::{Controller, Setup};
use crate::store::{self, StoreError};

const INTERVAL: Duration = Duration::from_secs(600);
/// It counts from the start, so that each stack has used its packages before the first.
const CACHE_INTERVAL: Duration = Duration::from_secs(6 * 3600);
const MIN_UNUSED_TIME: Duration = Duration::from_secs(30 * 24 * 3600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// Never returns, and may be dropped at any time.
pub async fn run(controller: Arc<Controller>) {
    loop {
        match prune(&controller).await {
            Ok(0) => {}
            Ok(rows) => tracing::info!(rows, "pruned the history"),
            Err(error) => tracing::warn!("cannot prune the history: {error}"),
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

/// Never returns, and may be dropped at any time.
pub async fn sweep_pool(controller: Arc<Controller>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        tokio::task::block_in_place(|| controller.setup().runner.pool.sweep());
    }
}

/// Never returns, and may be dropped at any time.
pub async fn prune_caches(controller: Arc<Controller>) {
    loop {
        tokio::time::sleep(CACHE_INTERVAL).await;
        let Setup { settings, runner, .. } = &*controller.setup();
        // Each full check uses all that its stack needs.
        let age = settings
            .tables()
            .map(|it| 4 * it.full_check_interval())
            .fold(MIN_UNUSED_TIME, Ord::max);
        let prune =
            || Ok::<_, std::io::Error>(runner.providers.prune(age)? + runner.modules.prune(age)?);
        match tokio::task::block_in_place(prune) {
            Ok(0) => {}
            Ok(packages) => tracing::info!(packages, "pruned the caches"),
            Err(error) => tracing::warn!("cannot prune the caches: {error}"),
        }
    }
}

async fn prune(controller: &Controller) -> Result<u64, StoreError> {
    let retention = controller.setup().settings.retention;
    // So that the first search or event after an upgrade does not wait for it.
    store::object_index::update(&controller.store, None).await?;
    let mut rows = 0;
    if let Some(retention) = retention.history {
        rows += store::retention::prune_history(&controller.store, retention).await?;
    }
    if let Some(retention) = retention.audit_log {
        rows += store::retention::prune_audit_log(&controller.store, retention).await?;
    }
    Ok(rows)
}
