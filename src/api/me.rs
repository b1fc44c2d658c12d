//! The caller's own name and grants, and the end of a command line's sign-in.

use axum::extract::State;
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::App;
use super::auth::Caller;
use super::problem::Problem;
use crate::settings::Grant;
use crate::store::{self, SessionEnd};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Me {
    /// Of the person or the token.
    pub name: String,
    pub groups: Vec<String>,
    pub grants: Vec<Grant>,
}

pub async fn show(Extension(caller): Extension<Caller>) -> Json<Me> {
    Json(Me { name: caller.name, groups: caller.principal.groups, grants: caller.grants })
}

/// A token is not signed in, so nothing happens to it.
pub async fn log_out(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Me>, Problem> {
    if let Some(session) = &caller.session {
        store::sessions::end(&app.store, session, SessionEnd::SignedOut).await?;
    }
    Ok(show(Extension(caller)).await)
}
