//! Makes a commit in the mirror, and pushes it as a new branch.

use std::path::PathBuf;

use git2::build::TreeUpdateBuilder;
use git2::{DiffFormat, FileMode, Signature};

use super::mirror::describe;
use super::remote::{MAX_DOWNLOAD_TIME, Remote};
use super::{Access, Commit, GitError, Mirror};

/// Both texts are as a checkout has them. A new file has no `old`.
pub struct FileChange {
    pub path: PathBuf,
    pub old: Option<String>,
    pub new: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ProposeError {
    #[error("{0} cannot be edited: it lies in a submodule, or Git stores it in another encoding")]
    NotEditable(PathBuf),
    #[error("{0} exists already")]
    Exists(PathBuf),
    #[error(
        "cannot push the branch {branch}: {cause}. The repository's login must be able to write; `--patch` needs no push"
    )]
    Push { branch: String, cause: String },
    #[error(transparent)]
    Git(#[from] GitError),
}

impl Mirror {
    /// Adds a child of `base` under no name. Also gives its diff, as `git apply` takes it.
    pub fn commit(
        &self,
        base: &str,
        changes: &[FileChange],
        author: &str,
        message: &str,
    ) -> Result<(Commit, String), ProposeError> {
        let repository = self.open_for(base)?;
        let (parent, damaged) = (self.find(&repository, base)?, || GitError::mirror(&self.folder));
        let (tree, mut update) = (parent.tree().map_err(damaged())?, TreeUpdateBuilder::new());
        for FileChange { path, old, new } in changes {
            let entry = tree.get_path(path).ok();
            let stored = entry.as_ref().and_then(|it| repository.find_blob(it.id()).ok());
            let text = match (old, stored.as_ref().map(git2::Blob::content)) {
                (None, None) => new.clone(),
                (None, Some(_)) => return Err(ProposeError::Exists(path.clone())),
                (Some(old), Some(stored)) if old.as_bytes() == stored => new.clone(),
                (Some(old), Some(stored)) if old.replace("\r\n", "\n").as_bytes() == stored => {
                    new.replace("\r\n", "\n")
                }
                (Some(_), _) => return Err(ProposeError::NotEditable(path.clone())),
            };
            let is_executable =
                entry.is_some_and(|it| it.filemode() == i32::from(FileMode::BlobExecutable));
            let mode = if is_executable { FileMode::BlobExecutable } else { FileMode::Blob };
            update.upsert(path, repository.blob(text.as_bytes()).map_err(damaged())?, mode);
        }
        let mut write = || {
            let new = repository.find_tree(update.create_updated(&repository, &tree)?)?;
            let committer = Signature::now("aplomb", "aplomb@localhost")?;
            let address = if author.contains('@') { author } else { "aplomb@localhost" };
            let author = Signature::now(author, address).unwrap_or_else(|_| committer.clone());
            let id = repository.commit(None, &author, &committer, message, &new, &[&parent])?;
            let mut patch = String::new();
            repository.diff_tree_to_tree(Some(&tree), Some(&new), None)?.print(
                DiffFormat::Patch,
                |_, _, line| {
                    patch.extend(Some(line.origin()).filter(|it| matches!(it, '+' | '-' | ' ')));
                    patch += &String::from_utf8_lossy(line.content());
                    true
                },
            )?;
            Ok((describe(&repository.find_commit(id)?), patch))
        };
        Ok(write().map_err(damaged())?)
    }

    pub fn push(&self, commit: &str, branch: &str, access: &Access) -> Result<(), ProposeError> {
        let repository = self.open_for(commit)?;
        let remote =
            Remote { url: &self.url, access, home: &self.url, time_limit: MAX_DOWNLOAD_TIME };
        let pushed = remote.push(&repository, self.find(&repository, commit)?.id(), branch);
        pushed.map_err(|cause| ProposeError::Push { branch: branch.into(), cause })
    }
}
