//! The state file under contention, signals and crashes.

use std::fs::File;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::Signal;

use super::workshop::{Running, Workshop, wait_until};
use crate::daemon::support::is_running;

/// An apply that has made `a`, and stays in the provisioner of `b` while the file `hold` exists.
fn held_apply() -> (Workshop, Running) {
    let shop = Workshop::new(
        r#"
        resource "terraform_data" "a" {
          provisioner "local-exec" { command = "echo a >> made" }
        }
        resource "terraform_data" "b" {
          depends_on = [terraform_data.a]
          provisioner "local-exec" { command = "touch hold; while [ -e hold ]; do sleep 0.05; done" }
        }
        resource "terraform_data" "c" { depends_on = [terraform_data.b] }
        "#,
    );
    let apply = shop.start("apply --auto-approve");
    wait_until(|| shop.path("hold").exists());
    (shop, apply)
}

#[test]
fn the_lock_excludes_aplomb_and_the_lock_that_opentofu_takes() {
    let (shop, apply) = held_apply();
    let open = || File::options().write(true).open(shop.path("terraform.tfstate")).unwrap();
    shop.run("plan").refuses(&["terraform.tfstate is locked"]);
    shop.run("apply --auto-approve").refuses(&["terraform.tfstate is locked"]);
    assert!(fcntl_lock(open(), FlockOperation::NonBlockingLockExclusive).is_err());
    shop.remove("hold");
    apply.end().prints(&["3 added"]);

    let theirs = open();
    fcntl_lock(&theirs, FlockOperation::NonBlockingLockExclusive).unwrap();
    shop.run("plan").refuses(&["terraform.tfstate is locked"]);
    drop(theirs);
    shop.run("plan").prints(&["No changes."]);
}

#[test]
fn a_signal_lets_the_running_operation_finish_and_saves_it() {
    for signal in [Signal::TERM, Signal::INT] {
        let (shop, apply) = held_apply();
        apply.signal(signal);
        apply.wait_for("stopping");
        shop.remove("hold");
        apply.end().refuses(&["error"]);
        assert_eq!(shop.saved(), ["a", "b"]);
        assert_eq!(shop.files(), ["made", "main.tf", "terraform.tfstate"]);
        shop.run("plan").prints(&["Plan: 1 to add, 0 to change, 0 to destroy."]);
    }
}

#[test]
fn what_a_killed_apply_made_is_recovered_from_the_journal() {
    let (shop, apply) = held_apply();
    apply.signal(Signal::KILL);
    assert_eq!(apply.end().status, None);
    shop.remove("hold");

    let journal = shop.read("terraform.tfstate.journal");
    shop.run("plan")
        .prints(&["terraform_data.b must be replaced", "2 to add, 0 to change, 1 to destroy"]);
    assert_eq!(shop.read("terraform.tfstate.journal"), journal);
    assert_eq!(shop.read("terraform.tfstate"), "");

    shop.write("terraform.tfstate", r#"{"version":4,"serial":1,"lineage":"other","resources":[]}"#);
    shop.run("plan").refuses(&["terraform.tfstate.journal", "has been changed since"]);
    shop.write("terraform.tfstate", "");

    shop.write("main.tf", &shop.read("main.tf").replace("touch hold", "true"));
    shop.run("apply --auto-approve").prints(&["2 added, 0 changed, 1 destroyed"]);
    assert_eq!(shop.saved(), ["a", "b", "c"]);
    assert_eq!(shop.read("made"), "a\n");
    assert_eq!(shop.files(), ["made", "main.tf", "terraform.tfstate"]);
}

/// The provisioner keeps the create from being repeated unasked.
const SLOW: &str = r#"resource "time_sleep" "slow" {
                        create_duration = "10m"
                        provisioner "local-exec" { command = "true" }
                      }"#;

fn stopped_in_a_create(signal: Signal) -> Workshop {
    let shop = Workshop::new(SLOW);
    let apply = shop.start("apply --auto-approve");
    wait_until(|| {
        let journal = shop.read("terraform.tfstate.journal");
        journal.contains("time_sleep.slow") && journal.ends_with('\n')
    });
    apply.signal(signal);
    assert_ne!(apply.end().status, Some(0));
    shop
}

#[test]
fn an_interrupted_create_is_repeated_only_when_a_person_says_so() {
    for (signal, flag) in
        [(Signal::KILL, "--retry time_sleep.slow"), (Signal::INT, "--retry-creates")]
    {
        let shop = stopped_in_a_create(signal);
        shop.write("main.tf", &SLOW.replace("10m", "1ms"));
        let held = "time_sleep.slow: its creation was interrupted";
        assert!(shop.run("plan").prints(&[]).stderr.contains(held));
        shop.run("apply --auto-approve").refuses(&[held, "--retry time_sleep.slow"]);
        shop.run("apply --auto-approve --target time_sleep.slow").refuses(&["resolved first"]);
        assert!(shop.saved().is_empty());
        shop.run(&format!("apply --auto-approve {flag}")).prints(&["1 added"]);
        assert_eq!(shop.run("apply --auto-approve").prints(&["No changes."]).stderr, "");
        assert!(!shop.path("terraform.tfstate.journal").exists());
    }
}

#[test]
fn a_hold_follows_a_move_and_what_is_adopted_unprovisioned_is_tainted() {
    let shop = stopped_in_a_create(Signal::KILL);
    let moved = "\nmoved {\n from = time_sleep.slow\n to = time_sleep.quick\n}";
    shop.write("main.tf", &(SLOW.replace("10m", "1ms").replace("slow", "quick") + moved));
    shop.run("apply --auto-approve").refuses(&["are held"]);
    assert!(shop.saved().is_empty());
    shop.run("apply --auto-approve --adopt time_sleep.slow=1ms,")
        .prints(&["1 added, 0 changed, 1 destroyed"]);
}

#[test]
fn a_provisioner_that_hangs_is_killed_with_what_it_started() {
    let shop = Workshop::new(
        r#"resource "terraform_data" "a" {
             provisioner "local-exec" { command = "sleep 600 & echo $! > pid; wait" }
           }"#,
    );
    shop.run("apply --auto-approve --operation-timeout 2s").refuses(&["did not end within 2s"]);
    let id = shop.read("pid").trim().parse().unwrap();
    wait_until(|| !is_running(id));
    shop.run("plan").prints(&["must be replaced"]);
}

#[test]
fn what_a_provider_has_started_dies_with_the_run() {
    let shop = Workshop::new(
        r#"data "external" "a" { program = ["sh", "-c", "echo $$ > pid; exec sleep 600"] }"#,
    );
    let plan = shop.start("plan");
    wait_until(|| shop.read("pid").ends_with('\n'));
    let id = shop.read("pid").trim().parse().unwrap();
    assert!(is_running(id));
    plan.signal(Signal::KILL);
    wait_until(|| !is_running(id));
    shop.run("plan --operation-timeout 2s").refuses(&["did not answer ReadDataSource within 2s"]);
}

#[test]
fn a_value_too_deep_to_read_back_is_never_stored() {
    let nested = |depth: usize| format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
    let output = |depth| format!("output \"o\" {{ value = {} }}", nested(depth));
    let object =
        |depth| format!("resource \"terraform_data\" \"a\" {{ input = {} }}", nested(depth));
    for (deepest, too_deep) in [(output(56), output(57)), (object(55), object(56))] {
        let shop = Workshop::new(&deepest);
        shop.run("apply --auto-approve").prints(&[]);
        shop.write("main.tf", &too_deep);
        shop.run("apply --auto-approve").refuses(&["more than 56 levels"]);
        shop.write("main.tf", &deepest);
        shop.run("plan").prints(&["No changes."]);
    }
}

#[test]
fn a_provisioner_dies_with_the_run_that_started_it() {
    let shop = Workshop::new(
        r#"resource "terraform_data" "a" {
             provisioner "local-exec" { command = "sleep 600 & echo $! > pid; wait" }
           }"#,
    );
    let apply = shop.start("apply --auto-approve");
    wait_until(|| shop.read("pid").ends_with('\n'));
    let id = shop.read("pid").trim().parse().unwrap();
    assert!(is_running(id));
    apply.signal(Signal::KILL);
    wait_until(|| !is_running(id));
}

#[test]
fn a_provisioner_does_not_show_the_copy_of_a_secret_input() {
    let shop = Workshop::new(
        r#"resource "terraform_data" "a" {
             input = sensitive("hunter2")
             provisioner "local-exec" { command = "echo ${self.output} | tee seen" }
           }"#,
    );
    let apply = shop.start("apply --auto-approve");
    apply.wait_for("1 added");
    assert!(!apply.said().concat().contains("hunter2"));
    assert_eq!(shop.read("seen"), "hunter2\n");
}
