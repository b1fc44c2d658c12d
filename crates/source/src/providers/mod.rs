//! Installs the program of each provider that a configuration or its state needs.

mod cache;
mod hash;
mod lock;
mod methods;
mod mirror;
mod network_mirror;
mod pattern;
#[cfg(test)]
mod plugin_tests;
mod registry;
mod search;
mod signature;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use semver::Version;
use url::Url;

pub use lock::LOCK_FILE;
pub use mirror::add_to_mirror;

use super::Environment;
use super::discovery::Services;
use crate::lang::{Diagnostic, Diagnostics};
use crate::module::VersionConstraint;
use crate::module::addr::ProviderSource;
use crate::provider::{Binary, SchemaCache};
use crate::state::State;
use cache::Cache;
use methods::Installation;
use search::Search;

/// Any number of them, in any number of processes, may share a cache.
pub struct Installer {
    cache: Cache,
    schemas: Arc<SchemaCache>,
    environment: Environment,
    observer: Box<dyn Fn(Event) + Send + Sync>,
}

pub struct Needs<'a> {
    pub required: &'a BTreeMap<ProviderSource, VersionConstraint>,
    /// Its objects need their providers too, in any version.
    pub state: &'a State,
    /// It may have a mirror of its own.
    pub root_folder: &'a Path,
    /// It need not exist. Wins over `remembered`.
    pub lock_file: Option<&'a Path>,
    /// Each is used for as long as `required` allows it.
    pub remembered: &'a BTreeMap<ProviderSource, Version>,
}

pub enum Event<'a> {
    Downloading { package: &'a str, bytes: u64, total: Option<u64> },
    DownloadEnded { package: &'a str, succeeded: bool },
    Warning(Diagnostic),
}

/// Where a server says that a package is.
struct Offer {
    url: Url,
    /// The package must have one of these, unless there are none.
    hashes: Vec<String>,
}

impl Installer {
    /// Without a `cache`, only unpacked mirrors serve. `environment` is this process's own, and
    /// leads to OpenTofu's CLI configuration. Events go to the log.
    pub fn new(cache: Option<PathBuf>, environment: Environment) -> Self {
        let schemas = Arc::new(SchemaCache::new(cache.as_ref().map(|it| it.join("schemas"))));
        Self { cache: Cache::new(cache), schemas, environment, observer: Box::new(log) }
    }

    /// Removes the packages that nothing has used for `age`, and counts them.
    pub fn prune(&self, age: std::time::Duration) -> std::io::Result<usize> {
        self.cache.prune(age)
    }

    /// Of the providers that it installs, in the same cache.
    pub fn schemas(&self) -> Arc<SchemaCache> {
        self.schemas.clone()
    }

    pub fn on_event(self, observer: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { observer: Box::new(observer), ..self }
    }

    /// Blocks, for minutes if it has to download. A version that is locked, remembered or the only
    /// one allowed needs no network once it is in the cache.
    pub fn install(&self, needs: &Needs) -> Result<BTreeMap<ProviderSource, Binary>, Diagnostics> {
        let any = VersionConstraint::default();
        let stored = needs.state.providers(needs.required);
        let stored = stored.iter().map(|source| (source, &any));
        let needed: BTreeMap<_, _> =
            stored.chain(needs.required).filter(|(source, _)| !source.is_built_in()).collect();
        if needed.is_empty() {
            return Ok(BTreeMap::new());
        }
        let locks = needs.lock_file.map(lock::read).transpose()?.unwrap_or_default();
        let services = Services::new(&self.environment)?;
        let installation =
            Installation::new(&services.config, &self.environment, needs.root_folder)?;
        let mut diagnostics = Diagnostics::default();
        let found = needed.into_iter().filter_map(|(source, constraint)| {
            let (services, installation) = (&services, &installation);
            let search = Search { installer: self, services, installation, source };
            let found = match locks.entry_for(source) {
                // Only a constraint of the configuration can rule out a locked pre-release.
                Some(lock) => search.locked(lock, needs.required.get(source)),
                None => search.unlocked(constraint, needs.remembered.get(source)),
            };
            Some((source.clone(), diagnostics.keep(found)?))
        });
        let found = found.collect();
        diagnostics.or(found)
    }

    fn warn(&self, source: &ProviderSource, text: impl ToString) {
        (self.observer)(Event::Warning(Diagnostic::warning(text).about(source)));
    }
}

fn log(event: Event) {
    match event {
        Event::Downloading { package, bytes: 0, .. } => tracing::info!("downloading {package}"),
        Event::Downloading { .. } | Event::DownloadEnded { .. } => {}
        Event::Warning(warning) => tracing::warn!("{warning}"),
    }
}

/// `base` with more folders, and a file, in its path.
fn below(base: &Url, segments: &[&str]) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}
