//! The Helm chart. `make test-backends` also gives it to an API server.

use std::process::Command;

use serde_json::Value as Json;

use super::launch::{PORT, TOKEN, in_site, launch};
use super::{list, shipped, text};
use crate::daemon::support::{KEY, Postgres, Process, Site, assert_mentions, output_of};

/// Only the values that are required.
pub const LEAST: &str = "--set=image.repository=registry.example.com/aplomb,existingSecret=aplomb";
/// A value for every option.
pub const MAX: &str =
    concat!("--values=", env!("CARGO_MANIFEST_DIR"), "/tests/it/deploy/values.yaml");

pub fn helm(site: &Site, verb: &str, arguments: &[&str]) -> Command {
    let mut helm = site.command("helm");
    helm.arg(verb).arg(shipped("deploy/helm/aplomb")).args(arguments);
    helm
}

/// What one template of the chart makes.
fn render(site: &Site, template: &str, values: &[&str]) -> Json {
    let mut helm = helm(site, "template", values);
    site.write("object.yaml", &output_of(helm.arg(format!("--show-only=templates/{template}"))));
    let as_json = "patch --local --filename=object.yaml --type=merge --patch={} --output=json";
    serde_json::from_str(&output_of(site.command("kubectl").args(as_json.split(' ')))).unwrap()
}

fn settings(site: &Site, values: &[&str]) -> String {
    text(&render(site, "configmap.yaml", values)["data"]["aplomb.toml"]).to_owned()
}

fn container(site: &Site, values: &[&str]) -> Json {
    render(site, "statefulset.yaml", values)["spec"]["template"]["spec"]["containers"][0].take()
}

#[test]
fn the_chart_passes_lint_and_makes_settings_that_load() {
    let site = Site::new();
    site.write("from-windows.toml", "\u{feff}[defaults]\r\ninterval = '2m'\r\n");
    for values in [&[LEAST][..], &[MAX], &[MAX, "--set-file=settings=from-windows.toml"]] {
        output_of(helm(&site, "lint", values).arg("--strict"));
        site.write("aplomb.toml", &settings(&site, values));
        output_of(&mut site.aplomb(&["check-config", "aplomb.toml"]));
    }

    let (settings, container) = (settings(&site, &[MAX]), container(&site, &[MAX]));
    assert_mentions(container["image"].clone(), concat!("/aplomb:", env!("CARGO_PKG_VERSION")));
    assert!(settings.starts_with("tls = ") && settings.contains("parallelism = 4\n"), "{settings}");
    let mounts = list(&container["volumeMounts"]);
    for file in settings.split('"').filter(|string| string.starts_with('/')) {
        let (folder, _) = file.rsplit_once('/').unwrap();
        assert!(mounts.iter().any(|mount| mount["mountPath"] == folder), "{file} is not mounted");
    }

    for (mistake, named) in [
        ("--set=image.repository=", "image.repository"),
        ("--set=existingSecret=", "existingSecret"),
        ("--set=replicaCount=3", "replicaCount"),
    ] {
        assert_mentions(Process::refusal(&mut helm(&site, "template", &[LEAST, mistake])), named);
    }
}

#[test]
fn the_daemon_starts_with_what_its_pod_gives_it_and_answers_the_probes() {
    let (site, database) = (Site::new(), Postgres::start());
    let container = container(&site, &[LEAST]);
    let mount = list(&container["volumeMounts"]).iter().find(|it| it["name"] == "settings");
    let folder = in_site(&site, text(&mount.unwrap()["mountPath"]));
    assert!(folder.starts_with(site.path("").to_str().unwrap()), "{folder}");
    site.write(&format!("{folder}/aplomb.toml"), &settings(&site, &[LEAST]));

    let url = database.url();
    let secret = [("database-url", &*url), ("encryption-key", KEY), ("admin-token", TOKEN)];
    let variables = list(&container["env"]).iter().filter_map(|variable| {
        let source = &variable["valueFrom"]["secretKeyRef"];
        let found = secret.iter().find(|(key, _)| source["key"] == *key);
        assert!(found.is_some() || source["optional"] == true, "{variable}");
        Some((text(&variable["name"]), found?.1))
    });
    let arguments: Vec<_> = list(&container["args"]).iter().map(text).collect();
    assert!(arguments.contains(&&*format!("--listen=[::]:{PORT}")), "{arguments:?}");
    assert_eq!(container["ports"][0]["containerPort"], PORT);
    let daemon = launch(&site, &arguments, &variables.collect::<Vec<_>>());

    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        let path = text(&container[probe]["httpGet"]["path"]);
        assert_eq!(daemon.send("GET", path, None, "").status, 200, "{probe}");
    }
    assert_eq!(daemon.send("GET", "/api/v1/stacks", Some(TOKEN), "").status, 200);
    assert_eq!(database.sql("SELECT count(*) FROM stacks"), "0");
    daemon.stop();
}
