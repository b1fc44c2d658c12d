//! The caller's own name and grants, and the end of a command line's sign-in.

use axum::extract::State;
use axum::http::HeaderMap;
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::auth::Caller;
use super::problem::Problem;
use super::{App, auth};
use crate::settings::Grant;
use crate::store::{self, SessionEnd};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Me {
    /// Of the person or the token.
    pub name: String,
    pub groups: Vec<String>,
    pub grants: Vec<Grant>,
}

#[derive(Serialize, JsonSchema)]
pub struct LoggedOut {}

pub async fn show(Extension(caller): Extension<Caller>) -> Json<Me> {
    Json(Me { name: caller.name, groups: caller.principal.groups, grants: caller.grants })
}

/// It asks for no grant and no identity provider, so that a session can always be ended.
pub async fn log_out(
    State(app): State<App>,
    headers: HeaderMap,
) -> Result<Json<LoggedOut>, Problem> {
    if let Some(secret) = auth::offered_token(&headers) {
        store::sessions::end(&app.store, &auth::hash(secret.trim()), SessionEnd::SignedOut).await?;
    }
    Ok(Json(LoggedOut {}))
}
