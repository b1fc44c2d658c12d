//! The leader of a process group, which kills the group when its input closes. That is also when
//! this process dies, however it dies.
//!
//! A parent-death signal would not reach what the group's members start. And asking for one takes a
//! `fork`, which in a large daemon costs more than a whole check.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};

/// A terminal's Ctrl-C does not reach the group, and a member's `kill 0` does not end its guard.
pub fn guard_command() -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "trap '' HUP INT TERM; read -r line; kill -s KILL 0"]);
    command.env_clear().process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// Dropping it kills the group.
pub struct Guard(Child);

impl Guard {
    pub fn start() -> io::Result<Self> {
        let guard = guard_command().spawn();
        guard.map(Self).map_err(|cause| io::Error::other(format!("/bin/sh did not start: {cause}")))
    }

    pub fn group(&self) -> Pid {
        Pid::from_child(&self.0)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = kill_process_group(self.group(), Signal::KILL);
        let _ = self.0.wait();
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::time::{Duration, Instant};

    use super::*;

    #[test]
    fn a_guard_outlasts_a_termination_of_its_group() {
        let mut guard = guard_command().spawn().unwrap();
        let (status, began) = (format!("/proc/{}/status", guard.id()), Instant::now());
        let is_ready = || {
            let status = std::fs::read_to_string(&status).unwrap();
            let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:")).unwrap();
            u64::from_str_radix(ignored.trim(), 16).unwrap() & (1 << (libc::SIGTERM - 1)) != 0
        };
        while !is_ready() {
            assert!(began.elapsed() < Duration::from_secs(60), "it does not ignore SIGTERM");
            std::thread::sleep(Duration::from_millis(5));
        }
        kill_process_group(Pid::from_child(&guard), Signal::TERM).unwrap();
        // Waiting closes its input.
        assert_eq!(guard.wait().unwrap().signal(), Some(libc::SIGKILL));
    }
}
