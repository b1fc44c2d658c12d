//! Ways to run a piece of work.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, spawn_blocking};
use tracing::{Instrument, Span};

/// Work that takes more CPU time than this has probably used much memory too.
const LARGE_WORK: Duration = Duration::from_millis(200);

/// Runs `side` too, for as long as `work` lasts. If `side` ends first, what it gave is kept until then.
pub async fn alongside<T>(work: impl Future<Output = T>, side: impl Future) -> T {
    let endless = async {
        let _kept = side.await;
        std::future::pending().await
    };
    tokio::select! {
        biased;
        never = endless => never,
        done = work => done,
    }
}

/// There, checking out and evaluating hold up neither the API nor the leases.
pub fn on_own_thread<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    let (runtime, span) = (Handle::current(), Span::current());
    spawn_blocking(move || {
        let began = thread_cpu_time();
        let result = runtime.block_on(work.instrument(span));
        if thread_cpu_time() - began > LARGE_WORK {
            release_free_memory();
        }
        result
    })
}

fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// glibc keeps freed memory for the thread that used it, and the next large plan runs on another.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and may be called from any thread.
    unsafe {
        libc::malloc_trim(0);
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::sync::Semaphore;
    use tokio::task::yield_now;

    use super::*;

    #[tokio::test]
    async fn only_the_work_decides_the_end_and_the_side_holds_its_permit_until_then() {
        assert_eq!(alongside(async { 1 }, pending::<()>()).await, 1);

        let semaphore = Semaphore::new(1);
        let work = async {
            yield_now().await;
            semaphore.available_permits()
        };
        assert_eq!(alongside(work, semaphore.acquire()).await, 0);
        assert_eq!(semaphore.available_permits(), 1);
    }
}
