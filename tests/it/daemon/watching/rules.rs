//! The cases beside a plain move: new stacks, broken backends, encryption and crashes.

use rustix::process::Signal;

use super::{Pipeline, pg_arguments, pg_backend};
use crate::daemon::support::{
    Postgres, Process, Site, assert_mentions, data, eventually, output_of,
};

const LOCAL: &str = "terraform {\n backend \"local\" { path = \"$SITE/out/app.tfstate\" }\n}\n";

#[test]
fn the_first_plan_on_an_empty_backend_waits_and_its_apply_moves_the_stack_in() {
    let (site, database) = (Site::new(), Postgres::start());
    let pipeline = Pipeline::new(&site, pg_backend(&database, "app"), &[]);
    let commit = pipeline.push(&pipeline.file("1"));
    let daemon = pipeline.serve("");
    assert_mentions(
        daemon.reaches("app", &commit, "awaiting_approval")["reason"].clone(),
        "app.states/default",
    );
    assert_mentions(pipeline.migrate(&daemon, &[]).1, "there is no state at");
    assert_eq!(daemon.answer(&daemon.last_run("app"), "approve"), 202);
    assert_eq!(daemon.reaches("app", &commit, "in_sync")["backend"]["mode"], "written_back");
    output_of(&mut pipeline.tofu(&["init"]));
    pipeline.assert_plans_nothing();
}

#[test]
fn a_watched_stack_follows_by_itself_and_nothing_lets_it_apply() {
    let site = Site::new();
    let pipeline = Pipeline::new(&site, LOCAL.into(), &[]);
    let first = pipeline.push(&pipeline.file("1"));
    pipeline.apply();
    let daemon = pipeline.serve("new = true\ninterval = '300ms'");
    daemon.reaches("app", &first, "in_sync");
    for (route, body) in
        [("reconcile", r#"{"destroy": true}"#), ("state/rm", r#"{"addresses": ["local_file.it"]}"#)]
    {
        assert_eq!(daemon.call_with("POST", &format!("/stacks/app/{route}"), body).status, 409);
    }
    output_of(&mut pipeline.tofu(&["destroy", "-auto-approve"]));
    assert_eq!(daemon.reaches("app", &first, "out_of_sync")["watched"], true);
    pipeline.apply();
    daemon.reaches("app", &first, "in_sync");
    assert_eq!(daemon.drift_counts("app"), [0.0, 0.0]);
    std::fs::remove_file(site.path("out/app.tfstate")).unwrap();
    assert_eq!(pipeline.check(&daemon), "blocked backend_lost");
    site.write("out/app.tfstate", "{");
    assert_eq!(pipeline.check(&daemon), "blocked backend_unreadable");
}

#[test]
fn backend_config_completes_a_backend_and_an_unknown_argument_is_refused_by_name() {
    let (site, database) = (Site::new(), Postgres::start());
    let pipeline = Pipeline::new(&site, pg_backend(&database, "app"), &[]);
    pipeline.push(&data("a", "1"));
    pipeline.apply();
    let partial = "terraform {\n backend \"pg\" {}\n}\n".to_owned() + &data("a", "1");
    site.write("clone/prod.tfbackend", &pg_arguments(&database, "app"));
    site.write("secret", pg_arguments(&database, "").split('"').nth(1).unwrap());
    let commit = site.push(&[("file", &partial), ("table", &partial), ("odd", &partial)]);
    site.configure(&[
        ("file", "backend_config = ['../prod.tfbackend']"),
        ("table", "backend_config = { conn_str = { file = 'secret' }, schema_name = 'app' }"),
        ("odd", "new = true\nbackend_config = { colour = 'red' }"),
    ]);
    let daemon = site.serve();
    for stack in ["file", "table"] {
        assert_eq!(daemon.reaches(stack, &commit, "in_sync")["watched"], true);
    }
    assert_mentions(
        daemon.reaches("odd", &commit, "blocked")["reason"].clone(),
        "the argument `colour`",
    );
    let [file, table] = ["file", "table"].map(|it| Pipeline::new(&site, String::new(), &[]).of(it));
    assert_eq!(file.migrate(&daemon, &[]).0, "moved");
    assert_mentions(table.migrate(&daemon, &[]).1, "the stack `file` has moved in");
}

#[test]
fn an_encrypted_state_is_watched_and_moves_in_only_without_write_back() {
    const ENCRYPTION: &str = r#"terraform {
  encryption {
    key_provider "pbkdf2" "it" { passphrase = var.phrase }
    method "aes_gcm" "it" { keys = key_provider.pbkdf2.it }
    state { method = method.aes_gcm.it }
  }
}
variable "phrase" { default = "correct horse battery staple" }
"#;
    let site = Site::new();
    let pipeline = Pipeline::new(&site, LOCAL.to_owned() + ENCRYPTION, &[]);
    pipeline.push(&data("a", "1"));
    pipeline.apply();
    let (daemon, encrypted) = (pipeline.serve(""), site.read("out/app.tfstate"));
    assert_eq!(pipeline.check(&daemon), "in_sync");
    let plan = daemon.get(&format!("/runs/{}/plan", daemon.last_run("app")["id"]));
    assert!(
        plan["variables"]["phrase"].is_object() && !plan.to_string().contains("horse"),
        "{plan}"
    );
    assert_mentions(pipeline.migrate(&daemon, &[]).1, "cannot write an encrypted state");
    daemon.stop();
    let daemon = pipeline.serve("write_back = false");
    assert_eq!(pipeline.migrate(&daemon, &[]).0, "moved");
    pipeline.push(&data("a", "2"));
    assert_eq!(
        (pipeline.check(&daemon), site.read("out/app.tfstate")),
        ("in_sync".into(), encrypted)
    );
    assert_mentions(pipeline.migrate(&daemon, &["--undo"]).1, "lacks what aplomb has stored");
}

#[test]
fn a_stack_that_has_its_state_here_writes_back_only_once_it_is_migrated() {
    let site = Site::new();
    let pipeline = Pipeline::new(&site, LOCAL.into(), &[]);
    pipeline.push(&data("a", "1"));
    pipeline.apply();
    let (daemon, old) = (pipeline.serve(""), site.read("out/app.tfstate"));
    assert_eq!(pipeline.check(&daemon), "in_sync");
    output_of(&mut daemon.client(&site, &["state", "push", "app", "out/app.tfstate"]));
    assert_eq!(pipeline.check(&daemon), "in_sync");
    pipeline.push(&data("a", "2"));
    assert_eq!(
        (pipeline.check(&daemon), site.read("out/app.tfstate")),
        ("in_sync".into(), old.clone())
    );

    site.write("out/app.tfstate", &old.replace("\"a\"", "\"other\""));
    assert_mentions(pipeline.migrate(&daemon, &[]).1, "no earlier version of this stack's");
    site.write("out/app.tfstate", &old);
    assert_eq!(pipeline.migrate(&daemon, &[]).0, "moved");
    assert_eq!(pipeline.check(&daemon), "in_sync");
    pipeline.assert_plans_nothing();

    site.push(&[("app", &(LOCAL.replace("app.tfstate", "new.tfstate") + &data("a", "2")))]);
    assert_eq!(pipeline.check(&daemon), "blocked backend_changed");
    assert_eq!(pipeline.migrate(&daemon, &[]).0, "moved");
    assert_eq!(pipeline.check(&daemon), "in_sync");
    assert_mentions(site.read("out/new.tfstate"), "terraform_data");
}

#[test]
fn a_write_back_that_fails_or_is_cut_short_is_made_up_for() {
    let (site, database) = (Site::new(), Postgres::start());
    let pipeline = Pipeline::new(&site, pg_backend(&database, "app"), &[]);
    pipeline.push(&data("a", "1"));
    pipeline.apply();
    let mut daemon = pipeline.serve("");
    assert_eq!(pipeline.migrate(&daemon, &[]).0, "moved");
    database.sql("ALTER TABLE app.states ADD CONSTRAINT full_disk CHECK (false) NOT VALID");
    pipeline.push(&data("a", "2"));
    assert_eq!(pipeline.check(&daemon), "blocked write_back_failed");
    database.sql("ALTER TABLE app.states DROP CONSTRAINT full_disk");
    assert_eq!(pipeline.check(&daemon), "in_sync");
    pipeline.assert_plans_nothing();

    let slow = r#"resource "terraform_data" "slow" {
      input = terraform_data.a.output
      provisioner "local-exec" { command = "test -e $SITE/out/began || { touch $SITE/out/began; sleep 600; }" }
    }"#;
    pipeline.push(&(data("a", "3") + slow));
    daemon.call("POST", "/stacks/app/reconcile");
    eventually(|| site.path("out/began").exists(), |it| *it);
    assert_mentions(
        Process::refusal(&mut pipeline.tofu(&["plan"])),
        "Error acquiring the state lock",
    );
    daemon.process.signal(Signal::KILL);
    daemon.process.wait();
    let daemon = site.serve();
    eventually(|| pipeline.check(&daemon), |it| it == "in_sync");
    pipeline.assert_plans_nothing();
}
