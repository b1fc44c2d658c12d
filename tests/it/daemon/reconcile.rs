//! The loop from end to end.

use serde_json::json;

use super::support::{Postgres, Site, assert_mentions, eventually, file};

#[test]
fn a_push_is_applied_drift_is_undone_a_removal_waits_and_a_restart_loses_nothing() {
    let site = Site::without_sandbox();
    site.configure(&[("app", "new = true\ninterval = '500ms'")]);
    let daemon = site.serve();
    let kept = file("motd", "hello")
        + r#"resource "random_pet" "name" {
               provisioner "local-exec" { command = "echo created >> $SITE/creations" }
             }
             output "name" { value = random_pet.name.id }
          "#;
    let first = site.push(&[("app", &(kept.clone() + &file("extra", "more")))]);
    let stack = daemon.reaches("app", &first, "in_sync");
    assert_eq!((site.read("motd"), site.read("extra")), ("hello".into(), "more".into()));
    assert_eq!((&stack["applied_commit"], &stack["resources"]), (&json!(first), &json!(3)));
    let run = daemon.last_run("app");
    let commit = json!({ "id": first, "author": "Ada <ada@example.com>", "subject": "Change it" });
    assert_eq!(
        (&run["commit"], &run["summary"]),
        (
            &commit,
            &json!({ "add": 3, "change": 0, "destroy": 0, "forget": 0, "import": 0, "move": 0 })
        )
    );
    assert_eq!(run["operations"].as_array().unwrap().len(), 3);
    assert_eq!(daemon.drift_counts("app"), [0.0, 0.0]);

    site.write("motd", "edited by hand");
    eventually(|| daemon.drift_counts("app"), |counts| *counts == [1.0, 1.0]);
    assert_eq!(site.read("motd"), "hello");
    let [drift] = &daemon.items("/stacks/app/drift?all=true")[..] else { panic!("not one record") };
    assert_eq!(
        (&drift["address"], &drift["corrected_by"]),
        (&json!("local_file.motd"), &daemon.last_run("app")["id"])
    );
    assert!(drift["resolved_at"].is_string() && daemon.items("/stacks/app/drift").is_empty());

    let second = site.push(&[("app", &kept)]);
    assert_mentions(
        daemon.reaches("app", &second, "awaiting_approval")["reason"].clone(),
        "local_file.extra",
    );
    assert_eq!(
        (&daemon.check("app")["applied_commit"], site.read("extra")),
        (&json!(first), "more".into())
    );
    let waiting = daemon.last_run("app");
    let plan = format!("/runs/{}/plan", waiting["id"]);
    assert_mentions(
        daemon.call("GET", &format!("{plan}?format=text")).text,
        "local_file.extra will be destroyed",
    );
    assert_eq!(daemon.get(&plan)["resource_changes"][0]["change"]["actions"], json!(["delete"]));
    assert_eq!(daemon.answer(&waiting, "approve"), 202);
    daemon.reaches("app", &second, "in_sync");
    let approved = daemon.last_run("app");
    assert_eq!((&approved["id"], &approved["approved_by"]), (&waiting["id"], &json!("admin")));
    assert!(approved["approved_at"].is_string() && !site.path("extra").exists());

    let routes =
        ["/runs", "/stacks/app/resources", "/stacks/app/outputs", "/stacks/app/drift?all=true"];
    let before = routes.map(|route| daemon.items(route));
    assert!(
        daemon
            .history("app")
            .ends_with(&["commit applied", "drift applied", "commit applied"].map(String::from))
    );
    daemon.stop();
    let daemon = site.serve();
    assert_eq!(daemon.check("app")["status"], "in_sync");
    assert_eq!(routes.map(|route| daemon.items(route)), before);
    assert_eq!(
        (site.read("creations"), daemon.drift_counts("app")),
        ("created\n".into(), [1.0, 1.0])
    );
    assert_eq!(daemon.metric("aplomb_runs_total", &[("status", "applied")]), 3.0);
}

#[test]
fn a_role_that_was_altered_by_hand_is_put_back() {
    let (site, target) = (Site::new(), Postgres::start());
    let module = r#"
        terraform {
          required_providers {
            postgresql = { source = "cyrilgdn/postgresql" }
          }
        }
        variable "port" {}
        provider "postgresql" {
          host     = "127.0.0.1"
          port     = var.port
          username = "admin"
          sslmode  = "disable"
        }
        resource "postgresql_role" "app" {
          name             = "app"
          login            = true
          connection_limit = 5
        }"#;
    let commit = site.push(&[("db", module)]);
    site.configure(&[(
        "db",
        &format!("new = true\ninterval = '500ms'\nvars.port = {}", target.port),
    )]);
    let daemon = site.serve();
    daemon.reaches("db", &commit, "in_sync");
    let limit = || target.sql("SELECT rolconnlimit FROM pg_roles WHERE rolname = 'app'");
    assert_eq!(limit(), "5");

    target.sql("ALTER ROLE app CONNECTION LIMIT 99");
    eventually(|| daemon.drift_counts("db"), |counts| *counts == [1.0, 1.0]);
    assert_eq!(limit(), "5");
    let drift = &daemon.items("/stacks/db/drift?all=true")[0];
    assert_eq!(
        (&drift["address"], &drift["kind"]),
        (&json!("postgresql_role.app"), &json!("changed"))
    );
    assert_eq!(
        drift["attributes"],
        json!([{ "path": "connection_limit", "expected": 5, "actual": 99 }])
    );
    assert_eq!(daemon.history("db"), ["commit applied", "drift applied"]);

    // A server that cannot be reached is neither drift nor in sync.
    let mut target = target;
    target.stop();
    assert_eq!(daemon.reaches("db", &commit, "failed")["drifted"], 0);
}
