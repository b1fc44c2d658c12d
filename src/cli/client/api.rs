//! Blocking calls to the daemon at `APLOMB_URL`.

use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};
use ureq::Agent;
use ureq::http::{Method, Request, header};
use url::Url;

use super::logins;
use crate::api::AdminToken;
use crate::api::types::List;
use crate::lang::Diagnostic;
use crate::settings::{self, DEFAULT_LISTEN, is_loopback};
use crate::source::http;

const URL_VARIABLE: &str = "APLOMB_URL";
const TOKEN_VARIABLE: &str = "APLOMB_TOKEN";
/// Storing a large state takes a while.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(600);
/// A call that begins at a deadline still gets this long.
const LAST_CHANCE: Duration = Duration::from_secs(5);
const PAGE_SIZE: usize = 1000;

#[derive(Clone)]
pub struct Api {
    agent: Agent,
    base: Url,
    token: String,
    deadline: Option<Instant>,
}

/// Why a call has failed.
pub struct Trouble {
    pub error: Box<Diagnostic>,
    /// The daemon or its database is away, and may come back.
    pub is_transient: bool,
    pub is_unauthorized: bool,
}

impl Trouble {
    fn lasting(error: Diagnostic) -> Self {
        Self { error: Box::new(error), is_transient: false, is_unauthorized: false }
    }
}

impl From<Trouble> for Diagnostic {
    fn from(trouble: Trouble) -> Self {
        *trouble.error
    }
}

/// A request in the making.
#[derive(Clone)]
pub struct Call<'a> {
    api: &'a Api,
    url: Url,
    /// A segment that a URL would drop, so that the call would go to another route.
    misfit: Option<String>,
}

impl Api {
    pub fn from_environment() -> Result<Self, Diagnostic> {
        let base = daemon_url()?;
        let token = match variable(TOKEN_VARIABLE)
            .map_or_else(|| logins::find(&base), |it| Ok(Some(it)))?
        {
            Some(token) => token,
            // The token on this machine's disk goes to no other machine.
            None if is_loopback(&base) => local_token()?,
            None => {
                return Err(Diagnostic::error(format!(
                    "set {TOKEN_VARIABLE} to use {base}, or run `aplomb login`"
                )));
            }
        };
        Self::new(base, &token)
    }

    pub fn new(base: Url, token: &str) -> Result<Self, Diagnostic> {
        let proxy = http::proxy_for(&base, &std::env::vars_os().collect());
        let config = http::agent_config()
            .proxy(proxy.map_err(Diagnostic::error)?)
            .timeout_per_read(Some(ANSWER_TIMEOUT));
        Ok(Self {
            agent: config.build().into(),
            base,
            token: token.trim().to_owned(),
            deadline: None,
        })
    }

    /// The address of a page of the dashboard.
    pub fn page(&self, path: &str) -> String {
        format!("{}{path}", self.base.as_str().trim_end_matches('/'))
    }

    pub fn status_of_page(&self, path: &str) -> Result<u16, Trouble> {
        let answer = self.agent.get(self.page(path)).call();
        Ok(answer.map_err(|error| unreachable(&self.base, error))?.status().as_u16())
    }

    /// The same, with calls that end soon after the deadline.
    pub fn until(&self, deadline: Option<Instant>) -> Self {
        Self { deadline, ..self.clone() }
    }

    /// The route with these segments under `/api/v1`.
    pub fn at(&self, segments: &[&str]) -> Call<'_> {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(["api", "v1"]).extend(segments);
        }
        let misfit = segments.iter().find(|it| matches!(**it, "" | "." | ".."));
        Call { api: self, url, misfit: misfit.map(|&it| it.to_owned()) }
    }
}

impl Call<'_> {
    /// Adds a parameter, if there is a value.
    pub fn with(mut self, name: &str, value: Option<impl ToString>) -> Self {
        if let Some(value) = value {
            self.url.query_pairs_mut().append_pair(name, &value.to_string());
        }
        self
    }

    pub fn with_labels(self, labels: &[String]) -> Self {
        self.with("label", (!labels.is_empty()).then(|| labels.join(",")))
    }

    pub fn get<T: DeserializeOwned>(self) -> Result<T, Trouble> {
        self.json(&self.send(Method::GET, &[])?)
    }

    pub fn post<T: DeserializeOwned>(self, body: &impl Serialize) -> Result<T, Trouble> {
        self.post_bytes(json!(body).to_string().as_bytes())
    }

    pub fn post_bytes<T: DeserializeOwned>(self, body: &[u8]) -> Result<T, Trouble> {
        self.json(&self.send(Method::POST, body)?)
    }

    /// The items of a list, from as many pages as it takes.
    pub fn items<T: DeserializeOwned>(self, most: Option<usize>) -> Result<Vec<T>, Trouble> {
        let (mut items, mut cursor, most) = (Vec::new(), None, most.unwrap_or(usize::MAX));
        while items.len() < most {
            let limit = PAGE_SIZE.min(most - items.len());
            let page: List<T> =
                self.clone().with("limit", Some(limit)).with("cursor", cursor).get()?;
            items.extend(page.items);
            cursor = page.next;
            if cursor.is_none() {
                break;
            }
        }
        Ok(items)
    }

    /// The body of a successful answer. A problem document becomes the error.
    pub fn send(&self, method: Method, body: &[u8]) -> Result<String, Trouble> {
        if let Some(name) = &self.misfit {
            let error = Diagnostic::error(format!("{name:?} is not a name"))
                .detail("`aplomb status` lists the stacks, and `aplomb token list` the tokens.");
            return Err(Trouble::lasting(error));
        }
        let Api { agent, base, token, deadline } = self.api;
        let request = Request::builder()
            .method(method)
            .uri(self.url.as_str())
            .header(header::AUTHORIZATION, format!("Bearer {token}"))
            .header(header::CONTENT_TYPE, "application/json")
            .body(body)
            .map_err(|_| Diagnostic::error(format!("{TOKEN_VARIABLE} is not a valid token")))
            .map_err(Trouble::lasting)?;
        let left = deadline.map(|at| at.saturating_duration_since(Instant::now()).max(LAST_CHANCE));
        let request = agent.configure_request(request).timeout_global(left).build();
        let unreachable = |error| unreachable(base, error);
        let (head, body) = agent.run(request).map_err(unreachable)?.into_parts();
        let text = body.into_with_config().limit(u64::MAX).read_to_string().map_err(unreachable)?;
        if head.status.is_success() {
            return Ok(text);
        }
        let problem: Json = serde_json::from_str(&text).unwrap_or_default();
        let error = match problem["detail"].as_str() {
            Some(detail) => {
                let (summary, more) = detail.split_once('\n').unwrap_or((detail, ""));
                Diagnostic::error(summary).detail(more)
            }
            None => Diagnostic::error(format!("{base} answered {}", head.status)),
        };
        let error = match head.status.as_u16() {
            401 => error.detail(format!(
                "Set {TOKEN_VARIABLE} to a token of the daemon at {base}, or run `aplomb login`."
            )),
            _ => error,
        };
        Err(Trouble {
            is_transient: matches!(head.status.as_u16(), 502..=504),
            is_unauthorized: head.status == 401,
            ..Trouble::lasting(error)
        })
    }

    fn json<T: DeserializeOwned>(&self, text: &str) -> Result<T, Trouble> {
        let base = &self.api.base;
        let summary = format!("{base} does not answer as an aplomb daemon of this release does");
        serde_json::from_str(text).map_err(|_| Trouble::lasting(Diagnostic::error(summary)))
    }
}

pub fn daemon_url() -> Result<Url, Diagnostic> {
    let base = variable(URL_VARIABLE).unwrap_or_else(|| format!("http://{DEFAULT_LISTEN}"));
    let is_usable = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
    };
    Url::parse(&base).ok().filter(is_usable).ok_or_else(|| {
        Diagnostic::error(format!(
            "{URL_VARIABLE} must be a URL without a password, such as http://{DEFAULT_LISTEN}"
        ))
    })
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn unreachable(base: &Url, error: ureq::Error) -> Trouble {
    let error = Diagnostic::error(format!("no answer from the daemon at {base}: {error}"))
        .detail(format!("Start it with `aplomb serve`, or set {URL_VARIABLE}."));
    Trouble { is_transient: true, ..Trouble::lasting(error) }
}

/// What a daemon with the default data folder has generated.
fn local_token() -> Result<String, Diagnostic> {
    let missing = Diagnostic::error(format!(
        "{TOKEN_VARIABLE} is not set, and `aplomb login` has not signed in"
    ));
    let file = settings::usual_data_dir().ok_or_else(|| missing.clone())?.join(AdminToken::FILE);
    std::fs::read_to_string(&file).map_err(|error| {
        missing.detail(format!("A local daemon's token is not at {}: {error}", file.display()))
    })
}
