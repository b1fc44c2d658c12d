//! Which stacks are worked on now.
//!
//! Each piece of work names the keys that it needs a place under, and each key has so many places.
//! Of the work that fits, that with the highest priority goes first, and then that which was due first.

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::tasks::alongside;
use crate::provider::pool;
use crate::runner::ReadLimits;

/// Work that takes longer, because it is large or its provider is slow, makes way for the next.
const MAX_SHORT_TIME: Duration = Duration::from_secs(3);
/// Nothing is known of the provider of a first check, so one that hangs would hold up all others.
const MAX_FIRST_CHECK_TIME: Duration = Duration::from_secs(10);
/// Routine plans that hang come back again and again, so they make way sooner than urgent ones.
const MAX_ROUTINE_PLAN_TIME: Duration = Duration::from_secs(10);
/// After this, work whose provider hangs no longer counts against the other work of that provider.
const MAX_PROVIDER_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A push or a request.
    Urgent,
    /// A routine check of a stack whose read limits are not known yet.
    FirstCheck,
    Routine,
}

/// Work moves on to the next lane as it lasts, so that what is slow holds no place of what is quick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    #[default]
    Short,
    Long,
    Stalled,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key {
    Short,
    /// Routine work and the rest each have their places in a lane. Neither can take all of `Short`.
    Lane {
        lane: Lane,
        is_routine: bool,
    },
    Reads(pool::Key),
    FirstCheck,
    /// Routine plans wait for their read limits, and must not keep the others waiting meanwhile.
    CloudPlan {
        is_routine: bool,
    },
}

pub struct WorkQueue {
    cores: usize,
    state: Mutex<State>,
}

/// The number tells apart work that is due at the same instant.
type Rank = (Priority, Instant, u64);

#[derive(Default)]
struct State {
    taken: HashMap<Key, usize>,
    /// By the keys that they need, so that finding the next takes no walk through all of them.
    waiting: BTreeMap<Vec<Key>, BTreeMap<Rank, oneshot::Sender<()>>>,
    count: u64,
}

/// A place under each of some keys, or in the queue for them, until it is dropped.
pub struct Permit<'a> {
    queue: &'a WorkQueue,
    keys: Mutex<Vec<Key>>,
    rank: Rank,
}

impl WorkQueue {
    pub fn new(cores: usize) -> Self {
        Self { cores, state: Mutex::default() }
    }

    fn places(&self, key: Key) -> usize {
        let for_each_core = match key {
            // Most of a reconciliation is spent waiting for providers.
            Key::Short => 4,
            Key::Lane { lane: Lane::Short, is_routine: true } => 2,
            Key::Lane { lane: Lane::Short, is_routine: false } => 3,
            Key::Lane { .. } => 12,
            // Further checks would only wait for reads, and keep other stacks from their turns.
            Key::Reads(_) => return 4,
            Key::FirstCheck => 1,
            // A fresh process of a cloud's provider takes over a hundred megabytes.
            Key::CloudPlan { is_routine: true } => 1,
            Key::CloudPlan { is_routine: false } => 2,
        };
        for_each_core * self.cores
    }

    /// Work that leaves the queue and comes back with the same `due` loses nothing. Only routine
    /// checks wait for their `read_limits`.
    pub async fn admit(
        &self,
        priority: Priority,
        due: Instant,
        read_limits: &ReadLimits,
        lane: Lane,
    ) -> Permit<'_> {
        let is_routine = priority == Priority::Routine || lane != Lane::Short;
        let mut keys = vec![Key::Lane { lane, is_routine }];
        keys.extend((lane == Lane::Short).then_some(Key::Short));
        match priority {
            Priority::FirstCheck if lane == Lane::Short => keys.push(Key::FirstCheck),
            Priority::Routine if lane != Lane::Stalled => {
                keys.extend(read_limits.iter().copied().map(Key::Reads))
            }
            _ => {}
        }
        self.take(keys, priority, due).await
    }

    pub async fn cloud_plan<T>(&self, is_routine: bool, plan: impl Future<Output = T>) -> T {
        let permit =
            self.take(vec![Key::CloudPlan { is_routine }], Priority::Urgent, Instant::now()).await;
        let leaving = async {
            sleep(if is_routine { MAX_ROUTINE_PLAN_TIME } else { MAX_PROVIDER_TIME }).await;
            permit.release(|_| true);
        };
        alongside(plan, leaving).await
    }

    async fn take(&self, keys: Vec<Key>, priority: Priority, due: Instant) -> Permit<'_> {
        let (sender, admitted) = oneshot::channel();
        let permit = {
            let mut state = self.state.lock();
            state.count += 1;
            let rank = (priority, due, state.count);
            state.waiting.entry(keys.clone()).or_default().insert(rank, sender);
            self.dispatch(&mut state);
            Permit { queue: self, keys: Mutex::new(keys), rank }
        };
        // Only dropping the permit drops the sender unused.
        let _ = admitted.await;
        permit
    }

    fn dispatch(&self, state: &mut State) {
        while let Some(keys) = self.next(state) {
            keys.iter().for_each(|key| *state.taken.entry(*key).or_default() += 1);
            let first = state.waiting.get_mut(&keys).and_then(BTreeMap::pop_first);
            first.into_iter().for_each(|(_, sender)| _ = sender.send(()));
        }
    }

    /// The keys of the first work that fits.
    fn next(&self, state: &mut State) -> Option<Vec<Key>> {
        state.waiting.retain(|_, alike| !alike.is_empty());
        let firsts = state.waiting.iter().map(|(keys, alike)| (alike.keys().next(), keys));
        // Work that needs two read limits keeps a place under each, or both might never be free at once.
        let mut kept = HashMap::<Key, usize>::new();
        for (_, keys) in BTreeMap::from_iter(firsts) {
            let used = |key| state.taken.get(key).unwrap_or(&0) + kept.get(key).unwrap_or(&0);
            if keys.iter().all(|key| used(key) < self.places(*key)) {
                return Some(keys.clone());
            }
            let reads = keys.iter().filter(|key| matches!(key, Key::Reads(_)));
            reads.for_each(|key| *kept.entry(*key).or_default() += 1);
        }
        None
    }
}

impl Permit<'_> {
    /// Once `urgent` is cancelled, the work waits for no read limit, and so needs no place under one.
    /// Until then, it is told to `stop` if it has outlasted its lane and the next one is full. Also
    /// gives the lane in which it should then queue again.
    pub async fn spend<T>(
        self,
        work: impl Future<Output = T>,
        urgent: &CancellationToken,
        stop: &CancellationToken,
    ) -> (T, Lane) {
        let ((priority, due, _), began, next) =
            (self.rank, Instant::now(), Mutex::new(Lane::Short));
        let is_in = |lane| {
            self.keys
                .lock()
                .iter()
                .any(|key| matches!(key, Key::Lane { lane: own, .. } if *own >= lane))
        };
        let moving = async {
            let mut place = None;
            for (lane, after) in [(Lane::Long, MAX_SHORT_TIME), (Lane::Stalled, MAX_PROVIDER_TIME)]
            {
                if is_in(lane) {
                    continue;
                }
                sleep_until(began + after).await;
                let is_routine = priority != Priority::Urgent && !urgent.is_cancelled();
                let mut taking =
                    pin!(self.queue.take(vec![Key::Lane { lane, is_routine }], priority, due));
                place = Some(match taking.as_mut().now_or_never() {
                    Some(permit) => permit,
                    None if is_routine => {
                        *next.lock() = lane;
                        stop.cancel();
                        break;
                    }
                    None => taking.await,
                });
                self.release(|key| matches!(key, Key::Short | Key::Lane { .. }));
            }
            place
        };
        let leaving = async {
            urgent.run_until_cancelled(sleep(MAX_FIRST_CHECK_TIME)).await;
            self.release(|key| key == Key::FirstCheck);
            urgent.run_until_cancelled(sleep_until(began + MAX_PROVIDER_TIME)).await;
            self.release(|key| matches!(key, Key::Reads(_)));
        };
        let done = alongside(work, join(moving, leaving)).await;
        (done, next.into_inner())
    }

    fn release(&self, is_released: impl Fn(Key) -> bool) {
        let mut state = self.queue.state.lock();
        for key in self.keys.lock().extract_if(.., |key| is_released(*key)) {
            state.taken.entry(key).and_modify(|count| *count -= 1);
        }
        state.taken.retain(|_, count| *count > 0);
        self.queue.dispatch(&mut state);
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let keys = self.keys.get_mut();
        let mut state = self.queue.state.lock();
        // Work that leaves the queue has taken nothing.
        if state.waiting.get_mut(keys).and_then(|alike| alike.remove(&self.rank)).is_some() {
            keys.clear();
        }
        drop(state);
        self.release(|_| true);
    }
}

#[cfg(test)]
mod tests {
    use Priority::{FirstCheck, Routine, Urgent};
    use futures_util::future::join_all;

    use super::*;
    use crate::provider::pool::KeyBuilder;

    /// One for each letter.
    fn limits(names: &str) -> ReadLimits {
        names.bytes().map(|name| KeyBuilder::default().with([name]).finish()).collect()
    }

    /// A priority, its read limits, and how many seconds it takes.
    type Work = (Priority, &'static str, u64);

    async fn run(queue: &WorkQueue, (priority, names, seconds): Work, due: Instant) {
        let mut lane = Lane::Short;
        loop {
            let permit = queue.admit(priority, due, &limits(names), lane).await;
            let stop = CancellationToken::new();
            let done;
            let work =
                stop.run_until_cancelled(async { sleep(Duration::from_secs(seconds)).await });
            (done, lane) = permit.spend(work, &CancellationToken::new(), &stop).await;
            if done.is_some() {
                return;
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn any_number_of_hung_checks_leaves_room_for_quick_and_for_slow_ones() {
        let (queue, began) = (WorkQueue::new(2), Instant::now());
        let hung = join_all((0..200).map(|_| run(&queue, (Routine, "", 100_000), began)));
        let healthy = async {
            sleep(Duration::from_secs(600)).await;
            for seconds in [1, 20] {
                let due = Instant::now();
                run(&queue, (Routine, "", seconds), due).await;
                assert_eq!(due.elapsed().as_secs(), seconds);
            }
        };
        alongside(healthy, hung).await;
    }

    #[tokio::test(start_paused = true)]
    async fn work_waits_only_for_what_needs_the_same_places() {
        // Cores, so many pieces of work, the work that comes after them, and its wait in seconds.
        let cases: [(_, _, Work, _, _); 9] = [
            (1, 100, (Routine, "", 1), (Urgent, ""), 0),
            (1, 100, (Routine, "", 600), (Urgent, ""), 0),
            (1, 100, (Routine, "", 1), (Routine, ""), 50),
            (1, 100, (Routine, "", 1), (FirstCheck, ""), 0),
            (1, 100, (Urgent, "", 1), (Routine, ""), 0),
            (1, 100, (FirstCheck, "", 1), (Urgent, ""), 0),
            (1, 2, (Routine, "", 600), (Routine, ""), 3),
            (4, 100, (Routine, "a", 2), (Routine, "b"), 0),
            (4, 4, (Routine, "a", 600), (Routine, "a"), 30),
        ];
        for (index, (cores, count, work, (priority, names), expected)) in
            cases.into_iter().enumerate()
        {
            let (queue, began) = (WorkQueue::new(cores), Instant::now());
            let waiting = async {
                sleep(Duration::from_millis(1)).await;
                run(&queue, (priority, names, 0), Instant::now()).await;
                began.elapsed().as_secs()
            };
            let (_, waited) =
                tokio::join!(join_all((0..count).map(|_| run(&queue, work, began))), waiting);
            assert_eq!(waited, expected, "case {index}");
            assert!(queue.state.lock().taken.is_empty());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn work_that_leaves_and_comes_back_keeps_its_place() {
        let (queue, due) = (WorkQueue::new(1), Instant::now());
        let later = due + Duration::from_millis(1);
        let leaving = async {
            sleep(Duration::from_millis(1)).await;
            let first_try = run(&queue, (Routine, "", 0), due);
            tokio::time::timeout(Duration::from_millis(500), first_try).await.unwrap_err();
            run(&queue, (Routine, "", 0), due).await;
            due.elapsed().as_secs()
        };
        let others = join_all((0..100).map(|_| run(&queue, (Routine, "", 1), later)));
        assert_eq!(tokio::join!(others, leaving).1, 1);
    }

    #[tokio::test(start_paused = true)]
    async fn work_under_two_read_limits_is_not_passed_by_later_work_under_one() {
        let (queue, due) = (&WorkQueue::new(16), Instant::now());
        let later = due + Duration::from_millis(1);
        // Their checks never end at the same time.
        let others = |name, delay| async move {
            sleep(Duration::from_millis(delay)).await;
            join_all((0..100).map(|_| run(queue, (Routine, name, 2), later))).await;
        };
        let both = async {
            sleep(Duration::from_millis(1100)).await;
            run(queue, (Routine, "ab", 0), due).await;
            due.elapsed().as_secs()
        };
        assert_eq!(tokio::join!(others("a", 0), others("b", 1000), both).2, 3);
    }

    #[tokio::test(start_paused = true)]
    async fn each_core_runs_one_routine_and_two_urgent_cloud_plans_unless_they_hang() {
        for (seconds, routine, urgent) in [(5, 30, 15), (600, 650, 660)] {
            let (queue, began) = (WorkQueue::new(1), Instant::now());
            let six = async |is_routine| {
                let plan = || async { sleep(Duration::from_secs(seconds)).await };
                join_all((0..6).map(|_| queue.cloud_plan(is_routine, plan()))).await;
                began.elapsed().as_secs()
            };
            assert_eq!(tokio::join!(six(true), six(false)), (routine, urgent));
        }
    }
}
