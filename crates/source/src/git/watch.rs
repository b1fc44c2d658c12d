//! Notices a push or a commit to a repository on this machine, without waiting for the next poll.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use git2::Repository;
use notify::event::ModifyKind;
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use super::{GitError, RemoteUrl};

/// One push is a burst of events. The pause merges them, and lets the watcher take in the new
/// folder of a branch such as `a/b` before anyone reads the refs.
const SETTLE: Duration = Duration::from_millis(20);

/// Watches until it is dropped.
pub struct Watch {
    _watcher: RecommendedWatcher,
    lost: Arc<AtomicBool>,
}

impl Watch {
    /// True once the repository was removed or moved. Its replacement needs a new watch.
    pub fn is_lost(&self) -> bool {
        self.lost.load(Ordering::Relaxed)
    }
}

/// Calls `on_change`, on another thread, whenever a branch or a tag may have moved.
/// Gives `None` for a repository that is not on this machine.
pub fn watch(
    url: &RemoteUrl,
    on_change: impl Fn() + Send + 'static,
) -> Result<Option<Watch>, GitError> {
    let Some(path) = url.local_path() else { return Ok(None) };
    let failed = |cause: String| GitError::Watch { path: path.to_owned(), cause };
    let repository = Repository::open(path).map_err(|error| failed(error.message().to_owned()))?;
    let git_dir = repository.commondir().to_owned();
    let refs = git_dir.join("refs");

    let lost = Arc::new(AtomicBool::new(false));
    let (changes, changed) = mpsc::channel();
    let handler = {
        let (git_dir, refs, lost) = (git_dir.clone(), refs.clone(), lost.clone());
        move |event: notify::Result<Event>| {
            let is_loss =
                event.as_ref().is_ok_and(|event| removes(event, &git_dir) || removes(event, &refs));
            lost.fetch_or(is_loss, Ordering::Relaxed);
            // An error may stand for events that were dropped.
            if is_loss
                || event.ok().is_none_or(|event| event.need_rescan() || moves_a_ref(&event, &refs))
            {
                let _ = changes.send(());
            }
        }
    };
    // The core kinds leave out reads, such as those of our own fetch.
    let watcher =
        RecommendedWatcher::new(handler, Config::default().with_event_kinds(EventKindMask::CORE))
            .and_then(|mut watcher| {
                watcher.watch(&git_dir, RecursiveMode::NonRecursive)?;
                watcher.watch(&refs, RecursiveMode::Recursive)?;
                Ok(watcher)
            })
            .map_err(|error| failed(error.to_string()))?;

    let forward = move || {
        while changed.recv().is_ok() {
            thread::sleep(SETTLE);
            changed.try_iter().for_each(drop);
            on_change();
        }
    };
    thread::Builder::new()
        .name("git-watch".into())
        .spawn(forward)
        .map_err(|error| failed(error.to_string()))?;
    Ok(Some(Watch { _watcher: watcher, lost }))
}

fn moves_a_ref(event: &Event, refs: &Path) -> bool {
    event.paths.iter().any(|path| {
        let is_ref =
            path.starts_with(refs) || path.ends_with("packed-refs") || path.ends_with("HEAD");
        is_ref && path.extension().is_none_or(|extension| extension != "lock")
    })
}

fn removes(event: &Event, folder: &Path) -> bool {
    matches!(event.kind, EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_)))
        && event.paths.iter().any(|path| path == folder)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::mpsc::Receiver;

    use super::super::fixture::{Origin, git};
    use super::*;

    const DEADLINE: Duration = Duration::from_secs(60);

    fn start(url: &str) -> (Watch, Receiver<()>) {
        let (sender, calls) = mpsc::channel();
        let url = RemoteUrl::parse(url, Path::new("/")).unwrap();
        (watch(&url, move || sender.send(()).unwrap_or(())).unwrap().unwrap(), calls)
    }

    /// Uses a new watch, so that a late call for an earlier action cannot count.
    #[track_caller]
    fn assert_noticed(url: &str, action: impl FnOnce() -> String) {
        let (watch, calls) = start(url);
        action();
        calls.recv_timeout(DEADLINE).unwrap();
        assert!(!watch.is_lost());
    }

    #[test]
    fn pushes_to_a_bare_repository_are_noticed() {
        let origin = Origin::new();
        let bare = origin.scratch("bare.git");
        git(&origin.scratch(""), &["init", "--bare", "bare.git"]);
        let url = format!("file://{}", bare.display());

        for branch in ["main", "team/a/live", "team/a/live"] {
            origin.commit(&[]);
            assert_noticed(&url, || {
                origin.git(&["push", &url, &format!("HEAD:refs/heads/{branch}")])
            });
        }
        assert_noticed(&url, || origin.git(&["push", &url, "HEAD:refs/tags/v1"]));
        git(&bare, &["pack-refs", "--all"]);
        origin.commit(&[]);
        assert_noticed(&url, || origin.git(&["push", &url, "HEAD:main"]));
        assert_noticed(&url, || origin.git(&["push", &url, ":team/a/live"]));
    }

    #[test]
    fn a_commit_in_a_work_tree_is_noticed() {
        let origin = Origin::new();
        assert_noticed(origin.file("").to_str().unwrap(), || origin.commit(&[("a", "1")]));
    }

    #[test]
    fn a_fetch_is_not_taken_for_a_push() {
        let origin = Origin::new();
        origin.commit(&[("a", "1")]);
        let (watch, calls) = start(origin.file("").to_str().unwrap());
        origin.mirror().fetch_default().unwrap();
        origin.git(&["status"]);
        thread::sleep(SETTLE * 10);
        drop(watch);
        assert_eq!(calls.iter().count(), 0);
    }

    #[test]
    fn a_removed_repository_loses_its_watch() {
        let origin = Origin::new();
        let (watch, calls) = start(origin.file("").to_str().unwrap());
        fs::remove_dir_all(origin.file("")).unwrap();
        while !watch.is_lost() {
            calls.recv_timeout(DEADLINE).unwrap();
        }
    }
}
