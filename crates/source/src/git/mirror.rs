//! A bare copy of a repository and of its submodules.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use git2::{ErrorCode, Oid, Repository};
use parking_lot::Mutex;

use super::listing::Listings;
use super::remote::{MAX_DOWNLOAD_TIME, Remote};
use super::repair::{self, Inspection};
use super::tree::is_safe_name;
use super::{Access, GitError, RemoteUrl, Target, submodules};
use crate::disk;

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Commit {
    /// The full hash, in hexadecimal.
    pub id: String,
    /// `Name <address>`.
    pub author: String,
    pub subject: String,
}

/// One for each repository, shared by its stacks. Reads go on while a fetch runs.
///
/// Objects are never removed, so a commit that was once fetched stays readable after a force push.
pub struct Mirror {
    pub(super) folder: PathBuf,
    pub(super) url: RemoteUrl,
    /// Held for a whole fetch. The commit that the last one gave, if it ended cleanly.
    last: Mutex<Option<Oid>>,
    /// Commits that a reader has failed on, for the next fetch to look into.
    doubted: Mutex<BTreeSet<Oid>>,
    /// Those that a rebuild did not bring back, and that are no reason for another.
    lost: Mutex<BTreeSet<Oid>>,
    pub(super) listings: Listings,
}

impl Mirror {
    /// Touches nothing: the first fetch makes `folder`.
    pub fn new(folder: PathBuf, url: RemoteUrl) -> Self {
        Self {
            folder,
            url,
            last: Mutex::default(),
            doubted: Mutex::default(),
            lost: Mutex::default(),
            listings: Listings::default(),
        }
    }

    /// Gives the target's commit, once the mirror holds all of it, submodules included.
    ///
    /// A damaged mirror is rebuilt.
    pub fn fetch(&self, target: &Target, access: &Access) -> Result<Commit, GitError> {
        let mut last = self.last.lock();
        let _turn = self.lock_out_other_processes()?;
        let before = last.take().filter(|_| self.folder.exists());
        if before.is_none() {
            self.tidy().map_err(GitError::disk(&self.folder))?;
        }
        let remote =
            Remote { url: &self.url, access, home: &self.url, time_limit: MAX_DOWNLOAD_TIME };
        let doubted = self.doubted.lock().clone();
        let mut fetched = update(&self.folder, &remote, target, before);
        if let Err(GitError::Fetch { is_remote: true, .. }) = &fetched
            && doubted.is_empty()
        {
            *last = before;
        } else if let Err(damage) =
            self.inspect(fetched.as_ref().ok().map(|it| it.0), before, &doubted)
        {
            tracing::warn!("{damage}; it is being rebuilt");
            fetched = Ok(self.rebuild(&remote, target)?);
            let repository = open(&self.folder)?;
            let is_lost = |id: &&Oid| Inspection::new(&repository, true).commit(**id).is_err();
            self.lost.lock().extend(doubted.iter().filter(is_lost));
        }
        self.doubted.lock().retain(|id| !doubted.contains(id));
        let (id, commit) = fetched?;
        *last = Some(id);
        Ok(commit)
    }

    /// The folder that `git clone` would make.
    pub fn clone_name(&self) -> String {
        let url = self.url.to_string();
        let path = url.split(['?', '#']).next().unwrap_or_default();
        let path = path.trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/');
        let name = path.rsplit(['/', ':']).next().filter(|it| is_safe_name(it.as_bytes()));
        name.unwrap_or("repository").to_owned()
    }

    /// Has the next fetch look for damage, if `error` from reading `commit` may come from that.
    pub fn doubt(&self, commit: &str, error: &GitError) {
        use GitError::{Mirror, NoSuchCommit, UnfetchedSubmodule};
        if matches!(error, Mirror { .. } | NoSuchCommit { .. } | UnfetchedSubmodule { .. })
            && let Ok(id) = commit.parse()
            && !self.lost.lock().contains(&id)
        {
            self.doubted.lock().insert(id);
        }
    }

    /// Fails if the mirror is damaged. It reads nothing while the tip stays and no one has failed.
    fn inspect(
        &self,
        tip: Option<Oid>,
        before: Option<Oid>,
        doubted: &BTreeSet<Oid>,
    ) -> Result<(), GitError> {
        let has_failed = tip.is_none() || !doubted.is_empty();
        if !self.folder.exists() || (tip == before && !has_failed) {
            return Ok(());
        }
        if has_failed {
            repair::check(&self.folder).map_err(GitError::mirror(&self.folder))?;
        }
        let repository = open(&self.folder)?;
        let mut files = Inspection::new(&repository, has_failed || before.is_none());
        let whole = tip.iter().chain(doubted).try_for_each(|id| files.commit(*id));
        whole.map_err(GitError::mirror(&self.folder))
    }

    /// The old mirror stays until the new one is whole.
    fn rebuild(&self, remote: &Remote<'_>, target: &Target) -> Result<(Oid, Commit), GitError> {
        let (new, old) = self.sidings();
        let build = || {
            let fetched = update(&new, remote, target, None)?;
            repair::salvage(&self.folder, &open(&new)?)?;
            fs::rename(&self.folder, &old)
                .and_then(|()| fs::rename(&new, &self.folder))
                .map_err(GitError::disk(&self.folder))?;
            Ok(fetched)
        };
        let built = build();
        self.tidy().map_err(GitError::disk(&self.folder))?;
        built
    }

    /// Where a rebuild puts the new mirror, and then the old one. No name of a repository has a `~`.
    fn sidings(&self) -> (PathBuf, PathBuf) {
        (self.folder.with_added_extension("new~"), self.folder.with_added_extension("old~"))
    }

    /// Clears up after a fetch or a rebuild, wherever it ended.
    fn tidy(&self) -> io::Result<()> {
        let (new, old) = self.sidings();
        if old.exists() && !self.folder.exists() {
            fs::rename(&old, &self.folder)?;
        }
        [new, old].iter().filter(|it| it.exists()).try_for_each(fs::remove_dir_all)?;
        if self.folder.exists() { remove_leftovers(&self.folder) } else { Ok(()) }
    }

    fn lock_out_other_processes(&self) -> Result<File, GitError> {
        let path = self.folder.with_added_extension("lock");
        fs::create_dir_all(path.parent().unwrap_or(Path::new(".")))
            .and_then(|()| disk::lock(&path))
            .map_err(GitError::disk(&path))
    }

    /// Opens the mirror to read the commit `id`.
    pub(super) fn open_for(&self, id: &str) -> Result<Repository, GitError> {
        if self.folder.exists() { open(&self.folder) } else { Err(self.no_such_commit(id)) }
    }

    pub(super) fn find<'r>(
        &self,
        repository: &'r Repository,
        id: &str,
    ) -> Result<git2::Commit<'r>, GitError> {
        let oid = id.parse::<Oid>().map_err(|_| self.no_such_commit(id))?;
        repository.find_commit(oid).map_err(|error| match error.code() {
            ErrorCode::NotFound => self.no_such_commit(id),
            _ => GitError::mirror(&self.folder)(error),
        })
    }

    fn no_such_commit(&self, id: &str) -> GitError {
        GitError::NoSuchCommit { url: self.url.clone(), commit: id.to_owned() }
    }
}

/// A `Repository` cannot be shared between threads, so each operation opens its own.
pub(super) fn open(folder: &Path) -> Result<Repository, GitError> {
    let repository = Repository::open_bare(folder).map_err(GitError::mirror(folder))?;
    submodules::attach_all(&repository)?;
    Ok(repository)
}

/// The submodules of the commit `before` are there already.
fn update(
    folder: &Path,
    remote: &Remote<'_>,
    target: &Target,
    before: Option<Oid>,
) -> Result<(Oid, Commit), GitError> {
    let id = remote.fetch(folder, target)?;
    let repository = open(folder)?;
    let commit = repository.find_commit(id).map_err(GitError::mirror(folder))?;
    if before != Some(id) {
        submodules::fetch(&repository, &commit, remote)?;
    }
    Ok((id, describe(&commit)))
}

pub(super) fn describe(commit: &git2::Commit<'_>) -> Commit {
    let text = String::from_utf8_lossy;
    let author = commit.author();
    Commit {
        id: commit.id().to_string(),
        author: format!("{} <{}>", text(author.name_bytes()), text(author.email_bytes())),
        subject: text(commit.summary_bytes().unwrap_or_default()).into_owned(),
    }
}

/// Removes the partial packs and lock files of a killed fetch. The locks would fail every later one.
fn remove_leftovers(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if entry.file_type()?.is_dir() {
            remove_leftovers(&entry.path())?;
        } else if name.as_bytes().ends_with(b".lock")
            || (folder.ends_with("objects/pack") && name.as_bytes().starts_with(b"pack_git2_"))
        {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::fixture::{Origin, git};
    use super::*;

    #[test]
    fn a_fetch_gives_the_tip_of_the_named_or_default_branch() {
        let origin = Origin::new();
        let main = origin.commit(&[("a", "1")]);
        origin.git(&["checkout", "-b", "release/1"]);
        let release = origin.commit(&[("a", "2")]);
        origin.git(&["checkout", "main"]);

        let mirror = origin.mirror();
        let expected = Commit {
            id: main,
            author: "Ada <ada@example.com>".into(),
            subject: "Change it".into(),
        };
        assert_eq!(mirror.fetch_default().unwrap(), expected);
        assert_eq!(mirror.fetch_branch("release/1").unwrap().id, release);
        origin.git(&["checkout", "release/1"]);
        assert_eq!(mirror.fetch_default().unwrap().id, release);
    }

    #[test]
    fn a_force_push_is_followed_and_the_old_commit_stays() {
        let origin = Origin::new();
        origin.commit(&[("a", "1")]);
        let old = origin.commit(&[("a", "2")]);
        let mirror = origin.mirror();
        mirror.fetch_default().unwrap();

        origin.git(&["reset", "--hard", "HEAD~"]);
        let new = origin.commit(&[("a", "3")]);
        assert_eq!(mirror.fetch_default().unwrap().id, new);
        git(&mirror.folder, &["gc"]);
        let repository = open(&mirror.folder).unwrap();
        assert_eq!(mirror.find(&repository, &old).unwrap().id().to_string(), old);
        assert!(matches!(
            mirror.find(&repository, &"1".repeat(40)),
            Err(GitError::NoSuchCommit { .. })
        ));
    }

    #[test]
    fn a_deleted_branch_is_an_error_and_can_become_a_folder_of_branches() {
        let origin = Origin::new();
        let mirror = origin.mirror();
        assert!(matches!(mirror.fetch_default(), Err(GitError::NoDefaultBranch { .. })));
        let id = origin.commit(&[("a", "1")]);
        origin.git(&["branch", "a"]);
        mirror.fetch_branch("a").unwrap();

        for (from, to) in [("a", "a/b"), ("a/b", "a")] {
            origin.git(&["branch", "-m", from, to]);
            assert_eq!(mirror.fetch_branch(to).unwrap().id, id);
            assert!(matches!(mirror.fetch_branch(from), Err(GitError::NoSuchTarget { .. })));
        }
    }

    #[test]
    fn a_killed_fetch_or_a_deleted_mirror_heals() {
        let origin = Origin::new();
        origin.commit(&[("a", "1")]);
        origin.mirror().fetch_default().unwrap();

        let mirror = origin.mirror();
        fs::write(mirror.folder.join("refs/heads/main.lock"), "").unwrap();
        let id = origin.commit(&[("a", "2")]);
        assert_eq!(mirror.fetch_default().unwrap().id, id);
        fs::remove_dir_all(&mirror.folder).unwrap();
        assert_eq!(mirror.fetch_default().unwrap().id, id);
    }
}
