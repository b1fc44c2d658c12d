mod browser;
mod client;
mod cluster;
mod git_server;
mod gitea;
mod identity_provider;
mod postgres;
mod process;
mod receiver;
mod servers;
mod site;
mod visit;

use std::fmt::Debug;
use std::time::{Duration, Instant};

pub use browser::Browser;
pub use client::Daemon;
pub use cluster::{Cluster, KEY, OTHER_KEY, replica};
use git_server::GitServer;
pub use gitea::{Gitea, ssh_keygen};
pub use identity_provider::{FakeProvider, SigningKey};
pub use postgres::Postgres;
pub use process::{Process, is_running, output_of};
pub use receiver::{Post, Receiver};
pub use servers::{agent_trusting, free_ports, ordinary_account};
pub use site::{Site, data, file};
pub use visit::Visit;

/// Waits until `look` gives something that is `good`.
#[track_caller]
pub fn eventually<T: Debug>(mut look: impl FnMut() -> T, good: impl Fn(&T) -> bool) -> T {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        let seen = look();
        if good(&seen) {
            return seen;
        }
        assert!(Instant::now() < deadline, "gave up waiting; last seen: {seen:#?}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// `text` is a string, or a JSON value that is one.
#[track_caller]
pub fn assert_mentions(text: impl Into<serde_json::Value>, part: &str) {
    let text = text.into();
    assert!(text.as_str().is_some_and(|text| text.contains(part)), "{part:?} is not in {text}");
}

pub fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
