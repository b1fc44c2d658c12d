//! A checkout that is filled as it is used, and that may stand in for one at another path.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub trait TrackedFiles: Send + Sync {
    /// Puts on disk what Git tracks at these absolute paths. The error is a sentence for people.
    fn provide(&self, paths: Vec<PathBuf>, usage: Usage) -> Result<(), String>;

    fn is_tracked(&self, path: &Path) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Usage {
    /// It is a module's folder.
    Module,
    /// A function reads it, or asks what it is.
    Entry,
    /// A function lists it.
    Names,
    /// It is a text that a provider is given, and may be no path at all.
    Argument,
}

/// A preview's files are in `actual`, while its values must be as if they were in `shown`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Relocation {
    pub shown: PathBuf,
    pub actual: PathBuf,
}

impl Relocation {
    pub fn to_actual(&self, path: &Path) -> Option<PathBuf> {
        moved(path, &self.shown, &self.actual)
    }

    pub fn to_shown(&self, path: &Path) -> Option<PathBuf> {
        moved(path, &self.actual, &self.shown)
    }
}

/// The rest stays as it is written, with any final slash.
fn moved(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    let rest = path.to_str()?.strip_prefix(from.to_str()?)?;
    (rest.is_empty() || rest.starts_with('/')).then(|| format!("{}{rest}", to.display()).into())
}
