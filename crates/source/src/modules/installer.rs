//! One load's remote calls: choosing what each one gets, and putting that in place.

use std::collections::BTreeSet;
use std::path::Path;

use semver::Version;

use super::Modules;
use super::address::{Address, RegistryModule, Written, join_subdirs};
use super::error::ModuleError;
use super::fetch::Fetcher;
use super::listing::{Entry, Listing};
use super::mapping::Target;
use super::package::Package;
use super::pin::{Content, Pin, Pins};
use super::place::place;
use crate::lang::Diagnostic;
use crate::module::{Installed, Packages, RemoteCall};
use crate::provider::sandbox;

#[derive(Clone, Copy)]
pub enum Choice<'a> {
    /// Precisely these, with no network if the cache has them. A call without a pin is an error.
    Exact(&'a Pins),
    /// A registry version stays while its constraint allows it. All else is resolved again.
    Remembered(&'a Pins),
}

pub struct Installer<'a> {
    fetcher: Fetcher<'a>,
    choice: Choice<'a>,
    listing: Option<Listing>,
    pins: Pins,
    /// The only folder that placing a package may write to.
    confinement: Option<&'a Path>,
}

impl<'a> Installer<'a> {
    pub(super) fn new(modules: &'a Modules, choice: Choice<'a>) -> Self {
        Self {
            fetcher: Fetcher::new(modules),
            choice,
            listing: None,
            pins: Pins::new(),
            confinement: None,
        }
    }

    /// Resolves moving sources again, however lately that was done.
    pub fn afresh(mut self) -> Self {
        self.fetcher.afresh = true;
        self
    }

    /// For a root module that OpenTofu may be run in too. The versions installed there are kept,
    /// unless this is [`afresh`](Self::afresh).
    pub fn beside_opentofu(self, root: &Path) -> Self {
        Self { listing: Some(Listing::read(root)), ..self }
    }

    /// A stack's programs, or its commit, may have put links where its packages go.
    pub fn confined_to(self, folder: Option<&'a Path>) -> Self {
        Self { confinement: folder, ..self }
    }

    /// What each call resolved to.
    pub fn into_pins(self) -> Pins {
        self.pins
    }

    fn try_install(
        &mut self,
        call: &RemoteCall<'_>,
        source: &Written,
    ) -> Result<Installed, ModuleError> {
        let pin = self.resolve(call, source)?;
        let folder = self.fetcher.modules.cache.package(&pin.content.id);
        let package = Package::read(&folder).map_err(ModuleError::disk(&folder))?;
        let subdir = package.expand(&join_subdirs(&pin.content.subdir, &source.subdir)?)?;
        let unwritable = || ModuleError::disk(&call.root.join(call.folder()));
        let place = || place(&package, &pin.content.id, call);
        let changed = match self.confinement {
            Some(own) => sandbox::within(own, &[&folder], place).flatten(),
            None => place(),
        };
        let changed = changed.map_err(unwritable())?;

        let sources = &self.fetcher.modules.sources;
        if let Some(listing) = &mut self.listing {
            // OpenTofu must not take a stand-in for the real package, and no secret is written down.
            let is_listable = !source.may_hold_secret() && !sources.covers(source);
            let entry = is_listable.then(|| Entry {
                key: call.key.clone(),
                source: call.source.to_owned(),
                version: pin.version.as_ref().map(Version::to_string),
                dir: format!("{}/{subdir}", call.folder()).trim_end_matches('/').to_owned(),
            });
            if is_listable || changed {
                listing.set(&call.key, entry).map_err(unwritable())?;
            }
        }
        self.pins.insert(call.key.clone(), pin.to_string());
        Ok(Installed { subdir, files: package.files.into_keys().collect() })
    }

    fn resolve(&self, call: &RemoteCall<'_>, source: &Written) -> Result<Pin, ModuleError> {
        let module = RegistryModule::parse(&source.base);
        if module.is_none() && call.version.is_some() {
            return Err(ModuleError::NeedlessVersion);
        }
        let name =
            module.as_ref().map_or(source.to_string().replace(' ', "%20"), ToString::to_string);
        let (Choice::Exact(pins) | Choice::Remembered(pins)) = self.choice;
        let pin =
            pins.get(&call.key).and_then(|pin| Pin::parse(pin)).filter(|pin| pin.source == name);
        if let Choice::Remembered(_) = self.choice {
            let listing = self.listing.as_ref().filter(|_| !self.fetcher.afresh);
            let listed = || listing?.version(&call.key, module.as_ref()?);
            let kept = pin.and_then(|pin| pin.version).or_else(listed);
            let (version, content) = self.fetch(call, source, kept, None)?;
            return Ok(Pin { source: name, version, content });
        }
        let pin = pin.ok_or(ModuleError::NotPinned)?;
        if !self.fetcher.modules.cache.has(&pin.content.id) {
            let (_, found) = self.fetch(call, source, pin.version.clone(), Some(&pin.content))?;
            if found.id != pin.content.id {
                let (wanted, found) = (pin.content.id.to_string(), found.id.to_string());
                return Err(ModuleError::Changed { wanted, found });
            }
        }
        Ok(pin)
    }

    fn fetch(
        &self,
        call: &RemoteCall<'_>,
        source: &Written,
        kept: Option<Version>,
        wanted: Option<&Content>,
    ) -> Result<(Option<Version>, Content), ModuleError> {
        let sources = &self.fetcher.modules.sources;
        let constraint = call.version.cloned().unwrap_or_default();
        let allows = |version: &Version| constraint.allows_module(version);
        let newest = |versions: BTreeSet<Version>| {
            let best = versions.iter().rfind(|version| allows(version)).cloned();
            best.ok_or_else(|| ModuleError::NoSuchVersion {
                constraint: constraint.to_string(),
                newest: versions.into_iter().rfind(|version| version.pre.is_empty()),
            })
        };
        let kept = kept.filter(allows);

        // Where versions are mapped, they are all that there is.
        let mut mapped = sources.versions(source)?;
        let mut version = None;
        let target = if mapped.is_empty() {
            sources.target(source).unwrap_or_else(|| Target::Source(source.whole_package()))
        } else {
            let chosen = match kept.clone().filter(|kept| mapped.contains_key(kept)) {
                Some(kept) => kept,
                None => newest(mapped.keys().cloned().collect())?,
            };
            mapped.remove(version.insert(chosen)).ok_or(ModuleError::NoSuchModule)?
        };

        let (address, subdir) = target.address()?;
        let wanted = wanted.map(|content| &content.id);
        let content = match &address {
            Address::Registry(module) => {
                let chosen = match version.take().or(kept) {
                    Some(chosen) => chosen,
                    None => newest(self.fetcher.versions(module, allows)?)?,
                };
                self.fetcher.release(module, version.insert(chosen), wanted)?
            }
            address => self.fetcher.package(address, wanted, 0)?,
        };
        Ok((version, Content { subdir: join_subdirs(&content.subdir, subdir)?, ..content }))
    }
}

impl Packages for Installer<'_> {
    fn install(&mut self, call: &RemoteCall<'_>) -> Result<Installed, Diagnostic> {
        let source = Written::split(call.source).map_err(Diagnostic::error)?;
        self.try_install(call, &source).map_err(|error| match error {
            // What could not be understood cannot be cleared of secrets.
            ModuleError::Invalid(_) => Diagnostic::error(error),
            ModuleError::Unsupported(_) => Diagnostic::error(error)
                .detail("`module_sources` or --module-source can map it to a folder or a mirror"),
            error => Diagnostic::error(format!("cannot install {source}: {error}")),
        })
    }
}
