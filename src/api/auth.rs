//! From a secret to whoever it stands for: the admin, a named token, or a session.

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

pub use super::caller::Caller;
use super::problem::Problem;
use super::{App, sso};
use crate::store::sessions::Session;
use crate::store::{self, DataDir, DataDirError, Role, Scope, SessionEnd, Token, TokenStatus};

/// What the secret of a named token starts with, so that a scanner can find one that has leaked.
const PREFIX: &str = "aplomb_";

/// Only its hash is kept, so a comparison takes the same time whatever the lengths.
#[derive(Clone)]
pub struct AdminToken([u8; 32]);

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

pub fn new_token() -> Result<String, Problem> {
    Ok(format!("{PREFIX}{}", new_secret()?))
}

/// What a person types to show that a command line's sign-in is their own.
pub fn login_code(hash: &[u8; 32]) -> String {
    const LETTERS: &[u8] = b"BCDFGHJKLMNPQRSTVWXZ";
    let letters =
        Sha256::digest(hash).map(|byte| char::from(LETTERS[usize::from(byte) % LETTERS.len()]));
    format!("{}-{}", String::from_iter(&letters[..4]), String::from_iter(&letters[4..8]))
}

pub async fn identify(app: &App, headers: &HeaderMap) -> Result<Caller, Problem> {
    let offered = offered_token(headers)
        .ok_or_else(|| Problem::unauthorized("send the header `Authorization: Bearer TOKEN`"))?;
    let hash = hash(offered.trim());
    let session = match holder_of(app, &offered).await {
        Err(problem)
            if problem.status() == StatusCode::UNAUTHORIZED && offered.starts_with(PREFIX) =>
        {
            let session = store::sessions::find(&app.store, &[&hash]).await?;
            session.filter(|it| it.is_command_line).ok_or(problem)?
        }
        other => return other,
    };
    let ended = |end: SessionEnd| {
        Problem::unauthorized(format!("{}; run `aplomb login`", end.explanation()))
    };
    of_session(app, session).await?.map_err(ended)
}

pub fn token_in(uri: &axum::http::Uri) -> Option<String> {
    url::form_urlencoded::parse(uri.query()?.as_bytes())
        .find(|(name, _)| name == "token")
        .map(|(_, it)| it.into())
}

/// URLs end up in logs, so no token that can do more is taken from one.
pub async fn reporter(app: &App, offered: &str) -> Result<Caller, Problem> {
    let caller = Some(holder_of(app, offered).await?).filter(|it| it.role == Role::Reporter);
    caller.ok_or_else(|| {
        Problem::forbidden("only a token with the role `reporter` may be in the URL")
    })
}

/// A named token is looked up at each request, so that a revocation holds at once on every replica.
pub async fn holder_of(app: &App, offered: &str) -> Result<Caller, Problem> {
    match offered.trim() {
        offered if app.admin_token.is(offered) => named(app, AdminToken::NAME).await,
        offered if offered.starts_with(PREFIX) => {
            admit(store::tokens::with_hash(&app.store, &hash(offered)).await?)
        }
        _ => admit(None),
    }
}

/// The same caller with today's grants, or `None` if they have lost all access.
pub async fn recall(app: &App, caller: &Caller) -> Option<Caller> {
    match &caller.session {
        Some(hash) => of_session(app, store::sessions::find(&app.store, &[hash]).await.ok()??)
            .await
            .ok()?
            .ok(),
        None => named(app, &caller.name).await.ok(),
    }
}

/// The outer error says that it is not known whether the session goes on.
pub async fn of_session(
    app: &App,
    session: Session,
) -> Result<Result<Caller, SessionEnd>, Problem> {
    let caller = match (session.ended, session.person_id) {
        (Some(end), _) => Err(end),
        (_, Some(id)) => {
            sso::confirmed(app, id).await?.ok_or(SessionEnd::NotConfirmed).and_then(|person| {
                let setup = app.controller.setup();
                let grants =
                    setup.settings.sso.iter().flat_map(|it| it.grants_of(&person)).collect();
                Caller::new(person, grants).ok_or(SessionEnd::NoGrant)
            })
        }
        (_, None) => match named(app, session.token.as_deref().unwrap_or(AdminToken::NAME)).await {
            Err(problem) if problem.status() == StatusCode::UNAUTHORIZED => {
                Err(SessionEnd::TokenEnded)
            }
            other => Ok(other?),
        },
    };
    if let (Err(end), None) = (&caller, session.ended) {
        // Otherwise it would come back with the grant.
        store::sessions::end(&app.store, &session.hash, *end).await?;
    }
    Ok(caller.map(|it| Caller { session: Some(session.hash), ..it }))
}

/// The token whose secret was shown earlier, if that is still valid.
async fn named(app: &App, name: &str) -> Result<Caller, Problem> {
    match name {
        AdminToken::NAME if app.controller.setup().settings.admin_token => {
            Ok(Caller::token(name, Role::Admin, Scope::ALL))
        }
        AdminToken::NAME => Err(Problem::unauthorized("the admin token is switched off")),
        _ => admit(store::tokens::find(&app.store, name, &Scope::ALL).await?),
    }
}

fn admit(token: Option<Token>) -> Result<Caller, Problem> {
    let token = token.ok_or_else(|| Problem::unauthorized("the token is not valid"))?;
    match token.status {
        TokenStatus::Active => {
            let expires_at = token.expires_at.map(|time| time.0);
            Ok(Caller { expires_at, ..Caller::token(&token.name, token.role, token.stacks) })
        }
        TokenStatus::Expired => Err(Problem::unauthorized("the token has expired")),
        TokenStatus::Revoked => Err(Problem::unauthorized("the token is revoked")),
    }
}

/// The `http` backend can send a token only as the password of some user.
pub fn offered_token(headers: &HeaderMap) -> Option<String> {
    let (scheme, credentials) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let pair = String::from_utf8(BASE64_STANDARD.decode(credentials.trim()).ok()?).ok()?;
        return Some(pair.split_once(':')?.1.to_owned());
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| credentials.to_owned())
}
