//! The connection, the migrations, and what every query shares.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::migrate::MigrateError;
use sqlx::postgres::{PgArgumentBuffer, PgConnectOptions, PgPoolOptions, PgTypeInfo, PgValueRef};
use sqlx::{ConnectOptions, Connection, Decode, Encode, PgPool, Postgres};

use super::cipher::Sealed;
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

/// Where a sealed value belongs. It opens nowhere else.
#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    Object(StackId, &'a str),
    Output(StackId, &'a str),
    Intent(StackId, &'a str),
    LateResult(StackId, &'a str),
    Drift(StackId, &'a str),
    Baseline(StackId),
    Extras(StackId),
    Memo(StackId, &'a str),
    Reason(StackId),
    Notice(StackId),
    Notes(RunId),
    Preview(i64),
    DigestKey,
    Plan(RunId, super::PlanFormat),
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

    pub(super) fn seal(
        &self,
        place: Place<'_>,
        value: &impl Serialize,
    ) -> Result<Vec<u8>, StoreError> {
        let place = place.to_string();
        let json = serde_json::to_vec(value).map_err(|_| StoreError::Malformed(place.clone()))?;
        Ok(self.cipher.seal(place.as_bytes(), &json)?.bytes)
    }

    pub(super) fn unseal<T: DeserializeOwned>(
        &self,
        place: Place<'_>,
        key_id: String,
        bytes: Vec<u8>,
    ) -> Result<T, StoreError> {
        let place = place.to_string();
        let json = self.cipher.open(place.as_bytes(), &Sealed { key_id, bytes })?;
        serde_json::from_slice(&json).map_err(|_| StoreError::Malformed(place))
    }

    /// For a pair of columns that may be null.
    pub(super) fn unseal_or_default<T: DeserializeOwned + Default>(
        &self,
        place: Place<'_>,
        key_id: Option<String>,
        bytes: Option<Vec<u8>>,
    ) -> Result<T, StoreError> {
        match key_id.zip(bytes) {
            Some((key_id, bytes)) => self.unseal(place, key_id, bytes),
            None => Ok(T::default()),
        }
    }
}

/// Stored data depends on this text.
impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(stack, address) => write!(f, "stack/{}/object/{address}", stack.0),
            Self::Output(stack, name) => write!(f, "stack/{}/output/{name}", stack.0),
            Self::Intent(stack, id) => write!(f, "stack/{}/intent/{id}", stack.0),
            Self::LateResult(stack, id) => write!(f, "stack/{}/late-result/{id}", stack.0),
            Self::Drift(stack, address) => write!(f, "stack/{}/drift/{address}", stack.0),
            Self::Baseline(stack) => write!(f, "stack/{}/baseline", stack.0),
            Self::Extras(stack) => write!(f, "stack/{}/extras", stack.0),
            Self::Memo(stack, subject) => write!(f, "stack/{}/memo/{subject}", stack.0),
            Self::Reason(stack) => write!(f, "stack/{}/reason", stack.0),
            Self::Preview(request) => write!(f, "preview/{request}"),
            Self::DigestKey => f.write_str("digest key"),
            Self::Notice(stack) => write!(f, "stack/{}/notice", stack.0),
            Self::Notes(run) => write!(f, "run/{run}/notes"),
            Self::Plan(run, format) => write!(f, "run/{run}/plan/{format}"),
        }
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An `interval` cannot hold nanoseconds.
pub(super) fn whole_milliseconds(time: Duration) -> Duration {
    Duration::new(time.as_secs(), time.subsec_millis() * 1_000_000)
}

/// A `timestamptz`. On the wire, that is microseconds since the year 2000.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[schemars(inline, description = "", extend("format" = "date-time"))]
pub struct Time(#[schemars(with = "String")] pub Timestamp);

const MICROSECONDS_TO_2000: i64 = 946_684_800_000_000;

impl sqlx::Type<Postgres> for Time {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_name("timestamptz")
    }
}

impl Encode<'_, Postgres> for Time {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        Encode::<Postgres>::encode(self.0.as_microsecond() - MICROSECONDS_TO_2000, buffer)
    }
}

impl Decode<'_, Postgres> for Time {
    fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        let since_2000 = <i64 as Decode<Postgres>>::decode(value)?;
        Ok(Self(Timestamp::from_microsecond(since_2000.saturating_add(MICROSECONDS_TO_2000))?))
    }
}
