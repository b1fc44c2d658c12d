//! The state file under contention, signals and crashes.

use std::fs::File;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::Signal;

use super::workshop::{Running, Workshop, wait_until};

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

fn killed_in_a_create() -> Workshop {
    let shop = Workshop::new(r#"resource "time_sleep" "slow" { create_duration = "10m" }"#);
    let apply = shop.start("apply --auto-approve");
    wait_until(|| {
        let journal = shop.read("terraform.tfstate.journal");
        journal.contains("time_sleep.slow") && journal.ends_with('\n')
    });
    drop(apply);
    shop
}

#[test]
fn an_interrupted_create_that_is_no_longer_wanted_can_be_dismissed() {
    let shop = killed_in_a_create();
    shop.write("main.tf", "locals {}");
    shop.answer("apply --refresh-only", "yes").prints(&[]);
    shop.run("apply --auto-approve").refuses(&["time_sleep.slow"]);
    shop.answer("apply", "yes").prints(&["No changes."]);
    assert_eq!(shop.run("apply --auto-approve").prints(&[]).stderr, "");
}

#[test]
fn an_interrupted_create_is_repeated_only_when_a_person_says_so() {
    let shop = killed_in_a_create();
    shop.write("main.tf", &shop.read("main.tf").replace("10m", "1ms"));

    let warning = "warning: time_sleep.slow: an earlier apply ended";
    assert!(shop.run("plan").prints(&["1 to add"]).stderr.contains(warning));
    for _ in 0..2 {
        shop.run("apply --auto-approve").refuses(&[warning, "--auto-approve is refused"]);
    }
    assert!(shop.saved().is_empty());
    shop.answer("apply", "yes").prints(&["1 added"]);
    assert_eq!(shop.run("apply --auto-approve").prints(&["No changes."]).stderr, "");
    assert!(!shop.path("terraform.tfstate.journal").exists());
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
    let status = format!("/proc/{}/status", shop.read("pid").trim());
    let is_running = || std::fs::read_to_string(&status).is_ok_and(|text| !text.contains("zombie"));
    assert!(is_running());
    apply.signal(Signal::KILL);
    wait_until(|| !is_running());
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
