//! The systemd unit.

use super::launch::{in_site, launch};
use super::{edited, read};
use crate::daemon::support::{Process, Site, assert_mentions, data, output_of};

const UNIT: &str = "deploy/systemd/aplomb.service";
const PROGRAM: &str = "/usr/local/bin/aplomb";
/// Runs a command with only the system calls that its first argument lists. The rest fail as under the unit.
const FILTER_CALLS: &str = r#"
import ctypes, errno, os, sys
library = ctypes.CDLL("libseccomp.so.2")
library.seccomp_init.restype = ctypes.c_void_p
ERRNO, ALLOW = 0x50000, 0x7FFF0000
rules = ctypes.c_void_p(library.seccomp_init(ERRNO | errno.EPERM))
for name in sys.argv[1].split():
    # RestrictSUIDSGID takes this one away.
    action = ERRNO | errno.ENOSYS if name == "openat2" else ALLOW
    library.seccomp_rule_add(rules, action, library.seccomp_syscall_resolve_name(name.encode()), 0)
assert library.seccomp_load(rules) == 0
os.execv(sys.argv[2], sys.argv[2:])
"#;

fn calls_in(site: &Site, name: &str) -> String {
    if !name.starts_with('@') {
        return format!("{name} ");
    }
    let listing = output_of(site.command("systemd-analyze").args(["syscall-filter", name]));
    let members = listing.lines().skip(1).map(str::trim).filter(|it| !it.starts_with('#'));
    members.map(|member| calls_in(site, member)).collect()
}

#[test]
fn the_sandbox_and_the_runner_work_with_the_system_calls_that_the_unit_allows() {
    let (site, unit) = (Site::new(), read(UNIT));
    let allowed = unit.lines().filter_map(|line| line.strip_prefix("SystemCallFilter="));
    let calls =
        String::from_iter(allowed.flat_map(str::split_whitespace).map(|it| calls_in(&site, it)));
    let reads = r#"data "external" "a" { program = ["sh", "-c", "cat $SITE/data/admin-token || echo {}"] }"#;
    let commit =
        site.push(&[("app", &format!("{reads}\n{}", data("a", "data.external.a.result")))]);
    site.configure(&[("app", "new = true")]);
    let arguments = ["-c", FILTER_CALLS, &calls, env!("CARGO_BIN_EXE_aplomb"), "serve"];
    let daemon = site.start(&mut site.with_providers("python3", &arguments));
    daemon.reaches("app", &commit, "in_sync");
}

#[test]
fn systemd_accepts_the_unit_and_finds_it_little_exposed() {
    let site = Site::new();
    let installed = [(PROGRAM, env!("CARGO_BIN_EXE_aplomb"))];
    site.write("aplomb.service", &edited(UNIT, &installed));
    let analyze = |arguments: &[&str]| {
        let mut command = site.command("systemd-analyze");
        command.args(arguments).arg("./aplomb.service");
        command
    };
    let mut verify = Process::start(&mut analyze(&["verify"]));
    assert_eq!(verify.wait(), Some(0));
    // A key or a value that it does not know is only a warning.
    assert!(!verify.stderr().contains("aplomb.service"));
    output_of(&mut analyze(&["security", "--offline=true", "--threshold=20"]));
}

#[test]
fn the_units_commands_start_the_daemon_and_reload_only_settings_that_are_valid() {
    let (site, unit) = (Site::new(), read(UNIT));
    let values = |key: &'static str| unit.lines().filter_map(move |line| line.strip_prefix(key));
    site.write("etc/aplomb/aplomb.toml", "listen = '127.0.0.1:0'\nlog_format = 'json'\n");
    let start: Vec<_> = values("ExecStart=").flat_map(str::split_whitespace).collect();
    assert_eq!(start[0], PROGRAM);
    let mut daemon = launch(&site, &start[1..], &[]);

    let script = in_site(&site, &values("ExecReload=").collect::<Vec<_>>().join(" && "));
    let mut reload = site.command("sh");
    reload.arg("-c").arg(script.replace(PROGRAM, env!("CARGO_BIN_EXE_aplomb")));
    output_of(reload.env("MAINPID", daemon.process.id().to_string()));
    daemon.process.wait_for_text("the settings were reloaded");
    site.write("etc/aplomb/aplomb.toml", "lisen = '127.0.0.1:0'\n");
    assert_mentions(Process::refusal(&mut reload), "`lisen` is not a setting");
    daemon.stop();
}
