//! Interrupted creates, and a person's answer about one.

use serde_json::json;

use super::audit::{self, AuditEntry};
use super::sealing::Place;
use super::{Lease, Page, Result, StackId, Store, StoreError, Time, state};
use crate::engine::recovery::Resolution;
use crate::module::addr::ObjectAddr;
use crate::state::{Intent, Object, Operation, RemoteId};

/// A remote object, and the record that stands for it.
pub struct Managed {
    pub stack: String,
    pub address: String,
    pub id: RemoteId,
}

/// The addresses whose open intent is a create. No other takes an answer.
pub async fn open_creates(store: &Store, stack: StackId) -> Result<Vec<String>> {
    let intents = state::intents(store, stack).await?.into_iter();
    let creates = intents.filter(|intent| intent.operation == Operation::Create);
    Ok(creates.map(|intent| intent.object.to_string()).collect())
}

/// The objects of a resource type that any stack manages.
pub async fn managed_of_type(store: &Store, kind: &str) -> Result<Vec<Managed>> {
    let query = sqlx::query_as(
        "SELECT id, name, address, key_id, sealed FROM objects JOIN stacks ON id = stack_id
         WHERE managed AND strpos(address, $1 || '.') > 0 ORDER BY name, address",
    );
    let rows: Vec<(StackId, String, String, _, _)> =
        query.bind(kind).fetch_all(&store.pool).await?;
    let mut all = Vec::new();
    for (id, stack, address, key_id, sealed) in rows {
        if address.parse().is_ok_and(|it: ObjectAddr| &*it.instance.resource.kind == kind) {
            let object: Object = store.unseal(Place::Object(id, &address), key_id, sealed)?;
            all.extend(object.remote_id().map(|id| Managed { stack, address, id }));
        }
    }
    Ok(all)
}

/// Replaces an earlier answer. With `needs_approval` it counts as an edit of the state. False if no create of the object was interrupted.
pub async fn resolve(
    store: &Store,
    stack: StackId,
    object: &ObjectAddr,
    resolution: &Resolution,
    needs_approval: bool,
    by: &str,
) -> Result<bool> {
    let mut transaction = store.pool.begin().await?;
    let request = sqlx::query(
        "UPDATE stacks SET check_requested = true, retry_requested = true, edited = edited OR $2
         WHERE id = $1",
    );
    request.bind(stack).bind(needs_approval).execute(&mut *transaction).await?;
    let (address, id) = (object.to_string(), adopted_id(resolution));
    let answered: Vec<(String, String, Vec<u8>)> = sqlx::query_as(
        "UPDATE intents SET answered = true, adopt_id = $3
         WHERE stack_id = $1 AND address = $2
             AND NOT EXISTS (SELECT FROM runs WHERE runs.id = run_id AND status = 'applying')
         RETURNING id, key_id, sealed",
    )
    .bind(stack)
    .bind(&address)
    .bind(id)
    .fetch_all(&mut *transaction)
    .await?;
    let mut creates = false;
    for (id, key_id, sealed) in answered {
        let intent: Intent = store.unseal(Place::Intent(stack, &id), key_id, sealed)?;
        creates |= intent.operation == Operation::Create;
    }
    if creates {
        let detail = json!({ "address": address, "id": id, "retry": id.is_none() });
        let entry = AuditEntry { actor: by, action: "stack.resolve", detail };
        audit::record(&mut transaction, Some(stack), &entry).await?;
        transaction.commit().await?;
    }
    Ok(creates)
}

/// What a person has said of an interrupted create.
#[derive(sqlx::FromRow)]
pub struct GivenResolution {
    pub id: i64,
    pub at: Time,
    pub actor: String,
    pub address: String,
    /// `None` if it was to be created again.
    pub adopted_id: Option<String>,
}

/// Newest first.
pub async fn history(
    store: &Store,
    stack: StackId,
    page: &Page<i64>,
) -> Result<Vec<GivenResolution>> {
    let query = sqlx::query_as(
        "SELECT id, at, actor, detail->>'address' AS address, detail->>'id' AS adopted_id FROM audit_log
         WHERE stack_id = $1 AND action = 'stack.resolve' AND id < $2 ORDER BY id DESC LIMIT $3",
    );
    Ok(query
        .bind(stack)
        .bind(page.after.unwrap_or(i64::MAX))
        .bind(page.limit)
        .fetch_all(&store.pool)
        .await?)
}

/// The answers that wait to be acted on.
pub async fn answers(lease: &Lease) -> Result<Vec<(ObjectAddr, Resolution)>> {
    let query = sqlx::query_as(
        "SELECT DISTINCT address, adopt_id FROM intents WHERE stack_id = $1 AND answered",
    );
    let answer = |(address, id): (String, Option<String>)| {
        let object = address.parse().map_err(|_| StoreError::Malformed(address))?;
        Ok((object, id.map_or(Resolution::Retry, Resolution::Adopt)))
    };
    query.bind(lease.stack).fetch_all(&lease.store.pool).await?.into_iter().map(answer).collect()
}

/// Another answer that has come meanwhile stays.
pub async fn drop_answer(
    lease: &Lease,
    object: &ObjectAddr,
    resolution: &Resolution,
) -> Result<()> {
    let mut transaction = lease.begin().await?;
    let query = sqlx::query(
        "UPDATE intents SET answered = false, adopt_id = NULL
         WHERE stack_id = $1 AND address = $2 AND adopt_id IS NOT DISTINCT FROM $3",
    );
    let query = query.bind(lease.stack).bind(object.to_string()).bind(adopted_id(resolution));
    query.execute(&mut *transaction).await?;
    Ok(transaction.commit().await?)
}

fn adopted_id(resolution: &Resolution) -> Option<&str> {
    match resolution {
        Resolution::Adopt(id) => Some(id),
        Resolution::Retry => None,
    }
}
