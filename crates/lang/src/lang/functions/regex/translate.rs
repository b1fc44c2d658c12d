//! Go's pattern syntax to that of the `regex` crate.
//!
//! The two look alike but differ in many corners, so nothing is passed through: every character
//! is spelt out, and every piece carries the flags that are in force for it.

use super::class;
use crate::lang::functions::cursor::{take, take_char, take_digits, take_while};
use crate::value::Name;

/// Groups and repetitions inside one another. Compiling them is recursive.
pub const MAX_NESTING: usize = 64;
/// Go's limit on a count, and on the product of counts inside one another.
const MAX_COPIES: usize = 1000;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PatternError {
    #[error("a `{0}` is not closed")]
    Unclosed(char),
    #[error("a `)` closes nothing")]
    Unopened,
    #[error("`\\{0}` does not start a valid escape")]
    Escape(char),
    #[error("the pattern ends in a backslash")]
    FinalBackslash,
    #[error("there is no character class named `{0}`")]
    Class(String),
    #[error("a range of characters runs backwards")]
    Range,
    #[error("`(?` must be followed by flags or a name; there is no lookahead or lookbehind")]
    Group,
    #[error("a group's name must consist of ASCII letters, digits and `_`")]
    GroupName,
    #[error("a repetition must follow something that is not one itself")]
    NothingToRepeat,
    #[error("counts must rise, and come to at most {MAX_COPIES} copies")]
    Count,
    #[error("the pattern is nested beyond the limit of {MAX_NESTING} levels")]
    TooDeep,
    #[error("the pattern compiles to more than the limit of {} MiB", .0 >> 20)]
    TooLarge(usize),
}

/// The translation, and the name of each capturing group.
pub fn translate(pattern: &str) -> Result<(String, Vec<Option<Name>>), PatternError> {
    let mut translator = Translator { rest: pattern, names: Vec::new() };
    let whole = translator.alternatives(Flags::default(), 0)?;
    if translator.rest.is_empty() {
        Ok((whole.text, translator.names))
    } else {
        Err(PatternError::Unopened)
    }
}

#[derive(Clone, Copy, Default)]
struct Flags {
    any_case: bool,
    lines: bool,
    dot_takes_newline: bool,
    lazy: bool,
}

/// Translated text that a repetition can follow.
struct Piece {
    text: String,
    /// The greatest product of counts inside it.
    copies: usize,
    height: usize,
}

impl Piece {
    fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), copies: 1, height: 0 }
    }

    fn cased(text: &str, flags: Flags) -> Self {
        Self::new(if flags.any_case { format!("(?i:{text})") } else { text.to_owned() })
    }

    fn enclosed(self, open: &str, close: &str) -> Result<Self, PatternError> {
        if self.height >= MAX_NESTING {
            return Err(PatternError::TooDeep);
        }
        Ok(Self { text: format!("{open}{}{close}", self.text), height: self.height + 1, ..self })
    }

    fn repeated(self, min: usize, max: Option<usize>, lazy: bool) -> Result<Self, PatternError> {
        let copies = match max {
            Some(0) => 1,
            _ => self.copies.saturating_mul(max.unwrap_or(min).max(1)),
        };
        if copies > MAX_COPIES || max.is_some_and(|max| max < min) {
            return Err(PatternError::Count);
        }
        let max = max.map(|max| max.to_string()).unwrap_or_default();
        let close = format!("{{{min},{max}}}{})", if lazy { "?" } else { "" });
        Self { copies, ..self }.enclosed("(?:", &close)
    }
}

struct Translator<'a> {
    rest: &'a str,
    names: Vec<Option<Name>>,
}

impl Translator<'_> {
    /// Everything up to a `)` or the end.
    fn alternatives(&mut self, mut flags: Flags, depth: usize) -> Result<Piece, PatternError> {
        if depth > MAX_NESTING {
            return Err(PatternError::TooDeep);
        }
        let mut whole = Piece::new("");
        loop {
            for piece in self.sequence(&mut flags, depth)? {
                whole.text.push_str(&piece.text);
                whole.copies = whole.copies.max(piece.copies);
                whole.height = whole.height.max(piece.height);
            }
            if !take(&mut self.rest, "|") {
                return Ok(whole);
            }
            whole.text.push('|');
        }
    }

    fn sequence(&mut self, flags: &mut Flags, depth: usize) -> Result<Vec<Piece>, PatternError> {
        let (mut pieces, mut just_repeated) = (Vec::<Piece>::new(), false);
        while !self.rest.is_empty() && !self.rest.starts_with(['|', ')']) {
            let repetition = self.repetition();
            if let Some((min, max)) = repetition {
                let piece =
                    pieces.pop().filter(|_| !just_repeated).ok_or(PatternError::NothingToRepeat)?;
                pieces.push(piece.repeated(min, max, take(&mut self.rest, "?") != flags.lazy)?);
            } else if take(&mut self.rest, "(") {
                pieces.extend(self.group(flags, depth)?);
            } else if take(&mut self.rest, "\\Q") {
                let quoted;
                (quoted, self.rest) = self.rest.split_once("\\E").unwrap_or((self.rest, ""));
                pieces.extend(
                    quoted
                        .chars()
                        .map(|letter| Piece::cased(&class::single(letter.into()), *flags)),
                );
            } else {
                pieces.push(self.atom(*flags)?);
            }
            just_repeated = repetition.is_some();
        }
        Ok(pieces)
    }

    /// The least and greatest count. A brace that starts no proper count is a plain character.
    fn repetition(&mut self) -> Option<(usize, Option<usize>)> {
        let mut rest = self.rest;
        let counts = match take_char(&mut rest)? {
            '*' => (0, None),
            '+' => (1, None),
            '?' => (0, Some(1)),
            '{' => {
                let min = count(&mut rest)?;
                let max = if take(&mut rest, ",") { count(&mut rest) } else { Some(min) };
                take(&mut rest, "}").then_some((min, max))?
            }
            _ => return None,
        };
        self.rest = rest;
        Some(counts)
    }

    /// What follows a `(`. There is no piece when it only changes the flags.
    fn group(&mut self, flags: &mut Flags, depth: usize) -> Result<Option<Piece>, PatternError> {
        let (mut inner, mut open) = (*flags, "(");
        if self.rest.starts_with("?<=") || self.rest.starts_with("?<!") {
            return Err(PatternError::Group);
        } else if take(&mut self.rest, "?P<") || take(&mut self.rest, "?<") {
            let name = take_while(&mut self.rest, |letter| {
                letter.is_ascii_alphanumeric() || letter == '_'
            });
            if name.is_empty() || !take(&mut self.rest, ">") {
                return Err(PatternError::GroupName);
            }
            self.names.push(Some(name.into()));
        } else if take(&mut self.rest, "?") {
            self.set_flags(&mut inner, true);
            if take(&mut self.rest, "-") && !self.set_flags(&mut inner, false) {
                return Err(PatternError::Group);
            }
            match take_char(&mut self.rest) {
                Some(':') => open = "(?:",
                Some(')') => {
                    *flags = inner;
                    return Ok(None);
                }
                _ => return Err(PatternError::Group),
            }
        } else {
            self.names.push(None);
        }
        let body = self.alternatives(inner, depth + 1)?;
        if !take(&mut self.rest, ")") {
            return Err(PatternError::Unclosed('('));
        }
        body.enclosed(open, ")").map(Some)
    }

    /// Whether there were any.
    fn set_flags(&mut self, flags: &mut Flags, on: bool) -> bool {
        let letters = take_while(&mut self.rest, |letter| "imsU".contains(letter));
        for letter in letters.chars() {
            *match letter {
                'i' => &mut flags.any_case,
                'm' => &mut flags.lines,
                's' => &mut flags.dot_takes_newline,
                _ => &mut flags.lazy,
            } = on;
        }
        !letters.is_empty()
    }

    fn atom(&mut self, flags: Flags) -> Result<Piece, PatternError> {
        let fixed = [
            (".", if flags.dot_takes_newline { "(?s:.)" } else { "." }),
            ("^", if flags.lines { "(?m:^)" } else { r"\A" }),
            ("$", if flags.lines { "(?m:$)" } else { r"\z" }),
            (r"\A", r"\A"),
            (r"\z", r"\z"),
            (r"\b", r"(?-u:\b)"),
            (r"\B", r"(?-u:\B)"),
        ];
        let rest = &mut self.rest;
        if let Some((_, meaning)) = fixed.into_iter().find(|(written, _)| take(rest, written)) {
            return Ok(Piece::new(meaning));
        }
        let text = if take(rest, "[") {
            class::bracketed(rest)?
        } else if let Some(class) = class::named(rest)? {
            class
        } else {
            class::single(class::character(rest)?)
        };
        Ok(Piece::cased(&text, flags))
    }
}

fn count(rest: &mut &str) -> Option<usize> {
    let mut after = *rest;
    let digits = take_digits(&mut after);
    if digits.is_empty() || digits.starts_with('0') && digits != "0" {
        return None;
    }
    *rest = after;
    Some(digits.parse().unwrap_or(usize::MAX))
}
