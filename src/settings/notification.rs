//! A table of `[notifications]`: who is told of what.

use std::path::Path;
use std::time::Duration;

use clap::ValueEnum;
use globset::GlobMatcher;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::entry::Entry;
use super::error::Problem;
use super::secret::{Secret, SecretError, Text, TextReader};
use super::{LabelFilter, Settings, pattern};

pub const KEYS: &[&str] = &["kind", "url", "secret", "events", "stacks", "labels", "give_up_after"];
const DEFAULT_PATIENCE: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
#[schemars(rename = "NoticeEvent")]
pub enum Event {
    DriftFound,
    DriftGone,
    ApprovalNeeded,
    Failure,
    Recovery,
    UnplannedChange,
    UnmanagedFound,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Webhook,
    Slack,
}

#[derive(Clone, Debug)]
pub struct Notification {
    pub give_up_after: Duration,
    url: Text,
    /// A webhook has one, and Slack has none.
    secret: Option<Text>,
    events: Option<Vec<Event>>,
    stacks: Option<Vec<GlobMatcher>>,
    pub labels: LabelFilter,
}

/// Where a message goes, with the secrets as they are now.
pub enum Endpoint {
    Webhook { url: Url, secret: Secret },
    Slack { url: Url },
}

#[derive(Debug, thiserror::Error)]
pub enum EndpointError {
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error("its `url` is not an http or https address")]
    Address,
    #[error("its `secret` is empty")]
    EmptySecret,
}

impl Notification {
    pub(super) fn read(table: &Entry<'_>, texts: &mut TextReader<'_>) -> Result<Self, Problem> {
        table.safe_name(table.key)?;
        let section = table.section(KEYS)?;
        let kind = section.read("kind", Entry::choice)?;
        let kind = kind.ok_or_else(|| table.problem(r#"needs a `kind`: "webhook" or "slack""#))?;
        let url = section.get("url").ok_or_else(|| table.problem("needs a `url`"))?;
        if url.value.as_str().is_some_and(|text| address(text).is_none()) {
            return Err(url.problem("must be an http or https address"));
        }
        let secret = match (kind, section.get("secret")) {
            (Kind::Webhook, Some(secret)) if secret.value.as_str() == Some("") => {
                return Err(secret.problem("must not be empty"));
            }
            (Kind::Webhook, Some(secret)) => Some(texts.text(secret)?),
            (Kind::Webhook, None) => return Err(table.problem("needs a `secret` to sign with")),
            (Kind::Slack, Some(secret)) => {
                return Err(secret.problem("is only for a webhook; Slack's secret is its `url`"));
            }
            (Kind::Slack, None) => None,
        };
        let glob = |item: &Entry<'_>| pattern::glob(item, Path::new(item.non_empty_string()?));
        Ok(Self {
            give_up_after: section
                .read("give_up_after", Entry::duration)?
                .unwrap_or(DEFAULT_PATIENCE),
            url: texts.text(url)?,
            secret,
            events: section.read("events", |list| filter(list, |item| item.choice()))?,
            labels: section.read("labels", LabelFilter::read)?.unwrap_or_default(),
            stacks: section.read("stacks", |list| filter(list, glob))?,
        })
    }

    /// Slack's is its address.
    pub(super) fn secret(&self) -> &Text {
        self.secret.as_ref().unwrap_or(&self.url)
    }

    pub fn wants(&self, event: Event, stack: &str) -> bool {
        self.events.as_ref().is_none_or(|events| events.contains(&event))
            && self.stacks.as_ref().is_none_or(|globs| globs.iter().any(|it| it.is_match(stack)))
    }
}

fn filter<T>(
    list: &Entry<'_>,
    read: impl Fn(&Entry<'_>) -> Result<T, Problem>,
) -> Result<Vec<T>, Problem> {
    let items = list.items()?;
    if items.is_empty() {
        return Err(list.problem("must not be empty; leave it out to mean all"));
    }
    items.iter().map(read).collect()
}

fn address(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

impl Settings {
    /// Reads the secrets afresh.
    pub fn endpoint_of(&self, notification: &Notification) -> Result<Endpoint, EndpointError> {
        let url = notification.url.read("url", &self.environment)?;
        let url = address(url.expose()).ok_or(EndpointError::Address)?;
        let Some(secret) = &notification.secret else { return Ok(Endpoint::Slack { url }) };
        match secret.read("secret", &self.environment)? {
            secret if secret.expose().is_empty() => Err(EndpointError::EmptySecret),
            secret => Ok(Endpoint::Webhook { url, secret }),
        }
    }
}
