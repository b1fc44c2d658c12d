//! Arguments and blocks.

use std::collections::HashMap;
use std::ops::Range;

use super::{Lines, MAX_BLOCK_NESTING, Scanner};
use crate::lang::Diagnostic;
use crate::value::normalized;

impl Scanner<'_> {
    /// Reads up to a `}` or the end of the text.
    pub(super) fn body(&mut self) -> Result<(), Diagnostic> {
        let mut arguments = HashMap::new();
        loop {
            self.gap(Lines::Ignored)?;
            let start = self.position;
            let name = match self.peek() {
                None | Some(b'}') => return Ok(()),
                Some(b'"') => return Err(self.error_here("an argument's name takes no quotes")),
                _ => self.word("an argument or a block")?,
            };
            let place = start..self.position;
            self.gap(Lines::Matter)?;
            if self.keep("=") {
                if let Some(first) = arguments.insert(normalized(name), place.clone()) {
                    return Err(self.set_twice(first, place));
                }
                self.expression(Lines::Matter)?;
            } else {
                self.block()?;
                self.gap(Lines::Matter)?;
            }
            if !self.replace_line_break("\n") && !self.rest().is_empty() {
                let error = self.expected("the end of the line");
                return Err(match self.peek() {
                    Some(b',') => error.detail("line breaks separate arguments, not commas"),
                    _ => error,
                });
            }
        }
    }

    fn set_twice(&self, first: Range<usize>, second: Range<usize>) -> Diagnostic {
        let summary = if self.input.is_confidential() {
            "this argument is set twice".to_owned()
        } else {
            format!("the argument `{}` is set twice", &self.input.text[second.clone()])
        };
        let line = self.input.span(first).line();
        self.input.error(second, summary).detail(format!("it is first set on line {line}"))
    }

    /// The labels and the braces.
    fn block(&mut self) -> Result<(), Diagnostic> {
        let mut wanted = "`=` for an argument, or `{` for a block";
        while !self.keep("{") {
            if self.peek() == Some(b'"') {
                self.label()?;
            } else {
                self.word(wanted)?;
            }
            self.gap(Lines::Matter)?;
            wanted = "`{` or another label";
        }
        let brace = self.position - 1..self.position;
        if self.open.len() == MAX_BLOCK_NESTING {
            let summary = format!("blocks may nest at most {MAX_BLOCK_NESTING} levels deep");
            return Err(self.input.error(brace, summary));
        }
        self.enter(brace.start, "block")?;
        self.gap(Lines::Matter)?;
        if self.replace_line_break("\n") {
            self.body()?;
        } else if self.peek() != Some(b'}') {
            self.lone_argument()?;
        }
        if !self.keep("}") {
            return Err(self.expected_on_one_line("`}`"));
        }
        self.leave();
        Ok(())
    }

    fn lone_argument(&mut self) -> Result<(), Diagnostic> {
        self.word("an argument or `}`")?;
        self.gap(Lines::Matter)?;
        if !self.keep("=") {
            return Err(self.expected_on_one_line("`=`"));
        }
        self.expression(Lines::Matter).map(drop)
    }

    fn expected_on_one_line(&self, wanted: &str) -> Diagnostic {
        match self.peek() {
            None => self.unclosed(),
            Some(_) => self.expected(wanted).detail(
                "a block on one line holds one argument; for more, break the line after its `{`",
            ),
        }
    }
}
