//! The operations that an apply has begun and not ended, for whoever watches it.

use serde::Serialize;
use serde_json::json;

use super::{Lease, Result, RunId, Store, Time};

#[derive(Clone, Serialize, sqlx::FromRow)]
pub struct UnderWay {
    pub address: String,
    pub operation: String,
    pub since: Time,
}

pub async fn record(lease: &Lease, run: RunId, all: &[UnderWay]) -> Result<()> {
    let query = sqlx::query("UPDATE runs SET under_way = $2::jsonb WHERE id = $1");
    query.bind(run).bind(json!(all).to_string()).execute(&lease.store.pool).await?;
    Ok(())
}

/// Oldest first. The list is a moment old, so what has ended since is left out. Of an interrupted
/// run, it gives what was cut off.
pub async fn list(store: &Store, run: RunId) -> Result<Vec<UnderWay>> {
    let query = sqlx::query_as(
        "SELECT it.* FROM runs,
             jsonb_to_recordset(under_way) AS it (address text, operation text, since timestamptz)
         WHERE id = $1 AND status IN ('applying', 'interrupted') AND (it.address, it.operation) NOT IN
             (SELECT address, operation FROM operations WHERE run_id = $1)
         ORDER BY since, address",
    );
    Ok(query.bind(run).fetch_all(&store.pool).await?)
}
