//! Ends a runner process from within, since evaluation cannot be interrupted.

use std::sync::Arc;
use std::time::Duration;
use std::{fs, process, thread};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use super::protocol::{OUT_OF_MEMORY, STOPPED};

const INTERVAL: Duration = Duration::from_millis(20);
/// The CPU time that a load or a plan gets after it was told to end. Waiting for a provider takes none.
const GRACE: Duration = Duration::from_millis(400);
/// Longer than evaluation goes on by itself after a stop, and counted anew whenever the apply yields.
const GRACE_IN_APPLY: Duration = Duration::from_millis(1300);

#[derive(Default)]
pub struct Watchdog(Mutex<Deadline>);

#[derive(Default)]
struct Deadline {
    /// The CPU time from which the grace counts.
    since: Option<Duration>,
    is_applying: bool,
}

impl Watchdog {
    pub fn start(memory_limit: u64) -> Arc<Self> {
        let watchdog = Arc::new(Self::default());
        let own = Arc::clone(&watchdog);
        thread::spawn(move || {
            loop {
                thread::sleep(INTERVAL);
                if resident_bytes().is_some_and(|bytes| bytes > memory_limit) {
                    process::exit(OUT_OF_MEMORY);
                }
                let Deadline { since, is_applying } = *own.0.lock();
                let grace = if is_applying { GRACE_IN_APPLY } else { GRACE };
                if since.is_some_and(|since| cpu_time() > since + grace) {
                    process::exit(STOPPED);
                }
            }
        });
        watchdog
    }

    pub fn end_evaluation(&self) {
        self.0.lock().since.get_or_insert_with(cpu_time);
    }

    /// A plan that has come this far is applied, whatever was pushed meanwhile.
    pub fn begin_apply(&self, is_stopped: bool) {
        *self.0.lock() = Deadline { since: is_stopped.then(cpu_time), is_applying: true };
    }

    pub fn note_progress(&self) {
        self.0.lock().since.iter_mut().for_each(|since| *since = cpu_time());
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// Only Linux tells.
fn resident_bytes() -> Option<u64> {
    let pages: u64 =
        fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}
