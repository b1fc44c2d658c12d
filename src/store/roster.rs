//! Which stacks there are, which have vanished, and carrying a vanished one's state to a new name.

use std::collections::BTreeSet;

use serde_json::json;

use super::audit::{self, AuditEntry};
use super::{Result, Store, StoreError};

const INSTANCE_KEY: &str = r#"\[([0-9]+|"([^"\\]|\\.)*")\]"#;

/// A stack that the settings name, or that one of their globs has found.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, sqlx::FromRow)]
pub struct Member {
    pub name: String,
    pub repository: String,
    pub path: String,
    /// The table of the settings whose glob found it.
    pub pattern: Option<String>,
    /// The glob that its own table inherits from.
    pub inherits: Option<String>,
    /// Its folder is not in Git.
    pub gone: bool,
    /// Its folder holds no configuration.
    pub emptied: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum RenameError {
    #[error(
        "`{0}` is still in the settings and in Git, and would start again from nothing; \
         move or remove it there first"
    )]
    InUse(String),
    #[error(
        "`{0}` has objects of its own; if they were pushed by mistake, `aplomb state rm` them first"
    )]
    Occupied(String),
    #[error("`{0}` is being applied, or is locked")]
    Busy(String),
    #[error("`{0}` has that name already")]
    Same(String),
    #[error("there is no stack `{0}`")]
    Unknown(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<sqlx::Error> for RenameError {
    fn from(error: sqlx::Error) -> Self {
        Self::Store(error.into())
    }
}

/// As they were last registered.
pub async fn members(store: &Store) -> Result<Vec<Member>> {
    let query = sqlx::query_as(
        "SELECT name, repository, path, pattern, inherits, gone, emptied FROM stacks
         WHERE configured AND repository IS NOT NULL",
    );
    Ok(query.fetch_all(&store.pool).await?)
}

/// Makes these the configured stacks. Any other keeps its state and shows as blocked, and so does
/// one of these that has state and is gone. Gives the names of those.
pub async fn register(store: &Store, members: &[Member]) -> Result<BTreeSet<String>> {
    let mut transaction = store.pool.begin().await?;
    // Rows that stay as they are are not touched, so a commit costs no write for each stack.
    sqlx::query(
        "WITH given AS (
             SELECT * FROM jsonb_to_recordset($1::text::jsonb) AS given (name text COLLATE \"C\",
                 repository text, path text, pattern text, inherits text, gone bool, emptied bool)),
         dropped AS (
             UPDATE stacks SET configured = false
             WHERE configured AND name NOT IN (SELECT name FROM given)),
         kept AS (
             UPDATE stacks AS old SET configured = true, repository = given.repository,
                 path = given.path, pattern = given.pattern, emptied = given.emptied,
                 gone = given.gone AND has_state, inherits = given.inherits,
                 inherits_changed = inherits_changed OR (commit_id IS NOT NULL
                     AND given.pattern IS NULL
                     AND coalesce(old.inherits, old.pattern) IS DISTINCT FROM given.inherits),
                 moved_from = coalesce(moved_from, CASE
                     WHEN has_state AND given.pattern IS NOT NULL AND old.path <> given.path
                     THEN old.path END)
             FROM given WHERE old.name = given.name
                 AND (configured, old.repository, old.path, old.pattern, old.inherits, old.emptied, old.gone)
                 IS DISTINCT FROM (true, given.repository, given.path, given.pattern,
                     given.inherits, given.emptied, given.gone AND has_state))
         INSERT INTO stacks (name, repository, path, pattern, inherits, lineage)
         SELECT name, repository, path, pattern, inherits, gen_random_uuid() FROM given
         WHERE name NOT IN (SELECT name FROM stacks) ON CONFLICT DO NOTHING",
    )
    .bind(json!(members).to_string())
    .execute(&mut *transaction)
    .await?;
    let gone = sqlx::query_scalar("SELECT name FROM stacks WHERE configured AND gone");
    let gone = gone.fetch_all(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(gone.into_iter().collect())
}

/// A vanished stack that was in this place, or that has at least half of its objects in one of the
/// `blocks`. Of several, the one that has the most.
pub async fn vanished_like(
    store: &Store,
    repository: &str,
    path: &str,
    blocks: &[String],
) -> Result<Option<String>> {
    let query = sqlx::query_scalar(
        "SELECT name FROM stacks, LATERAL (
             SELECT count(*) AS objects,
                 count(*) FILTER (WHERE regexp_replace(address, $4, '', 'g')
                     IN (SELECT unnest($3::text[]))) AS shared,
                 coalesce(repository = $1 AND path = $2, false) AS same_place
             FROM objects WHERE stack_id = stacks.id AND managed) AS compared
         WHERE (gone OR emptied OR NOT configured) AND objects > 0
             AND (same_place OR shared * 2 >= objects)
         ORDER BY same_place DESC, shared DESC, name LIMIT 1",
    );
    Ok(query
        .bind(repository)
        .bind(path)
        .bind(blocks)
        .bind(INSTANCE_KEY)
        .fetch_optional(&store.pool)
        .await?)
}

/// Gives the state and the history of the vanished stack `old` the name `new`. A stack of that
/// name must hold no object; its history is dropped.
pub async fn rename(store: &Store, old: &str, new: &str, by: &str) -> Result<(), RenameError> {
    let mut transaction = store.pool.begin().await?;
    let rows: Vec<(String, bool, bool, bool)> = sqlx::query_as(
        "SELECT name, configured AND NOT gone AND NOT emptied,
             status = 'applying' OR client_lock IS NOT NULL,
             backend_mode <> 'watched' AND EXISTS (SELECT FROM objects WHERE stack_id = stacks.id AND managed)
                 OR EXISTS (SELECT FROM intents WHERE stack_id = stacks.id)
         FROM stacks WHERE name IN ($1, $2) ORDER BY id FOR UPDATE",
    )
    .bind(old)
    .bind(new)
    .fetch_all(&mut *transaction)
    .await?;
    if !rows.iter().any(|(name, ..)| name == old) {
        return Err(RenameError::Unknown(old.into()));
    } else if old == new {
        return Err(RenameError::Same(old.into()));
    }
    for (name, in_use, busy, has_objects) in rows {
        if name == old && in_use {
            return Err(RenameError::InUse(name));
        } else if name == new && has_objects {
            return Err(RenameError::Occupied(name));
        } else if busy {
            return Err(RenameError::Busy(name));
        }
    }
    let stack = sqlx::query_scalar("SELECT rename_stack($1, $2)").bind(old).bind(new);
    let stack = stack.fetch_one(&mut *transaction).await?;
    let detail = json!({ "from": old, "to": new });
    let entry = AuditEntry { actor: by, action: "stack.rename", detail };
    audit::record(&mut transaction, Some(stack), &entry).await?;
    Ok(transaction.commit().await?)
}
