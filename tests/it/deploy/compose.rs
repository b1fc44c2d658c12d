//! The Compose file and its image, as far as they can be checked without starting a container.

use std::path::Path;
use std::process::Command;

use serde_json::Value as Json;

use super::launch::{PORT, TOKEN, launch};
use super::{list, read, shipped, text};
use crate::daemon::support::{KEY, Postgres, Process, Site, assert_mentions, output_of};

const SECRETS: [(&str, &str); 4] = [
    ("POSTGRES_PASSWORD", "given"),
    ("APLOMB_ENCRYPTION_KEY", KEY),
    ("APLOMB_ADMIN_TOKEN", TOKEN),
    ("GRAFANA_PASSWORD", "given"),
];

fn config(site: &Site) -> Command {
    let mut compose = site.command("docker-compose");
    compose.envs(SECRETS).arg("--file").arg(shipped("deploy/compose/compose.yaml"));
    compose.args(["--env-file=/dev/null", "config", "--format=json"]);
    compose
}

fn services(site: &Site) -> Json {
    serde_json::from_str::<Json>(&output_of(&mut config(site))).unwrap()["services"].take()
}

#[test]
fn compose_has_no_default_secret_and_mounts_files_that_exist() {
    let site = Site::new();
    for (name, _) in SECRETS {
        assert_mentions(Process::refusal(config(&site).env_remove(name)), name);
    }

    let services = services(&site);
    for service in services.as_object().unwrap().values() {
        for volume in list(&service["volumes"]).iter().filter(|it| it["type"] != "volume") {
            assert!(Path::new(text(&volume["source"])).exists(), "{volume}");
        }
        for port in list(&service["ports"]) {
            assert_eq!(port["host_ip"], "127.0.0.1");
        }
    }
    assert!(Path::new(text(&services["aplomb"]["build"]["context"])).join("Dockerfile").exists());
}

#[test]
fn the_daemon_starts_with_the_images_command_and_the_services_environment_and_is_healthy() {
    let (site, database) = (Site::new(), Postgres::start());
    let Json::Object(services) = services(&site) else { panic!("there are no services") };
    let service = &services["aplomb"];
    // As PostgreSQL's image does.
    let user = text(&services["postgres"]["environment"]["POSTGRES_USER"]);
    database.sql(&format!("CREATE ROLE {user} LOGIN"));
    database.sql(&format!("CREATE DATABASE {user} OWNER {user}"));

    let mount = &service["volumes"][0];
    let settings = read(&format!("{}/aplomb.toml", text(&mount["source"])));
    site.write(&format!(".{}/aplomb.toml", text(&mount["target"])), &settings);
    let mut environment = service["environment"].as_object().unwrap().clone();
    let url = text(&environment["APLOMB_DATABASE_URL"]).split_once("@postgres/").unwrap();
    environment["APLOMB_DATABASE_URL"] =
        format!("{}@127.0.0.1:{}/{}", url.0, database.port, url.1).into();
    let variables: Vec<_> = environment.iter().map(|(name, it)| (&**name, text(it))).collect();

    let dockerfile = read("Dockerfile");
    let command = dockerfile.lines().find_map(|line| line.strip_prefix("CMD ")).unwrap();
    let mut arguments: Vec<&str> = serde_json::from_str(command).unwrap();
    assert!(arguments.contains(&&*format!("--listen=0.0.0.0:{PORT}")), "{arguments:?}");
    assert_eq!(service["ports"][0]["target"], PORT);
    arguments.push("--log-format=json");
    let daemon = launch(&site, &arguments, &variables);

    let checked = text(list(&service["healthcheck"]["test"]).last().unwrap());
    let path = checked.strip_prefix(&format!("http://127.0.0.1:{PORT}")).unwrap();
    assert_eq!(daemon.send("GET", path, None, "").status, 200);
    output_of(site.aplomb(&["status"]).envs(variables).env("APLOMB_URL", &daemon.url));
    daemon.stop();
}
