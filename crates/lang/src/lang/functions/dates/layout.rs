//! The format strings of `formatdate`.

use super::moment::Moment;
use crate::lang::functions::cursor::{take, take_while};

#[derive(Debug, thiserror::Error)]
pub enum LayoutError {
    #[error(
        "`{0}` stands for no part of a date; put letters that mean themselves in single quotes"
    )]
    Letters(String),
    #[error("a `'` is not closed")]
    Unclosed,
}

pub fn render(mut layout: &str, moment: &Moment) -> Result<String, LayoutError> {
    let (rest, mut text) = (&mut layout, String::new());
    while let Some(first) = rest.chars().next() {
        if take(rest, "''") {
            text.push('\'');
        } else if take(rest, "'") {
            quoted(rest, &mut text)?;
        } else {
            let run = take_while(rest, |letter| letter == first);
            let piece =
                if first.is_ascii_alphabetic() { part(run, moment) } else { Some(run.to_owned()) };
            text.push_str(&piece.ok_or_else(|| LayoutError::Letters(run.to_owned()))?);
        }
    }
    Ok(text)
}

fn quoted(rest: &mut &str, text: &mut String) -> Result<(), LayoutError> {
    loop {
        text.push_str(take_while(rest, |letter| letter != '\''));
        if !take(rest, "''") {
            return take(rest, "'").then_some(()).ok_or(LayoutError::Unclosed);
        }
        text.push('\'');
        // OpenTofu lets a doubled quote at the very end close the text too.
        if rest.is_empty() {
            return Ok(());
        }
    }
}

fn part(letters: &str, moment: &Moment) -> Option<String> {
    let directive = match letters {
        "YYYY" => return Some(format!("{:04}", moment.year())),
        "YY" => return Some(format!("{:02}", moment.year() % 100)),
        "Z" if moment.offset_minutes == 0 => "Z",
        "ZZZ" if moment.offset_minutes == 0 => "UTC",
        "ZZZ" | "ZZZZ" => return Some(moment.offset("")),
        "Z" | "ZZZZZ" => return Some(moment.offset(":")),
        "MMMM" => "%B",
        "MMM" => "%b",
        "MM" => "%m",
        "M" => "%-m",
        "DD" => "%d",
        "D" => "%-d",
        "EEEE" => "%A",
        "EEE" => "%a",
        "hh" => "%H",
        "h" => "%-H",
        "HH" => "%I",
        "H" => "%-I",
        "AA" => "%p",
        "aa" => "%P",
        "mm" => "%M",
        "m" => "%-M",
        "ss" => "%S",
        "s" => "%-S",
        _ => return None,
    };
    Some(moment.clock.strftime(directive).to_string())
}
