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

pub fn moment(text: &str) -> Result<Timestamp, &'static str> {
    text.parse().map_err(|_| "write a time with its zone, such as 2026-03-02T09:00:00Z")
}

/// One of the API's fixed words, which `--help` then lists and a shell completes.
pub fn word_of<T: JsonSchema>() -> PossibleValuesParser {
    let schema = schemars::schema_for!(T).to_value();
    let words = schema["enum"].as_array().into_iter().flatten().filter_map(|word| word.as_str());
    // Clap takes only words that last as long as the program.
    words.map(|word| &*word.to_owned().leak()).into()
}
