//! A daemon's metrics at one moment.

use std::collections::BTreeMap;

use crate::support::Daemon;

const NAMES: [&str; 3] =
    ["aplomb_checks_total", "aplomb_quick_checks_total", "aplomb_queue_delay_seconds"];

/// By series, such as `name{label="value"}`.
pub struct Scrape(BTreeMap<String, f64>);

impl Scrape {
    pub fn of(daemon: &Daemon) -> Self {
        let text = daemon.send("GET", "/metrics", None, "").text;
        let lines = text.lines().filter(|line| NAMES.iter().any(|name| line.starts_with(name)));
        let series = lines.map(|line| line.rsplit_once(' ').unwrap());
        Self(series.map(|(series, value)| (series.into(), value.parse().unwrap())).collect())
    }

    /// How much each series has grown.
    pub fn since(mut self, earlier: &Self) -> Self {
        for (series, value) in &mut self.0 {
            *value -= earlier.0.get(series).unwrap_or(&0.0);
        }
        self
    }

    pub fn checks(&self) -> f64 {
        self.sum("aplomb_checks_total")
    }

    /// Those that found everything the same, and so were not followed by a full run.
    pub fn quick_checks(&self) -> f64 {
        self.sum(r#"aplomb_quick_checks_total{result="same"}"#)
    }

    /// Quick checks that called for a full run, or were throttled.
    pub fn cache_misses(&self) -> f64 {
        self.sum("aplomb_quick_checks_total") - self.quick_checks()
    }

    /// How many stacks were not found in sync even once.
    pub fn unchecked_stacks(&self) -> f64 {
        let stacks = self.starting(r#"aplomb_checks_total{result="in_sync""#);
        stacks.filter(|checks| *checks == 0.0).count() as f64
    }

    /// How many checks began within so many `seconds` of being due, and how many began at all.
    pub fn punctual_checks(&self, seconds: u32) -> (f64, f64) {
        let delays = |part: &str| self.sum(&format!("aplomb_queue_delay_seconds_{part}"));
        (delays(&format!(r#"bucket{{le="{seconds}"}}"#)), delays("count"))
    }

    fn sum(&self, start: &str) -> f64 {
        self.starting(start).fold(0.0, |sum, value| sum + value)
    }

    fn starting(&self, start: &str) -> impl Iterator<Item = f64> {
        self.0.iter().filter(move |(series, _)| series.starts_with(start)).map(|(_, value)| *value)
    }
}
