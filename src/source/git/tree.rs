//! The files of a commit, checked before any of them is written.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use git2::{Commit, FileMode, ObjectType, Oid, Repository};

use super::GitError;

/// A few trees that repeat each other can describe billions of paths.
const MAX_ENTRIES: usize = 1_000_000;
const MAX_LISTING_MIB: usize = 256;
const MAX_PATH_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TrackedFile {
    pub blob: Oid,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Executable,
    Symlink,
}

/// Lists every file of the commit, and makes sure that `stack_path` is a folder free of submodules.
pub fn list_files(
    repository: &Repository,
    commit: &Commit<'_>,
    stack_path: &Path,
) -> Result<BTreeMap<PathBuf, TrackedFile>, GitError> {
    let mut folders = vec![(PathBuf::new(), commit.tree_id())];
    let commit = commit.id().to_string();
    let mut files = BTreeMap::new();
    let mut found_stack = false;
    let (mut entries, mut listing_bytes) = (0, 0);

    while let Some((folder, tree)) = folders.pop() {
        found_stack |= folder == stack_path;
        for entry in &repository.find_tree(tree).map_err(GitError::mirror(repository.path()))? {
            let path = folder.join(OsStr::from_bytes(entry.name_bytes()));
            entries += 1;
            listing_bytes += path.as_os_str().len();
            if entries > MAX_ENTRIES || listing_bytes > MAX_LISTING_MIB << 20 {
                return Err(GitError::TooManyFiles {
                    entries: MAX_ENTRIES,
                    mib: MAX_LISTING_MIB,
                    commit,
                });
            }
            if !is_safe_name(entry.name_bytes()) || path.as_os_str().len() > MAX_PATH_BYTES {
                return Err(GitError::UnsafePath { path, commit });
            }
            let leads_to_stack = stack_path.starts_with(&path);
            match entry.kind() {
                Some(ObjectType::Tree) => folders.push((path, entry.id())),
                Some(ObjectType::Commit) if leads_to_stack || path.starts_with(stack_path) => {
                    return Err(GitError::Submodule { path, commit });
                }
                Some(ObjectType::Commit) => {}
                _ if leads_to_stack => return Err(GitError::NotAFolder { path, commit }),
                _ => {
                    files.insert(
                        path,
                        TrackedFile { blob: entry.id(), kind: kind_of(entry.filemode()) },
                    );
                }
            }
        }
    }
    if found_stack {
        Ok(files)
    } else {
        Err(GitError::NoSuchPath { path: stack_path.to_owned(), commit })
    }
}

pub fn is_safe_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..")
        && !name.contains(&b'/')
        && !name.eq_ignore_ascii_case(b".git")
}

fn kind_of(mode: i32) -> Kind {
    if mode == i32::from(FileMode::Link) {
        Kind::Symlink
    } else if mode == i32::from(FileMode::BlobExecutable) {
        Kind::Executable
    } else {
        Kind::Plain
    }
}
