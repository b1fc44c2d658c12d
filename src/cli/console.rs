//! Standard output, standard error and the keyboard.
//!
//! Nothing that fails on standard error is reported, since there is nowhere left to do so.

use std::io::{self, ErrorKind, IsTerminal, Write};

use anstream::stream::RawStream;
use anstream::{AutoStream, ColorChoice};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::paint::{self, Line};
use crate::lang::{Diagnostic, Diagnostics};
use crate::report::printable;

/// What the status line shows. Other output takes its place.
static STATUS: Mutex<String> = Mutex::new(String::new());

/// By the terminal, `NO_COLOR`, `CLICOLOR` and `CLICOLOR_FORCE`.
pub fn has_colour(stream: &impl RawStream) -> bool {
    AutoStream::choice(stream) != ColorChoice::Never
}

pub fn has_status_line() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|kind| kind != "dumb")
}

/// Rewrites the last line of a terminal. An empty text removes it.
pub fn status(text: &str) {
    let mut shown = STATUS.lock();
    if *shown != text && has_status_line() {
        // A line that wrapped could not be erased, so the terminal is told to cut it off.
        let line = format!("\r\x1b[K\x1b[?7l{}\x1b[?7h", printable(text));
        let _ = io::stderr().write_all(line.as_bytes());
        text.clone_into(&mut shown);
    }
}

/// A reader that has gone away, as `head` does, is no error.
pub fn print(text: &str) -> Result<(), Diagnostic> {
    status("");
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Diagnostic::error(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Escapes the control characters that JSON allows in a string and a terminal obeys.
pub fn print_json(json: &str) -> Result<(), Diagnostic> {
    let mut inert = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' => inert += &format!("\\u{:04x}", u32::from(character)),
            _ => inert.push(character),
        }
    }
    print(&inert)
}

pub fn print_lines(lines: &[Line]) -> Result<(), Diagnostic> {
    print(&render(lines, has_colour(&io::stdout())))
}

/// To standard error, which scripts do not read.
pub fn remark(lines: &[Line]) {
    status("");
    let _ = io::stderr().write_all(render(lines, has_colour(&io::stderr())).as_bytes());
}

/// Shows errors and warnings.
pub fn complain(diagnostics: impl Into<Diagnostics>) {
    for diagnostic in diagnostics.into().tidied() {
        remark(&paint::diagnostic(&(diagnostic.render() + "\n\n")));
    }
}

fn render(lines: &[Line], colour: bool) -> String {
    lines.iter().map(|line| line.render(colour) + "\n").collect()
}

/// The next line that is typed, or an empty one at the end of the input.
pub async fn read_line() -> String {
    let (sender, line) = oneshot::channel();
    // A thread of its own, because the runtime would wait at exit for one of its threads.
    std::thread::spawn(move || sender.send(io::stdin().lines().next()));
    line.await.ok().flatten().and_then(Result::ok).unwrap_or_default()
}
