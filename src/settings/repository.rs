//! The settings of one repository.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::entry::{Entry, Section};
use super::error::Problem;
use super::github_app::AppLogin;
use super::preview::Previews;
use super::secret::{Environment, Secret, SecretError, Text, TextReader};
use crate::source::git::{Access, RemoteUrl, Target, is_commit_id, is_ref_name};
use crate::source::hosts::Project;
use crate::source::hosts::{Api, ApiError, GitHubApp};

pub const KEYS: &[&str] = &[
    "url",
    "branch",
    "tag",
    "commit",
    "poll",
    "username",
    "token",
    "github_app",
    "ssh_key",
    "ssh_passphrase",
    "known_hosts",
    "ca_file",
    "webhook_secret",
    "previews",
    "pull_requests",
];

const DEFAULT_POLL: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    /// Safe as a folder name and as a URL segment.
    pub name: String,
    pub url: RemoteUrl,
    pub target: Target,
    pub poll: Duration,
    pub previews: Option<Previews>,
    pull_requests: Option<Previews>,
    webhook_secret: Option<Text>,
    username: Option<Text>,
    token: Option<Text>,
    github_app: Option<AppLogin>,
    ssh_key: Option<Text>,
    ssh_passphrase: Option<Text>,
    known_hosts: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    environment: Environment,
    hidden_variables: BTreeSet<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error(transparent)]
    Host(#[from] ApiError),
}

impl Repository {
    /// Whether a merge into one may reach the stacks of the other.
    pub fn may_follow_same(&self, other: &Self) -> bool {
        let targets = [&self.target, &other.target];
        self.url == other.url
            && (self.target == other.target || targets.contains(&&Target::DefaultBranch))
    }

    /// Reads the secrets afresh, so that a new token needs no restart. Blocks for a GitHub App.
    pub fn access(&self) -> Result<Access, LoginError> {
        let read = |key: &str, text: &Option<Text>| {
            let setting = format!("repositories.{}.{key}", self.name);
            let secret = text.as_ref().map(|text| text.read(&setting, &self.environment));
            secret.transpose().map(|secret| secret.map(|it| it.0))
        };
        Ok(Access {
            username: read("username", &self.username)?,
            token: self.app_token()?.or(read("token", &self.token)?),
            ssh_key: read("ssh_key", &self.ssh_key)?,
            ssh_passphrase: read("ssh_passphrase", &self.ssh_passphrase)?,
            known_hosts: self.known_hosts.clone(),
            ca_file: self.ca_file.clone(),
            hidden_variables: self.hidden_variables.clone(),
        })
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = &Text> {
        let own = [&self.token, &self.ssh_key, &self.ssh_passphrase, &self.webhook_secret];
        let own = own
            .into_iter()
            .chain(self.previews.iter().chain(&self.pull_requests).map(|it| &it.token));
        own.flatten().chain(self.github_app.as_ref().map(|it| &it.private_key))
    }

    pub fn takes_webhooks(&self) -> bool {
        self.webhook_secret.is_some()
    }

    /// Read afresh.
    pub fn webhook_secret(&self) -> Result<Option<Secret>, SecretError> {
        let setting = format!("repositories.{}.webhook_secret", self.name);
        self.webhook_secret.as_ref().map(|text| text.read(&setting, &self.environment)).transpose()
    }

    /// A client of the host's API, with the token read afresh.
    pub fn api(&self, previews: &Previews) -> Result<Api, LoginError> {
        self.api_as(&previews.project, "previews", previews.token.as_ref())
    }

    /// That through which pull requests are opened. `None` if the settings name no host.
    pub fn pull_request_api(&self) -> Result<Option<Api>, LoginError> {
        match (&self.pull_requests, &self.previews, &self.github_app) {
            (Some(own), ..) => self.api_as(
                &own.project,
                "pull_requests",
                own.token.as_ref().or(self.token.as_ref()),
            ),
            (_, Some(previews), _) => self.api(previews),
            (.., Some(app)) => self.api_as(&app.project, "github_app", None),
            _ => return Ok(None),
        }
        .map(Some)
    }

    fn api_as(
        &self,
        project: &Project,
        table: &str,
        token: Option<&Text>,
    ) -> Result<Api, LoginError> {
        let (ca_file, environment) = (self.ca_file.as_deref(), self.environment.to_map());
        let with = |token: &str| Api::new(project, token, ca_file, environment);
        if let Some(token) = token {
            let setting = format!("repositories.{}.{table}.token", self.name);
            return Ok(with(token.read(&setting, &self.environment)?.expose())?);
        }
        let (app, token) =
            self.github_app.as_ref().zip(self.app_token()?).ok_or(ApiError::Token)?;
        Ok(with(&token)?.of_app(app.id))
    }

    fn app_token(&self) -> Result<Option<String>, LoginError> {
        let Some(AppLogin { id, private_key, project }) = &self.github_app else { return Ok(None) };
        let key = private_key.read(
            &format!("repositories.{}.github_app.private_key", self.name),
            &self.environment,
        )?;
        let app = GitHubApp { id: *id, private_key: key.expose(), project };
        Ok(Some(app.token(self.ca_file.as_deref(), self.environment.to_map())?))
    }

    pub(super) fn read(
        table: &Entry<'_>,
        base: &Path,
        texts: &mut TextReader<'_>,
        environment: &Environment,
    ) -> Result<Self, Problem> {
        let section = table.section(KEYS)?;
        let url = section.read("url", |entry| {
            RemoteUrl::parse(entry.string()?, base)
                .map_err(|error| entry.problem(format!("is not a repository's address: {error}")))
        })?;
        let target = target(&section)?;
        check_ssh_key(&section)?;
        let previews = section.read("previews", |table| {
            if section.get("webhook_secret").is_none() {
                return Err(table.problem("needs `webhook_secret` beside it"));
            } else if !matches!(target, Target::DefaultBranch | Target::Branch(_)) {
                return Err(table.problem("needs a branch to track, not a tag or a commit"));
            }
            let previews = Previews::read(table, texts)?;
            match previews.token.is_some() || section.get("github_app").is_some() {
                true => Ok(previews),
                false => Err(table.problem("needs `token`")),
            }
        })?;
        let pull_requests = section.read("pull_requests", |table| {
            table.section(&["host", "api_url", "project", "token"])?;
            let own = Previews::read(table, texts)?;
            let has_login =
                own.token.is_some() || section.get("token").or(section.get("github_app")).is_some();
            if has_login { Ok(own) } else { Err(table.problem("needs `token`")) }
        })?;
        let url = url.ok_or_else(|| table.problem("needs a `url`"))?;
        let github_app = section.read("github_app", |table| match section.get("token") {
            Some(_) => Err(table.problem("cannot be set beside `token`")),
            None => AppLogin::read(table, &url, previews.as_ref(), texts),
        })?;
        let mut secret = |key| section.read(key, |entry| texts.text(entry));
        let file = |key| section.read(key, |entry| Ok(base.join(entry.non_empty_string()?)));
        Ok(Self {
            name: table.safe_name(table.key)?,
            url,
            github_app,
            target,
            poll: section.read("poll", Entry::duration)?.unwrap_or(DEFAULT_POLL),
            previews,
            pull_requests,
            webhook_secret: secret("webhook_secret")?,
            username: secret("username")?,
            token: secret("token")?,
            ssh_key: secret("ssh_key")?,
            ssh_passphrase: secret("ssh_passphrase")?,
            known_hosts: file("known_hosts")?,
            ca_file: file("ca_file")?,
            environment: environment.clone(),
            hidden_variables: BTreeSet::new(),
        })
    }

    /// The variables that hold secrets are known only once the whole file is read.
    pub(super) fn hide_from_helpers(&mut self, variables: &BTreeSet<String>) {
        self.hidden_variables.clone_from(variables);
    }
}

fn target(section: &Section<'_>) -> Result<Target, Problem> {
    let mut given = ["branch", "tag", "commit"].into_iter().filter_map(|key| section.get(key));
    let Some(entry) = given.next() else { return Ok(Target::DefaultBranch) };
    if let Some(second) = given.next() {
        return Err(second.problem(format!("cannot be set beside `{}`", entry.key)));
    }
    match (entry.key, entry.string()?) {
        ("branch", name) if is_ref_name(name) => Ok(Target::Branch(name.to_owned())),
        ("tag", name) if is_ref_name(name) => Ok(Target::Tag(name.to_owned())),
        ("commit", id) if is_commit_id(id) => Ok(Target::Commit(id.to_ascii_lowercase())),
        ("commit", id) => {
            Err(entry.problem(format!("must be a full commit hash of 40 digits, not {id:?}")))
        }
        (kind, name) => Err(entry.problem(format!("must be the name of a {kind}, not {name:?}"))),
    }
}

fn check_ssh_key(section: &Section<'_>) -> Result<(), Problem> {
    match (section.get("ssh_key"), section.get("ssh_passphrase")) {
        (Some(key), _) if key.value.as_str().is_some_and(|text| !text.contains("PRIVATE KEY")) => {
            Err(key.problem(r#"must be a private key itself; for a path, write { file = "…" }"#))
        }
        (None, Some(passphrase)) => Err(passphrase.problem("needs `ssh_key`")),
        _ => Ok(()),
    }
}
