//! The systemd unit.

use super::edited;
use crate::daemon::support::{Process, Site, output_of};

#[test]
fn systemd_accepts_the_unit_and_finds_it_little_exposed() {
    let site = Site::new();
    let installed = [("/usr/local/bin/aplomb", env!("CARGO_BIN_EXE_aplomb"))];
    site.write("aplomb.service", &edited("deploy/systemd/aplomb.service", &installed));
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
