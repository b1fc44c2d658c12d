//! What Linux enforces: Landlock's rules, and the loss of all capabilities.

use std::io;
use std::path::PathBuf;

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetStatus, Scope,
};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat2};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use super::Protection;
use super::grants::Right;

/// Later ones can refuse to connect to a socket, which counts as using the network.
const RULES: ABI = ABI::V6;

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
    let rules = rules.and_then(|rules| rules.scope(Scope::from_all(RULES))?.create());
    let mut rules = rules.map_err(io::Error::other)?;
    for (path, right) in grants {
        // A stack may have put a symlink on the way since the path was checked.
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let Ok(place) = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) else {
            continue;
        };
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
