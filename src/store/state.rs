//! Reading a stack's state.

use sqlx::PgExecutor;

use super::sealing::Place;
use super::{Lease, Page, Result, StackId, Store, StoreError};
use crate::module::addr::ObjectAddr;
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
    let object = |(address, key_id, sealed): Row| {
        let object = store.unseal(Place::Object(stack, &address), key_id, sealed)?;
        Ok((address.parse().map_err(|_| StoreError::Malformed(address))?, object))
    };
    query.fetch_all(executor).await?.into_iter().map(object).collect()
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
        Ok(State {
            lineage,
            serial: serial.cast_unsigned(),
            objects: objects
                .into_iter()
                .map(|(address, object)| (address, object.into()))
                .collect(),
            outputs: outputs.into_iter().map(|(name, output)| (name.into(), output)).collect(),
            intents: intents.into_iter().map(|intent| (intent.id, intent)).collect(),
            ..State::default()
        })
    }
}
