//! The file in which `aplomb login` keeps a secret for each daemon.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use url::Url;

use crate::lang::Diagnostic;
use crate::source::under;

type Logins = BTreeMap<String, String>;

pub fn find(daemon: &Url) -> Result<Option<String>, Diagnostic> {
    let Some(file) = file() else { return Ok(None) };
    Ok(read(&file).map_err(|error| unusable(&file, error))?.remove(daemon.as_str()))
}

/// `None` forgets it.
pub fn store(daemon: &Url, secret: Option<String>) -> Result<(), Diagnostic> {
    let file =
        file().ok_or_else(|| Diagnostic::error("neither XDG_CONFIG_HOME nor HOME is set"))?;
    let write = || {
        let mut all = read(&file)?;
        all.remove(daemon.as_str());
        all.extend(secret.map(|it| (daemon.to_string(), it)));
        let folder = file.parent().unwrap_or(Path::new("/"));
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        // Only its owner can read such a file.
        let mut draft = NamedTempFile::new_in(folder)?;
        draft.write_all(&serde_json::to_vec_pretty(&all)?)?;
        draft.persist(&file).map(drop).map_err(io::Error::from)
    };
    write().map_err(|error| unusable(&file, error))
}

fn file() -> Option<PathBuf> {
    let environment = std::env::vars_os().collect();
    let folder = under(&environment, "XDG_CONFIG_HOME", "")
        .or_else(|| under(&environment, "HOME", ".config"));
    Some(folder?.join("aplomb/logins.json"))
}

fn read(file: &Path) -> io::Result<Logins> {
    match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Logins::new()),
        bytes => Ok(serde_json::from_slice(&bytes?)?),
    }
}

fn unusable(file: &Path, error: io::Error) -> Diagnostic {
    Diagnostic::error(format!("cannot use {}: {error}", file.display()))
}
