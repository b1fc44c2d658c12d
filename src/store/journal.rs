//! Writing state: one statement for each commit, which checks the lease as it writes.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::database::Place;
use super::{Lease, RunId, StoreError};
use crate::module::addr::Mode;
use crate::state::{Edit, Journal, JournalError};

const COMMIT: &str = "
    WITH held AS (
        UPDATE stacks SET serial = serial + 1, has_state = has_state OR $4
        WHERE id = $1 AND fence = $2 RETURNING serial),
    edit AS (
        SELECT given.*, held.serial, sha256(convert_to(name, 'UTF8')) AS hash
        FROM held, unnest($7::text[], $8::text[], $9::text[], $10::bytea[])
            AS given (kind, name, address, sealed)),
    void_baseline AS (
        DELETE FROM baselines USING held WHERE stack_id = $1 AND $3),
    history AS (
        INSERT INTO state_history (stack_id, serial, kind, name, run_id, key_id, sealed)
        SELECT $1, serial, kind, name, $5, $6, sealed FROM edit WHERE kind IN ('managed', 'output')),
    put_objects AS (
        INSERT INTO objects (stack_id, address_hash, address, managed, key_id, sealed)
        SELECT $1, hash, name, kind = 'managed', $6, sealed FROM edit
        WHERE kind IN ('managed', 'data') AND sealed IS NOT NULL
        ON CONFLICT (stack_id, address_hash) DO UPDATE SET key_id = $6, sealed = excluded.sealed),
    remove_objects AS (
        DELETE FROM objects WHERE stack_id = $1 AND address_hash = ANY(ARRAY(
            SELECT hash FROM edit WHERE kind IN ('managed', 'data') AND sealed IS NULL))),
    put_outputs AS (
        INSERT INTO outputs (stack_id, name, key_id, sealed)
        SELECT $1, name, $6, sealed FROM edit WHERE kind = 'output' AND sealed IS NOT NULL
        ON CONFLICT (stack_id, name) DO UPDATE SET key_id = $6, sealed = excluded.sealed),
    remove_outputs AS (
        DELETE FROM outputs WHERE stack_id = $1 AND name = ANY(ARRAY(
            SELECT name FROM edit WHERE kind = 'output' AND sealed IS NULL))),
    open_intents AS (
        INSERT INTO intents (stack_id, id, address, run_id, key_id, sealed)
        SELECT $1, name, address, $5, $6, sealed FROM edit
        WHERE kind = 'intent' AND sealed IS NOT NULL),
    close_intents AS (
        DELETE FROM intents WHERE stack_id = $1 AND id = ANY(ARRAY(
            SELECT name FROM edit WHERE kind = 'intent' AND sealed IS NULL)))
    SELECT FROM held";

pub struct StackJournal<'a> {
    lease: &'a Lease,
    run: Option<RunId>,
    voids_baseline: bool,
}

impl Lease {
    /// With `voids_baseline`, the first write takes the baseline with it. So not even a crash can
    /// leave a half-applied commit to be rolled back as drift.
    pub fn journal(&self, run: Option<RunId>, voids_baseline: bool) -> StackJournal<'_> {
        StackJournal { lease: self, run, voids_baseline }
    }
}

/// What an edit makes of the row that it names. With nothing sealed, the row is removed.
#[derive(Default)]
struct Row {
    address: Option<String>,
    sealed: Option<Vec<u8>>,
}

impl StackJournal<'_> {
    async fn write(&self, edits: Vec<Edit>) -> Result<(), StoreError> {
        // One statement can change a row only once, so the last edit of each stands.
        let rows: BTreeMap<_, _> =
            edits.iter().map(|edit| self.row(edit)).collect::<Result<_, _>>()?;
        let puts_managed =
            rows.iter().any(|((kind, _), row)| *kind == "managed" && row.sealed.is_some());
        let (kinds, names, addresses, sealed): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = rows
            .into_iter()
            .map(|((kind, name), row)| (kind, name, row.address, row.sealed))
            .collect();
        let Lease { store, stack, fence } = self.lease;
        sqlx::query(COMMIT)
            .bind(stack)
            .bind(fence)
            .bind(self.voids_baseline)
            .bind(puts_managed)
            .bind(self.run)
            .bind(store.cipher.key_id())
            .bind(kinds)
            .bind(names)
            .bind(addresses)
            .bind(sealed)
            .fetch_optional(&store.pool)
            .await?
            .ok_or(StoreError::LeaseLost)?;
        Ok(())
    }

    fn row(&self, edit: &Edit) -> Result<((&'static str, String), Row), StoreError> {
        let Lease { store, stack, .. } = self.lease;
        let (kind, name) = match edit {
            Edit::Put(address, _) | Edit::Remove(address) => match address.instance.resource.mode {
                Mode::Managed => ("managed", address.to_string()),
                Mode::Data => ("data", address.to_string()),
            },
            Edit::SetOutput(name, _) | Edit::RemoveOutput(name) => ("output", name.to_string()),
            Edit::Open(intent) => ("intent", intent.id.to_string()),
            Edit::Close(id) => ("intent", id.to_string()),
        };
        let mut row = Row::default();
        row.sealed = match edit {
            Edit::Put(_, object) => Some(store.seal(Place::Object(*stack, &name), object)?),
            Edit::SetOutput(_, output) => Some(store.seal(Place::Output(*stack, &name), output)?),
            Edit::Open(intent) => {
                row.address = Some(intent.object.to_string());
                Some(store.seal(Place::Intent(*stack, &name), intent)?)
            }
            Edit::Remove(_) | Edit::RemoveOutput(_) | Edit::Close(_) => None,
        };
        Ok(((kind, name), row))
    }

    async fn read_serial(&self) -> Result<u64, StoreError> {
        let Lease { store, stack, fence } = self.lease;
        let query = sqlx::query_scalar("SELECT serial FROM stacks WHERE id = $1 AND fence = $2");
        let serial = query.bind(stack).bind(fence).fetch_optional(&store.pool).await?;
        serial.map(i64::cast_unsigned).ok_or(StoreError::LeaseLost)
    }
}

#[async_trait]
impl Journal for StackJournal<'_> {
    async fn serial(&self) -> Result<u64, JournalError> {
        self.read_serial().await.map_err(|error| JournalError(error.into()))
    }

    async fn commit(&self, edits: Vec<Edit>) -> Result<(), JournalError> {
        self.write(edits).await.map_err(|error| JournalError(error.into()))
    }
}
