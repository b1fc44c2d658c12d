//! Hears of the changes that any replica commits. Triggers in the database announce them.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::postgres::{PgListener, PgPoolOptions};
use tokio::time::timeout;

use super::connect::{ConnectError, takes_writes};
use super::{Result, RunId, RunStatus, Store, StoreError};

const CHANNEL: &str = "aplomb_events";
/// How long silence is trusted. A server that has become read-only is silent.
const MAX_SILENCE: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

/// Serializes as the event stream shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    Stack { stack: String },
    Run { stack: String, run: RunId, status: RunStatus },
    Drift { stack: String },
    Progress { stack: String, run: RunId },
}

pub struct Listener(PgListener);

impl Event {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Stack { .. } => "stack",
            Self::Run { .. } => "run",
            Self::Drift { .. } => "drift",
            Self::Progress { .. } => "progress",
        }
    }

    pub fn stack(&self) -> &str {
        match self {
            Self::Stack { stack }
            | Self::Run { stack, .. }
            | Self::Drift { stack }
            | Self::Progress { stack, .. } => stack,
        }
    }
}

/// On a connection of its own, so that the pool keeps all of its.
pub async fn listen(store: &Store) -> Result<Listener> {
    let options = (*store.pool.connect_options()).clone();
    let pool = PgPoolOptions::new().max_connections(1).connect_lazy_with(options);
    let connecting = async {
        let mut listener = PgListener::connect_with(&pool).await?;
        listener.eager_reconnect(false);
        if !takes_writes(&mut listener).await? {
            return Err(ConnectError::ReadOnly.into());
        }
        listener.listen(CHANNEL).await?;
        Ok(Listener(listener))
    };
    timeout(ANSWER_TIMEOUT, connecting).await.map_err(|_| StoreError::Timeout)?
}

impl Listener {
    /// `None` once the connection is lost or its server takes no writes. Events may be lost then.
    pub async fn next(&mut self) -> Option<Event> {
        loop {
            let Ok(heard) = timeout(MAX_SILENCE, self.0.try_recv()).await else {
                let answer = timeout(ANSWER_TIMEOUT, takes_writes(&mut self.0)).await;
                if !matches!(answer, Ok(Ok(true))) {
                    return None;
                }
                continue;
            };
            // During an upgrade, a newer replica may announce what this one does not know.
            if let Ok(event) = serde_json::from_str(heard.ok()??.payload()) {
                return Some(event);
            }
        }
    }
}
