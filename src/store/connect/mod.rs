//! Finds the one of the database's servers that takes writes, and connects to it.

mod hosts;
mod tls;
mod tunnel;

use std::time::Duration;

use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection, Executor, PgConnection, Row};
use tokio::sync::Mutex;

pub use hosts::SetupError;
use tunnel::Tunnel;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Other clients of a pooler can take the sessions that would have given it away in one round.
const POOLER_PROBES: usize = 3;

pub struct Servers {
    /// Never empty.
    servers: Vec<Server>,
    /// For each server.
    timeout: Duration,
    search: Mutex<Search>,
}

struct Server {
    options: PgConnectOptions,
    /// `None` for a Unix socket.
    tunnel: Option<Tunnel>,
}

/// Indexes of servers.
#[derive(Default)]
struct Search {
    in_use: usize,
    /// It moves on before each attempt, so a search that is cut short by a silent server resumes
    /// after that server.
    next: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("{}", message_of(.0))]
    Failed(#[from] sqlx::Error),
    #[error("it did not answer in time")]
    Timeout,
    #[error("it takes no writes: it is a standby, or is set to read-only")]
    ReadOnly,
    #[error(
        "a connection pooler in transaction or statement mode is in the way; aplomb needs session \
         mode (PgBouncer's `pool_mode = session`)"
    )]
    TransactionPooling,
    /// With each host's place in the URL.
    #[error("{}", by_host(.0))]
    NoHost(Vec<(usize, ConnectError)>),
}

impl From<PgConnectOptions> for Servers {
    fn from(options: PgConnectOptions) -> Self {
        Self::new(vec![Server::new(options.application_name("aplomb"), None)], CONNECT_TIMEOUT)
    }
}

impl Servers {
    fn new(servers: Vec<Server>, timeout: Duration) -> Self {
        Self { servers, timeout, search: Mutex::default() }
    }

    /// Gives a connection that takes writes and is a session of its own, and the options that
    /// lead to its server. The server in use is tried first.
    pub(super) async fn connect(&self) -> Result<(PgConnection, PgConnectOptions), ConnectError> {
        let mut search = self.search.lock().await;
        let mut failures = Vec::new();
        for _ in &self.servers {
            let index = search.next;
            search.next = (index + 1) % self.servers.len();
            let server = &self.servers[index];
            let attempt = tokio::time::timeout(self.timeout, server.connect()).await;
            match attempt.unwrap_or(Err(ConnectError::Timeout)) {
                Ok(connection) => {
                    if index != search.in_use {
                        tracing::info!("using host {} of the database URL", index + 1);
                        self.servers[search.in_use].tunnel.iter().for_each(Tunnel::cut);
                    }
                    *search = Search { in_use: index, next: index };
                    return Ok((connection, server.options.clone()));
                }
                Err(error) if self.servers.len() == 1 => return Err(error),
                Err(error) => failures.push((index + 1, error)),
            }
        }
        failures.sort_by_key(|(host, _)| *host);
        Err(ConnectError::NoHost(failures))
    }
}

impl Server {
    fn new(options: PgConnectOptions, tunnel: Option<Tunnel>) -> Self {
        // PgBouncer refuses `extra_float_digits`, which affects only floats that are sent as text.
        let options = options.extra_float_digits(None).disable_statement_logging();
        Self { options, tunnel }
    }

    async fn connect(&self) -> Result<PgConnection, ConnectError> {
        let mut connection = self.options.connect().await?;
        if !takes_writes(&mut connection).await? {
            let _ = connection.close().await;
            return Err(ConnectError::ReadOnly);
        }
        let mut other = self.options.connect().await?;
        let has_own_session = has_own_session(&mut connection, &mut other).await;
        let _ = other.close().await;
        if has_own_session? { Ok(connection) } else { Err(ConnectError::TransactionPooling) }
    }
}

/// False on a standby, and on a primary that has been set to read-only.
pub(super) async fn takes_writes(
    connection: impl Executor<'_, Database = sqlx::Postgres>,
) -> sqlx::Result<bool> {
    let row = connection.fetch_one("SHOW transaction_read_only").await?;
    Ok(row.try_get::<&str, _>(0)? == "off")
}

/// A pooler in transaction mode hands out the session that was freed last, or each in turn. So
/// either `other` gets the session that `connection` just had, or that of `connection` changes.
async fn has_own_session(
    connection: &mut PgConnection,
    other: &mut PgConnection,
) -> sqlx::Result<bool> {
    // Some proxies tie a client to one session from its first `SET` on, which is as good.
    connection.execute("SET TimeZone = 'UTC'").await?;
    let first = backend_pid(connection).await?;
    for _ in 0..POOLER_PROBES {
        if backend_pid(connection).await? != first || backend_pid(other).await? == first {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Not as a prepared statement, whose name could be taken in a shared session.
async fn backend_pid(connection: &mut PgConnection) -> sqlx::Result<i32> {
    connection.fetch_one("SELECT pg_backend_pid()").await?.try_get(0)
}

fn message_of(error: &sqlx::Error) -> String {
    error.as_database_error().map_or_else(|| error.to_string(), |error| error.message().to_owned())
}

fn by_host(failures: &[(usize, ConnectError)]) -> String {
    Vec::from_iter(failures.iter().map(|(host, error)| format!("host {host}: {error}"))).join("; ")
}
