//! Windows: the times at which a stack may, or may not, be changed.

use std::fmt;

use croner::Cron;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::entry::Entry;
use super::error::Problem;

pub const KEYS: &[&str] = &["kind", "cron", "duration", "time_zone"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    pub kind: WindowKind,
    /// When it opens.
    cron: Cron,
    written: String,
    duration: SignedDuration,
    zone: TimeZone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum WindowKind {
    Allow,
    Deny,
}

impl Window {
    pub fn new(
        kind: WindowKind,
        cron: &str,
        duration: SignedDuration,
        zone: TimeZone,
    ) -> Result<Self, String> {
        if cron.split_whitespace().count() != 5 {
            return Err("it must have five fields, from the minute to the day of the week".into());
        }
        let written = cron.to_owned();
        let cron = cron.parse::<Cron>().map_err(|error| error.to_string())?;
        let window = Self { kind, cron, written, duration, zone };
        window.next_start(Timestamp::UNIX_EPOCH).ok_or("there is no such day")?;
        Ok(window)
    }

    pub(super) fn read(entry: &Entry<'_>) -> Result<Self, Problem> {
        let section = entry.section(KEYS)?;
        let needed =
            |key| section.get(key).ok_or_else(|| entry.problem(format!("needs a `{key}`")));
        let zone = section.read("time_zone", |entry| {
            let name = entry.string()?;
            TimeZone::get(name).map_err(|_| {
                entry.problem(format!(
                    "must be a zone that this machine knows, such as \"Europe/Berlin\", not {name:?}"
                ))
            })
        })?;
        let duration = needed("duration")?.duration()?.try_into().unwrap_or(SignedDuration::MAX);
        let cron = needed("cron")?;
        Self::new(
            needed("kind")?.choice()?,
            cron.string()?,
            duration,
            zone.unwrap_or(TimeZone::UTC),
        )
        .map_err(|why| cron.problem(format!("is not a cron expression: {why}")))
    }

    /// If the window is open at `time`, a later time up to which it stays so.
    pub fn open_until(&self, time: Timestamp) -> Option<Timestamp> {
        let start = self.next_start(time.checked_sub(self.duration).ok()?)?;
        start.checked_add(self.duration).ok().filter(|_| start <= time)
    }

    /// The first after `time`.
    pub fn next_start(&self, time: Timestamp) -> Option<Timestamp> {
        let whole_second = Timestamp::from_second(time.as_second()).ok()?;
        let start = self
            .cron
            .find_next_occurrence(&whole_second.to_zoned_datetime(self.zone.clone()), false);
        Some(start.ok()?.timestamp())
    }

    pub fn cron(&self) -> &str {
        &self.written
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.kind == WindowKind::Allow { "allow" } else { "deny" };
        let zone = self.zone.iana_name().unwrap_or("UTC");
        write!(f, "{kind} at {} ({zone}) for {:#}", self.written, self.duration)
    }
}
