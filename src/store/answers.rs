//! A person's word on a run: to reopen or cancel it.

use serde_json::json;

use super::audit::{self, AuditEntry};
use super::run_state::RunEvent;
use super::transitions::{RunSelection, advance};
use super::{Lease, Result, RunId, StackId, Store};

/// Lets the plan of a rejected run be offered again. False unless that rejection still holds it.
pub async fn reopen(store: &Store, stack: StackId, run: RunId, by: &str) -> Result<bool> {
    let mut transaction = store.pool.begin().await?;
    let request = sqlx::query(
        "UPDATE stacks SET check_requested = true, requested = requested + 1 WHERE id = $1",
    );
    request.bind(stack).execute(&mut *transaction).await?;
    if !advance(&mut transaction, RunSelection::One(run), RunEvent::Reopen).await? {
        return Ok(false);
    }
    let entry = AuditEntry { actor: by, action: "run.reopen", detail: json!({ "run": run }) };
    audit::record(&mut transaction, Some(stack), &entry).await?;
    transaction.commit().await?;
    Ok(true)
}

/// A run that is being planned ends here, and one that is being applied when its holder has
/// saved what it can. False for any other.
pub async fn cancel(store: &Store, stack: StackId, run: RunId, by: &str) -> Result<bool> {
    let mut transaction = store.pool.begin().await?;
    let request = sqlx::query("UPDATE stacks SET check_requested = true WHERE id = $1");
    request.bind(stack).execute(&mut *transaction).await?;
    if !advance(&mut transaction, RunSelection::One(run), RunEvent::Cancel).await? {
        return Ok(false);
    }
    let cancel = sqlx::query(
        "UPDATE runs SET cancelled_by = $2, digest = coalesce(digest, '') WHERE id = $1",
    );
    cancel.bind(run).bind(by).execute(&mut *transaction).await?;
    let entry = AuditEntry { actor: by, action: "run.cancel", detail: json!({ "run": run }) };
    audit::record(&mut transaction, Some(stack), &entry).await?;
    transaction.commit().await?;
    Ok(true)
}

pub async fn cancelled_by(lease: &Lease, run: RunId) -> Result<Option<String>> {
    let query = sqlx::query_scalar("SELECT cancelled_by FROM runs WHERE id = $1");
    Ok(query.bind(run).fetch_one(&lease.store.pool).await?)
}
