//! Runs, their plans, and approvals.

use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::answer::Accepted;
use super::auth::Caller;
use super::list::{Cursor, Limit, List, Paging};
use super::openapi::{Described, Operation};
use super::problem::Problem;
use super::{App, stacks};
use crate::store::{
    Answer, OperationRecord, PlanFormat, Run, RunFilter, RunId, RunStatus, Scope, StackId, Time,
    Trigger,
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunQuery {
    status: Option<RunStatus>,
    trigger: Option<Trigger>,
    /// The start of a commit's hash.
    commit: Option<String>,
    /// An object that the plan changes, or its resource.
    address: Option<String>,
    /// Keeps the runs that were created then or later.
    #[schemars(with = "Option<Time>")]
    since: Option<Timestamp>,
    #[schemars(with = "Option<Limit>")]
    limit: Option<u16>,
    #[schemars(with = "Option<Cursor>")]
    cursor: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PlanQuery {
    /// `json` unless given.
    format: Option<PlanFormat>,
}

#[derive(Serialize, JsonSchema)]
pub struct RunInFull {
    #[serde(flatten)]
    run: Run,
    operations: Vec<OperationRecord>,
}

pub struct Plan {
    format: PlanFormat,
    pub text: String,
}

impl IntoResponse for Plan {
    fn into_response(self) -> Response {
        match self.format {
            PlanFormat::Json => ([(CONTENT_TYPE, "application/json")], self.text).into_response(),
            PlanFormat::Text => self.text.into_response(),
        }
    }
}

impl Described for Plan {
    fn describe(operation: &mut Operation) {
        <&str>::describe(operation);
        let schema = json!({
            "description": "OpenTofu's JSON plan format, with secrets hidden.",
            "type": "object",
            "required": ["format_version", "terraform_version", "planned_values"],
        });
        operation.gives(200, "application/json", schema);
    }
}

pub async fn list(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Query(query): Query<RunQuery>,
) -> Result<Json<List<Run>>, Problem> {
    search(&app, caller.stacks, None, query).await
}

pub async fn list_of_stack(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(query): Query<RunQuery>,
) -> Result<Json<List<Run>>, Problem> {
    search(&app, Scope::ALL, Some(stacks::find(&app, &name).await?.id), query).await
}

async fn search(
    app: &App,
    scope: Scope,
    stack: Option<StackId>,
    query: RunQuery,
) -> Result<Json<List<Run>>, Problem> {
    let RunQuery { status, trigger, commit, address, since, limit, cursor } = query;
    let filter = RunFilter { scope, id: None, stack, status, trigger, commit, address, since };
    let paging = Paging { limit, cursor };
    Ok(paging.list(app.store.runs(&filter, &paging.page()?).await?, |run| run.id.to_string()))
}

pub async fn show(
    State(app): State<App>,
    Path(id): Path<RunId>,
) -> Result<Json<RunInFull>, Problem> {
    Ok(Json(RunInFull { run: find(&app, id).await?, operations: app.store.operations(id).await? }))
}

pub async fn plan(
    State(app): State<App>,
    Path(id): Path<RunId>,
    Query(query): Query<PlanQuery>,
) -> Result<Plan, Problem> {
    let format = query.format.unwrap_or(PlanFormat::Json);
    let Some(text) = app.store.plan(id, format).await? else {
        let status = find(&app, id).await?.status;
        return Err(Problem::not_found(format!("run {id} has no plan; its status is `{status}`")));
    };
    Ok(Plan { format, text })
}

pub async fn approve(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<RunId>,
) -> Result<Accepted<Run>, Problem> {
    answer(&app, id, Answer::Approve, &caller).await.map(Accepted)
}

pub async fn reject(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<RunId>,
) -> Result<Json<Run>, Problem> {
    answer(&app, id, Answer::Reject, &caller).await.map(Json)
}

pub async fn cancel(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<RunId>,
) -> Result<Accepted<Run>, Problem> {
    let stack = stacks::find(&app, &find(&app, id).await?.stack).await?;
    let was_running = app.store.cancel(stack.id, id, &caller.name).await?;
    let run = find(&app, id).await?;
    if !was_running {
        return Err(Problem::conflict(match run.status {
            RunStatus::AwaitingApproval => format!("run {id} only waits; reject it instead"),
            // It was approved after the attempt to cancel it.
            RunStatus::Planning | RunStatus::Applying => {
                format!("run {id} has only just begun; try again")
            }
            status => format!("run {id} is over; its status is `{status}`"),
        }));
    }
    tracing::info!(stack = stack.name, run = id.0, by = caller.name, "cancelling");
    app.controller.wake(&stack.name);
    Ok(Accepted(run))
}

async fn answer(app: &App, id: RunId, answer: Answer, caller: &Caller) -> Result<Run, Problem> {
    let stack = stacks::find_configured(app, &find(app, id).await?.stack).await?;
    let waited = app.store.answer(id, answer, &caller.name).await?;
    let run = find(app, id).await?;
    if !waited {
        let status = run.status;
        return Err(Problem::conflict(format!(
            "run {id} is not awaiting approval; its status is `{status}`"
        )));
    }
    let word = match answer {
        Answer::Approve => "approved",
        Answer::Reject => "rejected",
    };
    tracing::info!(stack = stack.name, run = id.0, by = caller.name, "{word}");
    app.controller.wake(&stack.name);
    Ok(run)
}

async fn find(app: &App, id: RunId) -> Result<Run, Problem> {
    app.store.run(id).await?.ok_or_else(|| absent(id))
}

pub fn absent(id: RunId) -> Problem {
    Problem::not_found(format!("there is no run {id}"))
}
