//! What a stack's holder remembers between reconciliations.

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::PgConnection;

use super::Scope;
use super::sealing::Place;
use super::{Lease, Result, StackId, Store};

/// A stack has at most one of each type.
pub trait Memo: Serialize + DeserializeOwned {
    /// Stored data depends on it.
    const SUBJECT: &'static str;
}

/// All of a stack's, as they were read together.
pub struct Memos {
    pub(super) lease: Lease,
    /// A subject, a key id and what it sealed.
    pub(super) rows: Vec<(String, String, Vec<u8>)>,
}

impl Memos {
    pub fn get<M: Memo>(&self) -> Result<Option<M>> {
        let (store, place) = (&self.lease.store, Place::Memo(self.lease.stack, M::SUBJECT));
        let row = self.rows.iter().find(|(subject, ..)| subject == M::SUBJECT).cloned();
        row.map(|(_, key_id, sealed)| store.unseal(place, key_id, sealed)).transpose()
    }
}

pub async fn load<M: Memo>(store: &Store, stack: StackId) -> Result<Option<M>> {
    let query =
        sqlx::query_as("SELECT key_id, sealed FROM memos WHERE stack_id = $1 AND subject = $2");
    let row = query.bind(stack).bind(M::SUBJECT).fetch_optional(&store.pool).await?;
    let place = Place::Memo(stack, M::SUBJECT);
    row.map(|(key_id, sealed)| store.unseal(place, key_id, sealed)).transpose()
}

/// By the name of each stack that has one.
pub async fn load_all<M: Memo>(store: &Store, scope: &Scope) -> Result<Vec<(String, M)>> {
    let query = sqlx::query_as(
        "SELECT name, stack_id, key_id, sealed FROM memos JOIN stacks ON id = stack_id
         WHERE subject = $1 AND ($2::text[] IS NULL OR name ~ ANY($2))",
    );
    let rows = query.bind(M::SUBJECT).bind(scope.regexes()).fetch_all(&store.pool).await?;
    let open = |(name, stack, key_id, sealed)| {
        Ok((name, store.unseal(Place::Memo(stack, M::SUBJECT), key_id, sealed)?))
    };
    rows.into_iter().map(open).collect()
}

pub async fn forget<M: Memo>(lease: &Lease) -> Result<()> {
    let mut transaction = lease.begin().await?;
    let query = sqlx::query("DELETE FROM memos WHERE stack_id = $1 AND subject = $2");
    query.bind(lease.stack).bind(M::SUBJECT).execute(&mut *transaction).await?;
    Ok(transaction.commit().await?)
}

pub async fn save<M: Memo>(lease: &Lease, memo: &M) -> Result<()> {
    let mut transaction = lease.begin().await?;
    save_within(lease, &mut transaction, memo).await?;
    Ok(transaction.commit().await?)
}

pub(super) async fn save_within<M: Memo>(
    lease: &Lease,
    connection: &mut PgConnection,
    memo: &M,
) -> Result<()> {
    let sealed = lease.store.seal(Place::Memo(lease.stack, M::SUBJECT), memo)?;
    sqlx::query(
        "INSERT INTO memos VALUES ($1, $2, $3, $4)
         ON CONFLICT (stack_id, subject) DO UPDATE SET key_id = $3, sealed = $4",
    )
    .bind(lease.stack)
    .bind(M::SUBJECT)
    .bind(lease.store.cipher.key_id())
    .bind(sealed)
    .execute(connection)
    .await?;
    Ok(())
}
