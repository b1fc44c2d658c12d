//! A stack's whole state, as a person reads it and replaces it.

use serde_json::json;
use sqlx::{PgConnection, PgTransaction};

use super::audit::{self, AuditEntry};
use super::backends::BackendRecord;
use super::client_lock::{self, LockColumns};
use super::sealing::Place;
use super::{
    BackendMode, ClientLock, Lease, Memo, Page, Refusal, Result, StackId, Store, runs, state,
};
use crate::state::{Extras, State};

/// The state at one moment, without its intents.
pub struct StateSnapshot {
    pub state: State,
    /// Whether it has ever held a managed object, or been written by a person.
    pub has_state: bool,
    pub lock: Option<ClientLock>,
    pub backend_mode: BackendMode,
}

/// A write in the making. Nobody else can write until it is committed or dropped.
pub struct Revision {
    pub before: StateSnapshot,
    transaction: PgTransaction<'static>,
    lease: Lease,
}

#[derive(sqlx::FromRow)]
struct Row {
    lineage: String,
    serial: i64,
    has_state: bool,
    extras_key_id: Option<String>,
    extras: Option<Vec<u8>>,
    applied_since: bool,
    backend_mode: BackendMode,
    #[sqlx(flatten)]
    lock: LockColumns,
}

impl StateSnapshot {
    /// A stack with nothing but outputs and data sources has a state too.
    pub fn exists(&self) -> bool {
        self.has_state || !self.state.is_empty()
    }
}

pub async fn snapshot(store: &Store, stack: StackId) -> Result<StateSnapshot> {
    let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
    let mut transaction = store.pool.begin_with(begin).await?;
    read_snapshot(store, &mut transaction, stack).await
}

/// `lock` must be the id of the client's lock if there is one, and otherwise `None`.
pub async fn revise(
    store: &Store,
    stack: StackId,
    lock: Option<&str>,
) -> Result<Revision, Refusal> {
    let mut transaction = store.pool.begin().await?;
    match (client_lock::hold_row(&mut transaction, stack).await?, lock) {
        (Some(held), id) if id != Some(&held.id) => return Err(Refusal::Locked(held)),
        (None, Some(_)) => return Err(Refusal::LockGone),
        _ => {}
    }
    let fence = client_lock::shut_out_daemon(&mut transaction, stack).await?;
    let before = read_snapshot(store, &mut transaction, stack).await?;
    Ok(Revision { before, transaction, lease: Lease { store: store.clone(), stack, fence } })
}

async fn read_snapshot(
    store: &Store,
    connection: &mut PgConnection,
    stack: StackId,
) -> Result<StateSnapshot> {
    let row = sqlx::query_as(
        "SELECT *, EXISTS (SELECT FROM runs WHERE stack_id = $1 AND apply_started_at > extras_at)
             AS applied_since
         FROM stacks WHERE id = $1",
    );
    let row: Row = row.bind(stack).fetch_one(&mut *connection).await?;
    let objects = state::objects_through(store, &mut *connection, stack, &Page::ALL).await?;
    let outputs = state::outputs_through(store, &mut *connection, stack, &Page::ALL).await?;
    let mut extras: Extras =
        store.unseal_or_default(Place::Extras(stack), row.extras_key_id, row.extras)?;
    if row.applied_since {
        extras.forget_last_run();
    }
    let state = State {
        lineage: row.lineage,
        serial: row.serial.cast_unsigned(),
        objects: objects.into_iter().map(|(addr, object)| (addr, object.into())).collect(),
        outputs: outputs.into_iter().map(|(name, output)| (name.into(), output)).collect(),
        extras,
        ..State::default()
    };
    Ok(StateSnapshot {
        state,
        has_state: row.has_state,
        lock: row.lock.held(),
        backend_mode: row.backend_mode,
    })
}

impl Revision {
    /// Stores `state`, and gives its serial: its own, if that is higher than the stored one.
    ///
    /// What the daemon knew of the stack was about another state, so it all goes, and the next plan
    /// that would change anything waits for approval. A watched stack is watched no longer.
    pub async fn commit(self, state: &State, mut entry: AuditEntry<'_>) -> Result<u64> {
        let Self { before, mut transaction, lease } = self;
        runs::retire_within(&mut transaction, lease.stack, None).await?;
        let query = sqlx::query(
            "WITH drift AS (
                 UPDATE drift SET resolved_at = now() WHERE stack_id = $1 AND resolved_at IS NULL AND NOT is_unplanned)
             UPDATE stacks SET edited = true, status = 'pending', reason = NULL, check_requested = true,
                 backend_mode = CASE WHEN backend_mode IN ('watched', 'empty') THEN 'unused' ELSE backend_mode END
             WHERE id = $1",
        );
        query.bind(lease.stack).execute(&mut *transaction).await?;
        let serial = lease.replace_state(&mut transaction, &before.state, state).await?;
        entry.detail["serial"] = json!(serial);
        audit::record(&mut transaction, Some(lease.stack), &entry).await?;
        transaction.commit().await?;
        Ok(serial)
    }

    /// Takes effect with either kind of commit.
    pub async fn set_backend(&mut self, record: &BackendRecord<'_, impl Memo>) -> Result<()> {
        record.save_within(&self.lease, &mut self.transaction).await
    }

    /// Leaves the state as it is, and has the stack checked.
    pub async fn commit_unchanged(self, entry: AuditEntry<'_>) -> Result<()> {
        let Self { mut transaction, lease, .. } = self;
        let query = sqlx::query("UPDATE stacks SET check_requested = true WHERE id = $1");
        query.bind(lease.stack).execute(&mut *transaction).await?;
        audit::record(&mut transaction, Some(lease.stack), &entry).await?;
        Ok(transaction.commit().await?)
    }
}

impl Lease {
    /// Voids the baseline, and gives the new serial.
    pub(super) async fn replace_state(
        &self,
        connection: &mut PgConnection,
        old: &State,
        new: &State,
    ) -> Result<u64> {
        let (Self { store, stack, .. }, serial) = (self, new.serial.max(old.serial + 1));
        sqlx::query(
            "UPDATE stacks SET lineage = $2, serial = $3 - 1, has_state = true,
                 extras_key_id = $4, extras = $5, extras_at = now()
             WHERE id = $1",
        )
        .bind(stack)
        .bind(&new.lineage)
        .bind(serial.cast_signed())
        .bind(store.cipher.key_id())
        .bind(store.seal(Place::Extras(*stack), &new.extras)?)
        .execute(&mut *connection)
        .await?;
        self.journal(None, true).write_through(connection, &old.edits_to(new)).await?;
        Ok(serial)
    }
}
