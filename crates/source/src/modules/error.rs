use std::io;
use std::path::Path;

use crate::git::GitError;
use crate::{archive, discovery, http};

/// No message shows a login or a query.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ModuleError {
    #[error("this is not a module's source: {0}")]
    Invalid(String),
    #[error("aplomb does not support {0} yet")]
    Unsupported(String),
    #[error("only a module from a registry has a `version`")]
    NeedlessVersion,
    #[error("the registry has no such module")]
    NoSuchModule,
    #[error("no version matches {constraint}; {}", newest.as_ref().map_or("there is no release".into(), |it| format!("the newest is {it}")))]
    NoSuchVersion { constraint: String, newest: Option<semver::Version> },
    #[error("{0} does not say where the package is")]
    NoLocation(String),
    #[error("{url} points to something that cannot be installed: {cause}")]
    BadLocation { url: String, cause: Box<Self> },
    #[error("its address leads from page to page, and to no package")]
    Redirects,
    #[error("the archive's checksum is {found}, but the source asks for {expected}")]
    Checksum { expected: String, found: String },
    #[error("`{pattern}` must match one folder of the package, but matches {matches}")]
    Pattern { pattern: String, matches: usize },
    #[error("nothing records what it resolved to")]
    NotPinned,
    #[error("it was {wanted}, which the cache no longer has, and it is now {found}")]
    Changed { wanted: String, found: String },
    /// From a server, Git or the disk. It is kept as text, so that several loads can share it.
    #[error("{0}")]
    Failed(String),
}

impl ModuleError {
    pub fn disk(path: &Path) -> impl FnOnce(io::Error) -> Self + use<> {
        let path = path.to_owned();
        move |cause| Self::Failed(format!("cannot use {}: {cause}", path.display()))
    }
}

pub fn invalid(why: impl ToString) -> ModuleError {
    ModuleError::Invalid(why.to_string())
}

macro_rules! failure_from {
    ($($cause:ty),*) => {$(
        impl From<$cause> for ModuleError {
            fn from(cause: $cause) -> Self {
                Self::Failed(cause.to_string())
            }
        }
    )*};
}

failure_from!(GitError, archive::Error, discovery::Error, http::Error);
