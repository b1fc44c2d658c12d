//! Checks native syntax, and makes the copy of it that hcl-rs parses.
//!
//! The copy starts as spaces, one for each byte, and gets only what the crate reads correctly:
//!
//! | Written | In the copy | Because the crate |
//! |---|---|---|
//! | Comments, line breaks in expressions | Spaces | is wrong about where a line may break |
//! | `1.5e400`, `-x` | `0000000`, `!x` | rounds numbers, and binds `-` too tightly |
//! | `{a = 1, a = 2}` | `[a , 1, a , 2]` | refuses repeated keys, in quadratic time |
//! | `"a ${b} c"`, heredocs | `[    b,  ]` | misreads escapes, indents and heredoc ends |
//! | A long or deep expression | `[     ]`, and a [`Chain`] | has low limits and a hungry stack |
//!
//! Invalid text stops here, because the crate accepts some and takes exponential time on some.

mod body;
mod expression;
mod template;
mod token;

use std::collections::HashMap;
use std::ops::Range;

use hcl::edit::expr::Array;
use hcl::edit::parser;
use hcl::edit::structure::Body;

use super::{BYTE_ORDER_MARK, Input};
use crate::lang::Diagnostic;
use crate::lang::ast::Operator;
pub use template::Piece;

/// How deep blocks may nest. The crate's limit of 64 covers them and their expressions together.
pub const MAX_BLOCK_NESTING: usize = 48;
/// How deep blocks, brackets, strings and template directives may nest.
pub const MAX_NESTING: usize = 100;
/// How many operators, splats and levels of nesting may lie on the way to any one operand.
/// Whatever walks the tree recurses that deep.
pub const MAX_HEIGHT: usize = 500;

/// What the copy leaves out, by the offset at which it starts.
#[derive(Default)]
pub struct Notes {
    pub templates: HashMap<usize, Vec<Piece>>,
    pub chains: HashMap<usize, Chain>,
    /// Where the number of a step such as `.0` is.
    pub dotted_indexes: HashMap<usize, Range<usize>>,
}

/// Expressions that were parsed apart from the text around them.
pub struct Excerpt {
    pub items: Array,
    /// The spans of the items count from one byte before this offset.
    pub start: usize,
}

/// An expression whose operands were parsed as a list, with the signs between them kept here.
pub struct Chain {
    pub operands: Excerpt,
    pub signs: Vec<(Sign, Range<usize>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sign {
    Not,
    Negate,
    Binary(Operator),
    Question,
    Colon,
}

/// Whether a line break ends what is being read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lines {
    Matter,
    Ignored,
}

/// Something that has begun and must end.
struct Opening {
    range: Range<usize>,
    what: &'static str,
}

pub struct Scanner<'a> {
    input: Input<'a>,
    position: usize,
    copy: Vec<u8>,
    notes: Notes,
    /// Innermost last.
    open: Vec<Opening>,
}

impl<'a> Scanner<'a> {
    pub fn new(input: Input<'a>) -> Self {
        let marked = input.text.starts_with(BYTE_ORDER_MARK);
        Self {
            input,
            position: if marked { BYTE_ORDER_MARK.len_utf8() } else { 0 },
            copy: vec![b' '; input.text.len()],
            notes: Notes::default(),
            open: Vec::new(),
        }
    }

    /// The body's spans count from one byte before the text, like those of an [`Excerpt`].
    pub fn whole_body(mut self) -> Result<(Body, Notes), Diagnostic> {
        self.body()?;
        if !self.rest().is_empty() {
            return Err(self.error_here("this `}` closes nothing"));
        }
        let body = parser::parse_body(&format!(" {}", String::from_utf8_lossy(&self.copy)));
        Ok((body.map_err(|error| self.refused(0, &error))?, self.notes))
    }

    pub fn whole_expression(mut self) -> Result<(Chain, Notes), Diagnostic> {
        self.expression(Lines::Ignored)?;
        if !self.rest().is_empty() {
            return Err(self.expected("the end of the expression"));
        }
        let operands = self.excerpt(0..self.position)?;
        Ok((Chain { operands, signs: Vec::new() }, self.notes))
    }

    pub fn whole_template(mut self) -> Result<(Vec<Piece>, Excerpt, Notes), Diagnostic> {
        let pieces = self.bare_template()?;
        Ok((pieces, self.excerpt(0..self.position)?, self.notes))
    }

    /// Parses a part of the copy that holds expressions with commas between them.
    fn excerpt(&self, range: Range<usize>) -> Result<Excerpt, Diagnostic> {
        let start = range.start;
        let list = format!("[{}]", String::from_utf8_lossy(&self.copy[range]));
        match parser::parse_expr(&list).map_err(|error| self.refused(start, &error))? {
            hcl::edit::expr::Expression::Array(items) => Ok(Excerpt { items, start }),
            _ => Err(self.input.error(start..start, "invalid syntax")),
        }
    }

    /// The crate's messages say what it expected, and never quote what it found.
    fn refused(&self, start: usize, error: &parser::Error) -> Diagnostic {
        let end = start + error.location().offset();
        self.input.error(end.saturating_sub(1)..end, "invalid syntax").detail(error.message())
    }

    /// Begins something whose opening mark was read from `start` on.
    fn enter(&mut self, start: usize, what: &'static str) -> Result<(), Diagnostic> {
        let range = start..self.position;
        if self.open.len() == MAX_NESTING {
            let summary =
                format!("blocks, brackets and strings may nest at most {MAX_NESTING} levels deep");
            return Err(Diagnostic::limit(summary).at(&self.input.span(range)));
        }
        self.open.push(Opening { range, what });
        Ok(())
    }

    fn leave(&mut self) {
        self.open.pop();
    }

    /// Points at the innermost thing that is still open.
    fn unclosed(&self) -> Diagnostic {
        match self.open.last() {
            Some(Opening { range, what }) => {
                self.input.error(range.clone(), format!("this {what} is never closed"))
            }
            None => self.error_here("the text ends too early"),
        }
    }

    fn error_here(&self, summary: impl ToString) -> Diagnostic {
        let first = self.rest().chars().next().filter(|c| !matches!(c, '\r' | '\n'));
        let length = self.peek_word().len().max(first.map_or(0, char::len_utf8));
        self.input.error(self.position..self.position + length, summary)
    }

    /// The error for finding something other than `wanted` here.
    fn expected(&self, wanted: &str) -> Diagnostic {
        let error = self.error_here(format!("expected {wanted}"));
        let advice = match self.rest().chars().next() {
            None if !self.open.is_empty() => return self.unclosed(),
            None => "the text ends here",
            Some(_) if self.line_break().is_some() => "the line ends here",
            Some(_) if self.input.is_confidential() => "",
            Some('\'' | '`' | '‘' | '’' | '“' | '”') => {
                "a string goes in straight double quotes"
            }
            Some(';') => "a line break ends an argument, and a comma ends an item",
            Some('&' | '|') => "the logical operators are `&&` and `||`",
            Some('$') => "`${ }` has a meaning only inside a string",
            Some(c) if !c.is_ascii_graphic() && self.peek_word().is_empty() => {
                return error.detail(format!("found the character U+{:04X}", u32::from(c)));
            }
            Some(_) => "",
        };
        error.detail(advice)
    }

    /// Like `expected`, where the cause may well be a closing mark that is missing far above.
    fn expected_or_close(&self, wanted: &str) -> Diagnostic {
        let error = self.expected(wanted);
        let Some(Opening { range, what }) = self.open.last() else { return error };
        let line = self.input.span(range.clone()).line();
        if error.detail.is_none() && error.span.as_ref().is_some_and(|span| span.line() > line) {
            return error.detail(format!("the {what} on line {line} is still open"));
        }
        error
    }
}
