//! A stack's whole state: reading, replacing and editing it, and its history.

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::json;
use tokio::task::spawn_blocking;

use super::auth::Caller;
use super::list::{List, Paging};
use super::problem::Problem;
use super::{App, stacks};
use crate::module::addr::Selector;
use crate::state::{self, MAX_FILE_BYTES, Pushed, SurgeryError};
use crate::store::{AuditEntry, Revision, StackRecord, Version};

type Answer = Result<Json<serde_json::Value>, Problem>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PullQuery {
    serial: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PushQuery {
    /// The id of the lock that the client holds.
    #[serde(rename = "ID")]
    lock: Option<String>,
    #[serde(default)]
    force: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Removal {
    addresses: Vec<String>,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Move {
    from: String,
    to: String,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rollback {
    serial: u64,
}

/// The one answer that shows a state's secrets, so it is given only once it is in the audit log.
pub async fn pull(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Query(PullQuery { serial }): Query<PullQuery>,
) -> Result<Response, Problem> {
    let stack = stacks::find(&app, &name).await?;
    let state = match serial {
        Some(serial) => version(&app, &stack, serial).await?,
        None => match app.store.snapshot(stack.id).await? {
            // Finding none under its lock, a migrating `tofu` would make up a new lineage.
            snapshot if snapshot.exists() || snapshot.lock.is_some() => snapshot.state,
            _ => return Ok(StatusCode::NO_CONTENT.into_response()),
        },
    };
    let detail = json!({ "version": state.serial });
    let entry = AuditEntry { actor: &caller.name, action: "state.read", detail };
    app.store.audit(Some(stack.id), &entry).await?;
    let bytes = spawn_blocking(move || state::encode(&state)).await.map_err(internal)?;
    let headers = [(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")];
    Ok((headers, bytes.map_err(|_| internal("a stored object is not JSON"))?).into_response())
}

pub async fn push(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Query(query): Query<PushQuery>,
    body: Body,
) -> Answer {
    // Of a refusal, `tofu` shows only the status.
    let log = |problem: &Problem| tracing::warn!(stack = name, "refused a state: {problem}");
    accept(&app, &caller, &name, query, body).await.inspect_err(log)
}

async fn accept(app: &App, caller: &Caller, name: &str, query: PushQuery, body: Body) -> Answer {
    let bytes = axum::body::to_bytes(body, MAX_FILE_BYTES).await.map_err(|_| {
        let detail = format!(
            "the state was cut short, or is larger than the limit of {} MiB",
            MAX_FILE_BYTES >> 20
        );
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
    })?;
    let stack = stacks::find(app, name).await?;
    let pushed = spawn_blocking(move || Pushed::decode(&bytes)).await.map_err(internal)?;
    let pushed =
        pushed.map_err(|error| Problem::bad_request(format!("cannot use the state: {error}")))?;
    let revision = app.store.revise(stack.id, query.lock.as_deref()).await?;
    let before = &revision.before;
    let state = pushed.over(&before.state);
    let answer = |serial: u64| {
        let (objects, outputs) = (state.objects.len(), state.outputs.len());
        json!({ "serial": serial, "lineage": state.lineage, "objects": objects, "outputs": outputs })
    };
    if before.has_state && !before.state.is_empty() && !query.force {
        state.check_follows(&before.state).map_err(|mismatch| {
            Problem::conflict(format!(
                "cannot use the state: {mismatch}\n`aplomb state push --force` stores it all the same."
            ))
        })?;
        if state.serial == before.state.serial {
            return Ok(Json(answer(state.serial)));
        }
    }
    let detail = json!({ "forced": query.force, "lock": before.lock });
    let entry = AuditEntry { actor: &caller.name, action: "state.push", detail };
    Ok(Json(answer(commit(app, &stack, revision, &state, entry).await?)))
}

pub async fn remove(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Json(Removal { addresses, dry_run }): Json<Removal>,
) -> Answer {
    let selectors: Vec<_> = addresses.iter().map(|it| selector(it)).collect::<Result<_, _>>()?;
    if selectors.is_empty() {
        return Err(Problem::bad_request("`addresses` must name something to remove"));
    }
    let addresses: Vec<_> = selectors.iter().map(ToString::to_string).collect();
    let detail = json!({ "addresses": addresses });
    let entry =
        (!dry_run).then_some(AuditEntry { actor: &caller.name, action: "state.rm", detail });
    let (removed, serial) = operate(&app, &name, entry, |state| state.remove(&selectors)).await?;
    Ok(Json(json!({ "serial": serial, "removed": removed })))
}

pub async fn rename(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Json(Move { from, to, dry_run }): Json<Move>,
) -> Answer {
    let (from, to) = (selector(&from)?, selector(&to)?);
    let detail = json!({ "from": from.to_string(), "to": to.to_string() });
    let entry =
        (!dry_run).then_some(AuditEntry { actor: &caller.name, action: "state.mv", detail });
    let (moves, serial) = operate(&app, &name, entry, |state| state.rename(&from, &to)).await?;
    let moved: Vec<_> = moves.iter().map(|(from, to)| json!({ "from": from, "to": to })).collect();
    Ok(Json(json!({ "serial": serial, "moved": moved })))
}

pub async fn roll_back(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Json(Rollback { serial }): Json<Rollback>,
) -> Answer {
    let stack = stacks::find(&app, &name).await?;
    let mut state = version(&app, &stack, serial).await?;
    let revision = app.store.revise(stack.id, None).await?;
    state.lineage.clone_from(&revision.before.state.lineage);
    state.extras.clone_from(&revision.before.state.extras);
    state.extras.forget_last_run();
    let detail = json!({ "to": serial });
    let entry = AuditEntry { actor: &caller.name, action: "state.rollback", detail };
    Ok(Json(json!({ "serial": commit(&app, &stack, revision, &state, entry).await? })))
}

pub async fn history(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Json<List<Version>>, Problem> {
    let versions = app.store.versions(stacks::find(&app, &name).await?.id, &paging.page()?).await?;
    Ok(paging.list(versions, |version| version.key().to_string()))
}

/// Gives the outcome and the new serial. Without an `entry`, it only tries.
async fn operate<T>(
    app: &App,
    name: &str,
    entry: Option<AuditEntry<'_>>,
    surgery: impl FnOnce(&mut state::State) -> Result<T, SurgeryError>,
) -> Result<(T, Option<u64>), Problem> {
    let stack = stacks::find(app, name).await?;
    let Some(entry) = entry else {
        let mut state = app.store.snapshot(stack.id).await?.state;
        return Ok((surgery(&mut state).map_err(Problem::conflict)?, None));
    };
    let revision = app.store.revise(stack.id, None).await?;
    let mut state = revision.before.state.clone();
    let outcome = surgery(&mut state).map_err(Problem::conflict)?;
    Ok((outcome, Some(commit(app, &stack, revision, &state, entry).await?)))
}

async fn commit(
    app: &App,
    stack: &StackRecord,
    revision: Revision,
    state: &state::State,
    entry: AuditEntry<'_>,
) -> Result<u64, Problem> {
    let (by, action) = (entry.actor, entry.action);
    let serial = revision.commit(state, entry).await?;
    tracing::info!(stack = stack.name, by, action, serial, "the state was written");
    app.controller.wake(&stack.name);
    Ok(serial)
}

async fn version(app: &App, stack: &StackRecord, serial: u64) -> Result<state::State, Problem> {
    app.store.version(stack.id, serial).await?.ok_or_else(|| {
        let name = &stack.name;
        Problem::not_found(format!(
            "the state of `{name}` has no version {serial}; see `aplomb state history {name}`"
        ))
    })
}

fn selector(text: &str) -> Result<Selector, Problem> {
    text.parse().map_err(Problem::bad_request)
}

fn internal(cause: impl ToString) -> Problem {
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, cause)
}
