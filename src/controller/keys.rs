//! Tells the other daemons which keys this one has, and moves the database off those that none uses.

use std::time::Duration;

use tokio::time::sleep;

use crate::store::{self, Store, StoreError};

const TICK: Duration = Duration::from_secs(5);
/// Damage does not heal, and each pass reads every table.
const AFTER_DAMAGE: Duration = Duration::from_secs(600);

/// Never returns. An outage is reported by those whom it holds up.
pub async fn keep(store: Store) {
    let announcing = async {
        loop {
            sleep(TICK).await;
            if let Err(error) = store::keys::announce_own(&store).await {
                tracing::debug!("cannot announce the encryption keys: {error}");
            }
        }
    };
    let rotating = async {
        while store.cipher().key_ids().len() > 1 {
            let wait = rotate(&store).await;
            let wait = wait.inspect_err(|error| tracing::warn!("cannot rotate the key: {error}"));
            sleep(wait.unwrap_or(TICK)).await;
        }
    };
    tokio::join!(announcing, rotating);
}

/// Gives the time until the next pass. A key that a daemon still seals with is left alone: during a
/// roll-out, each side would undo the other's work.
async fn rotate(store: &Store) -> Result<Duration, StoreError> {
    let mut wait = TICK;
    for (key, _) in store::keys::others(store).await?.into_iter().filter(|(_, in_use)| !in_use) {
        let rotated = store::rotation::rotate_from(store, &key).await?;
        if rotated.sealed > 0 {
            tracing::info!(key, values = rotated.sealed, "encrypted again what an old key had");
        }
        if let Some(first) = rotated.damaged.first() {
            let values = rotated.damaged.len();
            tracing::error!(key, values, first, "damaged values keep an old key in use");
            wait = AFTER_DAMAGE;
        }
        if rotated.retired {
            tracing::info!(key, "the old encryption key is no longer needed");
        }
    }
    Ok(wait)
}
