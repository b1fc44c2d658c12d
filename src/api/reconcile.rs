//! Asking for a reconciliation.

use axum::Extension;
use axum::extract::{Path, State};
use schemars::JsonSchema;
use serde::Deserialize;

use super::App;
use super::answer::Accepted;
use super::auth::Caller;
use super::body::Options;
use super::problem::Problem;
use super::stacks::find_configured;
use crate::store::StackRecord;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reconcile {
    /// Chooses the versions of providers and modules afresh.
    #[serde(default)]
    upgrade: bool,
}

pub async fn reconcile(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Options(Reconcile { upgrade }): Options<Reconcile>,
) -> Result<Accepted<StackRecord>, Problem> {
    let stack = find_configured(&app, &name).await?;
    app.store.request_reconciliation(stack.id, upgrade, &caller.name).await?;
    app.controller.wake(&stack.name);
    Ok(Accepted(stack))
}
