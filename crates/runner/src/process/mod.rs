//! A process that evaluates one load, so that the daemon can limit its memory and end it.
//!
//! It is given neither the key nor a way to the database. It asks the daemon for files,
//! modules and other stacks' outputs, and has it commit each edit.

mod callbacks;
mod daemon_link;
pub(crate) mod protocol;
mod server;
mod watchdog;

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use aplomb_lang::state::State;
use aplomb_source::is_own_variable;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustix::process::Signal;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

pub use self::callbacks::ApplyCallbacks;
pub(crate) use self::callbacks::{Callbacks, LoadCallbacks};
use self::protocol::{FromRunner, Request, ToRunner};
pub use self::server::serve;
use crate::Signals;

/// How long a runner process may take to answer a stop, or to be ended by its watchdog.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// The command that calls [`serve`]. It also gets `--stack NAME --memory BYTES`.
#[derive(Clone)]
pub struct RunnerProgram {
    pub path: PathBuf,
    pub arguments: Vec<OsString>,
}

/// Why a runner process gave no answer.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RunnerExit {
    #[error("the configuration needs more memory than `runner_memory` allows, which is {} MiB", .0 >> 20)]
    OutOfMemory(u64),
    #[error("the run was stopped")]
    Stopped,
    #[error("the runner process was killed, perhaps because the machine ran out of memory")]
    Killed,
    #[error("the runner process has ended unasked, with {0}")]
    Died(String),
    #[error("cannot use a runner process: {0}")]
    Unusable(String),
}

/// Dropping it kills the process, and with that its providers.
pub(crate) struct RunnerProcess {
    link: Mutex<Link>,
    callbacks: LoadCallbacks,
    signals: Signals,
    memory_limit: u64,
}

struct Link {
    child: Child,
    lines: Lines<BufReader<OwnedReadHalf>>,
    writer: OwnedWriteHalf,
    /// Of the state that it has.
    serial: Option<u64>,
}

impl RunnerProcess {
    pub fn start(
        program: &RunnerProgram,
        stack: &str,
        memory_limit: u64,
        callbacks: LoadCallbacks,
        signals: &Signals,
    ) -> Result<Arc<Self>, RunnerExit> {
        let start = || -> io::Result<_> {
            let (own, other) = std::os::unix::net::UnixStream::pair()?;
            own.set_nonblocking(true)?;
            let (reader, writer) = UnixStream::from_std(own)?.into_split();
            let mut command = Command::new(&program.path);
            command.arg0("aplomb").args(&program.arguments);
            command.args([format!("--stack={stack}"), format!("--memory={memory_limit}")]);
            let is_secret = |name: &OsString| is_own_variable(name) && name != "APLOMB_LOG";
            command.env_clear().envs(std::env::vars_os().filter(|(name, _)| !is_secret(name)));
            command.stdin(OwnedFd::from(other)).stdout(Stdio::null()).process_group(0);
            Ok(Link {
                child: command.spawn()?,
                lines: BufReader::new(reader).lines(),
                writer,
                serial: None,
            })
        };
        let link = Mutex::new(start().map_err(RunnerExit::unusable)?);
        Ok(Arc::new(Self { link, callbacks, signals: signals.clone(), memory_limit }))
    }

    pub async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T, RunnerExit> {
        self.call_with(request, Callbacks::default()).await
    }

    /// For a request that uses the state.
    pub async fn call_on<T: DeserializeOwned>(
        &self,
        state: &State,
        request: Request,
    ) -> Result<T, RunnerExit> {
        self.set_state(state).await?;
        self.call(request).await
    }

    pub async fn set_state(&self, state: &State) -> Result<(), RunnerExit> {
        if self.link.lock().await.serial.replace(state.serial) == Some(state.serial) {
            return Ok(());
        }
        self.call(Request::SetState(state.clone())).await
    }

    /// Ends it, after a call was dropped. True if its evaluation would not stop by itself.
    pub async fn abandon(&self) -> bool {
        let mut link = self.link.lock().await;
        let answering = async {
            link.writer.write_all(&protocol::line(&ToRunner::Stop).ok()?).await.ok()?;
            while let Some(line) = link.lines.next_line().await.ok()? {
                if matches!(
                    serde_json::from_str(&line),
                    Ok(FromRunner::Done(_) | FromRunner::Ask(..))
                ) {
                    return Some(());
                }
            }
            None
        };
        let is_silent = tokio::time::timeout(STOP_TIMEOUT, answering).await == Ok(None);
        link.end().is_ok_and(|status| is_silent && status.code() == Some(protocol::STOPPED))
    }

    /// If this future is dropped half-way, the process is of no more use.
    pub async fn call_with<T: DeserializeOwned>(
        &self,
        request: Request,
        Callbacks { mut packages, apply }: Callbacks<'_>,
    ) -> Result<T, RunnerExit> {
        let (mut link, never) = (self.link.lock().await, CancellationToken::new());
        let (stop, interrupt) =
            apply.map_or((&self.signals.stop, &never), |it| (it.stop, it.interrupt));
        let mut tip = self.signals.tip.clone().filter(|_| apply.is_none());
        let (mut has_stopped, mut has_interrupted) = (false, false);
        let (mut answers, mut outgoing) =
            (FuturesUnordered::new(), Some(ToRunner::Request(request.into())));
        loop {
            if let Some(message) = outgoing.take() {
                // If it has ended, the next read says so.
                let _ = link
                    .writer
                    .write_all(&protocol::line(&message).map_err(RunnerExit::unusable)?)
                    .await;
            }
            let new_tip = async { tip.as_mut()?.changed().await.ok() };
            tokio::select! {
                line = link.lines.next_line() => match line.ok().flatten().map(|it| serde_json::from_str(&it)) {
                    Some(Ok(FromRunner::Done(result))) => {
                        return serde_json::from_str(result.get()).map_err(RunnerExit::unusable);
                    }
                    Some(Ok(FromRunner::Ask(id, question))) => {
                        let answer = self.callbacks.answer(question, &mut packages, apply);
                        answers.push(async move { (id, answer.await) });
                    }
                    Some(Ok(FromRunner::Event(event))) => {
                        if let Some(apply) = apply {
                            (apply.observer)(event);
                        }
                    }
                    Some(Ok(FromRunner::Called(source, call, succeeded))) => {
                        (self.callbacks.on_call)(&source, &call, succeeded);
                    }
                    // A line that its death has cut short is no message.
                    Some(Err(error)) if !error.is_eof() => return Err(RunnerExit::unusable("its message is malformed")),
                    _ => break,
                },
                Some((id, answer)) = answers.next() => {
                    outgoing = Some(ToRunner::Answer(id, answer.map_err(RunnerExit::unusable)?));
                }
                () = stop.cancelled(), if !has_stopped => (outgoing, has_stopped) = (Some(ToRunner::Stop), true),
                () = interrupt.cancelled(), if !has_interrupted => {
                    (outgoing, has_interrupted) = (Some(ToRunner::Interrupt), true);
                }
                Some(()) = new_tip => {
                    let newest = tip.as_ref().map(|it| it.borrow().clone()).unwrap_or_default();
                    outgoing = self.callbacks.workspace.is_overtaken_by(&newest).then_some(ToRunner::Overtaken);
                }
            }
        }
        // A result that it has handed over is recorded nowhere else.
        while answers.next().await.is_some() {}
        Err(match link.end() {
            Ok(status) if status.code() == Some(protocol::OUT_OF_MEMORY) => {
                RunnerExit::OutOfMemory(self.memory_limit)
            }
            Ok(status) if status.code() == Some(protocol::STOPPED) => RunnerExit::Stopped,
            Ok(status) if status.signal() == Some(Signal::KILL.as_raw()) => RunnerExit::Killed,
            Ok(status) => RunnerExit::Died(status.to_string()),
            Err(error) => RunnerExit::unusable(error),
        })
    }
}

impl Link {
    /// One that is exiting keeps its own status.
    fn end(&mut self) -> io::Result<std::process::ExitStatus> {
        self.child.kill()?;
        self.child.wait()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

impl RunnerExit {
    fn unusable(cause: impl ToString) -> Self {
        Self::Unusable(cause.to_string())
    }
}
