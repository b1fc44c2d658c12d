//! The OpenAPI document against the running daemon, with Schemathesis. See `tests/contract/`.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::path::Path;

use serde_json::{Value as Json, json};

use super::support::{Daemon, Postgres, Site, data, eventually, file};

const WEBHOOK_SECRET: &str = "a-webhook-secret";
const LOCAL: &str = "terraform {\n backend \"local\" { path = \"$SITE/out/state\" }\n}\n";
const SLOW: &str = r#"resource "time_sleep" "slow" { create_duration = "1h" }"#;

#[test]
fn the_daemon_answers_as_its_openapi_document_says() {
    let site = Site::without_sandbox();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let database = Postgres::start();
    let daemon = stacks_of_every_kind(&site, &silent, &database);
    site.write("requests.json", &requests_that_succeed(&daemon).to_string());

    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/contract");
    let mut command = site.command(std::env::var("SCHEMATHESIS").expect("run `make test`"));
    command.arg("--config-file").arg(folder.join("schemathesis.toml"));
    command.args(["run", &format!("{}/api/v1/openapi.json", daemon.url)]);
    let arguments = std::env::var("CONTRACT_ARGUMENTS");
    command.args(arguments.as_deref().unwrap_or("--phases examples,coverage --seed 1").split(' '));
    command.env("SCHEMATHESIS_HOOKS", folder.join("hooks.py")).env("PYTHONDONTWRITEBYTECODE", "1");
    command.envs([("TOKEN", &*daemon.token), ("WEBHOOK_SECRET", WEBHOOK_SECRET)]);
    let output = command.output().unwrap();
    println!("{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    assert!(output.status.success());

    let lines = |name| site.read(name).lines().map(str::to_owned).collect::<BTreeSet<_>>();
    let (described, succeeded) = (lines("described.txt"), lines("succeeded.txt"));
    assert!(described.contains("lockState") && described.contains("listStacks"));
    let unproven: Vec<_> = described.difference(&succeeded).collect();
    // These need a provider that lists objects. `backends/unmanaged.rs` calls them.
    let elsewhere = ["acknowledgeObjects", "discoverObjects", "importObjects", "listUnmanaged"];
    assert_eq!(unproven, elsewhere, "add the others to `requests_that_succeed`");
}

/// An operation that uses up what it needs has a stack of its own, so that any order works.
fn stacks_of_every_kind(site: &Site, silent: &TcpListener, database: &Postgres) -> Daemon {
    let role = database.provider() + r#"resource "postgresql_role" "a" { name = "a" }"#;
    let unanswered = format!(
        r#"terraform {{
             required_providers {{ postgresql = {{ source = "cyrilgdn/postgresql" }} }}
           }}
           provider "postgresql" {{
             host = "127.0.0.1"
             port = {}
           }}
           resource "postgresql_role" "a" {{ name = "a" }}"#,
        silent.local_addr().unwrap().port()
    );
    let outputs = "output \"plain\" { value = [1] }\noutput \"secret\" {\n  value = \"s\"\n  sensitive = true\n}\n";
    let (app, small) = (file("note", "text") + outputs, data("a", "1") + &data("b", "2"));
    let stacks = [
        ("app", "apply = 'auto'\ndrift = 'report'", &*app, "in_sync"),
        // Beside the others, it would keep every patch from being proven.
        ("broken", "repository = 'other'", &data("a", "var.absent"), "failed"),
        ("edited", "apply = 'auto'", &small, "in_sync"),
        ("gone", "apply = 'auto'", &small, "in_sync"),
        ("held", "apply = 'auto'\noperation_timeout = '1s'", &unanswered, "blocked"),
        ("kept", "new = true\ndrift = 'report'\ndiscover = true", &role, "in_sync"),
        ("locked", "", "", "in_sync"),
        ("locking", "", "", "in_sync"),
        ("paused", "", "", "in_sync"),
        ("refused", "", &small, "awaiting_approval"),
        ("slow", "apply = 'auto'", SLOW, "applying"),
        ("unwanted", "", &small, "awaiting_approval"),
        ("wanted", "", &small, "awaiting_approval"),
        (
            "written",
            "new = true\nwritable_paths = ['out']",
            &(LOCAL.to_owned() + &small),
            "in_sync",
        ),
    ];
    site.configure(&stacks.map(|(name, settings, ..)| (name, settings)));
    site.add_settings("external_url = 'https://aplomb.test'");
    site.write("webhook-secret", WEBHOOK_SECRET);
    let hooked = "poll = '1h', webhook_secret = { file = 'webhook-secret' }";
    site.write("aplomb.toml", &site.read("aplomb.toml").replace("poll = '1h'", hooked));
    let commit = site.push(&stacks.map(|(name, _, module, _)| (name, module)));
    site.git(&["clone", "--bare", ".", "../other.git"]);
    site.add_settings("repositories.other.url = 'other.git'");
    let daemon = site.serve();
    for (name, .., status) in stacks {
        daemon.reaches(name, &commit, status);
    }

    let send = |method, path: &str, body: Json| {
        let answer = daemon.call_with(method, path, &body.to_string());
        assert!(answer.status < 300, "{path}: {}", answer.text);
    };
    send("LOCK", "/stacks/locked/state", json!({ "ID": "left-behind" }));
    send("POST", "/stacks/paused/pause", json!({ "reason": "a test", "for": "1h" }));
    send("POST", "/tokens", json!({ "name": "old", "role": "viewer", "stacks": ["a*"] }));
    site.write("note", "edited");
    database.sql("ALTER ROLE a CONNECTION LIMIT 1");
    site.git(&["rm", "-r", "gone"]);
    let changed = data("a", "3");
    // Schemathesis guesses the lowest ids, and must not answer the runs that are meant to wait.
    let commit = site.push(&["refused", "unwanted", "wanted"].map(|name| (name, changed.as_str())));
    send("POST", "/stacks/app/reconcile", json!({}));
    daemon.reaches("app", &commit, "drifted");
    for stack in ["refused", "unwanted", "wanted"] {
        daemon.reaches(stack, &commit, "awaiting_approval");
    }
    daemon.answer(&daemon.last_run("refused"), "reject");
    eventually(|| daemon.get("/stacks/gone"), |stack| stack["status"] == "blocked");
    daemon
}

/// By operation. One that needs nothing, or only the stack `app`, is not listed.
fn requests_that_succeed(daemon: &Daemon) -> Json {
    let run = |stack| json!({ "id": daemon.last_run(stack)["id"] });
    let of = |name: &str, body: Json| json!([{ "path": { "name": name }, "body": body }]);
    let (a, b) = ("terraform_data.a", "terraform_data.b");
    let mut state = daemon.get("/stacks/edited/state");
    state["outputs"] = json!({ "added": { "value": 1, "type": "number" } });
    let first_page = json!([{ "query": { "limit": 1 } }, {}]);
    json!({
        "listStacks": first_page,
        "listRuns": first_page,
        "listResources": [{ "path": { "name": "edited" } }],
        "getRun": [{ "path": run("app") }, { "path": run("broken") }],
        "getRunLog": [{ "path": run("app") }, { "path": run("broken") }],
        "getPlanLines": [{ "path": run("app") }],
        "getPlan": [{ "path": run("app") }, { "path": run("app"), "query": { "format": "text" } }],
        "approveRun": [{ "path": run("wanted") }],
        "rejectRun": [{ "path": run("unwanted") }],
        "reopenRun": [{ "path": run("refused") }],
        "cancelRun": [{ "path": run("slow") }],
        "resumeStack": of("paused", json!({})),
        "resolveCreate": of("held", json!({ "address": "postgresql_role.a", "retry": true })),
        "renameStack": of("gone", json!({ "name": "renamed" })),
        "migrateStack": of("written", json!({ "dry_run": true })),
        "keepDrift": of("kept", json!({ "patch": true })),
        "discoverObjects": of("kept", json!({})),
        "search": [{ "query": { "q": "a" } }],
        "reportChanges": [{ "body": { "ids": ["a"] } }],
        "pullState": [{ "path": { "name": "edited" } }, { "path": { "name": "unwanted" } }],
        "pushState": [{ "path": { "name": "paused" }, "query": { "force": "true" }, "body": state }],
        "lockState": of("locking", json!({ "ID": "mine" })),
        "unlockState": of("locking", json!({ "ID": "mine" })),
        "forceUnlock": [{ "path": { "name": "locked" } }],
        "removeFromState": of("edited", json!({ "addresses": [a], "dry_run": true })),
        "moveInState": of("edited", json!({ "from": b, "to": "terraform_data.c", "dry_run": true })),
        "rollBackState": of("edited", json!({ "serial": state["serial"] })),
        "createToken": [{ "body": { "name": "new", "role": "operator" } }],
        "revokeToken": [{ "path": { "token": "old" } }],
        "receiveWebhook": [{
            "path": { "repository": "infra" }, "headers": { "x-gitlab-event": "Push Hook" }, "body": {},
        }],
    })
}
