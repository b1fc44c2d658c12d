//! The files of a commit, checked before any of them is written.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use git2::{Commit, FileMode, ObjectType, Oid, Repository, TreeEntry};

use super::convert::Conversion;
use super::{GitError, submodules};

/// A few trees that repeat each other can describe billions of paths.
const MAX_ENTRIES: usize = 1_000_000;
const MAX_LISTING_MIB: usize = 256;
const MAX_PATH_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TrackedFile {
    pub blob: Oid,
    pub kind: Kind,
    pub conversion: Conversion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Executable,
    Symlink,
}

/// A submodule, as the tree of its owner pins it. Paths start at the outermost repository.
pub struct Link<'a> {
    pub path: &'a Path,
    pub commit: Oid,
    pub owner_path: &'a Path,
    pub owner_tree: Oid,
}

/// Lists every file of the commit and of its submodules, and makes sure that `stack_path` is a
/// whole folder.
pub fn list_files(
    repository: &Repository,
    commit: &Commit<'_>,
    stack_path: &Path,
) -> Result<BTreeMap<PathBuf, TrackedFile>, GitError> {
    Ok(list_with_submodules(repository, commit, stack_path)?.0)
}

/// As [`list_files`], with the paths of the submodules.
pub fn list_with_submodules(
    repository: &Repository,
    commit: &Commit<'_>,
    stack_path: &Path,
) -> Result<(BTreeMap<PathBuf, TrackedFile>, BTreeSet<PathBuf>), GitError> {
    let mut links = BTreeSet::new();
    let id = || commit.id().to_string();
    let mut files = BTreeMap::new();
    let mut found_stack = stack_path.as_os_str().is_empty();
    let visit = |path: &Path, entry: &TreeEntry<'_>| {
        if entry.kind() == Some(ObjectType::Tree) || entry.kind() == Some(ObjectType::Commit) {
            found_stack |= path == stack_path;
        } else if stack_path.starts_with(path) {
            return Err(GitError::NotAFolder { path: path.to_owned(), commit: id() });
        } else {
            let file = TrackedFile {
                blob: entry.id(),
                kind: kind_of(entry.filemode()),
                conversion: Conversion::None,
            };
            files.insert(path.to_owned(), file);
        }
        Ok(())
    };
    let enter = |link: &Link<'_>| {
        links.insert(link.path.to_owned());
        let holds_stack = stack_path.starts_with(link.path);
        let is_left_out = submodules::declaration(repository, link)?.is_left_out;
        match repository.find_commit(link.commit) {
            Ok(pinned) if !is_left_out => Ok(Some(pinned.tree_id())),
            _ if holds_stack || (link.path.starts_with(stack_path) && !is_left_out) => {
                Err(GitError::UnfetchedSubmodule { path: link.path.to_owned(), commit: id() })
            }
            _ => Ok(None),
        }
    };
    walk(repository, commit, visit, enter)?;
    if found_stack {
        Ok((files, links))
    } else {
        Err(GitError::NoSuchPath { path: stack_path.to_owned(), commit: id() })
    }
}

/// Visits every entry. For a submodule, `enter` gives the tree to go on with, if any.
pub fn walk(
    repository: &Repository,
    commit: &Commit<'_>,
    mut visit: impl FnMut(&Path, &TreeEntry<'_>) -> Result<(), GitError>,
    mut enter: impl FnMut(&Link<'_>) -> Result<Option<Oid>, GitError>,
) -> Result<(), GitError> {
    let top = |path: PathBuf, tree: Oid| (path.clone(), tree, Rc::new((path, tree)));
    let mut folders = vec![top(PathBuf::new(), commit.tree_id())];
    let commit = commit.id().to_string();
    let (mut entries, mut listing_bytes) = (0, 0);

    while let Some((folder, tree, owner)) = folders.pop() {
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
            if path.as_os_str().len() > MAX_PATH_BYTES {
                return Err(GitError::PathTooLong { folder, bytes: MAX_PATH_BYTES, commit });
            }
            if !is_safe_name(entry.name_bytes()) {
                return Err(GitError::UnsafePath { path, commit });
            }
            visit(&path, &entry)?;
            match entry.kind() {
                Some(ObjectType::Tree) => folders.push((path, entry.id(), Rc::clone(&owner))),
                Some(ObjectType::Commit) => {
                    let (owner_path, owner_tree) = (owner.0.as_path(), owner.1);
                    let link = Link { path: &path, commit: entry.id(), owner_path, owner_tree };
                    folders.extend(enter(&link)?.map(|tree| top(path, tree)));
                }
                _ => {}
            }
        }
    }
    Ok(())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_many_entries_and_too_long_a_path_are_refused_by_name() {
        let folder = tempfile::tempdir().unwrap();
        let repository = Repository::init_bare(folder.path()).unwrap();
        let author = git2::Signature::now("a", "a@example.com").unwrap();
        for (depth, width, name_bytes, limit) in
            [(2, 1000, 3, "limit of 1000000 files"), (17, 1, 241, "limit of 4096 bytes")]
        {
            let (mut id, mut mode) = (repository.blob(b"").unwrap(), FileMode::Blob);
            for _ in 0..depth {
                let mut builder = repository.treebuilder(None).unwrap();
                for n in 0..width {
                    builder.insert(format!("{n:0name_bytes$}"), id, mode.into()).unwrap();
                }
                (id, mode) = (builder.write().unwrap(), FileMode::Tree);
            }
            let tree = repository.find_tree(id).unwrap();
            let commit = repository.commit(None, &author, &author, "Large", &tree, &[]).unwrap();
            let commit = repository.find_commit(commit).unwrap();
            let refusal = walk(&repository, &commit, |_, _| Ok(()), |_| Ok(None)).unwrap_err();
            assert!(refusal.to_string().contains(limit), "{refusal}");
        }
    }
}
