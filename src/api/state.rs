//! A stack's whole state: reading and replacing it, and its history.

use axum::body::Bytes;
use axum::extract::{FromRequest, Path, Query, Request, State};
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::task::spawn_blocking;

use super::auth::Caller;
use super::list::Paging;
use super::openapi::{Described, Extractor, Operation};
use super::problem::Problem;
use super::types::{List, StateVersion, Stored};
use super::{App, body, stacks};
use crate::state::{self, MAX_FILE_BYTES, Pushed};
use crate::store::{self, AuditEntry, BackendMode, Revision, StackRecord};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PullQuery {
    /// An earlier version.
    serial: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PushQuery {
    /// The id of the lock that the client holds.
    #[serde(rename = "ID")]
    lock: Option<String>,
    /// Stores it even if it does not follow from the stack's state.
    #[serde(default)]
    force: bool,
}

pub struct StateFile(Bytes);

/// `None` for a stack that has no state yet.
pub struct Pulled(Option<Vec<u8>>);

/// The one answer that shows a state's secrets, so it is given only once it is in the audit log.
pub async fn pull(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Query(PullQuery { serial }): Query<PullQuery>,
) -> Result<Pulled, Problem> {
    let stack = stacks::find(&app, &name).await?;
    let state = match serial {
        Some(serial) => version(&app, &stack, serial).await?,
        None => match store::revision::snapshot(&app.store, stack.id).await? {
            // Finding none under its lock, a migrating `tofu` would make up a new lineage.
            snapshot if snapshot.exists() || snapshot.lock.is_some() => snapshot.state,
            _ => return Ok(Pulled(None)),
        },
    };
    let detail = json!({ "version": state.serial });
    let entry = AuditEntry { actor: &caller.name, action: "state.read", detail };
    store::audit::add(&app.store, Some(stack.id), &entry).await?;
    let bytes = spawn_blocking(move || state::encode(&state)).await.map_err(Problem::internal)?;
    Ok(Pulled(Some(bytes.map_err(|_| Problem::internal("a stored object is not JSON"))?)))
}

pub async fn push(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Query(query): Query<PushQuery>,
    file: Result<StateFile, Problem>,
) -> Result<Json<Stored>, Problem> {
    // Of a refusal, `tofu` shows only the status.
    let log = |problem: &Problem| tracing::warn!(stack = name, "refused a state: {problem}");
    let file = file.inspect_err(log)?;
    accept(&app, &caller, &name, query, file).await.inspect_err(log).map(Json)
}

async fn accept(
    app: &App,
    caller: &Caller,
    name: &str,
    query: PushQuery,
    StateFile(bytes): StateFile,
) -> Result<Stored, Problem> {
    let stack = stacks::find(app, name).await?;
    let pushed = spawn_blocking(move || Pushed::decode(&bytes)).await.map_err(Problem::internal)?;
    let pushed =
        pushed.map_err(|error| Problem::bad_request(format!("cannot use the state: {error}")))?;
    let revision = store::revision::revise(&app.store, stack.id, query.lock.as_deref()).await?;
    let before = &revision.before;
    let state = pushed.over(&before.state);
    let answer = |serial| Stored {
        serial,
        lineage: state.lineage.clone(),
        objects: state.objects.len(),
        outputs: state.outputs.len(),
    };
    // A watched stack's state is only a copy, with a serial of its own.
    let is_own = before.backend_mode != BackendMode::Watched;
    if is_own && before.has_state && !before.state.is_empty() && !query.force {
        state.check_follows(&before.state).map_err(|mismatch| {
            Problem::conflict(format!(
                "cannot use the state: {mismatch}\n`aplomb state push --force` stores it all the same."
            ))
        })?;
        if state.serial == before.state.serial {
            return Ok(answer(state.serial));
        }
    }
    let detail = json!({ "forced": query.force, "lock": before.lock });
    let entry = AuditEntry { actor: &caller.name, action: "state.push", detail };
    Ok(answer(commit(app, &stack, revision, &state, entry).await?))
}

pub async fn history(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Json<List<StateVersion>>, Problem> {
    let versions =
        store::versions::list(&app.store, stacks::find(&app, &name).await?.id, &paging.page()?)
            .await?;
    Ok(paging.list(versions, |version| version.key().to_string()))
}

pub(super) async fn commit(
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

pub(super) async fn version(
    app: &App,
    stack: &StackRecord,
    serial: u64,
) -> Result<state::State, Problem> {
    store::versions::find(&app.store, stack.id, serial).await?.ok_or_else(|| {
        let name = &stack.name;
        Problem::not_found(format!(
            "the state of `{name}` has no version {serial}; see `aplomb state history {name}`"
        ))
    })
}

impl FromRequest<App> for StateFile {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &App) -> Result<Self, Problem> {
        body::read(request, MAX_FILE_BYTES).await.map(Self)
    }
}

impl Extractor for StateFile {
    fn describe(operation: &mut Operation) {
        operation.takes(true, file_schema());
    }
}

impl IntoResponse for Pulled {
    fn into_response(self) -> Response {
        let headers = [(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")];
        match self.0 {
            Some(file) => (headers, file).into_response(),
            None => StatusCode::NO_CONTENT.into_response(),
        }
    }
}

impl Described for Pulled {
    fn describe(operation: &mut Operation) {
        operation.gives(200, "application/json", file_schema());
        operation.sets(200, CACHE_CONTROL, "no-store");
        operation.answers(204, "The stack has no state yet.");
    }
}

/// Only the outline, since the format is not ours.
fn file_schema() -> serde_json::Value {
    json!({
        "description": "A state file of OpenTofu or Terraform, with its secrets.",
        "type": "object",
        "required": ["version"],
        "properties": {
            "version": { "const": 4 },
            "serial": { "type": "integer", "minimum": 0 },
            "lineage": { "type": "string" },
            "outputs": { "type": "object" },
            "resources": { "type": "array", "items": { "type": "object" } },
        },
    })
}
