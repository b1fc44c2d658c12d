//! Follows one repository for all of its stacks.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use std::time::Duration;

use parking_lot::Mutex;
use prometheus::IntCounterVec;
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use crate::settings::{LoginError, Repository};
use crate::source::git::{self, Commit, GitError, Mirror, Watch};

/// So many polls in a row may fail before the stacks do.
const MAX_PASSING_FAILURES: u32 = 2;
/// After one of those, since the push that a webhook told of is still to be fetched.
const RETRY: Duration = Duration::from_secs(15);

/// The commit to follow, or why it is not known.
pub type Tip = Result<Commit, String>;

pub struct Source {
    pub mirror: Arc<Mirror>,
    settings: Repository,
    /// `None` until the first fetch is over.
    tip: watch::Sender<Option<Tip>>,
    /// When the last fetch began, and what it gave.
    last_fetch: Mutex<Option<(Instant, Tip)>>,
    due: Arc<Notify>,
    fetches_begun: AtomicU64,
    /// The number of the last fetch that someone waits for, and whose failure is therefore told.
    fetch_awaited: AtomicU64,
    fetches_ended: watch::Sender<u64>,
}

struct FetchFailure {
    cause: String,
    /// It is the server's or the network's.
    is_transient: bool,
}

impl Source {
    pub fn new(settings: &Repository, folder: PathBuf) -> Self {
        Self {
            mirror: Arc::new(Mirror::new(folder, settings.url.clone())),
            settings: settings.clone(),
            tip: watch::Sender::new(None),
            last_fetch: Mutex::default(),
            due: Arc::default(),
            fetches_begun: AtomicU64::new(0),
            fetch_awaited: AtomicU64::new(0),
            fetches_ended: watch::Sender::new(0),
        }
    }

    /// Changes only when a fetch gives another answer than the last.
    pub fn tip(&self) -> watch::Receiver<Option<Tip>> {
        self.tip.subscribe()
    }

    /// Whether the last fetch began after `time`, and gave `tip`.
    pub fn has_fetched_since(&self, time: Instant, tip: &Tip) -> bool {
        self.last_fetch.lock().as_ref().is_some_and(|(began, last)| *began >= time && last == tip)
    }

    /// Asks for a fetch.
    pub fn request_fetch(&self) {
        self.due.notify_one();
    }

    /// Waits for a fetch that begins after this call. Callers at the same time share one.
    pub async fn refresh(&self) {
        let begun = self.fetches_begun.load(Ordering::SeqCst);
        self.fetch_awaited.fetch_max(begun + 1, Ordering::SeqCst);
        self.due.notify_one();
        let _ = self.fetches_ended.subscribe().wait_for(|&ended| ended > begun).await;
    }

    /// Never returns, and may be dropped at any time.
    pub async fn follow(self: Arc<Self>, fetches: IntCounterVec) {
        let name = self.settings.name.as_str();
        let [succeeded, failed] =
            ["ok", "failed"].map(|result| fetches.with_label_values(&[name, result]));
        let (mut watch, mut failures) = (None, 0);
        loop {
            if watch.as_ref().is_none_or(Watch::is_lost) {
                watch = self.watch();
            }
            let number = self.fetches_begun.fetch_add(1, Ordering::SeqCst) + 1;
            let began = Instant::now();
            let fetched = Arc::clone(&self).fetch().await;
            failures = if fetched.is_ok() { 0 } else { failures + 1 };
            let keeps_commit = fetched.as_ref().is_err_and(|it| it.is_transient)
                && failures <= MAX_PASSING_FAILURES
                && number > self.fetch_awaited.load(Ordering::SeqCst)
                && matches!(*self.tip.borrow(), Some(Ok(_)));
            let tip = fetched.map_err(|it| it.cause);
            *self.last_fetch.lock() = Some((began, tip.clone()));
            if tip.is_ok() { &succeeded } else { &failed }.inc();
            if let (true, Err(cause)) = (keeps_commit, &tip) {
                tracing::warn!(repository = name, "{cause}; the last commit stays for now");
            } else if self.tip.borrow().as_ref() != Some(&tip) {
                match &tip {
                    Ok(commit) => tracing::info!(repository = name, commit = commit.id, "fetched"),
                    Err(cause) => tracing::warn!(repository = name, "{cause}"),
                }
                self.tip.send_replace(Some(tip));
            }
            self.fetches_ended.send_replace(number);
            let wait =
                if keeps_commit { self.settings.poll.min(RETRY) } else { self.settings.poll };
            let _ = tokio::time::timeout(wait, self.due.notified()).await;
        }
    }

    async fn fetch(self: Arc<Self>) -> Result<Commit, FetchFailure> {
        let fetch = spawn_blocking(move || {
            let access = self.settings.access().map_err(|error| FetchFailure {
                is_transient: matches!(&error, LoginError::Host(it) if it.passes_after().is_some()),
                cause: error.to_string(),
            })?;
            self.mirror.fetch(&self.settings.target, &access).map_err(|error| FetchFailure {
                is_transient: matches!(error, GitError::Fetch { is_remote: true, .. }),
                cause: error.to_string(),
            })
        });
        fetch
            .await
            .map_err(|panic| FetchFailure { cause: panic.to_string(), is_transient: false })?
    }

    /// Without a watch, polling still finds each push, and a fetch reports a missing repository.
    fn watch(&self) -> Option<Watch> {
        let due = Arc::clone(&self.due);
        git::watch(&self.settings.url, move || due.notify_one())
            .inspect_err(|error| tracing::debug!(repository = self.settings.name, "{error}"))
            .ok()?
    }
}
