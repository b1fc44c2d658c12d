//! A person's word on a run: to approve, reject, reopen or cancel it.

use serde_json::json;

use super::audit::{self, AuditEntry};
use super::run_state::RunEvent;
use super::transitions::{RunSelection, advance};
use super::{Lease, Result, RunId, StackId, Store};

#[derive(Clone, Copy)]
pub enum Answer {
    Approve,
    Reject,
}

/// Records the answer and asks the stack's holder to act on it. False if the run is not waiting.
pub async fn answer(store: &Store, run: RunId, answer: Answer, by: &str) -> Result<bool> {
    let mut transaction = store.pool.begin().await?;
    sqlx::query(
        "UPDATE stacks SET check_requested = true, requested = requested + 1
         WHERE id = (SELECT stack_id FROM runs WHERE id = $1)",
    )
    .bind(run)
    .execute(&mut *transaction)
    .await?;
    let (event, action, update) = match answer {
        Answer::Approve => (
            RunEvent::Approve,
            "run.approve",
            "UPDATE runs SET approved_by = $2, approved_at = now()
             WHERE id = $1 RETURNING stack_id, commit_id",
        ),
        Answer::Reject => (
            RunEvent::Reject,
            "run.reject",
            "UPDATE runs SET rejected_by = $2, rejected_at = now()
             WHERE id = $1 RETURNING stack_id, commit_id",
        ),
    };
    if !advance(&mut transaction, RunSelection::One(run), event).await? {
        return Ok(false);
    }
    let (stack, commit): (StackId, Option<String>) =
        sqlx::query_as(update).bind(run).bind(by).fetch_one(&mut *transaction).await?;
    let detail = json!({ "run": run, "commit": commit });
    let entry = AuditEntry { actor: by, action, detail };
    audit::record(&mut transaction, Some(stack), &entry).await?;
    transaction.commit().await?;
    Ok(true)
}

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
