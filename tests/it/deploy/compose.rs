//! The Compose file, as far as it can be checked without starting a container.

use std::path::Path;

use serde_json::Value as Json;

use super::shipped;
use crate::daemon::support::{Process, Site, assert_mentions, output_of};

const SECRETS: [&str; 4] =
    ["POSTGRES_PASSWORD", "APLOMB_ENCRYPTION_KEY", "APLOMB_ADMIN_TOKEN", "GRAFANA_PASSWORD"];

#[test]
fn compose_has_no_default_secret_and_mounts_files_that_exist() {
    let site = Site::new();
    let config = |without: &str| {
        let mut compose = site.command("docker-compose");
        compose.envs(SECRETS.iter().filter(|name| **name != without).map(|name| (name, "given")));
        compose.arg("--file").arg(shipped("deploy/compose/compose.yaml"));
        compose.args(["--env-file=/dev/null", "config", "--format=json"]);
        compose
    };
    for name in SECRETS {
        assert_mentions(Process::refusal(&mut config(name)), name);
    }

    let config: Json = serde_json::from_str(&output_of(&mut config(""))).unwrap();
    let path = |json: &Json| Path::new(json.as_str().unwrap()).to_owned();
    for service in config["services"].as_object().unwrap().values() {
        for volume in service["volumes"].as_array().unwrap() {
            assert!(volume["type"] == "volume" || path(&volume["source"]).exists(), "{volume}");
        }
        for port in service["ports"].as_array().into_iter().flatten() {
            assert_eq!(port["host_ip"], "127.0.0.1");
        }
    }
    let aplomb = &config["services"]["aplomb"];
    assert!(path(&aplomb["build"]["context"]).join("Dockerfile").exists());
    let settings = path(&aplomb["volumes"][0]["source"]).join("aplomb.toml");
    output_of(site.aplomb(&["check-config"]).arg(settings));
}
