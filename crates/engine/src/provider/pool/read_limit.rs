//! How fast routine checks may read through one provider configuration.

use std::num::NonZeroU32;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::provider::Problem;

/// So much unused time is kept, which lets a small stack read all at once.
const BURST: Duration = Duration::from_secs(2);
const SLOWEST: u32 = 64;
/// The rate doubles again after each such time without a complaint.
const RECOVERY: Duration = Duration::from_secs(60);
const COMPLAINTS: [&str; 9] = [
    "throttl",
    "rate exceeded",
    "rate limit",
    "ratelimit",
    "requestlimitexceeded",
    "too many requests",
    "toomanyrequests",
    "quota exceeded",
    "slowdown",
];

pub struct ReadLimit {
    period: Duration,
    state: Mutex<State>,
}

struct State {
    /// When the reads that have been let through are paid for.
    paid_until: Option<Instant>,
    /// By how much the API has slowed the rate, and when it last did.
    throttled: Option<(u32, Instant)>,
}

impl ReadLimit {
    pub fn new(per_second: NonZeroU32) -> Self {
        Self {
            period: Duration::from_secs(1) / per_second.get(),
            state: Mutex::new(State { paid_until: None, throttled: None }),
        }
    }

    /// Whether a new limit would do just the same.
    pub fn is_idle(&self) -> bool {
        let state = self.state.lock();
        state.slowdown() == 1 && state.paid_until.is_none_or(|until| until <= Instant::now())
    }

    /// Waits until one more read is allowed.
    pub async fn read(&self) {
        let (now, paid_until) = (Instant::now(), {
            let mut state = self.state.lock();
            let from = state.paid_until.map_or(Instant::now(), |it| it.max(Instant::now()));
            let cost = self.period * state.slowdown();
            *state.paid_until.insert(from + cost)
        });
        if paid_until > now + BURST {
            sleep_until(paid_until - BURST).await;
        }
    }

    /// Halves the rate. The calls that were under way together count as one complaint.
    pub fn back_off(&self) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        if state.throttled.is_none_or(|(_, at)| now - at >= Duration::from_secs(1)) {
            state.throttled = Some((SLOWEST.min(state.slowdown() * 2), now));
            state.paid_until = state.paid_until.max(Some(now + BURST));
        }
    }

    /// The protocol has no code for this, so only the text can tell.
    pub fn is_complaint(Problem { diagnostic, .. }: &Problem) -> bool {
        let detail = diagnostic.detail.as_deref().unwrap_or_default();
        let text = format!("{} {detail}", diagnostic.summary).to_lowercase();
        diagnostic.is_error() && COMPLAINTS.iter().any(|words| text.contains(words))
    }
}

impl State {
    fn slowdown(&self) -> u32 {
        let Some((slowdown, at)) = self.throttled else { return 1 };
        (slowdown >> (at.elapsed().as_secs() / RECOVERY.as_secs()).min(31)).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lang::Diagnostic;

    async fn seconds_for(limit: &ReadLimit, reads: u32) -> u64 {
        let began = Instant::now();
        for _ in 0..reads {
            limit.read().await;
        }
        began.elapsed().as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn reads_keep_to_the_rate_which_halves_at_a_complaint_and_recovers() {
        let limit = ReadLimit::new(NonZeroU32::new(10).unwrap());
        assert_eq!(seconds_for(&limit, 20).await, 0);
        assert_eq!(seconds_for(&limit, 50).await, 5);
        (0..3).for_each(|_| limit.back_off());
        assert_eq!(seconds_for(&limit, 50).await, 10);
        limit.back_off();
        assert_eq!(seconds_for(&limit, 50).await, 20);
        tokio::time::advance(RECOVERY * 2).await;
        assert_eq!(seconds_for(&limit, 70).await, 5);
    }

    #[test]
    fn only_an_error_about_the_rate_is_a_complaint() {
        for (diagnostic, expected) in [
            (Diagnostic::error("reading VPC").detail("api error RequestLimitExceeded"), true),
            (Diagnostic::error("googleapi: Error 403: rateLimitExceeded"), true),
            (Diagnostic::error("unexpected status 429 Too Many Requests"), true),
            (Diagnostic::error("reading VPC (vpc-429): access denied"), false),
            (Diagnostic::warning("`throttle_settings` is deprecated"), false),
        ] {
            assert_eq!(ReadLimit::is_complaint(&diagnostic.into()), expected);
        }
    }
}
