//! Running a command in a process group of its own, and passing on what it prints.

use std::io;
use std::process::{ExitStatus, Stdio};

use futures_util::future::join;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use crate::provider::guard_command;

const MAX_LINE_BYTES: u64 = 8192;

/// As in OpenTofu, a command lasts until it has exited and nothing holds its output open. So a
/// background child is waited for, unless its output is redirected: then it lives on.
///
/// Once `out_of_time` returns, the whole group is killed, and its text is the error.
pub async fn run_to_end(
    mut command: Command,
    mut on_line: impl FnMut(String),
    out_of_time: impl Future<Output = String>,
) -> io::Result<ExitStatus> {
    let (reader, writer) = io::pipe()?;
    let mut guard = group_guard()?;
    let group = guard.id().and_then(|id| i32::try_from(id).ok()).unwrap_or(0);
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).process_group(group);
    let mut child = command.spawn()?;
    drop(command);
    let mut output = BufReader::new(pipe::Receiver::from_owned_fd(reader.into())?);
    let reading = async {
        let mut line = Vec::new();
        while (&mut output)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .await
            .is_ok_and(|length| length > 0)
        {
            on_line(String::from_utf8_lossy(&line).trim_end().to_owned());
            line.clear();
        }
    };
    let status = tokio::select! {
        (status, ()) = join(child.wait(), reading) => status,
        mut why = out_of_time => {
            if child.try_wait()?.is_some() {
                why += "; it had exited, but a process that it started kept its output open";
            }
            // The guard ends the whole group.
            drop(guard.stdin.take());
            guard.wait().await?;
            // It may have left the group, or have exited already.
            let _ = child.kill().await;
            return Err(io::Error::new(io::ErrorKind::TimedOut, why));
        }
    };
    guard.kill().await?;
    status
}

/// Leads a new process group, and kills it when its own input closes.
pub fn group_guard() -> io::Result<Child> {
    Command::from(guard_command()).spawn()
}
