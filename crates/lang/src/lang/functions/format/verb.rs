//! One `%` sequence of a format string.

use super::numbers;
use crate::lang::functions::cursor::{take, take_char, take_digits, take_while};
use crate::lang::functions::limits::MAX_WIDTH;
use crate::lang::functions::strings::graphemes;
use crate::lang::functions::{FunctionError, FunctionResult, json};
use crate::value::{Data, Type, Value};

pub struct Verb<'a> {
    flags: &'a str,
    pub width: usize,
    pub precision: Option<usize>,
    /// Which value it shows, from 1, if not the next one.
    pub argument: Option<usize>,
    pub letter: char,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum VerbError {
    #[error("it ends in the middle of a `%` sequence; write `%%` for a percent sign")]
    Unfinished,
    #[error("{0:?} is not a verb; write `%%` for a percent sign")]
    Letter(char),
    #[error("a value's position is written as in `%[1]s`, and counts from 1")]
    Position,
    #[error("a width or a precision is beyond the limit of {MAX_WIDTH}")]
    TooWide,
}

impl<'a> Verb<'a> {
    /// Reads what follows a `%`, and gives back the text after it.
    pub fn parse(mut rest: &'a str) -> Result<(Self, &'a str), VerbError> {
        let flags = take_while(&mut rest, |flag| "0#-+ ".contains(flag));
        let width = size(&mut rest)?;
        let precision = take(&mut rest, ".").then(|| size(&mut rest)).transpose()?;
        let argument = take(&mut rest, "[").then(|| position(&mut rest)).transpose()?;
        match take_char(&mut rest).ok_or(VerbError::Unfinished)? {
            letter if "vtbdoxXeEfgGsq".contains(letter) => {
                Ok((Self { flags, width, precision, argument, letter }, rest))
            }
            other => Err(VerbError::Letter(other)),
        }
    }

    pub fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    pub fn render(&self, value: &Value) -> FunctionResult<String> {
        let wanted = match self.letter {
            'v' => return Ok(self.padded(self.any(value)?)),
            't' => Type::Bool,
            's' | 'q' => Type::String,
            _ => Type::Number,
        };
        match value.convert(&wanted)?.data() {
            Data::Bool(truth) => Ok(truth.to_string()),
            Data::String(text) => Ok(self.padded(self.text(text)?)),
            Data::Number(number) if "eEfgG".contains(self.letter) => {
                Ok(numbers::real(self, number))
            }
            Data::Number(number) => numbers::whole(self, number),
            _ => Err(FunctionError::new("it is null")),
        }
    }

    fn any(&self, value: &Value) -> FunctionResult<String> {
        Ok(match value.data() {
            Data::String(text) if !self.has('#') => text.to_string(),
            Data::Number(number) if !self.has('#') => numbers::shortest(number),
            _ => json::text(value)?,
        })
    }

    fn text(&self, text: &str) -> FunctionResult<String> {
        let text = match self.precision {
            Some(length @ 1..) => graphemes(text).take(length).collect(),
            _ => text.to_owned(),
        };
        Ok(if self.letter == 'q' { json::text(&text.into())? } else { text })
    }

    fn padded(&self, text: String) -> String {
        if self.width == 0 {
            return text;
        }
        let missing = self.width - graphemes(&text).take(self.width).count();
        let padding = if self.has('0') { "0" } else { " " }.repeat(missing);
        if self.has('-') { text + &padding } else { padding + &text }
    }
}

/// No digits at all count as zero.
fn size(rest: &mut &str) -> Result<usize, VerbError> {
    let size = format!("0{}", take_digits(rest)).parse().ok();
    size.filter(|size| *size <= MAX_WIDTH).ok_or(VerbError::TooWide)
}

fn position(rest: &mut &str) -> Result<usize, VerbError> {
    let digits = take_digits(rest);
    digits
        .parse()
        .ok()
        .filter(|_| !digits.starts_with('0') && take(rest, "]"))
        .ok_or(VerbError::Position)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widths_and_precisions_have_a_limit() {
        for text in ["1000001s", ".1000001f", "99999999999999999999999d"] {
            assert_eq!(Verb::parse(text).err(), Some(VerbError::TooWide), "{text}");
        }
        assert!(Verb::parse("1000000.1000000f").is_ok());
    }
}
