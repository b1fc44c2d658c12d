//! From what a stack may reach to the paths that the kernel is told of.
//!
//! Landlock only allows, and a rule on a folder covers all below it. So a grant that contains a
//! protected path is replaced by its other children.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Sandbox;
use super::home::credential_paths;

/// Any stack may read and run what is in them.
const SYSTEM_FOLDERS: [&str; 13] = [
    "/bin",
    "/etc",
    "/gnu/store",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/opt",
    "/run/systemd/resolve",
    "/sbin",
    "/snap",
    "/sys",
    "/usr",
];
/// The rest of `/proc` shows each process's command line, which can hold another stack's secret.
const SYSTEM_FILES: [&str; 9] = [
    "/etc/localtime",
    "/etc/resolv.conf",
    "/proc/cpuinfo",
    "/proc/filesystems",
    "/proc/loadavg",
    "/proc/meminfo",
    "/proc/stat",
    "/proc/sys",
    "/proc/version",
];
const DEVICES: [&str; 5] = ["/dev/full", "/dev/null", "/dev/random", "/dev/urandom", "/dev/zero"];

/// What a stack's settings cannot give away, or only by naming it.
#[derive(Default, Serialize, Deserialize)]
pub struct Protected {
    /// Neither read nor written.
    pub secrets: Vec<PathBuf>,
    /// Not written, since the daemon or another stack runs them.
    pub programs: Vec<PathBuf>,
    /// Left out of a wider grant. Each is allowed by a grant that names it, or something in it.
    pub opt_in: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Right {
    Read,
    Write,
}

/// Protected paths, with no symlink in them.
struct Limits {
    never: Vec<PathBuf>,
    opt_in: Vec<PathBuf>,
}

impl Sandbox {
    /// What the stack's settings let it read outside its own folders, less what is protected.
    pub fn allowed_of(&self, paths: &[PathBuf]) -> Vec<PathBuf> {
        let limits = self.read_limits();
        paths.iter().flat_map(|path| limits.expand(resolved(path))).collect()
    }

    /// The paths have no symlink in them. Some may not exist.
    pub(super) fn grants(&self) -> Vec<(PathBuf, Right)> {
        let mut readable = Vec::from_iter(SYSTEM_FOLDERS.map(PathBuf::from));
        readable.extend(self.readable.iter().chain(&self.writable).cloned());
        readable.extend(self.user_home.iter().flat_map(|home| credential_paths(home)));
        let mut readable = self.allowed_of(&readable);
        readable.extend(SYSTEM_FILES.map(|file| resolved(file.as_ref())));
        readable.extend(self.own_secrets.iter().map(|file| resolved(file)));

        let mut writable = Vec::from_iter(DEVICES.map(PathBuf::from));
        writable.extend(self.folders().map(|folder| resolved(folder)));
        if !self.writable.is_empty() {
            let limits = self.write_limits();
            for path in self.writable.iter().flat_map(|path| limits.expand(resolved(path))) {
                // Only what exists can be granted. If this fails, so does the write, with its path.
                let _ = fs::create_dir_all(&path);
                writable.push(path);
            }
        }
        let readable = readable.into_iter().map(|path| (path, Right::Read));
        readable.chain(writable.into_iter().map(|path| (path, Right::Write))).collect()
    }

    fn read_limits(&self) -> Limits {
        let all = |paths: &[PathBuf]| Vec::from_iter(paths.iter().map(|path| resolved(path)));
        let mut never = all(&self.protected.secrets);
        never.push("/proc".into());
        Limits { never, opt_in: all(&self.protected.opt_in) }
    }

    /// Whoever can replace a symlink on the way to a path can replace what it leads to.
    fn write_limits(&self) -> Limits {
        let Protected { secrets, programs, .. } = &*self.protected;
        let mut limits = self.read_limits();
        for path in secrets.iter().chain(programs) {
            limits.never.push(resolved(path));
            let links = path.ancestors().filter(|step| step.is_symlink());
            let place = |link: &Path| Some(resolved(link.parent()?).join(link.file_name()?));
            limits.never.extend(links.filter_map(place));
        }
        limits.opt_in.extend(SYSTEM_FOLDERS.map(|folder| resolved(folder.as_ref())));
        limits
    }
}

impl Limits {
    fn expand(&self, grant: PathBuf) -> Vec<PathBuf> {
        if self.never.iter().any(|path| grant.starts_with(path)) {
            return Vec::new();
        }
        let all = self.never.iter().chain(&self.opt_in).map(PathBuf::as_path);
        let inside = Vec::from_iter(all.filter(|path| path.starts_with(&grant) && *path != grant));
        let mut allowed = Vec::new();
        add_around(grant, &inside, &mut allowed);
        allowed
    }
}

/// Each of `inside` is `path` or below it. A symlink needs no rule, since its target is checked.
fn add_around(path: PathBuf, inside: &[&Path], allowed: &mut Vec<PathBuf>) {
    if inside.is_empty() {
        allowed.push(path);
    } else if !inside.contains(&path.as_path()) {
        let entries = fs::read_dir(&path).into_iter().flatten().flatten();
        for entry in entries.filter(|it| it.file_type().is_ok_and(|kind| !kind.is_symlink())) {
            let child = entry.path();
            let below = inside.iter().copied().filter(|path| path.starts_with(&child));
            add_around(child.clone(), &Vec::from_iter(below), allowed);
        }
    }
}

/// Without symlinks, as far as it exists.
pub(super) fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolved(parent).join(name),
        _ => path.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_grant_goes_round_what_is_protected() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        for file in ["a/key", "a/note", "b/x", "bin/tool", "data/.aws/config", "data/stacks/s"] {
            fs::create_dir_all(top.join(file).parent().unwrap()).unwrap();
            fs::write(top.join(file), "").unwrap();
        }
        symlink("a/key", top.join("to-key")).unwrap();
        symlink("../bin", top.join("b/to-bin")).unwrap();
        let all = |names: &str| Vec::from_iter(names.split_whitespace().map(|it| top.join(it)));
        let protected = Protected {
            secrets: all("a/key data/stacks later/key"),
            programs: all("b/to-bin/tool"),
            opt_in: all("data"),
        };
        let sandbox = Sandbox { protected: protected.into(), ..Sandbox::default() };
        let cases = [
            (Right::Read, ".", "a/note b bin"),
            (Right::Read, "a", "a/note"),
            (Right::Read, "a/key to-key b/../a/key data/stacks/s", ""),
            (Right::Read, "data", "data/.aws"),
            (Right::Read, "data/.aws/config", "data/.aws/config"),
            (Right::Write, ".", "a/note b/x"),
            (Right::Write, "bin/tool", ""),
        ];
        for (right, granted, expected) in cases {
            let sandbox = match right {
                Right::Read => Sandbox { readable: all(granted), ..sandbox.clone() },
                Right::Write => Sandbox { writable: all(granted), ..sandbox.clone() },
            };
            let grants = sandbox.grants().into_iter();
            let grants = grants.filter(|(path, it)| *it == right && path.starts_with(&top));
            let mut paths = Vec::from_iter(grants.map(|(path, _)| path));
            paths.sort();
            assert_eq!(paths, all(expected), "{right:?} {granted}");
        }
    }
}
