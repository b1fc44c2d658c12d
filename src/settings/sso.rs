//! `[sso]`: the identity provider that people sign in through, and what they are granted.

use std::time::Duration;

use url::{Host, Url};

use super::entry::Entry;
use super::error::Problem;
use super::secret::{Secret, SecretError, Text, TextReader};
use super::{Grant, Principal, Scope, Settings};

pub const KEYS: &[&str] = &[
    "issuer",
    "client_id",
    "client_secret",
    "scopes",
    "name_claim",
    "groups_claim",
    "recheck",
    "grants",
];
const GRANT_KEYS: &[&str] = &["group", "person", "role", "stacks"];
const DEFAULT_RECHECK: Duration = Duration::from_secs(300);

#[derive(Clone, Debug)]
pub struct Sso {
    /// As written, since it is compared as text.
    pub issuer: String,
    pub client_id: String,
    pub(super) client_secret: Option<Text>,
    pub scopes: Option<Vec<String>>,
    pub name_claim: Option<String>,
    pub groups_claim: String,
    /// How long a person's groups are believed before the provider is asked again.
    pub recheck: Duration,
    /// Each with whom it is for, in the form of `approvers`.
    grants: Vec<(String, Grant)>,
}

impl Sso {
    pub(super) fn read(table: &Entry<'_>, texts: &mut TextReader<'_>) -> Result<Self, Problem> {
        let section = table.section(KEYS)?;
        let required =
            |key| section.get(key).ok_or_else(|| table.problem(format!("needs `{key}`")));
        let text = |entry: &Entry<'_>| entry.non_empty_string().map(str::to_owned);
        let issuer = required("issuer")?;
        if !is_protected(&plain_url(issuer)?) {
            return Err(issuer.problem("must be an https address, unless it is on loopback"));
        }
        Ok(Self {
            issuer: text(issuer)?,
            client_id: text(required("client_id")?)?,
            client_secret: section.read("client_secret", |entry| texts.text(entry))?,
            scopes: section.read("scopes", |list| list.each(text))?,
            name_claim: section.read("name_claim", text)?,
            groups_claim: section.read("groups_claim", text)?.unwrap_or_else(|| "groups".into()),
            recheck: section.read("recheck", Entry::duration)?.unwrap_or(DEFAULT_RECHECK),
            grants: section.read("grants", |list| list.each(grant))?.unwrap_or_default(),
        })
    }

    pub fn grants_of(&self, person: &Principal) -> Vec<Grant> {
        let own = self.grants.iter().filter(|(whom, _)| person.is_named_by(whom));
        own.map(|(_, grant)| grant.clone()).collect()
    }
}

impl Settings {
    /// Read afresh.
    pub fn client_secret(&self) -> Result<Option<Secret>, SecretError> {
        let text = self.sso.as_ref().and_then(|it| it.client_secret.as_ref());
        text.map(|it| it.read("sso.client_secret", &self.environment)).transpose()
    }

    /// The path of `external_url`. It is empty, or starts with a slash and does not end with one.
    pub fn path_prefix(&self) -> &str {
        let rest = self
            .external_url
            .as_ref()
            .and_then(|it| Some(it.split_once("://")?.1))
            .unwrap_or_default();
        rest.find('/').map_or("", |at| &rest[at..])
    }

    /// The address of one of the daemon's paths, if it has an `external_url`.
    pub fn link(&self, path: &str) -> Option<String> {
        Some(format!("{}{path}", self.external_url.as_ref()?))
    }
}

pub(super) fn plain_url(entry: &Entry<'_>) -> Result<Url, Problem> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && !url.authority().contains('@')
            && url.query().or(url.fragment()).is_none()
    };
    let url = Url::parse(entry.string()?).ok().filter(is_plain);
    url.ok_or_else(|| entry.problem("must be an http or https address, without a login or query"))
}

fn is_protected(url: &Url) -> bool {
    url.scheme() == "https" || is_loopback(url)
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        other => other == Some(Host::Domain("localhost")),
    }
}

fn grant(table: &Entry<'_>) -> Result<(String, Grant), Problem> {
    let section = table.section(GRANT_KEYS)?;
    let whom = match (section.get("group"), section.get("person")) {
        (None, Some(whom)) if !whom.string()?.contains('@') => {
            return Err(whom.problem(super::approval::PERSON_WITHOUT_AT));
        }
        (Some(whom), None) | (None, Some(whom)) => {
            format!("{}:{}", whom.key, whom.non_empty_string()?)
        }
        _ => return Err(table.problem("needs either a `group` or a `person`")),
    };
    let scope = |list: &Entry<'_>| {
        Scope::of(list.each(|it| it.string().map(Into::into))?)
            .map_err(|error| list.problem(format!("cannot be used: {error}")))
    };
    let role =
        section.read("role", Entry::choice)?.ok_or_else(|| table.problem("needs a `role`"))?;
    if role == super::Role::Reporter {
        return Err(table.problem("cannot give the role `reporter`, which is for tokens"));
    }
    Ok((whom, Grant { role, stacks: section.read("stacks", scope)?.unwrap_or(Scope::ALL) }))
}
