//! When each stack lists objects next, what could not be listed, and the listings that stacks share.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sealing::Place;
use super::{Result, Scope, StackId, Store};

/// Stored data has this form.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Unlisted {
    pub stack: String,
    /// Null if nothing could be listed.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub reason: String,
}

/// One object of a listing. Stored data has this form.
#[derive(Clone, Serialize, Deserialize)]
pub struct Listed {
    pub id: String,
    pub name: String,
    pub identity: serde_json::Value,
    pub keys: Vec<i64>,
}

#[derive(sqlx::FromRow)]
pub struct Schedule {
    pub id: StackId,
    pub name: String,
    /// Those of its last discovery.
    pub settings: Option<String>,
    pub is_due: bool,
}

/// None while a stack has yet to be read, since its objects would pass for unmanaged.
pub async fn schedules(store: &Store) -> Result<Vec<Schedule>> {
    let query = sqlx::query_as(
        "SELECT id, name, settings, coalesce(due_at <= now(), true) AS is_due
         FROM stacks LEFT JOIN discoveries ON stack_id = id
         WHERE configured AND NOT gone AND has_state AND NOT EXISTS (
             SELECT FROM stacks WHERE configured AND NOT gone AND status = 'pending' AND last_check_at IS NULL)
         ORDER BY due_at NULLS FIRST",
    );
    Ok(query.fetch_all(&store.pool).await?)
}

/// False if it is not due, or another replica has begun. It is due again after `retry`.
pub async fn claim(store: &Store, stack: StackId, settings: &str, retry: Duration) -> Result<bool> {
    let query = sqlx::query(
        "INSERT INTO discoveries VALUES ($1, $2, now() + $3) ON CONFLICT (stack_id) DO UPDATE
         SET settings = $2, due_at = now() + $3 WHERE discoveries.due_at <= now() OR discoveries.settings <> $2",
    );
    Ok(query.bind(stack).bind(settings).bind(retry).execute(&store.pool).await?.rows_affected()
        == 1)
}

pub async fn finish(
    store: &Store,
    stack: StackId,
    settings: &str,
    unlisted: &[Unlisted],
    next_in: Duration,
) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO discoveries VALUES ($1, $2, now() + $3, $4, $5) ON CONFLICT (stack_id) DO UPDATE
         SET settings = $2, due_at = now() + $3, key_id = $4, sealed = $5",
    );
    let query = query.bind(stack).bind(settings).bind(next_in).bind(store.cipher.key_id());
    query.bind(store.seal(Place::Discovery(stack), &unlisted)?).execute(&store.pool).await?;
    Ok(())
}

/// Drops what was found by all stacks but these.
pub async fn retain(store: &Store, stacks: &[String]) -> Result<()> {
    let query = sqlx::query(
        "WITH ended AS (DELETE FROM discoveries WHERE stack_id NOT IN (SELECT id FROM stacks WHERE name = ANY($1)) RETURNING stack_id)
         DELETE FROM unmanaged WHERE stack_id IN (TABLE ended)",
    );
    query.bind(stacks).execute(&store.pool).await?;
    Ok(())
}

pub async fn unlisted(store: &Store, scope: &Scope) -> Result<Vec<Unlisted>> {
    let query = sqlx::query_as(
        "SELECT stack_id, key_id, sealed FROM discoveries JOIN stacks ON id = stack_id
         WHERE $1::text[] IS NULL OR name ~ ANY($1) ORDER BY name",
    );
    let rows = query.bind(scope.regexes()).fetch_all(&store.pool).await?.into_iter();
    let own = rows.map(|(stack, key_id, sealed)| {
        store.unseal_or_default::<Vec<_>>(Place::Discovery(stack), key_id, sealed)
    });
    Ok(own.collect::<Result<Vec<_>>>()?.concat())
}

pub async fn listing(store: &Store, scope: i64, max_age: Duration) -> Result<Option<Vec<Listed>>> {
    let query = sqlx::query_as(
        "SELECT key_id, sealed FROM listings WHERE scope = $1 AND listed_at > now() - $2",
    );
    let row = query.bind(scope).bind(max_age).fetch_optional(&store.pool).await?;
    row.map(|(key_id, sealed)| store.unseal(Place::Listing(scope), key_id, sealed)).transpose()
}

pub async fn save_listing(store: &Store, scope: i64, objects: &[Listed]) -> Result<()> {
    let query = sqlx::query(
        "WITH old AS (DELETE FROM listings WHERE scope <> $1 AND listed_at < now() - interval '7 days')
         INSERT INTO listings VALUES ($1, now(), $2, $3)
         ON CONFLICT (scope) DO UPDATE SET listed_at = now(), key_id = $2, sealed = $3",
    );
    let query = query
        .bind(scope)
        .bind(store.cipher.key_id())
        .bind(store.seal(Place::Listing(scope), &objects)?);
    query.execute(&store.pool).await?;
    Ok(())
}
