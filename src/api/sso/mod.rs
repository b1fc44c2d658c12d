//! Single sign-on: who a person is, and whether the identity provider still says so.

mod claims;
mod provider;

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

pub use self::provider::Attempt;
use self::provider::{Provider, SsoError};
use super::App;
use super::problem::Problem;
use crate::controller::Setup;
use crate::settings::{Principal, Sso};
use crate::store::people::{self, Profile};

pub const CALLBACK_PATH: &str = "/sign-in/callback";
/// For all the calls of one confirmation.
const MAX_CONFIRMATION_TIME: Duration = Duration::from_secs(45);
const POLL: Duration = Duration::from_millis(100);
/// Anyone can start a sign-in, and each call to the provider takes a thread.
static CALLS: Semaphore = Semaphore::const_new(16);

/// The provider's page to send the browser to.
pub async fn begin(app: &App, attempt: Attempt) -> Result<String, Problem> {
    Ok(ask(app.controller.setup(), move |provider| Ok(provider.authorization_url(&attempt)))
        .await?)
}

/// Takes the `code` that the browser has come back with.
pub async fn complete(app: &App, attempt: Attempt, code: String) -> Result<Principal, Problem> {
    let setup = app.controller.setup();
    let profile = ask(Arc::clone(&setup), move |it| it.exchange(&attempt, code)).await?;
    let sso = settings_of(&setup)?;
    let person_id = Some(people::save(&app.store, &sso.issuer, &profile).await?);
    let Profile { name, groups, .. } = profile;
    let person = Principal { name, person_id, groups };
    if sso.grants_of(&person).is_empty() {
        tracing::info!(person = person.name, groups = ?person.groups, "no grant fits a person");
        return Err(Problem::forbidden(claims::no_grant(sso, &person)));
    }
    Ok(person)
}

/// The person as the provider has lately described them. `None` if it no longer does.
pub async fn confirmed(app: &App, id: i64) -> Result<Option<Principal>, Problem> {
    let (setup, deadline) = (app.controller.setup(), Instant::now() + MAX_CONFIRMATION_TIME);
    let Some(sso) = &setup.settings.sso else { return Ok(None) };
    while Instant::now() < deadline {
        let person = people::find(&app.store, id, sso.recheck).await?;
        if person.issuer != sso.issuer {
            return Ok(None);
        } else if person.is_confirmed {
            return Ok(Some(person.principal));
        }
        // A client that hangs up must not lose the refresh token that the provider gives.
        let confirming = tokio::spawn(confirm(app.clone(), Arc::clone(&setup), id, person.subject));
        match confirming.await.map_err(Problem::internal)?? {
            Some(answer) => return Ok(answer),
            None => sleep(POLL).await,
        }
    }
    Err(SsoError::Unavailable("another request is still waiting for it".into()).into())
}

/// The outer `None` says that it is another request's turn.
async fn confirm(
    App { store, .. }: App,
    setup: Arc<Setup>,
    id: i64,
    subject: String,
) -> Result<Option<Option<Principal>>, Problem> {
    let sso = settings_of(&setup)?;
    let claim = people::begin_confirming(&store, id, sso.recheck, MAX_CONFIRMATION_TIME);
    let Some(tokens) = claim.await? else { return Ok(None) };
    let tokens = Arc::new(parking_lot::Mutex::new(tokens));
    let shared = Arc::clone(&tokens);
    match ask(Arc::clone(&setup), move |it| it.confirm(&subject, &mut shared.lock())).await {
        Ok(profile) => {
            people::save(&store, &sso.issuer, &profile).await?;
            Ok(Some(Some(Principal {
                name: profile.name,
                person_id: Some(id),
                groups: profile.groups,
            })))
        }
        Err(SsoError::Refused(why)) => {
            tracing::info!(person = id, "the identity provider no longer confirms a person: {why}");
            people::sign_out_everywhere(&store, id).await?;
            Ok(Some(None))
        }
        Err(error) => {
            let tokens = std::mem::take(&mut *tokens.lock());
            people::postpone_confirming(&store, id, &tokens).await?;
            Err(error.into())
        }
    }
}

/// It reads the provider's description and keys afresh, so a rotation needs no care.
async fn ask<T: Send + 'static>(
    setup: Arc<Setup>,
    call: impl FnOnce(&Provider<'_>) -> Result<T, SsoError> + Send + 'static,
) -> Result<T, SsoError> {
    let permit = CALLS.acquire().await;
    let asking = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        call(&Provider::discover(&setup.settings)?)
    });
    asking.await.map_err(|panic| SsoError::Unavailable(panic.to_string()))?
}

fn settings_of(setup: &Setup) -> Result<&Sso, SsoError> {
    setup.settings.sso.as_ref().ok_or(SsoError::Off)
}

impl From<SsoError> for Problem {
    fn from(error: SsoError) -> Self {
        let status = match error {
            SsoError::Off => StatusCode::NOT_FOUND,
            SsoError::Refused(_) => StatusCode::UNAUTHORIZED,
            SsoError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        tracing::warn!("{error}");
        Self::new(status, error)
    }
}
