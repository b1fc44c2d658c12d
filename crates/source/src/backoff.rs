//! A wait that doubles with each failure in a row.

use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Backoff {
    /// After the first failure.
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    pub fn after(self, failures: impl Into<i64>) -> Duration {
        let doublings = failures.into().clamp(1, 16) - 1;
        self.longest.min(self.first.saturating_mul(1 << doublings))
    }
}
