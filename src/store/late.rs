//! Provider calls that outlast their daemon's lease. The fence keeps that daemon from the state, but
//! not from the cloud, so its calls are waited for and their results are taken.

use std::time::Duration;

use uuid::Uuid;

use super::sealing::Place;
use super::{Lease, Result};
use crate::state::Edit;

/// Not fenced. `edits` close `intent`.
pub(super) async fn keep(lease: &Lease, intent: Uuid, edits: &[Edit]) -> Result<()> {
    let intent = intent.to_string();
    let sealed = lease.store.seal(Place::LateResult(lease.stack, &intent), &edits)?;
    let query = sqlx::query(
        "WITH kept AS (
             INSERT INTO late_results (stack_id, intent, key_id, sealed) VALUES ($1, $2, $3, $4)
             ON CONFLICT DO NOTHING)
         UPDATE stacks SET check_requested = true WHERE id = $1",
    );
    let query = query.bind(lease.stack).bind(intent).bind(lease.store.cipher.key_id());
    query.bind(sealed).execute(&lease.store.pool).await?;
    Ok(())
}

/// Writes each late result whose intent is still open into the state. Gives the addresses of the
/// calls that another daemon began less than `timeout` ago, and may still be making.
pub async fn take_results(lease: &Lease, timeout: Duration) -> Result<Vec<String>> {
    let Lease { store, stack, .. } = lease;
    // Asked first: a call that ends between the two questions has left its result by then.
    let running = sqlx::query_as(
        "SELECT id, address FROM intents
         WHERE stack_id = $1 AND opened_at > now() - $2 AND is_present(caller) ORDER BY address",
    );
    let timeout = Duration::from_secs(timeout.as_secs() + 1);
    let mut running: Vec<(String, String)> =
        running.bind(stack).bind(timeout).fetch_all(&store.pool).await?;
    let late = sqlx::query_as(
        "SELECT intent, run_id, late.key_id, late.sealed FROM late_results AS late
         JOIN intents ON (intents.stack_id, intents.id) = (late.stack_id, intent)
         WHERE late.stack_id = $1 ORDER BY received_at",
    );
    let late: Vec<(String, _, _, _)> = late.bind(stack).fetch_all(&store.pool).await?;
    for (intent, run, key_id, sealed) in late {
        let edits: Vec<Edit> = store.unseal(Place::LateResult(*stack, &intent), key_id, sealed)?;
        let mut transaction = lease.begin().await?;
        lease.journal(run, false).write_through(&mut *transaction, &edits).await?;
        let taken = sqlx::query("DELETE FROM late_results WHERE stack_id = $1 AND intent = $2");
        taken.bind(stack).bind(&intent).execute(&mut *transaction).await?;
        transaction.commit().await?;
        tracing::info!(intent, "took a result from the replica that had the stack before");
        running.retain(|(id, _)| *id != intent);
    }
    Ok(running.into_iter().map(|(_, address)| address).collect())
}
