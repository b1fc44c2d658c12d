//! Go's durations, such as `1h30m` and `-1.5s`.

use jiff::SignedDuration;

use crate::lang::functions::cursor::{take, take_digits, take_while};

#[derive(Debug, thiserror::Error)]
pub enum DurationError {
    #[error("a duration is numbers with units, such as \"1h30m\"")]
    Shape,
    #[error("each number needs one of the units h, m, s, ms, us and ns")]
    Unit,
    #[error("a duration is at most about 292 years")]
    TooLong,
}

pub fn parse(mut text: &str) -> Result<SignedDuration, DurationError> {
    let negative = !take(&mut text, "+") && take(&mut text, "-");
    if text == "0" {
        return Ok(SignedDuration::ZERO);
    }
    let mut total = term(&mut text)?;
    while !text.is_empty() {
        total = total.saturating_add(term(&mut text)?);
    }
    let nanoseconds = i64::try_from(if negative { -total } else { total });
    nanoseconds.map(SignedDuration::from_nanos).map_err(|_| DurationError::TooLong)
}

/// One number with its unit, in nanoseconds.
fn term(rest: &mut &str) -> Result<i128, DurationError> {
    let whole = take_digits(rest);
    let fraction = if take(rest, ".") { take_digits(rest) } else { "" };
    if whole.is_empty() && fraction.is_empty() {
        return Err(DurationError::Shape);
    }
    let unit: i128 = match take_while(rest, |letter| letter != '.' && !letter.is_ascii_digit()) {
        "ns" => 1,
        "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        "m" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        _ => return Err(DurationError::Unit),
    };
    let whole: u64 = format!("0{whole}").parse().map_err(|_| DurationError::TooLong)?;
    // As many digits as fit, and then in doubles, as Go has it: the rounding decides the last
    // nanosecond, and so at times a second.
    let parts = fraction.bytes().scan((0_i64, 1.0), |(digits, scale), digit| {
        *digits = digits.checked_mul(10)?.checked_add((digit - b'0').into())?;
        *scale *= 10.0;
        Some(*digits as f64 * (unit as f64 / *scale))
    });
    Ok(i128::from(whole) * unit + parts.last().unwrap_or(0.0) as i128)
}
