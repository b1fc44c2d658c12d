//! Stacks, their drift and their state.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};

use super::App;
use super::list::{List, Paging};
use super::problem::Problem;
use crate::report;
use crate::store::{DriftRecord, StackRecord};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DriftQuery {
    #[serde(default)]
    all: bool,
    limit: Option<u16>,
    cursor: Option<String>,
}

#[derive(Serialize)]
pub struct Resource {
    address: String,
    mode: &'static str,
    #[serde(rename = "type")]
    kind: String,
    provider: String,
    tainted: bool,
    attributes: serde_json::Value,
}

#[derive(Serialize)]
pub struct Output {
    name: String,
    sensitive: bool,
    value: serde_json::Value,
}

pub async fn list(
    State(app): State<App>,
    Query(paging): Query<Paging>,
) -> Result<Json<List<StackRecord>>, Problem> {
    Ok(paging.list(app.store.stacks(&paging.page()?).await?, |stack| stack.name.clone()))
}

pub async fn show(
    State(app): State<App>,
    Path(name): Path<String>,
) -> Result<Json<StackRecord>, Problem> {
    Ok(Json(find(&app, &name).await?))
}

pub async fn drift(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(DriftQuery { all, limit, cursor }): Query<DriftQuery>,
) -> Result<Json<List<DriftRecord>>, Problem> {
    let paging = Paging { limit, cursor };
    let records = app.store.drift(find(&app, &name).await?.id, all, &paging.page()?).await?;
    Ok(paging.list(records, |record| record.id.to_string()))
}

pub async fn resources(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Json<List<Resource>>, Problem> {
    let objects = app.store.objects(find(&app, &name).await?.id, &paging.page()?).await?;
    let resources = objects.iter().map(|(address, object)| Resource {
        address: address.to_string(),
        mode: address.instance.resource.mode.as_str(),
        kind: address.instance.resource.kind.to_string(),
        provider: object.provider.to_string(),
        tainted: object.tainted,
        attributes: report::object_attributes(object),
    });
    Ok(paging.list(resources.collect(), |resource| resource.address.clone()))
}

pub async fn outputs(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Json<List<Output>>, Problem> {
    let outputs = app.store.outputs(find(&app, &name).await?.id, &paging.page()?).await?;
    let outputs = outputs.into_iter().map(|(name, output)| Output {
        name,
        sensitive: output.sensitive,
        value: report::output_value(&output),
    });
    Ok(paging.list(outputs.collect(), |output| output.name.clone()))
}

/// To take no options at all is safer than to reconcile when asked to destroy.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoQuery {}

pub async fn reconcile(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(NoQuery {}): Query<NoQuery>,
    body: Bytes,
) -> Result<(StatusCode, Json<StackRecord>), Problem> {
    refuse_options(&body)?;
    let stack = find_configured(&app, &name).await?;
    app.store.request_reconciliation(stack.id).await?;
    app.controller.wake(stack.id);
    Ok((StatusCode::ACCEPTED, Json(stack)))
}

fn refuse_options(body: &[u8]) -> Result<(), Problem> {
    if body.is_empty() {
        return Ok(());
    }
    let options: serde_json::Map<_, _> = serde_json::from_slice(body).map_err(|error| {
        Problem::bad_request(format!("the body must be a JSON object: {error}"))
    })?;
    match options.keys().next().map(String::as_str) {
        None => Ok(()),
        Some(name @ ("replace" | "refresh_only" | "destroy")) => {
            Err(Problem::bad_request(format!("aplomb does not support `{name}` yet")))
        }
        Some(name) => Err(Problem::bad_request(format!("`{name}` is not an option"))),
    }
}

pub(super) async fn find(app: &App, name: &str) -> Result<StackRecord, Problem> {
    app.store
        .stack(name)
        .await?
        .ok_or_else(|| Problem::not_found(format!("there is no stack `{name}`")))
}

pub(super) async fn find_configured(app: &App, name: &str) -> Result<StackRecord, Problem> {
    let stack = find(app, name).await?;
    if !stack.configured {
        return Err(Problem::conflict(format!("the settings no longer have the stack `{name}`")));
    }
    Ok(stack)
}
