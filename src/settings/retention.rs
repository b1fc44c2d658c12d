//! How long history is kept.

use std::time::Duration;

use super::entry::{Entry, Section};
use super::error::Problem;

/// It outlasts the corrections that loop detection counts, and `"6m"` cannot pass for six months.
const SHORTEST: Duration = Duration::from_secs(24 * 3600);
const MAX_DURATION: Duration = Duration::from_secs(36_525 * 24 * 3600);

/// `None` is for ever.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub history: Option<Duration>,
    pub audit_log: Option<Duration>,
}

impl Retention {
    pub(super) fn read(top: &Section<'_>) -> Result<Self, Problem> {
        Ok(Self {
            history: top.read("retention", period)?.flatten(),
            audit_log: top.read("audit_retention", period)?.flatten(),
        })
    }
}

fn period(entry: &Entry<'_>) -> Result<Option<Duration>, Problem> {
    const FORM: &str = r#""forever", or from a day to 100 years, such as "36h", "90d" or "2y""#;
    match entry.value.as_str().ok_or_else(|| entry.expected(FORM))? {
        "forever" => Ok(None),
        text => parse(text)
            .map(Some)
            .ok_or_else(|| entry.problem(format!("must be {FORM}, not {text:?}"))),
    }
}

fn parse(text: &str) -> Option<Duration> {
    let length = Duration::from_secs(super::parse_duration(text)?.as_secs().try_into().ok()?);
    (SHORTEST..=MAX_DURATION).contains(&length).then_some(length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_has_any_unit_and_is_at_least_a_day() {
        for (text, hours) in [("36h", 36), ("90d", 2160), ("2w", 336), ("2y", 17_520)] {
            assert_eq!(parse(text), Some(Duration::from_secs(hours * 3600)), "{text}");
        }
        for text in ["6m", "0d", "-3d", "101y", "19000y", "90", "", "never"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
