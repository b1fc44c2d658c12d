//! Finds the edit to a configuration that makes it ask for what an object has become.
//!
//! `trace` follows an attribute back to every place that might decide it. `search` tries those in
//! turn, by evaluating the edited configuration, and takes the first that changes nothing else.

mod blocks;
mod calls;
mod candidate;
mod collections;
mod evaluation;
mod search;
#[cfg(test)]
mod tests;
mod trace;
mod values;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::search::{find_patch, reached_by};
pub use self::values::{is_blank, satisfies};
use crate::lang::{Diagnostics, Source};
use crate::module::Configuration;
use crate::module::addr::InstanceAddr;
use crate::value::{Path, Value};

/// One place in an object, with what the configuration makes of it and what it is to be.
#[derive(Clone)]
pub struct Goal {
    pub path: Path,
    pub old: Value,
    pub new: Value,
}

pub type Goals = BTreeMap<InstanceAddr, Vec<Goal>>;

/// By path from the top of the repository.
pub type Patch = BTreeMap<PathBuf, EditedFile>;

#[derive(Clone, Serialize, Deserialize)]
pub struct EditedFile {
    pub old: String,
    pub new: String,
}

/// The files of a configuration.
pub trait Sources: Sync {
    fn load(&self, patch: &Patch) -> Result<Configuration, Diagnostics>;

    /// `None` for a file that the repository does not have.
    fn path_of(&self, source: &Source) -> Option<PathBuf>;
}

/// Why a change cannot be kept. A place is a file and a line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Obstacle {
    #[error("its literal at {place} also decides {}", others.join(", "))]
    Shared { place: String, others: Vec<String> },
    #[error("its literal at {0} also decides something in another stack")]
    SharedWithStack(String),
    #[error("it comes from `var.{0}`, which the daemon's settings or environment give")]
    Setting(String),
    #[error("it is decided at {0}, in a remote module, and no input of that module reaches it")]
    RemoteModule(String),
    #[error("it is computed at {0}")]
    Computed(String),
    #[error("it would have to be added to or removed from {0}, which is in JSON")]
    Json(String),
    #[error(
        "the configuration at {0} does not come out with that value, whichever literal is changed"
    )]
    Unreachable(String),
    #[error("only the provider sets it")]
    NoArgument,
    #[error("its value is a secret or looks like one, and none is written into Git")]
    Secret,
    #[error("it was deleted; remove it from the configuration by hand")]
    Deleted,
    #[error("the newest commit does not declare it")]
    NotDeclared,
    #[error("the configuration has that value already")]
    NothingToChange,
    #[error("its record does not fit the provider's schema")]
    Unreadable,
    #[error("the patch was not proven: {0}")]
    Unproven(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Refusal {
    pub address: InstanceAddr,
    pub attribute: Option<String>,
    pub obstacle: Obstacle,
}
