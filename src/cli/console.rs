//! Standard output, standard error and the keyboard.

use std::io::{self, ErrorKind, IsTerminal, Write};

use tokio::sync::oneshot;

use crate::lang::{Diagnostic, Diagnostics};
use crate::report::printable;

pub fn has_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// A reader that has gone away, as `head` does, is no error.
pub fn print(text: &str) -> Result<(), Diagnostic> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Diagnostic::error(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Shows errors and warnings.
pub fn complain(diagnostics: impl Into<Diagnostics>) {
    let colour = has_colour(&io::stderr());
    for mut diagnostic in diagnostics.into().tidied() {
        // A detail can be a provider's or a provisioner's own words.
        diagnostic.detail = diagnostic
            .detail
            .map(|detail| detail.lines().map(printable).collect::<Vec<_>>().join("\n"));
        // There is nowhere left to report a failure of this.
        let _ = writeln!(io::stderr(), "{}\n", diagnostic.render(colour));
    }
}

/// The next line that is typed, or an empty one at the end of the input.
pub async fn read_line() -> String {
    let (sender, line) = oneshot::channel();
    // A thread of its own, because the runtime would wait at exit for one of its threads.
    std::thread::spawn(move || sender.send(io::stdin().lines().next()));
    line.await.ok().flatten().and_then(Result::ok).unwrap_or_default()
}
