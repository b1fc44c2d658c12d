//! Runs as people see them.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::AssertSqlSafe;

use super::requests::RequestColumns;
use super::sealing::Place;
use super::time::Time;
use super::{Page, Request, Result, RunCause, RunId, RunStatus, Scope, StackId, Store, Trigger};
use crate::engine::plan::Summary;
use crate::runner::Notes;

/// A bitmap scan reads every match before the first is known.
const BEGIN_SEARCH: &str = "BEGIN; SET LOCAL enable_bitmapscan = off";

#[derive(sqlx::FromRow)]
pub struct Run {
    pub id: RunId,
    pub stack: String,
    pub trigger: Trigger,
    pub pull_request: Option<i64>,
    #[sqlx(skip)]
    pub request: Option<Request>,
    pub status: RunStatus,
    /// Whether it is still the last word on its plan.
    #[sqlx(rename = "standing")]
    pub is_open: bool,
    #[sqlx(skip)]
    pub commit: Option<RunCommit>,
    #[sqlx(skip)]
    pub summary: Option<RunSummary>,
    #[sqlx(skip)]
    pub notes: Notes,
    #[sqlx(skip)]
    pub causes: Vec<RunCause>,
    pub created_at: Time,
    pub approved_by: Option<String>,
    pub approved_at: Option<Time>,
    pub rejected_by: Option<String>,
    pub rejected_at: Option<Time>,
    pub cancelled_by: Option<String>,
    pub apply_started_at: Option<Time>,
    pub finished_at: Option<Time>,
    pub retry_at: Option<Time>,
}

impl Run {
    /// What has caused it, in one line.
    pub fn cause(&self) -> String {
        let subject = self.commit.as_ref().and_then(|it| it.subject.clone());
        let more = match self.causes.as_slice() {
            [] => String::new(),
            [only] => format!(": {}", only.message),
            [first, rest @ ..] => format!(": {}, and {} more", first.message, rest.len()),
        };
        match (self.trigger, &self.request) {
            (_, Some(Request { kind, replace, by })) => {
                let what = if replace.is_empty() { "the stack".into() } else { replace.join(" ") };
                format!("{by} asked to {} {what}", kind.verb())
            }
            (Trigger::Commit, _) => subject.unwrap_or_else(|| "A fetch".into()),
            (Trigger::Check, _) => "A routine check".into(),
            (Trigger::Drift, _) => format!("Correction of drift{more}"),
            (Trigger::Inputs, _) => format!("Changed inputs{more}"),
            (Trigger::Manual, _) => format!("A retry that a person brought forward{more}"),
            (Trigger::Preview, _) => {
                format!("Preview of pull request {}", self.pull_request.unwrap_or_default())
            }
        }
    }
}

#[derive(sqlx::FromRow)]
pub struct RunCommit {
    #[sqlx(rename = "commit_id")]
    pub id: Option<String>,
    #[sqlx(rename = "commit_author")]
    pub author: Option<String>,
    #[sqlx(rename = "commit_subject")]
    pub subject: Option<String>,
}

/// Notices have it in this form.
#[derive(Default, Serialize, Deserialize, JsonSchema, sqlx::FromRow)]
pub struct RunSummary {
    #[sqlx(rename = "to_add")]
    pub add: Option<i64>,
    #[sqlx(rename = "to_change")]
    pub change: Option<i64>,
    #[sqlx(rename = "to_destroy")]
    pub destroy: Option<i64>,
    /// Objects that leave the state and go on existing. This and the next two are null for old runs.
    #[sqlx(rename = "to_forget")]
    pub forget: Option<i64>,
    #[sqlx(rename = "to_import")]
    pub import: Option<i64>,
    #[serde(rename = "move")]
    #[sqlx(rename = "to_move")]
    pub moves: Option<i64>,
}

impl RunSummary {
    /// `None` without a plan.
    pub fn counts(&self) -> Option<Summary> {
        let Self { add, change, destroy, forget, import, moves } = *self;
        let [add, change, destroy, forget, import, moves] =
            [Some(add?), change, destroy, forget, import, moves]
                .map(|count| usize::try_from(count.unwrap_or(0)).unwrap_or(0));
        Some(Summary { add, change, destroy, forget, import, moves })
    }
}

#[derive(sqlx::FromRow)]
struct Row {
    #[sqlx(flatten)]
    run: Run,
    #[sqlx(flatten)]
    commit: RunCommit,
    #[sqlx(flatten)]
    summary: RunSummary,
    #[sqlx(flatten)]
    request: RequestColumns,
    notes_key_id: Option<String>,
    notes: Option<Vec<u8>>,
    causes_key_id: Option<String>,
    causes: Option<Vec<u8>>,
}

#[derive(sqlx::FromRow)]
pub struct OperationRecord {
    pub address: String,
    pub operation: String,
    pub status: String,
    pub elapsed_ms: i64,
}

#[derive(Default)]
pub struct RunFilter {
    pub scope: Scope,
    pub id: Option<RunId>,
    pub stack: Option<StackId>,
    pub status: Option<RunStatus>,
    pub trigger: Option<Trigger>,
    /// The start of a hash.
    pub commit: Option<String>,
    /// An object that the plan changes, or its resource.
    pub address: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl RunFilter {
    /// Reads an index from the newest match on, so that a page costs the same in any history.
    fn statement(&self) -> String {
        let (source, stack, id) = match self.address {
            None => ("runs", "stack_id", "runs.id"),
            Some(_) => (
                "runs JOIN run_addresses ON run_id = runs.id AND hash = hashtextextended($6, 0)",
                "run_addresses.stack_id",
                "run_id",
            ),
        };
        let matching = format!(
            r#"SELECT runs.* FROM {source}
               WHERE ($1::bigint IS NULL OR runs.id = $1)
                   AND ($3::text IS NULL OR status = $3)
                   AND ($4::text IS NULL OR trigger = $4)
                   AND ($5::text IS NULL
                       OR commit_id COLLATE "C" BETWEEN lower($5) AND lower($5) || '~')
                   AND ($7::timestamptz IS NULL OR created_at >= $7)
                   AND ($11::timestamptz IS NULL OR created_at < $11)"#
        );
        if self.stack.is_none() && !self.scope.is_limited() {
            return format!(
                "SELECT page.*, (SELECT name FROM stacks WHERE id = page.stack_id) AS stack
                 FROM ({matching} AND {id} < $8 ORDER BY {id} DESC LIMIT $9) AS page
                 ORDER BY page.id DESC"
            );
        }
        // Given `=` for the stack, PostgreSQL may walk back through the runs of all stacks instead,
        // which is the whole history for one that has long been quiet.
        format!(
            "SELECT page.*, stacks.name AS stack FROM stacks, LATERAL (
                 {matching} AND {stack} >= stacks.id AND ({stack}, {id}) < (stacks.id, $8)
                 ORDER BY {stack} DESC, {id} DESC LIMIT $9) AS page
             WHERE ($2::bigint IS NULL OR stacks.id = $2)
                 AND ($10::text[] IS NULL OR stacks.name ~ ANY($10))
             ORDER BY page.id DESC LIMIT $9"
        )
    }
}

/// Newest first.
pub async fn runs(store: &Store, filter: &RunFilter, page: &Page<i64>) -> Result<Vec<Run>> {
    let mut transaction = store.pool.begin_with(BEGIN_SEARCH).await?;
    let rows = sqlx::query_as(AssertSqlSafe(filter.statement()))
        // A plan that is made once for all filters could use no index.
        .persistent(false)
        .bind(filter.id)
        .bind(filter.stack)
        .bind(filter.status)
        .bind(filter.trigger)
        .bind(&filter.commit)
        .bind(&filter.address)
        .bind(filter.since.map(|since| Time(since.max(Timestamp::UNIX_EPOCH))))
        .bind(page.after.unwrap_or(i64::MAX))
        .bind(page.limit)
        .bind(filter.scope.regexes())
        .bind(filter.until.map(|until| Time(until.max(Timestamp::UNIX_EPOCH))))
        .fetch_all(&mut *transaction)
        .await?;
    transaction.commit().await?;
    let run =
        |Row { run, commit, summary, request, notes_key_id, notes, causes_key_id, causes }| Run {
            causes: store
                .unseal_for_display(Place::Causes(run.id), causes_key_id, causes, |_| Vec::new()),
            request: request.given(),
            commit: commit.id.is_some().then_some(commit),
            summary: summary.add.is_some().then_some(summary),
            notes: store.notes(run.id, notes_key_id, notes),
            ..run
        };
    Ok(rows.into_iter().map(run).collect())
}

pub async fn run(store: &Store, id: RunId) -> Result<Option<Run>> {
    let filter = RunFilter { id: Some(id), ..RunFilter::default() };
    Ok(runs(store, &filter, &Page { after: None, limit: 1 }).await?.pop())
}

/// In the order in which they ended.
pub async fn operations(store: &Store, run: RunId) -> Result<Vec<OperationRecord>> {
    let query = sqlx::query_as("SELECT * FROM operations WHERE run_id = $1 ORDER BY id");
    Ok(query.bind(run).fetch_all(&store.pool).await?)
}
