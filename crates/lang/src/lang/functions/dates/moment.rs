//! A point in time with the offset that it was written in.

use std::fmt;

use jiff::SignedDuration;
use jiff::civil::DateTime;

use crate::lang::functions::cursor::{take, take_char, take_digits};

/// The calendar repeats after this many years, weekdays included.
const CYCLE_YEARS: i16 = 400;
const CYCLE_HOURS: i64 = 146_097 * 24;

pub struct Moment {
    /// Whole cycles are kept apart, since a sum may pass the year 9999 where `DateTime` ends.
    cycles: i16,
    pub clock: DateTime,
    pub offset_minutes: i16,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    Strict,
    /// Also takes an hour of one digit, a decimal comma and an offset up to `24:60`, as Go does.
    Lenient,
}

#[derive(Debug, thiserror::Error)]
pub enum MomentError {
    #[error("is not an RFC 3339 time such as \"2006-01-02T15:04:05Z\"")]
    Shape,
    #[error("names a day or a time of day that does not exist")]
    Range,
}

impl Moment {
    pub fn parse(mut text: &str, reading: Reading) -> Result<Self, MomentError> {
        let (rest, lenient) = (&mut text, reading == Reading::Lenient);
        let year: i16 = field(rest, &[4], "-")?;
        let (month, day) = (field(rest, &[2], "-")?, field(rest, &[2], "T")?);
        let hour = field(rest, if lenient { &[1, 2] } else { &[2] }, ":")?;
        let (minute, second) = (field(rest, &[2], ":")?, field(rest, &[2], "")?);
        let has_fraction = take(rest, ".") || lenient && take(rest, ",");
        let nanosecond = if has_fraction { nanoseconds(take_digits(rest))? } else { 0 };
        let offset_minutes = offset(rest, lenient)?;
        if !rest.is_empty() {
            return Err(MomentError::Shape);
        }
        let clock = DateTime::new(year % CYCLE_YEARS, month, day, hour, minute, second, nanosecond);
        Ok(Self {
            cycles: year / CYCLE_YEARS,
            clock: clock.map_err(|_| MomentError::Range)?,
            offset_minutes,
        })
    }

    pub fn year(&self) -> i16 {
        self.cycles * CYCLE_YEARS + self.clock.year()
    }

    pub fn plus(self, span: SignedDuration) -> Self {
        Self { clock: self.clock.saturating_add(span), ..self }
    }

    /// The time since a fixed point, to compare by.
    pub fn instant(&self) -> SignedDuration {
        self.clock.duration_since(DateTime::ZERO)
            + SignedDuration::from_hours(CYCLE_HOURS * i64::from(self.cycles))
            - SignedDuration::from_mins(self.offset_minutes.into())
    }

    /// As `+05:30`, with the given separator.
    pub fn offset(&self, separator: &str) -> String {
        let (sign, minutes) =
            (if self.offset_minutes < 0 { '-' } else { '+' }, self.offset_minutes.abs());
        format!("{sign}{:02}{separator}{:02}", minutes / 60, minutes % 60)
    }
}

/// RFC 3339, without the fraction of a second.
impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.year() < 0 { "-" } else { "" };
        let zone = if self.offset_minutes == 0 { "Z".to_owned() } else { self.offset(":") };
        write!(f, "{sign}{:04}{}{zone}", self.year().abs(), self.clock.strftime("-%m-%dT%H:%M:%S"))
    }
}

/// A number with one of the given counts of digits, and the text that must follow it.
fn field<T: std::str::FromStr>(
    rest: &mut &str,
    lengths: &[usize],
    then: &str,
) -> Result<T, MomentError> {
    let digits = take_digits(rest);
    digits
        .parse()
        .ok()
        .filter(|_| lengths.contains(&digits.len()) && take(rest, then))
        .ok_or(MomentError::Shape)
}

fn nanoseconds(fraction: &str) -> Result<i32, MomentError> {
    format!("{fraction:0<9.9}")
        .parse()
        .ok()
        .filter(|_| !fraction.is_empty())
        .ok_or(MomentError::Shape)
}

fn offset(rest: &mut &str, lenient: bool) -> Result<i16, MomentError> {
    let sign = match take_char(rest) {
        Some('Z') => return Ok(0),
        Some('+') => 1,
        Some('-') => -1,
        _ => return Err(MomentError::Shape),
    };
    let (hours, minutes): (i16, i16) = (field(rest, &[2], ":")?, field(rest, &[2], "")?);
    let slack = i16::from(lenient);
    if hours >= 24 + slack || minutes >= 60 + slack {
        return Err(MomentError::Range);
    }
    Ok(sign * (hours * 60 + minutes))
}
