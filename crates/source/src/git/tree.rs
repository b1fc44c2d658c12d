//! The files of a commit, checked before any of them is written.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Bound;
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

/// Every file of a commit and of its submodules.
pub struct Tree {
    pub commit: Oid,
    pub files: BTreeMap<PathBuf, TrackedFile>,
    pub submodules: BTreeMap<PathBuf, Submodule>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Submodule {
    Fetched,
    /// `.gitmodules` says not to fetch it.
    LeftOut,
    Missing,
}

impl Tree {
    pub fn read(repository: &Repository, commit: &Commit<'_>) -> Result<Self, GitError> {
        let (mut files, mut submodules) = (BTreeMap::new(), BTreeMap::new());
        let visit = |path: &Path, entry: &TreeEntry<'_>| {
            if !matches!(entry.kind(), Some(ObjectType::Tree | ObjectType::Commit)) {
                let (blob, kind) = (entry.id(), kind_of(entry.filemode()));
                files.insert(path.into(), TrackedFile { blob, kind, conversion: Conversion::None });
            }
            Ok(())
        };
        let enter = |link: &Link<'_>| {
            let (state, tree) = match repository.find_commit(link.commit) {
                _ if submodules::declaration(repository, link)?.is_left_out => {
                    (Submodule::LeftOut, None)
                }
                Ok(pinned) => (Submodule::Fetched, Some(pinned.tree_id())),
                Err(_) => (Submodule::Missing, None),
            };
            submodules.insert(link.path.to_owned(), state);
            Ok(tree)
        };
        walk(repository, commit, visit, enter)?;
        Ok(Self { commit: commit.id(), files, submodules })
    }

    /// The file at `path`, or those in the folder there.
    pub fn below<'a>(
        &'a self,
        path: &'a Path,
    ) -> impl Iterator<Item = (&'a PathBuf, &'a TrackedFile)> {
        below(&self.files, path)
    }

    pub fn is_folder(&self, path: &Path) -> bool {
        path.as_os_str().is_empty()
            || self.below(path).next().is_some_and(|(first, _)| first != path)
            || below(&self.submodules, path).next().is_some()
    }

    /// Fails unless there is a whole folder at `path`.
    pub fn require_folder(&self, path: &Path) -> Result<(), GitError> {
        let commit = self.commit.to_string();
        let is_lacking = |(link, state): &(&PathBuf, &Submodule)| match state {
            Submodule::Fetched => false,
            Submodule::LeftOut => path.starts_with(link),
            Submodule::Missing => path.starts_with(link) || link.starts_with(path),
        };
        if let Some(file) = path.ancestors().find(|above| self.files.contains_key(*above)) {
            Err(GitError::NotAFolder { path: file.to_owned(), commit })
        } else if let Some((link, _)) = self.submodules.iter().find(is_lacking) {
            Err(GitError::UnfetchedSubmodule { path: link.clone(), commit })
        } else if !self.is_folder(path) {
            Err(GitError::NoSuchPath { path: path.to_owned(), commit })
        } else {
            Ok(())
        }
    }
}

/// Paths sort by their parts, so those in a folder are together.
pub fn below<'a, T>(
    all: &'a BTreeMap<PathBuf, T>,
    path: &'a Path,
) -> impl Iterator<Item = (&'a PathBuf, &'a T)> {
    let rest = all.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
    rest.take_while(move |(inner, _)| inner.starts_with(path))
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
