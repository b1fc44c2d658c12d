//! Reads a state from an `http` backend, for `terraform_remote_state`.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use openssl::pkey::PKey;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, header};
use ureq::tls::{self, Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};
use url::Url;

use super::{Environment, http, variable};
use crate::lang::{Diagnostic, SecretSet};
use crate::provider::{Backends, Location};
use crate::state::{self, State};

const SETTINGS: [&str; 16] = [
    "address",
    "username",
    "password",
    "headers",
    "skip_cert_verification",
    "client_ca_certificate_pem",
    "client_certificate_pem",
    "client_private_key_pem",
    // A read has no use for the rest.
    "update_method",
    "lock_address",
    "lock_method",
    "unlock_address",
    "unlock_method",
    "retry_max",
    "retry_wait_min",
    "retry_wait_max",
];

/// The environment gives proxies, and each setting's default as `TF_HTTP_NAME`.
pub struct HttpBackend(pub Environment);

struct Reading {
    location: Location,
    environment: Environment,
}

#[async_trait]
impl Backends for HttpBackend {
    async fn read(&self, location: &Location, _: &SecretSet) -> Option<Result<State, Diagnostic>> {
        if location.backend != "http" {
            return None;
        }
        let reading = Reading { location: location.clone(), environment: self.0.clone() };
        let read = tokio::task::spawn_blocking(move || reading.state()).await;
        Some(read.unwrap_or_else(|panic| Err(Diagnostic::error(panic))))
    }
}

impl Reading {
    fn state(&self) -> Result<State, Diagnostic> {
        let names = self.location.config.keys().filter_map(|name| name.split('.').next());
        if let Some(name) = names.into_iter().find(|name| !SETTINGS.contains(name)) {
            let summary = format!("the `http` backend has no setting `{name}`");
            return Err(Diagnostic::error(summary).suggest(name, SETTINGS));
        }
        if self.location.workspace != "default" {
            return Err(Diagnostic::error("the `http` backend has no workspaces"));
        }
        let url = self.setting("address").and_then(|address| Url::parse(&address).ok());
        let url = url.ok_or_else(|| invalid("address", "a URL"))?;
        let unreadable = |cause: String| {
            let summary = format!("cannot read the remote state {}", http::shown(&url));
            Diagnostic::error(summary).detail(cause)
        };
        let client = http::Client::for_state(&self.environment, self.tls()?, self.headers()?);
        let answer = client.get(&url, None).map_err(|error| unreadable(error.cause.to_string()))?;
        if answer.body.is_empty() {
            return Err(unreadable("the server has no state there".into()));
        }
        state::decode(&answer.body).map_err(|error| unreadable(error.to_string()))
    }

    fn setting(&self, name: &str) -> Option<String> {
        let written = self.location.config.get(name).filter(|text| !text.is_empty()).cloned();
        written.or_else(|| {
            let value = variable(&self.environment, &format!("TF_HTTP_{}", name.to_uppercase()))?;
            Some(value.to_string_lossy().into_owned())
        })
    }

    fn headers(&self) -> Result<HeaderMap, Diagnostic> {
        let basic = self.setting("username").map(|name| {
            let pair = format!("{name}:{}", self.setting("password").unwrap_or_default());
            (header::AUTHORIZATION.as_str(), format!("Basic {}", BASE64_STANDARD.encode(pair)))
        });
        let written = (self.location.config.iter())
            .filter_map(|(name, value)| Some((name.strip_prefix("headers.")?, value.clone())));
        let header = |(name, value): (&str, String)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        };
        let headers: Option<_> = written.chain(basic).map(header).collect();
        headers.ok_or_else(|| invalid("headers", "valid HTTP headers"))
    }

    fn tls(&self) -> Result<TlsConfig, Diagnostic> {
        let roots = match self.certificates("client_ca_certificate_pem")? {
            Some(roots) => RootCerts::new_with_certs(&roots),
            None => RootCerts::PlatformVerifier,
        };
        let identity = self.certificates("client_certificate_pem")?.map(|chain| {
            let key = self.setting("client_private_key_pem").and_then(|pem| private_key(&pem));
            let key = key.ok_or_else(|| invalid("client_private_key_pem", "a key in PEM"))?;
            Ok::<_, Diagnostic>(ClientCert::new_with_certs(&chain, key))
        });
        let skips = self.location.config.get("skip_cert_verification");
        Ok(TlsConfig::builder()
            .provider(tls::TlsProvider::NativeTls)
            .root_certs(roots)
            .client_cert(identity.transpose()?)
            .disable_verification(skips.is_some_and(|text| text == "true"))
            .build())
    }

    fn certificates(&self, name: &str) -> Result<Option<Vec<Certificate<'static>>>, Diagnostic> {
        let Some(pem) = self.setting(name) else { return Ok(None) };
        let found = tls::parse_pem(pem.as_bytes()).map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        });
        let found = found.collect::<Option<Vec<_>>>().filter(|found| !found.is_empty());
        found.map(Some).ok_or_else(|| invalid(name, "certificates in PEM"))
    }
}

/// The TLS library takes only PKCS #8. With a passphrase given, OpenSSL never asks for one.
fn private_key(pem: &str) -> Option<PrivateKey<'static>> {
    let key = PKey::private_key_from_pem_passphrase(pem.as_bytes(), b"").ok()?;
    PrivateKey::from_pem(&key.private_key_to_pem_pkcs8().ok()?).ok()
}

fn invalid(name: &str, wanted: &str) -> Diagnostic {
    Diagnostic::error(format!("the `http` backend needs {wanted} as its `{name}`"))
}
