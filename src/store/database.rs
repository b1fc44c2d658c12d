//! The connection, the migrations, and what every query shares.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use sqlx::migrate::MigrateError;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{ConnectOptions, Connection, PgPool};

use super::{Cipher, CipherError};

const CONNECTIONS: u32 = 16;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const PING_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Store {
    pub(super) pool: PgPool,
    pub(super) cipher: Arc<Cipher>,
    pub lease_time: Duration,
    /// Names this daemon among those that have keys.
    pub(super) key_user: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, sqlx::Type)]
#[sqlx(transparent)]
pub struct StackId(pub(super) i64);

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize, JsonSchema, sqlx::Type,
)]
#[sqlx(transparent)]
#[schemars(inline)]
pub struct RunId(pub i64);

/// A part of a list: at most `limit` rows that follow the one with the key `after`.
pub struct Page<K> {
    pub after: Option<K>,
    pub limit: i64,
}

impl<K> Page<K> {
    pub const ALL: Self = Self { after: None, limit: i64::MAX };
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot connect to the database: {0}")]
    Connect(sqlx::Error),
    #[error("the database did not answer in time")]
    Timeout,
    #[error("the database failed: {0}")]
    Database(#[from] sqlx::Error),
    #[error("cannot migrate the database: {0}")]
    Migrate(MigrateError),
    #[error("a newer aplomb has migrated this database (to version {0}); run that release")]
    TooNew(i64),
    #[error("another daemon or a client has taken over the stack")]
    LeaseLost,
    #[error("version {serial} of the state has been pruned by `retention`; the oldest is {oldest}")]
    Pruned { serial: u64, oldest: u64 },
    /// The cause is left out, since it could quote a secret.
    #[error("the record `{0}` does not have the form that this release expects")]
    Malformed(String),
    #[error(transparent)]
    Cipher(#[from] CipherError),
}

impl StoreError {
    /// Whether the same statement may succeed once the database is back, or has room again.
    pub(super) fn may_pass(&self) -> bool {
        match self {
            Self::Database(sqlx::Error::Database(error)) => error.code().is_some_and(|code| {
                ["08", "25", "28", "40", "53", "55", "57", "58"]
                    .iter()
                    .any(|class| code.starts_with(class))
            }),
            Self::Database(error) => {
                use sqlx::Error::{Io, PoolTimedOut, Protocol, Tls};
                matches!(error, Io(_) | PoolTimedOut | Protocol(_) | Tls(_))
            }
            Self::Timeout => true,
            _ => false,
        }
    }
}

impl Store {
    /// Migrates the database, and refuses one that needs a key which `cipher` lacks.
    pub async fn open(options: PgConnectOptions, cipher: Cipher) -> Result<Self, StoreError> {
        let options = options.application_name("aplomb").disable_statement_logging();
        // A pool would retry in silence, and then report a time-out in place of the cause.
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, options.connect());
        let mut connection =
            connecting.await.map_err(|_| StoreError::Timeout)?.map_err(StoreError::Connect)?;
        let pool = PgPoolOptions::new()
            .max_connections(CONNECTIONS)
            .acquire_timeout(CONNECT_TIMEOUT)
            // A daemon that freezes in a transaction must not keep its stack's row locked.
            .after_connect(|connection, _| {
                let limit = sqlx::query("SET idle_in_transaction_session_timeout = '15s'");
                Box::pin(async move { limit.execute(connection).await.map(drop) })
            })
            .connect_lazy_with(options);
        if let Err(error) = sqlx::migrate!().run(&pool).await {
            // Closing frees the lock that the migration took.
            pool.close().await;
            return Err(match error {
                MigrateError::VersionMissing(version) => StoreError::TooNew(version),
                other => StoreError::Migrate(other),
            });
        }
        let key_user: Arc<str> = uuid::Uuid::new_v4().to_string().into();
        let cipher = super::keys::admit(&mut connection, &key_user, cipher).await?;
        connection.close().await?;
        Ok(Self { pool, cipher: Arc::new(cipher), key_user, lease_time: super::LEASE_TIME })
    }

    pub async fn ping(&self) -> Result<(), StoreError> {
        let ping = tokio::time::timeout(PING_TIMEOUT, sqlx::query("SELECT").execute(&self.pool));
        ping.await.map_err(|_| StoreError::Timeout)??;
        Ok(())
    }

    pub async fn close(&self) {
        if let Err(error) = self.withdraw_keys().await {
            tracing::debug!("cannot withdraw the encryption keys: {error}");
        }
        self.pool.close().await;
    }

    pub fn cipher(&self) -> &Cipher {
        &self.cipher
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
