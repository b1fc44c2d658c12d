//! Has a released binary store a little of everything, and keeps that as a fixture.

use std::fs;
use std::path::Path;

use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Map, Value as Json, json};
use sha2::Sha256;

use super::{HOST, PASSWORD, body, serve};
use crate::daemon::support::{Daemon, Postgres, Receiver, Site, data, eventually, hex, output_of};

const SETTINGS: &str = "listen = '127.0.0.1:0'
data_dir = 'data'
log_format = 'json'
lease = '4s'

[repositories.infra]
url = 'origin.git'
webhook_secret = 'signing secret'
previews = { host = 'gitea', api_url = '$HOST', project = 'ops/infra', token = 'api-token' }

[defaults]
repository = 'infra'
interval = '1h'
new = true
";

const STACKS: [(&str, &str); 11] = [
    ("synced", "vars.password = { file = 'password' }\npreview.vars.password = 'placeholder'"),
    ("consumer", "vars.name = { stack = 'synced', output = 'name' }"),
    ("drifted", "drift = 'report'"),
    ("correction", "drift = 'approve'"),
    ("waiting", ""),
    ("rejected", "apply = 'manual'"),
    ("paused", ""),
    ("approved", ""),
    ("destroy", ""),
    ("cancelled", "apply = 'auto'"),
    ("held", "apply = 'auto'"),
];

const FILE: &str =
    "resource \"local_file\" \"note\" {\n  filename = \"note.txt\"\n  content = \"note\"\n}\n";

fn synced(version: u8) -> String {
    let secrets = r#"variable "password" {}
resource "random_password" "generated" { length = 12 }
output "name" { value = "shop" }
output "password" {
  value     = var.password
  sensitive = true
}
"#;
    [FILE, secrets, &data("secret", "var.password"), &data("version", &version.to_string())]
        .concat()
}

/// Its create lasts until it is interrupted.
fn slow(more: &str) -> String {
    format!("resource \"time_sleep\" \"slow\" {{\n  create_duration = \"1h\"\n{more}}}\n")
}

pub fn record(binary: &Path, fixture: &Path) {
    let (site, database, host) = (Site::new(), Postgres::start(), Receiver::start());
    let tables = STACKS.map(|(name, more)| format!("\n[stacks.{name}]\npath = '{name}'\n{more}\n"));
    let settings = SETTINGS.to_owned() + &tables.concat();
    site.write("aplomb.toml", &settings.replace(HOST, &host.url("")));
    site.write("password", PASSWORD);
    let start = || serve(&site, &database, site.with_providers(binary, &["serve"]));

    let daemon = make_history(&site, &database, start());
    let held = slow("  provisioner \"local-exec\" { command = \"true\" }\n");
    let commit = site.push(&[("held", &held)]);
    wait_for_create(&database, "held");
    drop(daemon);
    let daemon = start();
    daemon.reaches("held", &commit, "blocked");
    preview(&site, &daemon);
    for (name, _) in STACKS {
        daemon.check(name);
    }
    eventually(|| daemon.items("/stacks"), |all| all.iter().all(|it| it["status"] != "pending"));
    let answers = answers(&daemon);
    daemon.stop();

    fs::create_dir_all(fixture).unwrap();
    fs::write(fixture.join("answers.json"), format!("{:#}\n", Json::from(answers))).unwrap();
    site.write("aplomb.toml", &settings);
    // Older versions of psql refuse these lines.
    let dump = database.dump();
    let lines = dump.lines().filter(|line| !line.contains("restrict "));
    fs::write(site.path("database.sql"), Vec::from_iter(lines).join("\n")).unwrap();
    let mut tar = site.command("tar");
    let left_out = ["hooks", "exclude", "description", "FETCH_HEAD", "data/cache"];
    tar.args(left_out.map(|name| format!("--exclude={name}")));
    tar.args(["--owner=0", "--group=0", "-czf"]);
    let files = ["aplomb.toml", "password", "viewer-token", "database.sql", "origin.git", "data"];
    output_of(tar.arg(fixture.join("files.tar.gz")).args(files));
}

/// Brings each stack but `held` to the situation that it is named after.
fn make_history(site: &Site, database: &Postgres, daemon: Daemon) -> Daemon {
    let (one, two) = (data("a", "1"), data("a", "1") + &data("b", "1"));
    let first = site.push(&[
        ("synced", &synced(1)),
        ("consumer", &("variable \"name\" {}\n".to_owned() + &data("a", "var.name"))),
        ("drifted", FILE),
        ("correction", FILE),
        ("waiting", &two),
        ("rejected", &one),
        ("paused", &two),
        ("approved", &two),
        ("destroy", &two),
        ("cancelled", &one),
        ("held", "locals {}\n"),
    ]);
    let post = |path: &str, body: Json| {
        let answer = daemon.call_with("POST", path, &body.to_string());
        assert!(answer.status < 300, "{path}: {}", answer.text);
        answer.json()
    };
    let answer_at = |name: &str, commit: &str, status: &str, verb: &str| {
        daemon.reaches(name, commit, status);
        let waiting = || daemon.items(&format!("/stacks/{name}/runs?status=awaiting_approval"));
        let run = eventually(waiting, |runs| runs.len() == 1).remove(0);
        post(&format!("/runs/{}/{verb}", run["id"]), json!({}));
    };
    answer_at("rejected", &first, "awaiting_approval", "approve");
    for (name, _) in STACKS {
        daemon.reaches(name, &first, "in_sync");
    }
    for name in ["synced", "drifted", "correction"] {
        site.write(&format!("data/stacks/{name}/files/{name}/note.txt"), "by hand");
        daemon.check(name);
    }
    for name in ["paused", "approved"] {
        post(&format!("/stacks/{name}/pause"), json!({ "reason": "an incident" }));
    }
    let second = site.push(&[
        ("synced", &synced(2)),
        ("waiting", &one),
        ("rejected", &two),
        ("paused", &(two.clone() + &data("c", "1"))),
        ("approved", &one),
        ("cancelled", &(one.clone() + &slow(""))),
    ]);
    daemon.reaches("synced", &second, "in_sync");
    daemon.reaches("waiting", &second, "awaiting_approval");
    answer_at("rejected", &second, "awaiting_approval", "reject");
    answer_at("approved", &second, "paused", "approve");
    post("/stacks/destroy/reconcile", json!({ "destroy": true }));
    daemon.reaches("destroy", &second, "awaiting_approval");
    daemon.reaches("cancelled", &second, "applying");
    wait_for_create(database, "cancelled");
    assert_eq!(daemon.answer(&daemon.last_run("cancelled"), "cancel"), 202);
    daemon.reaches("cancelled", &second, "awaiting_approval");
    let token = post("/tokens", json!({ "name": "ci", "role": "viewer", "stacks": ["sync*"] }));
    site.write("viewer-token", token["token"].as_str().unwrap());
    daemon
}

fn wait_for_create(database: &Postgres, stack: &str) {
    let query = format!(
        "SELECT count(*) FROM intents JOIN stacks ON stacks.id = stack_id WHERE name = '{stack}'"
    );
    eventually(|| database.sql(&query), |count| count == "1");
}

fn preview(site: &Site, daemon: &Daemon) {
    site.write("clone/synced/main.tf", &synced(3));
    site.git(&["commit", "--all", "-m", "Propose it"]);
    site.git(&["push", "../origin.git", "HEAD:refs/heads/topic"]);
    let event = json!({
        "action": "opened", "number": 7,
        "repository": {"id": 1, "full_name": "ops/infra", "default_branch": "main"},
        "pull_request": {
            "number": 7, "state": "open", "base": {"ref": "main", "repo": {"id": 1}},
            "head": {"ref": "topic", "sha": site.git(&["rev-parse", "HEAD"]), "repo": {"id": 1}},
        },
    })
    .to_string();
    let mac = Hmac::<Sha256>::new_from_slice(b"signing secret").unwrap().chain_update(&event);
    let request = ureq::http::Request::post(format!("{}/api/v1/webhooks/infra", daemon.url))
        .header("X-Gitea-Event", "pull_request")
        .header("X-Gitea-Signature", hex(mac.finalize().into_bytes()));
    assert_eq!(daemon.run(request, &event).status, 202);
    eventually(|| daemon.items("/stacks/synced/runs?trigger=preview"), |runs| runs.len() == 1);
}

/// What the API says of all that is stored, by path.
fn answers(daemon: &Daemon) -> Map<String, Json> {
    let mut paths = Vec::from(["/stacks", "/tokens"].map(str::to_owned));
    for (name, _) in STACKS {
        let parts = ["runs", "drift?all=true", "resources", "outputs", "state/history"];
        paths.extend(parts.map(|part| format!("/stacks/{name}/{part}")));
        if daemon.get(&format!("/stacks/{name}"))["resources"] != 0 {
            paths.push(format!("/stacks/{name}/state"));
        }
    }
    for run in
        daemon.items("/stacks/synced/runs").iter().chain(&daemon.items("/stacks/waiting/runs"))
    {
        let parts = ["", "/plan?format=text", "/plan?format=json"];
        paths.extend(parts.map(|part| format!("/runs/{}{part}", run["id"])));
    }
    // Last, since reading a state is audited.
    paths.push("/audit".into());
    paths.into_iter().map(|path| (path.clone(), body(daemon, &path))).collect()
}
