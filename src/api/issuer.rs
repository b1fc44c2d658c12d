//! What a cloud reads in order to verify the tokens of runs.

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::Serialize;

use super::App;
use super::problem::Problem;
use crate::controller::identity::{self, IdentityError};

pub const KEYS_PATH: &str = "/.well-known/jwks.json";
const CLAIMS: [&str; 12] = [
    "iss",
    "sub",
    "aud",
    "iat",
    "nbf",
    "exp",
    "jti",
    "stack",
    "phase",
    "repository",
    "path",
    "workspace",
];

/// OpenID Connect's description of an issuer.
#[derive(Serialize, JsonSchema)]
pub struct Issuer {
    issuer: String,
    jwks_uri: String,
    response_types_supported: [&'static str; 1],
    subject_types_supported: [&'static str; 1],
    id_token_signing_alg_values_supported: [&'static str; 1],
    claims_supported: Vec<&'static str>,
}

/// A JSON Web Key Set.
#[derive(Serialize, JsonSchema)]
pub struct KeySet {
    keys: Vec<serde_json::Value>,
}

pub async fn describe(State(app): State<App>) -> Result<Json<Issuer>, Problem> {
    let issuer = issuer(&app)?;
    Ok(Json(Issuer {
        jwks_uri: format!("{issuer}{KEYS_PATH}"),
        issuer,
        response_types_supported: ["id_token"],
        subject_types_supported: ["public"],
        id_token_signing_alg_values_supported: ["RS256"],
        claims_supported: CLAIMS.into(),
    }))
}

pub async fn keys(State(app): State<App>) -> Result<Json<KeySet>, Problem> {
    issuer(&app)?;
    let keys = identity::public_keys(&app.store).await.map_err(|error| match error {
        IdentityError::Store(error) => error.into(),
        other => Problem::internal(other),
    })?;
    Ok(Json(KeySet { keys }))
}

fn issuer(app: &App) -> Result<String, Problem> {
    let url = app.controller.setup().settings.external_url.clone();
    url.ok_or_else(|| {
        Problem::not_found("this daemon has no `external_url`, and so issues no tokens")
    })
}
