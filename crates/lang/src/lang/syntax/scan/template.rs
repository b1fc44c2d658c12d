//! Quoted strings, heredocs and template files. The copy gets a list of the expressions in them.

use unicode_segmentation::UnicodeSegmentation;

use super::expression::Height;
use super::{Lines, Scanner};
use crate::lang::Diagnostic;
use crate::value::{Name, normalized};

/// A template in source order. `Interpolation`, `If` and `For` each own the next expression.
pub enum Piece {
    /// One line at most outside quotes, because a strip marker reaches no further.
    Text(String),
    Interpolation,
    If,
    Else,
    For {
        key: Option<Name>,
        value: Name,
    },
    End,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Directive {
    If,
    Else,
    For,
}

#[derive(Default)]
struct Template {
    pieces: Vec<Piece>,
    height: Height,
    /// Those that have not ended, innermost last.
    directives: Vec<Directive>,
    /// Whether the last piece ended in `~}`.
    strip_next: bool,
}

impl Template {
    fn push_text(&mut self, text: String) {
        let strip = std::mem::take(&mut self.strip_next);
        self.pieces.push(Piece::Text(if strip { text.trim_start().to_owned() } else { text }));
    }

    /// Removes the indent that the lines share. Blank lines neither count nor change.
    fn unindent(&mut self) {
        let (mut lines, mut shared, mut starts_line) = (Vec::new(), usize::MAX, true);
        for piece in &mut self.pieces {
            let Piece::Text(text) = piece else {
                shared = if starts_line { 0 } else { shared };
                starts_line = false;
                continue;
            };
            let ends_line = text.ends_with('\n');
            let indent = text.chars().take_while(|c| c.is_whitespace()).count();
            if starts_line && !(ends_line && text.trim_start().is_empty()) {
                shared = shared.min(indent);
                lines.push(text);
            }
            starts_line = ends_line;
        }
        for line in lines {
            let length: usize = line.graphemes(true).take(shared).map(str::len).sum();
            line.drain(..length);
        }
    }
}

impl Scanner<'_> {
    pub(super) fn quoted(&mut self) -> Result<Height, Diagnostic> {
        let start = self.position;
        self.replace("\"", "[");
        self.enter(start, "string")?;
        let mut template = Template::default();
        while !self.replace("\"", "]") {
            if self.at_sequence() {
                self.sequence(&mut template)?;
            } else {
                template.push_text(self.quoted_text()?);
            }
        }
        self.finish(start, template)
    }

    /// A block's label in quotes.
    pub(super) fn label(&mut self) -> Result<(), Diagnostic> {
        let start = self.position;
        self.keep("\"");
        self.enter(start, "string")?;
        let text = self.quoted_text()?;
        if !self.keep("\"") {
            return Err(self.error_here("a label is fixed text, and cannot hold `${ }` or `%{ }`"));
        }
        self.leave();
        self.notes.templates.insert(start, vec![Piece::Text(text)]);
        Ok(())
    }

    pub(super) fn heredoc(&mut self) -> Result<Height, Diagnostic> {
        let start = self.position;
        self.replace("<<", "[");
        let indented = self.skip("-");
        let name = self.peek_word();
        if name.is_empty() {
            return Err(self.expected("a word after `<<`, which will also end the heredoc"));
        }
        self.skip(name);
        self.enter(start, "heredoc")?;
        if !self.replace_line_break("") {
            return Err(self.expected("a line break straight after the word that opens a heredoc"));
        }
        let mut template = Template::default();
        loop {
            let starts_line = self.input.text[..self.position].ends_with('\n');
            let line = if starts_line { self.rest().split_once('\n') } else { None };
            let line = line.map(|(line, _)| line.strip_suffix('\r').unwrap_or(line));
            match line {
                Some(line) if line.trim() == name && !line.contains('\r') => {
                    self.skip(line);
                    break;
                }
                _ if self.rest().is_empty() => return Err(self.unclosed_heredoc(&template)),
                _ if self.at_sequence() => self.sequence(&mut template)?,
                _ if self.at_lone_return() => {
                    return Err(self.error_here("a carriage return needs a line feed after it"));
                }
                _ => template.push_text(self.unquoted_text()),
            }
        }
        self.copy[self.position - 1] = b']';
        if indented {
            template.unindent();
        }
        self.finish(start, template)
    }

    fn unclosed_heredoc(&mut self, template: &Template) -> Diagnostic {
        self.open.truncate(self.open.len() - template.directives.len());
        self.unclosed().detail("it ends at a line that holds only its word, and then a line break")
    }

    pub(super) fn bare_template(&mut self) -> Result<Vec<Piece>, Diagnostic> {
        let mut template = Template::default();
        while !self.rest().is_empty() {
            if self.at_sequence() {
                self.sequence(&mut template)?;
            } else if self.at_lone_return() {
                template.push_text(self.remainder_as_text());
            } else {
                template.push_text(self.unquoted_text());
            }
        }
        if template.directives.is_empty() { Ok(template.pieces) } else { Err(self.unclosed()) }
    }

    fn finish(&mut self, start: usize, template: Template) -> Result<Height, Diagnostic> {
        if !template.directives.is_empty() {
            return Err(self.unclosed());
        }
        self.leave();
        self.notes.templates.insert(start, template.pieces);
        Ok(template.height)
    }

    fn at_sequence(&self) -> bool {
        matches!(self.rest().as_bytes(), [b'$' | b'%', b'{', ..])
    }

    fn at_lone_return(&self) -> bool {
        self.peek() == Some(b'\r') && self.line_break().is_none()
    }

    /// Text up to the closing quote or the next sequence.
    fn quoted_text(&mut self) -> Result<String, Diagnostic> {
        let mut text = String::new();
        loop {
            self.plain_text(&mut text, |byte| matches!(byte, b'"' | b'\\' | b'\r' | b'\n'));
            match self.peek() {
                Some(b'\\') => text.push(self.escape()?),
                Some(b'"' | b'$' | b'%') => return Ok(text),
                _ => {
                    let string = self.open.iter().rposition(|opening| opening.what == "string");
                    self.open.truncate(string.map_or(0, |index| index + 1));
                    let advice = "a string ends on its own line; for several lines, use a heredoc";
                    return Err(self.unclosed().detail(advice));
                }
            }
        }
    }

    /// Text up to the next sequence or through the next line break.
    fn unquoted_text(&mut self) -> String {
        let mut text = String::new();
        self.plain_text(&mut text, |byte| matches!(byte, b'\r' | b'\n'));
        let Some(line_break) = self.line_break() else { return text };
        // OpenTofu ends a piece one byte after a `$` or `%` if a line break follows, so a strip
        // marker on the next line leaves that byte.
        let taken = match (text.as_bytes(), line_break) {
            ([.., b'$' | b'%', _], _) => "",
            ([.., b'$' | b'%'], "\r\n") => "\r",
            _ => line_break,
        };
        self.skip(taken);
        text + taken
    }

    /// OpenTofu looks for no more sequences in a template file after a lone carriage return.
    fn remainder_as_text(&mut self) -> String {
        let mut text = String::new();
        while let Some(c) = self.rest().chars().next() {
            self.position += c.len_utf8();
            text.push(c);
            let doubled = (c == '$' && self.skip("$")) || (c == '%' && self.skip("%"));
            if doubled && self.peek() != Some(b'{') {
                text.push(c);
            }
        }
        text
    }

    /// Adds text up to a sequence, an ASCII stop or the end.
    fn plain_text(&mut self, text: &mut String, is_stop: fn(u8) -> bool) {
        let mut start = self.position;
        loop {
            match self.input.text.as_bytes()[self.position..] {
                [b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..] => {
                    text.push_str(&self.input.text[start..self.position]);
                    start = self.position + 1;
                    self.position += 3;
                }
                [] | [b'$' | b'%', b'{', ..] => break,
                [byte, ..] if is_stop(byte) => break,
                _ => self.position += 1,
            }
        }
        text.push_str(&self.input.text[start..self.position]);
    }

    fn escape(&mut self) -> Result<char, Diagnostic> {
        let rest = self.rest();
        let code = |digits: usize| {
            let hex = rest.get(2..2 + digits).filter(|hex| !hex.starts_with('+'))?;
            char::from_u32(u32::from_str_radix(hex, 16).ok()?)
        };
        let (decoded, length) = match rest.as_bytes().get(1) {
            Some(b'n') => (Some('\n'), 2),
            Some(b'r') => (Some('\r'), 2),
            Some(b't') => (Some('\t'), 2),
            Some(b'"') => (Some('"'), 2),
            Some(b'\\') => (Some('\\'), 2),
            Some(b'u') => (code(4), 6),
            Some(b'U') => (code(8), 10),
            _ => (None, 2),
        };
        let Some(decoded) = decoded else {
            let error = self.input.error(self.position..self.position + 2, "invalid escape");
            return Err(error.detail(match length {
                2 => r#"the escapes are \n, \r, \t, \", \u and \U, and a backslash itself is \\"#,
                _ => r"\u takes 4 hex digits and \U takes 8, which must stand for a character",
            }));
        };
        self.position += length;
        Ok(decoded)
    }

    /// `${ … }` or `%{ … }`.
    fn sequence(&mut self, template: &mut Template) -> Result<(), Diagnostic> {
        let start = self.position;
        let interpolation = self.peek() == Some(b'$');
        self.position += 2;
        if self.skip("~")
            && let Some(Piece::Text(text)) = template.pieces.last_mut()
        {
            text.truncate(text.trim_end().len());
        }
        self.enter(start, if interpolation { "`${`" } else { "`%{`" })?;
        let piece = if interpolation { Piece::Interpolation } else { self.directive(template)? };
        let has_expression = !matches!(piece, Piece::Else | Piece::End);
        self.copy[start..self.position].fill(b' ');
        if has_expression {
            let height = self.expression(Lines::Ignored)?.under(template.directives.len());
            template.height = template.height.max(height);
        }
        self.gap(Lines::Ignored)?;
        let separator = if has_expression { "," } else { "" };
        template.strip_next = self.replace("~}", separator);
        if !template.strip_next && !self.replace("}", separator) {
            let error = self.expected_or_close("`}`");
            return Err(match self.peek() {
                Some(b':') => {
                    error.detail("for a literal `${` or `%{`, double its first character")
                }
                _ => error,
            });
        }
        self.leave();
        match piece {
            Piece::If => self.enter(start, "`if` directive")?,
            Piece::For { .. } => self.enter(start, "`for` directive")?,
            Piece::End => self.leave(),
            _ => {}
        }
        template.pieces.push(piece);
        Ok(())
    }

    /// A directive up to its expression.
    fn directive(&mut self, template: &mut Template) -> Result<Piece, Diagnostic> {
        self.gap(Lines::Ignored)?;
        let keyword = self.peek_word();
        match (keyword, template.directives.last()) {
            ("if" | "for", _)
            | ("else", Some(Directive::If))
            | ("endif", Some(Directive::If | Directive::Else))
            | ("endfor", Some(Directive::For)) => self.skip(keyword),
            ("else" | "endif" | "endfor", innermost) => {
                return Err(self.error_here(match innermost {
                    None => "no directive is open here",
                    Some(Directive::For) => "expected `endfor` first",
                    Some(_) => "expected `endif` first",
                }));
            }
            _ => return Err(self.expected("`if`, `else`, `endif`, `for` or `endfor`")),
        };
        if !matches!(keyword, "if" | "for") {
            template.directives.pop();
        }
        let (piece, directive) = match keyword {
            "if" => (Piece::If, Directive::If),
            "else" => (Piece::Else, Directive::Else),
            "for" => {
                let (key, value) = self.loop_variables()?;
                (Piece::For { key: key.map(normalized), value: normalized(value) }, Directive::For)
            }
            _ => return Ok(Piece::End),
        };
        template.directives.push(directive);
        Ok(piece)
    }
}
