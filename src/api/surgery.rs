//! Editing a stack's state: forgetting and moving objects, and going back to an earlier version.

use axum::extract::{Path, State};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::auth::Caller;
use super::body::Options;
use super::problem::Problem;
use super::state::{commit, version};
use super::types::{Moved, MovedInstance, Removed, RolledBack};
use super::{App, stacks};
use crate::module::addr::Selector;
use crate::state::{self, SurgeryError};
use crate::store::{self, AuditEntry};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Removal {
    /// Of modules, resources or instances.
    #[schemars(length(min = 1), example = ["aws_instance.web"])]
    pub addresses: Vec<String>,
    /// Only says what would be removed.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Move {
    /// The address of a module, a resource or an instance.
    #[schemars(example = &"aws_instance.web")]
    pub from: String,
    #[schemars(example = &"aws_instance.app")]
    pub to: String,
    /// Only says what would be moved.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rollback {
    pub serial: u64,
}

pub async fn remove(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Options(Removal { addresses, dry_run }): Options<Removal>,
) -> Result<Json<Removed>, Problem> {
    let selectors: Vec<_> = addresses.iter().map(|it| selector(it)).collect::<Result<_, _>>()?;
    if selectors.is_empty() {
        return Err(Problem::bad_request("`addresses` must name something to remove"));
    }
    let addresses: Vec<_> = selectors.iter().map(ToString::to_string).collect();
    let detail = json!({ "addresses": addresses });
    let entry =
        (!dry_run).then_some(AuditEntry { actor: &caller.name, action: "state.rm", detail });
    let (removed, serial) = operate(&app, &name, entry, |state| state.remove(&selectors)).await?;
    Ok(Json(Removed { serial, removed: removed.iter().map(ToString::to_string).collect() }))
}

pub async fn rename(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Options(Move { from, to, dry_run }): Options<Move>,
) -> Result<Json<Moved>, Problem> {
    let (from, to) = (selector(&from)?, selector(&to)?);
    let detail = json!({ "from": from.to_string(), "to": to.to_string() });
    let entry =
        (!dry_run).then_some(AuditEntry { actor: &caller.name, action: "state.mv", detail });
    let (moves, serial) = operate(&app, &name, entry, |state| state.rename(&from, &to)).await?;
    let moved =
        moves.iter().map(|(from, to)| MovedInstance { from: from.to_string(), to: to.to_string() });
    Ok(Json(Moved { serial, moved: moved.collect() }))
}

pub async fn roll_back(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Options(Rollback { serial }): Options<Rollback>,
) -> Result<Json<RolledBack>, Problem> {
    let stack = stacks::refuse_watched(stacks::find(&app, &name).await?)?;
    let mut state = version(&app, &stack, serial).await?;
    let revision = store::revision::revise(&app.store, stack.id, None).await?;
    state.lineage.clone_from(&revision.before.state.lineage);
    state.extras.clone_from(&revision.before.state.extras);
    state.extras.forget_last_run();
    let detail = json!({ "to": serial });
    let entry = AuditEntry { actor: &caller.name, action: "state.rollback", detail };
    Ok(Json(RolledBack { serial: commit(&app, &stack, revision, &state, entry).await? }))
}

/// Gives the outcome and the new serial. Without an `entry`, it only tries.
async fn operate<T>(
    app: &App,
    name: &str,
    entry: Option<AuditEntry<'_>>,
    surgery: impl FnOnce(&mut state::State) -> Result<T, SurgeryError>,
) -> Result<(T, Option<u64>), Problem> {
    let stack = stacks::refuse_watched(stacks::find(app, name).await?)?;
    let Some(entry) = entry else {
        let mut state = store::revision::snapshot(&app.store, stack.id).await?.state;
        return Ok((surgery(&mut state).map_err(Problem::conflict)?, None));
    };
    let revision = store::revision::revise(&app.store, stack.id, None).await?;
    let mut state = revision.before.state.clone();
    let outcome = surgery(&mut state).map_err(Problem::conflict)?;
    Ok((outcome, Some(commit(app, &stack, revision, &state, entry).await?)))
}

fn selector(text: &str) -> Result<Selector, Problem> {
    text.parse().map_err(Problem::bad_request)
}
