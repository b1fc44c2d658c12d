//! Where a stack's working folder is, and the contents of the files that it keeps there.

use std::collections::{BTreeMap, BTreeSet};

use super::sealing::Place;
use super::{Lease, Result, StackId, Store};
use crate::lang::functions::hex;
use crate::source::git::ContentId;

/// Both are relative: a folder under `stacks/`, and the top of the checkout in that.
#[derive(Clone, sqlx::FromRow)]
pub struct FolderNames {
    pub folder: String,
    pub checkout: String,
}

impl FolderNames {
    /// Those that a new stack gets, unless a renamed one has that folder.
    pub fn usual(stack: &str, clone_name: &str) -> Self {
        Self { folder: stack.to_owned(), checkout: format!("clone/{clone_name}") }
    }
}

pub async fn find(store: &Store, stack: StackId) -> Result<Option<FolderNames>> {
    let query =
        sqlx::query_as("SELECT folder, checkout FROM stacks WHERE id = $1 AND folder IS NOT NULL");
    Ok(query.bind(stack).fetch_optional(&store.pool).await?)
}

/// For a stack that has none. No stack's name has a `~`.
pub async fn assign(lease: &Lease, usual: &FolderNames) -> Result<FolderNames> {
    let query = sqlx::query_as(
        "UPDATE stacks SET checkout = coalesce(checkout, $3), folder = coalesce(folder,
             CASE WHEN EXISTS (SELECT FROM stacks WHERE folder = $2) THEN $2 || '~' || id ELSE $2 END)
         WHERE id = $1 RETURNING folder, checkout",
    );
    Ok(query
        .bind(lease.stack)
        .bind(&usual.folder)
        .bind(&usual.checkout)
        .fetch_one(&lease.store.pool)
        .await?)
}

/// Those of `wanted` that the database lacks.
pub async fn unstored(lease: &Lease, wanted: BTreeSet<ContentId>) -> Result<Vec<ContentId>> {
    let mut wanted =
        BTreeMap::from_iter(wanted.into_iter().map(|id| (hash(&lease.store, &id), id)));
    let query = sqlx::query_scalar("SELECT hash FROM kept_files WHERE stack_id = $1");
    let stored: Vec<String> = query.bind(lease.stack).fetch_all(&lease.store.pool).await?;
    stored.iter().for_each(|hash| drop(wanted.remove(hash)));
    Ok(wanted.into_values().collect())
}

pub async fn write(lease: &Lease, contents: &[(&ContentId, Vec<u8>)]) -> Result<()> {
    let Lease { store, stack, .. } = lease;
    let row = |(id, bytes): &(&ContentId, Vec<u8>)| {
        let hash = hash(store, id);
        Ok((store.seal_compressed(Place::KeptFile(*stack, &hash), bytes)?, hash))
    };
    let (sealed, hashes): (Vec<_>, Vec<_>) = contents.iter().map(row).collect::<Result<_>>()?;
    let mut transaction = lease.begin().await?;
    let query = sqlx::query(
        "INSERT INTO kept_files SELECT $1, hash, $2, sealed
         FROM unnest($3::text[], $4::bytea[]) AS given (hash, sealed) ON CONFLICT DO NOTHING",
    );
    let query = query.bind(stack).bind(store.cipher.key_id()).bind(hashes).bind(sealed);
    query.execute(&mut *transaction).await?;
    Ok(transaction.commit().await?)
}

/// Those of `wanted` that the database has, in no order.
pub async fn read(store: &Store, stack: StackId, wanted: &[ContentId]) -> Result<Vec<Vec<u8>>> {
    let query = sqlx::query_as(
        "SELECT hash, key_id, sealed FROM kept_files WHERE stack_id = $1 AND hash = ANY($2)",
    );
    let hashes = Vec::from_iter(wanted.iter().map(|id| hash(store, id)));
    let rows: Vec<(String, _, _)> = query.bind(stack).bind(hashes).fetch_all(&store.pool).await?;
    let open = |(hash, key_id, sealed): (String, _, _)| {
        store.unseal_compressed(Place::KeptFile(stack, &hash), key_id, sealed)
    };
    rows.into_iter().map(open).collect()
}

pub async fn retain(lease: &Lease, used: &BTreeSet<ContentId>) -> Result<()> {
    let hashes = Vec::from_iter(used.iter().map(|id| hash(&lease.store, id)));
    let mut transaction = lease.begin().await?;
    let query = sqlx::query(
        "DELETE FROM kept_files WHERE stack_id = $1
         AND NOT EXISTS (SELECT FROM unnest($2::text[]) AS used WHERE used = hash)",
    );
    query.bind(lease.stack).bind(hashes).execute(&mut *transaction).await?;
    Ok(transaction.commit().await?)
}

/// A plain hash would let a reader of the database test a guess at a file.
fn hash(store: &Store, id: &ContentId) -> String {
    hex(&store.cipher.digester("kept file").with(id.as_str()).finish())
}
