//! Starting, stopping, being killed, and the log.

use rustix::process::Signal;
use serde_json::{Value as Json, json};

use super::support::{
    Process, Site, assert_mentions, data, eventually, file, is_running, output_of,
};

#[test]
fn sigterm_lets_the_running_operation_finish_saves_it_and_leaves_no_child() {
    let site = Site::new();
    let slow = r#"
        resource "local_file" "slow" {
          filename = "$SITE/out/slow"
          content  = "slow"
          provisioner "local-exec" {
            command = "echo began >> $SITE/out/creations; until test -e $SITE/out/go; do sleep 0.05; done"
          }
        }
    "#;
    let commit = site.push(&[(
        "app",
        &(slow.to_owned() + &file("later", "${local_file.slow.id}").replace("$SITE", "$SITE/out")),
    )]);
    let arguments = "serve --repo origin.git --branch main --path app --apply auto --writable-path out \
                     --listen 127.0.0.1:0 --data-dir data --log-format json";
    let serve = || site.start(&mut site.aplomb(&arguments.split(' ').collect::<Vec<_>>()));
    let mut daemon = serve();
    eventually(|| site.read("out/creations"), |text| !text.is_empty());
    assert_eq!(daemon.reaches("app", &commit, "applying")["uncertain"], json!([]));
    let children = daemon.process.descendants();
    for name in ["postgres", "terraform-provi", "sh"] {
        assert!(children.iter().any(|(_, child)| child == name), "no {name} in {children:?}");
    }

    daemon.process.signal(Signal::TERM);
    daemon.process.wait_for_text("stopping");
    site.write("out/go", "");
    assert_eq!(daemon.process.wait(), Some(0));
    assert_eq!(children.iter().find(|(id, _)| is_running(*id)), None);
    assert!(!site.path("out/later").exists());
    let log = daemon.process.stderr();
    let lines: Vec<Json> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let done = lines.iter().find(|line| line["message"] == "done").unwrap();
    assert_eq!(
        (&done["address"], &done["span"]["stack"], &done["span"]["run"]),
        (&json!("local_file.slow"), &json!("app"), &json!(1))
    );

    let daemon = serve();
    assert_eq!(daemon.reaches("app", &commit, "in_sync")["resources"], 2);
    assert_eq!(daemon.history("app"), ["commit interrupted", "commit applied"]);
    assert_eq!(site.read("out/creations"), "began\n");
}

#[test]
fn an_interrupted_create_that_makes_nothing_remote_is_repeated() {
    let site = Site::without_sandbox();
    site.configure(&[("app", "apply = 'auto'")]);
    // Writing to a pipe that nobody reads holds the provider in its create.
    output_of(site.command("mkfifo").arg("stuck"));
    let commit =
        site.push(&[("app", &(data("first", "1") + &file("stuck", "${terraform_data.first.id}")))]);
    let mut daemon = site.serve();
    let socket = site.path("data/postgres/cluster");
    let mut psql = site.command("psql");
    psql.env("PGPASSWORD", site.read("data/database-password").trim());
    psql.arg("-h").arg(socket).args([
        "-U",
        "aplomb",
        "-XAtc",
        "SELECT address FROM intents",
        "postgres",
    ]);
    eventually(|| output_of(&mut psql), |open| open == "local_file.stuck");
    daemon.process.signal(Signal::KILL);
    daemon.process.wait();

    std::fs::remove_file(site.path("stuck")).unwrap();
    let daemon = site.serve();
    assert_eq!(daemon.reaches("app", &commit, "in_sync")["uncertain"], json!([]));
    assert_eq!(daemon.history("app"), ["commit interrupted", "commit applied"]);
}

#[test]
fn a_stack_that_leaves_the_settings_keeps_its_state() {
    let site = Site::new();
    site.configure(&[("app", "new = true")]);
    let commit = site.push(&[("app", &data("a", "1"))]);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "in_sync");
    assert_mentions(Process::refusal(&mut site.aplomb(&["serve"])), "another aplomb daemon");
    daemon.stop();

    site.configure(&[]);
    let daemon = site.serve();
    assert_eq!(daemon.reaches("app", &commit, "blocked")["resources"], 1);
    assert_eq!(daemon.call("POST", "/stacks/app/reconcile").status, 409);
}
