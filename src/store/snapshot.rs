//! What a stack's holder reads of it before each decision.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::memos::Memos;
use super::pause::PauseColumns;
use super::requests::RequestColumns;
use super::sealing::Place;
use super::transitions::phase_column;
use super::{
    BackendMode, Lease, Pause, Request, Result, RunId, RunKind, RunPhase, StoreError, Time,
};
use super::{Scope, Store};
use crate::runner::PinnedInputs;

#[derive(Clone, Default, sqlx::FromRow)]
pub struct StoredStack {
    pub commit_id: Option<String>,
    /// The last commit that its holder looked at, if later ones were recorded without a look.
    pub skipped_from: Option<String>,
    pub applied_commit: Option<String>,
    /// It has held a managed object, or a person has written its state.
    pub has_state: bool,
    pub has_outputs: bool,
    pub serial: i64,
    pub backend_mode: BackendMode,
    pub backend_place: Option<String>,
    /// Those of the states that its `terraform_remote_state` reads.
    pub read_places: Vec<String>,
    pub has_intents: bool,
    pub has_observations: bool,
    /// When the database was found restored, if the stack has not converged since.
    pub restored_at: Option<Time>,
    /// A person has written the state, and no run has converged since.
    pub edited: bool,
    /// The run that began to destroy it, if no run has converged since.
    pub destroyed_by: Option<RunId>,
    /// The folder that had its name before a glob gave that to another.
    pub moved_from: Option<String>,
    /// The glob that its table inherited from when it was last registered.
    pub inherits: Option<String>,
    /// That glob has changed, and the stack has not been in sync since.
    pub inherits_changed: bool,
    /// The digests of all new inputs of which a person has rejected a plan.
    pub rejected_inputs: Vec<Vec<u8>>,
    #[sqlx(skip)]
    pub pause: Option<Pause>,
    /// Newest first.
    #[sqlx(skip)]
    pub runs: Vec<LiveRun>,
    /// The addresses with open drift.
    #[sqlx(skip)]
    pub drift: BTreeMap<String, Option<Corrections>>,
    /// Those of them whose drift someone has proposed to keep.
    #[sqlx(skip)]
    pub proposals: BTreeMap<String, Proposed>,
}

#[derive(Clone)]
pub struct Proposed {
    /// Its page or its branch. `None` while its patch is being found.
    pub place: Option<String>,
    pub until: Timestamp,
    /// It was merged or closed before this reconciliation fetched.
    pub is_closed: bool,
}

impl StoredStack {
    /// Whether it has a state that is no copy of a backend's.
    pub fn owns_state(&self) -> bool {
        match self.backend_mode {
            BackendMode::Unused => self.has_state || self.has_outputs,
            BackendMode::Empty | BackendMode::Watched => false,
            BackendMode::WrittenBack | BackendMode::Detached => true,
        }
    }
}

/// How often an object was corrected of late.
#[derive(Clone)]
pub struct Corrections {
    pub count: i64,
    pub last: Timestamp,
}

/// A run that is open or has not finished.
#[derive(Clone, Debug, sqlx::FromRow)]
pub struct LiveRun {
    pub id: RunId,
    #[sqlx(rename = "basis")]
    pub kind: RunKind,
    pub phase: RunPhase,
    /// It is still the last word on its inputs: it waits, was rejected or shown, or failed.
    #[sqlx(rename = "standing")]
    pub is_open: bool,
    pub commit_id: Option<String>,
    pub inputs_digest: Option<Vec<u8>>,
    /// Of its plan or its failure. Empty until it has either.
    pub digest: Vec<u8>,
    pub plan_timestamp: Option<Time>,
    /// Zero unless its apply failed.
    pub failures: i32,
    /// Zero once the retry is due.
    pub retry_in_ms: i64,
    /// It takes the place of an approved plan that had changed, and so waits whatever policy says.
    pub asks_again: bool,
    /// The addresses that its plan changes, and that it has not written. Empty for new inputs.
    pub left: Vec<String>,
    #[sqlx(skip)]
    pub request: Option<Request>,
    #[sqlx(skip)]
    pub reason: Option<String>,
}

#[derive(sqlx::FromRow)]
struct StackRow {
    #[sqlx(flatten)]
    stack: StoredStack,
    #[sqlx(flatten)]
    pause: PauseColumns,
    baseline: Option<(String, Vec<u8>)>,
    memos: Vec<(String, String, Vec<u8>)>,
    drift: Vec<(String, i64, Option<Time>)>,
    proposals: Vec<(String, Option<String>, Time, bool)>,
}

#[derive(sqlx::FromRow)]
struct RunRow {
    #[sqlx(flatten)]
    run: LiveRun,
    #[sqlx(flatten)]
    request: RequestColumns,
    notes_key_id: Option<String>,
    notes: Option<Vec<u8>>,
}

/// Also gives the baseline. Corrections are counted within the `past`. A request that came after the
/// first `requested` is left out: it is for the next reconciliation, which fetches.
pub async fn read(
    lease: &Lease,
    requested: i64,
    past: Duration,
) -> Result<(StoredStack, Option<PinnedInputs>, Memos)> {
    let Lease { store, stack, fence } = lease;
    let mut connection = store.pool.acquire().await?;
    let runs = sqlx::query_as(concat!(
        "SELECT id, basis, standing, commit_id, inputs_digest, coalesce(digest, '') AS digest,
             plan_timestamp, failures, asks_again, notes_key_id, notes,
             request_kind, request_replace, request_by,
             ARRAY(SELECT unnest(addresses) WHERE basis IN ('baseline', 'correction')
                 EXCEPT SELECT address FROM operations
                     WHERE run_id = runs.id AND status = 'done' AND operation <> 'delete') AS left,
             greatest(ceil(extract(epoch FROM retry_at - now()) * 1000), 0)::bigint AS retry_in_ms, ",
        phase_column!(),
        " FROM runs WHERE coalesce(request_number <= $2, true) AND id = ANY(ARRAY(
             SELECT id FROM runs WHERE stack_id = $1 AND standing
             UNION SELECT id FROM runs WHERE stack_id = $1 AND status IN ('planning', 'applying')
             UNION SELECT id FROM runs
                 WHERE stack_id = $1 AND request_kind IS NOT NULL AND finished_at IS NULL))
         ORDER BY id DESC",
    ));
    let runs: Vec<RunRow> = runs.bind(stack).bind(requested).fetch_all(&mut *connection).await?;
    // Read last: if the fence still holds, no other holder has written the runs.
    let row = sqlx::query_as(
        "SELECT commit_id, skipped_from, applied_commit, has_state, edited, destroyed_by, moved_from, inherits,
             inherits_changed, is_paused(stacks), paused_by, paused_reason, paused_at, paused_until,
             serial, backend_mode, backend_place, read_places,
             EXISTS (SELECT FROM outputs WHERE stack_id = $1) AS has_outputs,
             EXISTS (SELECT FROM intents WHERE stack_id = $1) AS has_intents,
             EXISTS (SELECT FROM observations WHERE stack_id = $1) AS has_observations,
             (SELECT restored_at FROM database_identity WHERE restored_at > verified_at) AS restored_at,
             ARRAY(SELECT DISTINCT inputs_digest FROM runs WHERE stack_id = $1 AND status = 'rejected'
                 AND basis = 'new_inputs' AND inputs_digest IS NOT NULL) AS rejected_inputs,
             (SELECT (key_id, sealed) FROM baselines WHERE stack_id = $1) AS baseline,
             ARRAY(SELECT (subject, key_id, sealed) FROM memos WHERE stack_id = $1) AS memos,
             ARRAY(SELECT (address, count(corrected_by), max(resolved_at)) FROM drift
                 WHERE stack_id = $1 AND NOT is_unplanned
                     AND EXISTS (SELECT FROM drift WHERE stack_id = $1 AND resolved_at IS NULL)
                     AND (resolved_at IS NULL OR (corrected_by IS NOT NULL AND resolved_at > now() - $3))
                 GROUP BY address HAVING bool_or(resolved_at IS NULL)) AS drift,
             ARRAY(SELECT (address, coalesce(url, 'the branch ' || branch), expires_at,
                     coalesce(closed_request <= $4, false))
                   FROM drift JOIN proposals ON proposals.stack_id = $1 AND addresses && ARRAY[address, '*']
                   WHERE drift.stack_id = $1 AND resolved_at IS NULL AND expires_at > now()
                       ORDER BY proposals.id) AS proposals
         FROM stacks WHERE id = $1 AND fence = $2",
    );
    let row = row
        .bind(stack)
        .bind(fence)
        .bind(past)
        .bind(requested)
        .fetch_optional(&mut *connection)
        .await?;
    let row: StackRow = row.ok_or(StoreError::LeaseLost)?;

    let run = |RunRow { run, request, notes_key_id, notes }| {
        let reason = store.notes(run.id, notes_key_id, notes).reason;
        LiveRun { request: request.given(), reason, ..run }
    };
    let corrections = |(address, count, last): (_, _, Option<Time>)| {
        (address, last.map(|last| Corrections { count, last: last.0 }))
    };
    let stored = StoredStack {
        pause: row.pause.in_force(),
        runs: runs.into_iter().map(run).collect(),
        drift: row.drift.into_iter().map(corrections).collect(),
        proposals: row
            .proposals
            .into_iter()
            .map(|(it, place, until, is_closed)| {
                (it, Proposed { place, until: until.0, is_closed })
            })
            .collect(),
        ..row.stack
    };
    let baseline =
        row.baseline.map(|(key_id, it)| store.unseal(Place::Baseline(*stack), key_id, it));
    Ok((stored, baseline.transpose()?, Memos { lease: lease.clone(), rows: row.memos }))
}

/// By the name of each stack that has one.
pub async fn baselines(store: &Store, scope: &Scope) -> Result<Vec<(String, PinnedInputs)>> {
    let query = sqlx::query_as(
        "SELECT name, stack_id, key_id, sealed FROM baselines JOIN stacks ON id = stack_id
         WHERE $1::text[] IS NULL OR name ~ ANY($1)",
    );
    let rows = query.bind(scope.regexes()).fetch_all(&store.pool).await?;
    let open = |(name, stack, key_id, sealed)| {
        Ok((name, store.unseal(Place::Baseline(stack), key_id, sealed)?))
    };
    rows.into_iter().map(open).collect()
}
