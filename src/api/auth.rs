//! Bearer tokens.

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::App;
use super::problem::Problem;
use crate::store::{self, DataDir, DataDirError, Role, Scope, Token, TokenStatus};

/// What the secret of a named token starts with, so that a scanner can find one that has leaked.
pub const PREFIX: &str = "aplomb_";

/// Only its hash is kept, so a comparison takes the same time whatever the lengths.
#[derive(Clone)]
pub struct AdminToken([u8; 32]);

/// The token that a request came with.
#[derive(Clone)]
pub struct Caller {
    pub name: String,
    pub role: Role,
    pub stacks: Scope,
    pub expires_at: Option<Timestamp>,
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error(
        "the admin token must be printable ASCII without spaces, and not empty; check {}",
        AdminToken::VARIABLE
    )]
    Unusable,
    #[error(transparent)]
    File(#[from] DataDirError),
}

impl Caller {
    pub fn admin() -> Self {
        Self {
            name: AdminToken::NAME.into(),
            role: Role::Admin,
            stacks: Scope::ALL,
            expires_at: None,
        }
    }
}

impl AdminToken {
    const VARIABLE: &str = "APLOMB_ADMIN_TOKEN";
    pub const NAME: &str = "admin";
    pub const FILE: &str = crate::settings::ADMIN_TOKEN_FILE;

    /// From the environment, or else from the data folder, where it is generated at first.
    pub fn load(data_dir: &DataDir) -> Result<Self, TokenError> {
        match std::env::var_os(Self::VARIABLE) {
            Some(given) => Self::new(given.to_string_lossy().trim()),
            None => Self::from_file(data_dir),
        }
    }

    pub fn from_file(data_dir: &DataDir) -> Result<Self, TokenError> {
        Self::new(&data_dir.secret(Self::FILE)?)
    }

    fn new(token: &str) -> Result<Self, TokenError> {
        if token.is_empty() || !token.chars().all(|c| c.is_ascii_graphic()) {
            return Err(TokenError::Unusable);
        }
        Ok(Self(hash(token)))
    }

    /// A hash of `secret` that another admin token would not give.
    pub fn bind(&self, secret: &str) -> [u8; 32] {
        Sha256::new().chain_update(self.0).chain_update(secret).finalize().into()
    }

    fn is(&self, offered: &str) -> bool {
        hash(offered).ct_eq(&self.0).into()
    }
}

pub fn hash(secret: &str) -> [u8; 32] {
    Sha256::digest(secret).into()
}

/// 256 random bits.
pub fn new_secret() -> Result<String, Problem> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)
        .map_err(|error| Problem::internal(format!("no random numbers: {error}")))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

pub async fn identify(app: &App, headers: &HeaderMap) -> Result<Caller, Problem> {
    let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let offered = header.and_then(offered_token);
    let offered = offered
        .ok_or_else(|| Problem::unauthorized("send the header `Authorization: Bearer TOKEN`"))?;
    holder_of(app, &offered).await
}

/// A named token is looked up at each request, so that a revocation holds at once on every replica.
pub async fn holder_of(app: &App, offered: &str) -> Result<Caller, Problem> {
    match offered.trim() {
        offered if app.admin_token.is(offered) => Ok(Caller::admin()),
        offered if offered.starts_with(PREFIX) => {
            admit(store::tokens::with_hash(&app.store, &hash(offered)).await?)
        }
        _ => admit(None),
    }
}

/// The caller whose token was shown earlier, if that is still valid.
pub async fn recall(app: &App, name: &str) -> Result<Caller, Problem> {
    match name {
        AdminToken::NAME => Ok(Caller::admin()),
        _ => admit(store::tokens::find(&app.store, name, &Scope::ALL).await?),
    }
}

fn admit(token: Option<Token>) -> Result<Caller, Problem> {
    let token = token.ok_or_else(|| Problem::unauthorized("the token is not valid"))?;
    match token.status {
        TokenStatus::Active => {
            let expires_at = token.expires_at.map(|time| time.0);
            Ok(Caller { name: token.name, role: token.role, stacks: token.stacks, expires_at })
        }
        TokenStatus::Expired => Err(Problem::unauthorized("the token has expired")),
        TokenStatus::Revoked => Err(Problem::unauthorized("the token is revoked")),
    }
}

/// The `http` backend can send a token only as the password of some user.
fn offered_token(header: &str) -> Option<String> {
    let (scheme, credentials) = header.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let pair = String::from_utf8(BASE64_STANDARD.decode(credentials.trim()).ok()?).ok()?;
        return Some(pair.split_once(':')?.1.to_owned());
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| credentials.to_owned())
}
