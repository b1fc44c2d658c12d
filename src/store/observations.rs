//! What checks have read of a stack's objects, beside the state, which stays what was last applied.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::sealing::Place;
use super::{Lease, Result, StackId, Store, StoreError};
use crate::module::addr::ObjectAddr;
use crate::runner::Observation;
use crate::state::Object;

/// `None` stands for an object that read as gone.
pub type Observed = BTreeMap<ObjectAddr, Option<Arc<Object>>>;

pub async fn list(store: &Store, stack: StackId) -> Result<Observed> {
    let query =
        sqlx::query_as("SELECT address, key_id, sealed FROM observations WHERE stack_id = $1");
    let observation = |(address, key_id, sealed): (String, _, _)| {
        let seen = store.unseal(Place::Observation(stack, &address), key_id, sealed)?;
        Ok((address.parse().map_err(|_| StoreError::Malformed(address))?, seen))
    };
    query.bind(stack).fetch_all(&store.pool).await?.into_iter().map(observation).collect()
}

/// They take the place of all that the stack had.
pub async fn replace(lease: &Lease, all: &[Observation]) -> Result<()> {
    let Lease { store, stack, .. } = lease;
    let row = |Observation { object, seen }: &Observation| {
        let (address, json) = (object.to_string(), serde_json::json!(seen));
        let digest = store.cipher.digester("observation").with(json.to_string()).finish();
        Ok((store.seal(Place::Observation(*stack, &address), &json)?, digest, address))
    };
    let (sealed, digests, addresses): (Vec<_>, Vec<_>, Vec<_>) =
        all.iter().map(row).collect::<Result<_>>()?;
    let mut transaction = lease.begin().await?;
    let query = sqlx::query(
        "WITH seen AS (
             SELECT address_hash, given.* FROM unnest($3::text[], $4::bytea[], $5::bytea[])
                 AS given (address, digest, sealed)
             JOIN objects ON stack_id = $1 AND address_hash = sha256(convert_to(given.address, 'UTF8'))),
         ended AS (
             DELETE FROM observations
             WHERE stack_id = $1 AND address_hash NOT IN (SELECT address_hash FROM seen))
         INSERT INTO observations SELECT $1, address_hash, address, digest, $2, sealed FROM seen
         ON CONFLICT (stack_id, address_hash) DO UPDATE
             SET digest = excluded.digest, key_id = $2, sealed = excluded.sealed
             WHERE observations.digest <> excluded.digest",
    );
    let query = query.bind(stack).bind(store.cipher.key_id()).bind(addresses).bind(digests);
    query.bind(sealed).execute(&mut *transaction).await?;
    Ok(transaction.commit().await?)
}
