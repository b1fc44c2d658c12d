//! The two programs under comparison, behind one interface.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fmt, fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value as Json;
use tempfile::{NamedTempFile, TempDir};

use super::recorder::{self, Entry};

pub const STATE: &str = "terraform.tfstate";
const DEADLINE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Aplomb,
    Tofu,
}

#[derive(Clone, Debug)]
pub enum Failure {
    /// Exit status 1, with a message.
    Refused(String),
    Crashed(String),
}

/// A root module's folder, and beside it what the last command left.
pub struct Workspace {
    folder: TempDir,
    saved_plan: NamedTempFile,
    calls: NamedTempFile,
}

impl Workspace {
    pub fn new() -> Self {
        let [saved_plan, calls] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        Self { folder: TempDir::new().unwrap(), saved_plan, calls }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// What providers have received since this was last asked.
    pub fn take_calls(&self) -> Vec<Entry> {
        let log = anywhere(&fs::read_to_string(&self.calls).unwrap(), self.folder());
        fs::write(&self.calls, "").unwrap();
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The graph by which OpenTofu would apply its last plan, in the DOT language.
    pub fn apply_graph(&self) -> Result<String, Failure> {
        Engine::Tofu.run(self, &["graph", "-plan", self.saved_plan.path().to_str().unwrap()], &[])
    }
}

impl Engine {
    /// Makes the modules and providers of the folder's present files available.
    pub fn init(self, workspace: &Workspace) -> Result<(), Failure> {
        match self {
            Self::Aplomb => Ok(()),
            Self::Tofu => self.run(workspace, &["init", "-input=false"], &[]).map(drop),
        }
    }

    pub fn plan(self, workspace: &Workspace, flags: &[String]) -> Result<Json, Failure> {
        let text = match self {
            Self::Aplomb => self.run(workspace, &["plan", "--state", STATE, "--json"], flags)?,
            Self::Tofu => {
                let saved = workspace.saved_plan.path().to_str().unwrap();
                self.run(workspace, &["plan", "-input=false", "-out", saved], flags)?;
                self.run(workspace, &["show", "-json", saved], &[])?
            }
        };
        serde_json::from_str(&anywhere(&text, workspace.folder()))
            .map_err(|error| Failure::Crashed(format!("the plan is not JSON: {error}")))
    }

    pub fn apply(self, workspace: &Workspace, flags: &[String]) -> Result<(), Failure> {
        let arguments: &[&str] = match self {
            Self::Aplomb => &["apply", "--state", STATE, "--auto-approve"],
            Self::Tofu => &["apply", "-input=false", "-auto-approve"],
        };
        self.run(workspace, arguments, flags).map(drop)
    }

    fn run(
        self,
        workspace: &Workspace,
        arguments: &[&str],
        flags: &[String],
    ) -> Result<String, Failure> {
        let mut command = Command::new(match self {
            Self::Aplomb => env!("CARGO_BIN_EXE_aplomb"),
            Self::Tofu => "tofu",
        });
        command.args(arguments).args(flags).current_dir(workspace.folder()).env_clear();
        for name in ["PATH", "TMPDIR"] {
            command.envs(env::var_os(name).map(|value| (name, value)));
        }
        recorder::intercept(&mut command, workspace.calls.path());
        command.envs([
            ("HOME", "/nonexistent"),
            ("TF_CLI_ARGS", "-no-color"),
            ("CHECKPOINT_DISABLE", "1"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            // Short Go programs spend much of their time collecting garbage.
            ("GOGC", "800"),
        ]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.spawn().unwrap_or_else(|error| panic!("starting {self:?}: {error}"));

        let (pid, (sender, receiver)) = (Pid::from_child(&child), mpsc::channel());
        thread::spawn(move || sender.send(child.wait_with_output().unwrap()));
        let Ok(output) = receiver.recv_timeout(DEADLINE) else {
            kill_process(pid, Signal::KILL).unwrap();
            return Err(Failure::Crashed(format!("no answer in {DEADLINE:?}")));
        };
        let said = String::from_utf8_lossy(&output.stderr).trim().to_owned();
        match output.status.code() {
            Some(0) => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            Some(1) if !said.is_empty() => Err(Failure::Refused(said)),
            _ => Err(Failure::Crashed(format!("{}: {said}", output.status))),
        }
    }
}

/// The text without the place where the case happens to run.
pub fn anywhere(text: &str, folder: &Path) -> String {
    text.replace(folder.canonicalize().unwrap().to_str().unwrap(), "<folder>")
}

impl Failure {
    /// What is compared: the wording never is.
    pub fn fact(&self) -> Json {
        match self {
            Self::Refused(_) => "refused".into(),
            Self::Crashed(_) => "crashed".into(),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Refused(said) | Self::Crashed(said)) = self;
        formatter.write_str(said)
    }
}
