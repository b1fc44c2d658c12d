//! The life of one plugin process, from its start to its being reaped.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStderr, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{env, thread};

use parking_lot::{Condvar, Mutex};
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid,
};
use tempfile::TempDir;
use tokio::io::BufReader;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::handshake::{self, Handshake};
use super::output::{Tail, drain, next_line};
use super::tls::Identity;
use crate::provider::guard::Guard;
use crate::provider::sandbox::Sandbox;

/// A socket's whole path must fit in about a hundred bytes.
const MAX_TEMP_PATH: usize = 60;
/// How long a process that is known to be ending may take.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

pub struct Program {
    pub command: Command,
    pub sandbox: Option<Sandbox>,
    /// Whether other stacks may use the process too.
    pub is_shared: bool,
}

/// Dropping it kills the process and everything in its group.
pub struct Process {
    life: Arc<Life>,
    exit: watch::Receiver<Option<ExitStatus>>,
    tail: watch::Receiver<Tail>,
}

#[derive(Default)]
struct Life {
    stage: Mutex<Stage>,
    ended: Condvar,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Starting,
    /// Neither is reaped yet, so the ids cannot have passed to other processes.
    Running {
        provider: Pid,
        group: Pid,
    },
    Ended,
}

/// Resident bytes.
#[derive(Clone, Copy, Default)]
pub struct Memory {
    pub private: u64,
    /// The pages of its program, which other processes share.
    pub program: u64,
}

type Pipes = (ChildStdout, ChildStderr);

impl Process {
    /// The error says why the program is of no use.
    pub async fn start(program: Program, deadline: Duration) -> Result<(Self, Handshake), String> {
        let (tail_sender, tail) = watch::channel(Tail::default());
        let (exit_sender, exit) = watch::channel(None);
        let process = Self { life: Arc::default(), exit, tail };
        let pipes = async {
            let (stdout, stderr) = process.supervised(program, exit_sender).await?;
            let stdout = BufReader::new(tokio::process::ChildStdout::from_std(stdout)?);
            io::Result::Ok((stdout, BufReader::new(tokio::process::ChildStderr::from_std(stderr)?)))
        };
        let (mut stdout, stderr) = pipes.await.map_err(|cause| cause.to_string())?;
        tokio::spawn(drain(stderr, tail_sender.clone()));
        let line = timeout(deadline, next_line(&mut stdout)).await;
        tokio::spawn(drain(stdout, tail_sender));
        match line {
            Ok(Some(line)) => Ok((process, handshake::parse(&line)?)),
            Ok(None) => Err(match process.exit_report().await {
                Some((status, output)) => {
                    format!("it ended without a plugin handshake ({status})\n{output}")
                }
                None => "it closed its output without a plugin handshake".into(),
            }),
            Err(_) => Err(format!(
                "it gave no plugin handshake within {deadline:?}\n{}",
                process.tail.borrow().text()
            )),
        }
    }

    /// Each process has a thread of its own, which lasts until it has reaped it.
    async fn supervised(
        &self,
        program: Program,
        exit: watch::Sender<Option<ExitStatus>>,
    ) -> io::Result<Pipes> {
        let (started, pipes) = oneshot::channel();
        let life = self.life.clone();
        thread::Builder::new().name("provider".into()).spawn(move || {
            match life.begin(program) {
                Ok((mut child, guard, socket_folder)) => {
                    let pipes = child.stdout.take().zip(child.stderr.take());
                    let _ = started.send(pipes.ok_or_else(|| io::ErrorKind::BrokenPipe.into()));
                    exit.send_replace(life.see_out(child, guard, socket_folder));
                }
                Err(cause) => drop(started.send(Err(cause))),
            }
        })?;
        pipes.await.map_err(io::Error::other)?
    }

    /// How the process ended and what it last printed, or `None` if it lives on.
    pub async fn exit_report(&self) -> Option<(ExitStatus, String)> {
        let status = self.wait().await?;
        let mut tail = self.tail.clone();
        let drained = async { while tail.changed().await.is_ok() {} };
        let _ = timeout(EXIT_PATIENCE, drained).await;
        Some((status, self.tail.borrow().text()))
    }

    /// Waits a short while for the process to end.
    pub async fn wait(&self) -> Option<ExitStatus> {
        let mut exit = self.exit.clone();
        *timeout(EXIT_PATIENCE, exit.wait_for(Option::is_some)).await.ok()?.ok()?
    }

    /// `None` once it has ended, and where there is no `/proc`.
    pub fn memory(&self) -> Option<Memory> {
        let Stage::Running { provider: pid, .. } = *self.life.stage.lock() else { return None };
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let bytes = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name))?;
            Some(line.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
        };
        Some(Memory { private: bytes("RssAnon:")?, program: bytes("RssFile:")? })
    }

    /// Blocks for the moment that a killed process takes to go.
    pub fn kill(&self) {
        let mut stage = self.life.stage.lock();
        match *stage {
            Stage::Running { provider, group } => {
                let _ = kill_process_group(group, Signal::KILL);
                // It may have left the group.
                let _ = kill_process(provider, Signal::KILL);
                let running = |stage: &mut Stage| *stage != Stage::Ended;
                self.life.ended.wait_while_for(&mut stage, running, EXIT_PATIENCE);
            }
            _ => *stage = Stage::Ended,
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Life {
    fn begin(&self, program: Program) -> io::Result<(Child, Guard, TempDir)> {
        let mut stage = self.stage.lock();
        if *stage == Stage::Ended {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let socket_folder = socket_folder()?;
        let Program { mut command, sandbox, is_shared } = program;
        let client = sandbox.as_ref().map(|_| Identity::get()).transpose()?;
        handshake::invite(
            &mut command,
            socket_folder.path(),
            client.map(|it| &*it.certificate_pem),
        );
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // A terminal's Ctrl-C must not reach a provider in the middle of an operation.
        let guard = Guard::start()?;
        command.process_group(guard.group().as_raw_nonzero().get());
        let child = match sandbox {
            Some(sandbox) => {
                let sandbox = of_process(sandbox, is_shared, socket_folder.path());
                sandbox.set_variables(&mut command);
                sandbox.confine(|| command.spawn())?
            }
            None => command.spawn()?,
        };
        *stage = Stage::Running { provider: Pid::from_child(&child), group: guard.group() };
        Ok((child, guard, socket_folder))
    }

    /// Waits for the end of the process, and clears away what it leaves.
    fn see_out(
        &self,
        mut child: Child,
        guard: Guard,
        socket_folder: TempDir,
    ) -> Option<ExitStatus> {
        let without_reaping = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let _ = retry_on_intr(|| waitid(WaitId::Pid(Pid::from_child(&child)), without_reaping));
        let mut stage = self.stage.lock();
        drop(guard);
        let status = child.wait().ok();
        drop(socket_folder);
        *stage = Stage::Ended;
        self.ended.notify_all();
        status
    }
}

/// `private` is the folder that lasts as long as the process.
fn of_process(sandbox: Sandbox, is_shared: bool, private: &Path) -> Sandbox {
    let mut sandbox = if is_shared { sandbox.shared(private) } else { sandbox };
    // Older plugins put their socket in `TMPDIR`, wherever they are told to put it.
    if let Some(temp) = sandbox.temp.take_if(|temp| temp.as_os_str().len() > MAX_TEMP_PATH) {
        sandbox.own.push(temp);
        sandbox.temp = Some(private.to_owned());
    }
    sandbox.own.push(private.to_owned());
    sandbox
}

fn socket_folder() -> io::Result<TempDir> {
    let temp = Some(env::temp_dir()).filter(|temp| temp.as_os_str().len() <= MAX_TEMP_PATH);
    let temp = temp.unwrap_or_else(|| "/tmp".into());
    let private = Permissions::from_mode(0o700);
    (tempfile::Builder::new().prefix("aplomb-").permissions(private).tempdir_in(temp))
        .map_err(|cause| io::Error::other(format!("no folder for its socket: {cause}")))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use rustix::process::{getpgid, test_kill_process};

    use super::*;

    const GENEROUS: Duration = Duration::from_secs(60);

    fn program(path: &str, arguments: &[&str]) -> Program {
        let mut command = Command::new(path);
        command.args(arguments);
        Program { command, sandbox: None, is_shared: false }
    }

    fn shell(script: &str) -> Program {
        program("sh", &["-c", script])
    }

    #[tokio::test]
    async fn a_program_that_is_no_plugin_is_refused_with_the_cause() {
        let table = [
            (shell("echo hello; sleep 600"), GENEROUS, "first line of output is \"hello\""),
            (shell("echo no licence >&2; exit 3"), GENEROUS, "(exit status: 3)\nno licence"),
            (shell("sleep 600"), Duration::from_millis(50), "no plugin handshake within 50ms"),
            (program("/no/such/program", &[]), GENEROUS, "No such file"),
        ];
        for (command, deadline, expected) in table {
            let cause = Process::start(command, deadline).await.err().unwrap();
            assert!(cause.contains(expected), "{cause}");
        }
    }

    #[tokio::test]
    async fn dropping_a_process_ends_its_group_and_removes_its_private_folder() {
        let script = r#"sleep 600 & echo "1|5|unix|$PLUGIN_UNIX_SOCKET_DIR|grpc"; wait"#;
        let (process, handshake) = Process::start(shell(script), GENEROUS).await.unwrap();
        let Stage::Running { provider: pid, group } = *process.life.stage.lock() else {
            panic!("it is not running")
        };
        let folder = Path::new(&handshake.socket);
        assert_eq!(fs::metadata(folder).unwrap().permissions().mode() & 0o777, 0o700);
        assert_eq!(getpgid(Some(pid)), Ok(group));

        let mut tail = process.tail.clone();
        drop(process);
        assert!(test_kill_process(pid).is_err());
        assert!(!folder.exists());
        // The pipes close only once the background `sleep` has gone too.
        timeout(GENEROUS, async { while tail.changed().await.is_ok() {} }).await.unwrap();
    }
}
