//! Reading a stack's state.

use sqlx::PgExecutor;

use super::sealing::Place;
use super::{Lease, Page, StackId, Store, StoreError};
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

impl Store {
    pub async fn objects(
        &self,
        stack: StackId,
        page: &Page<String>,
    ) -> Result<Vec<(ObjectAddr, Object)>, StoreError> {
        self.objects_through(&self.pool, stack, page).await
    }

    pub(super) async fn objects_through(
        &self,
        executor: impl PgExecutor<'_>,
        stack: StackId,
        page: &Page<String>,
    ) -> Result<Vec<(ObjectAddr, Object)>, StoreError> {
        let query = sqlx::query_as(OBJECTS).bind(stack).bind(&page.after).bind(page.limit);
        let object = |(address, key_id, sealed): Row| {
            let object = self.unseal(Place::Object(stack, &address), key_id, sealed)?;
            Ok((address.parse().map_err(|_| StoreError::Malformed(address))?, object))
        };
        query.fetch_all(executor).await?.into_iter().map(object).collect()
    }

    pub async fn outputs(
        &self,
        stack: StackId,
        page: &Page<String>,
    ) -> Result<Vec<(String, Output)>, StoreError> {
        self.outputs_through(&self.pool, stack, page).await
    }

    pub(super) async fn outputs_through(
        &self,
        executor: impl PgExecutor<'_>,
        stack: StackId,
        page: &Page<String>,
    ) -> Result<Vec<(String, Output)>, StoreError> {
        let query = sqlx::query_as(OUTPUTS).bind(stack).bind(&page.after).bind(page.limit);
        let output = |(name, key_id, sealed): Row| {
            let output = self.unseal(Place::Output(stack, &name), key_id, sealed)?;
            Ok((name, output))
        };
        query.fetch_all(executor).await?.into_iter().map(output).collect()
    }

    pub(super) async fn intents(&self, stack: StackId) -> Result<Vec<Intent>, StoreError> {
        let query = sqlx::query_as("SELECT id, key_id, sealed FROM intents WHERE stack_id = $1");
        let intent =
            |(id, key_id, sealed): Row| self.unseal(Place::Intent(stack, &id), key_id, sealed);
        query.bind(stack).fetch_all(&self.pool).await?.into_iter().map(intent).collect()
    }
}

impl Lease {
    /// The fence is read last: if it still holds, nobody else wrote between the reads.
    pub async fn state(&self) -> Result<State, StoreError> {
        let Self { store, stack, fence } = self;
        let objects = store.objects(*stack, &Page::ALL).await?;
        let outputs = store.outputs(*stack, &Page::ALL).await?;
        let intents = store.intents(*stack).await?;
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
