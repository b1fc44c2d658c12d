//! Lines of text with a column for signs.

use super::outline::FORCES_REPLACEMENT;
use super::pair::Sign;
use crate::lang::is_invisible;

#[derive(Default)]
pub struct Page {
    lines: Vec<Line>,
}

#[derive(Default)]
struct Line {
    /// In steps of four columns. The sign sits in the last step.
    depth: usize,
    sign: &'static str,
    text: String,
    forces_replacement: bool,
}

impl Sign {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Same => "",
            Self::Add => "+",
            Self::Remove => "-",
            Self::Change => "~",
        }
    }
}

impl Page {
    pub fn line(&mut self, depth: usize, sign: &'static str, text: impl Into<String>) {
        self.lines.push(Line { depth, sign, text: text.into(), ..Line::default() });
    }

    pub fn prose(&mut self, text: impl Into<String>) {
        self.line(0, "", text);
    }

    pub fn remark(&mut self, depth: usize, text: &str) {
        self.line(depth, "", format!("# {text}"));
    }

    /// One empty line, unless there is one already or the page is empty.
    pub fn gap(&mut self) {
        if self.lines.last().is_some_and(|line| !line.text.is_empty()) {
            self.prose("");
        }
    }

    /// Continues the last line.
    pub fn append(&mut self, text: &str) {
        self.lines.last_mut().into_iter().for_each(|line| line.text.push_str(text));
    }

    pub fn blame_last_line(&mut self) {
        self.lines.last_mut().into_iter().for_each(|line| line.forces_replacement = true);
    }

    pub fn render(&self) -> String {
        let mut out = String::new();
        for line in &self.lines {
            if line.depth > 0 && !(line.sign.is_empty() && line.text.is_empty()) {
                out.push_str(&" ".repeat(line.depth * 4 - 1 - line.sign.len()));
                out.push_str(line.sign);
                out.push(' ');
            }
            out.push_str(&printable(&line.text));
            if line.forces_replacement {
                out.push_str(FORCES_REPLACEMENT);
            }
            out.push('\n');
        }
        out
    }
}

/// One line of text from outside, with an escape for anything that could steer a terminal.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\r' => out.extend(character.escape_default()),
            _ if character != '\t' && is_invisible(character) => {
                out.push_str(&format!("\\u{:04x}", u32::from(character)));
            }
            _ => out.push(character),
        }
    }
    out
}
