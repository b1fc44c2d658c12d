//! Provider processes that outlast a check. They only ever read and plan.

mod key;
mod read_limit;
mod rules;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub(super) use self::key::named_files;
pub use self::key::{Key, KeyBuilder};
pub use self::read_limit::ReadLimit;
pub use self::rules::{PoolLimits, ProviderRules, Rules};
use super::plugin::{Memory, Plugin};
use super::{Problem, Processes, Reply};
use crate::lang::Diagnostic;
use crate::module::addr::ProviderSource;
use crate::value::Value;

/// Each takes a thread and four file descriptors.
const MAX_PROCESSES: usize = 128;

pub struct Pool {
    pub rules: Rules,
    /// The working folder of shared processes. Nothing is in it, so they see no stack's files.
    empty_folder: PathBuf,
    members: Mutex<HashMap<Key, Arc<Member>>>,
    /// Retired, and alive until the last check that uses them is over.
    draining: Mutex<Vec<Weak<Member>>>,
    read_limits: Mutex<HashMap<Key, Arc<ReadLimit>>>,
    is_closed: AtomicBool,
}

/// One process. Dropping it kills that.
pub struct Member {
    key: Key,
    source: ProviderSource,
    is_shared: bool,
    born: Instant,
    plugin: OnceCell<Result<Arc<Plugin>, Vec<Problem>>>,
    memory: Mutex<Memory>,
}

/// The processes that a stack's last check used.
#[derive(Default)]
pub struct Loans(Vec<Weak<Member>>);

/// What the processes of one provider take.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub processes: usize,
    memory: Memory,
}

impl Usage {
    /// The program's own pages are there once, however many processes run it.
    pub fn bytes(&self) -> u64 {
        self.memory.private + self.memory.program
    }

    fn add(&mut self, member: &Member) {
        let own = *member.memory.lock();
        self.processes += 1;
        self.memory.private += own.private;
        self.memory.program = self.memory.program.max(own.program);
    }
}

impl Pool {
    pub fn new(rules: Rules, empty_folder: PathBuf) -> Self {
        let (members, draining, read_limits, is_closed) = Default::default();
        Self { rules, empty_folder, members, draining, read_limits, is_closed }
    }

    /// A process as `processes` would start it, configured with `config` if there is one. `scope`
    /// stands for both. The member must go back through [`Pool::take_back`].
    pub(super) async fn lend(
        &self,
        processes: &Processes,
        source: &ProviderSource,
        config: Option<&Value>,
        scope: Key,
    ) -> (Arc<Member>, Reply<Arc<Plugin>>) {
        let (key, is_shared) = key::of_process(processes, config, scope, self.rules.of(source));
        let current = self.members.lock().get(&key).cloned();
        current.into_iter().filter(|it| self.is_spent(it)).for_each(|it| self.retire(&it));
        let member = {
            let mut members = self.members.lock();
            let new = || {
                let (source, born) = (source.clone(), Instant::now());
                let (plugin, memory) = Default::default();
                Arc::new(Member { key, source, is_shared, born, plugin, memory })
            };
            Arc::clone(members.entry(key).or_insert_with(new))
        };
        let start = async || {
            let folder = is_shared.then_some(self.empty_folder.as_path());
            if let Some(folder) = folder {
                std::fs::create_dir_all(folder).map_err(|it| vec![Diagnostic::error(it).into()])?;
            }
            let is_rate_limited = self.rules.of(source).reads_per_second.is_some();
            let launched = processes.launch(source, folder, is_rate_limited).await;
            let plugin = launched.map_err(|it| vec![it.into()])?;
            if let Some(config) = config {
                let reply = plugin.configure(config).await;
                reply.value.ok_or(reply.problems)?;
            }
            Ok(Arc::new(plugin))
        };
        let reply = match member.plugin.get_or_init(start).await.clone() {
            Ok(plugin) => Reply::ok(plugin),
            Err(problems) => Reply { value: None, problems },
        };
        (member, reply)
    }

    /// Those that are not `trusted` serve no further check.
    pub(super) fn take_back(&self, lent: Vec<Arc<Member>>, trusted: bool, loans: &mut Loans) {
        // A configuration with a new token at each check would leave a trail of processes.
        let before = std::mem::replace(&mut loans.0, lent.iter().map(Arc::downgrade).collect());
        let before = Vec::from_iter(before.into_iter().filter_map(|member| member.upgrade()));
        before.iter().filter(|it| Arc::weak_count(it) == 0).for_each(|it| self.retire(it));
        for member in lent {
            if let Some(Ok(plugin)) = member.plugin.get() {
                *member.memory.lock() = plugin.memory();
            }
            if !trusted || !matches!(member.plugin.get(), Some(Ok(_))) {
                self.retire(&member);
            }
        }
        self.sweep();
    }

    /// Retires what is too old or too large, and then what does not fit. Blocks while those end.
    pub fn sweep(&self) {
        self.read_limits.lock().retain(|_, limit| Arc::strong_count(limit) > 1 || !limit.is_idle());
        self.draining.lock().retain(|member| member.strong_count() > 0);
        let mut members = Vec::from_iter(self.members.lock().values().cloned());
        members.extract_if(.., |member| self.is_spent(member)).for_each(|it| self.retire(&it));
        // Stacks come round in a cycle, so ending the longest unused would end each just before its turn.
        members.sort_by_key(|member| (!member.is_shared, member.born));
        let kept = fitting(&members, self.rules.limits.memory).min(MAX_PROCESSES);
        members.drain(kept..).for_each(|member| self.retire(&member));
    }

    /// Retires every process, and from now on each that comes back.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        let members = std::mem::take(&mut *self.members.lock());
        self.draining.lock().extend(members.values().map(Arc::downgrade));
    }

    /// As of the last check of each process. Those that drain count too.
    pub fn usage(&self) -> BTreeMap<ProviderSource, Usage> {
        let mut all = Vec::from_iter(self.members.lock().values().cloned());
        all.extend(self.draining.lock().iter().filter_map(Weak::upgrade));
        let mut usage = BTreeMap::<_, Usage>::new();
        all.iter().for_each(|member| usage.entry(member.source.clone()).or_default().add(member));
        usage
    }

    /// `None` if this provider's reads are free.
    pub(super) fn read_limit(
        &self,
        processes: &Processes,
        source: &ProviderSource,
        scope: Key,
    ) -> Option<(Key, Arc<ReadLimit>)> {
        let per_second = self.rules.of(source).reads_per_second?;
        let key = key::of_read_limit(processes, scope);
        let mut limits = self.read_limits.lock();
        let limit = limits.entry(key).or_insert_with(|| Arc::new(ReadLimit::new(per_second)));
        Some((key, Arc::clone(limit)))
    }

    fn is_spent(&self, member: &Member) -> bool {
        let PoolLimits { max_age, process_memory, .. } = self.rules.limits;
        self.is_closed.load(Ordering::Relaxed)
            || member.born.elapsed() >= max_age
            || member.memory.lock().private > process_memory
    }

    fn retire(&self, member: &Arc<Member>) {
        let mut members = self.members.lock();
        if members.get(&member.key).is_some_and(|current| Arc::ptr_eq(current, member)) {
            members.remove(&member.key);
            self.draining.lock().push(Arc::downgrade(member));
        }
    }
}

/// How many of the members, from the first on, take no more than `most_bytes` together.
fn fitting(members: &[Arc<Member>], most_bytes: u64) -> usize {
    let (mut by_source, mut bytes) = (BTreeMap::<_, Usage>::new(), 0);
    let first_too_many = members.iter().position(|member| {
        let usage = by_source.entry(&member.source).or_default();
        let before = usage.bytes();
        usage.add(member);
        bytes += usage.bytes() - before;
        bytes > most_bytes
    });
    first_too_many.unwrap_or(members.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_counts_once_against_the_budget() {
        let members = ["a", "b", "a"].map(|name| {
            Arc::new(Member {
                key: KeyBuilder::default().finish(),
                source: name.parse().unwrap(),
                is_shared: false,
                born: Instant::now(),
                plugin: OnceCell::new(),
                memory: Mutex::new(Memory { private: 1, program: 10 }),
            })
        });
        assert_eq!([10, 11, 21, 22, 23].map(|bytes| fitting(&members, bytes)), [0, 1, 1, 2, 3]);
    }
}
