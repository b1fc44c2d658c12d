//! The lock on a stack: a lease on the database's clock, with a fencing number.
//!
//! A holder keeps its leases between reconciliations, since a stack's working folder is on its disk.
//! One heartbeat extends them all: see [`Presence`](super::Presence).
//! Every transaction that writes to a stack locks the stack's row first.

use std::time::Duration;

use sqlx::{PgConnection, PgTransaction};

use super::run_state::RunEvent;
use super::transitions::{RunSelection, advance};
use super::{FolderNames, Result, StackId, Store, StoreError};

/// How long a lease lasts without being renewed, unless the settings say otherwise.
pub const LEASE_TIME: Duration = Duration::from_secs(20);

/// The right to write to one stack, for one reconciliation.
#[derive(Clone)]
pub struct Lease {
    pub(super) store: Store,
    pub stack: StackId,
    pub(super) fence: i64,
}

/// What had been asked of a stack when its lease was taken.
#[derive(Clone, sqlx::FromRow)]
pub struct Claim {
    id: StackId,
    fence: i64,
    pub check_requested: bool,
    /// Someone asked not to wait for the retry of a failed apply.
    pub retry_requested: bool,
    /// It stays set until versions have been chosen afresh.
    pub upgrade_requested: bool,
    /// How many requests for a reconciliation have been made, and how many answered.
    pub requested: i64,
    pub answered: i64,
    folder: Option<String>,
    checkout: Option<String>,
}

impl Claim {
    /// `None` before the stack's first check.
    pub fn folder_names(&self) -> Option<FolderNames> {
        Some(FolderNames { folder: self.folder.clone()?, checkout: self.checkout.clone()? })
    }
}

impl Store {
    /// `None` while another holder or a client has the stack. Whatever was running under an earlier fence
    /// is over, so its runs become `interrupted`. By asking, `holder` says that it makes no call for the stack.
    ///
    /// A replica that has its share leaves a free stack to the others for a while. And after a restart of
    /// the database, holders get a while to renew.
    pub async fn acquire(&self, name: &str, holder: &str) -> Result<Option<(Lease, Claim)>> {
        let mut transaction = self.pool.begin().await?;
        let claim: Option<Claim> = sqlx::query_as(
            "WITH before AS (
                 SELECT * FROM stacks
                 WHERE name = $1 AND client_lock IS NULL AND CASE
                     WHEN holder = $2 THEN true
                     WHEN holder IS NOT NULL
                         AND greatest(held_until(stacks), pg_postmaster_start_time() + $4) > now() THEN false
                     ELSE coalesce(held_until(stacks) < now() - $4, true) OR surplus($2) < 0 END
                 FOR NO KEY UPDATE)
             UPDATE stacks SET holder = $2, fence = before.fence + 1, lease_until = now() + $3,
                 check_requested = false,
                 retry_requested = before.retry_requested AND before.requested > before.answered
             FROM before WHERE stacks.id = before.id
             RETURNING stacks.id, stacks.fence, before.requested, before.answered,
                 before.check_requested OR before.requested > before.answered AS check_requested,
                 before.retry_requested, before.upgrade_requested, before.folder, before.checkout",
        )
        .bind(name)
        .bind(holder)
        .bind(self.lease_time)
        .bind(self.lease_time / 2)
        .fetch_optional(&mut *transaction)
        .await?;
        let idle = sqlx::query(
            "UPDATE intents SET caller = NULL
             WHERE caller = $2 AND stack_id = (SELECT id FROM stacks WHERE name = $1)",
        );
        idle.bind(name).bind(holder).execute(&mut *transaction).await?;
        let Some(claim) = claim else {
            transaction.commit().await?;
            return Ok(None);
        };
        let stack = claim.id;
        interrupt(&mut transaction, &[stack]).await?;
        transaction.commit().await?;
        Ok(Some((Lease { store: self.clone(), stack, fence: claim.fence }, claim)))
    }

    /// Frees the leases of `holder`, or with `None` those of everyone.
    pub async fn release(&self, holder: Option<&str>) -> Result<()> {
        let mut transaction = self.pool.begin().await?;
        let stacks: Vec<StackId> = sqlx::query_scalar(
            "WITH gone AS (DELETE FROM replicas WHERE holder = coalesce($1, holder))
             UPDATE stacks SET holder = NULL, lease_until = now(), fence = fence + 1
             WHERE holder = coalesce($1, holder) RETURNING id",
        )
        .bind(holder)
        .fetch_all(&mut *transaction)
        .await?;
        interrupt(&mut transaction, &stacks).await?;
        Ok(transaction.commit().await?)
    }
}

impl Lease {
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Whether nobody has had the stack between `earlier` and this lease.
    pub fn directly_follows(&self, earlier: &Self) -> bool {
        (self.stack, self.fence) == (earlier.stack, earlier.fence + 1)
    }

    /// Leaves the stack to another replica.
    pub async fn give_up(&self) -> Result<()> {
        let query = sqlx::query(
            "UPDATE stacks SET holder = NULL, lease_until = now(), fence = fence + 1
             WHERE id = $1 AND fence = $2",
        );
        query.bind(self.stack).bind(self.fence).execute(&self.store.pool).await?;
        Ok(())
    }

    /// A transaction during which nobody can take the lease.
    pub(super) async fn begin(&self) -> Result<PgTransaction<'static>> {
        let mut transaction = self.store.pool.begin().await?;
        sqlx::query("SELECT FROM stacks WHERE id = $1 AND fence = $2 FOR NO KEY UPDATE")
            .bind(self.stack)
            .bind(self.fence)
            .fetch_optional(&mut *transaction)
            .await?
            .ok_or(StoreError::LeaseLost)?;
        Ok(transaction)
    }
}

/// An approved or requested run that has not begun to apply goes on waiting for the next holder.
pub(super) async fn interrupt(connection: &mut PgConnection, stacks: &[StackId]) -> Result<()> {
    let idle = sqlx::query(
        "WITH cut_off AS (
             UPDATE runs SET under_way = coalesce(under_way, '[]') || (
                 SELECT coalesce(jsonb_agg(jsonb_build_object(
                     'address', address, 'operation', 'call', 'since', opened_at)), '[]')
                 FROM intents WHERE stack_id = runs.stack_id AND run_id = runs.id
                     AND NOT coalesce(under_way, '[]') @> jsonb_build_array(jsonb_build_object('address', address)))
             WHERE stack_id = ANY($1) AND status = 'applying')
         UPDATE stacks SET status = 'pending' WHERE id = ANY($1) AND status = 'applying'",
    );
    idle.bind(stacks).execute(&mut *connection).await?;
    advance(connection, RunSelection::Active(stacks), RunEvent::EndLease).await?;
    Ok(())
}
