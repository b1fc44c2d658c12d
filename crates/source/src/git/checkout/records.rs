//! The stored form of a list of paths: for each one a text, a tab, the path and a NUL.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::git::tree::is_safe_name;

pub fn encode<'a>(all: impl Iterator<Item = (&'a PathBuf, impl AsRef<str>)>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (path, text) in all {
        bytes
            .extend([text.as_ref().as_bytes(), b"\t", path.as_os_str().as_bytes(), b"\0"].concat());
    }
    bytes
}

/// These paths get written, so a damaged one is dropped. An empty path is the top.
pub fn decode(bytes: &[u8]) -> impl Iterator<Item = (PathBuf, &str)> {
    bytes.split(|&byte| byte == 0).filter_map(|record| {
        let mut fields = record.splitn(2, |&byte| byte == b'\t');
        let (text, path) = (str::from_utf8(fields.next()?).ok()?, fields.next()?);
        (path.is_empty() || path.split(|&byte| byte == b'/').all(is_kept_name))
            .then(|| (OsStr::from_bytes(path).into(), text))
    })
}

/// A file that is missing counts as empty.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        other => other,
    }
}

/// An apply may have cloned a repository.
fn is_kept_name(name: &[u8]) -> bool {
    is_safe_name(name) || name.eq_ignore_ascii_case(b".git")
}
