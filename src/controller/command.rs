//! Runs a command of the settings, and keeps the end of what it prints.

use std::collections::VecDeque;
use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::lang::without_colours;
use crate::provider::command::{self, Until};
use crate::provider::sandbox::Sandbox;
use crate::settings::Command;
use crate::source::Environment;

const TAIL_BYTES: usize = 16 * 1024;

pub struct Finished {
    pub status: Result<ExitStatus, CommandError>,
    /// The last whole lines of standard output and standard error, as they were interleaved.
    pub output: String,
}

/// Each continues a sentence whose subject is the command.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error("could not be run: {0}")]
    Unrunnable(io::Error),
    #[error("did not end within {0:?}")]
    TimedOut(Duration),
    #[error("was stopped")]
    Stopped,
}

/// `environment` is all that it gets.
pub async fn run(
    Command { program, arguments, folder, timeout }: &Command,
    environment: &Environment,
    sandbox: Option<&Sandbox>,
    input: &[u8],
    stop: &CancellationToken,
) -> Finished {
    let mut process = tokio::process::Command::new(program);
    process.args(arguments).current_dir(folder).env_clear().envs(environment);
    if let Some(sandbox) = sandbox {
        sandbox.set_variables(process.as_std_mut());
    }
    let (mut tail, mut is_cut) = (VecDeque::new(), false);
    let keep = |line: &[u8]| {
        tail.extend(line);
        is_cut |= tail.drain(..tail.len().saturating_sub(TAIL_BYTES)).len() > 0;
    };
    let abort = async {
        let timed_out = stop.run_until_cancelled(tokio::time::sleep(*timeout)).await;
        timed_out.map_or(CommandError::Stopped, |()| CommandError::TimedOut(*timeout))
    };
    let status = command::run(process, sandbox, input, Until::Exit, keep, abort).await;
    let status = status.map_err(|error| match error {
        command::CommandError::Aborted { why, .. } => why,
        command::CommandError::Io(cause) => {
            CommandError::Unrunnable(io::Error::other(format!("{}: {cause}", program.display())))
        }
    });
    let mut output = without_colours(&String::from_utf8_lossy(tail.make_contiguous())).into_owned();
    // A line that is cut is left out, since half a secret could not be masked.
    if is_cut {
        output = format!("…\n{}", output.split_once('\n').map_or("", |(_, rest)| rest));
    }
    Finished { status, output: output.trim_end().to_owned() }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    const GENEROUS: Duration = Duration::from_secs(60);

    async fn shell(script: &str, timeout: Duration, stop: &CancellationToken) -> Finished {
        let arguments = vec!["-c".to_owned(), script.to_owned()];
        let command = Command { program: "sh".into(), arguments, folder: "/".into(), timeout };
        let environment = [("PATH", "/usr/bin:/bin"), ("WORD", "hello")];
        let environment = environment.map(|(name, value)| (name.into(), value.into())).into();
        // More than a pipe holds.
        let input = &vec![b'x'; 1 << 20];
        run(&command, &environment, None, input, stop).await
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
