//! Lets a stack's programs ask Git about their commit, as in a shallow clone. It lacks the files'
//! contents, and they cannot write to it.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use git2::{Index, IndexEntryExtendedFlag, ObjectType, Oid, Repository};

use super::Checkout;
use super::selection::Extent;
use crate::disk::remove_all;
use crate::git::{GitError, Mirror};

impl Checkout {
    /// `HEAD` is `origin`, an earlier commit, unless a force push has taken that away.
    pub fn write_git_dir(
        &self,
        mirror: &Mirror,
        commit: &str,
        origin: &str,
    ) -> Result<(), GitError> {
        let folder = self.folder.git_dir();
        let is_whole = self.selection.covers(Path::new(""), Extent::Whole);
        // It is written last.
        let (stamp, wanted) = (folder.join("aplomb"), format!("{commit} {origin} {is_whole}"));
        if fs::read_to_string(&stamp).is_ok_and(|it| it == wanted) {
            return Ok(());
        }
        let source = mirror.open_for(commit)?;
        let commit = mirror.find(&source, commit)?;
        let head = mirror.find(&source, origin).unwrap_or_else(|_| commit.clone());
        remove_all(&folder).map_err(GitError::disk(&folder))?;
        let build = || {
            let own = Repository::init_bare(&folder)?;
            copy_objects(&source, &own, &head, commit.tree_id())?;
            own.set_head_detached(head.id())?;
            if head.tree_id() != commit.tree_id() {
                // Otherwise `git status` would show what later commits have changed elsewhere.
                own.reference(
                    &format!("refs/replace/{}", head.tree_id()),
                    commit.tree_id(),
                    true,
                    "",
                )?;
            }
            self.write_index(&own.path().join("index"), &commit.tree()?)?;
            let mut config = own.config()?;
            config.set_bool("core.bare", false)?;
            config.set_str("core.worktree", &self.root().to_string_lossy())?;
            config.set_str("remote.origin.url", &mirror.url.to_string())
        };
        build().map_err(GitError::mirror(&folder))?;
        fs::write(folder.join("shallow"), format!("{}\n", head.id()))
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

/// As one pack: `head`, its trees, those under `current`, and the files that tell Git how to see others.
fn copy_objects(
    from: &Repository,
    to: &Repository,
    head: &git2::Commit,
    current: Oid,
) -> Result<(), git2::Error> {
    let (mut pack, mut trees) = (from.packbuilder()?, vec![head.tree_id(), current]);
    let mut seen = HashSet::new();
    pack.insert_object(head.id(), None)?;
    while let Some(id) = trees.pop() {
        if !seen.insert(id) {
            continue;
        }
        pack.insert_object(id, None)?;
        for entry in &from.find_tree(id)? {
            match (entry.kind(), entry.name_bytes()) {
                (Some(ObjectType::Tree), _) => trees.push(entry.id()),
                (Some(ObjectType::Blob), b".gitattributes" | b".gitignore") => {
                    pack.insert_object(entry.id(), None)?;
                }
                _ => {}
            }
        }
    }
    pack.write(&to.path().join("objects/pack"), 0o444)
}
