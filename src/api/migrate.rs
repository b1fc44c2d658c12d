//! Taking a watched stack over, and handing it back.

use axum::extract::{Path, State};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::auth::Caller;
use super::body::Options;
use super::problem::Problem;
use super::types::Stack;
use super::{App, stacks};
use crate::controller::{self, Migration, MigrationError, MigrationGoal, MigrationResult};
use crate::store::{BackendMode, Refusal};

/// At most one of `undo`, `take` and `overwrite` may be given.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Migrate {
    /// Only checks.
    pub dry_run: bool,
    /// Go back to watching.
    pub undo: bool,
    /// Replace the stack's state with the backend's.
    pub take: bool,
    /// Replace the backend's state with the stack's.
    pub overwrite: bool,
    /// Go ahead although the plan is not empty, or the backend lacks what aplomb has stored.
    pub force: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Migrated {
    #[serde(flatten)]
    pub stack: Stack,
    /// The mode that its backend has now, or would have after a dry run.
    pub mode: BackendMode,
    /// The place of that backend.
    pub place: String,
    /// False if there was nothing to do.
    pub changed: bool,
}

pub async fn migrate(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Options(Migrate { dry_run, undo, take, overwrite, force }): Options<Migrate>,
) -> Result<Json<Migrated>, Problem> {
    let goal = match (undo, take, overwrite) {
        (false, false, false) => MigrationGoal::MoveIn,
        (true, false, false) => MigrationGoal::Undo,
        (false, true, false) => MigrationGoal::Take,
        (false, false, true) => MigrationGoal::Overwrite,
        _ => {
            return Err(Problem::bad_request("give at most one of `undo`, `take` and `overwrite`"));
        }
    };
    stacks::find_configured(&app, &name).await?;
    let (own, stack, migration) =
        (app.controller.clone(), name.clone(), Migration { goal, dry_run, force, by: caller.name });
    // A client that hangs up must not leave the backend locked.
    let migrating =
        tokio::spawn(async move { controller::migrate(&own, &stack, &migration).await });
    let MigrationResult { mode, place, changed } =
        migrating.await.map_err(Problem::internal)?.map_err(|error| match error {
            MigrationError::Refused(Refusal::Store(error)) => error.into(),
            other => Problem::conflict(other),
        })?;
    if changed && !dry_run {
        crate::store::audit::note_recorded();
    }
    Ok(Json(Migrated { stack: stacks::shown(&app, &name).await?, mode, place, changed }))
}
