//! Lets a stack's programs ask Git about their commit, as in a shallow clone. It has no blobs, and
//! they cannot write to it.

use std::fs;
use std::path::Path;

use git2::{Index, IndexEntryExtendedFlag, ObjectType, Oid, Repository};

use super::Checkout;
use super::selection::Extent;
use crate::disk::remove_all;
use crate::git::{GitError, Mirror};

impl Checkout {
    pub fn write_git_dir(&self, mirror: &Mirror, head: &str) -> Result<(), GitError> {
        let folder = self.folder.git_dir();
        let is_whole = self.selection.covers(Path::new(""), Extent::Whole);
        // It is written last.
        let (stamp, wanted) = (folder.join("aplomb"), format!("{head} {is_whole}"));
        if fs::read_to_string(&stamp).is_ok_and(|it| it == wanted) {
            return Ok(());
        }
        let source = mirror.open_for(head)?;
        let commit = mirror.find(&source, head)?;
        remove_all(&folder).map_err(GitError::disk(&folder))?;
        let build = || {
            let own = Repository::init_bare(&folder)?;
            copy_objects(&source, &own, &commit)?;
            own.set_head_detached(commit.id())?;
            self.write_index(&own.path().join("index"), &commit.tree()?)?;
            let mut config = own.config()?;
            config.set_bool("core.bare", false)?;
            config.set_str("core.worktree", &self.root().to_string_lossy())?;
            config.set_str("remote.origin.url", &mirror.url.to_string())
        };
        build().map_err(GitError::mirror(&folder))?;
        fs::write(folder.join("shallow"), format!("{head}\n"))
            .and_then(|()| fs::write(stamp, wanted))
            .map_err(GitError::disk(&folder))
    }

    /// What is not checked out does not count as deleted.
    fn write_index(&self, file: &Path, tree: &git2::Tree) -> Result<(), git2::Error> {
        let mut index = Index::open(file)?;
        index.read_tree(tree)?;
        let is_absent =
            |path: &[u8]| !self.manifest.has(String::from_utf8_lossy(path).as_ref().as_ref());
        for mut entry in Vec::from_iter(index.iter().filter(|it| is_absent(&it.path))) {
            entry.flags_extended |= IndexEntryExtendedFlag::SKIP_WORKTREE.bits();
            index.add(&entry)?;
        }
        index.write()
    }
}

/// The commit and its trees, as one pack.
fn copy_objects(
    from: &Repository,
    to: &Repository,
    commit: &git2::Commit,
) -> Result<(), git2::Error> {
    let (mut pack, mut trees) = (from.packbuilder()?, vec![commit.tree_id()]);
    pack.insert_object(commit.id(), None)?;
    while let Some(id) = trees.pop() {
        pack.insert_object(id, None)?;
        let inner = |entry: git2::TreeEntry| -> Option<Oid> {
            (entry.kind() == Some(ObjectType::Tree)).then(|| entry.id())
        };
        trees.extend(from.find_tree(id)?.iter().filter_map(inner));
    }
    pack.write(&to.path().join("objects/pack"), 0o444)
}
