//! The parts of the integration tests that start programs and call the API.

#[path = "../../tests/it/registry/certificate.rs"]
pub mod certificate;
#[path = "../../tests/it/daemon/support/client.rs"]
mod client;
#[path = "../../tests/it/daemon/backends/cluster.rs"]
pub mod cluster;
#[path = "../../tests/it/daemon/support/postgres.rs"]
pub mod postgres;
#[path = "../../tests/it/daemon/support/process.rs"]
mod process;
#[path = "../../tests/it/daemon/support/servers.rs"]
mod servers;
#[path = "../../tests/it/daemon/support/site.rs"]
#[expect(clippy::new_without_default, reason = "it is public only here")]
mod site;

use std::fmt::Debug;
use std::time::{Duration, Instant};

pub use client::*;
pub use process::*;
pub use servers::*;
pub use site::*;

/// Waits until `look` gives something that is `good`.
#[track_caller]
pub fn eventually<T: Debug>(look: impl FnMut() -> T, good: impl Fn(&T) -> bool) -> T {
    poll(Duration::from_millis(50), look, good)
}

/// The same, with a `pause` between looks. A fleet takes far longer to settle than a test waits.
#[track_caller]
pub fn poll<T: Debug>(
    pause: Duration,
    mut look: impl FnMut() -> T,
    good: impl Fn(&T) -> bool,
) -> T {
    let deadline = Instant::now() + Duration::from_secs(900);
    loop {
        let seen = look();
        if good(&seen) {
            return seen;
        }
        assert!(Instant::now() < deadline, "gave up waiting; last seen: {seen:#?}");
        std::thread::sleep(pause);
    }
}
