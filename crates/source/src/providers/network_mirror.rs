//! The provider network mirror protocol. A mirror is trusted for its certificate: it signs nothing.

use std::collections::BTreeMap;

use semver::Version;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use url::{Position, Url};

use super::{Offer, below, mirror};
use crate::discovery::{Error, Services};
use crate::module::addr::ProviderSource;

#[derive(Deserialize)]
struct Index {
    versions: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
struct Release {
    /// By platform.
    archives: BTreeMap<String, Archive>,
}

#[derive(Deserialize)]
struct Archive {
    url: String,
    hashes: Option<Vec<String>>,
}

pub fn versions(
    services: &Services,
    base: &Url,
    source: &ProviderSource,
) -> Result<Vec<Version>, Error> {
    let index = ask::<Index>(services, base, source, "index.json")?;
    let versions = index.iter().flat_map(|(_, index)| index.versions.keys());
    Ok(versions.filter_map(|version| version.parse().ok()).collect())
}

pub fn offer(
    services: &Services,
    base: &Url,
    source: &ProviderSource,
    version: &Version,
) -> Result<Option<Offer>, Error> {
    let release = ask::<Release>(services, base, source, &format!("{version}.json"))?;
    let Some((from, mut release)) = release else { return Ok(None) };
    let Some(archive) = release.archives.remove(&mirror::platform()) else { return Ok(None) };
    let url = from.join(&archive.url).map_err(|cause| Error::malformed(&from, cause))?;
    Ok(Some(Offer { url, hashes: archive.hashes.unwrap_or_default() }))
}

/// `None` if the mirror has no such file.
fn ask<T: DeserializeOwned>(
    services: &Services,
    base: &Url,
    source: &ProviderSource,
    file: &str,
) -> Result<Option<(Url, T)>, Error> {
    let url = below(base, &[&source.host, &source.namespace, &source.name, file]);
    match services.get_json(&base[Position::BeforeHost..Position::AfterPort], &url) {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
