//! Lines of text with a column for signs, and the colours that go with them.

use super::outline::FORCES_REPLACEMENT;
use super::pair::Sign;
use crate::lang::is_invisible;

const BOLD: &str = "1";
const FAINT: &str = "90";
const RED: &str = "31";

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
    style: Option<&'static str>,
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

    pub fn heading(&mut self, text: impl Into<String>) {
        self.lines.push(Line { text: text.into(), style: Some(BOLD), ..Line::default() });
    }

    pub fn remark(&mut self, depth: usize, text: &str) {
        let text = format!("# {text}");
        self.lines.push(Line { depth, text, style: Some(FAINT), ..Line::default() });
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

    pub fn render(&self, colour: bool) -> String {
        let paint = |text: &str, style: Option<&str>| match style {
            Some(style) if colour => format!("\x1b[{style}m{text}\x1b[0m"),
            _ => text.to_owned(),
        };
        let mut out = String::new();
        for line in &self.lines {
            if line.depth > 0 && !(line.sign.is_empty() && line.text.is_empty()) {
                out.push_str(&" ".repeat(line.depth * 4 - 1 - line.sign.len()));
                out.extend(line.sign.chars().map(|c| paint(&c.to_string(), colour_of(c))));
                out.push(' ');
            }
            out.push_str(&paint(&printable(&line.text), line.style));
            if line.forces_replacement {
                out.push_str(&paint(FORCES_REPLACEMENT, Some(RED)));
            }
            out.push('\n');
        }
        out
    }
}

fn colour_of(sign: char) -> Option<&'static str> {
    match sign {
        '+' => Some("32"),
        '-' => Some(RED),
        '~' => Some("33"),
        '<' | '=' => Some("36"),
        _ => None,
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
