//! A stack's row: what its last reconciliation found, and its counters.

use jiff::Timestamp;
use serde::Serialize;
use std::collections::HashSet;
use std::time::Duration;

use super::client_lock::LockColumns;
use super::conditions::{StoredReason, dated};
use super::pause::{Pause, PauseColumns};
use super::run_state::RunEvent;
use super::sealing::Place;
use super::time::{Time, whole_milliseconds};
use super::transitions::{RunSelection, advance};
use super::{
    BackendMode, Cause, CauseCode, CheckResult, Condition, ConditionType, Lease, Page, Progress,
    Requests, Result, RunStatus, Scope, StackId, StackStatus, Store, Trigger, derive_reason,
    derive_status, notices,
};
use crate::settings::{Labels, Settings, Stack};

/// The API's `Stack` says what its fields mean.
#[derive(sqlx::FromRow)]
pub struct StackRecord {
    pub id: StackId,
    pub name: String,
    pub status: StackStatus,
    #[sqlx(skip)]
    pub reason: Option<String>,
    #[sqlx(skip)]
    pub conditions: Vec<Condition>,
    pub commit: Option<String>,
    pub applied_commit: Option<String>,
    pub resources: i64,
    pub drifted: i64,
    pub last_check_at: Option<Time>,
    pub uncertain: Vec<String>,
    #[sqlx(skip)]
    pub pause: Option<Pause>,
    pub repository: Option<String>,
    pub path: Option<String>,
    #[sqlx(flatten)]
    pub requests: Requests,
    /// The table of the settings whose glob found it.
    pub pattern: Option<String>,
    pub backend_mode: BackendMode,
    pub backend_place: Option<String>,
    /// The stacks whose backends its `terraform_remote_state` reads.
    pub reads: Vec<String>,
    /// Why it is no longer looked after.
    #[sqlx(skip)]
    pub vanished: Option<String>,
    #[sqlx(flatten)]
    pub counts: Counts,
}

impl StackRecord {
    pub fn table_in<'a>(&self, settings: &'a Settings) -> Option<&'a Stack> {
        settings.table_of(&self.name, self.pattern.as_deref())
    }

    pub fn labels_in(&self, settings: &Settings) -> Labels {
        self.table_in(settings).map(|it| it.labels.clone()).unwrap_or_default()
    }

    /// The status that a pause hides.
    pub fn status_behind_pause(&self) -> Option<StackStatus> {
        let others = Vec::from_iter(
            self.conditions.iter().filter(|it| it.code != CauseCode::Paused).cloned(),
        );
        let status = derive_status(Progress::Done, &others);
        (self.status == StackStatus::Paused && status != StackStatus::InSync).then_some(status)
    }

    pub fn is_watched(&self) -> bool {
        self.backend_mode == BackendMode::Watched
    }
}

#[derive(sqlx::FromRow)]
pub struct Counts {
    pub checks_in_sync: i64,
    pub checks_differs: i64,
    pub checks_failed: i64,
    pub drift_detected: i64,
    pub drift_corrected: i64,
    pub drift_age_seconds: f64,
}

#[derive(sqlx::FromRow)]
struct Row {
    #[sqlx(flatten)]
    record: StackRecord,
    reason_key_id: Option<String>,
    reason: Option<Vec<u8>>,
    #[sqlx(flatten)]
    lock: LockColumns,
    #[sqlx(flatten)]
    pause: PauseColumns,
    configured: bool,
    gone: bool,
    overdue_since: Option<Time>,
}

impl Row {
    fn vanished(&self) -> Option<String> {
        let path = self.record.path.as_deref().unwrap_or_default();
        match (self.configured, &self.record.pattern) {
            (true, _) => self.gone.then(|| format!("the folder `{path}` is no longer in Git")),
            (false, Some(table)) => {
                Some(format!("`stacks.{table}` no longer finds a root module at `{path}`"))
            }
            (false, None) => Some("the settings no longer have this stack".into()),
        }
    }
}

/// The end of one reconciliation.
pub struct Check<'a> {
    pub conditions: &'a [Condition],
    pub result: CheckResult,
    /// Whether the objects were read, even if something else failed.
    pub looked: bool,
    pub has_failed_fetch: bool,
    /// If no other check ends within this time, the stack says so.
    pub overdue_in: Duration,
}

impl Check<'_> {
    pub fn status(&self) -> StackStatus {
        derive_status(Progress::Done, self.conditions)
    }
}

pub async fn find(store: &Store, name: &str) -> Result<Option<StackRecord>> {
    Ok(select_stacks(store, Some(&[name.to_owned()]), &Scope::ALL, &Page { after: None, limit: 1 })
        .await?
        .pop())
}

/// By name.
pub async fn list(store: &Store, page: &Page<String>) -> Result<Vec<StackRecord>> {
    list_within(store, &Scope::ALL, page).await
}

pub async fn list_within(
    store: &Store,
    scope: &Scope,
    page: &Page<String>,
) -> Result<Vec<StackRecord>> {
    select_stacks(store, None, scope, page).await
}

/// Those that exist, by name.
pub async fn named(store: &Store, names: &[String]) -> Result<Vec<StackRecord>> {
    select_stacks(store, Some(names), &Scope::ALL, &Page::ALL).await
}

async fn select_stacks(
    store: &Store,
    names: Option<&[String]>,
    scope: &Scope,
    page: &Page<String>,
) -> Result<Vec<StackRecord>> {
    let query = sqlx::query_as(
        "SELECT stacks.*, commit_id AS commit, is_paused(stacks), open.*,
             CASE WHEN overdue_at < now() THEN overdue_at END AS overdue_since,
             (SELECT count(*) FROM objects WHERE stack_id = stacks.id AND managed) AS resources,
             ARRAY(SELECT DISTINCT address FROM intents LEFT JOIN runs ON runs.id = run_id
                   WHERE intents.stack_id = stacks.id AND runs.status IS DISTINCT FROM 'applying'
                   ORDER BY address) AS uncertain,
             ARRAY(SELECT name FROM stacks AS other WHERE cardinality(stacks.read_places) > 0 AND other.backend_place = ANY(stacks.read_places)
                   AND other.id <> stacks.id AND other.configured ORDER BY name) AS reads
         FROM stacks, LATERAL (
             SELECT count(*) AS drifted,
                 coalesce(extract(epoch FROM now() - min(detected_at)), 0)::float8
                     AS drift_age_seconds
             FROM drift WHERE stack_id = stacks.id AND resolved_at IS NULL AND NOT is_unplanned) AS open
         WHERE ($1::text[] IS NULL OR name = ANY($1)) AND ($2::text IS NULL OR name > $2)
             AND ($4::text[] IS NULL OR name ~ ANY($4))
         ORDER BY name LIMIT $3",
    );
    // A plan that is made once for all uses could use no index.
    let query = query
        .persistent(false)
        .bind(names)
        .bind(&page.after)
        .bind(page.limit)
        .bind(scope.regexes());
    let rows = query.fetch_all(&store.pool).await?;
    Ok(rows.into_iter().map(|row| stack_record(store, row)).collect())
}

/// Joins what the last check found with what people and the settings have done since.
fn stack_record(store: &Store, row: Row) -> StackRecord {
    let vanished = row.vanished();
    let Row { mut record, reason_key_id, reason, lock, pause, overdue_since, .. } = row;
    let (progress, mut found) =
        stored_reason(store, record.id, reason_key_id, reason).with_status(record.status);
    let (lock, pause) = (lock.held(), pause.in_force());
    if lock.is_some() || vanished.is_some() {
        found.clear();
    } else if let Some(since) = overdue_since.filter(|_| progress != Progress::Applying) {
        let overdue = Condition::new(ConditionType::Pending, &Cause::CheckOverdue);
        found.push(Condition { since: Some(since), ..overdue });
    }
    let live = |kind, since, cause| Condition { since, ..Condition::new(kind, &cause) };
    let paused =
        pause.clone().map(|it| live(ConditionType::Paused, Some(it.since), Cause::Paused(it)));
    if let Some(Condition { message, .. }) = &paused {
        // A pause may have been replaced since it kept a plan from being applied.
        let quotes = found.iter_mut().filter(|it| it.code == CauseCode::Paused);
        quotes.for_each(|it| it.message.clone_from(message));
    }
    let own = [
        lock.map(|it| live(ConditionType::Blocked, Some(Time(it.since)), Cause::Locked(it))),
        vanished.clone().map(|why| live(ConditionType::Blocked, None, Cause::Vanished(why))),
        paused,
    ];
    let conditions = Vec::from_iter(own.into_iter().flatten().chain(found));
    let (status, reason) = (derive_status(progress, &conditions), derive_reason(&conditions));
    if vanished.is_some() {
        // No reconciliation will come, and nobody should wait for one.
        let (requested, status) = (record.requests.requested, Some(status));
        record.requests = Requests { requested, answered: requested, status, commit: None };
    }
    StackRecord { status, reason, conditions, pause, vanished, ..record }
}

fn stored_reason(
    store: &Store,
    stack: StackId,
    key_id: Option<String>,
    sealed: Option<Vec<u8>>,
) -> StoredReason {
    let damaged = |why| StoredReason::Sentence(Some(why));
    store.unseal_for_display(Place::Reason(stack), key_id, sealed, damaged)
}

/// How many runs of each stack have ended in each way.
pub async fn run_counts(store: &Store) -> Result<Vec<(String, Trigger, RunStatus, i64)>> {
    let query = sqlx::query_as(
        "SELECT name, trigger, run_counts.status, count
         FROM run_counts JOIN stacks ON stacks.id = stack_id",
    );
    Ok(query.fetch_all(&store.pool).await?)
}

/// The assignments that count a [`Check`], whose `result`, `looked` and `overdue_in` are `$3` to `$5`.
macro_rules! count_check {
    () => {
        "checks_in_sync = checks_in_sync + ($3 = 'in_sync')::int,
         checks_differs = checks_differs + ($3 = 'differs')::int,
         checks_failed = checks_failed + ($3 = 'failed')::int,
         last_check_at = CASE WHEN $4 THEN now() ELSE last_check_at END, overdue_at = now() + $5"
    };
}

/// The old status says nothing of a commit that `is_new_input`, so the stack is pending again.
/// One that is not may take the `baseline` along, and then counts as applied.
pub async fn note_commit(
    lease: &Lease,
    commit: &str,
    is_new_input: bool,
    baseline: Option<&impl Serialize>,
) -> Result<()> {
    let seal = |baseline| lease.store.seal(Place::Baseline(lease.stack), baseline);
    let mut transaction = lease.begin().await?;
    sqlx::query(
        "WITH moved AS (
             UPDATE baselines SET key_id = $4, sealed = $5
             WHERE stack_id = $1 AND $5 IS NOT NULL RETURNING $2::text AS commit)
         UPDATE stacks SET commit_id = $2, skipped_from = NULL,
             -- A force push may go back to the baseline's own commit, from one that was skipped.
             applied_commit = coalesce((SELECT commit FROM moved), CASE
                 WHEN NOT $3 AND skipped_from IS NOT NULL AND applied_commit = commit_id THEN $2
                 ELSE applied_commit END),
             status = CASE WHEN $3 THEN 'pending' ELSE status END,
             reason = CASE WHEN NOT $3 THEN reason END
         WHERE id = $1",
    )
    .bind(lease.stack)
    .bind(commit)
    .bind(is_new_input)
    .bind(lease.store.cipher.key_id())
    .bind(baseline.map(seal).transpose()?)
    .execute(&mut *transaction)
    .await?;
    Ok(transaction.commit().await?)
}

/// A commit that changes no input of a stack.
pub struct SkippedCommit {
    pub lease: Lease,
    pub from: String,
    pub to: String,
}

/// Records them all at once, and gives the stacks for which it did. It leaves out each that is
/// locked, wanted, or taken since its lease.
pub async fn skip_commits(store: &Store, all: &[&SkippedCommit]) -> Result<HashSet<StackId>> {
    let (ids, fences, old, new): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
        all.iter().map(|it| (it.lease.stack, it.lease.fence, &*it.from, &*it.to)).collect();
    let query = sqlx::query_scalar(
        "WITH settled AS (
             SELECT id, new FROM stacks
             JOIN unnest($1::bigint[], $2::bigint[], $3::text[], $4::text[])
                 AS given (id, fence, commit_id, new) USING (id, fence, commit_id)
             WHERE NOT check_requested AND requested = answered FOR NO KEY UPDATE OF stacks SKIP LOCKED)
         UPDATE stacks SET commit_id = new, skipped_from = coalesce(skipped_from, commit_id),
             applied_commit = CASE WHEN applied_commit = commit_id AND NOT EXISTS (
                     SELECT FROM runs WHERE stack_id = stacks.id AND standing AND basis = 'new_inputs')
                 THEN new ELSE applied_commit END
         FROM settled WHERE stacks.id = settled.id RETURNING stacks.id",
    );
    let query = query.persistent(false).bind(ids).bind(fences).bind(old).bind(new);
    Ok(HashSet::from_iter(query.fetch_all(&store.pool).await?))
}

/// Says that the stack is in sync under the settings that it has from the glob `inherits`.
pub async fn accept_inherited(lease: &Lease, inherits: Option<&str>) -> Result<()> {
    let query = sqlx::query(
        "UPDATE stacks SET inherits_changed = false
         WHERE id = $1 AND fence = $2 AND inherits IS NOT DISTINCT FROM $3",
    );
    query.bind(lease.stack).bind(lease.fence).bind(inherits).execute(&lease.store.pool).await?;
    Ok(())
}

pub async fn finish_check(lease: &Lease, check: &Check<'_>) -> Result<()> {
    let mut transaction = lease.begin().await?;
    notices::tell_of_check(lease, &mut transaction, check).await?;
    let earlier = sqlx::query_as("SELECT status, reason_key_id, reason FROM stacks WHERE id = $1");
    let (status, key_id, sealed) = earlier.bind(lease.stack).fetch_one(&mut *transaction).await?;
    let (_, earlier) = stored_reason(&lease.store, lease.stack, key_id, sealed).with_status(status);
    let conditions = dated(check.conditions, &earlier, Time(Timestamp::now()));
    let unused = RunSelection::Active(&[lease.stack]);
    advance(&mut transaction, unused, RunEvent::EndReconciliation).await?;
    sqlx::query(concat!(
        "UPDATE stacks SET status = $6, reason_key_id = $7, reason = $8, ",
        count_check!(),
        " WHERE id = $1 AND fence = $2",
    ))
    .bind(lease.stack)
    .bind(lease.fence)
    .bind(check.result)
    .bind(check.looked)
    .bind(whole_milliseconds(check.overdue_in))
    .bind(check.status())
    .bind(lease.store.cipher.key_id())
    .bind(lease.store.seal(Place::Reason(lease.stack), &conditions)?)
    .execute(&mut *transaction)
    .await?;
    Ok(transaction.commit().await?)
}

/// Counts a check that found what the last one did. False, and nothing is written, if anyone
/// has taken the stack, written to its state or asked for a reconciliation since.
pub async fn repeat_check(lease: &Lease, check: &Check<'_>, serial: u64) -> Result<bool> {
    let query = sqlx::query(concat!(
        "UPDATE stacks SET ",
        count_check!(),
        " WHERE id = $1 AND fence = $2 AND status = $6 AND serial = $7 AND NOT check_requested",
    ));
    let query = query.bind(lease.stack).bind(lease.fence).bind(check.result).bind(check.looked);
    let query = query
        .bind(whole_milliseconds(check.overdue_in))
        .bind(check.status())
        .bind(serial.cast_signed());
    Ok(query.execute(&lease.store.pool).await?.rows_affected() == 1)
}
