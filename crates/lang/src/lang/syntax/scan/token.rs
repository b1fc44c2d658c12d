//! Moving through the text, and writing the copy.

use hcl::edit::Ident;

use super::{Lines, Scanner};
use crate::lang::Diagnostic;

impl<'a> Scanner<'a> {
    pub(super) fn rest(&self) -> &'a str {
        &self.input.text[self.position..]
    }

    pub(super) fn peek(&self) -> Option<u8> {
        self.input.text.as_bytes().get(self.position).copied()
    }

    /// Passes `mark` if it comes next, and leaves it out of the copy.
    pub(super) fn skip(&mut self, mark: &str) -> bool {
        let found = self.rest().starts_with(mark);
        self.position += if found { mark.len() } else { 0 };
        found
    }

    /// Passes `mark` if it comes next, and copies it.
    pub(super) fn keep(&mut self, mark: &str) -> bool {
        self.replace(mark, mark)
    }

    /// Passes `mark` if it comes next, and writes `stand_in`, which is no longer, in its place.
    pub(super) fn replace(&mut self, mark: &str, stand_in: &str) -> bool {
        let start = self.position;
        let found = self.skip(mark);
        if found {
            self.copy[start..start + stand_in.len()].copy_from_slice(stand_in.as_bytes());
        }
        found
    }

    /// The line break that comes next, if one does.
    pub(super) fn line_break(&self) -> Option<&'static str> {
        ["\n", "\r\n"].into_iter().find(|mark| self.rest().starts_with(mark))
    }

    /// Passes a line break if one comes next, and writes `stand_in` in its place.
    pub(super) fn replace_line_break(&mut self, stand_in: &str) -> bool {
        self.line_break().is_some_and(|mark| self.replace(mark, stand_in))
    }

    /// Passes spaces and comments, and line breaks too where they do not matter.
    pub(super) fn gap(&mut self, lines: Lines) -> Result<(), Diagnostic> {
        loop {
            let rest = self.rest();
            self.position += match rest.as_bytes() {
                [b' ' | b'\t', ..] => 1,
                [b'\n', ..] | [b'\r', b'\n', ..] if lines == Lines::Ignored => 1,
                [b'#', ..] | [b'/', b'/', ..] => rest.find('\n').unwrap_or(rest.len()),
                [b'/', b'*', ..] => match rest[2..].find("*/") {
                    Some(length) => length + 4,
                    None => {
                        let opening = self.position..self.position + 2;
                        return Err(self.input.error(opening, "this comment is never closed"));
                    }
                },
                _ => return Ok(()),
            };
        }
    }

    /// The identifier that comes next, or nothing.
    pub(super) fn peek_word(&self) -> &'a str {
        let rest = self.rest();
        let fits = |offset: usize, c: char| match c {
            'a'..='z' | 'A'..='Z' | '_' => true,
            '0'..='9' | '-' => offset > 0,
            _ if c.is_ascii() => false,
            _ => Ident::try_new(if offset > 0 { format!("a{c}") } else { c.into() }).is_ok(),
        };
        let end = rest.char_indices().find(|(offset, c)| !fits(*offset, *c));
        &rest[..end.map_or(rest.len(), |(offset, _)| offset)]
    }

    /// Copies the identifier that must come next.
    pub(super) fn word(&mut self, wanted: &str) -> Result<&'a str, Diagnostic> {
        match self.peek_word() {
            "" => Err(self.expected(wanted)),
            word => {
                self.keep(word);
                Ok(word)
            }
        }
    }

    /// Copies `keyword` if it comes next as a whole word.
    pub(super) fn keyword(&mut self, keyword: &str) -> bool {
        self.peek_word() == keyword && self.keep(keyword)
    }

    /// The number that comes next. As in OpenTofu, it takes in every dot that more of a number
    /// follows, so `1.e3` is one number and `1.2.3` is one mistake.
    pub(super) fn peek_number(&self) -> &'a str {
        let rest = self.rest();
        let (mut end, mut next) = (0, 0);
        loop {
            match rest.as_bytes()[next..] {
                [b'.', ..] => {
                    next += 1;
                    continue;
                }
                [b'0'..=b'9', ..] => next += 1,
                [b'e' | b'E', b'0'..=b'9', ..] => next += 2,
                [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => next += 3,
                _ => return &rest[..end],
            }
            end = next;
        }
    }
}
