//! A blocking HTTP client for downloads and notifications: proxies, time-outs, retries and limits.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use jiff::fmt::rfc2822;
use percent_encoding::percent_decode_str;
use ureq::config::ConfigBuilder;
use ureq::http::{HeaderMap, Response, StatusCode, header};
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};
use ureq::typestate::AgentScope;
use ureq::{Agent, Body, Proxy};
use url::{Position, Url};

use super::{Backoff, Environment, proxy};

const ATTEMPTS: u32 = 4;
/// None is longer, whatever `Retry-After` says.
const PAUSE: Backoff =
    Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(30) };
const MAX_SILENCE: Duration = Duration::from_secs(30);
/// For one request. No attempt follows once this much has been spent.
const MAX_TRANSFER_TIME: Duration = Duration::from_secs(3600);
const MAX_REDIRECTS: usize = 10;
const MAX_DOCUMENT_BYTES: u64 = 16 << 20;
const MAX_DOWNLOAD_BYTES: u64 = 2 << 30;

/// What all of aplomb's requests have in common. The system's roots are trusted, so
/// `SSL_CERT_FILE` works. Redirects and statuses are left to the caller, and so is [`proxy_for`].
pub fn agent_config() -> ConfigBuilder<AgentScope> {
    let tls = TlsConfig::builder().provider(TlsProvider::NativeTls);
    Agent::config_builder()
        .tls_config(tls.root_certs(RootCerts::PlatformVerifier).build())
        .user_agent(concat!("aplomb/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .max_redirects(0)
        .proxy(None)
        .timeout_resolve(Some(MAX_SILENCE))
        .timeout_connect(Some(MAX_SILENCE))
        .timeout_per_read(Some(MAX_SILENCE))
        .timeout_per_write(Some(MAX_SILENCE))
}

/// By `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
pub fn proxy_for(url: &Url, environment: &Environment) -> Result<Option<Proxy>, Cause> {
    let Some((name, value)) = proxy::choose(url, environment) else { return Ok(None) };
    Proxy::new(&value).map(Some).map_err(|_| Cause::Proxy(name))
}

/// Without the user, password and query, any of which may be a secret.
pub fn shown(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath])
}

#[derive(Debug, thiserror::Error)]
#[error("cannot get {url}: {cause}{}", if *.attempts > 1 { format!(" (tried {attempts} times)") } else { String::new() })]
pub struct Error {
    url: String,
    attempts: u32,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("the server answered {status}")]
    Status { status: StatusCode, retry_after: Option<Duration> },
    #[error("{0}")]
    Connection(ureq::Error),
    #[error("the download was cut short: {0}")]
    Cut(io::Error),
    #[error("it is larger than the limit of {} MiB", .0 >> 20)]
    TooLarge(u64),
    #[error("the server redirects {0}")]
    Redirect(&'static str),
    #[error("it is not a valid http or https address")]
    Address,
    #[error("{0} is not the address of a proxy")]
    Proxy(&'static str),
    #[error("cannot store it: {0}")]
    Store(io::Error),
}

impl Error {
    pub fn status(&self) -> Option<u16> {
        match self.cause {
            Cause::Status { status, .. } => Some(status.as_u16()),
            _ => None,
        }
    }
}

impl Cause {
    pub(crate) fn is_transient(&self) -> bool {
        use ureq::Error::{ConnectProxyFailed, ConnectionFailed, Io, Protocol, Timeout};
        match self {
            Self::Status { status, .. } => matches!(status.as_u16(), 408 | 429 | 500 | 502..=599),
            Self::Connection(cause) => matches!(
                cause,
                Io(_) | Timeout(_) | Protocol(_) | ConnectionFailed | ConnectProxyFailed(_)
            ),
            Self::Cut(_) => true,
            _ => false,
        }
    }
}

/// An answer with a status of 2xx.
pub struct Document {
    /// After redirects. Relative addresses in the answer start from here.
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// Told the bytes so far, and the total if the server gave it. A retry starts from 0 again.
pub type Progress<'a> = &'a mut dyn FnMut(u64, Option<u64>);

#[derive(Clone)]
pub struct Client {
    agent: Agent,
    environment: Environment,
    /// They go wherever a token would.
    headers: HeaderMap,
    document_limit: u64,
    time_limit: Duration,
}

impl Client {
    pub fn new(environment: &Environment) -> Self {
        Self::within(environment, MAX_TRANSFER_TIME)
    }

    fn within(environment: &Environment, time_limit: Duration) -> Self {
        let agent = agent_config().timeout_global(Some(time_limit)).build().new_agent();
        let (environment, headers) = (environment.clone(), HeaderMap::new());
        Self { agent, environment, headers, document_limit: MAX_DOCUMENT_BYTES, time_limit }
    }

    /// For a server that has credentials and certificates of its own, and large documents.
    pub fn for_state(environment: &Environment, tls: TlsConfig, headers: HeaderMap) -> Self {
        let config = agent_config().tls_config(tls).timeout_global(Some(MAX_TRANSFER_TIME));
        let (agent, environment) = (config.build().new_agent(), environment.clone());
        Self {
            agent,
            environment,
            headers,
            document_limit: crate::state::MAX_FILE_BYTES as u64,
            time_limit: MAX_TRANSFER_TIME,
        }
    }

    /// The bearer `token` goes only to the scheme, host and port of `url`.
    pub fn get(&self, url: &Url, token: Option<&str>) -> Result<Document, Error> {
        retrying(url, self.time_limit, || {
            let (url, response) = self.follow(url, token)?;
            let (head, content) = response.into_parts();
            let mut body = Vec::new();
            copy(content, &mut body, self.document_limit, &mut |_, _| ())?;
            Ok(Document { url, headers: head.headers, body })
        })
    }

    /// Creates or replaces `file`. After an error it may hold a part.
    pub fn download(
        &self,
        url: &Url,
        token: Option<&str>,
        file: &Path,
        progress: Progress,
    ) -> Result<(), Error> {
        retrying(url, self.time_limit, || {
            let (_, response) = self.follow(url, token)?;
            let mut file = File::create(file).map_err(Cause::Store)?;
            copy(response.into_body(), &mut file, MAX_DOWNLOAD_BYTES, progress)
        })
    }

    fn follow(&self, first: &Url, token: Option<&str>) -> Result<(Url, Response<Body>), Cause> {
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(&url, token, url.origin() == first.origin())?;
            let status = response.status();
            let text = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
            if status.is_success() {
                return Ok((url, response));
            }
            let Some(location) = text(header::LOCATION).filter(|_| status.is_redirection()) else {
                let retry_after = text(header::RETRY_AFTER).and_then(pause_asked_for);
                return Err(Cause::Status { status, retry_after });
            };
            let next = url.join(location).map_err(|_| Cause::Redirect("to an invalid address"))?;
            if url.scheme() == "https" && next.scheme() != "https" {
                return Err(Cause::Redirect("from HTTPS to an address without it"));
            }
            url = next;
        }
        Err(Cause::Redirect("too many times"))
    }

    fn send(&self, url: &Url, token: Option<&str>, trusted: bool) -> Result<Response<Body>, Cause> {
        if !matches!(url.scheme(), "http" | "https") {
            return Err(Cause::Address);
        }
        let mut request = self.agent.get(&url[..Position::AfterQuery]);
        for (name, value) in self.headers.iter().filter(|_| trusted) {
            request = request.header(name, value);
        }
        if let Some(token) = token.filter(|_| trusted) {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        } else if let Some(login) = login_in(url) {
            request = request.header(header::AUTHORIZATION, login);
        }
        let request = request.config().proxy(proxy_for(url, &self.environment)?).build();
        request.call().map_err(without_address)
    }

    /// Tries once, and follows no redirect. The error shows nothing of the path or the query.
    pub fn post_json(
        &self,
        url: &Url,
        headers: &[(&str, String)],
        body: &str,
        timeout: Duration,
    ) -> Result<(), Cause> {
        let mut request =
            self.agent.post(&url[..Position::AfterQuery]).content_type("application/json");
        for (name, value) in headers {
            request = request.header(*name, value);
        }
        if let Some(login) = login_in(url) {
            request = request.header(header::AUTHORIZATION, login);
        }
        let config = request.config().proxy(proxy_for(url, &self.environment)?);
        let response =
            config.timeout_global(Some(timeout)).build().send(body).map_err(without_address)?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let asked = response.headers().get(header::RETRY_AFTER).and_then(|it| it.to_str().ok());
        Err(Cause::Status { status, retry_after: asked.and_then(pause_asked_for) })
    }
}

/// As the value of `Authorization`. ureq would send the login without decoding it.
pub(crate) fn login_in(url: &Url) -> Option<String> {
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let login = BASE64_STANDARD.encode(percent_decode_str(&login).collect::<Vec<_>>());
    url.authority().contains('@').then(|| format!("Basic {login}"))
}

pub(crate) fn without_address(cause: ureq::Error) -> Cause {
    match cause {
        // Its text has the whole address.
        ureq::Error::BadUri(_) => Cause::Address,
        other => Cause::Connection(other),
    }
}

fn retrying<T>(
    url: &Url,
    time_limit: Duration,
    mut attempt: impl FnMut() -> Result<T, Cause>,
) -> Result<T, Error> {
    let (mut attempts, deadline) = (1, Instant::now() + time_limit);
    loop {
        match attempt() {
            Ok(result) => return Ok(result),
            Err(cause)
                if cause.is_transient() && attempts < ATTEMPTS && Instant::now() < deadline =>
            {
                thread::sleep(pause(&cause, attempts));
                attempts += 1;
            }
            Err(cause) => return Err(Error { url: shown(url), attempts, cause }),
        }
    }
}

fn pause(cause: &Cause, attempts: u32) -> Duration {
    match cause {
        Cause::Status { retry_after: Some(asked), .. } => PAUSE.longest.min(*asked),
        _ => PAUSE.after(attempts),
    }
}

/// `Retry-After` has seconds or a date.
pub(crate) fn pause_asked_for(text: &str) -> Option<Duration> {
    text.parse().map(Duration::from_secs).ok().or_else(|| {
        let until = rfc2822::parse(text).ok()?.timestamp();
        until.duration_since(Timestamp::now()).try_into().ok()
    })
}

pub(crate) fn copy(
    body: Body,
    to: &mut impl Write,
    limit: u64,
    progress: Progress,
) -> Result<(), Cause> {
    let total = body.content_length();
    let (mut reader, mut buffer, mut done) = (body.into_reader(), vec![0; 1 << 16], 0);
    while total.unwrap_or(0).max(done) <= limit {
        progress(done, total);
        let count = reader.read(&mut buffer).map_err(Cause::Cut)?;
        if count == 0 {
            return Ok(());
        }
        to.write_all(&buffer[..count]).map_err(Cause::Store)?;
        done += count as u64;
    }
    Err(Cause::TooLarge(limit))
}

#[cfg(test)]
mod tests;
