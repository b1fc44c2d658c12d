//! Whether windows let a stack be changed at some time.

use jiff::Timestamp;

use super::Deferral;
use crate::settings::{Window, WindowKind};
use crate::store::Cause;

/// How many openings and ends to look through for a time that is free.
const MAX_STEPS: usize = 500;

/// Deny wins. With no allow window, all other times are allowed.
pub fn closed(windows: &[Window], now: Timestamp) -> Option<Deferral> {
    let (denying, mut next) = obstacle(windows, now)?;
    let cause = |until| match denying {
        Some(window) => Cause::DenyWindow { cron: window.cron().to_string(), until },
        None => Cause::NoAllowWindow { until },
    };
    for _ in 0..MAX_STEPS {
        let Some(time) = next else { break };
        match obstacle(windows, time) {
            Some((_, later)) => next = later,
            None => return Some(Deferral { cause: cause(next), until: next }),
        }
    }
    Some(Deferral { cause: cause(None), until: next })
}

/// Set if changes are forbidden at `time`: to the deny window, if one does that, and to the earliest
/// time at which they might not be.
fn obstacle(windows: &[Window], time: Timestamp) -> Option<(Option<&Window>, Option<Timestamp>)> {
    let of = |kind| windows.iter().filter(move |window| window.kind == kind);
    if let Some((window, end)) =
        of(WindowKind::Deny).find_map(|it| Some((it, it.open_until(time)?)))
    {
        return Some((Some(window), Some(end)));
    }
    let mut allowing = of(WindowKind::Allow).peekable();
    allowing.peek()?;
    if allowing.clone().any(|window| window.open_until(time).is_some()) {
        return None;
    }
    Some((None, allowing.filter_map(|it| it.next_start(time)).min()))
}

#[cfg(test)]
mod tests {
    use WindowKind::{Allow, Deny};
    use jiff::SignedDuration;
    use jiff::tz::TimeZone;

    use super::*;

    #[test]
    fn deny_wins_and_a_window_keeps_to_its_zone() {
        let window = |kind, cron, hours, zone| {
            let zone = TimeZone::posix(zone).unwrap();
            Window::new(kind, cron, SignedDuration::from_hours(hours), zone).unwrap()
        };
        let nights = window(Allow, "0 22 * * *", 4, "CET-1CEST,M3.5.0,M10.5.0/3");
        let weekend = window(Deny, "0 0 * * SAT", 48, "UTC0");
        let always = window(Deny, "* * * * *", 1, "UTC0");
        let both = [nights.clone(), weekend.clone()];
        // The 6th of March is a Friday, and summer time begins on the 29th.
        let cases: [(&[Window], _, _); 10] = [
            (&[], "03-06T12:00:00", None),
            (
                &both[..1],
                "03-06T20:59:59.9",
                Some("no allow window is open, until 2026-03-06T21:00:00Z"),
            ),
            (&both[..1], "03-06T21:00:00", None),
            (&both[..1], "03-07T00:59:59.9", None),
            (
                &both[..1],
                "03-07T01:00:00",
                Some("no allow window is open, until 2026-03-07T21:00:00Z"),
            ),
            (
                &both[..1],
                "03-29T12:00:00",
                Some("no allow window is open, until 2026-03-29T20:00:00Z"),
            ),
            (&both[1..], "03-06T23:59:59", None),
            (
                &both,
                "03-07T00:30:00",
                Some("the deny window `0 0 * * SAT` is open, until 2026-03-09T00:00:00Z"),
            ),
            (&both, "03-09T00:30:00", None),
            (&[nights, always], "03-06T22:00:00", Some("the deny window `* * * * *` is open")),
        ];
        for (windows, time, expected) in cases {
            let deferral = closed(windows, format!("2026-{time}Z").parse().unwrap());
            assert_eq!(deferral.map(|it| it.cause.to_string()).as_deref(), expected, "at {time}");
        }
    }
}
