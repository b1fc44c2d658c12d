//! Downloads from one remote into one bare repository.

use std::fs;
use std::path::Path;
use std::sync::Once;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use git2::{
    AutotagOption, ErrorClass, ErrorCode, FetchOptions, Oid, ProxyOptions, RemoteRedirect,
    RemoteUpdateFlags, Repository,
};

use super::access::Login;
use super::{Access, GitError, RemoteUrl, Target, repack};

const CONNECT_TIMEOUT_MS: i32 = 15_000;
/// How long a server may stay silent.
const SILENCE_TIMEOUT_MS: i32 = 60_000;
pub const MAX_DOWNLOAD_TIME: Duration = Duration::from_secs(3600);

struct Failure {
    cause: String,
    /// The server did answer.
    is_refusal: bool,
    is_remote: bool,
}

pub struct Remote<'a> {
    pub url: &'a RemoteUrl,
    pub access: &'a Access,
    /// The repository that `access` was given for. For a submodule it differs from `url`.
    pub home: &'a RemoteUrl,
    /// For each download.
    pub time_limit: Duration,
}

impl Remote<'_> {
    /// Makes `folder` if need be, and brings the target's commit into it.
    pub fn fetch(&self, folder: &Path, target: &Target) -> Result<Oid, GitError> {
        if !folder.exists() {
            create(folder)?;
        }
        let repository = Repository::open_bare(folder).map_err(GitError::mirror(folder))?;
        let pinned = target.pinned();
        if let Some(id) = pinned.filter(|id| repository.find_commit(*id).is_ok()) {
            return Ok(id);
        }
        let failed = |Failure { cause, is_remote, .. }| GitError::Fetch {
            url: self.url.clone(),
            cause,
            is_remote,
        };
        let resolve = |head: Option<&str>| {
            target.resolve(&repository, head).map_err(|error| match error.code() {
                ErrorCode::Ambiguous => {
                    failed(Failure::own(format!("more than one object fits the {target}")))
                }
                _ => GitError::mirror(folder)(error),
            })
        };

        let head = self.download_in_time(folder, target.refspecs()).map_err(failed)?;
        if let Err(error) = repack::if_due(folder) {
            tracing::warn!("cannot repack: {error}");
        }
        let mut found = resolve(head.as_deref())?;
        if let (None, Some(id)) = (found, pinned) {
            // No branch or tag leads to it. Servers refuse such a request in many ways.
            match self.download_in_time(folder, vec![format!("+{id}:refs/pinned/{id}")]) {
                Err(failure) if !failure.is_refusal => return Err(failed(failure)),
                _ => found = resolve(None)?,
            }
        }
        found.ok_or_else(|| match target {
            Target::DefaultBranch => GitError::NoDefaultBranch { url: self.url.clone() },
            _ => GitError::NoSuchTarget { url: self.url.clone(), target: target.clone() },
        })
    }

    /// libgit2 can be stopped only while it receives objects. So it gets a thread, which is left
    /// behind at the deadline, and from then on moves no ref.
    fn download_in_time(
        &self,
        folder: &Path,
        refspecs: Vec<String>,
    ) -> Result<Option<String>, Failure> {
        let (url, access, home) = (self.url.clone(), self.access.clone(), self.home.clone());
        let time_limit = self.time_limit;
        let (folder, deadline) = (folder.to_owned(), Instant::now() + time_limit);
        let (report, outcome) = mpsc::channel();
        let work = move || {
            let (remote, login) = (
                Remote { url: &url, access: &access, home: &home, time_limit },
                Login::new(&access, &home, &url),
            );
            let head = Repository::open_bare(folder)
                .and_then(|repository| remote.download(&repository, &refspecs, &login, deadline));
            let _ = report.send(head.map_err(|error| Failure {
                cause: login.explain(&error),
                is_refusal: error.class() != ErrorClass::Os,
                is_remote: url.local_path().is_none() && !is_of_the_mirror(&error),
            }));
        };
        let failure = Failure::own;
        let thread = thread::Builder::new().name("git-fetch".into()).spawn(work);
        thread.map_err(|error| failure(error.to_string()))?;
        match outcome.recv_timeout(time_limit) {
            Ok(head) if head.is_ok() || Instant::now() < deadline => head,
            Err(RecvTimeoutError::Disconnected) => Err(failure("the download panicked".into())),
            _ => Err(failure(format!(
                "it took longer than the limit of {} minutes",
                time_limit.as_secs() / 60
            ))),
        }
    }

    /// Makes a new branch. The error is the server's reason.
    pub fn push(&self, repository: &Repository, commit: Oid, branch: &str) -> Result<(), String> {
        let login = Login::new(self.access, self.home, self.url);
        let push = || {
            let (mut remote, proxy, headers) = self.connect(repository, &login)?;
            let (mut callbacks, mut options) = (login.callbacks(), git2::PushOptions::new());
            callbacks.push_update_reference(|_, refusal| {
                refusal.map_or(Ok(()), |it| Err(git2::Error::from_str(it)))
            });
            options
                .remote_callbacks(callbacks)
                .proxy_options(proxy)
                .custom_headers(&headers)
                .follow_redirects(RemoteRedirect::None);
            remote.push(&[format!("{commit}:refs/heads/{branch}")], Some(&mut options))
        };
        push().map_err(|error| login.explain(&error))
    }

    /// Also gives the proxy and the headers to use.
    fn connect<'r, 'l>(
        &self,
        repository: &'r Repository,
        login: &'l Login<'_>,
    ) -> Result<(git2::Remote<'r>, ProxyOptions<'static>, Vec<&'l str>), git2::Error> {
        set_timeouts();
        // An anonymous remote keeps the URL's credentials off the disk.
        let remote = repository.remote_anonymous(&login.config.rewrite(&self.url.expose()))?;
        login.aim_at(&remote)?;
        let (web, mut proxy) = (login.web_address(), ProxyOptions::new());
        if let Some(address) = web.as_ref().and_then(|url| login.config.proxy(url)) {
            proxy.url(&address);
        }
        Ok((remote, proxy, web.map(|url| login.config.extra_headers(&url)).unwrap_or_default()))
    }

    /// Gives the whole name of the default branch.
    fn download(
        &self,
        repository: &Repository,
        refspecs: &[String],
        login: &Login<'_>,
        deadline: Instant,
    ) -> Result<Option<String>, git2::Error> {
        let (mut remote, proxy, headers) = self.connect(repository, login)?;
        let in_time = move || Instant::now() < deadline;
        let mut callbacks = login.callbacks();
        callbacks.transfer_progress(move |_| in_time()).sideband_progress(move |_| in_time());
        let mut options = FetchOptions::new();
        options.remote_callbacks(callbacks).proxy_options(proxy).download_tags(AutotagOption::None);
        if !headers.is_empty() {
            // libgit2 would send them on to another server.
            options.custom_headers(&headers).follow_redirects(RemoteRedirect::None);
        }
        remote.download(refspecs, Some(&mut options))?;
        let head = match remote.default_branch() {
            Ok(head) => Some(String::from_utf8_lossy(&head).into_owned()),
            Err(error) if error.code() == ErrorCode::NotFound => None,
            Err(error) => return Err(error),
        };
        remote.disconnect()?;
        if !in_time() {
            return Err(git2::Error::from_str("too late"));
        }
        // Pruning comes first, since a deleted branch `a` is in the way of a new branch `a/b`.
        remote.prune(None)?;
        remote.update_tips(None, RemoteUpdateFlags::empty(), AutotagOption::None, None)?;
        Ok(head)
    }
}

impl Failure {
    fn own(cause: String) -> Self {
        Self { cause, is_refusal: false, is_remote: false }
    }
}

fn is_of_the_mirror(error: &git2::Error) -> bool {
    use ErrorClass::{Callback, Http, Net, Os, Ssh, Ssl};
    match error.class() {
        Callback | Http | Net | Ssh | Ssl | ErrorClass::None => false,
        Os => !error.message().contains("connect"),
        _ => true,
    }
}

/// Builds the repository beside its place and then moves it in, so that it is never half there.
fn create(folder: &Path) -> Result<(), GitError> {
    let parent = folder.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(parent).map_err(GitError::disk(parent))?;
    let draft = tempfile::tempdir_in(parent).map_err(GitError::disk(parent))?;
    Repository::init_bare(draft.path())
        // A `git gc` by hand must not take a stack's baseline either.
        .and_then(|repository| repository.config()?.set_str("gc.pruneExpire", "never"))
        .map_err(GitError::mirror(folder))?;
    fs::rename(draft.path(), folder).map_err(GitError::disk(folder))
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

#[cfg(test)]
mod tests;
