//! The built-in functions. Each family in `BUILT_IN` has a file, and the other files serve those.

mod args;
mod charset;
mod collections;
mod confinement;
mod conversion;
mod crypto;
mod csv;
mod cursor;
mod dates;
mod encoding;
mod error;
mod file_access;
mod filesystem;
mod format;
mod glob;
mod gzip;
mod json;
mod limits;
mod lists;
mod maps;
mod network;
mod numbers;
mod paths;
mod powers;
mod regex;
mod rsa;
mod sensitivity;
mod sets;
mod signature;
mod strings;
mod templates;
mod tracked_files;
mod yaml;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;

pub use args::Args;
pub use crypto::hex;
pub use error::{FunctionError, FunctionResult};
pub use file_access::FileAccess;
pub use signature::{Function, Param};
pub use tracked_files::{Relocation, TrackedFiles, Usage};

use super::{Budget, Diagnostic, Release};
use limits::{fits, parsable};

const MAY_BE_NEWER: &str =
    "the module asks for a newer release than aplomb implements, which may have this function";

static BUILT_IN: LazyLock<BTreeMap<String, Function>> = LazyLock::new(|| {
    #[rustfmt::skip]
    let families = [
        collections::functions,
        conversion::functions,
        crypto::functions,
        csv::functions,
        dates::functions,
        encoding::functions,
        filesystem::functions,
        format::functions,
        json::functions,
        lists::functions,
        maps::functions,
        network::functions,
        numbers::functions,
        paths::functions,
        regex::functions,
        sensitivity::functions,
        sets::functions,
        strings::functions,
        templates::functions,
        yaml::functions,
    ];
    families
        .iter()
        .flat_map(|family| family())
        .map(|function| (function.name.clone(), function))
        .collect()
});

/// What functions may know of the world.
#[derive(Clone, Default)]
pub struct Environment {
    /// The root module's folder, which relative paths start from.
    pub folder: PathBuf,
    pub file_access: Arc<FileAccess>,
    pub budget: Arc<Budget>,
    /// What `plantimestamp()` gives. It is unknown outside a plan and its apply.
    pub plan_time: Option<Timestamp>,
    /// Only during an apply do `timestamp()`, `uuid()` and `bcrypt()` have a value.
    pub applying: bool,
    /// `bcrypt()` is slow by design, so it gives a stand-in where only its being known matters.
    pub skips_hashing: bool,
    /// The module asks for a newer release than aplomb implements. A call that fails here may work
    /// there, so `try` and `can` must not hide an unknown function or a newer use of a known one.
    pub expects_newer: bool,
    /// Providers' functions by their whole name, such as `provider::aws::arn_parse`.
    pub provided: Arc<BTreeMap<String, Function>>,
}

impl Environment {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, ..Self::default() }
    }

    pub fn function(&self, name: &str) -> Result<&Function, Diagnostic> {
        let plain = name.strip_prefix("core::").unwrap_or(name);
        BUILT_IN.get(plain).or(self.provided.get(name)).ok_or_else(|| {
            let error = match Release::of_function(plain) {
                Some(release) => release.refuse(format_args!("the function `{name}`")),
                None => Diagnostic::error(format!("there is no function named `{name}`"))
                    .detail(if self.expects_newer { MAY_BE_NEWER } else { "" })
                    .suggest(plain, BUILT_IN.keys().chain(self.provided.keys())),
            };
            Diagnostic { is_limit: self.expects_newer, ..error }
        })
    }
}
