//! A bare copy of a repository's branches.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, Once, PoisonError};

use git2::{
    AutotagOption, Config, Cred, CredentialType, ErrorClass, ErrorCode, FetchOptions, Oid,
    ProxyOptions, Reference, RemoteCallbacks, RemoteUpdateFlags, Repository,
};

use super::{GitError, RemoteUrl};

const ALL_BRANCHES: &str = "+refs/heads/*:refs/heads/*";
const CONNECT_TIMEOUT_MS: i32 = 15_000;
/// How long a server may stay silent. A slow transfer that makes progress is not cut off.
const SILENCE_TIMEOUT_MS: i32 = if cfg!(test) { 5_000 } else { 60_000 };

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
#[derive(Debug)]
pub struct Mirror {
    folder: PathBuf,
    url: RemoteUrl,
    /// Held for a whole fetch. True while the last fetch is known to have ended cleanly.
    tidy: Mutex<bool>,
}

pub fn is_branch_name(name: &str) -> bool {
    name != "HEAD"
        && !name.contains('\0')
        && Reference::is_valid_name(&format!("refs/heads/{name}"))
}

impl Mirror {
    /// Touches nothing: the first fetch makes `folder`.
    pub fn new(folder: PathBuf, url: RemoteUrl) -> Self {
        Self { folder, url, tidy: Mutex::new(false) }
    }

    /// Brings the mirror up to date, and gives the tip of `branch` or of the remote's default branch.
    pub fn fetch(&self, branch: Option<&str>) -> Result<Commit, GitError> {
        set_timeouts();
        let mut tidy = self.tidy.lock().unwrap_or_else(PoisonError::into_inner);
        if !self.folder.exists() {
            self.create()?;
        }
        if !std::mem::take(&mut *tidy) {
            remove_leftovers(&self.folder).map_err(GitError::disk(&self.folder))?;
        }
        let repository = self.open()?;
        let default_branch =
            self.download(&repository).map_err(|error| self.fetch_error(&error))?;
        *tidy = true;

        let branch = branch.or(default_branch.as_deref());
        let branch = branch.ok_or_else(|| GitError::NoDefaultBranch { url: self.url.clone() })?;
        match repository
            .find_reference(&format!("refs/heads/{branch}"))
            .and_then(|tip| tip.peel_to_commit())
        {
            Ok(commit) => Ok(describe(&commit)),
            Err(error) if matches!(error.code(), ErrorCode::NotFound | ErrorCode::InvalidSpec) => {
                Err(GitError::NoSuchBranch { url: self.url.clone(), branch: branch.to_owned() })
            }
            Err(error) => Err(GitError::mirror(&self.folder)(error)),
        }
    }

    /// Opens the mirror to read the commit `id`.
    pub(super) fn open_for(&self, id: &str) -> Result<Repository, GitError> {
        if self.folder.exists() { self.open() } else { Err(self.no_such_commit(id)) }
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

    /// A `Repository` cannot be shared between threads, so each operation opens its own.
    fn open(&self) -> Result<Repository, GitError> {
        Repository::open_bare(&self.folder).map_err(GitError::mirror(&self.folder))
    }

    /// Builds the mirror beside its place and then moves it in, so that it is never half there.
    fn create(&self) -> Result<(), GitError> {
        let parent = self.folder.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(parent).map_err(GitError::disk(parent))?;
        let draft = tempfile::tempdir_in(parent).map_err(GitError::disk(parent))?;
        Repository::init_bare(draft.path())
            // A `git gc` by hand must not take a stack's baseline either.
            .and_then(|repository| repository.config()?.set_str("gc.pruneExpire", "never"))
            .map_err(GitError::mirror(&self.folder))?;
        fs::rename(draft.path(), &self.folder).map_err(GitError::disk(&self.folder))
    }

    /// Fetches every branch, and gives the name of the default one.
    fn download(&self, repository: &Repository) -> Result<Option<String>, git2::Error> {
        let mut proxy = ProxyOptions::new();
        proxy.auto();
        let mut options = FetchOptions::new();
        options
            .remote_callbacks(authentication())
            .proxy_options(proxy)
            .download_tags(AutotagOption::None);

        // An anonymous remote keeps the URL's credentials off the disk.
        let mut remote = repository.remote_anonymous(&self.url.expose())?;
        remote.download(&[ALL_BRANCHES], Some(&mut options))?;
        let head = match remote.default_branch() {
            Ok(head) => head
                .strip_prefix(b"refs/heads/")
                .map(|name| String::from_utf8_lossy(name).into_owned()),
            Err(error) if error.code() == ErrorCode::NotFound => None,
            Err(error) => return Err(error),
        };
        remote.disconnect()?;
        // Pruning comes first, since a deleted branch `a` is in the way of a new branch `a/b`.
        remote.prune(None)?;
        remote.update_tips(None, RemoteUpdateFlags::empty(), AutotagOption::None, None)?;
        Ok(head)
    }

    fn fetch_error(&self, error: &git2::Error) -> GitError {
        let cause = match (self.url.local_path(), error.class(), error.code()) {
            (Some(path), ..) if matches!(path.try_exists(), Ok(false)) => {
                "there is no such folder".to_owned()
            }
            (_, ErrorClass::Ssh, ErrorCode::Certificate) => {
                "the host's SSH key is not in ~/.ssh/known_hosts, or differs from the one there"
                    .to_owned()
            }
            _ => self.url.scrub(error.message()),
        };
        GitError::Fetch { url: self.url.clone(), cause }
    }
}

fn describe(commit: &git2::Commit<'_>) -> Commit {
    let text = String::from_utf8_lossy;
    let author = commit.author();
    Commit {
        id: commit.id().to_string(),
        author: format!("{} <{}>", text(author.name_bytes()), text(author.email_bytes())),
        subject: text(commit.summary_bytes().unwrap_or_default()).into_owned(),
    }
}

/// Offers the SSH agent or Git's credential helper once: libgit2 would ask for ever.
///
/// With no certificate callback, libgit2 itself checks TLS certificates and `~/.ssh/known_hosts`.
fn authentication() -> RemoteCallbacks<'static> {
    let refusal = |message| git2::Error::new(ErrorCode::Auth, ErrorClass::Callback, message);
    let mut offered = false;
    let mut callbacks = RemoteCallbacks::new();
    callbacks.credentials(move |url, user, allowed| {
        if allowed.contains(CredentialType::USERNAME) {
            return Cred::username(user.unwrap_or("git"));
        }
        match (allowed.contains(CredentialType::SSH_KEY), std::mem::replace(&mut offered, true)) {
            (true, false) => Cred::ssh_key_from_agent(user.unwrap_or("git")),
            (true, true) => Err(refusal("authentication failed: no SSH agent has a key that the server accepts")),
            (false, false) => Cred::credential_helper(&Config::open_default()?, url, user)
                .map_err(|_| refusal("authentication failed: neither the URL nor a Git credential helper gave a login that works")),
            (false, true) => Err(refusal("authentication failed: the server refused the Git credential helper's login")),
        }
    });
    callbacks
}

fn set_timeouts() {
    static ONCE: Once = Once::new();
    // SAFETY: these write globals that only libgit2's network code reads, and every fetch waits
    // for this `Once` first. They fail only for a negative time.
    ONCE.call_once(|| unsafe {
        let _ = git2::opts::set_server_connect_timeout_in_milliseconds(CONNECT_TIMEOUT_MS);
        let _ = git2::opts::set_server_timeout_in_milliseconds(SILENCE_TIMEOUT_MS);
    });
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
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::os::fd::OwnedFd;
    use std::process::Command;
    use std::thread;

    use super::super::fixture::{Origin, git};
    use super::*;

    fn fetch_error(url: &str) -> String {
        let scratch = tempfile::tempdir().unwrap();
        let mirror = Mirror::new(
            scratch.path().join("mirror"),
            RemoteUrl::parse(url, scratch.path()).unwrap(),
        );
        let error = mirror.fetch(None).unwrap_err();
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error:?}");
        error.to_string()
    }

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
        assert_eq!(mirror.fetch(None).unwrap(), expected);
        assert_eq!(mirror.fetch(Some("release/1")).unwrap().id, release);
        origin.git(&["checkout", "release/1"]);
        assert_eq!(mirror.fetch(None).unwrap().id, release);
    }

    #[test]
    fn a_force_push_is_followed_and_the_old_commit_stays() {
        let origin = Origin::new();
        origin.commit(&[("a", "1")]);
        let old = origin.commit(&[("a", "2")]);
        let mirror = origin.mirror();
        mirror.fetch(None).unwrap();

        origin.git(&["reset", "--hard", "HEAD~"]);
        let new = origin.commit(&[("a", "3")]);
        assert_eq!(mirror.fetch(None).unwrap().id, new);
        git(&mirror.folder, &["gc"]);
        let repository = mirror.open().unwrap();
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
        assert!(matches!(mirror.fetch(None), Err(GitError::NoDefaultBranch { .. })));
        let id = origin.commit(&[("a", "1")]);
        origin.git(&["branch", "a"]);
        mirror.fetch(Some("a")).unwrap();

        for (from, to) in [("a", "a/b"), ("a/b", "a")] {
            origin.git(&["branch", "-m", from, to]);
            assert_eq!(mirror.fetch(Some(to)).unwrap().id, id);
            assert!(matches!(mirror.fetch(Some(from)), Err(GitError::NoSuchBranch { .. })));
        }
    }

    #[test]
    fn a_killed_fetch_or_a_deleted_mirror_heals() {
        let origin = Origin::new();
        origin.commit(&[("a", "1")]);
        origin.mirror().fetch(None).unwrap();

        let mirror = origin.mirror();
        fs::write(mirror.folder.join("refs/heads/main.lock"), "").unwrap();
        let id = origin.commit(&[("a", "2")]);
        assert_eq!(mirror.fetch(None).unwrap().id, id);
        fs::remove_dir_all(&mirror.folder).unwrap();
        assert_eq!(mirror.fetch(None).unwrap().id, id);
    }

    #[test]
    fn a_git_server_is_fetched_over_the_network() {
        let origin = Origin::new();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("git://{}/origin", listener.local_addr().unwrap());
        let mirror =
            Mirror::new(origin.scratch("mirror"), RemoteUrl::parse(&url, Path::new("/")).unwrap());
        let base = format!("--base-path={}", origin.scratch("").display());
        let server = thread::spawn(move || {
            for stream in listener.incoming().take(3) {
                let stream = OwnedFd::from(stream.unwrap());
                let mut daemon = Command::new("git");
                daemon.args(["daemon", "--inetd", "--export-all", "--log-destination=none", &base]);
                daemon.stdin(stream.try_clone().unwrap()).stdout(stream).status().unwrap();
            }
        });

        for content in ["1", "2", "2"] {
            let id = origin.commit(&[("a", content)]);
            assert_eq!(mirror.fetch(None).unwrap().id, id);
        }
        server.join().unwrap();
    }

    #[test]
    fn a_missing_repository_is_named() {
        let error = fetch_error("absent");
        assert!(error.ends_with("/absent: there is no such folder"), "{error}");
        let error = fetch_error(".");
        assert!(error.contains("could not find repository"), "{error}");
    }

    #[test]
    fn a_refused_login_is_named_without_the_password() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
                let headers = "WWW-Authenticate: Basic realm=\"git\"\r\nContent-Length: 0\r\nConnection: close";
                write!(stream, "HTTP/1.1 401 Unauthorized\r\n{headers}\r\n\r\n").unwrap();
            }
        });
        let error = fetch_error(&format!("http://me:hunter2@{address}/a.git"));
        assert!(
            error.starts_with(&format!(
                "cannot fetch http://***@{address}/a.git: authentication failed"
            )),
            "{error}"
        );
    }

    #[test]
    fn a_silent_server_times_out() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let error =
            fetch_error(&format!("http://me:hunter2@{}/a.git", listener.local_addr().unwrap()));
        assert!(error.contains("timed out"), "{error}");
    }
}
