//! Aplomb as an OpenID Connect issuer: its keys, and the token file of each stack and phase.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use openssl::error::ErrorStack;
use openssl::rsa::Rsa;
use serde_json::{Value as Json, json};
use tempfile::NamedTempFile;
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, block_in_place};

use crate::settings::{Identity, Phase, Settings, Stack};
use crate::source::jwt;
use crate::store::signing_keys::{self, SigningKey};
use crate::store::{Store, StoreError};

const KEY_BITS: u32 = 2048;
/// For a verifier whose clock is behind.
const LEEWAY_SECONDS: i64 = 30;

#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot sign an identity token: {0}")]
    Signing(#[from] ErrorStack),
    #[error("cannot write an identity token: {0}")]
    Disk(#[from] io::Error),
}

/// The token is renewed until this is dropped. That of an apply is then deleted.
pub struct FreshToken {
    renewing: JoinHandle<()>,
    to_delete: Option<PathBuf>,
}

struct TokenFile {
    store: Store,
    path: PathBuf,
    /// All but its times and its id.
    claims: Json,
    lifetime: i64,
}

/// `None` for a stack without `identity`. If no token can be written, its programs fail to start.
pub async fn keep_fresh(store: &Store, settings: &Settings, stack: &Stack) -> Option<FreshToken> {
    let (Identity { audience, lifetime }, phase) =
        (stack.phases.identity.as_ref()?, stack.phases.current);
    let claims = json!({
        "iss": settings.external_url,
        "aud": audience,
        "sub": format!("stack:{}:phase:{phase}", stack.name),
        "stack": stack.name,
        "phase": phase.to_string(),
        "repository": stack.repository,
        "path": stack.path,
        "workspace": stack.workspace,
    });
    let (path, tick) = (settings.token_file_of(stack)?, *lifetime / 10);
    let to_delete = (phase == Phase::Apply).then(|| path.clone());
    let file = TokenFile {
        store: store.clone(),
        path,
        claims,
        lifetime: lifetime.as_secs().cast_signed(),
    };
    file.renew().await;
    let renewing = tokio::spawn(async move {
        loop {
            tokio::time::sleep(tick).await;
            file.renew().await;
        }
    });
    Some(FreshToken { renewing, to_delete })
}

/// The public keys, as a JSON Web Key Set has them.
pub async fn public_keys(store: &Store) -> Result<Vec<Json>, IdentityError> {
    rotate(store).await?;
    Ok(signing_keys::published(store).await?)
}

impl TokenFile {
    async fn renew(&self) {
        if !self.is_fresh()
            && let Err(error) = self.write().await
        {
            tracing::error!(file = %self.path.display(), "{error}");
        }
    }

    /// Whether it has these claims, and two thirds of its life to go.
    fn is_fresh(&self) -> bool {
        let found = fs::read_to_string(&self.path).ok().and_then(|it| jwt::claims(&it));
        let found = found.unwrap_or_default();
        let left = found["exp"].as_i64().unwrap_or(0) - Timestamp::now().as_second();
        (self.lifetime * 2 / 3 + 1..=self.lifetime).contains(&left)
            && self.claims.as_object().into_iter().flatten().all(|(name, it)| found[name] == *it)
    }

    async fn write(&self) -> Result<(), IdentityError> {
        rotate(&self.store).await?;
        let key = signing_keys::current(&self.store).await?;
        let (mut claims, now) = (self.claims.clone(), Timestamp::now().as_second());
        for (name, time) in
            [("iat", now), ("nbf", now - LEEWAY_SECONDS), ("exp", now + self.lifetime)]
        {
            claims[name] = time.into();
        }
        claims["jti"] = uuid::Uuid::new_v4().to_string().into();
        let folder = self.path.parent().unwrap_or(Path::new("/"));
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        // A program may be reading the old one.
        let mut draft = NamedTempFile::new_in(folder)?;
        draft.write_all(jwt::sign(&claims, &key.private, Some(&key.id))?.as_bytes())?;
        draft.persist(&self.path).map_err(io::Error::from)?;
        Ok(())
    }
}

impl Drop for FreshToken {
    fn drop(&mut self) {
        self.renewing.abort();
        // One that stays expires by itself.
        let _ = self.to_delete.as_ref().map(fs::remove_file);
    }
}

/// Adds a key if one is due.
async fn rotate(store: &Store) -> Result<(), IdentityError> {
    /// Many stacks start together, and making a key is slow.
    static TURN: Mutex<()> = Mutex::const_new(());
    let _turn = TURN.lock().await;
    if !signing_keys::needs_new(store).await? {
        return Ok(());
    }
    let rsa = block_in_place(|| Rsa::generate(KEY_BITS))?;
    // The redactor knows aplomb's own tokens by the start of this id.
    let id = format!("aplomb-{}", uuid::Uuid::new_v4().simple());
    let [n, e] = [rsa.n(), rsa.e()].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_vec()));
    let public = json!({ "kty": "RSA", "use": "sig", "alg": "RS256", "kid": id, "n": n, "e": e });
    let private = String::from_utf8_lossy(&rsa.private_key_to_pem()?).into();
    Ok(signing_keys::add(store, &SigningKey { id, private }, &public).await?)
}
