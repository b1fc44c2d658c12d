//! What people ask of a stack's holder: a reconciliation, and with it perhaps a run of its own.
//!
//! Requests are numbered, so that whoever made one can tell when a reconciliation that began after
//! it has ended. One to replace, refresh or destroy is stored as its run, of which a stack has one
//! at a time.

use serde_json::json;

use super::audit::{self, AuditEntry};
use super::{
    Lease, RequestKind, Result, RunId, RunStatus, StackId, StackStatus, Store, StoreError,
};

/// What a person asked a run to do.
#[derive(Clone, Debug)]
pub struct Request {
    pub kind: RequestKind,
    /// The instances to replace.
    pub replace: Vec<String>,
    /// The name of a token or a person.
    pub by: String,
}

#[derive(sqlx::FromRow)]
pub(super) struct RequestColumns {
    request_kind: Option<RequestKind>,
    request_replace: Option<Vec<String>>,
    request_by: Option<String>,
}

impl RequestColumns {
    pub fn given(self) -> Option<Request> {
        Some(Request {
            kind: self.request_kind?,
            replace: self.request_replace?,
            by: self.request_by?,
        })
    }
}

/// How far the requests for a reconciliation have been answered.
#[derive(sqlx::FromRow)]
pub struct Requests {
    pub requested: i64,
    pub answered: i64,
    #[sqlx(rename = "answered_status")]
    pub status: Option<StackStatus>,
    #[sqlx(rename = "answered_commit")]
    pub commit: Option<String>,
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

/// Asks the stack's holder, wherever it runs, to fetch and reconcile without any wait. With
/// `upgrade` it chooses the versions of providers and modules afresh.
pub async fn request_reconciliation(
    store: &Store,
    stack: StackId,
    upgrade: bool,
    by: &str,
) -> Result<()> {
    let mut transaction = store.pool.begin().await?;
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

/// Asks for a check that cuts no back-off short, and gives the request's number.
pub async fn request_check(store: &Store, stack: StackId) -> Result<i64> {
    let query = sqlx::query_scalar(
        "UPDATE stacks SET check_requested = true, requested = requested + 1 WHERE id = $1 RETURNING requested",
    );
    Ok(query.bind(stack).fetch_one(&store.pool).await?)
}

/// Opens the request's run, and asks for a reconciliation.
pub async fn request_run(
    store: &Store,
    stack: StackId,
    request: &Request,
    person_id: Option<i64>,
) -> Result<RunId, RequestError> {
    let mut transaction = store.pool.begin().await?;
    let count = sqlx::query_scalar(
        "UPDATE stacks SET check_requested = true, requested = requested + 1
         WHERE id = $1 RETURNING requested",
    );
    let number: i64 = count.bind(stack).fetch_one(&mut *transaction).await?;
    let open = sqlx::query_as(
        "SELECT id, request_kind, status FROM runs
         WHERE stack_id = $1 AND request_kind IS NOT NULL AND finished_at IS NULL",
    );
    if let Some((run, kind, status)) = open.bind(stack).fetch_optional(&mut *transaction).await? {
        return Err(RequestError::Open { run, kind, status });
    }
    let insert = sqlx::query_scalar(
        "INSERT INTO runs (stack_id, basis, trigger, status,
             request_kind, request_replace, request_by, request_number, request_person_id)
         VALUES ($1, 'request', 'manual', 'planning', $2, $3, $4, $5, $6) RETURNING id",
    );
    let insert = insert.bind(stack).bind(request.kind).bind(&request.replace).bind(&request.by);
    let run: RunId = insert.bind(number).bind(person_id).fetch_one(&mut *transaction).await?;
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

pub async fn managed_addresses(store: &Store, stack: StackId) -> Result<Vec<String>> {
    let query = sqlx::query_scalar(
        "SELECT address FROM objects WHERE stack_id = $1 AND managed ORDER BY address",
    );
    Ok(query.bind(stack).fetch_all(&store.pool).await?)
}

/// Says that a reconciliation which found `status` answers the first `requested` requests.
pub async fn answer_requests(lease: &Lease, requested: i64, status: StackStatus) -> Result<()> {
    let query = sqlx::query(
        "UPDATE stacks SET answered = $3, answered_status = $4, answered_commit = commit_id,
             retry_requested = retry_requested AND requested > $3
         WHERE id = $1 AND fence = $2",
    );
    let query = query.bind(lease.stack).bind(lease.fence).bind(requested).bind(status);
    query.execute(&lease.store.pool).await?;
    Ok(())
}

/// Says that versions were chosen afresh after the first `requested` requests. A later one may
/// ask for that again.
pub async fn finish_upgrade(lease: &Lease, requested: i64) -> Result<()> {
    let query = sqlx::query(
        "UPDATE stacks SET upgrade_requested = false
         WHERE id = $1 AND fence = $2 AND requested = $3",
    );
    query.bind(lease.stack).bind(lease.fence).bind(requested).execute(&lease.store.pool).await?;
    Ok(())
}

/// Those of the request's addresses whose objects were created by an apply that began after it.
pub async fn created_since_request(lease: &Lease, run: RunId) -> Result<Vec<String>> {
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
    Ok(query.bind(lease.stack).bind(run).fetch_all(&lease.store.pool).await?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::answers;
    use crate::store::fixture::{live_runs, write_run};
    use crate::store::{Claim, RunChange, RunKind, RunTarget, TestDatabase};

    #[tokio::test]
    async fn an_upgrade_and_a_retry_outlast_reconciliations_that_do_not_get_to_them() {
        let (_database, store) = TestDatabase::with_stacks(&["app"]).await;
        let restart = async || store.acquire("app", "me").await.unwrap().unwrap();
        let asked = |claim: &Claim| (claim.upgrade_requested, claim.retry_requested);
        request_reconciliation(&store, restart().await.0.stack, true, "ada").await.unwrap();
        restart().await;
        let (lease, claim) = restart().await;
        assert_eq!(asked(&claim), (true, true));

        answer_requests(&lease, claim.requested, StackStatus::Blocked).await.unwrap();
        let (lease, claim) = restart().await;
        assert_eq!(asked(&claim), (true, false));
        finish_upgrade(&lease, claim.requested).await.unwrap();
        assert_eq!(asked(&restart().await.1), (false, false));
    }

    #[tokio::test]
    async fn a_request_is_applied_at_most_once_and_its_cancellation_outlives_a_crash() {
        let (_database, store) = TestDatabase::with_stacks(&["app"]).await;
        let restart = async || store.acquire("app", "me").await.unwrap().unwrap();
        let stack = restart().await.0.stack;
        let request =
            Request { kind: RequestKind::Replace, replace: vec!["a.b".into()], by: "ada".into() };

        for (is_cancelled, left) in [(false, vec![]), (true, vec![RunKind::NewInputs])] {
            let run = request_run(&store, stack, &request, None).await.unwrap();
            let (lease, _) = restart().await;
            assert_eq!(live_runs(&lease).await, [(run, RunKind::Request)]);
            write_run(&lease, RunTarget::Existing(run), RunChange::BeginApply).await.unwrap();
            if is_cancelled {
                assert!(answers::cancel(&store, stack, run, "ada").await.unwrap());
            }
            let runs = live_runs(&restart().await.0).await;
            assert_eq!(Vec::from_iter(runs.into_iter().map(|(_, kind)| kind)), left);
        }
    }
}
