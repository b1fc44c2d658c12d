//! Which changes people are told of. Each notice is written in the transaction of its change.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;

use super::approvals::Approval;
use super::hints::Attribution;
use super::sealing::Place;
use super::time::Time;
use super::{Check, Lease, Result, RunId, RunSummary, StackId, StackStatus, Store};
use crate::report::DriftedObject;
use crate::settings::Event;

const MAX_OBJECTS: usize = 100;
const MAX_ATTRIBUTES: usize = 20;

/// Serializes as a webhook gets it, and stored data has this form.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(description = "Something that happened to a stack.")]
pub struct Notice {
    pub event: Event,
    pub stack: String,
    #[schemars(with = "Time")]
    pub time: Timestamp,
    #[serde(flatten)]
    pub about: About,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct About {
    pub reason: Option<String>,
    pub run: Option<NoticedRun>,
    pub drift: Option<NoticedDrift>,
    /// The first of the objects that no stack manages, and that were not found before.
    pub unmanaged: Option<Vec<NoticedUnmanaged>>,
    /// Set if it is about all the stacks of a repository that cannot be fetched, or can again.
    pub repository: Option<String>,
    /// For a run that waits. This and `url` are as of the time of sending.
    pub approval: Option<Approval>,
    /// The page of the run, or else of the stack. Null without an `external_url`.
    pub url: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema, sqlx::FromRow)]
pub struct NoticedRun {
    pub id: RunId,
    pub commit: Option<String>,
    pub author: Option<String>,
    pub subject: Option<String>,
    #[serde(flatten)]
    #[sqlx(flatten)]
    pub summary: RunSummary,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NoticedDrift {
    /// `objects` has only the first of them.
    pub count: usize,
    /// How many objects of the stack have drift after this change.
    pub open: i64,
    pub objects: Vec<NoticedObject>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NoticedObject {
    pub address: String,
    /// `changed` or `deleted` when drift is found, and `corrected` or `resolved` when it is gone.
    pub kind: String,
    /// Their paths, and never their values.
    pub attributes: Vec<String>,
    #[serde(flatten)]
    pub attribution: Attribution,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NoticedUnmanaged {
    #[serde(rename = "type")]
    pub kind: String,
    pub id: String,
    pub name: String,
}

impl NoticedObject {
    pub(super) fn found(
        DriftedObject { address, kind, attributes, .. }: &DriftedObject,
        attribution: Attribution,
    ) -> Self {
        let attributes = attributes.iter().take(MAX_ATTRIBUTES).map(|it| it.path.clone()).collect();
        Self { address: address.to_string(), kind: kind.as_str().into(), attributes, attribution }
    }

    pub(super) fn gone(address: String, corrected: bool) -> Self {
        let kind = if corrected { "corrected" } else { "resolved" };
        Self {
            address,
            kind: kind.into(),
            attributes: Vec::new(),
            attribution: Attribution::default(),
        }
    }
}

/// Call it after the drift records are written.
pub(super) async fn tell_of_drift(
    lease: &Lease,
    connection: &mut PgConnection,
    event: Event,
    mut objects: Vec<NoticedObject>,
    run: Option<RunId>,
) -> Result<()> {
    let count = objects.len();
    if count == 0 {
        return Ok(());
    }
    objects.sort_by(|a, b| a.address.cmp(&b.address));
    objects.truncate(MAX_OBJECTS);
    let open = sqlx::query_scalar(
        "SELECT count(*) FROM drift WHERE stack_id = $1 AND resolved_at IS NULL AND NOT is_unplanned",
    );
    let open = open.bind(lease.stack).fetch_one(&mut *connection).await?;
    let drift = Some(NoticedDrift { count, open, objects });
    let run = noticed_run(connection, run).await?;
    tell(&lease.store, connection, lease.stack, event, About { drift, run, ..About::default() })
        .await
}

pub(super) async fn tell_of_unmanaged(
    store: &Store,
    connection: &mut PgConnection,
    stack: StackId,
    mut objects: Vec<NoticedUnmanaged>,
) -> Result<()> {
    if objects.is_empty() {
        return Ok(());
    }
    let reason = Some(format!("New objects that no stack manages: {}", objects.len()));
    objects.truncate(MAX_OBJECTS);
    tell(
        store,
        connection,
        stack,
        Event::UnmanagedFound,
        About { reason, unmanaged: Some(objects), ..About::default() },
    )
    .await
}

/// Call it before the run is marked as waiting.
///
/// A plan that reads an ever-changing value is superseded at each check. That is no news while
/// the inputs are the same, and the same objects are to change.
pub(super) async fn tell_of_wait(
    lease: &Lease,
    connection: &mut PgConnection,
    run: RunId,
    reason: Option<&str>,
) -> Result<()> {
    let is_news = sqlx::query_scalar(
        "SELECT new.status <> 'awaiting_approval'
             AND NOT EXISTS (
                 SELECT FROM runs AS old JOIN stacks ON stacks.id = old.stack_id
                 WHERE old.id = (SELECT max(id) FROM runs
                                 WHERE stack_id = new.stack_id AND basis = new.basis AND id < new.id)
                     AND old.status = 'superseded' AND old.approved_at IS NULL
                     AND old.finished_at > stacks.last_check_at
                     AND (old.inputs_digest, old.addresses, old.to_add, old.to_change, old.to_destroy)
                       = (new.inputs_digest, new.addresses, new.to_add, new.to_change, new.to_destroy))
         FROM runs AS new WHERE new.id = $1",
    );
    if !is_news.bind(run).fetch_one(&mut *connection).await? {
        return Ok(());
    }
    let run = noticed_run(connection, Some(run)).await?;
    let about = About { run, reason: reason.map(str::to_owned), ..About::default() };
    tell(&lease.store, connection, lease.stack, Event::ApprovalNeeded, about).await
}

/// For an approval that is not the last one needed.
pub(super) async fn tell_of_approval(
    store: &Store,
    connection: &mut PgConnection,
    stack: StackId,
    run: RunId,
) -> Result<()> {
    let about = About { run: noticed_run(connection, Some(run)).await?, ..About::default() };
    tell(store, connection, stack, Event::ApprovalNeeded, about).await
}

/// A stack that is blocked, or waits for leave to repeat a failed apply, has not recovered.
pub(super) async fn tell_of_check(
    lease: &Lease,
    connection: &mut PgConnection,
    check: &Check<'_>,
) -> Result<()> {
    let query = sqlx::query_as(
        "SELECT failing, (SELECT max(id) FROM runs WHERE stack_id = $1 AND standing AND status = 'failed')
         FROM stacks WHERE id = $1",
    );
    let (was_failing, failed_run): (bool, Option<RunId>) =
        query.bind(lease.stack).fetch_one(&mut *connection).await?;
    let is_failing = match check.status() {
        StackStatus::Failed => true,
        StackStatus::InSync => false,
        StackStatus::Blocked => was_failing || check.result == super::CheckResult::Failed,
        _ => was_failing && (failed_run.is_some() || !check.looked),
    };
    let mut repository = None;
    if was_failing && !check.has_failed_fetch {
        let query = sqlx::query_scalar(
            "DELETE FROM fetch_failures WHERE stack_id = $1 RETURNING repository",
        );
        repository = query.bind(lease.stack).fetch_optional(&mut *connection).await?;
    } else if is_failing && !was_failing && check.has_failed_fetch {
        repository = speak_for_repository(connection, lease.stack).await?;
        if repository.is_none() {
            return Ok(());
        }
    }
    if is_failing == was_failing {
        return Ok(());
    }
    let query = sqlx::query("UPDATE stacks SET failing = $2 WHERE id = $1");
    query.bind(lease.stack).bind(is_failing).execute(&mut *connection).await?;
    let run = noticed_run(connection, failed_run.filter(|_| is_failing)).await?;
    let about = About {
        run,
        reason: super::derive_reason(check.conditions),
        repository,
        ..About::default()
    };
    let event = if is_failing { Event::Failure } else { Event::Recovery };
    tell(&lease.store, connection, lease.stack, event, about).await
}

/// Gives the stack's repository, unless another of its stacks has told that it cannot be fetched.
async fn speak_for_repository(
    connection: &mut PgConnection,
    stack: StackId,
) -> Result<Option<String>> {
    let query = sqlx::query_scalar(
        "INSERT INTO fetch_failures SELECT coalesce(repository, ''), id FROM stacks WHERE id = $1
         ON CONFLICT (repository) DO UPDATE SET stack_id = $1
             WHERE (SELECT gone OR NOT configured FROM stacks WHERE id = fetch_failures.stack_id)
         RETURNING repository",
    );
    Ok(query.bind(stack).fetch_optional(connection).await?)
}

/// The transaction has locked the stack's row, so a stack's notices commit in the order of their ids.
async fn tell(
    store: &Store,
    connection: &mut PgConnection,
    id: StackId,
    event: Event,
    about: About,
) -> Result<()> {
    let name = sqlx::query_scalar("SELECT name FROM stacks WHERE id = $1");
    let stack = name.bind(id).fetch_one(&mut *connection).await?;
    let notice = Notice { event, stack, time: Timestamp::now(), about };
    sqlx::query("INSERT INTO notices (stack_id, key_id, sealed) VALUES ($1, $2, $3)")
        .bind(id)
        .bind(store.cipher.key_id())
        .bind(store.seal(Place::Notice(id), &notice)?)
        .execute(connection)
        .await?;
    Ok(())
}

async fn noticed_run(
    connection: &mut PgConnection,
    run: Option<RunId>,
) -> Result<Option<NoticedRun>> {
    let Some(run) = run else { return Ok(None) };
    let query = sqlx::query_as(
        "SELECT id, commit_id AS commit, commit_author AS author, commit_subject AS subject,
             to_add, to_change, to_destroy, to_forget, to_import, to_move
         FROM runs WHERE id = $1",
    );
    Ok(query.bind(run).fetch_optional(connection).await?)
}
