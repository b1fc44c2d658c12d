//! From ids and names to the objects that have them.

use serde_json::Value as Json;

use super::object_keys::{self, ObjectKey};
use super::sealing::Place;
use super::{Result, Scope, StackId, Store};
use crate::lang::SecretSet;
use crate::module::addr::ObjectAddr;
use crate::report::Redactor;
use crate::state::Object;

const BATCH: i64 = 500;

#[derive(sqlx::FromRow)]
pub struct Match {
    pub stack_id: StackId,
    pub stack: String,
    pub address: String,
    pub keys: Vec<i64>,
}

/// Gives keys to the objects that were written since, in one stack or in all.
pub async fn update(store: &Store, stack: Option<StackId>) -> Result<()> {
    let due = sqlx::query_scalar(
        "SELECT EXISTS (SELECT FROM objects WHERE managed AND keys IS NULL AND stack_id = coalesce($1, stack_id))",
    );
    let mut is_due = due.bind(stack).fetch_one(&store.pool).await?;
    while is_due {
        let mut transaction = store.pool.begin().await?;
        let rows = sqlx::query_as(
            "SELECT stack_id, address, key_id, sealed FROM objects
             WHERE managed AND keys IS NULL AND stack_id = coalesce($1, stack_id) LIMIT $2 FOR NO KEY UPDATE SKIP LOCKED",
        );
        let rows: Vec<(StackId, String, _, _)> =
            rows.bind(stack).bind(BATCH).fetch_all(&mut *transaction).await?;
        is_due = rows.len() as i64 == BATCH;
        let keyed = rows.into_iter().map(|(stack, address, key_id, sealed)| {
            let object = store.unseal(Place::Object(stack, &address), key_id, sealed).ok();
            let keys = address.parse().ok().zip(object).map(|(addr, it)| keys_of(&addr, &it)).unwrap_or_default();
            serde_json::json!({ "stack": stack.0, "address": address, "keys": Vec::from_iter(keys.iter().map(|it| it.hash(&store.cipher))) })
        });
        let query = sqlx::query(
            "UPDATE objects SET keys = given.keys
             FROM json_to_recordset($1::text::json) AS given (stack bigint, address text, keys bigint[])
             WHERE stack_id = given.stack AND address_hash = sha256(convert_to(given.address, 'UTF8'))",
        );
        query.bind(Json::from_iter(keyed).to_string()).execute(&mut *transaction).await?;
        transaction.commit().await?;
    }
    Ok(())
}

/// Those that have any of the keys, or `text` in their address, in any case.
pub async fn find(
    store: &Store,
    scope: &Scope,
    keys: &[i64],
    text: Option<&str>,
    limit: i64,
) -> Result<Vec<Match>> {
    let query = sqlx::query_as(
        "SELECT stack_id, name AS stack, address, coalesce(keys, '{}') AS keys FROM objects JOIN stacks ON stacks.id = stack_id
         WHERE managed AND ($1::text[] IS NULL OR name ~ ANY($1)) AND (keys && $2 OR strpos(lower(address), lower($3)) > 0)
         ORDER BY keys && $2 DESC NULLS LAST, name, address LIMIT $4",
    );
    // A plan that is made once for both kinds of search could use no index.
    Ok(query
        .persistent(false)
        .bind(scope.regexes())
        .bind(keys)
        .bind(text)
        .bind(limit)
        .fetch_all(&store.pool)
        .await?)
}

/// What is marked as secret gives none.
fn keys_of(addr: &ObjectAddr, object: &Object) -> Vec<ObjectKey> {
    let attributes = Redactor { secrets: &SecretSet::default(), patterns: &[] }
        .attributes(&addr.instance, object);
    let applied = object
        .applied
        .as_ref()
        .and_then(|it| serde_json::from_str(&it.json).ok())
        .unwrap_or_default();
    let identity = object.other.get("identity").unwrap_or(&Json::Null);
    let mut keys =
        object_keys::of_stored(&addr.instance.resource.kind, &attributes, identity, &applied);
    let secrets = SecretSet::default();
    object.add_secrets_to(&secrets);
    keys.extend((!secrets.is_empty()).then_some(ObjectKey::HoldsSecret));
    keys
}
