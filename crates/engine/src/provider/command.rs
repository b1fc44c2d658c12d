//! Runs a command in a process group of its own, which does not outlast its time or aplomb.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::process::Command;

use super::guard::guard_command;
use super::sandbox::Sandbox;

const MAX_LINE_BYTES: u64 = 8192;
/// How long output is still read after the end, since a background child may keep it open.
const LINGER: Duration = Duration::from_millis(200);

/// When a command is over. What it has left running then lives on.
#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    Exit,
    /// As for OpenTofu's provisioners: it has exited, and nothing holds its output open.
    OutputCloses,
}

#[derive(Debug)]
pub enum CommandError<T> {
    Io(io::Error),
    /// The whole group was killed, with what `abort` gave.
    Aborted {
        why: T,
        had_exited: bool,
    },
}

impl<T> From<io::Error> for CommandError<T> {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// `on_line` gets standard output and standard error as they are interleaved, with line ends, and
/// a long line in pieces. Dropping the future kills the group too.
pub async fn run<T>(
    mut command: Command,
    sandbox: Option<&Sandbox>,
    input: &[u8],
    until: Until,
    mut on_line: impl FnMut(&[u8]),
    abort: impl Future<Output = T>,
) -> Result<ExitStatus, CommandError<T>> {
    let (reader, writer) = io::pipe()?;
    let mut guard = Command::from(guard_command()).spawn()?;
    let group = guard.id().and_then(|id| i32::try_from(id).ok()).unwrap_or(0);
    command.stdin(if input.is_empty() { Stdio::null() } else { Stdio::piped() });
    command.stdout(writer.try_clone()?).stderr(writer).process_group(group).kill_on_drop(true);
    let mut child = match sandbox {
        Some(sandbox) => sandbox.confine(|| command.spawn())?,
        None => command.spawn()?,
    };
    // It holds the pipe open.
    drop(command);
    let mut output = BufReader::new(pipe::Receiver::from_owned_fd(reader.into())?);
    let (stdin, mut line) = (child.stdin.take(), Vec::new());
    let ended = {
        let feeding = async {
            if let Some(mut stdin) = stdin {
                // A command need not read its input.
                let _ = stdin.write_all(input).await;
            }
        };
        let talking = async { tokio::join!(feeding, read(&mut output, &mut line, &mut on_line)) };
        let ending = async {
            tokio::pin!(talking);
            let status = tokio::select! {
                status = child.wait() => status,
                _ = &mut talking => return child.wait().await,
            };
            if until == Until::OutputCloses {
                talking.await;
            }
            status
        };
        tokio::select! {
            status = ending => Ok(status),
            why = abort => Err(why),
        }
    };
    let result = match ended {
        Ok(status) => guard.kill().await.and(status).map_err(CommandError::Io),
        Err(why) => {
            let had_exited = child.try_wait()?.is_some();
            // Waiting closes the guard's input, at which it kills the group.
            guard.wait().await?;
            // It may have left the group, or have exited already.
            let _ = child.kill().await;
            Err(CommandError::Aborted { why, had_exited })
        }
    };
    if tokio::time::timeout(LINGER, read(&mut output, &mut line, &mut on_line)).await.is_err() {
        // With the pipe closed, what is left running would die at its next output.
        tokio::spawn(async move { tokio::io::copy(&mut output, &mut tokio::io::sink()).await });
    }
    if !line.is_empty() {
        on_line(&line);
    }
    result
}

/// If the future is dropped, `line` keeps what has been read of a line.
async fn read(
    output: &mut BufReader<pipe::Receiver>,
    line: &mut Vec<u8>,
    on_line: &mut impl FnMut(&[u8]),
) {
    while let Ok(1..) = (&mut *output).take(MAX_LINE_BYTES).read_until(b'\n', line).await {
        on_line(line);
        line.clear();
    }
}
