//! Where code comes from: Git repositories and their hosts, modules, and provider packages.
//!
//! It is a part of the `aplomb` binary, and promises no stable interface.

pub mod archive;
pub mod backends;
mod backoff;
pub mod cli_config;
pub mod discovery;
pub mod disk;
pub mod git;
mod hcl1;
pub mod hosts;
pub mod http;
pub mod jwt;
pub mod modules;
pub mod providers;
mod proxy;
mod prune;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{self, Path, PathBuf};

use aplomb_engine::{provider, report};
use aplomb_lang::{lang, module, state, value};
pub use backoff::Backoff;

/// The variables of this process.
pub type Environment = BTreeMap<OsString, OsString>;

/// Whether it is one of aplomb's own, which no child inherits.
pub fn is_own_variable(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b"APLOMB_")
}

/// An empty variable counts as unset.
fn variable<'a>(environment: &'a Environment, name: &str) -> Option<&'a OsString> {
    environment.get(OsStr::new(name)).filter(|value| !value.is_empty())
}

/// A path below the folder that a variable names.
pub fn under(environment: &Environment, name: &str, relative: &str) -> Option<PathBuf> {
    path::absolute(Path::new(variable(environment, name)?).join(relative)).ok()
}
