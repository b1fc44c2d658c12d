use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum PrivateError {
    #[error(transparent)]
    Password(#[from] crate::store::data_dir::DataDirError),
    #[error(
        "found no PostgreSQL server programs that can be run; {install}, or set `database_url`"
    )]
    NotInstalled { install: &'static str },
    #[error(
        "the private database in {path} needs PostgreSQL {wanted}, but this machine has only {found}; \
         install version {wanted}, or upgrade the database with pg_upgrade"
    )]
    WrongVersion { path: PathBuf, wanted: u32, found: String },
    #[error(
        "PostgreSQL does not run as root, and {0}; run aplomb as another user, or set `database_url`"
    )]
    Root(&'static str),
    #[error("{0} is too long for a Unix socket; set a shorter `data_dir`")]
    SocketPathTooLong(PathBuf),
    #[error("the private PostgreSQL cannot use {path}: {cause}")]
    Disk { path: PathBuf, cause: io::Error },
    #[error("cannot run {program}: {cause}")]
    Spawn { program: &'static str, cause: io::Error },
    #[error("cannot start the private PostgreSQL: {what}; {path} ends with:\n{log}")]
    Failed { what: String, path: PathBuf, log: String },
    #[error("processes of an earlier private PostgreSQL still use {0}; stop them and try again")]
    StillRunning(PathBuf),
    #[error("cannot supervise the private PostgreSQL: {0}")]
    Thread(io::Error),
}

impl PrivateError {
    pub(super) fn disk(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Disk { path: path.to_owned(), cause }
    }
}
