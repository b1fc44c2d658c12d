//! What a configuration is given from outside: its files and the values of its variables.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;

use crate::value::{Name, Value};

/// Where a configuration's files are.
#[derive(Clone, Debug)]
pub struct Files {
    /// The root module's folder, as an absolute path.
    pub folder: PathBuf,
    /// When set, only these absolute paths count as configuration, so that a file which a provider
    /// wrote beside them never does. In a checkout, Git says which count.
    pub only: Option<BTreeSet<PathBuf>>,
}

#[derive(Clone, Debug)]
pub struct Inputs {
    /// What `terraform.workspace` gives.
    pub workspace: String,
    /// Searched for `TF_VAR_*`, which everything else overrides.
    pub environment: BTreeMap<OsString, OsString>,
    /// Later ones win. All of them override the `.tfvars` files that load by themselves.
    pub assignments: Vec<Assignment>,
}

#[derive(Clone, Debug)]
pub enum Assignment {
    /// A `.tfvars` or `.tfvars.json` file. A relative path starts at the root module.
    File(PathBuf),
    /// Text as after `--var NAME=`: literal for a primitive type, and an expression for the others.
    Text {
        name: Name,
        text: String,
        sensitive: bool,
    },
    Value {
        name: Name,
        value: Value,
    },
}
