//! What a scalar means: the booleans and timestamps of YAML 1.1 with the numbers of YAML 1.2.

use std::sync::LazyLock;

use jiff::civil::DateTime;
use regex::Regex;

use crate::lang::functions::encoding::from_base64;
use crate::value::{Number, Value};

static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(0o[0-7]+|0x[0-9a-fA-F]+|[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?)$")
        .expect("the pattern is valid")
});

static TIMESTAMP: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x-u) ^ (\d{4}) - (\d\d?) - (\d\d?)
        (?: (?<divider> [Tt] | \x20+) (?<h>\d\d?) : (?<m>\d\d?) : (?<s>\d\d?) (?: [.,] \d+)?
            (?<zone> Z | (?<sign>[-+]) (?<zh>\d\d) : (?<zm>\d\d) )? )? $";
    Regex::new(pattern).expect("the pattern is valid")
});

/// `tag` is the name of a standard tag, such as `int`. It rarely overrules what the text looks like.
pub fn resolve(text: &str, tag: Option<&str>, quoted: bool) -> Result<Value, String> {
    let misfit = || format!("{text:?} is not a valid !!{}", tag.unwrap_or("float"));
    match tag {
        Some("str") => return Ok(text.into()),
        Some("binary") => return from_base64(text).map(|_| text.into()).map_err(|_| misfit()),
        None | Some("bool" | "int" | "float" | "null" | "timestamp") => {}
        Some(other) => return Err(format!("the tag !!{other} is not supported on a scalar")),
    }
    let could_be_more = |first: char| first.is_ascii_digit() || "+-.~yYnNtTfFoO".contains(first);
    if quoted && text.chars().next().is_none_or(could_be_more) {
        return Ok(text.into());
    }
    if let Some(value) = keyword(text) {
        return Ok(value);
    }
    if let (None | Some("timestamp"), Some(moment)) = (tag, timestamp(text)) {
        return Ok(moment.into());
    }
    match tag {
        _ if NUMBER.is_match(text) => {
            number(text).ok_or_else(|| format!("the number {text} is too large"))
        }
        None if matches!(text, ".nan" | ".NaN" | ".NAN") => Err("no number can hold NaN".into()),
        None if text.starts_with('.') => Ok(number(text).unwrap_or_else(|| text.into())),
        None => Ok(text.into()),
        Some("null") => Ok(Value::NULL),
        Some("int" | "float") => number(&text.replace('_', "")).ok_or_else(misfit),
        Some(_) => Err(misfit()),
    }
}

fn keyword(text: &str) -> Option<Value> {
    Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::NULL,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            false.into()
        }
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Number::infinity(false).into(),
        "-.inf" | "-.Inf" | "-.INF" => Number::infinity(true).into(),
        _ => return None,
    })
}

/// A decimal of any size, or an integer of 64 bits in another base.
fn number(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0b" | "0B", digits)) => (2, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0x" | "0X", digits)) => (16, digits),
        _ => return Number::parse(text).ok().map(Value::from),
    };
    let size = i128::from(u64::from_str_radix(digits, radix).ok()?);
    let signed = if text.starts_with('-') { -size } else { size };
    Number::from_integer(signed.into()).ok().map(Value::from)
}

/// In RFC 3339 form, to the second. A time has a zone after `T`, and none after a space.
fn timestamp(text: &str) -> Option<String> {
    let parts = TIMESTAMP.captures(text)?;
    let part = |name| parts.name(name).map_or("", |found| found.as_str());
    if part("divider").eq_ignore_ascii_case("t") == part("zone").is_empty() {
        return None;
    }
    let [hour, minute, second, hours, minutes] =
        ["h", "m", "s", "zh", "zm"].map(|name| part(name).parse::<i8>().unwrap_or(0));
    let (year, month, day) =
        (parts[1].parse().ok()?, parts[2].parse().ok()?, parts[3].parse().ok()?);
    let moment = DateTime::new(year, month, day, hour, minute, second, 0).ok()?;
    Some(match (hours, minutes) {
        (0, 0) => format!("{moment}Z"),
        (..=24, ..=60) => {
            format!("{moment}{}{:02}:{:02}", part("sign"), hours + minutes / 60, minutes % 60)
        }
        _ => return None,
    })
}
