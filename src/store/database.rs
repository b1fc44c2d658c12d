//! The connection, the migrations, and what every query shares.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use sqlx::migrate::MigrateError;
use sqlx::postgres::PgPoolOptions;
use sqlx::{Connection, Executor, PgConnection, PgPool};

use super::connect::{ConnectError, Servers, takes_writes};
use super::readiness::LastWrite;
use super::{Cipher, CipherError, keys};

const CONNECTIONS: u32 = 16;
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Store {
    pub(super) pool: PgPool,
    servers: Arc<Servers>,
    pub(super) last_write: Arc<LastWrite>,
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
    Connect(#[from] ConnectError),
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

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

impl StoreError {
    /// Whether the same statement may succeed once the database is back, or has room again.
    pub(super) fn is_transient(&self) -> bool {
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
    pub async fn open(servers: impl Into<Servers>, cipher: Cipher) -> Result<Self> {
        let servers = Arc::new(servers.into());
        // A pool would retry in silence, and then report a time-out in place of the cause.
        let (mut connection, options) = servers.connect().await?;
        let pool = PgPoolOptions::new()
            .max_connections(CONNECTIONS)
            .acquire_timeout(ACQUIRE_TIMEOUT)
            // After a fail-over, only a new connection finds the new primary. A new one is not
            // tested, so that while no server takes writes, reads work and a write says why it fails.
            .test_before_acquire(false)
            .before_acquire(|connection, _| {
                Box::pin(async move { Ok(takes_writes(connection).await.unwrap_or(false)) })
            })
            // A daemon that freezes in a transaction must not keep its stack's row locked.
            // And compiling a query takes longer than running any of ours.
            .after_connect(|connection, _| {
                let settings = "SET idle_in_transaction_session_timeout = '15s'; SET jit = off";
                Box::pin(async move { connection.execute(settings).await.map(drop) })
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
        let (cipher, last_write) = (Arc::new(cipher), Arc::default());
        Ok(Self { pool, servers, last_write, cipher, key_user, lease_time: super::LEASE_TIME })
    }

    /// A connection outside the pool, to the server that takes writes. The pool follows it there.
    pub(super) async fn connect(&self) -> Result<PgConnection> {
        let (connection, options) = self.servers.connect().await?;
        self.pool.set_connect_options(options);
        Ok(connection)
    }

    pub async fn close(&self) {
        if let Err(error) = keys::withdraw_own(self).await {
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
