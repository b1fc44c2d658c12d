//! The module registry protocol, and pages that say where a package is.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use semver::Version;
use serde::Deserialize;
use url::Url;

use super::address::{Address, RegistryModule, Written};
use super::error::{ModuleError, invalid};
use crate::discovery::{self, Services};
use crate::http::{self, Client, Document};

const SERVICE: &str = "modules.v1";
const LOCATION_HEADER: &str = "x-terraform-get";

#[derive(Deserialize)]
struct Versions {
    modules: Vec<Releases>,
}

#[derive(Deserialize)]
struct Releases {
    versions: Option<Vec<Release>>,
}

#[derive(Deserialize)]
struct Release {
    version: String,
}

#[derive(Default, Deserialize)]
struct Download {
    location: Option<String>,
    /// With either value, `location` is the plain URL of an archive.
    use_registry_credentials: Option<bool>,
}

/// Where a server says that a package is.
#[derive(Clone)]
pub struct Location {
    pub source: Written,
    /// The address that said so.
    told_by: String,
    pub hosted: Option<HostedPackage>,
}

/// An archive that the registry serves itself, whatever its URL looks like.
#[derive(Clone)]
pub struct HostedPackage {
    pub url: Url,
    /// The host whose token goes with the download.
    pub token_of: Option<String>,
}

pub fn versions(
    services: &Services,
    module: &RegistryModule,
) -> Result<BTreeSet<Version>, ModuleError> {
    let url = route(services, module, "versions")?;
    let (_, answer): (_, Versions) = match services.get_json(&module.host, &url) {
        Err(error) if error.is_not_found() => return Err(ModuleError::NoSuchModule),
        answer => answer?,
    };
    // Any modules after the first are its dependencies.
    let releases = answer.modules.into_iter().next().and_then(|module| module.versions);
    Ok(releases.iter().flatten().filter_map(|release| parse_version(&release.version)).collect())
}

pub fn location(
    services: &Services,
    module: &RegistryModule,
    version: &Version,
) -> Result<Location, ModuleError> {
    let url = route(services, module, &format!("{version}/download"))?;
    let answer = services.get(&module.host, &url)?;
    let download: Download = match answer.body.trim_ascii() {
        [] => Download::default(),
        body => serde_json::from_slice(body)
            .map_err(|cause| discovery::Error::malformed(&url, cause))?,
    };
    let in_body = download.location.filter(|location| !location.is_empty());
    if let (Some(text), Some(with_token)) = (&in_body, download.use_registry_credentials) {
        // The token must not travel in clear.
        let is_safe = |url: &Url| ["https", answer.url.scheme()].contains(&url.scheme());
        let package = answer.url.join(text).ok().filter(|url| !with_token || is_safe(url));
        let package = package.ok_or_else(|| {
            discovery::Error::malformed(&url, "`location` must be an https address")
        })?;
        let mut location = Location::new(&answer.url, Some(package.to_string()))?;
        location.source.subdir.clear();
        let token_of = with_token.then(|| module.host.to_string());
        return Ok(Location { hosted: Some(HostedPackage { url: package, token_of }), ..location });
    }
    let location = in_body.or_else(|| in_header(&answer));
    Location::new(&answer.url, location)
}

/// Asks a URL that is no archive.
pub fn redirection(client: &Client, page: &Url) -> Result<Location, ModuleError> {
    let mut url = page.clone();
    url.query_pairs_mut().append_pair("terraform-get", "1");
    let answer = client.get(&url, None)?;
    let location =
        in_header(&answer).or_else(|| in_meta_tag(&String::from_utf8_lossy(&answer.body)));
    Location::new(&answer.url, location)
}

/// Registries also list versions such as `v1.2.0`, `1.2` and `2024.01.5`.
pub fn parse_version(text: &str) -> Option<Version> {
    let text = text.strip_prefix('v').unwrap_or(text);
    let (numbers, suffix) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let missing = 2usize.saturating_sub(numbers.matches('.').count());
    let numbers = numbers.split('.').map(|it| Some(it.parse::<u64>().ok()?.to_string()));
    let numbers = numbers.collect::<Option<Vec<_>>>()?.join(".");
    format!("{numbers}{}{suffix}", ".0".repeat(missing)).parse().ok()
}

impl Location {
    fn new(url: &Url, text: Option<String>) -> Result<Self, ModuleError> {
        let told_by = http::shown(url);
        let text = text.ok_or_else(|| ModuleError::NoLocation(told_by.clone()))?;
        let is_relative = ["/", "./", "../"].iter().any(|start| text.starts_with(start));
        let text = if is_relative { url.join(&text).map(String::from) } else { Ok(text) };
        match text.map_err(invalid).and_then(|text| Written::split(&text)) {
            Ok(source) => Ok(Self { source, told_by, hosted: None }),
            Err(cause) => Err(ModuleError::BadLocation { url: told_by, cause: cause.into() }),
        }
    }

    pub fn address(&self) -> Result<Address, ModuleError> {
        self.source.address().map_err(|cause| ModuleError::BadLocation {
            url: self.told_by.clone(),
            cause: cause.into(),
        })
    }
}

fn route(services: &Services, module: &RegistryModule, rest: &str) -> Result<Url, ModuleError> {
    let base = services.locate(&module.host, SERVICE)?;
    base.join(&format!("{}/{rest}", module.path)).map_err(invalid)
}

fn in_header(answer: &Document) -> Option<String> {
    let location = answer.headers.get(LOCATION_HEADER)?.to_str().ok()?;
    (!location.is_empty()).then(|| location.to_owned())
}

/// The content of `<meta name="terraform-get">`.
fn in_meta_tag(page: &str) -> Option<String> {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [r"(?is)<!--.*?-->|<meta\s([^>]*)>", r#"([\w-]+)\s*=\s*("[^"]*"|'[^']*'|[^\s"']+)"#]
            .map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
    });
    let [tags, attributes] = &*PATTERNS;
    tags.captures_iter(page).find_map(|tag| {
        let tag = tag.get(1)?.as_str();
        let value = |wanted: &str| {
            let mut pairs = attributes.captures_iter(tag).map(|pair| pair.extract().1);
            let [_, value] = pairs.find(|[name, _]| name.eq_ignore_ascii_case(wanted))?;
            Some(value.trim_matches(['"', '\'']))
        };
        value("name").filter(|name| *name == "terraform-get")?;
        Some(value("content")?.replace("&amp;", "&"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_as_loosely_as_registries_write_them() {
        for (text, expected) in [
            ("2024.01.5", Some("2024.1.5")),
            ("v1.2", Some("1.2.0")),
            ("1-rc.1", Some("1.0.0-rc.1")),
            ("latest", None),
        ] {
            assert_eq!(parse_version(text).map(|it| it.to_string()).as_deref(), expected);
        }
    }

    #[test]
    fn the_meta_tag_is_found_however_it_is_written() {
        for (page, expected) in [
            (r#"<meta name="terraform-get" content="a?b=1&amp;c=2" />"#, Some("a?b=1&c=2")),
            ("<meta charset=utf-8><META\nContent='a' name=terraform-get>", Some("a")),
            (r#"<!-- <meta name="terraform-get" content="a"> -->"#, None),
            (r#"<meta name="go-import" content="a">"#, None),
        ] {
            assert_eq!(in_meta_tag(page).as_deref(), expected, "{page}");
        }
    }
}
