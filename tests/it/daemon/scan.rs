//! From a repository to a running daemon, with no setting written by hand.

use serde_json::json;

use super::support::{Site, assert_mentions, data, eventually, output_of};

fn s3(key: &str) -> String {
    format!("terraform {{\n backend \"s3\" {{\nbucket = \"b\"\nkey = \"{key}\"\n}}\n}}\n")
}

#[test]
fn scan_finds_environments_and_dependencies_and_says_what_will_not_work() {
    let site = Site::new();
    let reader = r#"variable "size" {}
data "terraform_remote_state" "net" {
  backend   = "s3"
  workspace = terraform.workspace
  config    = { bucket = "b", key = "net" }
}
module "local" { source = "../lib" }
module "remote" { source = "acme/vpc/aws" }
"#;
    let by_workspace =
        "locals {\n all = { dev = 1, prod = 2 }\n own = local.all[terraform.workspace]\n}\n";
    for (file, text) in [
        ("app/env/dev.tfvars", "size = 1"),
        ("app/env/prod.tfvars", ""),
        ("db/eu.s3.tfbackend", "bucket = \"b\"\nkey = \"eu\""),
        ("db/us.s3.tfbackend", "bucket = \"b\"\nkey = \"us\"\ncolour = 1"),
    ] {
        site.write(&format!("clone/{file}"), text);
    }
    site.push(&[
        ("net", &(s3("net") + by_workspace)),
        ("app", &(s3("app") + reader)),
        ("db", "terraform {\n backend \"s3\" {}\n}\n"),
        ("lib", ""),
        ("old/v1.2", "\nterraform {\n backend \"consul\" {}\n}\n"),
        ("broken", "resource {"),
        ("examples/simple", ""),
    ]);
    let text = output_of(&mut site.aplomb(&["scan", "clone"]));
    let stacks = json!(text.parse::<toml::Table>().unwrap()["stacks"]);
    let names = Vec::from_iter(stacks.as_object().unwrap().keys());
    assert_eq!(
        names,
        ["app-dev", "app-prod", "broken", "db-eu", "db-us", "net-dev", "net-prod", "old-v1.2"]
    );
    let app = json!({
        "path": "app", "workspace": "prod", "var_files": ["env/prod.tfvars"], "depends_on": ["net-prod"], "labels": { "env": "prod" },
    });
    assert_eq!(stacks["app-prod"], app);
    assert_eq!(
        stacks["db-eu"],
        json!({ "path": "db", "backend_config": ["eu.s3.tfbackend"], "labels": { "env": "eu" } })
    );
    for note in [
        "# app/main.tf:7: `vars` needs a value for size",
        "# db/main.tf:2: aplomb does not honour the argument `colour`",
        "# old/v1.2/main.tf:3: aplomb cannot read the `consul` backend",
        "# broken/main.tf:1: ",
        "# examples/simple: it has no backend",
    ] {
        assert_mentions(&*text, note);
    }
    site.write("aplomb.toml", &text);
    assert_mentions(
        output_of(&mut site.aplomb(&["check-config", "aplomb.toml"])),
        "[stacks.net-dev]",
    );
}

#[test]
fn scan_finds_the_values_that_a_module_lacks_elsewhere_in_the_repository() {
    let site = Site::new();
    for file in
        ["vars/dev/app", "vars/dev/common", "vars/dev/other", "eu/config/prod", "own/teams/a"]
    {
        site.write(&format!("clone/{file}.tfvars"), "size = 1");
    }
    site.write("clone/eu/config/unrelated.tfvars", "colour = 1");
    let module = |key| s3(key) + "variable \"size\" {}";
    site.push(&[("stacks/app", &module("a")), ("eu/db", &module("b")), ("own", &module("c"))]);
    let text = output_of(&mut site.aplomb(&["scan", "clone"]));
    let stacks = json!(text.parse::<toml::Table>().unwrap()["stacks"]);
    let files = stacks
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, it)| (name.clone(), it["var_files"].clone()));
    let expected = json!({
        "stacks-app-dev": ["../../vars/dev/common.tfvars", "../../vars/dev/app.tfvars"],
        "eu-db-prod": ["../config/prod.tfvars"],
        "own-a": ["teams/a.tfvars"],
    });
    assert_eq!(json!(serde_json::Map::from_iter(files)), expected);
}

#[test]
fn a_glob_for_every_folder_needs_no_file() {
    let site = Site::new();
    let caller = "module \"a\" { source = \"../../lib\" }";
    site.push(&[(".", &data("a", "1")), ("envs/prod", caller), ("lib", &data("a", "1"))]);
    let arguments = [
        "serve",
        "--repo=origin.git",
        "--path=**",
        "--listen=127.0.0.1:0",
        "--data-dir=data",
        "--log-format=json",
    ];
    let daemon = site.start(&mut site.aplomb(&arguments));
    let states = || {
        json!(Vec::from_iter(
            daemon.items("/stacks").iter().map(|it| json!([it["name"], it["status"]]))
        ))
    };
    eventually(states, |it| {
        *it == json!([["origin", "awaiting_approval"], ["origin-envs-prod", "awaiting_approval"]])
    });
}

#[test]
fn scan_of_a_clone_never_follows_what_is_checked_out() {
    let site = Site::new();
    let commit = site.push(&[("app", &s3("app"))]);
    let followed = || {
        let text = output_of(&mut site.aplomb(&["scan", "clone"]));
        assert_mentions(&*text, "[stacks.app]");
        json!(text.parse::<toml::Table>().unwrap()["repositories"]["clone"])
    };
    site.git(&["checkout", "-b", "experiment"]);
    site.git(&["remote", "add", "origin", "../origin.git"]);
    let of_origin = followed();
    assert!(of_origin["url"] != json!(site.path("clone")) && of_origin["branch"].is_null());
    site.git(&["remote", "remove", "origin"]);
    assert_eq!(followed()["branch"], "experiment");
    site.git(&["checkout", "--detach"]);
    assert_eq!(followed()["commit"], commit);
}
