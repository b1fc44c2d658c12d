//! The systemd unit.

use super::launch::{in_site, launch};
use super::{edited, read};
use crate::daemon::support::{Process, Site, assert_mentions, output_of};

const UNIT: &str = "deploy/systemd/aplomb.service";
const PROGRAM: &str = "/usr/local/bin/aplomb";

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
