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
use super::body::Options;
use super::list::{Cursor, Limit, Paging};
use super::openapi::{Described, Operation};
use super::problem::Problem;
use super::types::{List, Run, RunInFull};
use super::{App, stacks};
use crate::report::{Line, LineKind};
use crate::settings::ApprovalRule;
use crate::store::approvals::{self, Answer, AnswerError};
use crate::store::plans::{self, ShownPlan};
use crate::store::{
    self, PlanFormat, RunFilter, RunId, RunStatus, Scope, StackId, StackRecord, Time, Trigger,
};

const MAX_COMMENT_LENGTH: usize = 1000;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Comment {
    #[schemars(length(max = MAX_COMMENT_LENGTH))]
    pub comment: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunQuery {
    status: Option<RunStatus>,
    trigger: Option<Trigger>,
    /// Of the run's stack, such as `team=payments,env=prod`.
    label: Option<String>,
    /// The start of a commit's hash.
    commit: Option<String>,
    /// An object that the plan changes, or its resource.
    address: Option<String>,
    /// Keeps the runs that were created then or later.
    #[schemars(with = "Option<Time>")]
    since: Option<Timestamp>,
    /// Keeps those that were created before then.
    #[schemars(with = "Option<Time>")]
    until: Option<Timestamp>,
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

pub enum Plan {
    Json(String),
    Text(String),
}

impl IntoResponse for Plan {
    fn into_response(self) -> Response {
        match self {
            Self::Json(json) => ([(CONTENT_TYPE, "application/json")], json).into_response(),
            Self::Text(text) => text.into_response(),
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
    let RunQuery { status, trigger, label, commit, address, since, until, limit, cursor } = query;
    let scope = stacks::labelled(app, scope, label.as_deref()).await?;
    let filter =
        RunFilter { scope, id: None, stack, status, trigger, commit, address, since, until };
    let paging = Paging { limit, cursor };
    Ok(paging.list(store::history::runs(&app.store, &filter, &paging.page()?).await?, |run| {
        run.id.to_string()
    }))
}

pub async fn show(
    State(app): State<App>,
    Path(id): Path<RunId>,
) -> Result<Json<RunInFull>, Problem> {
    in_full(&app, id).await.map(Json)
}

async fn in_full(app: &App, id: RunId) -> Result<RunInFull, Problem> {
    let run = find(app, id).await?;
    let operations =
        store::history::operations(&app.store, id).await?.into_iter().map(Into::into).collect();
    let rule = approval_rule(app, &stacks::find(app, &run.stack).await?);
    let approval = Some(approvals::of_run(&app.store, id).await?.summary(&rule))
        .filter(|it| run.status == RunStatus::AwaitingApproval || !it.answers.is_empty());
    Ok(RunInFull { run, operations, approval })
}

pub fn approval_rule(app: &App, stack: &StackRecord) -> ApprovalRule {
    stack
        .table_in(&app.controller.setup().settings)
        .map(|it| it.approval.clone())
        .unwrap_or_default()
}

pub async fn plan(
    State(app): State<App>,
    Path(id): Path<RunId>,
    Query(query): Query<PlanQuery>,
) -> Result<Plan, Problem> {
    let plan = match query.format.unwrap_or(PlanFormat::Json) {
        PlanFormat::Json => plans::json(&app.store, id).await?.map(Plan::Json),
        PlanFormat::Text => plans::shown(&app.store, id).await?.map(|it| Plan::Text(it.text())),
    };
    or_no_plan(&app, id, plan).await
}

pub async fn plan_lines(
    State(app): State<App>,
    Path(id): Path<RunId>,
) -> Result<Json<Vec<Line>>, Problem> {
    Ok(Json(match or_no_plan(&app, id, plans::shown(&app.store, id).await?).await? {
        ShownPlan::Outline(outline) => outline.lines(),
        ShownPlan::Text(text) => text.lines().map(|it| Line::new(LineKind::Code, it)).collect(),
    }))
}

async fn or_no_plan<T>(app: &App, id: RunId, plan: Option<T>) -> Result<T, Problem> {
    let Some(plan) = plan else {
        let status = find(app, id).await?.status;
        return Err(Problem::not_found(format!("run {id} has no plan; its status is `{status}`")));
    };
    Ok(plan)
}

pub async fn approve(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<RunId>,
    Options(comment): Options<Comment>,
) -> Result<Accepted<RunInFull>, Problem> {
    answer(&app, id, true, &caller, comment).await.map(Accepted)
}

pub async fn reject(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<RunId>,
    Options(comment): Options<Comment>,
) -> Result<Json<RunInFull>, Problem> {
    answer(&app, id, false, &caller, comment).await.map(Json)
}

pub async fn reopen(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<RunId>,
) -> Result<Accepted<Run>, Problem> {
    let run = find(&app, id).await?;
    let stack = stacks::find_configured(&app, &run.stack).await?;
    if !store::answers::reopen(&app.store, stack.id, id, &caller.name).await? {
        return Err(Problem::conflict(match run.status {
            RunStatus::Rejected if run.request.is_some() => {
                format!("run {id} was a request; ask again")
            }
            RunStatus::Rejected => {
                format!("the rejection of run {id} no longer holds any plan back")
            }
            status => format!("run {id} was not rejected; its status is `{status}`"),
        }));
    }
    tracing::info!(stack = stack.name, run = id.0, by = caller.name, "reopened");
    app.controller.wake(&stack.name);
    Ok(Accepted(run))
}

pub async fn cancel(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<RunId>,
) -> Result<Accepted<Run>, Problem> {
    let stack = stacks::find(&app, &find(&app, id).await?.stack).await?;
    let was_running = store::answers::cancel(&app.store, stack.id, id, &caller.name).await?;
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

async fn answer(
    app: &App,
    id: RunId,
    approves: bool,
    caller: &Caller,
    Comment { comment }: Comment,
) -> Result<RunInFull, Problem> {
    if comment.as_ref().is_some_and(|it| it.chars().count() > MAX_COMMENT_LENGTH) {
        return Err(Problem::bad_request(format!(
            "`comment` has more than {MAX_COMMENT_LENGTH} characters"
        )));
    }
    let stack = stacks::find_configured(app, &find(app, id).await?.stack).await?;
    // Between a reload and the next roster, a stack may be known and have no rule.
    let rule = stack.table_in(&app.controller.setup().settings).map(|it| it.approval.clone());
    let rule =
        rule.ok_or_else(|| Problem::conflict("the stack is not in this daemon's settings"))?;
    let answer = Answer { approves, by: &caller.principal, comment: comment.as_deref() };
    approvals::answer(&app.store, id, &rule, answer).await.map_err(|error| match error {
        AnswerError::Store(error) => error.into(),
        AnswerError::Ineligible(..) => Problem::forbidden(error),
        AnswerError::NotWaiting(..) | AnswerError::Repeated(_) => Problem::conflict(error),
    })?;
    let word = if approves { "approved" } else { "rejected" };
    tracing::info!(stack = stack.name, run = id.0, by = caller.name, "{word}");
    let run = in_full(app, id).await?;
    app.controller.wake(&stack.name);
    Ok(run)
}

async fn find(app: &App, id: RunId) -> Result<Run, Problem> {
    store::history::run(&app.store, id).await?.map(Run::from).ok_or_else(|| absent(id))
}

pub fn absent(id: RunId) -> Problem {
    Problem::not_found(format!("there is no run {id}"))
}
