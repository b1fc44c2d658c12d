//! Drains what a plugin prints, and keeps the part that could explain its end.

use std::collections::VecDeque;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio::sync::watch;

const MAX_LINE_BYTES: u64 = 1000;
const LAST_LINES: usize = 10;
const PANIC_LINES: usize = 40;

/// The start of a Go panic, or else the last lines.
#[derive(Default)]
pub struct Tail {
    lines: VecDeque<String>,
    panicked: bool,
}

impl Tail {
    fn push(&mut self, line: &str) {
        // Log lines do not explain a crash, and often hold the values of requests.
        let is_log = line.starts_with("{\"@")
            || ["[TRACE]", "[DEBUG]", "[INFO]"].iter().any(|level| line.contains(level));
        if !self.panicked && (line.starts_with("panic: ") || line.starts_with("fatal error: ")) {
            *self = Self { lines: VecDeque::new(), panicked: true };
        } else if is_log || self.lines.len() == PANIC_LINES {
            return;
        } else if !self.panicked && self.lines.len() == LAST_LINES {
            self.lines.pop_front();
        }
        self.lines.push_back(line.trim_end().to_owned());
    }

    pub fn text(&self) -> String {
        Vec::from_iter(self.lines.iter().map(String::as_str)).join("\n").trim().to_owned()
    }
}

/// The start of the next line, or `None` at the end of the stream.
pub async fn next_line(stream: &mut (impl AsyncBufRead + Unpin)) -> Option<String> {
    let mut line = Vec::new();
    stream.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await.ok().filter(|read| *read > 0)?;
    let text = String::from_utf8_lossy(&line).into_owned();
    while line.last().is_some_and(|last| *last != b'\n') {
        line.clear();
        stream.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await.ok()?;
    }
    Some(text)
}

/// A plugin blocks once a pipe is full, so this reads to the end.
pub async fn drain(mut stream: impl AsyncBufRead + Unpin, tail: watch::Sender<Tail>) {
    while let Some(line) = next_line(&mut stream).await {
        tail.send_modify(|tail| tail.push(&line));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_tail_is_the_start_of_a_panic_or_the_last_lines_without_logs() {
        let long_log = format!("{{\"@message\":\"{}\"}}\n", "x".repeat(5000));
        let table = [
            (format!("{long_log}2026/01/01 [DEBUG] token\nno licence"), "no licence".to_owned()),
            (format!("first\n{}", "x\n".repeat(50)), "x\n".repeat(10)),
            (
                format!("a\npanic: oh\n{}", "x\n".repeat(50)),
                format!("panic: oh{}", "\nx".repeat(39)),
            ),
        ];
        for (output, expected) in table {
            let (sender, tail) = watch::channel(Tail::default());
            drain(output.as_bytes(), sender).await;
            assert_eq!(tail.borrow().text(), expected.trim());
        }
    }
}
