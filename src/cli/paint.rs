//! Lines with colours. All text is made printable as it is rendered, so the only escapes that
//! reach a terminal are ours.

use anstyle::{AnsiColor, Style};

use crate::report::{self, FORCES_REPLACEMENT, LineKind, printable};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const FAINT: Style = AnsiColor::BrightBlack.on_default();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
const NOTABLE: Style = AnsiColor::Yellow.on_default();
const BUSY: Style = AnsiColor::Cyan.on_default();
const GUTTER: Style = AnsiColor::Blue.on_default();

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
        "drifted" | "out_of_sync" | "awaiting_approval" | "paused" | "changed" | "unplanned" => {
            NOTABLE
        }
        "pending" | "planning" | "applying" => BUSY,
        "superseded" | "rejected" | "cancelled" | "skipped" | "expired" | "revoked" => FAINT,
        _ => PLAIN,
    }
}

pub fn plan(lines: &[report::Line]) -> Vec<Line> {
    let paint = |line: &report::Line| {
        let style = match line.kind {
            LineKind::Heading => BOLD,
            LineKind::Remark => FAINT,
            LineKind::Code | LineKind::Heredoc => PLAIN,
        };
        let ((before, after), words) = (line.margins(), line.text.trim_start_matches(' '));
        let signed =
            line.sign.chars().fold(before.into(), |all: Line, it| all.with(of_sign(it), it));
        let indented = signed.plain(after).plain(&line.text[..line.text.len() - words.len()]);
        let blame = if line.forces_replacement { FORCES_REPLACEMENT } else { "" };
        indented.with(style, words).with(BAD, blame)
    };
    lines.iter().map(paint).collect()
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
        use LineKind::{Code, Heading, Heredoc, Remark};
        let mut lines = [
            (Heading, 0, "", "Planned actions:"),
            (Code, 0, "", ""),
            (Heading, 0, "", "  # a.b must be replaced"),
            (Code, 1, "-/+", r#"resource "a" "b" {"#),
            (Code, 2, "~", "list = <<-EOT"),
            (Heredoc, 3, "", "items:"),
            (Heredoc, 3, "", "  - kept"),
            (Heredoc, 3, "-", "  - old # forces replacement"),
            (Heredoc, 3, "+", "  - new"),
            (Code, 2, "", "EOT"),
            (Code, 2, "~", "size = -1 -> 2"),
            (Remark, 2, "", "# (1 unchanged attribute hidden)"),
            (Code, 1, "", "}"),
        ]
        .map(|(kind, depth, sign, text)| report::Line {
            depth,
            sign: sign.into(),
            ..report::Line::new(kind, text)
        });
        lines[4].forces_replacement = true;
        assert_eq!(marked(&plan(&lines)), expected);
    }

    #[test]
    fn a_diagnostic_has_its_level_its_gutter_and_its_carets_coloured() {
        let expected = "[error][: bad]\n[ -->] main.tf:1:5\n[1 |] a = b ^ c\n[  |][     ^]\n[  =] why\n  more\n";
        assert_eq!(marked(&diagnostic(&expected.replace(['[', ']'], ""))), expected);
    }

    #[test]
    fn no_text_can_steer_a_terminal() {
        let evil = "error: \u{1b}[2J\u{9b}2J\n  + \u{1b}]0;title\u{7}\rover\u{202e}";
        for line in [
            plan(&[report::Line { sign: evil.into(), ..report::Line::new(LineKind::Code, evil) }]),
            diagnostic(evil),
            vec![Line::from(evil.to_owned())],
        ]
        .concat()
        {
            let [plain, coloured] = [false, true].map(|colour| line.render(colour));
            assert!(plain.chars().all(|it| it.is_ascii_graphic() || it == ' '), "{plain:?}");
            assert_eq!(anstream::adapter::strip_str(&coloured).to_string(), plain);
        }
    }
}
