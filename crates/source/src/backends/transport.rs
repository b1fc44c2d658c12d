//! HTTP requests to a backend, and to the servers that give its credentials.

use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::Agent;
use ureq::http::{self, StatusCode};
use ureq::tls::{self, PemItem, RootCerts, TlsConfig, TlsProvider};
use url::Url;

use super::{BackendError, Result};
use crate::http::{Cause, agent_config, copy, proxy_for, without_address};
use crate::state::MAX_FILE_BYTES;
use crate::{Backoff, Environment};

const ATTEMPTS: u32 = 3;
const PAUSE: Backoff =
    Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(2) };
const MAX_REQUEST_TIME: Duration = Duration::from_secs(600);
/// A cloud's metadata service answers at once, and elsewhere nothing answers at its address.
const METADATA_HOSTS: [&str; 2] = ["169.254.169.254", "metadata.google.internal"];
const METADATA_TIME: Duration = Duration::from_secs(2);
const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub type Request = http::Request<Vec<u8>>;
pub type Response = http::Response<Vec<u8>>;
pub type Headers = Vec<(&'static str, String)>;

/// Marks a request that may not be repeated unseen: someone may have broken the lock and written since.
#[derive(Clone)]
pub struct Once;

#[derive(Clone)]
pub struct Transport {
    agent: Agent,
    environment: Environment,
}

impl Transport {
    /// With a `bundle`, only its authorities are trusted.
    pub fn new(
        environment: &Environment,
        bundle: Option<&Path>,
        is_insecure: bool,
    ) -> Result<Self> {
        let roots = bundle.map(|file| {
            let pem = fs::read(file)
                .map_err(|it| BackendError::failed(format!("{}: {it}", file.display())))?;
            let all = tls::parse_pem(&pem).filter_map(|item| match item {
                Ok(PemItem::Certificate(certificate)) => Some(certificate),
                _ => None,
            });
            Ok(RootCerts::new_with_certs(&Vec::from_iter(all)))
        });
        let tls =
            TlsConfig::builder().provider(TlsProvider::NativeTls).disable_verification(is_insecure);
        Ok(Self::with_tls(
            environment,
            tls.root_certs(roots.unwrap_or(Ok(RootCerts::PlatformVerifier))?).build(),
        ))
    }

    pub fn with_tls(environment: &Environment, tls: TlsConfig) -> Self {
        let config = agent_config().tls_config(tls).allow_non_standard_methods(true);
        let agent = config.timeout_global(Some(MAX_REQUEST_TIME)).build().new_agent();
        Self { agent, environment: environment.clone() }
    }

    /// It follows no redirect, and gives any status.
    pub fn send(&self, request: &Request) -> Result<Response> {
        let is_metadata = request.uri().host().is_some_and(|it| METADATA_HOSTS.contains(&it));
        let (mut attempts, is_once) = (1, request.extensions().get::<Once>().is_some());
        loop {
            let answer = self.attempt(request, is_metadata);
            let is_transient = match &answer {
                Ok(answer) => matches!(answer.status().as_u16(), 429 | 500 | 502..=504),
                Err(cause) => cause.is_transient(),
            };
            if !is_transient || is_metadata || is_once || attempts == ATTEMPTS {
                return answer.map_err(BackendError::failed);
            }
            thread::sleep(PAUSE.after(attempts));
            attempts += 1;
        }
    }

    fn attempt(&self, request: &Request, is_metadata: bool) -> Result<Response, Cause> {
        let url = Url::parse(&request.uri().to_string()).map_err(|_| Cause::Address)?;
        let proxy = proxy_for(&url, &self.environment)?.filter(|_| !is_metadata);
        let limit = if is_metadata { METADATA_TIME } else { MAX_REQUEST_TIME };
        let config = self.agent.configure_request(request.clone()).proxy(proxy);
        let request = config.timeout_global(Some(limit)).build();
        let answer = match request.body().is_empty()
            && matches!(request.method().as_str(), "GET" | "HEAD" | "DELETE")
        {
            true => self.agent.run(request.map(drop)),
            false => self.agent.run(request),
        };
        let (head, content) = answer.map_err(without_address)?.into_parts();
        let mut body = Vec::new();
        copy(content, &mut body, MAX_FILE_BYTES as u64, &mut |_, _| ())?;
        Ok(Response::from_parts(head, body))
    }
}

pub fn request(
    method: &str,
    url: &Url,
    headers: &[(&str, String)],
    body: &[u8],
) -> Result<Request> {
    let start = http::Request::builder().method(method).uri(url.as_str());
    let request = headers.iter().fold(start, |request, (name, value)| request.header(*name, value));
    request
        .body(body.to_owned())
        .map_err(|_| BackendError::failed("an argument cannot be sent over HTTP"))
}

pub fn succeeded(answer: Response) -> Result<Response> {
    if answer.status().is_success() { Ok(answer) } else { Err(refusal(&answer)) }
}

/// `None` for a 404.
pub fn found(answer: Response) -> Result<Option<Response>> {
    (answer.status() != StatusCode::NOT_FOUND).then(|| succeeded(answer)).transpose()
}

pub fn refusal(answer: &Response) -> BackendError {
    let region = header(answer, "x-amz-bucket-region").filter(|_| answer.status().is_redirection());
    let detail = error_code(answer).map(|it| format!(" ({it})")).unwrap_or_default()
        + &region.map(|it| format!("; the bucket is in {it}")).unwrap_or_default();
    BackendError::Refused { status: answer.status(), detail }
}

/// The rest of an error's text may repeat the request, with its signature.
pub fn error_code(answer: &Response) -> Option<String> {
    let json = || {
        let body: serde_json::Value = serde_json::from_slice(answer.body()).ok()?;
        let code = [&body["__type"], &body["error"]["errors"][0]["reason"], &body["error"]["code"]];
        Some(code.into_iter().find_map(|it| it.as_str())?.rsplit('#').next()?.to_owned())
    };
    let code = header(answer, "x-ms-error-code").or_else(|| element(answer, "Code")).or_else(json);
    code.filter(|it| it.len() < 100 && it.chars().all(char::is_alphanumeric))
}

/// The text of the first XML element of this name.
pub fn element(answer: &Response, name: &str) -> Option<String> {
    let (_, rest) = str::from_utf8(answer.body()).ok()?.split_once(&format!("<{name}>"))?;
    Some(rest.split_once('<')?.0.to_owned())
}

pub fn header(answer: &Response, name: &str) -> Option<String> {
    Some(answer.headers().get(name)?.to_str().ok()?.to_owned())
}

pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, UNRESERVED).to_string()
}

/// `base` with more of a path, whose slashes stay.
pub fn below(base: &Url, path: &str) -> Url {
    let (mut url, path) = (base.clone(), Vec::from_iter(path.split('/').map(escape)).join("/"));
    url.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
    url
}
