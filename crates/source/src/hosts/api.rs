//! Commit statuses and comments. Every call blocks, and is made once: the caller retries.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use ureq::Agent;
use ureq::http::response::Parts;
use ureq::http::{HeaderValue, Method, Request, header};
use ureq::tls::{self, PemItem, RootCerts, TlsConfig, TlsProvider};
use url::Url;

use super::{Host, refusal};
use crate::Environment;
use crate::http::{self, Cause};

const MAX_CALL_TIME: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: u64 = 32 << 20;
const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 100;

/// A repository as its host's API knows it. It comes from the settings, never from an event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Project {
    pub host: Host,
    pub api_url: Url,
    /// Such as `ops/infra`. Its parts need no escaping in a URL.
    pub path: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Pending,
    Success,
    Failure,
}

pub struct Status<'a> {
    pub commit: &'a str,
    pub branch: &'a str,
    pub context: &'a str,
    pub verdict: Verdict,
    pub description: &'a str,
    pub url: Option<&'a str>,
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{method} {url} failed: {cause}{}{reason}", if reason.is_empty() { "" } else { ": " })]
    Call { method: Method, url: String, cause: Box<Cause>, reason: String },
    #[error("`github_app.private_key` is not a private RSA key in PEM")]
    PrivateKey,
    #[error("the host's answer has no {0}; check `previews.api_url` and `previews.host`")]
    Answer(&'static str),
    #[error("`previews.token` is empty, or cannot be sent in a header")]
    Token,
    #[error("cannot use {file} as `ca_file`: {cause}")]
    Authority { file: PathBuf, cause: String },
}

impl ApiError {
    /// For a failure that may pass: the wait that the host asked for, or else zero.
    pub fn passes_after(&self) -> Option<Duration> {
        let Self::Call { cause, .. } = self else { return None };
        match **cause {
            Cause::Status { retry_after: Some(wait), .. } => Some(wait),
            _ => cause.is_transient().then_some(Duration::ZERO),
        }
    }
}

pub struct Api {
    project: Project,
    agent: Agent,
    authorization: HeaderValue,
    environment: Environment,
    /// Set if the token is that of a GitHub App, which is no user.
    app_id: Option<i64>,
    /// The pipeline in which GitLab has put the last status, with that one's commit.
    pipeline: Mutex<Option<(String, i64)>>,
}

impl Api {
    /// With a `ca_file`, only its authorities are trusted.
    pub fn new(
        project: &Project,
        token: &str,
        ca_file: Option<&Path>,
        environment: Environment,
    ) -> Result<Self, ApiError> {
        let mut config = http::agent_config().timeout_global(Some(MAX_CALL_TIME));
        if let Some(file) = ca_file {
            let unusable = |cause| ApiError::Authority { file: file.to_owned(), cause };
            let tls = TlsConfig::builder().provider(TlsProvider::NativeTls);
            config = config.tls_config(tls.root_certs(roots(file).map_err(unusable)?).build());
        }
        let scheme = match project.host {
            Host::GitHub | Host::GitLab => "Bearer",
            Host::Gitea | Host::Forgejo => "token",
        };
        let authorization = HeaderValue::try_from(format!("{scheme} {token}")).ok();
        let mut authorization =
            authorization.filter(|_| !token.is_empty()).ok_or(ApiError::Token)?;
        authorization.set_sensitive(true);
        let agent = config.build().new_agent();
        Ok(Self {
            project: project.clone(),
            agent,
            authorization,
            environment,
            app_id: None,
            pipeline: Mutex::default(),
        })
    }

    pub fn of_app(self, id: i64) -> Self {
        Self { app_id: Some(id), ..self }
    }

    pub fn set_status(
        &self,
        Status { commit, branch, context, verdict, description, url }: Status<'_>,
    ) -> Result<(), ApiError> {
        let is_gitlab = self.project.host == Host::GitLab;
        let state = match verdict {
            Verdict::Pending => "pending",
            Verdict::Success => "success",
            Verdict::Failure if is_gitlab => "failed",
            Verdict::Failure => "failure",
        };
        let label = if is_gitlab { "name" } else { "context" };
        let mut status = json!({"state": state, label: context, "description": description});
        url.into_iter().for_each(|url| status["target_url"] = url.into());
        if is_gitlab {
            status["ref"] = branch.into();
            let pipeline = self.pipeline.lock().take().filter(|(of, _)| of == commit);
            pipeline.into_iter().for_each(|(_, id)| status["pipeline_id"] = id.into());
        }
        let answer =
            self.call(Method::POST, &format!("{}/statuses/{commit}", self.root()), Some(status))?;
        *self.pipeline.lock() = answer["pipeline_id"].as_i64().map(|id| (commit.to_owned(), id));
        Ok(())
    }

    /// The first comment that starts with `marker` and that the token's own user or app wrote.
    pub fn find_comment(&self, number: i64, marker: &str) -> Result<Option<i64>, ApiError> {
        let host = self.project.host;
        let (author, me) = match self.app_id {
            Some(id) => ("performed_via_github_app", id),
            None => {
                let me = self.call(Method::GET, "user", None)?["id"].as_i64();
                (
                    if host == Host::GitLab { "author" } else { "user" },
                    me.ok_or(ApiError::Answer("user"))?,
                )
            }
        };
        let is_ours = |comment: &&Json| {
            comment[author]["id"].as_i64() == Some(me)
                && comment["body"].as_str().is_some_and(|body| body.starts_with(marker))
        };
        // The others give all comments at once.
        let pages = if matches!(host, Host::GitHub | Host::GitLab) { MAX_PAGES } else { 1 };
        for page in 1..=pages {
            let query = if pages > 1 {
                format!("?per_page={PAGE_SIZE}&page={page}")
            } else {
                String::new()
            };
            let answer = self.call(Method::GET, &(self.comments(number) + &query), None)?;
            let comments = answer.as_array().ok_or(ApiError::Answer("list of comments"))?;
            if let Some(ours) = comments.iter().find(is_ours) {
                return ours["id"].as_i64().map(Some).ok_or(ApiError::Answer("comment id"));
            } else if comments.len() < PAGE_SIZE {
                break;
            }
        }
        Ok(None)
    }

    /// Replaces the text of the comment `id`, or else adds a comment.
    pub fn write_comment(&self, number: i64, id: Option<i64>, text: &str) -> Result<(), ApiError> {
        let (method, path) = match (id, self.project.host) {
            (None, _) => (Method::POST, self.comments(number)),
            (Some(id), Host::GitLab) => (Method::PUT, format!("{}/{id}", self.comments(number))),
            (Some(id), _) => (Method::PATCH, format!("{}/issues/comments/{id}", self.root())),
        };
        self.call(method, &path, Some(json!({"body": text}))).map(drop)
    }

    /// Into `base`, or else the default branch. Gives its number and its page.
    pub fn open_pull_request(
        &self,
        head: &str,
        base: Option<&str>,
        title: &str,
        text: &str,
    ) -> Result<(i64, String), ApiError> {
        let base = match base {
            Some(name) => name.into(),
            None => self.call(Method::GET, &self.root(), None)?["default_branch"].take(),
        };
        let (body, number, url) = match self.project.host {
            Host::GitLab => (
                json!({ "source_branch": head, "target_branch": base, "title": title, "description": text }),
                "iid",
                "web_url",
            ),
            _ => (
                json!({ "head": head, "base": base, "title": title, "body": text }),
                "number",
                "html_url",
            ),
        };
        let answer = self.call(Method::POST, &self.pull_requests(), Some(body))?;
        let url = answer[url].as_str().filter(|it| it.starts_with("http")).map(Into::into);
        answer[number].as_i64().zip(url).ok_or(ApiError::Answer("pull request"))
    }

    /// True once it is merged or closed.
    pub fn has_ended(&self, number: i64) -> Result<bool, ApiError> {
        let answer = self.call(Method::GET, &format!("{}/{number}", self.pull_requests()), None)?;
        Ok(matches!(
            answer["state"].as_str().ok_or(ApiError::Answer("state"))?,
            "closed" | "merged"
        ))
    }

    fn pull_requests(&self) -> String {
        format!(
            "{}/{}",
            self.root(),
            if self.project.host == Host::GitLab { "merge_requests" } else { "pulls" }
        )
    }

    fn root(&self) -> String {
        match self.project.host {
            Host::GitLab => format!("projects/{}", self.project.path.replace('/', "%2F")),
            _ => format!("repos/{}", self.project.path),
        }
    }

    fn comments(&self, number: i64) -> String {
        match self.project.host {
            Host::GitLab => format!("{}/merge_requests/{number}/notes", self.root()),
            _ => format!("{}/issues/{number}/comments", self.root()),
        }
    }

    /// No redirect is followed, so the token goes nowhere else.
    pub(super) fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<Json>,
    ) -> Result<Json, ApiError> {
        let url = format!("{}/{path}", self.project.api_url.as_str().trim_end_matches('/'));
        let failed = |cause, reason| ApiError::Call {
            method: method.clone(),
            url: url.clone(),
            cause: Box::new(cause),
            reason,
        };
        let (head, bytes) =
            self.send(&method, &url, body).map_err(|cause| failed(cause, String::new()))?;
        if !head.status.is_success() {
            let reason = refusal::reason(&String::from_utf8_lossy(&bytes));
            let retry_after = refusal::wait(
                self.project.host,
                head.status,
                &head.headers,
                &reason,
                Timestamp::now(),
            );
            return Err(failed(Cause::Status { status: head.status, retry_after }, reason));
        }
        serde_json::from_slice(&bytes).map_err(|_| ApiError::Answer("JSON"))
    }

    fn send(
        &self,
        method: &Method,
        url: &str,
        body: Option<Json>,
    ) -> Result<(Parts, Vec<u8>), Cause> {
        let request = Request::builder()
            .method(method)
            .uri(url)
            .header(header::AUTHORIZATION, &self.authorization)
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, "application/json")
            .body(body.map(|json| json.to_string()).unwrap_or_default())
            .map_err(|_| Cause::Address)?;
        let proxy = http::proxy_for(&self.project.api_url, &self.environment)?;
        let request = self.agent.configure_request(request).proxy(proxy).build();
        let (head, content) = self.agent.run(request).map_err(Cause::Connection)?.into_parts();
        let mut body = Vec::new();
        http::copy(content, &mut body, MAX_ANSWER_BYTES, &mut |_, _| ())?;
        Ok((head, body))
    }
}

fn roots(file: &Path) -> Result<RootCerts, String> {
    let pem = fs::read(file).map_err(|error| error.to_string())?;
    let certificates = tls::parse_pem(&pem).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    match certificates.collect::<Vec<_>>().as_slice() {
        [] => Err("it holds no PEM certificate".to_owned()),
        certificates => Ok(RootCerts::new_with_certs(certificates)),
    }
}
