//! A root module in a temporary folder, and the real binary run in it.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::FromRawFd;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value as Json;
use tempfile::{NamedTempFile, TempDir};

/// The module's folder, and the cache.
pub struct Workshop(TempDir, TempDir);

/// Killed if the test ends first.
pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Workshop {
    pub fn new(main_tf: &str) -> Self {
        let workshop = Self(TempDir::new().unwrap(), TempDir::new().unwrap());
        workshop.write("main.tf", main_tf);
        workshop
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    pub fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap().map(|entry| entry.unwrap().file_name());
        let mut names: Vec<_> = entries.map(|name| name.into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// The names of the resources in the state file itself.
    pub fn saved(&self) -> Vec<String> {
        let state: Json = serde_json::from_str(&self.read("terraform.tfstate")).unwrap();
        let resources = state["resources"].as_array().unwrap().iter();
        resources.map(|resource| resource["name"].as_str().unwrap().to_owned()).collect()
    }

    pub fn run(&self, arguments: &str) -> Ended {
        self.start(arguments).end()
    }

    pub fn start(&self, arguments: &str) -> Running {
        self.start_with(arguments, |command| command)
    }

    pub fn start_with(
        &self,
        arguments: &str,
        adjust: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let mut command = Command::new(env!("CARGO_BIN_EXE_aplomb"));
        command.args(arguments.split_whitespace()).current_dir(self.0.path());
        command.env_remove("TF_WORKSPACE").env("TERM", "xterm");
        command.env_remove("NO_COLOR").env_remove("CLICOLOR").env_remove("CLICOLOR_FORCE");
        command.env("TF_CLI_CONFIG_FILE", crate::registry::mirror_only_config());
        command.env("XDG_CACHE_HOME", self.1.path());
        command
            .stdin(Stdio::null())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap());
        Running { child: adjust(&mut command).spawn().unwrap(), stdout, stderr }
    }

    /// Runs with a terminal as standard input, on which `answer` is typed.
    pub fn answer(&self, arguments: &str, answer: &str) -> Ended {
        let (mut keyboard, terminal) = terminal();
        writeln!(keyboard, "{answer}").unwrap();
        self.start_with(arguments, |command| command.stdin(terminal)).end()
    }
}

/// The person's end of a new terminal, and the program's.
pub fn terminal() -> (File, File) {
    let (mut outer, mut inner) = (0, 0);
    // SAFETY: the first two pointers are valid, and the others may be null.
    let status =
        unsafe { libc::openpty(&mut outer, &mut inner, null_mut(), null_mut(), null_mut()) };
    assert_eq!(status, 0, "{}", std::io::Error::last_os_error());
    // SAFETY: both descriptors are new, and nothing else owns them.
    unsafe { (File::from_raw_fd(outer), File::from_raw_fd(inner)) }
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never became true");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Standard output and standard error so far.
    pub fn said(&self) -> [String; 2] {
        [&self.stdout, &self.stderr].map(|file| fs::read_to_string(file).unwrap())
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        wait_until(|| self.said().concat().contains(text));
    }

    #[track_caller]
    pub fn end(mut self) -> Ended {
        wait_until(|| self.child.try_wait().unwrap().is_some());
        let [stdout, stderr] = self.said();
        Ended { status: self.child.wait().unwrap().code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Ended {
    /// Asserts success, with each of `parts` on standard output.
    #[track_caller]
    pub fn prints(self, parts: &[&str]) -> Self {
        self.check(0, &self.stdout, parts);
        self
    }

    /// Asserts a refusal, with each of `parts` on standard error.
    #[track_caller]
    pub fn refuses(self, parts: &[&str]) -> Self {
        self.check(1, &self.stderr, parts);
        self
    }

    #[track_caller]
    fn check(&self, status: i32, text: &str, parts: &[&str]) {
        let all = format!("{}\n{}", self.stdout, self.stderr);
        assert_eq!(self.status, Some(status), "{all}");
        for part in parts {
            assert!(text.contains(part), "`{part}` is not in:\n{all}");
        }
    }
}
