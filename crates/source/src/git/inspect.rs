//! Questions about commits that need no checkout.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use git2::{ErrorCode, ObjectType, Oid};

use super::blobs::Blobs;
use super::tree::{Kind, Tree};
use super::{GitError, Mirror};
use crate::module::layout;

/// Finds the root modules of commit after commit, and reads a file again only when it has changed.
#[derive(Default)]
pub struct Survey {
    /// The local sources that each configuration file of the last commit names.
    sources: HashMap<Oid, Vec<String>>,
}

pub struct Modules {
    /// The folders that hold configuration files.
    pub all: BTreeSet<PathBuf>,
    /// Those that another one names as a `source`.
    pub called: BTreeSet<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lack {
    Folder,
    /// The folder has no configuration files.
    Module,
}

impl Survey {
    pub fn modules(&mut self, mirror: &Mirror, commit: &str) -> Result<Modules, GitError> {
        let repository = mirror.open_for(commit)?;
        let tree = Tree::read(&repository, &mirror.find(&repository, commit)?)?;
        tree.require_folder(Path::new(""))?;
        let mut modules = Modules { all: BTreeSet::new(), called: BTreeSet::new() };
        let blobs = Blobs::new(&repository);
        let mut known = std::mem::take(&mut self.sources);
        for (path, file) in tree.files.iter().filter(|(path, _)| layout::is_configuration(path)) {
            let folder = path.parent().unwrap_or(Path::new(""));
            modules.all.insert(folder.to_owned());
            if file.kind == Kind::Symlink {
                continue;
            }
            let sources = match known.remove(&file.blob) {
                Some(sources) => sources,
                None => layout::local_sources(blobs.read(file.blob, path)?.content()),
            };
            let called = sources.iter().map(|source| layout::cleaned(&folder.join(source)));
            modules.called.extend(called.filter(|called| called != folder));
            self.sources.insert(file.blob, sources);
        }
        Ok(modules)
    }
}

impl Mirror {
    /// Those of `paths` at which the commit has no module. One inside a submodule counts as present.
    pub fn lacks<'a>(
        &self,
        commit: &str,
        paths: impl Iterator<Item = &'a Path>,
    ) -> Result<BTreeMap<PathBuf, Lack>, GitError> {
        let repository = self.open_for(commit)?;
        let top = self.find(&repository, commit)?.tree();
        let top = top.map_err(GitError::mirror(repository.path()))?;
        let is_submodule = |above: &Path| {
            top.get_path(above).is_ok_and(|entry| entry.kind() == Some(ObjectType::Commit))
        };
        let lack = |path: &Path| {
            let folder = match top.get_path(path) {
                _ if path.as_os_str().is_empty() => top.id(),
                _ if path.ancestors().any(is_submodule) => return None,
                Err(error) => return (error.code() == ErrorCode::NotFound).then_some(Lack::Folder),
                Ok(entry) => entry.id(),
            };
            let has_module = repository.find_tree(folder).ok()?.iter().any(|entry| {
                layout::is_configuration(Path::new(OsStr::from_bytes(entry.name_bytes())))
            });
            (!has_module).then_some(Lack::Module)
        };
        Ok(paths.filter_map(|path| Some((path.to_owned(), lack(path)?))).collect())
    }

    /// False also if that cannot be told.
    pub fn descends_from(&self, commit: &str, ancestor: &str) -> bool {
        let ask = || {
            let repository = self.open_for(commit).ok()?;
            repository.graph_descendant_of(commit.parse().ok()?, ancestor.parse().ok()?).ok()
        };
        ask() == Some(true)
    }

    /// The files, symlinks and submodules that differ between two commits.
    pub fn changed(&self, old: &str, new: &str) -> Result<Vec<PathBuf>, GitError> {
        let repository = self.open_for(new)?;
        let (old, new) = (self.find(&repository, old)?, self.find(&repository, new)?);
        let compare = || repository.diff_tree_to_tree(Some(&old.tree()?), Some(&new.tree()?), None);
        let diff = compare().map_err(GitError::mirror(repository.path()))?;
        Ok(diff.deltas().filter_map(|delta| Some(delta.new_file().path()?.to_owned())).collect())
    }
}
