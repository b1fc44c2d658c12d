//! How stacks stand to their backends, and which of those other stacks read.

use std::collections::BTreeSet;

use sqlx::PgConnection;

use super::{BackendMode, Lease, Memo, Result, Store, memos};
use crate::state::State;

/// All that is stored of a stack's backend.
pub struct BackendRecord<'a, M> {
    pub mode: BackendMode,
    pub place: Option<&'a str>,
    pub memo: &'a M,
}

impl<M: Memo> BackendRecord<'_, M> {
    pub async fn save(&self, lease: &Lease) -> Result<()> {
        let mut transaction = lease.begin().await?;
        self.save_within(lease, &mut transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// Also makes a watched stack's state `new` in place of `old`. Another program has applied
    /// something, so the baseline no longer says what.
    pub async fn save_with_state(&self, lease: &Lease, old: &State, new: &State) -> Result<()> {
        let mut transaction = lease.begin().await?;
        lease.replace_state(&mut transaction, old, new).await?;
        self.save_within(lease, &mut transaction).await?;
        Ok(transaction.commit().await?)
    }

    pub(super) async fn save_within(
        &self,
        lease: &Lease,
        connection: &mut PgConnection,
    ) -> Result<()> {
        let query =
            sqlx::query("UPDATE stacks SET backend_mode = $2, backend_place = $3 WHERE id = $1");
        query.bind(lease.stack).bind(self.mode).bind(self.place).execute(&mut *connection).await?;
        memos::save_within(lease, connection, self.memo).await
    }
}

/// The stacks that name `place` as their backend, vanished ones too.
pub async fn at(store: &Store, place: &str) -> Result<Vec<(String, BackendMode)>> {
    let query = sqlx::query_as(
        "SELECT name, backend_mode FROM stacks WHERE backend_place = $1 ORDER BY name",
    );
    Ok(query.bind(place).fetch_all(&store.pool).await?)
}

pub async fn note_reads(lease: &Lease, places: &BTreeSet<String>) -> Result<()> {
    let query = sqlx::query("UPDATE stacks SET read_places = $3 WHERE id = $1 AND fence = $2");
    query
        .bind(lease.stack)
        .bind(lease.fence)
        .bind(Vec::from_iter(places))
        .execute(&lease.store.pool)
        .await?;
    Ok(())
}

/// The names of the stacks whose backends the stack `name` reads.
pub async fn read_by(store: &Store, name: &str) -> Result<Vec<String>> {
    let query = sqlx::query_scalar(
        "SELECT name FROM stacks WHERE name <> $1 AND configured AND NOT gone
             AND backend_place = ANY((SELECT read_places FROM stacks WHERE name = $1)::text[]) ORDER BY name",
    );
    Ok(query.bind(name).fetch_all(&store.pool).await?)
}

/// The names of the stacks that read this one's backend.
pub async fn readers(lease: &Lease) -> Result<Vec<String>> {
    let query = sqlx::query_scalar(
        "SELECT name FROM stacks WHERE id <> $1 AND configured AND NOT gone AND cardinality(read_places) > 0
             AND (SELECT backend_place FROM stacks WHERE id = $1) = ANY(read_places) ORDER BY name",
    );
    Ok(query.bind(lease.stack).fetch_all(&lease.store.pool).await?)
}
