//! The lock that a client such as `tofu` holds on a stack.
//!
//! The daemon keeps its lease meanwhile, but cannot begin a reconciliation. Taking the lock raises
//! the fence, so a check that is under way can write nothing more.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use sqlx::PgConnection;

use super::audit::{self, AuditEntry};
use super::time::Time;
use super::{Result, RunId, StackId, Store, StoreError, lease};

/// The audit log has it in this form.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ClientLock {
    pub id: String,
    /// As the client describes itself.
    pub who: String,
    pub operation: String,
    pub since: Timestamp,
}

/// The columns of a stack's row that hold a [`ClientLock`].
#[derive(sqlx::FromRow)]
pub(super) struct LockColumns {
    client_lock: Option<String>,
    client_lock_who: Option<String>,
    client_lock_operation: Option<String>,
    client_lock_at: Option<Time>,
}

/// Why a person may not lock or write a stack's state just now.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Locked(ClientLock),
    #[error("the lock that this write names is no longer held")]
    LockGone,
    #[error("run {run} is being applied; try again when it has ended")]
    Applying { run: RunId, since: Timestamp },
    #[error(
        "an operation on {address} began and its result was never recorded; \
         let the stack's next run settle that first"
    )]
    Uncertain { address: String, since: Timestamp },
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<sqlx::Error> for Refusal {
    fn from(error: sqlx::Error) -> Self {
        Self::Store(error.into())
    }
}

impl LockColumns {
    pub fn held(self) -> Option<ClientLock> {
        Some(ClientLock {
            id: self.client_lock?,
            who: self.client_lock_who?,
            operation: self.client_lock_operation?,
            since: self.client_lock_at?.0,
        })
    }
}

impl fmt::Display for ClientLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, who, since, .. } = self;
        write!(
            f,
            "{who} has held the state's lock {id} since {since:.0}; \
             if that client is gone, free it with `aplomb unlock`"
        )
    }
}

/// To ask again with the same id is no error, since a client repeats a request that got no answer.
pub async fn lock(
    store: &Store,
    stack: StackId,
    lock: &ClientLock,
    by: &str,
) -> Result<(), Refusal> {
    let mut transaction = store.pool.begin().await?;
    match hold_row(&mut transaction, stack).await? {
        Some(held) if held.id == lock.id => return Ok(()),
        Some(held) => return Err(Refusal::Locked(held)),
        None => shut_out_daemon(&mut transaction, stack).await?,
    };
    sqlx::query(
        "UPDATE stacks SET client_lock = $2, client_lock_who = $3, client_lock_operation = $4,
             client_lock_at = $5
         WHERE id = $1",
    )
    .bind(stack)
    .bind(&lock.id)
    .bind(&lock.who)
    .bind(&lock.operation)
    .bind(Time(lock.since))
    .execute(&mut *transaction)
    .await?;
    let entry = AuditEntry { actor: by, action: "lock.take", detail: json!({ "lock": lock }) };
    audit::record(&mut transaction, Some(stack), &entry).await?;
    Ok(transaction.commit().await?)
}

/// Frees the lock with this id, or with `None` whichever is held, and gives it. `forced` says
/// that it is not its holder who asks.
pub async fn unlock(
    store: &Store,
    stack: StackId,
    id: Option<&str>,
    forced: bool,
    by: &str,
) -> Result<Option<ClientLock>, Refusal> {
    let mut transaction = store.pool.begin().await?;
    let Some(held) = hold_row(&mut transaction, stack).await? else { return Ok(None) };
    if id.is_some_and(|id| id != held.id) {
        return Err(Refusal::Locked(held));
    }
    let serial: i64 = sqlx::query_scalar(
        "UPDATE stacks SET client_lock = NULL, client_lock_who = NULL,
             client_lock_operation = NULL, client_lock_at = NULL, check_requested = true
         WHERE id = $1 RETURNING serial",
    )
    .bind(stack)
    .fetch_one(&mut *transaction)
    .await?;
    let action = if forced { "state.unlock" } else { "lock.release" };
    let detail = json!({ "lock": held, "serial": serial });
    let entry = AuditEntry { actor: by, action, detail };
    audit::record(&mut transaction, Some(stack), &entry).await?;
    transaction.commit().await?;
    Ok(Some(held))
}

pub async fn held(store: &Store, stack: StackId) -> Result<Option<ClientLock>> {
    hold_row(&mut *store.pool.acquire().await?, stack).await
}

/// Locks the stack's row until the transaction ends, and gives the client's lock on it.
pub(super) async fn hold_row(
    connection: &mut PgConnection,
    stack: StackId,
) -> Result<Option<ClientLock>> {
    let query = sqlx::query_as("SELECT * FROM stacks WHERE id = $1 FOR NO KEY UPDATE");
    let columns: LockColumns = query.bind(stack).fetch_one(connection).await?;
    Ok(columns.held())
}

/// Ends the daemon's right to write, unless it is in the middle of changing something. The row must
/// be held. Gives the new fence.
pub(super) async fn shut_out_daemon(
    connection: &mut PgConnection,
    stack: StackId,
) -> Result<i64, Refusal> {
    let applying = sqlx::query_as(
        "SELECT runs.id, apply_started_at FROM runs JOIN stacks ON stacks.id = stack_id
         WHERE stack_id = $1 AND runs.status = 'applying' AND held_until(stacks) > now()",
    );
    if let Some((run, Time(since))) = applying.bind(stack).fetch_optional(&mut *connection).await? {
        return Err(Refusal::Applying { run, since });
    }
    let intent = sqlx::query_as(
        "SELECT address, opened_at FROM intents WHERE stack_id = $1 ORDER BY opened_at LIMIT 1",
    );
    if let Some((address, Time(since))) =
        intent.bind(stack).fetch_optional(&mut *connection).await?
    {
        return Err(Refusal::Uncertain { address, since });
    }
    lease::interrupt(connection, &[stack]).await?;
    let raise =
        sqlx::query_scalar("UPDATE stacks SET fence = fence + 1 WHERE id = $1 RETURNING fence");
    Ok(raise.bind(stack).fetch_one(connection).await?)
}
