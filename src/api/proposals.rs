//! Keeping drift and importing objects, each as a pull request.

use axum::extract::{Path, State};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::auth::Caller;
use super::body::Options;
use super::problem::Problem;
use super::{App, stacks};
use crate::controller::{self, DriftChoice, Proposal, ProposalError, ProposalRequest};
use crate::store::{self, AuditEntry, StackId};

const MAX_OBJECTS: usize = 500;

/// Without `addresses` and `record`, it keeps all open drift.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Keep {
    /// For each, its open drift, or else the last that it had.
    #[schemars(length(max = MAX_OBJECTS))]
    pub addresses: Vec<String>,
    /// The number of one record of drift.
    pub record: Option<i64>,
    /// Only gives the patch, and pushes nothing.
    pub patch: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Import {
    /// Of unmanaged objects that the stack has found. Each may follow its type and a dot.
    #[schemars(length(min = 1, max = MAX_OBJECTS))]
    pub ids: Vec<String>,
    /// Only gives the patch, and pushes nothing.
    #[serde(default)]
    pub patch: bool,
}

pub async fn keep(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Options(Keep { addresses, record, patch }): Options<Keep>,
) -> Result<Json<Proposal>, Problem> {
    let parse = |text: &String| {
        text.parse().map_err(|_| {
            Problem::bad_request(format!("{text:?} is not the address of an instance"))
        })
    };
    let choice = match (record, addresses.len()) {
        (Some(id), 0) => DriftChoice::Record(id),
        (Some(_), _) => return Err(Problem::bad_request("give `addresses` or `record`, not both")),
        (None, ..=MAX_OBJECTS) => {
            DriftChoice::Objects(addresses.iter().map(parse).collect::<Result<_, _>>()?)
        }
        (None, _) => {
            return Err(Problem::bad_request(format!("give at most {MAX_OBJECTS} addresses")));
        }
    };
    let stack = stacks::find_configured(&app, &name).await?.id;
    let request = ProposalRequest { stack: name, by: caller.name.clone(), only_patch: patch };
    answer(
        &app,
        &caller,
        (stack, "drift.keep"),
        controller::keep(&app.controller, request, choice).await,
    )
    .await
}

pub async fn import(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Options(Import { ids, patch }): Options<Import>,
) -> Result<Json<Proposal>, Problem> {
    if !(1..=MAX_OBJECTS).contains(&ids.len()) {
        return Err(Problem::bad_request(format!(
            "`ids` must have from 1 to {MAX_OBJECTS} entries"
        )));
    }
    let stack = stacks::find_configured(&app, &name).await?.id;
    let request = ProposalRequest { stack: name, by: caller.name.clone(), only_patch: patch };
    answer(
        &app,
        &caller,
        (stack, "unmanaged.import"),
        controller::import(&app.controller, request, ids).await,
    )
    .await
}

async fn answer(
    app: &App,
    caller: &Caller,
    (stack, action): (StackId, &'static str),
    result: Result<Proposal, ProposalError>,
) -> Result<Json<Proposal>, Problem> {
    let proposal = result.map_err(|error| match error {
        ProposalError::Store(error) => error.into(),
        ProposalError::Panic => Problem::internal(error),
        ProposalError::Refused(ref all) => {
            Problem::conflict(&error).with(json!({ "refused": all }))
        }
        _ => Problem::conflict(error),
    })?;
    let Proposal { addresses, branch, pull_request, .. } = &proposal;
    let detail = json!({ "addresses": addresses, "branch": branch, "pull_request": pull_request });
    store::audit::add(&app.store, Some(stack), &AuditEntry { actor: &caller.name, action, detail })
        .await?;
    Ok(Json(proposal))
}
