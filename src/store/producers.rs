//! What one stack needs to know of those that it depends on.

use super::sealing::Place;
use super::{BackendMode, Result, StackId, StackStatus, Store};
use crate::state::Output;

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct Producer {
    pub name: String,
    /// The table of the settings whose glob found it.
    pub pattern: Option<String>,
    /// The glob whose settings its own table starts from.
    pub inherits: Option<String>,
    pub repository: Option<String>,
    pub path: Option<String>,
    pub backend_mode: BackendMode,
    pub status: StackStatus,
    pub commit_id: Option<String>,
    pub applied_commit: Option<String>,
    pub vanished: bool,
    pub locked: bool,
    /// A plan of new inputs waits, was rejected or is only shown.
    pub is_behind: bool,
    /// It is about to be reconciled.
    pub check_requested: bool,
}

/// The stacks with these names, and those that the globs of tables with these names match.
pub async fn list(store: &Store, names: &[&str]) -> Result<Vec<Producer>> {
    let query = sqlx::query_as(
        "SELECT *, gone OR NOT configured AS vanished, client_lock IS NOT NULL AS locked,
             EXISTS (SELECT FROM runs WHERE stack_id = stacks.id AND standing
                 AND basis = 'new_inputs') AS is_behind
         FROM stacks WHERE name = ANY($1) OR (configured AND (pattern = ANY($1) OR inherits = ANY($1))) ORDER BY name",
    );
    Ok(query.bind(names).fetch_all(&store.pool).await?)
}

/// The names of the stacks whose state has this lineage.
pub async fn with_lineage(store: &Store, lineage: &str) -> Result<Vec<String>> {
    let query = sqlx::query_scalar("SELECT name FROM stacks WHERE lineage = $1 AND serial > 0");
    Ok(query.bind(lineage).fetch_all(&store.pool).await?)
}

pub async fn output(store: &Store, stack: &str, name: &str) -> Result<Option<Output>> {
    let query = sqlx::query_as(
        "SELECT id, key_id, sealed FROM outputs JOIN stacks ON id = stack_id
         WHERE stacks.name = $1 AND outputs.name = $2",
    );
    let row: Option<(StackId, _, _)> =
        query.bind(stack).bind(name).fetch_optional(&store.pool).await?;
    row.map(|(id, key_id, sealed)| store.unseal(Place::Output(id, name), key_id, sealed))
        .transpose()
}

/// Asks for a check of the stacks that `names` stand for, as in [`Store::producers`], and gives
/// their own names. Until it is over, they do not count as settled.
pub async fn request_checks(store: &Store, names: &[&str]) -> Result<Vec<String>> {
    let query = sqlx::query_scalar(
        "UPDATE stacks SET check_requested = true,
             status = CASE WHEN status = 'in_sync' THEN 'pending' ELSE status END
         WHERE id IN (
             SELECT id FROM stacks WHERE configured AND (name = ANY($1) OR pattern = ANY($1))
             ORDER BY id FOR NO KEY UPDATE)
         RETURNING name",
    );
    Ok(query.bind(names).fetch_all(&store.pool).await?)
}
