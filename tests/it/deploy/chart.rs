//! The Helm chart. `make test-backends` also gives it to an API server.

use std::process::Command;

use super::shipped;
use crate::daemon::support::{Process, Site, assert_mentions, output_of};

/// Only the values that are required.
pub const LEAST: &str = "--set=image.repository=registry.example.com/aplomb,existingSecret=aplomb";
/// A value for every option.
pub const MOST: &str =
    concat!("--values=", env!("CARGO_MANIFEST_DIR"), "/tests/it/deploy/values.yaml");

pub fn helm(site: &Site, verb: &str, arguments: &[&str]) -> Command {
    let mut helm = site.command("helm");
    helm.arg(verb).arg(shipped("deploy/helm/aplomb")).args(arguments);
    helm
}

#[test]
fn the_chart_passes_lint_and_makes_settings_that_load() {
    let site = Site::new();
    let mut settings = String::new();
    for values in [LEAST, MOST] {
        output_of(&mut helm(&site, "lint", &["--strict", values]));
        let manifests = output_of(&mut helm(&site, "template", &[values]));
        assert_mentions(manifests.as_str(), concat!("/aplomb:", env!("CARGO_PKG_VERSION")));
        let quoted = manifests.lines().find_map(|line| line.strip_prefix("  aplomb.toml: "));
        settings = serde_json::from_str(quoted.unwrap()).unwrap();
        site.write("aplomb.toml", &settings);
        output_of(&mut site.aplomb(&["check-config", "aplomb.toml"]));
    }
    assert!(settings.starts_with("tls = ") && settings.contains("parallelism = 4\n"), "{settings}");

    for (mistake, named) in [
        ("--set=image.repository=", "image.repository"),
        ("--set=existingSecret=", "existingSecret"),
        ("--set=replicaCount=3", "replicaCount"),
    ] {
        assert_mentions(Process::refusal(&mut helm(&site, "template", &[LEAST, mistake])), named);
    }
}
