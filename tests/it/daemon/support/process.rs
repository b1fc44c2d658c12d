//! A program that runs beside the test.

use std::fs;
use std::io::{self, Seek, SeekFrom};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::eventually;

/// Killed if the test ends first. A failing test prints what it wrote.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command
            .stdin(Stdio::null())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap());
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    /// Runs a command that must fail, and gives its message.
    #[track_caller]
    pub fn refusal(command: &mut Command) -> String {
        let mut process = Self::start(command);
        assert_eq!(process.wait(), Some(1));
        process.stderr()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    /// What it has written there beyond the first `bytes`.
    pub fn stderr_from(&self, bytes: usize) -> String {
        let mut file = self.stderr.reopen().unwrap();
        file.seek(SeekFrom::Start(bytes as u64)).unwrap();
        io::read_to_string(file).unwrap()
    }

    /// Waits until it has written `part`, and gives all that it wrote.
    #[track_caller]
    pub fn wait_for_text(&mut self, part: &str) -> String {
        let look = || (self.child.try_wait().unwrap(), self.stdout() + &self.stderr());
        let (_, text) = eventually(look, |(end, text)| end.is_some() || text.contains(part));
        assert!(text.contains(part), "it ended without writing {part:?}");
        text
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> Option<i32> {
        eventually(|| self.child.try_wait().unwrap(), Option::is_some)?.code()
    }

    /// The id and name of each process under this one.
    pub fn descendants(&self) -> Vec<(u32, String)> {
        let ids = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let all: Vec<_> = ids.filter_map(|id| Some((id, name_and_parent(id)?))).collect();
        let (mut found, mut parents) = (Vec::new(), vec![self.id()]);
        while let Some(next) = parents.pop() {
            for (id, (name, _)) in all.iter().filter(|(_, (_, parent))| *parent == next) {
                parents.push(*id);
                found.push((*id, name.clone()));
            }
        }
        found
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}{}", self.stdout(), self.stderr());
        }
        let children = self.descendants();
        let _ = self.child.kill();
        let _ = self.child.wait();
        // Its database must be gone before its folder is removed.
        if !std::thread::panicking() {
            eventually(|| children.iter().any(|(id, _)| is_running(*id)), |any| !any);
        }
    }
}

pub fn is_running(id: u32) -> bool {
    name_and_parent(id).is_some()
}

/// `None` for a process that has ended.
fn name_and_parent(id: u32) -> Option<(String, u32)> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    let mut fields = rest.split(' ');
    fields.next().filter(|state| *state != "Z")?;
    Some((name.to_owned(), fields.next()?.parse().ok()?))
}

/// Runs a command that must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}
