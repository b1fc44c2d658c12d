//! Runs a command of the settings, so that nothing of it outlasts its time or the daemon.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use futures_util::future::join;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio_util::sync::CancellationToken;

use super::tasks::alongside;
use crate::engine::apply::group_guard;
use crate::settings::Command;

const TAIL_BYTES: usize = 16 * 1024;
/// A command may leave something running that keeps its output open.
const LINGER: Duration = Duration::from_millis(200);

pub struct Invocation<'a> {
    pub command: &'a Command,
    pub folder: &'a Path,
    /// All of it: nothing is inherited.
    pub environment: &'a BTreeMap<OsString, OsString>,
    pub input: &'a [u8],
    pub stop: &'a CancellationToken,
}

pub struct Finished {
    pub status: Result<ExitStatus, CommandError>,
    /// The last whole lines of standard output and standard error, as they were interleaved.
    pub output: String,
}

/// Each continues a sentence whose subject is the command.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error("could not be run: {0}")]
    Unrunnable(#[from] io::Error),
    #[error("did not end within {0:?}")]
    TimedOut(Duration),
    #[error("was stopped")]
    Stopped,
}

impl Invocation<'_> {
    /// Dropping the future kills the command's process group too.
    pub async fn run(self) -> Finished {
        let mut tail = Tail::default();
        let status = self.supervise(&mut tail).await;
        Finished { status, output: tail.into_text() }
    }

    async fn supervise(self, tail: &mut Tail) -> Result<ExitStatus, CommandError> {
        let Command { program, arguments, timeout, .. } = self.command;
        let (reader, writer) = io::pipe()?;
        let mut output = pipe::Receiver::from_owned_fd(reader.into())?;
        let mut guard = group_guard()?;
        let mut child = tokio::process::Command::new(program)
            .args(arguments)
            .current_dir(self.folder)
            .env_clear()
            .envs(self.environment)
            .stdin(Stdio::piped())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .process_group(guard.id().and_then(|id| i32::try_from(id).ok()).unwrap_or(0))
            .kill_on_drop(true)
            .spawn()
            .map_err(|cause| io::Error::other(format!("{}: {cause}", program.display())))?;

        let stdin = child.stdin.take();
        let feeding = async {
            if let Some(mut stdin) = stdin {
                // A command need not read its input.
                let _ = stdin.write_all(self.input).await;
            }
        };
        let ending = alongside(child.wait(), join(feeding, tail.fill(&mut output)));
        let status = tokio::select! {
            status = ending => status.map_err(CommandError::from),
            () = tokio::time::sleep(*timeout) => Err(CommandError::TimedOut(*timeout)),
            () = self.stop.cancelled() => Err(CommandError::Stopped),
        };
        if status.is_ok() {
            // As after a provisioner, a service that the command started on purpose lives on.
            guard.kill().await?;
        } else {
            // Waiting closes the guard's input, at which it kills the group.
            guard.wait().await?;
        }
        if tokio::time::timeout(LINGER, tail.fill(&mut output)).await.is_err() {
            // With the pipe closed, what is left running would die at its next output.
            tokio::spawn(async move { tokio::io::copy(&mut output, &mut tokio::io::sink()).await });
        }
        status
    }
}

#[derive(Default)]
struct Tail {
    bytes: VecDeque<u8>,
    is_cut: bool,
}

impl Tail {
    async fn fill(&mut self, output: &mut pipe::Receiver) {
        let mut chunk = vec![0; TAIL_BYTES];
        while let Ok(length @ 1..) = output.read(&mut chunk).await {
            self.bytes.extend(chunk.iter().take(length));
            let excess = self.bytes.len().saturating_sub(TAIL_BYTES);
            self.bytes.drain(..excess);
            self.is_cut |= excess > 0;
        }
    }

    /// Leaves out a line that is cut, since half a secret could not be masked.
    fn into_text(mut self) -> String {
        let text = String::from_utf8_lossy(self.bytes.make_contiguous());
        if self.is_cut {
            let whole = text.split_once('\n').map_or("", |(_, rest)| rest);
            format!("…\n{whole}").trim_end().to_owned()
        } else {
            text.trim_end().to_owned()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GENEROUS: Duration = Duration::from_secs(60);

    async fn shell(script: &str, timeout: Duration, stop: &CancellationToken) -> Finished {
        let arguments = vec!["-c".to_owned(), script.to_owned()];
        let command = Command { program: "sh".into(), arguments, folder: "/".into(), timeout };
        let environment = [("PATH", "/usr/bin:/bin"), ("WORD", "hello")];
        let environment = environment.map(|(name, value)| (name.into(), value.into())).into();
        // More than a pipe holds.
        let input = &vec![b'x'; 1 << 20];
        Invocation {
            command: &command,
            folder: &command.folder,
            environment: &environment,
            input,
            stop,
        }
        .run()
        .await
    }

    #[tokio::test]
    async fn a_command_gets_what_it_is_given_and_its_end_is_reported() {
        let table = [
            ("echo $WORD $HOME $PWD; echo oh >&2; exit 3", 3, "hello /\noh"),
            ("echo $(wc -c)", 0, "1048576"),
            ("cat; echo; echo last", 0, "…\nlast"),
        ];
        for (script, code, output) in table {
            let finished = shell(script, GENEROUS, &CancellationToken::new()).await;
            assert_eq!((finished.status.unwrap().code(), &*finished.output), (Some(code), output));
        }
    }

    #[tokio::test]
    async fn a_background_child_may_print_after_its_command_has_ended() {
        let folder = tempfile::tempdir().unwrap();
        let [go, done] = ["go", "done"].map(|name| folder.path().join(name));
        let (wait, touch) = (go.display(), done.display());
        let script =
            format!("(until [ -e {wait} ]; do sleep 0.1; done; echo late; touch {touch}) &");
        assert!(
            shell(&script, GENEROUS, &CancellationToken::new()).await.status.unwrap().success()
        );
        std::fs::write(&go, "").unwrap();
        let finishing = async {
            while !done.exists() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::time::timeout(GENEROUS, finishing).await.unwrap();
    }

    #[tokio::test]
    async fn a_command_that_takes_too_long_is_ended() {
        let patience = Duration::from_millis(50);
        let finished = shell("sleep 600", patience, &CancellationToken::new()).await;
        assert_eq!(finished.status.unwrap_err().to_string(), "did not end within 50ms");
    }

    #[tokio::test]
    async fn stopping_a_command_kills_its_whole_group() {
        let folder = tempfile::tempdir().unwrap();
        let fifo = folder.path().join("fifo");
        assert!(std::process::Command::new("mkfifo").arg(&fifo).status().unwrap().success());
        let script = format!("sleep 600 > {} & wait", fifo.display());
        let stop = CancellationToken::new();
        let watcher = async {
            let mut held = tokio::fs::File::open(&fifo).await.unwrap();
            stop.cancel();
            // It closes only once the background `sleep` has gone.
            tokio::time::timeout(GENEROUS, held.read_to_end(&mut Vec::new()))
                .await
                .unwrap()
                .unwrap();
        };
        let (finished, ()) = tokio::join!(shell(&script, GENEROUS, &stop), watcher);
        assert!(matches!(finished.status, Err(CommandError::Stopped)));
    }
}
