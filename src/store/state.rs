//! Reading a stack's state.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, TryStreamExt};
use sqlx::PgExecutor;

use super::object_keys::ObjectKey;
use super::sealing::Place;
use super::{Lease, Page, Result, StackId, Store, StoreError, object_index};
use crate::module::addr::{AttributePattern, ObjectAddr};
use crate::state::{Intent, Object, Output, State};

/// A name, a key id and what it sealed.
type Row = (String, String, Vec<u8>);

const OBJECTS: &str = "
    SELECT address, key_id, sealed FROM objects
    WHERE stack_id = $1 AND ($2::text IS NULL OR address > $2) ORDER BY address LIMIT $3";
const OUTPUTS: &str = "
    SELECT name, key_id, sealed FROM outputs
    WHERE stack_id = $1 AND ($2::text IS NULL OR name > $2) ORDER BY name LIMIT $3";

pub async fn objects(
    store: &Store,
    stack: StackId,
    page: &Page<String>,
) -> Result<Vec<(ObjectAddr, Object)>> {
    objects_through(store, &store.pool, stack, page).await
}

pub(super) async fn objects_through(
    store: &Store,
    executor: impl PgExecutor<'_>,
    stack: StackId,
    page: &Page<String>,
) -> Result<Vec<(ObjectAddr, Object)>> {
    let query = sqlx::query_as(OBJECTS).bind(stack).bind(&page.after).bind(page.limit);
    // As a stream, so that a large state is not held twice.
    query.fetch(executor).map(|row| open_object(store, stack, row?)).try_collect().await
}

fn open_object(
    store: &Store,
    stack: StackId,
    (address, key_id, sealed): Row,
) -> Result<(ObjectAddr, Object)> {
    let object = store.unseal(Place::Object(stack, &address), key_id, sealed)?;
    Ok((address.parse().map_err(|_| StoreError::Malformed(address))?, object))
}

/// In their own order, in which `[9]` comes before `[10]`.
pub async fn addresses(store: &Store, stack: StackId) -> Result<BTreeSet<ObjectAddr>> {
    let query = sqlx::query_scalar("SELECT address FROM objects WHERE stack_id = $1");
    let parse = |it: String| it.parse().map_err(|_| StoreError::Malformed(it));
    query.bind(stack).fetch_all(&store.pool).await?.into_iter().map(parse).collect()
}

pub async fn objects_at(
    store: &Store,
    stack: StackId,
    addresses: &[String],
) -> Result<BTreeMap<ObjectAddr, Object>> {
    let query = sqlx::query_as(
        "SELECT address, key_id, sealed FROM objects WHERE stack_id = $1 AND address_hash = ANY(
             ARRAY(SELECT sha256(convert_to(it, 'UTF8')) FROM unnest($2::text[]) AS it))",
    );
    let rows = query.bind(stack).bind(addresses).fetch_all(&store.pool).await?;
    rows.into_iter().map(|row| open_object(store, stack, row)).collect()
}

/// The outputs, the intents, and all objects that may have a secret or that `mask` names.
pub async fn secret_parts(
    store: &Store,
    stack: StackId,
    mask: &[AttributePattern],
) -> Result<State> {
    object_index::update(store, Some(stack)).await?;
    let query = sqlx::query_as(
        "SELECT address, key_id, sealed FROM objects WHERE stack_id = $1 AND (keys IS NULL OR $2 = ANY(keys))",
    );
    let rows = query
        .bind(stack)
        .bind(ObjectKey::HoldsSecret.hash(&store.cipher))
        .fetch_all(&store.pool)
        .await?;
    let mut objects =
        rows.into_iter().map(|row| open_object(store, stack, row)).collect::<Result<Vec<_>>>()?;
    if !mask.is_empty() {
        let mut masked = addresses(store, stack).await?;
        masked.retain(|it| !AttributePattern::ways(mask, &it.instance).is_empty());
        objects.extend(
            objects_at(store, stack, &Vec::from_iter(masked.iter().map(ToString::to_string)))
                .await?,
        );
    }
    Ok(assemble(objects, outputs(store, stack, &Page::ALL).await?, intents(store, stack).await?))
}

fn assemble(
    objects: Vec<(ObjectAddr, Object)>,
    outputs: Vec<(String, Output)>,
    intents: Vec<Intent>,
) -> State {
    State {
        objects: objects.into_iter().map(|(address, object)| (address, object.into())).collect(),
        outputs: outputs.into_iter().map(|(name, output)| (name.into(), output)).collect(),
        intents: intents.into_iter().map(|intent| (intent.id, intent)).collect(),
        ..State::default()
    }
}

pub async fn outputs(
    store: &Store,
    stack: StackId,
    page: &Page<String>,
) -> Result<Vec<(String, Output)>> {
    outputs_through(store, &store.pool, stack, page).await
}

pub(super) async fn outputs_through(
    store: &Store,
    executor: impl PgExecutor<'_>,
    stack: StackId,
    page: &Page<String>,
) -> Result<Vec<(String, Output)>> {
    let query = sqlx::query_as(OUTPUTS).bind(stack).bind(&page.after).bind(page.limit);
    let output = |(name, key_id, sealed): Row| {
        let output = store.unseal(Place::Output(stack, &name), key_id, sealed)?;
        Ok((name, output))
    };
    query.fetch_all(executor).await?.into_iter().map(output).collect()
}

pub(super) async fn intents(store: &Store, stack: StackId) -> Result<Vec<Intent>> {
    let query = sqlx::query_as("SELECT id, key_id, sealed FROM intents WHERE stack_id = $1");
    let intent =
        |(id, key_id, sealed): Row| store.unseal(Place::Intent(stack, &id), key_id, sealed);
    query.bind(stack).fetch_all(&store.pool).await?.into_iter().map(intent).collect()
}

impl Lease {
    /// The fence is read last: if it still holds, nobody else wrote between the reads.
    pub async fn state(&self) -> Result<State> {
        let Self { store, stack, fence } = self;
        let objects = objects(store, *stack, &Page::ALL).await?;
        let outputs = outputs(store, *stack, &Page::ALL).await?;
        let intents = intents(store, *stack).await?;
        let (lineage, serial): (String, i64) =
            sqlx::query_as("SELECT lineage, serial FROM stacks WHERE id = $1 AND fence = $2")
                .bind(stack)
                .bind(fence)
                .fetch_optional(&store.pool)
                .await?
                .ok_or(StoreError::LeaseLost)?;
        Ok(State { lineage, serial: serial.cast_unsigned(), ..assemble(objects, outputs, intents) })
    }
}
