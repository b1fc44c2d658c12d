//! What Linux enforces: Landlock's rules, and the loss of all capabilities.

use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{fs, io};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetStatus, Scope,
};
use rustix::fs::{FileType, Mode, OFlags, fstat, open};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use super::Protection;
use super::grants::Right;

/// Later ones can refuse to connect to a socket, which counts as using the network.
const RULES: ABI = ABI::V6;

/// Each is tried, since RHEL 9 has kernels that claim a version and lack one of its scopes.
static SCOPES: LazyLock<Vec<Scope>> = LazyLock::new(|| {
    let all = [
        (Protection::Signals, Scope::Signal),
        (Protection::AbstractSockets, Scope::AbstractUnixSocket),
    ];
    all.into_iter().filter(|(protection, _)| offers(*protection)).map(|(_, scope)| scope).collect()
});

pub fn offers(protection: Protection) -> bool {
    let rules = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let rules = match protection {
        Protection::Files => rules.handle_access(AccessFs::from_all(ABI::V1)),
        Protection::Truncation => rules.handle_access(AccessFs::Truncate),
        Protection::Signals => rules.scope(Scope::Signal),
        Protection::AbstractSockets => rules.scope(Scope::AbstractUnixSocket),
    };
    rules.and_then(Ruleset::create).is_ok()
}

/// A child shares its limits with the thread that starts it, and so could read this process's
/// memory through that thread. This also keeps the keys out of core dumps.
pub fn hide_this_process() -> io::Result<()> {
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// For good, and for all that it starts. Landlock also forbids gaining privileges, so not even
/// root's programs get their capabilities back.
pub fn restrict_this_thread(grants: &[(PathBuf, Right)]) -> io::Result<()> {
    let rules = Ruleset::default().handle_access(AccessFs::from_all(RULES));
    let rules = rules.and_then(|rules| SCOPES.iter().try_fold(rules, |all, it| all.scope(*it)));
    let mut rules = rules.and_then(Ruleset::create).map_err(io::Error::other)?;
    for (path, right) in grants {
        let Ok(place) = open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) else { continue };
        // A stack may have put a symlink on the way since the path was checked. `openat2` could
        // refuse that, but systemd's `RestrictSUIDSGID` forbids it.
        if fs::read_link(format!("/proc/self/fd/{}", place.as_raw_fd()))? != *path {
            continue;
        }
        let mut access = match right {
            Right::Read => AccessFs::from_read(RULES),
            Right::Write => AccessFs::from_all(RULES),
        };
        if FileType::from_raw_mode(fstat(&place)?.st_mode) != FileType::Directory {
            access &= AccessFs::from_file(RULES);
        }
        rules = rules.add_rule(PathBeneath::new(place, access)).map_err(io::Error::other)?;
    }
    let status = rules.restrict_self().map_err(io::Error::other)?;
    if status.ruleset == RulesetStatus::NotEnforced || !status.no_new_privs {
        return Err(io::Error::other("the kernel does not enforce the sandbox"));
    }
    let none = CapabilitySet::empty();
    Ok(set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?)
}
