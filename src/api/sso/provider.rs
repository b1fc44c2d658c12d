//! The calls to the identity provider. All of them block.

use std::error::Error;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreErrorResponseType,
    CoreProviderMetadata, CoreTokenResponse,
};
use openidconnect::{
    AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet,
    EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IssuerUrl, Nonce, NonceVerifier,
    OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RefreshToken,
    RequestTokenError, Scope, StandardErrorResponse, TokenResponse,
};
use serde_json::Value as Json;
use url::Url;

use super::{CALLBACK_PATH, claims};
use crate::api::auth;
use crate::report::printable;
use crate::settings::{Settings, Sso};
use crate::source::{http, jwt};
use crate::store::people::{Profile, ProviderTokens};

const MAX_CALL_TIME: Duration = Duration::from_secs(10);
const MAX_ERROR_LENGTH: usize = 500;
const USUAL_SCOPES: [&str; 2] = ["email", "profile"];
/// Some providers refuse a scope that they do not list.
const SCOPES_IF_OFFERED: [&str; 2] = ["groups", "offline_access"];

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

/// One sign-in. Only the browser that began it has the secret, from which all else follows.
pub struct Attempt {
    pub secret: String,
}

pub struct Provider<'a> {
    sso: &'a Sso,
    metadata: CoreProviderMetadata,
    client: Client,
}

#[derive(Debug, thiserror::Error)]
pub enum SsoError {
    #[error("this daemon has no `[sso]` in its settings")]
    Off,
    #[error("the identity provider's answer signs nobody in: {0}")]
    Refused(String),
    #[error("the identity provider cannot be asked: {0}. Tokens work without it")]
    Unavailable(String),
}

impl Attempt {
    pub fn state(&self) -> String {
        self.derive("state")
    }

    fn nonce(&self) -> Nonce {
        Nonce::new(self.derive("nonce"))
    }

    fn verifier(&self) -> PkceCodeVerifier {
        PkceCodeVerifier::new(self.derive("verifier"))
    }

    fn derive(&self, purpose: &str) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(auth::hash(&format!("{purpose} {}", self.secret)))
    }
}

impl<'a> Provider<'a> {
    pub fn discover(settings: &'a Settings) -> Result<Self, SsoError> {
        let (sso, callback) =
            settings.sso.as_ref().zip(settings.link(CALLBACK_PATH)).ok_or(SsoError::Off)?;
        let issuer = IssuerUrl::new(sso.issuer.clone()).map_err(unavailable)?;
        let metadata = CoreProviderMetadata::discover(&issuer, &send).map_err(unavailable)?;
        let secret = settings.client_secret().map_err(unavailable)?;
        let secret = secret.map(|it| ClientSecret::new(it.expose().into()));
        let methods = metadata.token_endpoint_auth_methods_supported();
        let takes_basic =
            methods.is_none_or(|it| it.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let client = CoreClient::from_provider_metadata(
            metadata.clone(),
            ClientId::new(sso.client_id.clone()),
            secret,
        )
        .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody })
        .set_redirect_uri(RedirectUrl::new(callback).map_err(unavailable)?);
        Ok(Self { sso, metadata, client })
    }

    pub fn authorization_url(&self, attempt: &Attempt) -> String {
        let is_offered = |scope: &&str| {
            self.metadata.scopes_supported().into_iter().flatten().any(|it| **it == *scope)
        };
        let usual =
            USUAL_SCOPES.into_iter().chain(SCOPES_IF_OFFERED.into_iter().filter(is_offered));
        let scopes = self.sso.scopes.clone().unwrap_or_else(|| usual.map(Into::into).collect());
        let (state, nonce) = (CsrfToken::new(attempt.state()), attempt.nonce());
        self.client
            .authorize_url(CoreAuthenticationFlow::AuthorizationCode, || state, || nonce)
            .add_scopes(scopes.into_iter().filter(|it| it != "openid").map(Scope::new))
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&attempt.verifier()))
            .url()
            .0
            .into()
    }

    pub fn exchange(&self, attempt: &Attempt, code: String) -> Result<Profile, SsoError> {
        let request =
            self.client.exchange_code(AuthorizationCode::new(code)).map_err(unavailable)?;
        let answer = request
            .set_pkce_verifier(attempt.verifier())
            .request(&send)
            .map_err(of_token_request)?;
        let claims = self.verified(&answer, &attempt.nonce())?;
        let subject =
            claims["sub"].as_str().ok_or_else(|| SsoError::Refused("it has no ID token".into()))?;
        self.profile(subject, &claims, &tokens_of(&answer, None))
    }

    /// Asks with the refresh token, or else with the access token. It replaces `tokens` as soon as it can.
    pub fn confirm(&self, subject: &str, tokens: &mut ProviderTokens) -> Result<Profile, SsoError> {
        let Some(refresh) = tokens.refresh.clone().map(RefreshToken::new) else {
            return self.profile(subject, &Json::Null, tokens);
        };
        let request = self.client.exchange_refresh_token(&refresh).map_err(unavailable)?;
        let answer = request.request(&send).map_err(of_token_request)?;
        *tokens = tokens_of(&answer, tokens.refresh.take());
        // No nonce belongs to a refresh.
        self.profile(subject, &self.verified(&answer, |_: Option<&Nonce>| Ok(()))?, tokens)
    }

    /// The claims of its ID token, or null if it has none.
    fn verified(
        &self,
        answer: &CoreTokenResponse,
        nonce: impl NonceVerifier,
    ) -> Result<Json, SsoError> {
        let Some(token) = answer.id_token() else { return Ok(Json::Null) };
        token
            .claims(&self.client.id_token_verifier(), nonce)
            .map_err(|it| SsoError::Refused(explained(&it)))?;
        Ok(jwt::claims(&token.to_string()).unwrap_or_default())
    }

    /// Asks the user-info endpoint for what the ID token lacks.
    fn profile(
        &self,
        subject: &str,
        of_token: &Json,
        tokens: &ProviderTokens,
    ) -> Result<Profile, SsoError> {
        let Sso { issuer, name_claim, groups_claim, .. } = self.sso;
        let read = |it| (claims::name(name_claim.as_deref(), it), claims::groups(groups_claim, it));
        let (name, groups) = read(of_token);
        let info = if name.is_none() || groups.is_none() {
            self.user_info(&tokens.access)?
        } else {
            Json::Null
        };
        let subjects = Vec::from_iter(
            [of_token, &info].into_iter().filter(|it| !it.is_null()).map(|it| &it["sub"]),
        );
        if subjects.is_empty() || subjects.iter().any(|it| *it != subject) {
            return Err(SsoError::Refused("it is not about this person".into()));
        }
        let (other_name, other_groups) = read(&info);
        Ok(Profile {
            subject: subject.into(),
            name: name.or(other_name).map_or_else(
                || claims::after_subject(subject, issuer),
                |it| claims::qualified(&it, issuer),
            ),
            groups: groups.or(other_groups).unwrap_or_default(),
            tokens: ProviderTokens {
                access: tokens.access.clone(),
                refresh: tokens.refresh.clone(),
            },
        })
    }

    /// Null if the provider has no such endpoint.
    fn user_info(&self, access_token: &str) -> Result<Json, SsoError> {
        let Some(url) = self.metadata.userinfo_endpoint() else { return Ok(Json::Null) };
        let request = ureq::http::Request::get(url.as_str()).header("accept", "application/json");
        let request = request.header("authorization", format!("Bearer {access_token}"));
        let answer = send(request.body(Vec::new()).map_err(unavailable)?).map_err(unavailable)?;
        let status = format!("its user-info endpoint answered {}", answer.status());
        match answer.status().as_u16() {
            200 => serde_json::from_slice(answer.body()).map_err(unavailable),
            400 | 401 | 403 => Err(SsoError::Refused(status)),
            _ => Err(SsoError::Unavailable(status)),
        }
    }
}

/// A provider that does not rotate refresh tokens gives no new one.
fn tokens_of(answer: &CoreTokenResponse, earlier: Option<String>) -> ProviderTokens {
    let refresh = answer.refresh_token().map(|it| it.secret().clone()).or(earlier);
    ProviderTokens { access: answer.access_token().secret().clone(), refresh }
}

/// It follows no redirect.
fn send(request: HttpRequest) -> Result<HttpResponse, http::Cause> {
    let url = Url::parse(&request.uri().to_string()).map_err(|_| http::Cause::Address)?;
    let config = http::agent_config().proxy(http::proxy_for(&url, &std::env::vars_os().collect())?);
    let agent = config.timeout_global(Some(MAX_CALL_TIME)).build().new_agent();
    let answer =
        if request.body().is_empty() { agent.run(request.map(drop)) } else { agent.run(request) };
    let (head, mut body) = answer.map_err(http::Cause::Connection)?.into_parts();
    Ok(HttpResponse::from_parts(head, body.read_to_vec().map_err(http::Cause::Connection)?))
}

/// Only `invalid_grant` is about the person. Anything else is the provider's fault, or the settings'.
fn of_token_request(
    error: RequestTokenError<http::Cause, StandardErrorResponse<CoreErrorResponseType>>,
) -> SsoError {
    match &error {
        RequestTokenError::ServerResponse(it)
            if *it.error() == CoreErrorResponseType::InvalidGrant =>
        {
            SsoError::Refused(explained(&error))
        }
        _ => unavailable(error),
    }
}

fn unavailable(error: impl Error) -> SsoError {
    SsoError::Unavailable(explained(&error))
}

fn explained(error: &dyn Error) -> String {
    let causes = std::iter::successors(error.source(), |it| (*it).source());
    let text = causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"));
    printable(&format!("{text:.MAX_ERROR_LENGTH$}"))
}
