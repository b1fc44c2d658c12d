//! Modules from registries, Git and archives. `docs/modules.md` describes what a user sees.
//!
//! A package is downloaded into one cache, named by its content, and copied from there to each call's
//! folder. Everything here blocks.

mod address;
mod cache;
mod checksum;
mod error;
mod fetch;
mod installer;
mod listing;
mod mapping;
mod memo;
mod package;
mod pin;
mod place;
mod registry;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::PathBuf;

pub use fetch::SHORT_LIFETIME;
pub use installer::{Choice, Installer};
pub use mapping::ModuleSources;
pub use pin::{Pins, may_move, version_of_pin};
pub(crate) use place::placed_files;
use semver::Version;

use super::Environment;
use super::git::{Access, RemoteUrl};
use cache::Cache;
use memo::Memo;
use pin::ContentId;
use registry::Location;

type GitAccess = dyn Fn(&RemoteUrl) -> Result<Access, String> + Send + Sync;

/// One for the whole process, so that all stacks share each answer from a server.
pub struct Modules {
    cache: Cache,
    sources: ModuleSources,
    environment: Environment,
    git_access: Box<GitAccess>,
    versions: Memo<BTreeSet<Version>>,
    locations: Memo<Location>,
    contents: Memo<ContentId>,
}

impl Modules {
    /// Touches nothing. `environment` gives proxies, the CLI configuration and registry tokens.
    pub fn new(cache: PathBuf, sources: ModuleSources, environment: Environment) -> Self {
        Self {
            cache: Cache(cache),
            sources,
            environment,
            git_access: Box::new(|_| Ok(Access::default())),
            versions: Memo::default(),
            locations: Memo::default(),
            contents: Memo::default(),
        }
    }

    /// Removes the downloads that nothing has used for `age`, and counts them.
    pub fn prune(&self, age: std::time::Duration) -> std::io::Result<usize> {
        self.cache.prune(age)
    }

    /// `look_up` gives the credentials for a Git module's repository.
    pub fn with_git_access(
        self,
        look_up: impl Fn(&RemoteUrl) -> Result<Access, String> + Send + Sync + 'static,
    ) -> Self {
        Self { git_access: Box::new(look_up), ..self }
    }

    /// For one load.
    pub fn installer<'a>(&'a self, choice: Choice<'a>) -> Installer<'a> {
        Installer::new(self, choice)
    }
}
