//! Addresses, and files to a checked module tree.

pub mod addr;
mod inputs;
mod version;

use std::collections::BTreeMap;

pub use inputs::{Assignment, Files, Inputs};
pub use version::VersionConstraint;

use crate::lang::{Diagnostic, Diagnostics};
use crate::value::Fields;
use addr::ProviderSource;

/// The OpenTofu release whose behaviour this engine has.
pub const LANGUAGE_VERSION: semver::Version = semver::Version::new(1, 11, 5);

/// A module tree with the values of its root variables.
pub struct Configuration {
    /// The root variables that were given a value, before conversion. Secrets are marked.
    pub variables: Fields,
}

impl Configuration {
    /// Reads files, so it blocks.
    pub fn load(_files: &Files, _inputs: &Inputs) -> Result<Self, Diagnostics> {
        Err(Diagnostic::unsupported("loading").into())
    }

    /// The providers that any module uses, the built-in one aside.
    pub fn providers(&self) -> BTreeMap<ProviderSource, VersionConstraint> {
        BTreeMap::new()
    }
}
