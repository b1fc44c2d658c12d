//! The provider registry protocol, `providers.v1`.

use semver::Version;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::signature::{self, Validity};
use super::{Installer, Offer, below, mirror};
use crate::discovery::{self, Services};
use crate::module::addr::ProviderSource;
use crate::report::printable;
use crate::{http, variable};

const PLUGIN_PROTOCOLS: [&str; 2] = ["5", "6"];

/// The registry that a provider's address names.
pub struct Registry<'a> {
    pub installer: &'a Installer,
    pub services: &'a Services,
    pub source: &'a ProviderSource,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Service(#[from] discovery::Error),
    #[error(transparent)]
    Http(#[from] http::Error),
    #[error(transparent)]
    Signature(#[from] signature::Error),
    #[error("it speaks the plugin protocols {0:?}, and aplomb speaks 5 and 6")]
    Protocol(Vec<String>),
    #[error("the registry offered a package for {0:?}")]
    Platform(String),
    #[error("the registry's checksum for {0:?} is not the one in SHA256SUMS")]
    Unlisted(String),
    #[error("the registry has no key to check its signature with")]
    NoKey,
    #[error("its signature, or the key that made it, has expired")]
    Expired,
}

/// Registries written in Go give `null` for an empty list.
type List<T> = Option<Vec<T>>;

#[derive(Deserialize)]
struct Releases {
    versions: List<Release>,
    warnings: List<String>,
}

#[derive(Deserialize)]
struct Release {
    version: String,
}

#[derive(Deserialize)]
struct Download {
    protocols: List<String>,
    os: String,
    arch: String,
    filename: String,
    download_url: String,
    shasum: String,
    shasums_url: String,
    #[serde(default)]
    shasums_signature_url: String,
    signing_keys: Option<SigningKeys>,
}

#[derive(Deserialize)]
struct SigningKeys {
    gpg_public_keys: List<Key>,
}

#[derive(Deserialize)]
struct Key {
    ascii_armor: String,
}

impl Registry<'_> {
    pub fn versions(&self) -> Result<Vec<Version>, Error> {
        let Some((_, Releases { versions, warnings })) = self.ask(&["versions"])? else {
            return Ok(Vec::new());
        };
        for warning in warnings.iter().flatten() {
            self.installer.warn(self.source, format!("the registry says: {}", printable(warning)));
        }
        Ok(versions.iter().flatten().filter_map(|release| release.version.parse().ok()).collect())
    }

    /// With a checksum that the publisher has signed.
    pub fn offer(&self, version: &Version) -> Result<Option<Offer>, Error> {
        let (os, arch) = mirror::os_and_arch();
        let path = [&version.to_string(), "download", os, arch];
        let Some((base, download)) = self.ask::<Download>(&path)? else { return Ok(None) };
        let protocols = download.protocols.unwrap_or_default();
        let is_spoken = |protocol: &String| {
            protocol.split('.').next().is_some_and(|major| PLUGIN_PROTOCOLS.contains(&major))
        };
        if !protocols.is_empty() && !protocols.iter().any(is_spoken) {
            return Err(Error::Protocol(protocols));
        }
        if (&*download.os, &*download.arch) != (os, arch) {
            return Err(Error::Platform(format!("{}_{}", download.os, download.arch)));
        }

        let resolve =
            |url| base.join(url).map_err(|cause| discovery::Error::malformed(&base, cause));
        let sums = self.services.client.get(&resolve(&download.shasums_url)?, None)?.body;
        let keys = download.signing_keys.and_then(|keys| keys.gpg_public_keys).unwrap_or_default();
        self.check_signature(&sums, &resolve(&download.shasums_signature_url)?, &keys)?;
        let checksum = download.shasum.to_lowercase();
        if listed_checksum(&sums, &download.filename).as_ref() != Some(&checksum) {
            return Err(Error::Unlisted(download.filename));
        }
        Ok(Some(Offer {
            url: resolve(&download.download_url)?,
            hashes: vec![format!("zh:{checksum}")],
        }))
    }

    /// `None` if the registry has no such thing.
    fn ask<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Option<(Url, T)>, Error> {
        let ProviderSource { host, namespace, name } = self.source;
        let provider = below(&self.services.locate(host, "providers.v1")?, &[namespace, name]);
        match self.services.get_json(host, &below(&provider, path)) {
            Err(error) if error.is_not_found() => Ok(None),
            other => Ok(Some(other?)),
        }
    }

    /// OpenTofu's registry lacks the keys of many providers, and many others have expired. Both
    /// pass with a warning, unless OpenTofu's variables say otherwise.
    fn check_signature(&self, sums: &[u8], url: &Url, keys: &[Key]) -> Result<(), Error> {
        let is_set =
            |name| variable(&self.installer.environment, name).is_some_and(|value| value == "true");
        let (fault, is_fatal) = if keys.is_empty() {
            let is_excused = self.source.is_in_default_registry();
            (Error::NoKey, !is_excused || is_set("OPENTOFU_ENFORCE_GPG_VALIDATION"))
        } else {
            let signature = self.services.client.get(url, None)?.body;
            match signature::verify(sums, &signature, keys.iter().map(|key| &*key.ascii_armor))? {
                Validity::Current => return Ok(()),
                Validity::Expired => (Error::Expired, is_set("OPENTOFU_ENFORCE_GPG_EXPIRATION")),
            }
        };
        if is_fatal {
            return Err(fault);
        }
        self.installer.warn(self.source, fault);
        Ok(())
    }
}

fn listed_checksum(sums: &[u8], file: &str) -> Option<String> {
    String::from_utf8_lossy(sums).lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let checksum = words.next()?;
        (words.next()? == file).then(|| checksum.to_lowercase())
    })
}
