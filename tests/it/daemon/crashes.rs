//! Creates that a kill, a deadline or a cancellation interrupts, and how they are resolved.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value as Json, json};

use super::support::{
    Daemon, Postgres, Process, Site, assert_mentions, data, eventually, is_running, output_of,
};

const DATABASE: &str = r#"resource "postgresql_database" "shop" { name = "shop" }
"#;

fn role(name: &str) -> String {
    format!("resource \"postgresql_role\" \"{name}\" {{ name = \"{name}\" }}\n")
}

/// An open transaction, which keeps the provider waiting in a create.
struct Obstacle<'a> {
    target: &'a Postgres,
    session: Process,
}

impl<'a> Obstacle<'a> {
    fn new(target: &'a Postgres, statement: &str) -> Self {
        Self { target, session: target.hold(&format!("BEGIN; {statement}")) }
    }

    fn wait_until_hit(&self) {
        wait_for(self.target, "wait_event_type = 'Lock'", "1");
    }

    /// Returns once the statement that waited is over.
    fn remove(self) {
        self.target.release(self.session);
        wait_for(self.target, "state <> 'idle' AND query ILIKE 'create%'", "0");
    }
}

fn wait_for(target: &Postgres, condition: &str, sessions: &str) {
    let query = format!("SELECT count(*) FROM pg_stat_activity WHERE {condition}");
    eventually(|| target.sql(&query), |found| found == sessions);
}

fn resolve(daemon: &Daemon, stack: &str, body: Json) -> u16 {
    daemon.call_with("POST", &format!("/stacks/{stack}/resolve"), &body.to_string()).status
}

#[test]
fn after_a_kill_the_object_is_held_while_the_rest_goes_on_until_it_is_adopted() {
    let (site, target) = (Site::new(), Postgres::start());
    site.configure(&[("app", "apply = 'auto'")]);
    let module = target.provider() + DATABASE + &data("user", "postgresql_database.shop.id");
    site.push(&[("app", &module)]);
    let obstacle = Obstacle::new(&target, "LOCK pg_database IN SHARE MODE");
    let mut daemon = site.serve();
    obstacle.wait_until_hit();
    let address = "postgresql_database.shop";
    assert_eq!(resolve(&daemon, "app", json!({ "address": address, "retry": true })), 409);
    let children = daemon.process.descendants();
    assert!(children.iter().any(|(_, name)| name == "terraform-provi"));
    daemon.process.signal(Signal::KILL);
    daemon.process.wait();
    eventually(|| children.iter().find(|(id, _)| is_running(*id)), Option::is_none);
    obstacle.remove();
    assert_eq!(target.sql("SELECT count(*) FROM pg_database WHERE datname = 'shop'"), "1");

    // The new object differs in every plan of new inputs.
    let commit = site.push(&[("app", &(module + &data("other", "uuid()")))]);
    let daemon = site.serve();
    let stack = daemon.reaches("app", &commit, "blocked");
    assert_eq!((&stack["uncertain"], &stack["resources"]), (&json!([address]), &json!(1)));
    assert_eq!(daemon.metric("aplomb_open_intents", &[("stack", "app")]), 1.0);
    assert_eq!(stack["applied_commit"], Json::Null);
    assert_mentions(
        stack["reason"].clone(),
        "`aplomb resolve app postgresql_database.shop --id shop` (the id is a guess",
    );
    let history = daemon.history("app");
    assert_eq!(history[..2], ["commit interrupted", "commit applied"]);
    daemon.check("app");
    assert_eq!(daemon.history("app"), history);

    for (body, status) in [
        (json!({ "address": address }), 400),
        (json!({ "address": address, "id": "shop", "retry": true }), 400),
        (json!({ "address": "no address", "retry": true }), 400),
        (json!({ "address": "terraform_data.other", "retry": true }), 409),
        (json!({ "address": address, "id": "absent" }), 202),
    ] {
        assert_eq!(resolve(&daemon, "app", body), status);
    }
    let stack = eventually(
        || daemon.get("/stacks/app"),
        |stack| stack["reason"].to_string().contains("Adopting it failed"),
    );
    assert_eq!((&stack["status"], &stack["uncertain"]), (&json!("blocked"), &json!([address])));

    output_of(&mut daemon.client(&site, &["resolve", "app", address, "--id", "shop"]));
    let stack = daemon.reaches("app", &commit, "in_sync");
    assert_eq!((&stack["uncertain"], &stack["resources"]), (&json!([]), &json!(3)));
    assert_eq!(daemon.metric("aplomb_open_intents", &[("stack", "app")]), 0.0);
    assert_eq!(daemon.items("/audit?action=stack.resolve")[0]["detail"]["id"], "shop");
}

#[test]
fn the_wrong_id_is_refused_if_it_is_managed_and_else_renames_nothing_unasked() {
    let (site, target) = (Site::new(), Postgres::start());
    let database = |name: &str| DATABASE.replace("shop", name);
    site.configure(&[("app", "apply = 'auto'"), ("other", "apply = 'auto'")]);
    let own = target.provider() + &database("own");
    let first = site.push(&[("app", &own), ("other", &(target.provider() + &database("theirs")))]);
    let daemon = site.serve();
    for name in ["app", "other"] {
        daemon.reaches(name, &first, "in_sync");
    }
    target.sql("CREATE DATABASE unmanaged");
    let obstacle = Obstacle::new(&target, "LOCK pg_database IN SHARE MODE");
    let commit = site.push(&[("app", &(own.clone() + DATABASE))]);
    obstacle.wait_until_hit();
    drop(daemon);
    obstacle.remove();
    let daemon = site.serve();
    daemon.reaches("app", &commit, "blocked");

    let adopt =
        |id| daemon.client(&site, &["resolve", "app", "postgresql_database.shop", "--id", id]);
    for (id, manager) in [("own", "`app`"), ("theirs", "`other`")] {
        let refusal = format!("the stack {manager} already manages that object");
        assert_mentions(Process::refusal(&mut adopt(id)), &refusal);
    }
    target.sql("DROP DATABASE shop");
    output_of(&mut adopt("unmanaged"));
    let stack = daemon.reaches("app", &commit, "awaiting_approval");
    assert_mentions(stack["reason"].clone(), "changes what was just adopted");

    // The hold follows the object through a move that a refresh stores.
    let moved = "moved {\n from = postgresql_database.shop\n to = postgresql_database.store\n}\n";
    let commit = site.push(&[("app", &(own + &DATABASE.replacen("shop", "store", 1) + moved))]);
    daemon.reaches("app", &commit, "awaiting_approval");
    let refresh = daemon.call_with("POST", "/stacks/app/reconcile", r#"{"refresh_only": true}"#);
    let refresh = || daemon.get(&format!("/runs/{}", refresh.json()["run"]));
    daemon.answer(&eventually(refresh, |run| run["status"] == "awaiting_approval"), "approve");
    eventually(refresh, |run| run["status"] == "applied");
    assert_mentions(daemon.check("app")["reason"].clone(), "changes what was just adopted");
    let count =
        |name| target.sql(&format!("SELECT count(*) FROM pg_database WHERE datname = '{name}'"));
    assert_eq!(count("unmanaged"), "1");
    let waiting = daemon.items("/stacks/app/runs?status=awaiting_approval");
    assert_eq!(daemon.answer(&waiting[0], "approve"), 202);
    daemon.reaches("app", &commit, "in_sync");
    assert_eq!([count("unmanaged"), count("shop")], ["0", "1"]);
}

#[test]
fn a_provider_that_dies_or_hangs_in_a_create_leaves_it_to_be_resolved() {
    let (site, target) = (Site::new(), Postgres::start());
    site.configure(&[("app", "apply = 'auto'")]);
    let commit = site.push(&[("app", &(target.provider() + &role("first")))]);
    let obstacle = Obstacle::new(&target, "CREATE ROLE first");
    let daemon = site.serve();
    obstacle.wait_until_hit();
    for (id, name) in daemon.process.descendants() {
        if name == "terraform-provi" {
            kill_process(Pid::from_raw(id.cast_signed()).unwrap(), Signal::KILL).unwrap();
        }
    }
    let stack = daemon.reaches("app", &commit, "blocked");
    assert_eq!(stack["uncertain"], json!(["postgresql_role.first"]));
    obstacle.remove();
    output_of(&mut daemon.client(&site, &["resolve", "app", "postgresql_role.first", "--retry"]));
    assert_eq!(daemon.reaches("app", &commit, "in_sync")["resources"], 1);

    site.configure(&[("app", "apply = 'auto'\noperation_timeout = '3s'")]);
    daemon.stop();
    let kept = target.provider() + &role("first") + &data("a", "1") + &data("b", "1");
    let commit = site.push(&[("app", &(kept.clone() + &role("second")))]);
    let obstacle = Obstacle::new(&target, "CREATE ROLE second");
    let daemon = site.serve();
    assert_eq!(daemon.reaches("app", &commit, "blocked")["uncertain"][0], "postgresql_role.second");
    assert_mentions(
        daemon.items("/stacks/app/runs?status=failed")[0]["reason"].clone(),
        "did not answer ApplyResourceChange within 3s",
    );
    obstacle.remove();

    // It turns out to exist, and its block is gone: once adopted, it is to be deleted.
    target.sql("CREATE ROLE second");
    let commit = site.push(&[("app", &kept)]);
    assert_eq!(daemon.check("app")["status"], "blocked");
    let answer = json!({ "address": "postgresql_role.second", "id": "second" });
    assert_eq!(resolve(&daemon, "app", answer), 202);
    daemon.reaches("app", &commit, "awaiting_approval");
    assert_eq!(daemon.answer(&daemon.last_run("app"), "approve"), 202);
    daemon.reaches("app", &commit, "in_sync");
    assert_eq!(target.sql("SELECT rolname FROM pg_roles WHERE rolname ~ 'first|second'"), "first");
}

#[test]
fn a_cancelled_run_stops_its_provider_and_is_not_applied_again_unasked() {
    let site = Site::new();
    site.configure(&[("app", "apply = 'auto'")]);
    let slow = r#"resource "time_sleep" "slow" {
                    create_duration = "10m"
                    depends_on      = [terraform_data.first]
                  }"#;
    let commit = site.push(&[("app", &(data("first", "1") + slow))]);
    let daemon = site.serve();
    eventually(|| daemon.get("/stacks/app"), |stack| stack["resources"] == 1);
    let run = daemon.last_run("app");
    output_of(&mut daemon.client(&site, &["cancel", &run["id"].to_string()]));

    let stack = daemon.reaches("app", &commit, "awaiting_approval");
    assert_mentions(stack["reason"].clone(), "run 1 was cancelled");
    assert_eq!(daemon.check("app")["resources"], 1);
    assert_eq!(daemon.history("app"), ["commit cancelled", "commit awaiting_approval"]);
    assert_eq!(daemon.answer(&run, "cancel"), 409);
    assert_eq!(daemon.items("/audit?action=run.cancel")[0]["detail"]["run"], 1);

    let run = daemon.last_run("app");
    daemon.answer(&run, "approve");
    daemon.reaches("app", &commit, "applying");
    assert_eq!(daemon.answer(&run, "cancel"), 202);
    let commit = site.push(&[("app", &(data("first", "1") + &slow.replace("10m", "1ms")))]);
    daemon.call("POST", "/stacks/app/reconcile");
    assert_eq!(daemon.reaches("app", &commit, "in_sync")["uncertain"], json!([]));
}

#[test]
fn a_cancelled_plan_waits_although_a_commit_elsewhere_came_meanwhile() {
    let site = Site::new();
    site.configure(&[("app", "apply = 'auto'\nwritable_paths = ['out']")]);
    let [began, go] = ["out/began", "out/go"].map(|name| site.path(name));
    let script = format!("touch {began:?}; until [ -e {go:?} ]; do sleep 0.1; done; echo {{}}");
    let slow = format!(r#"data "external" "slow" {{ program = ["sh", "-c", {script:?}] }}"#);
    site.push(&[("app", &(data("a", "1") + &slow))]);
    let daemon = site.serve();
    eventually(|| began.exists(), |exists| *exists);
    let commit = site.push(&[("other", "")]);
    daemon.call("POST", "/stacks/app/reconcile");
    assert_eq!(daemon.answer(&daemon.last_run("app"), "cancel"), 202);
    eventually(|| daemon.get("/stacks/app"), |stack| stack["commit"] == commit);
    site.write("out/go", "");
    let stack = daemon.reaches("app", &commit, "awaiting_approval");
    assert_mentions(stack["reason"].clone(), "run 1 was cancelled");
}

#[test]
fn an_apply_on_a_state_file_holds_a_replacement_and_keeps_its_old_object() {
    let (site, target) = (Site::new(), Postgres::start());
    let write = |name: &str, more: &str| {
        let database = format!(
            r#"resource "postgresql_database" "shop" {{
                 name = "{name}"
                 lifecycle {{ create_before_destroy = true }}
               }}
            "#
        );
        site.write("main.tf", &(target.provider() + &database + more));
    };
    let apply = |more: &[&str]| site.aplomb(&[&["apply", "--auto-approve"], more].concat());
    let databases =
        || target.sql("SELECT datname FROM pg_database WHERE datname ~ 'old|new' ORDER BY 1");
    write("old", "");
    output_of(&mut apply(&[]));

    write("new", "");
    let obstacle = Obstacle::new(&target, "LOCK pg_database IN SHARE MODE");
    let killed = Process::start(&mut apply(&["--replace", "postgresql_database.shop"]));
    obstacle.wait_until_hit();
    drop(killed);
    obstacle.remove();

    write("new", &data("other", "1"));
    for (flags, expected) in [
        (&[][..], "`--adopt postgresql_database.shop=new`"),
        (&["--destroy", "--exclude", "terraform_data.other"], "are held"),
        (&["--adopt", "postgresql_database.shop=old"], "the object which was to be replaced"),
        (&["--retry", "terraform_data.other"], "no create of terraform_data.other"),
    ] {
        assert_mentions(Process::refusal(&mut apply(flags)), expected);
    }
    assert_eq!(databases(), "new\nold");
    assert_mentions(site.read("terraform.tfstate"), "terraform_data");
    output_of(&mut apply(&["--adopt", "postgresql_database.shop=new"]));
    assert_eq!(databases(), "new");
    assert!(!site.path("terraform.tfstate.journal").exists());
}

#[test]
fn a_retried_create_stays_uncertain_until_an_object_is_stored() {
    let (site, target) = (Site::new(), Postgres::start());
    site.configure(&[("app", "apply = 'auto'\nretry_creates = true")]);
    let commit = site.push(&[("app", &(target.provider() + DATABASE))]);
    let obstacle = Obstacle::new(&target, "LOCK pg_database IN SHARE MODE");
    let mut daemon = site.serve();
    obstacle.wait_until_hit();
    daemon.process.signal(Signal::KILL);
    daemon.process.wait();
    obstacle.remove();

    let (daemon, uncertain) = (site.serve(), json!(["postgresql_database.shop"]));
    let stack = daemon.reaches("app", &commit, "failed");
    assert_mentions(stack["reason"].clone(), "already exists");
    assert_eq!(stack["uncertain"], uncertain);

    let without = site.push(&[("app", &target.provider())]);
    assert_eq!(daemon.reaches("app", &without, "blocked")["uncertain"], uncertain);

    target.sql("DROP DATABASE shop");
    let again = site.push(&[("app", &(target.provider() + DATABASE))]);
    let stack = daemon.reaches("app", &again, "in_sync");
    assert_eq!((&stack["uncertain"], &stack["resources"]), (&json!([]), &json!(1)));
}
