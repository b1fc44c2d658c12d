//! What people ask of a stack's holder: a reconciliation, and with it perhaps a run of its own.
//!
//! Requests are numbered, so that whoever made one can tell when a reconciliation that began after
//! it has ended. One to replace, refresh or destroy is stored as its run, of which a stack has one
//! at a time.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use sqlx::PgConnection;

use super::audit::{self, AuditEntry};
use super::run_state::RunEvent;
use super::sealing::Place;
use super::time::Time;
use super::transitions::{RunSelection, advance, phase_column};
use super::{
    Lease, Notes, RequestKind, RunId, RunPhase, RunStatus, StackId, StackStatus, Store, StoreError,
    drift,
};
use crate::source::git::Commit;

/// What a person asked a run to do.
#[derive(Clone, Serialize, JsonSchema, sqlx::FromRow)]
pub struct Request {
    #[sqlx(rename = "request_kind")]
    pub kind: RequestKind,
    /// The instances to replace.
    #[sqlx(rename = "request_replace")]
    pub replace: Vec<String>,
    /// The name of a token.
    #[sqlx(rename = "request_by")]
    pub by: String,
}

/// How far the requests for a reconciliation have been answered.
#[derive(Serialize, JsonSchema, sqlx::FromRow)]
pub struct Requests {
    /// How many have been made.
    pub requested: i64,
    /// A reconciliation that fetched after this many of them has ended.
    pub answered: i64,
    /// The status that it found, whether or not the stack is paused.
    #[sqlx(rename = "answered_status")]
    pub status: Option<StackStatus>,
    /// The commit that it found.
    #[sqlx(rename = "answered_commit")]
    pub commit: Option<String>,
}

/// The run of a request that has not begun to apply.
#[derive(sqlx::FromRow)]
pub struct OpenRequest {
    #[sqlx(rename = "id")]
    pub run: RunId,
    #[sqlx(flatten)]
    pub request: Request,
    pub phase: RunPhase,
    pub approved_by: Option<String>,
    /// It takes the place of an approved run whose plan had changed.
    pub asks_again: bool,
    /// Of its plan, once it has one.
    pub digest: Option<Vec<u8>>,
    pub plan_timestamp: Option<Time>,
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error(
        "run {run}, a request to {}, is still open; let it end, or {} it first",
        .kind.verb(),
        if *.status == RunStatus::AwaitingApproval { "reject" } else { "cancel" }
    )]
    Open { run: RunId, kind: RequestKind, status: RunStatus },
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<sqlx::Error> for RequestError {
    fn from(error: sqlx::Error) -> Self {
        Self::Store(error.into())
    }
}

impl RequestKind {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Replace => "replace",
            Self::RefreshOnly => "refresh",
            Self::Destroy => "destroy",
        }
    }
}

impl Store {
    /// Asks the stack's holder, wherever it runs, to fetch and reconcile without any wait. With
    /// `upgrade` it chooses the versions of providers and modules afresh.
    pub async fn request_reconciliation(
        &self,
        stack: StackId,
        upgrade: bool,
        by: &str,
    ) -> Result<(), StoreError> {
        let mut transaction = self.pool.begin().await?;
        let query = sqlx::query(
            "UPDATE stacks SET check_requested = true, requested = requested + 1,
                 retry_requested = true, upgrade_requested = upgrade_requested OR $2
             WHERE id = $1",
        );
        query.bind(stack).bind(upgrade).execute(&mut *transaction).await?;
        let detail = json!({ "upgrade": upgrade });
        let entry = AuditEntry { actor: by, action: "stack.reconcile", detail };
        audit::record(&mut transaction, Some(stack), &entry).await?;
        Ok(transaction.commit().await?)
    }

    /// Opens the request's run, and asks for a reconciliation.
    pub async fn request_run(
        &self,
        stack: StackId,
        request: &Request,
    ) -> Result<RunId, RequestError> {
        let mut transaction = self.pool.begin().await?;
        let count = sqlx::query_scalar(
            "UPDATE stacks SET check_requested = true, requested = requested + 1
             WHERE id = $1 RETURNING requested",
        );
        let number: i64 = count.bind(stack).fetch_one(&mut *transaction).await?;
        let open = sqlx::query_as(
            "SELECT id, request_kind, status FROM runs
             WHERE stack_id = $1 AND request_kind IS NOT NULL AND finished_at IS NULL",
        );
        if let Some((run, kind, status)) =
            open.bind(stack).fetch_optional(&mut *transaction).await?
        {
            return Err(RequestError::Open { run, kind, status });
        }
        let run = insert(&mut transaction, stack, request, number).await?;
        let mut detail = json!({ "run": run });
        detail[request.kind.to_string()] = match request.kind {
            RequestKind::Replace => json!(request.replace),
            RequestKind::RefreshOnly | RequestKind::Destroy => json!(true),
        };
        let entry = AuditEntry { actor: &request.by, action: "stack.reconcile", detail };
        audit::record(&mut transaction, Some(stack), &entry).await?;
        transaction.commit().await?;
        Ok(run)
    }

    pub async fn managed_addresses(&self, stack: StackId) -> Result<Vec<String>, StoreError> {
        let query = sqlx::query_scalar(
            "SELECT address FROM objects WHERE stack_id = $1 AND managed ORDER BY address",
        );
        Ok(query.bind(stack).fetch_all(&self.pool).await?)
    }
}

impl Lease {
    /// Says that a reconciliation which found `status` answers the first `requested` requests.
    pub async fn answer_requests(
        &self,
        requested: i64,
        status: StackStatus,
    ) -> Result<(), StoreError> {
        let query = sqlx::query(
            "UPDATE stacks SET answered = $3, answered_status = $4, answered_commit = commit_id,
                 retry_requested = retry_requested AND requested > $3
             WHERE id = $1 AND fence = $2",
        );
        let query = query.bind(self.stack).bind(self.fence).bind(requested).bind(status);
        query.execute(&self.store.pool).await?;
        Ok(())
    }

    /// Says that versions were chosen afresh after the first `requested` requests. A later one may
    /// ask for that again.
    pub async fn finish_upgrade(&self, requested: i64) -> Result<(), StoreError> {
        let query = sqlx::query(
            "UPDATE stacks SET upgrade_requested = false
             WHERE id = $1 AND fence = $2 AND requested = $3",
        );
        query.bind(self.stack).bind(self.fence).bind(requested).execute(&self.store.pool).await?;
        Ok(())
    }

    /// One that came after the first `requested` is left for the next reconciliation, which fetches.
    pub async fn open_request(&self, requested: i64) -> Result<Option<OpenRequest>, StoreError> {
        let query = sqlx::query_as(concat!(
            "SELECT *, ",
            phase_column!(),
            " FROM runs WHERE stack_id = $1 AND request_kind IS NOT NULL
                 AND finished_at IS NULL AND request_number <= $2",
        ));
        Ok(query.bind(self.stack).bind(requested).fetch_optional(&self.store.pool).await?)
    }

    /// Those of the request's addresses whose objects were created by an apply that began after it.
    pub async fn created_since_request(&self, run: RunId) -> Result<Vec<String>, StoreError> {
        let query = sqlx::query_scalar(
            "WITH request AS (
                 SELECT first.created_at, first.request_replace FROM runs AS own
                 JOIN runs AS first USING (stack_id, request_number)
                 WHERE own.id = $2 ORDER BY first.id LIMIT 1)
             SELECT DISTINCT address FROM request, runs JOIN operations ON run_id = runs.id
             WHERE stack_id = $1 AND apply_started_at > request.created_at
                 AND address = ANY(request.request_replace)
                 AND operation = 'create' AND operations.status = 'done'
             ORDER BY address",
        );
        Ok(query.bind(self.stack).bind(run).fetch_all(&self.store.pool).await?)
    }

    /// Says what the request's run is about to plan, and drops any earlier plan.
    pub async fn aim_request(
        &self,
        run: RunId,
        commit: Option<&Commit>,
        inputs_digest: Option<&[u8]>,
    ) -> Result<(), StoreError> {
        let mut transaction = self.begin().await?;
        sqlx::query(
            "WITH dropped AS (DELETE FROM plans WHERE run_id = $1)
             UPDATE runs SET commit_id = $2, commit_author = $3, commit_subject = $4,
                 inputs_digest = $5, to_add = NULL, to_change = NULL, to_destroy = NULL
             WHERE id = $1",
        )
        .bind(run)
        .bind(commit.map(|commit| &commit.id))
        .bind(commit.map(|commit| &commit.author))
        .bind(commit.map(|commit| &commit.subject))
        .bind(inputs_digest)
        .execute(&mut *transaction)
        .await?;
        Ok(transaction.commit().await?)
    }

    /// Supersedes an approved run by a new one for the same request. `None` if it was cancelled.
    pub async fn renew_request(
        &self,
        open: &OpenRequest,
        notes: &Notes,
    ) -> Result<Option<RunId>, StoreError> {
        let mut transaction = self.begin().await?;
        if !advance(&mut transaction, RunSelection::One(open.run), RunEvent::Renew).await? {
            return Ok(None);
        }
        let number = sqlx::query_scalar(
            "UPDATE runs SET notes_key_id = $2, notes = $3 WHERE id = $1 RETURNING request_number",
        )
        .bind(open.run)
        .bind(self.store.cipher.key_id())
        .bind(self.store.seal(Place::Notes(open.run), notes)?)
        .fetch_one(&mut *transaction)
        .await?;
        let run = insert(&mut transaction, self.stack, &open.request, number).await?;
        // Were the holder to die now, the next must not take the new run for one that nobody has seen.
        let again = sqlx::query("UPDATE runs SET asks_again = true WHERE id = $1");
        again.bind(run).execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(Some(run))
    }

    /// As [`Lease::begin_apply`]. The stack is paused and loses its baseline in the same transaction,
    /// so that not even a crash can have it built again as drift.
    pub async fn begin_destroy(&self, run: RunId, by: &str) -> Result<bool, StoreError> {
        let mut transaction = self.begin().await?;
        if !self.mark_applying(&mut transaction, run).await? {
            return Ok(false);
        }
        let reason = format!("run {run} was approved to destroy it");
        super::runs::retire(&mut transaction, self.stack, None).await?;
        sqlx::query(
            "WITH voided AS (DELETE FROM baselines WHERE stack_id = $1)
             UPDATE stacks SET destroyed_by = $2, applied_commit = NULL,
                 paused_at = now(), paused_until = NULL, paused_by = $3, paused_reason = $4
             WHERE id = $1",
        )
        .bind(self.stack)
        .bind(run)
        .bind(by)
        .bind(&reason)
        .execute(&mut *transaction)
        .await?;
        drift::resolve(&mut transaction, self, run, &[], true).await?;
        let entry =
            AuditEntry { actor: by, action: "stack.pause", detail: json!({ "reason": reason }) };
        audit::record(&mut transaction, Some(self.stack), &entry).await?;
        transaction.commit().await?;
        Ok(true)
    }
}

/// Its basis is not `new_inputs`, since a rejection would then count against those.
async fn insert(
    connection: &mut PgConnection,
    stack: StackId,
    request: &Request,
    number: i64,
) -> Result<RunId, sqlx::Error> {
    sqlx::query_scalar(
        "INSERT INTO runs (stack_id, basis, trigger, status,
             request_kind, request_replace, request_by, request_number)
         VALUES ($1, 'baseline', 'manual', 'planning', $2, $3, $4, $5) RETURNING id",
    )
    .bind(stack)
    .bind(request.kind)
    .bind(&request.replace)
    .bind(&request.by)
    .bind(number)
    .fetch_one(connection)
    .await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Basis, Claim, TestDatabase};

    #[tokio::test]
    async fn an_upgrade_and_a_retry_outlast_reconciliations_that_do_not_get_to_them() {
        let (_database, store) = TestDatabase::with_stacks(&["app"]).await;
        let restart = async || store.acquire("app", "me").await.unwrap().unwrap();
        let asked = |claim: &Claim| (claim.upgrade_requested, claim.retry_requested);
        store.request_reconciliation(restart().await.0.stack, true, "ada").await.unwrap();
        restart().await;
        let (lease, claim) = restart().await;
        assert_eq!(asked(&claim), (true, true));

        lease.answer_requests(claim.requested, StackStatus::Blocked).await.unwrap();
        let (lease, claim) = restart().await;
        assert_eq!(asked(&claim), (true, false));
        lease.finish_upgrade(claim.requested).await.unwrap();
        assert_eq!(asked(&restart().await.1), (false, false));
    }

    #[tokio::test]
    async fn a_request_is_applied_at_most_once_and_its_cancellation_outlives_a_crash() {
        let (_database, store) = TestDatabase::with_stacks(&["app"]).await;
        let restart = async || store.acquire("app", "me").await.unwrap().unwrap();
        let stack = restart().await.0.stack;
        let request =
            Request { kind: RequestKind::Replace, replace: vec!["a.b".into()], by: "ada".into() };

        for (is_cancelled, left) in [(false, vec![]), (true, vec![Basis::NewInputs])] {
            let run = store.request_run(stack, &request).await.unwrap();
            let (lease, claim) = restart().await;
            assert_eq!(lease.open_request(claim.requested).await.unwrap().unwrap().run, run);
            assert!(lease.begin_apply(run).await.unwrap());
            if is_cancelled {
                assert!(store.cancel(stack, run, "ada").await.unwrap());
            }
            let (lease, claim) = restart().await;
            assert!(lease.open_request(claim.requested).await.unwrap().is_none());
            let open_runs = lease.open_runs().await.unwrap();
            assert_eq!(Vec::from_iter(open_runs.iter().map(|run| run.basis)), left);
        }
    }
}
