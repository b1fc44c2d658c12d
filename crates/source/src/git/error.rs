use std::io;
use std::path::{Path, PathBuf};

use super::url::UrlError;
use super::{RemoteUrl, Target};

/// Each message is complete in itself, and none shows the credentials of a URL.
#[derive(Debug, thiserror::Error)]
pub enum GitError {
    #[error("cannot fetch {url}: {cause}")]
    Fetch {
        url: RemoteUrl,
        cause: String,
        /// The server or the network has failed, and not the mirror.
        is_remote: bool,
    },
    #[error("{url} has no {target}")]
    NoSuchTarget { url: RemoteUrl, target: Target },
    #[error("{url} has no default branch; push a commit to it, or set `branch`")]
    NoDefaultBranch { url: RemoteUrl },
    #[error("commit {commit} is not in the mirror of {url}")]
    NoSuchCommit { url: RemoteUrl, commit: String },
    #[error("the stack's path `{path}` does not exist in commit {commit}")]
    NoSuchPath { path: PathBuf, commit: String },
    #[error(
        "`{path}` is a file or a symlink in commit {commit}, but the stack's path needs a folder there"
    )]
    NotAFolder { path: PathBuf, commit: String },
    #[error("cannot get the submodule `{path}` of commit {commit}: {cause}")]
    Submodule { path: PathBuf, commit: String, cause: Box<GitError> },
    #[error("its URL cannot be used: {0}")]
    SubmoduleUrl(UrlError),
    #[error("cannot read .gitmodules: {0}")]
    Gitmodules(String),
    #[error(
        "`{path}` is a Git submodule in commit {commit}, but was not fetched; .gitmodules must give its `path` and `url`"
    )]
    UnfetchedSubmodule { path: PathBuf, commit: String },
    #[error("commit {commit} holds the path {path:?}, which is not safe to check out")]
    UnsafePath { path: PathBuf, commit: String },
    #[error("commit {commit} holds a path longer than the limit of {bytes} bytes, in {folder:?}")]
    PathTooLong { folder: PathBuf, bytes: usize, commit: String },
    #[error(
        "commit {commit} holds more than the limit of {entries} files and folders, or {mib} MiB of their paths"
    )]
    TooManyFiles { entries: usize, mib: usize, commit: String },
    #[error("`{path}` is larger than the limit of {mib} MiB for a file in Git")]
    FileTooLarge { path: PathBuf, mib: usize },
    #[error("the commit's files are larger than the limit of {mib} MiB in all")]
    CommitTooLarge { mib: usize },
    #[error(
        "`{path}` is in Git LFS in commit {commit}, and aplomb does not fetch LFS files; commit the file itself, or move it out of the stack or module"
    )]
    Lfs { path: PathBuf, commit: String },
    #[error(
        "`{path}` has a `working-tree-encoding` in commit {commit} that aplomb cannot write; it has only UTF-8 and UTF-16"
    )]
    Encoding { path: PathBuf, commit: String },
    #[error("cannot use `{path}`: {cause}")]
    Attributes { path: PathBuf, cause: globset::Error },
    #[error("cannot use the Git mirror {path}: {}", cause.message())]
    Mirror { path: PathBuf, cause: git2::Error },
    #[error("cannot update {path}: {cause}")]
    Disk { path: PathBuf, cause: io::Error },
    #[error("cannot watch {path} for pushes: {cause}")]
    Watch { path: PathBuf, cause: String },
}

impl GitError {
    pub(super) fn disk(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Disk { path: path.to_owned(), cause }
    }

    pub(super) fn mirror(path: &Path) -> impl FnOnce(git2::Error) -> Self {
        move |cause| Self::Mirror { path: path.to_owned(), cause }
    }
}
