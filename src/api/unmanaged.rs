//! Objects that no stack manages.

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::auth::Caller;
use super::body::Options;
use super::list::{Cursor, Limit, Paging};
use super::problem::Problem;
use super::types::List;
use super::{App, stacks};
use crate::controller;
use crate::store::discoveries::Unlisted;
use crate::store::{self, AuditEntry, Page, Scope, Time, unmanaged};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UnmanagedQuery {
    /// Only what this stack has found.
    stack: Option<String>,
    /// Adds what is ignored or acknowledged.
    #[serde(default)]
    all: bool,
    #[schemars(with = "Option<Limit>")]
    limit: Option<u16>,
    #[schemars(with = "Option<Cursor>")]
    cursor: Option<String>,
}

/// An object that a provider has listed, and that no stack's state has.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Unmanaged {
    /// The first that has found it.
    pub stack: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub id: String,
    pub name: String,
    pub found_at: Time,
    /// Whether the stack's `ignore_unmanaged` matches it.
    pub ignored: bool,
    pub acknowledged_by: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UnmanagedList {
    pub items: Vec<Unmanaged>,
    /// The `cursor` of the next page, or null on the last.
    pub next: Option<String>,
    /// What could not be listed. Every page has all of it.
    pub unlisted: Vec<Unlisted>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Discover {}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Acknowledge {
    /// Each may follow its type and a dot.
    #[schemars(length(min = 1))]
    pub ids: Vec<String>,
    /// Has them reported again.
    #[serde(default)]
    pub undo: bool,
}

pub async fn list(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Query(query): Query<UnmanagedQuery>,
) -> Result<Json<UnmanagedList>, Problem> {
    let UnmanagedQuery { stack, all, limit, cursor } = query;
    let scope = match stack {
        Some(name) if caller.stacks.has(&name) => {
            Scope::only(vec![stacks::find(&app, &name).await?.name])
        }
        Some(name) => return Err(stacks::absent(&name)),
        None => caller.stacks,
    };
    page(&app, &scope, all, &Paging { limit, cursor }).await
}

/// Answers once the listing is over, with the first page of what the stack has found.
pub async fn discover(
    State(app): State<App>,
    Path(name): Path<String>,
    Options(Discover {}): Options<Discover>,
) -> Result<Json<UnmanagedList>, Problem> {
    let (id, own, stack) =
        (stacks::find_configured(&app, &name).await?.id, app.controller.clone(), name.clone());
    if !tokio::spawn(async move { controller::discover_now(&own, &stack, id).await })
        .await
        .map_err(Problem::internal)??
    {
        return Err(Problem::conflict(format!("the settings of `{name}` have no `discover`")));
    }
    page(&app, &Scope::only(vec![name]), false, &Paging { limit: None, cursor: None }).await
}

/// Answers with the first page of what is still reported.
pub async fn acknowledge(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Options(Acknowledge { ids, undo }): Options<Acknowledge>,
) -> Result<Json<UnmanagedList>, Problem> {
    if ids.is_empty() {
        return Err(Problem::bad_request("`ids` is empty"));
    }
    let (stack, own) = (stacks::find(&app, &name).await?.id, Scope::only(vec![name]));
    let found = unmanaged::list(&app.store, &own, true, &Page::ALL).await?;
    let chosen = unmanaged::choose(&found, &ids).map_err(Problem::conflict)?;
    let (keys, ids): (Vec<_>, Vec<_>) = chosen.iter().map(|it| (it.row.key, &it.object.id)).unzip();
    let entry = AuditEntry {
        actor: &caller.name,
        action: "unmanaged.acknowledge",
        detail: json!({ "ids": ids, "undo": undo }),
    };
    unmanaged::acknowledge(
        &app.store,
        stack,
        &caller.stacks,
        &keys,
        (!undo).then_some(&caller.name),
        &entry,
    )
    .await?;
    page(&app, &own, false, &Paging { limit: None, cursor: None }).await
}

async fn page(
    app: &App,
    scope: &Scope,
    all: bool,
    paging: &Paging,
) -> Result<Json<UnmanagedList>, Problem> {
    let rows = unmanaged::list(&app.store, scope, all, &paging.page()?).await?;
    let Json(List { items, next }) = paging.list(rows, |it| it.row.id.to_string());
    Ok(Json(UnmanagedList {
        items,
        next,
        unlisted: store::discoveries::unlisted(&app.store, scope).await?,
    }))
}

impl From<unmanaged::Unmanaged> for Unmanaged {
    fn from(unmanaged::Unmanaged { row, object }: unmanaged::Unmanaged) -> Self {
        Self {
            stack: row.stack,
            kind: object.kind.to_string(),
            id: object.id,
            name: object.name,
            found_at: row.found_at,
            ignored: row.is_ignored,
            acknowledged_by: row.acknowledged_by,
        }
    }
}
