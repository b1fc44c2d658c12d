//! Answering for a create that was interrupted.

use axum::Extension;
use axum::extract::{Path, State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::answer::Accepted;
use super::auth::Caller;
use super::body::Options;
use super::problem::Problem;
use super::types::Stack;
use super::{App, stacks};
use crate::engine::recovery::Resolution;
use crate::module::addr::ObjectAddr;
use crate::state::RemoteId;
use crate::store;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("oneOf" = [
    { "required": ["id"], "properties": { "id": { "type": "string" }, "retry": { "const": false } } },
    { "required": ["retry"], "properties": { "id": { "type": "null" }, "retry": { "const": true } } },
]))]
pub struct Resolve {
    /// One of the stack's `uncertain`.
    #[schemars(example = &"aws_instance.web")]
    pub address: String,
    /// The object exists, and has this id. Give this or `retry`.
    #[schemars(length(min = 1))]
    pub id: Option<String>,
    /// The object does not exist, so create it again.
    #[serde(default)]
    pub retry: bool,
}

pub async fn resolve(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Options(Resolve { address, id, retry }): Options<Resolve>,
) -> Result<Accepted<Stack>, Problem> {
    let resolution = match (id, retry) {
        (Some(id), false) if !id.is_empty() => Resolution::Adopt(id),
        (None, true) => Resolution::Retry,
        _ => return Err(Problem::bad_request("give either the object's `id`, or `retry`")),
    };
    let object: ObjectAddr = address.parse().map_err(Problem::bad_request)?;
    let stack = stacks::find_configured(&app, &name).await?;
    // The stack's holder checks again, with all that the provider says of the object.
    if let Resolution::Adopt(id) = &resolution
        && let managed =
            store::recovery::managed_of_type(&app.store, &object.instance.resource.kind).await?
        && let Some(twin) = managed.iter().find(|it| it.id == RemoteId::given(id))
    {
        return Err(Problem::conflict(match caller.role_on(&twin.stack).is_some() {
            true => format!(
                "the stack `{}` already manages that object, as {}",
                twin.stack, twin.address
            ),
            false => "another stack already manages that object".to_owned(),
        }));
    }
    let is_strict =
        stack.table_in(&app.controller.setup().settings).is_some_and(|it| it.approval.is_strict());
    if !store::recovery::resolve(
        &app.store,
        stack.id,
        &object,
        &resolution,
        is_strict,
        &caller.name,
    )
    .await?
    {
        return Err(Problem::conflict(format!("`{name}` has no interrupted create of {object}")));
    }
    app.controller.wake(&name);
    Ok(Accepted(Stack::of(stack, &app.controller.setup().settings)))
}
