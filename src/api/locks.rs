//! Locking, as the `http` backend of OpenTofu and Terraform does it.

use axum::extract::{FromRequest, OptionalFromRequest, Path, Request, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::auth::Caller;
use super::openapi::{Extractor, Operation};
use super::problem::Problem;
use super::{App, body, stacks, types};
use crate::store::{self, ClientLock, Refusal, Role, StackRecord};

const MAX_FIELD_LENGTH: usize = 500;
const ONE_LINE: &str = r"^[^\x00-\x1f\x7f-\x9f]*$";

/// What a client says of its lock. Other fields are ignored.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct LockInfo {
    #[serde(rename = "ID")]
    #[schemars(length(min = 1, max = MAX_FIELD_LENGTH), pattern(ONE_LINE))]
    id: String,
    #[serde(default)]
    #[schemars(length(max = MAX_FIELD_LENGTH), pattern(ONE_LINE))]
    who: String,
    #[serde(default)]
    #[schemars(length(max = MAX_FIELD_LENGTH), pattern(ONE_LINE))]
    operation: String,
}

pub async fn take(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    LockInfo { id, who, operation }: LockInfo,
) -> Result<(), Problem> {
    let stack = stacks::find(&app, &name).await?;
    // An apply would change objects, and then have its state refused.
    require_plan(&caller, Some(&operation))?;
    let who = if who.is_empty() { caller.name.clone() } else { who };
    let lock = ClientLock { id, who, operation, since: Timestamp::now() };
    store::client_lock::lock(&app.store, stack.id, &lock, &caller.name).await?;
    tracing::info!(stack = name, who = lock.who, "a client has locked the state");
    Ok(())
}

pub async fn release(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    info: Option<LockInfo>,
) -> Result<(), Problem> {
    let stack = stacks::find(&app, &name).await?;
    let held = store::client_lock::held(&app.store, stack.id).await?;
    require_plan(&caller, info.as_ref().and(held.as_ref()).map(|it| it.operation.as_str()))?;
    // A `force-unlock` knows no more of the lock than its id, and Terraform's sends not even that.
    let Some(LockInfo { id, who, operation }) = info else {
        return free(&app, &stack, None, true, &caller).await.map(drop);
    };
    free(&app, &stack, Some(&id), who.is_empty() && operation.is_empty(), &caller).await.map(drop)
}

pub async fn unlock(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
) -> Result<Json<types::ClientLock>, Problem> {
    let freed = free(&app, &stacks::find(&app, &name).await?, None, true, &caller).await?;
    freed
        .map(|lock| Json(lock.into()))
        .ok_or_else(|| Problem::conflict(format!("no client has locked `{name}`")))
}

/// Those who may only read the state may only lock it for a plan.
fn require_plan(caller: &Caller, operation: Option<&str>) -> Result<(), Problem> {
    match caller.role.includes(Role::Admin) || operation == Some("OperationTypePlan") {
        true => Ok(()),
        false => Err(Problem::forbidden("this token may lock the state only for `tofu plan`")),
    }
}

async fn free(
    app: &App,
    stack: &StackRecord,
    id: Option<&str>,
    forced: bool,
    caller: &Caller,
) -> Result<Option<ClientLock>, Problem> {
    let freed = store::client_lock::unlock(&app.store, stack.id, id, forced, &caller.name).await?;
    if let Some(ClientLock { who, .. }) = &freed {
        tracing::info!(stack = stack.name, who, by = caller.name, forced, "the state is unlocked");
        app.controller.wake(&stack.name);
    }
    Ok(freed)
}

impl FromRequest<App> for LockInfo {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &App) -> Result<Self, Problem> {
        Self::read(&body::read(request, body::MAX_BYTES).await?)
    }
}

impl OptionalFromRequest<App> for LockInfo {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &App) -> Result<Option<Self>, Problem> {
        let body = body::read(request, body::MAX_BYTES).await?;
        (!body.is_empty()).then(|| Self::read(&body)).transpose()
    }
}

impl Extractor for LockInfo {
    fn describe(operation: &mut Operation) {
        operation.takes(true, operation.request_schema::<Self>());
    }
}

impl Extractor for Option<LockInfo> {
    fn describe(operation: &mut Operation) {
        operation.takes(false, operation.request_schema::<LockInfo>());
    }
}

impl LockInfo {
    fn read(body: &[u8]) -> Result<Self, Problem> {
        let info: Self = body::object(body)?;
        let is_plain = |text: &&String| {
            text.chars().count() <= MAX_FIELD_LENGTH && !text.contains(char::is_control)
        };
        if info.id.is_empty() || ![&info.id, &info.who, &info.operation].iter().all(is_plain) {
            return Err(Problem::bad_request(format!(
                "`ID` must not be empty; that, `Who` and `Operation` are each one line of at most \
                 {MAX_FIELD_LENGTH} characters"
            )));
        }
        Ok(info)
    }
}

/// The problem document doubles as the lock info that a client prints.
impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let detail = refusal.to_string();
        let daemon =
            |id, since| ClientLock { id, who: "aplomb".into(), operation: "apply".into(), since };
        let ClientLock { id, who, operation, since } = match refusal {
            Refusal::Store(error) => return error.into(),
            Refusal::LockGone => return Self::conflict(detail),
            Refusal::Locked(lock) => lock,
            Refusal::Applying { run, since } => daemon(format!("run-{run}"), since),
            Refusal::Uncertain { since, .. } => daemon("uncertain".into(), since),
        };
        let info = json!({ "ID": id, "Who": who, "Operation": operation, "Created": since, "Info": detail });
        Self::new(StatusCode::LOCKED, detail).with(info)
    }
}
