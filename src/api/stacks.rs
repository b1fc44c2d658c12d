//! Stacks.

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::App;
use super::auth::Caller;
use super::body::Options;
use super::list::{Cursor, Limit, Paging};
use super::problem::Problem;
use super::types::{List, Stack};
use crate::settings::{self, LabelFilter};
use crate::store::fleet::Search;
use crate::store::{self, RenameError, Scope, StackRecord};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StackQuery {
    /// Such as `team=payments,env=prod`.
    label: Option<String>,
    #[schemars(with = "Option<Limit>")]
    limit: Option<u16>,
    #[schemars(with = "Option<Cursor>")]
    cursor: Option<String>,
}

pub async fn list(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Query(StackQuery { label, limit, cursor }): Query<StackQuery>,
) -> Result<Json<List<Stack>>, Problem> {
    let (paging, scope) =
        (Paging { limit, cursor }, labelled(&app, caller.stacks, label.as_deref()).await?);
    let stacks = store::stacks::list_within(&app.store, &scope, &paging.page()?).await?;
    let setup = app.controller.setup();
    let stacks = stacks.into_iter().map(|stack| Stack::of(stack, &setup.settings)).collect();
    Ok(paging.list(stacks, |stack: &Stack| stack.name.clone()))
}

pub async fn show(
    State(app): State<App>,
    Path(name): Path<String>,
) -> Result<Json<Stack>, Problem> {
    Ok(Json(shown(&app, &name).await?))
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rename {
    #[schemars(pattern(settings::SAFE_NAME))]
    pub name: String,
}

pub async fn rename(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(old): Path<String>,
    Options(Rename { name }): Options<Rename>,
) -> Result<Json<Stack>, Problem> {
    if !settings::is_safe_name(&name) {
        return Err(Problem::bad_request(format!("{name:?} is not a usable name for a stack")));
    }
    if !caller.stacks.has(&name) {
        return Err(Problem::forbidden(format!(
            "`{name}` is not among the token's stacks: {}",
            caller.stacks
        )));
    }
    store::roster::rename(&app.store, &old, &name, &caller.name).await.map_err(
        |error| match error {
            RenameError::Store(error) => error.into(),
            RenameError::Unknown(_) => Problem::not_found(error),
            _ => Problem::conflict(error),
        },
    )?;
    app.controller.reshuffle();
    app.controller.wake(&name);
    Ok(Json(shown(&app, &name).await?))
}

pub async fn find(app: &App, name: &str) -> Result<StackRecord, Problem> {
    store::stacks::find(&app.store, name).await?.ok_or_else(|| absent(name))
}

pub async fn shown(app: &App, name: &str) -> Result<Stack, Problem> {
    Ok(Stack::of(find(app, name).await?, &app.controller.setup().settings))
}

/// The part of `scope` that has the labels of the filter.
pub async fn labelled(app: &App, scope: Scope, filter: Option<&str>) -> Result<Scope, Problem> {
    let Some(tables) = labelled_tables(app, filter)? else { return Ok(scope) };
    let search = Search { tables: Some(tables), ..Search::default() };
    Ok(Scope::only(store::fleet::names(&app.store, &scope, &search).await?))
}

/// The tables of the settings that have the labels of the filter. `None` if it asks for none.
pub fn labelled_tables(app: &App, filter: Option<&str>) -> Result<Option<Vec<String>>, Problem> {
    let filter: LabelFilter = filter.unwrap_or_default().parse().map_err(Problem::bad_request)?;
    let setup = app.controller.setup();
    let tables = setup.settings.tables().filter(|it| filter.matches(&it.labels));
    Ok((!filter.is_empty()).then(|| tables.map(|it| it.name.clone()).collect()))
}

/// Its state is a copy, which the next apply of its own pipeline would replace.
pub(super) fn refuse_watched(stack: StackRecord) -> Result<StackRecord, Problem> {
    match stack.is_watched() {
        true => Err(Problem::conflict(format!(
            "the stack is only watched; `aplomb migrate {}` takes it over",
            stack.name
        ))),
        false => Ok(stack),
    }
}

pub fn absent(name: &str) -> Problem {
    Problem::not_found(format!("there is no stack `{name}`"))
}

pub(super) async fn find_configured(app: &App, name: &str) -> Result<StackRecord, Problem> {
    let stack = find(app, name).await?;
    if let Some(why) = &stack.vanished {
        return Err(Problem::conflict(format!("the stack `{name}` has vanished: {why}")));
    }
    Ok(stack)
}
