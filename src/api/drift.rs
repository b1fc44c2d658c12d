//! Listing drift.

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Deserialize;

use super::auth::Caller;
use super::list::{Cursor, Limit, Paging};
use super::problem::Problem;
use super::types::{Drift, FleetDrift, List};
use super::{App, stacks};
use crate::store::{self, DriftFilter, DriftRecord, Scope, StackId};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DriftQuery {
    /// Adds what is resolved.
    #[serde(default)]
    all: bool,
    /// Adds the changes that no plan would undo.
    #[serde(default)]
    unplanned: bool,
    /// Of the stack, such as `team=payments,env=prod`.
    label: Option<String>,
    #[schemars(with = "Option<Limit>")]
    limit: Option<u16>,
    #[schemars(with = "Option<Cursor>")]
    cursor: Option<String>,
}

pub async fn list(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Query(query): Query<DriftQuery>,
) -> Result<Json<List<FleetDrift>>, Problem> {
    page(&app, caller.stacks, None, query).await
}

pub async fn list_of_stack(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(query): Query<DriftQuery>,
) -> Result<Json<List<Drift>>, Problem> {
    page(&app, Scope::ALL, Some(stacks::find(&app, &name).await?.id), query).await
}

async fn page<T: From<DriftRecord>>(
    app: &App,
    scope: Scope,
    stack: Option<StackId>,
    query: DriftQuery,
) -> Result<Json<List<T>>, Problem> {
    let DriftQuery { all, unplanned, label, limit, cursor } = query;
    let (scope, paging) =
        (stacks::labelled(app, scope, label.as_deref()).await?, Paging { limit, cursor });
    let filter = DriftFilter {
        scope,
        stack,
        resolved_too: all,
        is_unplanned: (!unplanned).then_some(false),
        ..DriftFilter::default()
    };
    Ok(paging.list(store::drift::list(&app.store, &filter, &paging.page()?).await?, |record| {
        record.id.to_string()
    }))
}
