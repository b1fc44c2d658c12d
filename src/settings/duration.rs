//! The one way in which settings, commands and the API spell a duration.

use jiff::{SignedDuration, Span};

/// As in `30s`, `1h30m`, `90d`, `2y` or `PT2H`. A day has 24 hours.
pub fn parse_duration(text: &str) -> Option<SignedDuration> {
    // Months and years need a date to start from.
    text.parse::<Span>().ok()?.to_duration(jiff::civil::date(2001, 1, 1)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_any_unit_from_milliseconds_to_years() {
        let cases =
            [("1500ms", 1), ("1h30m", 5400), ("1.5h", 5400), ("PT2H", 7200), ("2d", 172_800)];
        for (text, seconds) in cases.into_iter().chain([("1w", 604_800), ("1y", 31_536_000)]) {
            assert_eq!(parse_duration(text).map(|it| it.as_secs()), Some(seconds), "{text}");
        }
        for text in ["", "90", "soon", "19000y"] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }
}
