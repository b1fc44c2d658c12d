//! Asking for a reconciliation.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::Deserialize;

use super::App;
use super::auth::Caller;
use super::body::Options;
use super::problem::Problem;
use super::stacks::find_configured;
use crate::store::StackRecord;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reconcile {
    #[serde(default)]
    upgrade: bool,
}

pub async fn reconcile(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Options(Reconcile { upgrade }): Options<Reconcile>,
) -> Result<(StatusCode, Json<StackRecord>), Problem> {
    let stack = find_configured(&app, &name).await?;
    app.store.request_reconciliation(stack.id, upgrade, &caller.name).await?;
    app.controller.wake(&stack.name);
    Ok((StatusCode::ACCEPTED, Json(stack)))
}
