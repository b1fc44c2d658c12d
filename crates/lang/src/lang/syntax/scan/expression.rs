//! Operators, operands and brackets.

use std::ops::Range;

use super::{Chain, Lines, MAX_HEIGHT, Scanner, Sign};
use crate::lang::Diagnostic;
use crate::lang::ast::Operator;

/// An expression that would take the crate deeper than this becomes a [`Chain`].
const MAX_HEIGHT_IN_COPY: usize = 12;

/// A mark comes before any that it starts with.
const BINARY: [(&str, Operator); 13] = [
    ("||", Operator::Or),
    ("&&", Operator::And),
    ("==", Operator::Equal),
    ("!=", Operator::NotEqual),
    ("<=", Operator::LessOrEqual),
    (">=", Operator::GreaterOrEqual),
    ("<", Operator::Less),
    (">", Operator::Greater),
    ("+", Operator::Add),
    ("-", Operator::Subtract),
    ("*", Operator::Multiply),
    ("/", Operator::Divide),
    ("%", Operator::Modulo),
];

/// Upper bounds on the height of an expression's tree.
#[derive(Clone, Copy, Default)]
pub struct Height {
    written: usize,
    in_copy: usize,
}

impl Height {
    pub fn max(self, other: Self) -> Self {
        Self { written: self.written.max(other.written), in_copy: self.in_copy.max(other.in_copy) }
    }

    /// With levels that our tree has and the crate's has not.
    pub fn under(self, levels: usize) -> Self {
        Self { written: self.written + levels, ..self }
    }
}

impl<'a> Scanner<'a> {
    /// Reads an expression, and the gaps before and after it.
    pub(super) fn expression(&mut self, lines: Lines) -> Result<Height, Diagnostic> {
        self.gap(lines)?;
        let start = self.position;
        let (mut signs, mut operands, mut questions) = (Vec::new(), Height::default(), 0_usize);
        let end = loop {
            while let Some(sign) = self.prefix() {
                signs.push((sign, self.position - 1..self.position));
                self.gap(lines)?;
            }
            let (height, end) = self.operand(lines)?;
            operands = operands.max(height);
            let sign_start = self.position;
            let Some(sign) = self.infix(questions > 0) else { break end };
            questions += usize::from(sign == Sign::Question);
            questions -= usize::from(sign == Sign::Colon);
            signs.push((sign, sign_start..self.position));
            self.gap(lines)?;
        };
        if questions > 0 {
            return Err(self.expected("`:` and the result for a false condition"));
        }
        self.measure(start..end, signs, operands)
    }

    fn prefix(&mut self) -> Option<Sign> {
        match self.peek()? {
            b'!' => self.keep("!").then_some(Sign::Not),
            b'-' => self.replace("-", "!").then_some(Sign::Negate),
            _ => None,
        }
    }

    fn infix(&mut self, in_conditional: bool) -> Option<Sign> {
        match self.peek()? {
            b'?' => self.keep("?").then_some(Sign::Question),
            b':' => (in_conditional && self.keep(":")).then_some(Sign::Colon),
            b',' | b'\n' | b')' | b']' | b'}' => None,
            _ => BINARY.iter().find(|(mark, _)| self.keep(mark)).map(|(_, op)| Sign::Binary(*op)),
        }
    }

    /// Holds a whole expression to the limit, and takes it out of the copy if it is too tall.
    fn measure(
        &mut self,
        range: Range<usize>,
        signs: Vec<(Sign, Range<usize>)>,
        operands: Height,
    ) -> Result<Height, Diagnostic> {
        let levels = 1 + signs.iter().filter(|(sign, _)| *sign != Sign::Colon).count();
        let (written, in_copy) = (operands.written + levels, operands.in_copy + levels);
        if written > MAX_HEIGHT {
            let summary = format!(
                "an expression may have at most {MAX_HEIGHT} levels of operators and nesting"
            );
            let error =
                Diagnostic::limit(summary).at(&self.input.span(range.start..range.start + 1));
            return Err(error.detail("split it into local values"));
        }
        if in_copy <= MAX_HEIGHT_IN_COPY {
            return Ok(Height { written, in_copy });
        }
        for (sign, place) in &signs {
            self.copy[place.clone()].fill(b' ');
            if !matches!(sign, Sign::Not | Sign::Negate) {
                self.copy[place.start] = b',';
            }
        }
        let operands = self.excerpt(range.clone())?;
        self.notes.chains.insert(range.start, Chain { operands, signs });
        self.copy[range.clone()].fill(b' ');
        self.copy[range.start] = b'[';
        self.copy[range.end - 1] = b']';
        Ok(Height { written, in_copy: 1 })
    }

    /// Reads a term, its steps and the gap after them. Also tells where the last step ends.
    fn operand(&mut self, lines: Lines) -> Result<(Height, usize), Diagnostic> {
        let mut height = Height::default();
        let mut callable = !self.peek_word().is_empty();
        if callable {
            // A variable may be named `for`, and may come first in what the copy makes a list.
            let word = self.peek_word();
            self.replace(word, if word == "for" { "___" } else { word });
        } else {
            height = self.term()?;
        }
        let (mut splats, mut in_attribute_splat) = (0, false);
        loop {
            let end = self.position;
            self.gap(lines)?;
            match self.rest().as_bytes() {
                [b'(', ..] | [b':', b':', ..] if callable => height = self.call(lines)?,
                [b'.', b'.', b'.', ..] => return Ok((height.under(splats), end)),
                [b'.', ..] => {
                    let splat = self.dotted_step(lines, in_attribute_splat)?;
                    in_attribute_splat |= splat;
                    splats += usize::from(splat);
                }
                [b'[', ..] => {
                    in_attribute_splat = false;
                    match self.bracketed_step(lines)? {
                        Some(key) => height = height.max(key),
                        None => splats += 1,
                    }
                }
                _ => return Ok((height.under(splats), end)),
            }
            callable = false;
        }
    }

    fn term(&mut self) -> Result<Height, Diagnostic> {
        match self.rest().as_bytes() {
            [b'0'..=b'9', ..] => {
                let start = self.position;
                self.skip(self.peek_number());
                self.copy[start..self.position].fill(b'0');
                Ok(Height::default())
            }
            [b'"', ..] => self.quoted(),
            [b'<', b'<', ..] => self.heredoc(),
            [b'(', ..] => {
                self.open_bracket("(", "`(`")?;
                let height = self.expression(Lines::Ignored)?;
                self.close_bracket(")", "`)`").map(|()| height)
            }
            [b'[', ..] => self.tuple(),
            [b'{', ..] => self.object(),
            _ if self.line_break().is_some() => Err(self
                .expected("an expression")
                .detail("the line ends here; only an expression in brackets can span lines")),
            _ => Err(self.expected("an expression")),
        }
    }

    /// Tells whether the step is a splat.
    fn dotted_step(&mut self, lines: Lines, in_attribute_splat: bool) -> Result<bool, Diagnostic> {
        let dot = self.position;
        self.keep(".");
        self.gap(lines)?;
        match self.peek() {
            Some(b'*') if in_attribute_splat => {
                Err(self.error_here("one `.*` cannot follow another").detail("use `[*]`"))
            }
            Some(b'*') => Ok(self.keep("*")),
            Some(b'0'..=b'9') => {
                let (start, number) = (self.position, self.peek_number());
                self.skip(number);
                if number.contains('.') {
                    let summary = "one index after a dot cannot follow another";
                    let error = self.input.error(start..self.position, summary);
                    return Err(error.detail("write the indexes in brackets"));
                }
                self.copy[self.position - 1] = b'0';
                self.notes.dotted_indexes.insert(dot, start..self.position);
                Ok(false)
            }
            _ => self.word("an attribute's name after the dot").map(|_| false),
        }
    }

    /// The height of the index, or nothing for a splat.
    fn bracketed_step(&mut self, lines: Lines) -> Result<Option<Height>, Diagnostic> {
        self.open_bracket("[", "`[`")?;
        self.gap(lines)?;
        let key = if self.keep("*") {
            self.gap(lines)?;
            None
        } else {
            Some(self.expression(Lines::Ignored)?)
        };
        self.close_bracket("]", "`]`").map(|()| key)
    }

    /// What follows the first word of a function's name.
    fn call(&mut self, lines: Lines) -> Result<Height, Diagnostic> {
        while self.keep("::") {
            self.gap(lines)?;
            self.word("a name after `::`")?;
            self.gap(lines)?;
        }
        if self.peek() != Some(b'(') {
            return Err(self.expected("`(` after a function's name"));
        }
        self.open_bracket("(", "`(`")?;
        let (height, after_item) = self.items(b')')?;
        if after_item && self.keep("...") {
            self.gap(Lines::Ignored)?;
            return self.close_bracket(")", "`)` after `...`").map(|()| height);
        }
        self.close_bracket(")", "`,` or `)`").map(|()| height)
    }

    fn tuple(&mut self) -> Result<Height, Diagnostic> {
        self.open_bracket("[", "`[`")?;
        self.gap(Lines::Ignored)?;
        if self.keyword("for") {
            return self.comprehension("]");
        }
        let (height, _) = self.items(b']')?;
        self.close_bracket("]", "`,` or `]`").map(|()| height)
    }

    /// Expressions with commas between them. Also tells whether the last has none after it.
    fn items(&mut self, closer: u8) -> Result<(Height, bool), Diagnostic> {
        let mut height = Height::default();
        loop {
            self.gap(Lines::Ignored)?;
            if self.peek() == Some(closer) {
                return Ok((height, false));
            }
            height = height.max(self.expression(Lines::Ignored)?);
            if !self.keep(",") {
                return Ok((height, true));
            }
        }
    }

    fn object(&mut self) -> Result<Height, Diagnostic> {
        let start = self.position;
        self.open_bracket("{", "`{`")?;
        self.gap(Lines::Ignored)?;
        if self.keyword("for") {
            return self.comprehension("}");
        }
        let mut height = Height::default();
        while self.peek() != Some(b'}') {
            height = height.max(self.expression(Lines::Matter)?);
            if !self.replace("=", ",") && !self.replace(":", ",") {
                return Err(self.expected_or_close("`=` after the key"));
            }
            height = height.max(self.expression(Lines::Matter)?);
            if !self.keep(",") && !self.replace_line_break(",") {
                break;
            }
            self.gap(Lines::Ignored)?;
        }
        self.close_bracket("}", "`,`, a line break or `}`")?;
        self.copy[start] = b'[';
        self.copy[self.position - 1] = b']';
        Ok(height)
    }

    /// What follows the `for` of a `for` expression.
    fn comprehension(&mut self, closer: &str) -> Result<Height, Diagnostic> {
        self.loop_variables()?;
        let mut height = self.expression(Lines::Ignored)?;
        if !self.keep(":") {
            return Err(self.expected("`:` after the collection"));
        }
        height = height.max(self.expression(Lines::Ignored)?);
        if closer == "}" {
            if !self.keep("=>") {
                return Err(self.expected("`=>` after the key"));
            }
            height = height.max(self.expression(Lines::Ignored)?);
            self.keep("...");
            self.gap(Lines::Ignored)?;
        } else if self.rest().starts_with("=>") || self.rest().starts_with("...") {
            return Err(self.error_here("only a `for` in braces has keys and groups"));
        }
        if self.keyword("if") {
            height = height.max(self.expression(Lines::Ignored)?);
        }
        self.close_bracket(closer, "the end of the `for` expression").map(|()| height)
    }

    /// `value in` or `key, value in`.
    pub(super) fn loop_variables(&mut self) -> Result<(Option<&'a str>, &'a str), Diagnostic> {
        self.gap(Lines::Ignored)?;
        let (mut key, mut value) = (None, self.word("a variable's name after `for`")?);
        self.gap(Lines::Ignored)?;
        if self.keep(",") {
            self.gap(Lines::Ignored)?;
            (key, value) = (Some(value), self.word("a second variable's name")?);
            self.gap(Lines::Ignored)?;
        }
        if self.keyword("in") { Ok((key, value)) } else { Err(self.expected("`in`")) }
    }

    fn open_bracket(&mut self, mark: &str, what: &'static str) -> Result<(), Diagnostic> {
        self.keep(mark);
        self.enter(self.position - 1, what)
    }

    fn close_bracket(&mut self, mark: &str, wanted: &str) -> Result<(), Diagnostic> {
        if !self.keep(mark) {
            return Err(self.expected_or_close(wanted));
        }
        self.leave();
        Ok(())
    }
}
