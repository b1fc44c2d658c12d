//! Logging in as a GitHub App, whose key is traded for a token that lasts an hour.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha256};
use ureq::http::Method;

use super::{Api, ApiError, Project};
use crate::{Environment, jwt};

/// Half of a token's life is left for the fetch or the preview that gets it.
const REUSE: Duration = Duration::from_secs(1800);

/// By a hash of the app, its key and the repository. They outlast a reload of the settings.
static TOKENS: Mutex<BTreeMap<[u8; 32], (Instant, String)>> = Mutex::new(BTreeMap::new());

pub struct GitHubApp<'a> {
    pub id: i64,
    pub private_key: &'a str,
    pub project: &'a Project,
}

impl GitHubApp<'_> {
    /// That of the installation which has the repository. Blocks.
    pub fn token(
        &self,
        ca_file: Option<&Path>,
        environment: Environment,
    ) -> Result<String, ApiError> {
        let Self { id, private_key, project } = self;
        let key = Sha256::digest(format!("{id} {project:?} {private_key}")).into();
        TOKENS.lock().retain(|_, (made, _)| made.elapsed() < REUSE);
        if let Some((_, token)) = TOKENS.lock().get(&key) {
            return Ok(token.clone());
        }
        // GitHub takes at most ten minutes, and its clock may differ either way.
        let now = Timestamp::now().as_second();
        let claims = json!({ "iss": id.to_string(), "iat": now - 60, "exp": now + 540 });
        let proof = jwt::sign(&claims, private_key, None).map_err(|_| ApiError::PrivateKey)?;
        let api = Api::new(project, &proof, ca_file, environment)?;
        let installation =
            api.call(Method::GET, &format!("repos/{}/installation", project.path), None)?;
        let installation = installation["id"].as_i64().ok_or(ApiError::Answer("installation"))?;
        let answer = api.call(
            Method::POST,
            &format!("app/installations/{installation}/access_tokens"),
            None,
        )?;
        let token = answer["token"].as_str().ok_or(ApiError::Answer("token"))?;
        TOKENS.lock().insert(key, (Instant::now(), token.to_owned()));
        Ok(token.to_owned())
    }
}
