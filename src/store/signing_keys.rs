//! The keys of identity tokens. Each is published a day before it signs, and until a day after.

use serde_json::Value as Json;

use super::sealing::Place;
use super::{Result, Store};

macro_rules! is_due {
    () => {
        "NOT EXISTS (SELECT FROM signing_keys WHERE signs_from > now() - interval '30 days')"
    };
}

pub struct SigningKey {
    pub id: String,
    /// In PEM.
    pub private: String,
}

pub async fn needs_new(store: &Store) -> Result<bool> {
    Ok(sqlx::query_scalar(concat!("SELECT ", is_due!())).fetch_one(&store.pool).await?)
}

/// Does nothing if another replica has just added one. The very first key signs at once.
pub async fn add(store: &Store, key: &SigningKey, public: &Json) -> Result<()> {
    sqlx::query(concat!(
        "INSERT INTO signing_keys (id, public, key_id, sealed, signs_from)
         SELECT $1, $2, $3, $4,
             now() + CASE WHEN EXISTS (SELECT FROM signing_keys) THEN interval '1 day' ELSE '0' END
         WHERE ",
        is_due!()
    ))
    .bind(&key.id)
    .bind(public)
    .bind(store.cipher.key_id())
    .bind(store.seal(Place::SigningKey(&key.id), &key.private)?)
    .execute(&store.pool)
    .await?;
    Ok(())
}

/// Also deletes those that no token needs any more.
pub async fn published(store: &Store) -> Result<Vec<Json>> {
    let query = sqlx::query_scalar(
        "WITH retired AS (
             DELETE FROM signing_keys WHERE signs_from <
                 (SELECT max(signs_from) FROM signing_keys WHERE signs_from < now() - interval '1 day')
             RETURNING id)
         SELECT public FROM signing_keys WHERE id NOT IN (SELECT id FROM retired) ORDER BY signs_from",
    );
    Ok(query.fetch_all(&store.pool).await?)
}

pub async fn current(store: &Store) -> Result<SigningKey> {
    let query = sqlx::query_as(
        "SELECT id, key_id, sealed FROM signing_keys
         ORDER BY signs_from > now(), signs_from DESC LIMIT 1",
    );
    let (id, key_id, sealed): (String, _, _) = query.fetch_one(&store.pool).await?;
    Ok(SigningKey { private: store.unseal(Place::SigningKey(&id), key_id, sealed)?, id })
}
