//! Drift is measured against the last inputs that applied whole.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::json;

use super::support::{Site, assert_mentions, data, eventually, file, output_of};

/// A resource whose creation fails while the site has a file `broken`.
const FRAGILE: &str = r#"
    resource "terraform_data" "fragile" {
      triggers_replace = local_file.motd.id
      provisioner "local-exec" { command = "test ! -e $SITE/broken" }
    }
"#;

#[test]
fn the_baseline_is_kept_true_while_newer_inputs_wait_or_are_broken() {
    let site = Site::without_sandbox();
    site.configure(&[("app", "new = true\nvars.text = { file = 'text' }")]);
    site.write("text", "first");
    let module = |content| "variable \"text\" {}\n".to_owned() + &file("motd", content);
    let applied = site.push(&[("app", &module("${var.text}"))]);
    let daemon = site.serve();
    daemon.reaches("app", &applied, "in_sync");
    let mut corrections = 0.0;
    let mut is_kept_true = |status: &str| {
        assert_eq!(daemon.check("app")["status"], status);
        site.write("motd", "edited by hand");
        assert_eq!(
            (&daemon.check("app")["status"], site.read("motd")),
            (&json!(status), "first".into())
        );
        corrections += 1.0;
        assert_eq!(daemon.drift_counts("app"), [corrections; 2]);
        assert_eq!(daemon.last_run("app")["commit"]["id"], applied);
    };

    site.write("text", "a new secret");
    is_kept_true("awaiting_approval");
    site.push(&[("app", &module("a new commit"))]);
    is_kept_true("awaiting_approval");
    daemon.answer(&daemon.items("/runs?status=awaiting_approval")[0], "reject");
    is_kept_true("out_of_sync");
    site.push(&[("app", "this is not a module")]);
    is_kept_true("failed");
    fs::rename(site.path("origin.git"), site.path("moved.git")).unwrap();
    is_kept_true("failed");
    assert_mentions(daemon.get("/stacks/app")["reason"].clone(), "cannot fetch");

    let mut history = daemon.history("app");
    history.retain(|run| run != "drift applied");
    assert_eq!(
        history,
        [
            "commit applied",
            "inputs superseded",
            "commit rejected",
            "commit failed",
            "commit failed"
        ]
    );
}

#[test]
fn a_half_applied_commit_is_retried_and_never_rolled_back() {
    let site = Site::without_sandbox();
    site.configure(&[("app", "apply = 'auto'")]);
    let first = site.push(&[("app", &file("motd", "old"))]);
    let daemon = site.serve();
    daemon.reaches("app", &first, "in_sync");

    site.write("broken", "");
    let second = site.push(&[(
        "app",
        &(file("motd", "new") + FRAGILE + &data("last", "terraform_data.fragile.id")),
    )]);
    assert_eq!(daemon.reaches("app", &second, "failed")["applied_commit"], first);
    let run = daemon.items("/runs?status=failed").pop().unwrap();
    let operations = daemon.get(&format!("/runs/{}", run["id"]))["operations"].clone();
    let statuses: Vec<_> =
        operations.as_array().unwrap().iter().map(|it| it["status"].clone()).collect();
    assert_eq!(statuses, ["done", "done", "failed", "skipped"]);
    assert!(run["retry_at"].is_string());

    // Only the wait after the failure can start this retry.
    fs::remove_file(site.path("broken")).unwrap();
    daemon.reaches("app", &second, "in_sync");
    site.write("broken", "");
    let third = site.push(&[("app", &(file("motd", "newer") + FRAGILE + &data("last", "1")))]);
    daemon.reaches("app", &third, "failed");
    site.push(&[("app", "this is not a module")]);
    assert_eq!(
        (&daemon.check("app")["status"], site.read("motd")),
        (&json!("failed"), "newer".into())
    );
    assert!(daemon.items("/runs?trigger=drift").is_empty());
}

#[test]
fn drift_stays_open_through_a_failed_correction() {
    let site = Site::without_sandbox();
    site.configure(&[("app", "apply = 'auto'\ninterval = '300ms'")]);
    let module = r#"
        resource "local_file" "motd" {
          filename = "$SITE/motd"
          content  = "hello"
          provisioner "local-exec" { command = "test ! -e $SITE/broken" }
        }"#;
    let commit = site.push(&[("app", module)]);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "in_sync");
    site.write("broken", "");
    site.write("motd", "edited by hand");
    daemon.reaches("app", &commit, "failed");

    // Checks go on, but each apply waits for its turn.
    let checks = || daemon.metric("aplomb_checks_total", &[("result", "failed")]);
    let failed_runs = || daemon.items("/runs?status=failed").len() as f64;
    eventually(|| checks() - failed_runs(), |without_a_run| *without_a_run >= 2.0);
    assert_eq!(
        (&daemon.get("/stacks/app")["drifted"], daemon.drift_counts("app")),
        (&json!(1), [1.0, 0.0])
    );

    fs::remove_file(site.path("broken")).unwrap();
    assert_eq!(
        (&daemon.check("app")["status"], daemon.drift_counts("app")),
        (&json!("in_sync"), [1.0, 1.0])
    );
}

#[test]
fn what_follows_from_drift_is_corrected_with_it_but_a_new_provider_is_new_input() {
    let site = Site::without_sandbox();
    site.configure(&[("app", "apply = 'manual'\ndrift = 'correct'")]);
    let installed = fs::read_to_string(std::env::var("TF_CLI_CONFIG_FILE").unwrap()).unwrap();
    let local = "registry.opentofu.org/hashicorp/local";
    let mut versions =
        fs::read_dir(Path::new(installed.split('"').nth(1).unwrap()).join(local)).unwrap();
    let package = versions.next().unwrap().unwrap().path();
    let mirror = site.path("mirror").join(local);
    fs::create_dir_all(&mirror).unwrap();
    symlink(&package, mirror.join("1.0.0")).unwrap();
    site.write(
        "own.tfrc",
        "provider_installation {\n  filesystem_mirror {\n    path = \"$SITE/mirror\"\n  }\n}\n",
    );

    let commit =
        site.push(&[("app", &(file("motd", "hello") + &data("follows", "local_file.motd.id")))]);
    let daemon =
        site.start(site.aplomb(&["serve"]).env("TF_CLI_CONFIG_FILE", site.path("own.tfrc")));
    daemon.reaches("app", &commit, "awaiting_approval");
    daemon.answer(&daemon.last_run("app"), "approve");
    daemon.reaches("app", &commit, "in_sync");
    site.write("motd", "edited by hand");
    assert_eq!(daemon.check("app")["status"], "in_sync");
    assert_eq!(
        daemon.last_run("app")["summary"],
        json!({ "add": 1, "change": 1, "destroy": 0, "forget": 0, "import": 0, "move": 0 })
    );

    // While the newest version cannot be used, the baseline keeps its own.
    let platform = fs::read_dir(&package).unwrap().next().unwrap().unwrap().file_name();
    fs::create_dir_all(mirror.join("2.0.0").join(platform)).unwrap();
    assert_eq!(daemon.check("app")["status"], "in_sync");
    output_of(&mut daemon.client(&site, &["reconcile", "app", "--upgrade"]));
    daemon.reaches("app", &commit, "failed");
    site.write("motd", "edited by hand");
    assert_eq!(
        (&daemon.check("app")["status"], site.read("motd")),
        (&json!("failed"), "hello".into())
    );
    fs::remove_dir_all(mirror.join("2.0.0")).unwrap();
    symlink(&package, mirror.join("2.0.0")).unwrap();
    assert_eq!(daemon.check("app")["status"], "in_sync");
    assert_eq!(daemon.history("app")[2..], ["inputs failed", "drift applied", "inputs no_changes"]);
    let (run, version) =
        (daemon.last_run("app"), format!("provider {local} goes from 1.0.0 to 2.0.0"));
    assert_eq!(run["cause"], format!("Changed inputs: {version}"));
    assert_mentions(
        daemon.call("GET", &format!("/runs/{}/plan?format=text", run["id"])).text,
        &version,
    );
}

#[test]
fn drift_does_not_let_a_waiting_answer_of_a_data_source_through() {
    let site = Site::without_sandbox();
    site.configure(&[("app", "apply = 'manual'")]);
    site.write("in", "one");
    let reads = "data \"local_file\" \"in\" {\n  filename = \"$SITE/in\"\n  depends_on = [local_file.a]\n}\n";
    let module = file("a", "right") + &file("out", "${data.local_file.in.content}") + reads;
    let commit = site.push(&[("app", &module)]);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "awaiting_approval");
    daemon.answer(&daemon.last_run("app"), "approve");
    daemon.reaches("app", &commit, "in_sync");

    site.write("in", "two");
    site.write("a", "wrong");
    assert_eq!(daemon.check("app")["status"], "awaiting_approval");
    assert_eq!(site.read("out"), "one");
}

#[test]
fn drift_is_reported_also_while_a_commit_is_half_applied() {
    let site = Site::without_sandbox();
    site.configure(&[("app", "apply = 'auto'")]);
    let first = site.push(&[("app", &file("a", "right"))]);
    let daemon = site.serve();
    daemon.reaches("app", &first, "in_sync");
    let fails = "resource \"terraform_data\" \"b\" {\n  provisioner \"local-exec\" { command = \"false\" }\n}\n";
    let second = site.push(&[("app", &(file("a", "right") + fails))]);
    daemon.reaches("app", &second, "failed");

    site.write("a", "wrong");
    daemon.check("app");
    assert_eq!((site.read("a"), daemon.drift_counts("app")), ("right".into(), [1.0, 1.0]));
}

#[test]
fn a_commit_that_waits_and_meets_unseen_drift_has_one_run() {
    let site = Site::without_sandbox();
    site.configure(&[("app", "new = true")]);
    let first = site.push(&[("app", &(file("a", "git") + &data("b", "1")))]);
    let daemon = site.serve();
    daemon.reaches("app", &first, "in_sync");
    site.write("a", "by hand");
    daemon.reaches("app", &site.push(&[("app", &file("a", "git"))]), "awaiting_approval");
    assert_eq!(
        daemon.history("app"),
        ["commit applied", "commit awaiting_approval", "drift applied"]
    );
    assert_eq!(site.read("a"), "git");
}
