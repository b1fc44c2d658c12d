//! Keeps a worker for each stack, as commits make stacks appear and vanish.
//!
//! Workers learn of a commit from here, after it is registered. So a new stack is never planned
//! before the one that it replaces is known to have vanished. For all stacks that a commit leaves
//! alone, it takes one diff and one statement.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::{JoinSet, block_in_place};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Controller;
use super::repository::{Source, Tip};
use super::roster::{Layout, roster};
use super::schedule::{MAX_LEASE_RETRY_DELAY, Worker};
use super::setup::Setup;
use super::spec::{Settled, SettledSlot, StackSpec};
use crate::source::git::Survey;
use crate::store::stacks::SkippedCommit;
use crate::store::{self, StoreError};

pub struct Fleet {
    controller: Arc<Controller>,
    setup: Arc<Setup>,
    /// By repository name, as are the layouts and the surveys.
    followers: HashMap<String, Follower>,
    layouts: BTreeMap<String, Layout>,
    surveys: HashMap<String, Survey>,
    /// A worker outlasts its stack, so that two never run under one name.
    handles: HashMap<String, WorkerHandle>,
    /// The last that a spec was given.
    version: u64,
    workers: JoinSet<()>,
    shutdown: CancellationToken,
}

struct WorkerHandle {
    spec: watch::Sender<Option<StackSpec>>,
    settled: SettledSlot,
}

/// By repository and earlier commit, the paths that have changed since. `None` if that cannot be told.
type Diffs = HashMap<(String, String), Option<Vec<PathBuf>>>;

/// Fetches a repository, and wakes the fleet for each new tip, until it is dropped.
struct Follower {
    source: Arc<Source>,
    _tasks: JoinSet<()>,
}

impl Follower {
    fn new(controller: &Arc<Controller>, source: &Arc<Source>) -> Self {
        let mut tasks = JoinSet::new();
        let (controller, mut tip) = (Arc::clone(controller), source.tip());
        tasks.spawn(Arc::clone(source).follow(controller.metrics.git_fetches.clone()));
        tasks.spawn(async move {
            while tip.changed().await.is_ok() {
                controller.reshuffle();
            }
        });
        Self { source: Arc::clone(source), _tasks: tasks }
    }
}

impl Fleet {
    pub fn new(controller: Arc<Controller>, shutdown: CancellationToken) -> Self {
        Self {
            setup: controller.setup(),
            followers: HashMap::new(),
            controller,
            layouts: BTreeMap::new(),
            surveys: HashMap::new(),
            handles: HashMap::new(),
            version: 0,
            workers: JoinSet::new(),
            shutdown,
        }
    }

    /// Returns after a shutdown, once every worker has.
    pub async fn run(mut self) {
        let (controller, shutdown) = (Arc::clone(&self.controller), self.shutdown.clone());
        while !shutdown.is_cancelled() {
            if let Some(Err(error)) = shutdown.run_until_cancelled(self.sync_stacks()).await {
                tracing::error!("cannot register the stacks: {error}");
                shutdown.run_until_cancelled(tokio::time::sleep(MAX_LEASE_RETRY_DELAY)).await;
            } else {
                shutdown.run_until_cancelled(controller.reshuffle.notified()).await;
            }
        }
        while self.workers.join_next().await.is_some() {}
    }

    async fn sync_stacks(&mut self) -> Result<(), StoreError> {
        let controller = Arc::clone(&self.controller);
        let (store, setup) = (&controller.store, controller.setup());
        self.use_setup(&setup);
        let Setup { settings, sources, .. } = &*setup;
        let tips: BTreeMap<_, _> = sources
            .iter()
            .filter_map(|(name, source)| Some((name, source.tip().borrow().clone()?)))
            .collect();
        block_in_place(|| tips.iter().for_each(|(name, tip)| self.survey(name, tip)));

        let (members, stacks): (Vec<_>, Vec<_>) =
            roster(settings, &self.layouts, &store::roster::members(store).await?)
                .into_iter()
                .unzip();
        let gone = store::roster::register(store, &members).await?;
        self.version += 1;
        let present = stacks.into_iter().filter(|stack| !gone.contains(&stack.name));
        let mut desired: HashMap<_, _> = present
            .filter_map(|stack| {
                let source = Arc::clone(sources.get(&stack.repository)?);
                let tip = tips.get(&stack.repository)?.clone();
                Some((
                    stack.name.clone(),
                    StackSpec {
                        version: self.version,
                        setup: Arc::clone(&setup),
                        stack: Arc::new(stack),
                        source,
                        tip,
                    },
                ))
            })
            .collect();
        // Or a consumer could overtake a producer that the same reload has changed.
        let changed = desired.iter().filter(|(name, new)| {
            let differs = |it: &WorkerHandle| {
                it.spec.borrow().as_ref().is_none_or(|old| old.stack != new.stack)
            };
            self.handles.get(*name).is_some_and(differs)
                && !settings.consumers(&new.stack).is_empty()
        });
        let changed: Vec<_> = changed.map(|(name, _)| name.as_str()).collect();
        if !changed.is_empty() {
            store::producers::request_checks(store, &changed).await?;
        }
        for name in desired.keys() {
            self.spawn_worker(name);
        }
        let (mut diffs, mut untouched) = (Diffs::new(), Vec::new());
        block_in_place(|| {
            for (name, handle) in &self.handles {
                let new = desired.remove(name);
                match new.as_ref().and_then(|new| handle.commit_to_skip(new, &mut diffs)) {
                    Some(skip) => untouched.push((handle, new, skip)),
                    None => handle.send(new, false),
                }
            }
        });
        if !untouched.is_empty() {
            let skips = Vec::from_iter(untouched.iter().map(|(.., skip)| skip));
            let recorded = store::stacks::skip_commits(store, &skips).await?;
            for (handle, new, skip) in untouched {
                handle.send(new, recorded.contains(&skip.lease.stack));
            }
        }
        Ok(())
    }

    fn use_setup(&mut self, setup: &Arc<Setup>) {
        if !Arc::ptr_eq(&self.setup, setup) {
            self.setup = Arc::clone(setup);
            self.layouts.clear();
        }
        self.followers.retain(|name, follower| {
            setup.sources.get(name).is_some_and(|source| Arc::ptr_eq(source, &follower.source))
        });
        for (name, source) in &setup.sources {
            let follower = self.followers.entry(name.clone());
            follower.or_insert_with(|| Follower::new(&self.controller, source));
        }
    }

    /// A commit that cannot be read changes nothing here. Each stack reports it.
    fn survey(&mut self, repository: &str, tip: &Tip) {
        let Setup { settings, sources, .. } = &*self.setup;
        let (Ok(commit), Some(source)) = (tip, sources.get(repository)) else { return };
        if self.layouts.get(repository).is_some_and(|layout| layout.commit == commit.id) {
            return;
        }
        let survey = self.surveys.entry(repository.into()).or_default();
        match Layout::read(settings, repository, &source.mirror, commit.id.clone(), survey) {
            Ok(layout) => drop(self.layouts.insert(repository.into(), layout)),
            Err(error) => tracing::warn!(repository, "cannot look for stacks: {error}"),
        }
    }

    fn spawn_worker(&mut self, name: &str) {
        if self.handles.contains_key(name) {
            return;
        }
        let (sender, spec) = watch::channel(None);
        let settled = SettledSlot::default();
        let worker = Worker::new(
            &self.controller,
            name,
            (spec, Arc::clone(&settled)),
            self.shutdown.clone(),
        );
        self.workers
            .spawn(worker.run().instrument(tracing::error_span!("reconcile", stack = name)));
        self.handles.insert(name.into(), WorkerHandle { spec: sender, settled });
    }
}

impl WorkerHandle {
    /// Set if all that is new is a commit that leaves the stack's inputs alone. Blocks.
    fn commit_to_skip(&self, new: &StackSpec, diffs: &mut Diffs) -> Option<SkippedCommit> {
        let old = self.spec.borrow().clone().filter(|old| old.has_same_settings(new))?;
        let (from, to) = (old.tip.ok()?.id, &new.tip.as_ref().ok()?.id);
        if from == *to {
            return None;
        }
        let mirror = &new.source.mirror;
        // The baseline stays at the earlier commit for now, which a force push may take away.
        let diff = || mirror.descends_from(to, &from).then(|| mirror.changed(&from, to).ok())?;
        let changed = diffs
            .entry((new.stack.repository.clone(), from.clone()))
            .or_insert_with(diff)
            .as_ref()?;
        let settled = self.settled.lock();
        let Settled { lease, input_paths, .. } =
            settled.as_ref().filter(|it| it.version == old.version)?;
        let is_touched = changed.iter().any(|path| input_paths.is_touched_by(path));
        (!is_touched).then(|| SkippedCommit { lease: lease.clone(), from, to: to.clone() })
    }

    /// Gives the worker its spec, and a reason to act unless nothing is new or the commit `is_recorded`.
    fn send(&self, mut new: Option<StackSpec>, is_recorded: bool) {
        self.spec.send_if_modified(|old| {
            let mut differs = old.is_some() != new.is_some();
            if let Some((old, new)) = old.as_ref().zip(new.as_mut()) {
                let has_same_settings = old.has_same_settings(new);
                differs = !has_same_settings || old.tip != new.tip;
                if has_same_settings {
                    new.stack = Arc::clone(&old.stack);
                }
                if is_recorded || !differs {
                    new.version = old.version;
                }
            }
            *old = new;
            differs
        });
    }
}
