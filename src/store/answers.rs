//! A person's word on a run: to approve, reject or cancel it.

use serde_json::json;

use super::audit::{self, AuditEntry};
use super::{Lease, RunId, StackId, Store, StoreError};

#[derive(Clone, Copy)]
pub enum Answer {
    Approve,
    Reject,
}

impl Store {
    /// Records the answer and asks the stack's holder to act on it. False if the run is not waiting.
    pub async fn answer(&self, run: RunId, answer: Answer, by: &str) -> Result<bool, StoreError> {
        let mut transaction = self.pool.begin().await?;
        sqlx::query(
            "UPDATE stacks SET check_requested = true, requested = requested + 1
             WHERE id = (SELECT stack_id FROM runs WHERE id = $1)",
        )
        .bind(run)
        .execute(&mut *transaction)
        .await?;
        let update = sqlx::query_as(match answer {
            Answer::Approve => {
                "UPDATE runs SET status = 'planning', approved_by = $2, approved_at = now()
                 WHERE id = $1 AND status = 'awaiting_approval' RETURNING stack_id, commit_id"
            }
            Answer::Reject => {
                "UPDATE runs SET status = 'rejected', rejected_by = $2, rejected_at = now(),
                     finished_at = now()
                 WHERE id = $1 AND status = 'awaiting_approval' RETURNING stack_id, commit_id"
            }
        });
        let waited = update.bind(run).bind(by).fetch_optional(&mut *transaction).await?;
        let Some((stack, commit)): Option<(StackId, Option<String>)> = waited else {
            return Ok(false);
        };
        let action = match answer {
            Answer::Approve => "run.approve",
            Answer::Reject => "run.reject",
        };
        let detail = json!({ "run": run, "commit": commit });
        let entry = AuditEntry { actor: by, action, detail };
        audit::record(&mut transaction, Some(stack), &entry).await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// A run that is being planned ends here, and one that is being applied when its holder has
    /// saved what it can. False for any other.
    pub async fn cancel(&self, stack: StackId, run: RunId, by: &str) -> Result<bool, StoreError> {
        let mut transaction = self.pool.begin().await?;
        let request = sqlx::query("UPDATE stacks SET check_requested = true WHERE id = $1");
        request.bind(stack).execute(&mut *transaction).await?;
        let cancel = sqlx::query(
            "UPDATE runs SET cancelled_by = $2, digest = coalesce(digest, ''),
                 standing = (status = 'planning'),
                 finished_at = CASE WHEN status = 'planning' THEN now() END,
                 status = CASE WHEN status = 'planning' THEN 'cancelled' ELSE status END
             WHERE id = $1 AND status IN ('planning', 'applying') AND trigger <> 'preview'",
        );
        if cancel.bind(run).bind(by).execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(false);
        }
        let entry = AuditEntry { actor: by, action: "run.cancel", detail: json!({ "run": run }) };
        audit::record(&mut transaction, Some(stack), &entry).await?;
        transaction.commit().await?;
        Ok(true)
    }
}

impl Lease {
    pub async fn cancelled_by(&self, run: RunId) -> Result<Option<String>, StoreError> {
        let query = sqlx::query_scalar("SELECT cancelled_by FROM runs WHERE id = $1");
        Ok(query.bind(run).fetch_one(&self.store.pool).await?)
    }
}
