//! Lines of text with a column for signs.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pair::Sign;
use crate::lang::is_invisible;

pub const FORCES_REPLACEMENT: &str = " # forces replacement";

#[derive(Default)]
pub struct Page {
    pub lines: Vec<Line>,
}

/// One line of a plan's text.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "PlanLine")]
pub struct Line {
    pub kind: LineKind,
    /// In steps of four columns. The sign sits in the last step.
    pub depth: usize,
    /// Such as `+` or `-/+`, or empty.
    pub sign: String,
    pub text: String,
    pub forces_replacement: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum LineKind {
    Heading,
    Remark,
    #[default]
    Code,
    Heredoc,
}

impl Line {
    pub fn new(kind: LineKind, text: impl Into<String>) -> Self {
        Self { kind, text: text.into(), ..Self::default() }
    }

    /// The spaces before the sign, and those after it.
    pub fn margins(&self) -> (String, &'static str) {
        if self.depth == 0 || (self.sign.is_empty() && self.text.is_empty()) {
            return (String::new(), "");
        }
        (" ".repeat((self.depth * 4 - 1).saturating_sub(self.sign.len())), " ")
    }
}

/// Without the remark that it forces a replacement.
impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (before, after) = self.margins();
        write!(f, "{before}{}{after}{}", self.sign, self.text)
    }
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
    pub fn line(&mut self, depth: usize, sign: &str, text: &str) {
        self.line_of(LineKind::Code, depth, sign, text);
    }

    pub fn line_of(&mut self, kind: LineKind, depth: usize, sign: &str, text: &str) {
        self.lines.push(Line { depth, sign: sign.into(), ..Line::new(kind, printable(text)) });
    }

    /// After a gap.
    pub fn heading(&mut self, text: impl Into<String>) {
        self.gap();
        self.lines.push(Line::new(LineKind::Heading, text));
    }

    pub fn remark(&mut self, depth: usize, text: &str) {
        self.line_of(LineKind::Remark, depth, "", &format!("# {text}"));
    }

    /// One empty line, unless there is one already or the page is empty.
    pub fn gap(&mut self) {
        if self.lines.last().is_some_and(|line| !line.text.is_empty()) {
            self.lines.push(Line::default());
        }
    }

    /// Continues the last line.
    pub fn append(&mut self, text: &str) {
        self.lines.last_mut().into_iter().for_each(|line| line.text += &printable(text));
    }

    pub fn blame_last_line(&mut self) {
        self.lines.last_mut().into_iter().for_each(|line| line.forces_replacement = true);
    }
}

pub fn text(lines: &[Line]) -> String {
    let end = |line: &Line| if line.forces_replacement { FORCES_REPLACEMENT } else { "" };
    lines.iter().map(|line| format!("{line}{}\n", end(line))).collect()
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
