//! Making, listing and revoking tokens. No caller reaches one that is wider than its own.

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::App;
use super::answer::Created;
use super::auth::{self, AdminToken, Caller};
use super::body::Options;
use super::list::Paging;
use super::problem::Problem;
use super::types::{List, Token, TokenWithSecret};
use crate::settings;
use crate::store::{self, NewToken, Role, Scope, Time};

/// The history of a state shows the daemon's own writes under the second.
const RESERVED_NAMES: [&str; 2] = [AdminToken::NAME, "aplomb"];

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    #[schemars(pattern(settings::SAFE_NAME))]
    pub name: String,
    pub role: Role,
    /// Globs over the names of stacks, with `*` and `?`. Without them it reaches all stacks.
    #[serde(default)]
    #[schemars(schema_with = "Scope::patterns_schema")]
    pub stacks: Option<Vec<String>>,
    /// In the future. Without it, the token lasts as long as the caller's.
    #[schemars(with = "Option<Time>")]
    pub expires_at: Option<Timestamp>,
}

pub async fn list(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Query(paging): Query<Paging>,
) -> Result<Json<List<Token>>, Problem> {
    let tokens = store::tokens::list(&app.store, &caller.stacks, &paging.page()?).await?;
    Ok(paging.list(tokens, |token| token.name.clone()))
}

pub async fn create(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Options(TokenRequest { name, role, stacks, expires_at }): Options<TokenRequest>,
) -> Result<Created<TokenWithSecret>, Problem> {
    if !settings::is_safe_name(&name) {
        return Err(Problem::bad_request(format!(
            "{name:?} is not a usable name for a token: use a short one of letters, digits, \
             `-`, `_` and `.`, starting with a letter or digit"
        )));
    }
    if RESERVED_NAMES.iter().any(|reserved| name.eq_ignore_ascii_case(reserved)) {
        return Err(Problem::conflict(format!("the name `{name}` is reserved")));
    }
    if expires_at.is_some_and(|end| end <= Timestamp::now()) {
        return Err(Problem::bad_request("`expires_at` must be in the future"));
    }
    let stacks = stacks.map_or(Ok(Scope::ALL), Scope::of).map_err(Problem::bad_request)?;
    if !caller.stacks.covers(&stacks) {
        return Err(Problem::forbidden(format!(
            "`{}` can make a token only for stacks within its own: {}",
            caller.name, caller.stacks
        )));
    }
    if let Some((end, own)) = expires_at.zip(caller.expires_at)
        && end > own
    {
        return Err(Problem::forbidden(format!(
            "`{}` expires at {own:.0}, and can make no token that lasts longer",
            caller.name
        )));
    }
    let secret = auth::new_token()?;
    let expires_at = expires_at.or(caller.expires_at);
    let new = NewToken { name, hash: auth::hash(&secret), role, stacks, expires_at };
    if !store::tokens::create(&app.store, &new, &caller.name).await? {
        return Err(Problem::conflict(format!(
            "a token has had the name `{}`, and no name is given twice",
            new.name
        )));
    }
    tracing::info!(name = new.name, %role, by = caller.name, "made a token");
    Ok(Created(TokenWithSecret { record: find(&app, &caller, &new.name).await?, token: secret }))
}

pub async fn revoke(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
) -> Result<Json<Token>, Problem> {
    if name == AdminToken::NAME {
        return Err(Problem::conflict(
            "the admin token cannot be revoked; set `admin_token = false`, or give the daemon another",
        ));
    }
    find(&app, &caller, &name).await?;
    store::tokens::revoke(&app.store, &name, &caller.name).await?;
    tracing::info!(name, by = caller.name, "revoked a token");
    Ok(Json(find(&app, &caller, &name).await?))
}

async fn find(app: &App, caller: &Caller, name: &str) -> Result<Token, Problem> {
    let token = store::tokens::find(&app.store, name, &caller.stacks).await?;
    token.map(Token::from).ok_or_else(|| Problem::not_found(format!("there is no token `{name}`")))
}
