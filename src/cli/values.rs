//! The kinds of value that options of several commands take.

use std::time::Duration;

use clap::builder::PossibleValuesParser;
use jiff::Timestamp;
use schemars::JsonSchema;

use crate::settings::parse_duration;

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let positive = parse_duration(text).filter(|it| it.is_positive());
    positive.map(|it| it.unsigned_abs()).ok_or("write a duration such as 30s, 1h30m or 90d")
}

/// A plain date stands for the start of that day, in the local time zone.
pub fn moment(text: &str) -> Result<Timestamp, &'static str> {
    time_or_day(text, 0)
}

/// A plain date includes that whole day.
pub fn last_moment(text: &str) -> Result<Timestamp, &'static str> {
    time_or_day(text, 1)
}

fn time_or_day(text: &str, days_later: i64) -> Result<Timestamp, &'static str> {
    let day = || {
        jiff::civil::Date::strptime("%Y-%m-%d", text)?
            .checked_add(jiff::Span::new().days(days_later))?
            .to_zoned_datetime(jiff::tz::TimeZone::system())
    };
    let time = text.parse().or_else(|_| day().map(|it| it.timestamp()));
    time.map_err(
        |_| "write a date, or a time with its zone, such as 2026-03-02 or 2026-03-02T09:00:00Z",
    )
}

/// One of the API's fixed words, which `--help` then lists and a shell completes.
pub fn word_of<T: JsonSchema>() -> PossibleValuesParser {
    let schema = schemars::schema_for!(T).to_value();
    let words = schema["enum"].as_array().into_iter().flatten().filter_map(|word| word.as_str());
    // Clap takes only words that last as long as the program.
    words.map(|word| &*word.to_owned().leak()).into()
}
