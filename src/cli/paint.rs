//! Lines with colours. All text is made printable as it is rendered, so the only escapes that
//! reach a terminal are ours.

use anstyle::{AnsiColor, Style};

use crate::report::{self, FORCES_REPLACEMENT, printable};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const FAINT: Style = AnsiColor::BrightBlack.on_default();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
const NOTABLE: Style = AnsiColor::Yellow.on_default();
const BUSY: Style = AnsiColor::Cyan.on_default();
const GUTTER: Style = AnsiColor::Blue.on_default();

/// The columns from one level of a plan to the next.
const STEP: usize = 4;

#[derive(Clone, Default)]
pub struct Line(Vec<(Style, String)>);

impl Line {
    pub fn styled(style: Style, text: impl Into<String>) -> Self {
        Self::default().with(style, text)
    }

    pub fn with(mut self, style: Style, text: impl Into<String>) -> Self {
        self.0.extend(Some((style, text.into())).filter(|(_, text)| !text.is_empty()));
        self
    }

    pub fn plain(self, text: impl Into<String>) -> Self {
        self.with(PLAIN, text)
    }

    /// Adds the status of a stack, a run, an operation or a token.
    pub fn status(self, word: &str) -> Self {
        self.with(of_status(word), word)
    }

    pub fn render(&self, colour: bool) -> String {
        let piece = |(style, text): &(Style, String)| {
            let style = if colour { *style } else { PLAIN };
            format!("{style}{}{style:#}", printable(text))
        };
        self.0.iter().map(piece).collect()
    }
}

impl From<String> for Line {
    fn from(text: String) -> Self {
        Self::styled(PLAIN, text)
    }
}

pub fn of_status(word: &str) -> Style {
    match word {
        "in_sync" | "applied" | "no_changes" | "done" | "active" => GOOD,
        "failed" | "blocked" | "interrupted" | "deleted" => BAD,
        "drifted" | "out_of_sync" | "awaiting_approval" | "paused" | "changed" => NOTABLE,
        "pending" | "planning" | "applying" => BUSY,
        "superseded" | "rejected" | "cancelled" | "skipped" | "expired" | "revoked" => FAINT,
        _ => PLAIN,
    }
}

/// Colours a plan's text, which is all that a daemon stores of it for people.
pub fn plan(text: &str) -> Vec<Line> {
    let paint = |line: report::Line<'_>| {
        let blame = if line.forces_replacement { FORCES_REPLACEMENT } else { "" };
        let (text, sign) = (line.text.strip_suffix(blame).unwrap_or(line.text), line.written_sign);
        let rest = text.trim_start_matches(' ');
        let indent = text.len() - rest.len();
        let style = match indent {
            _ if line.is_in_heredoc || !sign.is_empty() => PLAIN,
            0 => BOLD,
            _ if rest.starts_with("# (") => FAINT,
            1..STEP => BOLD,
            _ => PLAIN,
        };
        let margin = Line::from(text[..indent].to_owned());
        let signed = sign.chars().fold(margin, |line, part| line.with(of_sign(part), part));
        signed.with(style, rest.strip_prefix(sign).unwrap_or(rest)).with(BAD, blame)
    };
    report::lines(text).map(paint).collect()
}

fn of_sign(part: char) -> Style {
    match part {
        '+' => GOOD,
        '-' => BAD,
        '~' => NOTABLE,
        '<' | '=' => BUSY,
        _ => PLAIN,
    }
}

/// Colours a rendered error or warning.
pub fn diagnostic(text: &str) -> Vec<Line> {
    let mut lines = text.lines();
    let title = lines.next().unwrap_or_default();
    let (level, summary) = title.split_at(title.find(':').unwrap_or(0));
    let severity = if level == "error" { BAD } else { NOTABLE }.bold();
    let paint = |line: &str| {
        let rest = line.trim_start_matches(|it: char| it == ' ' || it.is_ascii_digit());
        let Some(rest) = ["-->", "|", "="].iter().find_map(|bar| rest.strip_prefix(bar)) else {
            return Line::from(line.to_owned());
        };
        let points = rest.contains('^') && rest.chars().all(|it| " ^_|".contains(it));
        let gutter = &line[..line.len() - rest.len()];
        Line::styled(GUTTER, gutter).with(if points { severity } else { PLAIN }, rest)
    };
    std::iter::once(Line::styled(severity, level).with(BOLD, summary))
        .chain(lines.map(paint))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each coloured piece in brackets.
    fn marked(lines: &[Line]) -> String {
        let piece = |(style, text): &(Style, String)| match *style {
            PLAIN => text.clone(),
            _ => format!("[{text}]"),
        };
        lines.iter().map(|line| line.0.iter().map(piece).collect::<String>() + "\n").collect()
    }

    #[test]
    fn a_plan_has_its_signs_coloured_and_not_the_dashes_of_a_heredoc() {
        let expected = r#"[Planned actions:]

  [# a.b must be replaced]
[-]/[+] resource "a" "b" {
      [~] list = <<-EOT[ # forces replacement]
            items:
              - kept
          [-]   - old # forces replacement
          [+]   - new
        EOT
      [~] size = -1 -> 2
        [# (1 unchanged attribute hidden)]
    }
"#;
        assert_eq!(marked(&plan(&expected.replace(['[', ']'], ""))), expected);
    }

    #[test]
    fn a_diagnostic_has_its_level_its_gutter_and_its_carets_coloured() {
        let expected = "[error][: bad]\n[ -->] main.tf:1:5\n[1 |] a = b ^ c\n[  |][     ^]\n[  =] why\n  more\n";
        assert_eq!(marked(&diagnostic(&expected.replace(['[', ']'], ""))), expected);
    }

    #[test]
    fn no_text_can_steer_a_terminal() {
        let evil = "error: \u{1b}[2J\u{9b}2J\n  + \u{1b}]0;title\u{7}\rover\u{202e}";
        for line in [plan(evil), diagnostic(evil), vec![Line::from(evil.to_owned())]].concat() {
            let [plain, coloured] = [false, true].map(|colour| line.render(colour));
            assert!(plain.chars().all(|it| it.is_ascii_graphic() || it == ' '), "{plain:?}");
            assert_eq!(anstream::adapter::strip_str(&coloured).to_string(), plain);
        }
    }
}
