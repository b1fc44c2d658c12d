//! What a release stored opens, whole, in today's code.
//!
//! Each folder of `tests/released/` is one version of the stored format, as its release wrote it.
//! `make record-release` adds one.

mod record;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Map, Value as Json};

use super::support::{Daemon, KEY, Postgres, Receiver, Site, eventually, output_of};

const ADMIN_TOKEN: &str = "released-admin-token";
const PASSWORD: &str = "released-password";
/// Stands in the recorded settings for the address of the Git host's API.
const HOST: &str = "$HOST";
/// The fields that a check moves or a new release may word otherwise: of a stack, and of a state
/// file. Each kind of object is known by the first.
const UNSTABLE: [(&str, &[&str]); 2] = [
    ("last_check_at", &["last_check_at", "requests", "reason"]),
    ("lineage", &["terraform_version", "serial"]),
];

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released")
}

fn serve(site: &Site, database: &Postgres, mut command: Command) -> Daemon {
    command
        .env("APLOMB_DATABASE_URL", database.url())
        .env("APLOMB_ENCRYPTION_KEY", KEY)
        .env("APLOMB_ADMIN_TOKEN", ADMIN_TOKEN);
    let mut daemon = site.start(&mut command);
    daemon.token = ADMIN_TOKEN.into();
    daemon
}

/// The body of a `GET`, as JSON if it is that.
fn body(daemon: &Daemon, path: &str) -> Json {
    let answer = daemon.call("GET", path);
    assert_eq!(answer.status, 200, "{path}: {}", answer.text);
    serde_json::from_str(&answer.text).unwrap_or(answer.text.into())
}

/// Today's answers may have more fields than the recorded ones.
#[track_caller]
fn assert_contains(today: &Json, recorded: &Json, place: &str) {
    match (today, recorded) {
        (Json::Object(_), Json::Object(fields)) => {
            let (_, unstable) =
                UNSTABLE.iter().find(|(sign, _)| fields.contains_key(*sign)).unwrap_or(&("", &[]));
            for (name, field) in fields {
                if !unstable.contains(&name.as_str()) {
                    assert_contains(&today[name], field, &format!("{place}.{name}"));
                }
            }
        }
        (Json::Array(today), Json::Array(recorded)) if today.len() == recorded.len() => {
            for (index, (today, recorded)) in today.iter().zip(recorded).enumerate() {
                assert_contains(today, recorded, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(today, recorded, "{place}"),
    }
}

#[test]
fn each_released_database_opens_whole_and_nothing_that_waited_is_applied() {
    if let Some(binary) = std::env::var_os("RECORD_BINARY") {
        let folder = fixtures().join(std::env::var("RECORD_FORMAT").unwrap());
        record::record(Path::new(&binary), &folder);
    }
    let formats: Vec<_> = fs::read_dir(fixtures()).unwrap().map(|it| it.unwrap().path()).collect();
    assert!(!formats.is_empty());
    formats.iter().for_each(|format| upgrade(format));
}

fn upgrade(fixture: &Path) {
    let (site, database, host) = (Site::new(), Postgres::start(), Receiver::start());
    output_of(site.command("tar").arg("-xzf").arg(fixture.join("files.tar.gz")));
    let mut psql = site.command(database.programs.join("psql"));
    output_of(psql.args(["-Xqv", "ON_ERROR_STOP=1", "-f", "database.sql", &database.url()]));
    site.write("aplomb.toml", &site.read("aplomb.toml").replace(HOST, &host.url("")));
    let recorded = fs::read_to_string(fixture.join("answers.json")).unwrap();
    let recorded: Map<String, Json> = serde_json::from_str(&recorded).unwrap();

    let daemon = serve(&site, &database, site.aplomb(&["serve"]));
    let stacks = recorded["/stacks"]["items"].as_array().unwrap();
    let names = Vec::from_iter(stacks.iter().map(|stack| stack["name"].as_str().unwrap()));
    // The audit log is read before this test adds to it.
    assert_contains(&daemon.get("/audit"), &recorded["/audit"], "/audit");
    for name in &names {
        daemon.check(name);
    }
    eventually(
        || daemon.items("/stacks"),
        |today| today.iter().zip(stacks).all(|(today, old)| today["status"] == old["status"]),
    );
    for (path, answer) in recorded.iter().filter(|(path, _)| *path != "/audit") {
        let mut today = body(&daemon, path);
        // A check may store more beside an object than the release did, which is a new version.
        if path.ends_with("/state/history") {
            let newest = answer["items"][0]["serial"].as_u64();
            today["items"].as_array_mut().unwrap().retain(|it| it["serial"].as_u64() <= newest);
        }
        assert_contains(&today, answer, path);
    }
    let viewer = site.read("viewer-token");
    assert_eq!(daemon.send("GET", "/api/v1/stacks/synced", Some(&viewer), "").status, 200);
    assert_eq!(daemon.send("GET", "/api/v1/stacks/waiting", Some(&viewer), "").status, 404);
    assert_eq!(daemon.get("/stacks/synced/state")["outputs"]["password"]["value"], PASSWORD);
    daemon.stop();

    // Inputs that were rejected stay so under a mode that would let them through.
    site.write("aplomb.toml", &site.read("aplomb.toml").replace("'manual'", "'auto'"));
    let daemon = serve(&site, &database, site.aplomb(&["serve"]));
    daemon.check("rejected");
    let state = "/stacks/rejected/state";
    assert_contains(&daemon.get(state), &recorded[state], state);

    // What waited can still be let through.
    let resources_once = |name: &str, status: &str| {
        let look = || daemon.get(&format!("/stacks/{name}"));
        eventually(look, |stack| stack["status"] == status)["resources"].clone()
    };
    for name in ["waiting", "correction", "destroy"] {
        let [run] = &daemon.items(&format!("/stacks/{name}/runs?status=awaiting_approval"))[..]
        else {
            panic!("one run of {name} must wait");
        };
        assert_eq!(daemon.answer(run, "approve"), 202);
    }
    assert_eq!(resources_once("waiting", "in_sync"), 1);
    assert_eq!(resources_once("correction", "in_sync"), 1);
    assert_eq!(resources_once("destroy", "paused"), 0);
    for name in ["paused", "approved"] {
        assert_eq!(daemon.call("POST", &format!("/stacks/{name}/resume")).status, 200);
    }
    assert_eq!(resources_once("paused", "in_sync"), 3);
    assert_eq!(resources_once("approved", "in_sync"), 1);
    assert_eq!(daemon.get("/stacks/held")["uncertain"][0], "time_sleep.slow");
}
