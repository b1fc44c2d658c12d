//! Choosing one provider's version, and finding a package of it.

use std::collections::BTreeSet;
use std::path::Path;

use semver::Version;

use super::cache::Installed;
use super::lock::Lock;
use super::methods::{Installation, Location};
use super::mirror::{self, Package};
use super::registry::Registry;
use super::{Event, Installer, Offer, hash, network_mirror};
use crate::discovery::Services;
use crate::lang::Diagnostic;
use crate::module::VersionConstraint;
use crate::module::addr::ProviderSource;
use crate::provider::Binary;

pub struct Search<'a> {
    pub installer: &'a Installer,
    pub services: &'a Services,
    pub installation: &'a Installation,
    pub source: &'a ProviderSource,
}

/// Which packages will do.
struct Wanted<'a> {
    /// The address that mirrors and registries are asked for.
    origin: &'a ProviderSource,
    version: &'a Version,
    /// With none, any package will do.
    hashes: &'a [String],
}

enum Found {
    Fitting(Installed),
    /// It has none of the wanted hashes.
    Other(Installed),
    Nothing,
}

impl Search<'_> {
    pub fn locked(
        &self,
        lock: &Lock,
        constraint: Option<&VersionConstraint>,
    ) -> Result<Binary, Diagnostic> {
        let Lock { source: locked, version, span, .. } = lock;
        if let Some(constraint) = constraint.filter(|constraint| !constraint.allows(version)) {
            let summary = format!(
                "the lock file pins {locked} to {version}, but the configuration needs {constraint}"
            );
            let advice = "update the lock file with `tofu init -upgrade`, or change the constraint";
            return Err(Diagnostic::error(summary).at(span).detail(advice));
        }
        self.refuse_override()?;
        let origin = self.source;
        let wanted = Wanted { origin, version, hashes: lock.hashes_for(origin) };
        let found = match locked == origin {
            true => self.at_hand(&wanted)?.or_else(|| self.downloaded(&wanted))?,
            false => self.locked_by_terraform(lock, &wanted)?,
        };
        match found {
            Found::Fitting(installed) => mirror::binary(&installed.folder, origin, version),
            Found::Other(installed) => Err(lock.mismatch(&installed)),
            Found::Nothing => Err(self.missing(origin, format!("locked at {version}"), None)?),
        }
    }

    /// A mirror may have the very package that was locked, under Terraform's address. Otherwise
    /// that version comes from our own registry.
    fn locked_by_terraform(&self, lock: &Lock, ours: &Wanted) -> Result<Found, Diagnostic> {
        let theirs = Wanted { origin: &lock.source, version: &lock.version, hashes: &lock.hashes };
        let at_hand = self.at_hand(&theirs)?.or_else(|| self.at_hand(ours))?;
        if !matches!(at_hand, Found::Nothing) {
            return Ok(at_hand);
        }
        // A mirror may answer with an error for a registry that it does not serve.
        let mirrored = self.downloaded(&theirs);
        if let Ok(Found::Fitting(_) | Found::Other(_)) = mirrored {
            return mirrored;
        }
        let found = self.downloaded(ours)?.or_else(|| mirrored)?;
        if matches!(found, Found::Fitting(_)) && ours.hashes != theirs.hashes {
            self.installer.warn(
                self.source,
                "the lock file's hashes are of Terraform's build, so only its version is kept; \
                 `tofu init` locks OpenTofu's build",
            );
        }
        Ok(found)
    }

    pub fn unlocked(
        &self,
        constraint: &VersionConstraint,
        remembered: Option<&Version>,
    ) -> Result<Binary, Diagnostic> {
        self.refuse_override()?;
        let origin = self.source;
        let remembered = remembered.filter(|version| constraint.allows(version));
        let known = remembered.or(constraint.exact());
        if let Some(version) = known
            && let Found::Fitting(at_hand) =
                self.at_hand(&Wanted { origin, version, hashes: &[] })?
        {
            return mirror::binary(&at_hand.folder, origin, version);
        }
        let versions = self.versions(origin)?;
        let newest = versions.iter().rfind(|version| constraint.allows(version));
        if let Some(version) = remembered.or(newest) {
            let wanted = Wanted { origin, version, hashes: &[] };
            let found = self.at_hand(&wanted)?.or_else(|| self.downloaded(&wanted))?;
            if let Found::Fitting(installed) = found {
                return mirror::binary(&installed.folder, origin, version);
            }
        }
        let wanted = match (remembered, newest) {
            (Some(version), _) => format!("kept at {version} until it is upgraded"),
            (None, Some(version)) => version.to_string(),
            (None, None) => constraint.to_string(),
        };
        Err(self.missing(origin, wanted, Some(versions))?)
    }

    fn refuse_override(&self) -> Result<(), Diagnostic> {
        self.installation.overrides.get(self.source).map_or(Ok(()), |span| {
            Err(Diagnostic::unsupported("`dev_overrides`").at(span).about(self.source))
        })
    }

    /// The terms of Terraform's registry allow downloads only for Terraform. So a lock file alone
    /// does not lead there: it takes a `source`, a `host` block or the `include` of `direct`.
    fn locations(&self, origin: &ProviderSource) -> Result<Vec<&Location>, Diagnostic> {
        let is_named = origin == self.source
            || self.services.config.services.contains_key(&*origin.host)
            || self.installation.names_registry_of(origin);
        let mut locations = self.installation.locations(origin)?;
        locations.retain(|location| is_named || !matches!(location, Location::Registry));
        Ok(locations)
    }

    fn registry<'a>(&'a self, source: &'a ProviderSource) -> Registry<'a> {
        Registry { installer: self.installer, services: self.services, source }
    }

    fn versions(&self, origin: &ProviderSource) -> Result<BTreeSet<Version>, Diagnostic> {
        let mut versions = BTreeSet::new();
        for location in self.locations(origin)? {
            versions.extend(match location {
                Location::Folder(folder) => mirror::packages(folder, origin)?
                    .into_iter()
                    .map(|found| found.version)
                    .collect(),
                Location::Network(url) => network_mirror::versions(self.services, url, origin)
                    .map_err(|cause| cannot_install(origin, cause))?,
                Location::Registry => self
                    .registry(origin)
                    .versions()
                    .map_err(|cause| cannot_install(origin, cause))?,
                Location::Oci(_) => Vec::new(),
            });
        }
        Ok(versions)
    }

    /// From a filesystem mirror, or else from an earlier download.
    fn at_hand(&self, wanted: &Wanted) -> Result<Found, Diagnostic> {
        let Wanted { origin, version, hashes } = *wanted;
        let (locations, cache) = (self.locations(origin)?, &self.installer.cache);
        let mut packages = Vec::new();
        for location in &locations {
            if let Location::Folder(folder) = location {
                packages.extend(mirror::packages(folder, origin)?);
            }
        }
        packages.retain(|package| package.version == *version);
        packages.sort_by_key(|package| package.packed);
        let mut found = Found::Nothing;
        for Package { path, packed, .. } in packages {
            let installed = match packed {
                true => cache.unpacked(&path, origin),
                false if hashes.is_empty() => Ok(Installed { folder: path, hashes: Vec::new() }),
                false => cache.in_place(path),
            };
            found = wanted.judge(installed.map_err(|cause| cannot_install(origin, cause))?);
            if matches!(found, Found::Fitting(_)) {
                break;
            }
        }
        let downloads =
            |location: &&Location| matches!(location, Location::Network(_) | Location::Registry);
        found.or_else(|| {
            let earlier =
                locations.iter().any(downloads).then(|| cache.find(origin, version, hashes));
            Ok(earlier.flatten().map_or(Found::Nothing, Found::Fitting))
        })
    }

    fn downloaded(&self, wanted: &Wanted) -> Result<Found, Diagnostic> {
        let Wanted { origin, version, .. } = *wanted;
        let package = format!("{origin} {version}");
        for location in self.locations(origin)? {
            let offer = match location {
                Location::Network(url) => {
                    network_mirror::offer(self.services, url, origin, version)
                        .map_err(|cause| cannot_install(&package, cause))?
                }
                Location::Registry => (self.registry(origin).offer(version))
                    .map_err(|cause| cannot_install(&package, cause))?,
                Location::Folder(_) | Location::Oci(_) => None,
            };
            let Some(Offer { url, hashes }) = offer else { continue };
            let download = |file: &Path| {
                let (package, tell) = (package.as_str(), &self.installer.observer);
                let progress =
                    &mut |bytes, total| tell(Event::Downloading { package, bytes, total });
                // As the protocols have it, a package is fetched without credentials.
                let result = self.services.client.download(&url, None, file, progress);
                tell(Event::DownloadEnded { package, succeeded: result.is_ok() });
                result
            };
            let installed = self.installer.cache.add(origin, version, &hashes, download);
            return Ok(wanted.judge(installed.map_err(|cause| cannot_install(&package, cause))?));
        }
        Ok(Found::Nothing)
    }

    fn missing(
        &self,
        origin: &ProviderSource,
        wanted: String,
        versions: Option<BTreeSet<Version>>,
    ) -> Result<Diagnostic, Diagnostic> {
        /// A registry can have hundreds.
        const MAX_LISTED: usize = 10;
        let versions = versions.map_or_else(|| self.versions(origin), Ok)?;
        let newest = versions.iter().skip(versions.len().saturating_sub(MAX_LISTED));
        let locations = self.locations(origin)?;
        let searched = format!(
            "newest versions found: {}; searched: {}",
            listed(newest.map(ToString::to_string).collect()),
            listed(locations.iter().filter_map(|location| location.name(origin)).collect()),
        );
        let summary = format!(
            "found no package of the provider {origin} ({wanted}) for {}",
            mirror::platform()
        );
        Ok(match locations.iter().find(|location| matches!(location, Location::Oci(_))) {
            Some(Location::Oci(span)) => {
                let error = Diagnostic::unsupported("installing providers by `oci_mirror`");
                error.at(span).detail(format!("{summary}; {searched}"))
            }
            _ => Diagnostic::error(summary).detail(searched),
        })
    }
}

impl Wanted<'_> {
    fn judge(&self, installed: Installed) -> Found {
        if hash::fits(&installed.hashes, self.hashes) {
            Found::Fitting(installed)
        } else {
            Found::Other(installed)
        }
    }
}

impl Found {
    fn or_else(self, next: impl FnOnce() -> Result<Self, Diagnostic>) -> Result<Self, Diagnostic> {
        if matches!(self, Self::Nothing) { next() } else { Ok(self) }
    }
}

fn cannot_install(package: impl std::fmt::Display, cause: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::error(format!("cannot install the provider {package}")).detail(cause)
}

fn listed(items: Vec<String>) -> String {
    if items.is_empty() { "none".into() } else { items.join(", ") }
}
