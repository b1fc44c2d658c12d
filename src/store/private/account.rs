//! Who runs PostgreSQL's programs. They refuse to run as root.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::PrivateError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Account {
    Own,
    Other { uid: u32, gid: u32 },
}

impl Account {
    /// For root, this is the owner of an existing `cluster`, or else `postgres` or `nobody`.
    pub fn choose(cluster: &Path) -> Result<Self, PrivateError> {
        if !rustix::process::geteuid().is_root() {
            return Ok(Self::Own);
        }
        if !cfg!(target_os = "linux") {
            return Err(PrivateError::Root("only on Linux can aplomb run it as someone else"));
        }
        let owner = cluster.metadata().ok().map(|found| (found.uid(), found.gid()));
        let mut candidates =
            owner.into_iter().chain([c"postgres", c"nobody"].into_iter().filter_map(look_up));
        let (uid, gid) = candidates
            .find(|&(uid, _)| uid != 0)
            .ok_or(PrivateError::Root("there is no user `postgres` or `nobody`"))?;
        Ok(Self::Other { uid, gid })
    }

    /// A command that gets none of the daemon's secrets, and that Ctrl-C in a terminal does not reach.
    pub fn command(self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir("/")
            .stdin(Stdio::null())
            .process_group(0)
            .env_clear()
            .env("LC_ALL", "C");
        for name in ["PATH", "LD_LIBRARY_PATH"] {
            command.envs(std::env::var_os(name).map(|value| (name, value)));
        }
        if let Self::Other { uid, gid } = self {
            command.uid(uid).gid(gid);
        }
        command
    }
}

fn look_up(user: &CStr) -> Option<(u32, u32)> {
    let mut entry = MaybeUninit::<libc::passwd>::uninit();
    let mut strings = vec![0; 16 * 1024];
    let mut found = std::ptr::null_mut();
    // SAFETY: every pointer is valid for the call, and `strings` has the length given. Afterwards
    // `found` is null, or points at the filled `entry`.
    let entry = unsafe {
        libc::getpwnam_r(
            user.as_ptr(),
            entry.as_mut_ptr(),
            strings.as_mut_ptr(),
            strings.len(),
            &mut found,
        );
        found.as_ref()
    };
    entry.map(|entry| (entry.pw_uid, entry.pw_gid))
}
