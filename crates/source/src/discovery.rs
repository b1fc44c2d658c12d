//! Finding a host's registry services, and asking them with that host's credentials.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use url::Url;

use super::Environment;
use super::cli_config::{CliConfig, canonical_host};
use super::http::{self, Client, Document};
use crate::lang::Diagnostics;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not a host name")]
    Host(String),
    #[error("{host} does not offer the service {service}")]
    NotOffered { host: String, service: &'static str },
    #[error("{0}")]
    Http(#[from] http::Error),
    #[error("{cause}; {advice}")]
    Denied { cause: http::Error, advice: String },
    #[error("the answer of {url} does not follow the protocol: {cause}")]
    Malformed { url: String, cause: String },
}

impl Error {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Http(error) if error.status() == Some(404))
    }

    pub fn malformed(url: &Url, cause: impl ToString) -> Self {
        Self::Malformed { url: http::shown(url), cause: cause.to_string() }
    }
}

/// Asks each host once what it offers. Every call blocks.
pub struct Services {
    pub config: CliConfig,
    /// For what must be fetched without credentials, such as packages.
    pub client: Client,
    /// By host: the address of the discovery document, and its services.
    discovered: Mutex<BTreeMap<String, (Url, Offered)>>,
}

type Offered = BTreeMap<String, serde_json::Value>;

impl Services {
    /// Reads the CLI configuration.
    pub fn new(environment: &Environment) -> Result<Self, Diagnostics> {
        let config = CliConfig::load(environment)?;
        Ok(Self { config, client: Client::new(environment), discovered: Mutex::default() })
    }

    /// The base address of a service such as `modules.v1`. It ends in a slash.
    pub fn locate(&self, host: &str, service: &'static str) -> Result<Url, Error> {
        let invalid = || Error::Host(host.to_owned());
        let host = canonical_host(host).ok_or_else(invalid)?;
        let well_known = format!("https://{host}/.well-known/terraform.json");
        let well_known = Url::parse(&well_known).map_err(|_| invalid())?;
        let (base, address) = match self.config.services.get(&host) {
            Some(services) => (well_known, services.get(service).cloned()),
            None => {
                let (base, offered) = self.discover(&host, well_known)?;
                (base, offered.get(service).and_then(|url| url.as_str()).map(str::to_owned))
            }
        };
        let address = address.ok_or(Error::NotOffered { host, service })?;
        base.join(&address).map(as_folder).map_err(|cause| Error::malformed(&base, cause))
    }

    fn discover(&self, host: &str, url: Url) -> Result<(Url, Offered), Error> {
        let discovered = || self.discovered.lock();
        if let Some(known) = discovered().get(host) {
            return Ok(known.clone());
        }
        let found = match self.get_json(host, &url) {
            Err(error) if error.is_not_found() => (url, Offered::new()),
            other => other?,
        };
        discovered().insert(host.to_owned(), found.clone());
        Ok(found)
    }

    pub fn token(&self, host: &str) -> Option<&str> {
        self.config.tokens.get(&canonical_host(host)?).map(String::as_str)
    }

    /// With the token of `host`, whose service `url` belongs to.
    pub fn get(&self, host: &str, url: &Url) -> Result<Document, Error> {
        let token = self.token(host);
        self.client.get(url, token).map_err(|cause| {
            let advice = match token {
                _ if !matches!(cause.status(), Some(401 | 403)) => return cause.into(),
                Some(_) => format!("check the token for {host}"),
                None if self.config.has_credentials_helper => format!(
                    "aplomb does not support `credentials_helper`: give a token for {host} in a \
                     `credentials` block or a TF_TOKEN_ variable"
                ),
                None => {
                    format!(
                        "give a token for {host} in a `credentials` block or a TF_TOKEN_ variable"
                    )
                }
            };
            Error::Denied { cause, advice }
        })
    }

    /// Also gives the address that answered, which relative ones in the answer start from.
    pub fn get_json<T: DeserializeOwned>(&self, host: &str, url: &Url) -> Result<(Url, T), Error> {
        let Document { url, body, .. } = self.get(host, url)?;
        let content =
            serde_json::from_slice(&body).map_err(|cause| Error::malformed(&url, cause))?;
        Ok((url, content))
    }
}

/// With a slash at the end of its path, so that joining adds to it.
pub fn as_folder(mut url: Url) -> Url {
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().push("");
    }
    url
}
