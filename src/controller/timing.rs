//! When a stack is due next.

use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::source::Backoff;

const FIRST_RETRY: Duration = Duration::from_secs(5);
pub const MAX_RETRY_DELAY: Duration = Duration::from_secs(600);
/// The back-off of failed checks grows at least to this, however short the interval.
const MIN_RETRY_CAP: Duration = Duration::from_secs(60);

/// How a turn ended.
#[derive(Clone, Copy, Debug)]
pub enum WorkResult {
    /// It checked nothing: it had only a commit to record, or news came while it queued.
    Recorded,
    /// With the wait after which something will have changed, if one is known.
    Done(Option<Duration>),
    /// Something could not be planned. If the objects were `checked` all the same, that goes on at its pace.
    Failed { checked: bool, sooner: Option<Duration> },
}

pub struct Schedule {
    next: Instant,
    failures: i32,
    is_requested: bool,
    /// Checks keep to a beat that starts here, plus `phase` of an interval.
    origin: Instant,
    phase: f64,
}

impl Schedule {
    /// Stacks with different phases, from 0 to 1, are checked at different parts of the interval.
    pub fn new(phase: f64) -> Self {
        let now = Instant::now();
        Self { next: now, failures: 0, is_requested: false, origin: now, phase }
    }

    /// Whether more than its timer has made it due.
    pub fn is_requested(&self) -> bool {
        self.is_requested
    }

    /// Makes it due, as its timer would.
    pub fn bring_forward(&mut self) {
        self.next = Instant::now();
    }

    pub fn due_at(&self) -> Instant {
        self.next
    }

    /// From half an interval to a whole one. A beat that is nearer is skipped, in two equal steps.
    fn until_beat(&self, interval: Duration) -> Duration {
        let passed = self.origin.elapsed().div_duration_f64(interval) + 1.0 - self.phase;
        let left = 1.0 - passed.fract();
        interval.mul_f64(if left >= 0.5 { left } else { (left + 1.0) / 2.0 })
    }

    pub fn is_due(&self) -> bool {
        self.next <= Instant::now()
    }

    pub fn after(&mut self, turn: WorkResult, interval: Duration) {
        let (wait, sooner) = match turn {
            WorkResult::Recorded => return,
            WorkResult::Done(sooner) => {
                self.failures = 0;
                (self.until_beat(interval), sooner)
            }
            WorkResult::Failed { checked, sooner } => {
                self.failures = self.failures.saturating_add(1);
                let longest = if checked { interval } else { interval.max(MIN_RETRY_CAP) };
                let retry = Backoff {
                    first: interval.min(FIRST_RETRY),
                    longest: longest.min(MAX_RETRY_DELAY),
                };
                (jittered(retry.after(self.failures)), sooner)
            }
        };
        self.is_requested = false;
        self.next = Instant::now() + sooner.map_or(wait, |sooner| sooner.min(wait));
    }

    /// Returns when the stack is due, or when `news` comes, which by itself does not make it so.
    pub async fn wait(&mut self, requests: &Notify, news: impl Future) {
        tokio::select! {
            biased;
            () = requests.notified() => (self.next, self.is_requested) = (Instant::now(), true),
            () = tokio::time::sleep_until(self.next) => {}
            _ = news => {}
        }
    }
}

/// The wait after the given number of failed applies in a row.
pub fn backoff(failures: i32) -> Duration {
    jittered(Backoff { first: FIRST_RETRY, longest: MAX_RETRY_DELAY }.after(failures))
}

/// Up to a quarter shorter, so that stacks which failed together do not try again together.
fn jittered(wait: Duration) -> Duration {
    let milliseconds = u64::try_from(wait.as_millis()).unwrap_or(u64::MAX);
    Duration::from_millis(milliseconds - fastrand::u64(..=milliseconds / 4))
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    const fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    async fn waited(timing: &mut Schedule, requests: &Notify) -> Duration {
        let began = Instant::now();
        timing.wait(requests, pending::<()>()).await;
        began.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn each_way_to_end_a_turn_has_its_wait() {
        let (done, soon) = (WorkResult::Done(None), WorkResult::Done(Some(seconds(7))));
        let [blind, checked] =
            [false, true].map(|checked| WorkResult::Failed { checked, sooner: None });
        let cases: [(u64, &[WorkResult], &[u64]); 6] = [
            (60, &[done, soon, done], &[60, 7, 60]),
            (5, &[soon], &[5]),
            (60, &[blind, blind, blind, done, blind], &[5, 10, 20, 60, 5]),
            (1, &[blind; 8], &[1, 2, 4, 8, 16, 32, 60, 60]),
            (1, &[checked; 3], &[1, 1, 1]),
            (3600, &[checked; 9], &[5, 10, 20, 40, 80, 160, 320, 600, 600]),
        ];
        for (interval, turns, waits) in cases {
            let mut timing = Schedule::new(0.0);
            for (&turn, &longest) in turns.iter().zip(waits) {
                timing.after(turn, seconds(interval));
                let jitter = match turn {
                    WorkResult::Failed { .. } => 0.75,
                    WorkResult::Done(Some(_)) => 1.0,
                    _ => 0.5,
                };
                let allowed = seconds(longest).mul_f64(jitter)..=seconds(longest);
                let waited = waited(&mut timing, &Notify::new()).await;
                assert!(allowed.contains(&waited), "{waited:?} after {turn:?} at {interval} s");
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn stacks_that_start_together_spread_over_the_interval_and_keep_their_beat() {
        for (phase, expected) in
            [(0.0, [60, 120, 180]), (0.25, [38, 75, 135]), (0.75, [45, 105, 165])]
        {
            let (mut timing, began) = (Schedule::new(phase), Instant::now());
            for second in expected {
                tokio::time::advance(seconds(1)).await;
                timing.after(WorkResult::Done(None), seconds(60));
                waited(&mut timing, &Notify::new()).await;
                assert_eq!(began.elapsed().as_secs_f64().round(), f64::from(second), "{phase}");
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_commit_that_is_only_recorded_neither_hastens_nor_delays_the_check() {
        let (mut timing, requests) = (Schedule::new(0.0), Notify::new());
        timing.after(WorkResult::Done(None), seconds(60));
        tokio::time::advance(seconds(45)).await;
        timing.wait(&requests, ready(())).await;
        assert!(!timing.is_due());
        timing.after(WorkResult::Recorded, seconds(60));
        assert_eq!(waited(&mut timing, &requests).await, seconds(15));
    }

    #[tokio::test(start_paused = true)]
    async fn requests_cut_a_wait_short_and_collapse_into_one() {
        let (mut timing, requests) = (Schedule::new(0.0), Notify::new());
        (0..3).for_each(|_| requests.notify_one());
        for expected in [0, 60] {
            timing.after(WorkResult::Done(None), seconds(60));
            assert_eq!(waited(&mut timing, &requests).await, seconds(expected));
            assert!(timing.is_due());
        }
    }

    #[test]
    fn applies_that_failed_together_are_not_retried_together() {
        let waits: std::collections::BTreeSet<_> = (0..50).map(|_| backoff(i32::MAX)).collect();
        assert!(waits.len() > 25 && waits.iter().all(|wait| (450..=600).contains(&wait.as_secs())));
    }
}
