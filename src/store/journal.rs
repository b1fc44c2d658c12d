//! Writing state: one transaction for each commit, which checks the lease as it writes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use sqlx::PgExecutor;

use super::sealing::Place;
use super::{Lease, Result, RunId, StoreError, late};
use crate::state::{Edit, Journal, JournalError};

const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// A host that has vanished neither answers nor ends the connection.
const MAX_ATTEMPT_TIME: Duration = Duration::from_secs(60);

pub struct StackJournal<'a> {
    lease: &'a Lease,
    run: Option<RunId>,
    voids_baseline: bool,
    has_written: AtomicBool,
}

impl Lease {
    pub async fn serial(&self) -> Result<u64> {
        let query = sqlx::query_scalar("SELECT serial FROM stacks WHERE id = $1 AND fence = $2");
        let serial =
            query.bind(self.stack).bind(self.fence).fetch_optional(&self.store.pool).await?;
        serial.map(i64::cast_unsigned).ok_or(StoreError::LeaseLost)
    }

    /// With `voids_baseline`, the first write takes the baseline with it. So not even a crash can
    /// leave a half-applied commit to be rolled back as drift.
    pub fn journal(&self, run: Option<RunId>, voids_baseline: bool) -> StackJournal<'_> {
        StackJournal { lease: self, run, voids_baseline, has_written: AtomicBool::new(false) }
    }
}

/// An edit as `commit_state` takes it: its kind, its row's name, an intent's address, and the new value.
type Row = (&'static str, String, Option<String>, Option<Vec<u8>>);

impl StackJournal<'_> {
    pub(super) async fn write_through(
        &self,
        executor: impl PgExecutor<'_>,
        edits: &[Edit],
    ) -> Result<()> {
        let (kinds, names, addresses, sealed): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            edits.iter().map(|edit| self.row(edit)).collect::<Result<_, _>>()?;
        let Lease { store, stack, fence } = self.lease;
        let held: bool =
            sqlx::query_scalar("SELECT commit_state($1, $2, $3, $4, $5, $6, $7, $8, $9)")
                .bind(stack)
                .bind(fence)
                .bind(self.run)
                .bind(self.voids_baseline)
                .bind(store.cipher.key_id())
                .bind(kinds)
                .bind(names)
                .bind(addresses)
                .bind(sealed)
                .fetch_one(executor)
                .await?;
        if held { Ok(()) } else { Err(StoreError::LeaseLost) }
    }

    /// In a transaction, so that an attempt which was given up cannot land after a later write.
    async fn attempt(&self, edits: &[Edit]) -> Result<()> {
        let mut transaction = self.lease.store.pool.begin().await?;
        self.write_through(&mut *transaction, edits).await?;
        Ok(transaction.commit().await?)
    }

    /// What has happened is held for as long as the database is away, since it is recorded nowhere
    /// else. What is yet to begin is given up after a while. Writing the same edits twice does no harm.
    async fn write(&self, edits: &[Edit]) -> Result<()> {
        let closed =
            edits.iter().find_map(|edit| if let Edit::Close(id) = edit { Some(*id) } else { None });
        let begins = !self.has_written.swap(true, Ordering::Relaxed)
            || edits.iter().any(|edit| matches!(edit, Edit::Open(_)));
        let is_result = closed.is_some() || !begins;
        let (patience, mut has_warned) = (Instant::now() + self.lease.store.lease_time, false);
        loop {
            let mut outcome = in_time(self.attempt(edits)).await;
            if let (Err(StoreError::LeaseLost), Some(intent)) = (&outcome, closed) {
                outcome = in_time(late::keep(self.lease, intent, edits)).await.and(outcome);
            }
            match outcome {
                Err(error) if error.is_transient() && (is_result || Instant::now() < patience) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(
                            "a write to the state is held until the database is back: {error}"
                        );
                    }
                    tokio::time::sleep(RETRY_INTERVAL).await;
                }
                other => return other,
            }
        }
    }

    fn row(&self, edit: &Edit) -> Result<Row> {
        let Lease { store, stack, .. } = self.lease;
        Ok(match edit {
            Edit::Put(address, object) => {
                let name = address.to_string();
                let sealed = store.seal(Place::Object(*stack, &name), object)?;
                (address.instance.resource.mode.as_str(), name, None, Some(sealed))
            }
            Edit::SetOutput(name, output) => {
                let sealed = store.seal(Place::Output(*stack, name), output)?;
                ("output", name.to_string(), None, Some(sealed))
            }
            Edit::Open(intent) => {
                let id = intent.id.to_string();
                let sealed = store.seal(Place::Intent(*stack, &id), intent)?;
                ("intent", id, Some(intent.object.to_string()), Some(sealed))
            }
            Edit::Remove(address) => {
                (address.instance.resource.mode.as_str(), address.to_string(), None, None)
            }
            Edit::RemoveOutput(name) => ("output", name.to_string(), None, None),
            Edit::Close(id) => ("intent", id.to_string(), None, None),
        })
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(MAX_ATTEMPT_TIME, work).await.map_err(|_| StoreError::Timeout)?
}

#[async_trait]
impl Journal for StackJournal<'_> {
    async fn serial(&self) -> Result<u64, JournalError> {
        in_time(self.lease.serial()).await.map_err(|error| JournalError(error.into()))
    }

    async fn commit(&self, edits: Vec<Edit>) -> Result<(), JournalError> {
        self.write(&edits).await.map_err(|error| JournalError(error.into()))
    }
}
