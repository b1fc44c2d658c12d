//! The objects that a stack has listed, and that no state has.

use serde_json::json;

use super::audit::{self, AuditEntry};
use super::notices::{self, NoticedUnmanaged};
use super::sealing::Place;
use super::{Page, Result, Scope, StackId, Store, Time, object_index};
use crate::engine::discovery::ToImport;

/// An import or an apply ends an object's report at once.
macro_rules! is_unmanaged {
    () => {
        "NOT EXISTS (SELECT FROM objects WHERE objects.keys && unmanaged.keys)"
    };
}

pub struct Found {
    pub object: ToImport,
    /// The first names it.
    pub keys: Vec<i64>,
    pub is_ignored: bool,
}

#[derive(sqlx::FromRow)]
pub struct Row {
    pub id: i64,
    pub stack: String,
    pub key: i64,
    pub is_ignored: bool,
    pub found_at: Time,
    pub acknowledged_by: Option<String>,
    key_id: String,
    sealed: Vec<u8>,
}

pub struct Unmanaged {
    pub row: Row,
    pub object: ToImport,
}

/// They take the place of all that the stack had found, but for the types in `unlisted`.
pub async fn replace(
    store: &Store,
    stack: StackId,
    found: &[Found],
    unlisted: &[String],
) -> Result<()> {
    object_index::update(store, None).await?;
    let found = Vec::from_iter(found.iter().filter_map(|it| Some((*it.keys.first()?, it))));
    let row = |(key, it): &(i64, &Found)| json!({ "key": key, "kind": it.object.kind, "keys": it.keys, "is_ignored": it.is_ignored });
    let sealed = found.iter().map(|(key, it)| store.seal(Place::Unmanaged(*key), &it.object));
    let mut transaction = store.pool.begin().await?;
    sqlx::query("SELECT FROM stacks WHERE id = $1 FOR NO KEY UPDATE")
        .bind(stack)
        .execute(&mut *transaction)
        .await?;
    let query = sqlx::query_scalar(concat!(
        "WITH given AS (
             SELECT DISTINCT ON (key) * FROM ROWS FROM (
                 json_to_recordset($2::text::json) AS (key bigint, kind text, keys bigint[], is_ignored boolean), unnest($3::bytea[])
             ) AS unmanaged (key, kind, keys, is_ignored, sealed) WHERE ",
        is_unmanaged!(),
        "), gone AS (DELETE FROM unmanaged WHERE stack_id = $1 AND kind <> ALL($5) AND key NOT IN (SELECT key FROM given)),
         saved AS (
             INSERT INTO unmanaged (stack_id, kind, key, keys, is_ignored, key_id, sealed)
             SELECT $1, kind, key, keys, is_ignored, $4, sealed FROM given ON CONFLICT (key, stack_id) DO UPDATE
             SET keys = excluded.keys, is_ignored = excluded.is_ignored, key_id = $4, sealed = excluded.sealed)
         SELECT key FROM given WHERE NOT is_ignored AND NOT EXISTS (SELECT FROM unmanaged WHERE key = given.key AND NOT is_ignored)",
    ));
    let query =
        query.bind(stack).bind(serde_json::Value::from_iter(found.iter().map(row)).to_string());
    let query =
        query.bind(sealed.collect::<Result<Vec<_>>>()?).bind(store.cipher.key_id()).bind(unlisted);
    let mut new =
        std::collections::HashSet::<i64>::from_iter(query.fetch_all(&mut *transaction).await?);
    let new = found.iter().filter(|(key, _)| new.remove(key)).map(|(_, it)| &it.object);
    let new = new.map(|it| NoticedUnmanaged {
        kind: it.kind.to_string(),
        id: it.id.clone(),
        name: it.name.clone(),
    });
    notices::tell_of_unmanaged(store, &mut transaction, stack, new.collect()).await?;
    Ok(transaction.commit().await?)
}

/// Oldest first. One that several stacks have found is listed under the first.
pub async fn list(
    store: &Store,
    scope: &Scope,
    silenced_too: bool,
    page: &Page<i64>,
) -> Result<Vec<Unmanaged>> {
    object_index::update(store, None).await?;
    let query = sqlx::query_as(concat!(
        "SELECT * FROM (
             SELECT DISTINCT ON (key) unmanaged.*, name AS stack FROM unmanaged JOIN stacks ON stacks.id = stack_id
             WHERE ($1::text[] IS NULL OR name ~ ANY($1)) AND ($2 OR NOT is_ignored AND acknowledged_by IS NULL)
             ORDER BY key, unmanaged.id) AS unmanaged
         WHERE ($3::bigint IS NULL OR id > $3) AND ",
        is_unmanaged!(),
        " ORDER BY id LIMIT $4",
    ));
    let rows = query
        .bind(scope.regexes())
        .bind(silenced_too)
        .bind(page.after)
        .bind(page.limit)
        .fetch_all(&store.pool)
        .await?;
    let open = |row: Row| {
        let object =
            store.unseal(Place::Unmanaged(row.key), row.key_id.clone(), row.sealed.clone())?;
        Ok(Unmanaged { row, object })
    };
    rows.into_iter().map(open).collect()
}

/// For each stack that lists objects, how many are neither ignored nor acknowledged.
pub async fn counts(store: &Store) -> Result<Vec<(String, i64)>> {
    let query = sqlx::query_as(concat!(
        "SELECT name, (SELECT count(*) FROM unmanaged WHERE stack_id = stacks.id AND NOT is_ignored AND acknowledged_by IS NULL AND ",
        is_unmanaged!(),
        ") FROM discoveries JOIN stacks ON id = stack_id",
    ));
    Ok(query.fetch_all(&store.pool).await?)
}

/// In each stack of `scope` that has found them. Without `by`, it takes that back.
pub async fn acknowledge(
    store: &Store,
    stack: StackId,
    scope: &Scope,
    keys: &[i64],
    by: Option<&str>,
    entry: &AuditEntry<'_>,
) -> Result<()> {
    let mut transaction = store.pool.begin().await?;
    let query = sqlx::query(
        "UPDATE unmanaged SET acknowledged_by = $3 FROM stacks
         WHERE stacks.id = stack_id AND key = ANY($2) AND ($1::text[] IS NULL OR name ~ ANY($1))",
    );
    query.bind(scope.regexes()).bind(keys).bind(by).execute(&mut *transaction).await?;
    audit::record(&mut transaction, Some(stack), entry).await?;
    Ok(transaction.commit().await?)
}

#[derive(Debug, thiserror::Error)]
pub enum ChoiceError {
    #[error("the stack has found no unmanaged object {0:?}; `aplomb unmanaged --all` lists them")]
    Unknown(String),
    #[error("several unmanaged objects are called {0:?}; write TYPE.ID")]
    Ambiguous(String),
}

/// Each of `ids` is an id or a name, which may follow its type and a dot.
pub fn choose<'a>(all: &'a [Unmanaged], ids: &[String]) -> Result<Vec<&'a Unmanaged>, ChoiceError> {
    let mut chosen = std::collections::BTreeMap::new();
    for id in ids {
        let having = |name: fn(&ToImport) -> &String| {
            let fits = |it: &ToImport| name(it) == id || format!("{}.{}", it.kind, name(it)) == *id;
            Some(Vec::from_iter(all.iter().filter(|it| fits(&it.object))))
                .filter(|it| !it.is_empty())
        };
        match having(|it| &it.id).or_else(|| having(|it| &it.name)).as_deref() {
            None => return Err(ChoiceError::Unknown(id.clone())),
            Some([only]) => chosen.insert(only.row.id, *only),
            Some(_) => return Err(ChoiceError::Ambiguous(id.clone())),
        };
    }
    Ok(chosen.into_values().collect())
}
