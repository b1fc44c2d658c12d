//! Daemons that share a database, and what happens when one of them, or the database, is away.

use rustix::process::Signal;

use super::support::{Cluster, Daemon, Postgres, Process, Site, assert_mentions, data, eventually};

const ROLES: &str = "resource \"postgresql_role\" \"first\" {\n  name = \"first\"\n}\n\
    resource \"postgresql_role\" \"second\" {\n  name = \"after_${postgresql_role.first.id}\"\n}\n";

fn reported(daemon: &Daemon) -> Vec<String> {
    let text = daemon.send("GET", "/metrics", None, "").text;
    let lines =
        text.lines().filter_map(|line| line.strip_prefix("aplomb_managed_resources{stack=\""));
    lines.map(|rest| rest.split('"').next().unwrap().into()).collect()
}

/// Starts a daemon, and gives it once it is in the middle of creating the first role.
fn in_a_create(cluster: &Cluster, target: &Postgres) -> (Daemon, Process, String) {
    let gate = target.hold("LOCK pg_authid IN SHARE MODE");
    let commit = cluster.site.push(&[("app", &(target.provider() + ROLES))]);
    let [daemon] = cluster.serve(["a"]);
    eventually(
        || target.sql("SELECT count(*) FROM pg_locks WHERE NOT granted"),
        |count| count == "1",
    );
    (daemon, gate, commit)
}

fn roles(target: &Postgres) -> String {
    target.sql(
        "SELECT string_agg(rolname, ' ' ORDER BY oid) FROM pg_roles WHERE rolname LIKE '%first'",
    )
}

#[test]
fn work_spreads_each_stack_is_counted_once_and_a_dead_replicas_stacks_are_taken_over() {
    let names = ["a", "b", "c", "d"];
    let cluster = Cluster::new(&names.map(|name| (name, "new = true\ninterval = '500ms'")));
    let text = data("a", "1");
    let first = cluster.site.push(&names.map(|name| (name, text.as_str())));
    let [one, two] = cluster.serve(["one", "two"]);
    for name in names {
        two.reaches(name, &first, "in_sync");
    }
    let shared = |daemons: [&Daemon; 2]| {
        let shares =
            eventually(|| daemons.map(reported), |shares| shares.iter().all(|it| it.len() == 2));
        let mut all = shares.concat();
        all.sort();
        all == names
    };
    eventually(|| shared([&one, &two]), |each_once| *each_once);

    drop(one);
    let text = data("a", "2");
    let second = cluster.site.push(&names.map(|name| (name, text.as_str())));
    for name in names {
        two.reaches(name, &second, "in_sync");
    }
    assert_eq!(reported(&two), names);
    let [three] = cluster.serve(["three"]);
    eventually(|| shared([&two, &three]), |each_once| *each_once);

    cluster.database.sql(
        "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
         VALUES (9999, 'from the future', true, '', 0)",
    );
    assert_mentions(Process::refusal(&mut cluster.command("four")), "a newer aplomb has migrated");
}

#[test]
fn a_new_holder_acts_on_no_commit_that_it_fetched_before_the_recorded_one() {
    let cluster = Cluster::polling("1h", &[("app", "apply = 'auto'")]);
    let (site, two) = (&cluster.site, data("a", "1") + &data("b", "1"));
    let join = |name| {
        let [mut daemon] = cluster.serve([name]);
        daemon.process.wait_for_text("fetched");
        daemon
    };
    let take_over = |old: Daemon, new: &Daemon| {
        old.stop();
        eventually(|| new.process.stderr(), |log| log.contains("the status has changed"));
        new.get("/stacks/app")
    };
    let first = site.push(&[("app", &two)]);
    let one = join("one");
    one.reaches("app", &first, "in_sync");
    // Only a holder fetches when it is asked to, so the next replica stays at the first commit.
    let next = join("two");
    let second = site.push(&[("app", &(two + &data("c", "1")))]);
    one.check("app");
    let stack = take_over(one, &next);
    assert_eq!((&stack["applied_commit"], &stack["resources"]), (&second.into(), &3.into()));
    assert_eq!(next.history("app"), ["commit applied"; 2]);

    // After a force push back, the stale commit is the one that descends from the recorded one.
    let last = join("three");
    site.git(&["push", "--force", "../origin.git", &format!("{first}:main")]);
    assert_eq!(next.check("app")["resources"], 2);
    let stack = take_over(next, &last);
    assert_eq!((&stack["applied_commit"], &stack["resources"]), (&first.into(), &2.into()));
    assert_eq!(last.history("app"), ["commit applied"; 3]);
}

#[test]
fn a_frozen_replica_starts_nothing_more_and_its_result_is_kept() {
    let (cluster, target) = (Cluster::new(&[("app", "apply = 'auto'")]), Postgres::start());
    let (frozen, gate, commit) = in_a_create(&cluster, &target);
    frozen.process.signal(Signal::STOP);
    target.release(gate);
    let [other] = cluster.serve(["b"]);
    let stack = other.reaches("app", &commit, "blocked");
    assert_mentions(stack["reason"].clone(), "may still be working on postgresql_role.first");
    assert_eq!(
        (&stack["resources"], other.history("app")),
        (&0.into(), vec!["commit interrupted".into()])
    );

    frozen.process.signal(Signal::CONT);
    assert_eq!(other.reaches("app", &commit, "in_sync")["resources"], 2);
    assert_eq!(roles(&target), "first after_first");
    assert_eq!(other.last_run("app")["summary"]["add"], 1);
    assert!(!frozen.process.stderr().contains("postgresql_role.second"));
    assert_eq!(cluster.count("intents") + cluster.count("late_results"), 0);
}

#[test]
fn a_result_is_held_through_an_outage_of_the_database() {
    let (mut cluster, target) = (Cluster::new(&[("app", "apply = 'auto'")]), Postgres::start());
    let (mut daemon, gate, commit) = in_a_create(&cluster, &target);
    cluster.database.crash();
    target.release(gate);
    daemon.process.wait_for_text("could not be renewed in time");
    assert_eq!(daemon.send("GET", "/readyz", None, "").status, 503);
    assert_eq!(eventually(|| roles(&target), |roles| !roles.is_empty()), "first");

    cluster.database.resume();
    eventually(|| daemon.send("GET", "/readyz", None, "").status, |status| *status == 200);
    assert_eq!(daemon.reaches("app", &commit, "in_sync")["resources"], 2);
    assert_eq!((roles(&target), cluster.count("intents")), ("first after_first".into(), 0));
}

#[test]
fn an_object_whose_provisioner_ends_in_an_outage_does_not_stay_tainted() {
    let mut cluster = Cluster::new(&[("app", "apply = 'auto'\nwritable_paths = ['out']")]);
    let module = r#"resource "terraform_data" "a" {
        provisioner "local-exec" { command = "echo x >> $SITE/out/ran; until [ -e $SITE/out/go ]; do sleep 0.1; done" }
    }"#;
    let commit = cluster.site.push(&[("app", module)]);
    let [mut daemon] = cluster.serve(["a"]);
    eventually(|| cluster.site.read("out/ran"), |ran| !ran.is_empty());
    cluster.database.crash();
    cluster.site.write("out/go", "");
    daemon.process.wait_for_text("held until the database is back");
    cluster.database.resume();
    eventually(|| daemon.send("GET", "/readyz", None, "").status, |status| *status == 200);
    daemon.reaches("app", &commit, "in_sync");
    assert_eq!(cluster.site.read("out/ran"), "x\n");
}

#[test]
fn a_run_is_cancelled_through_another_replica() {
    let cluster = Cluster::new(&[("app", "apply = 'auto'")]);
    let module = r#"resource "time_sleep" "a" { create_duration = "10m" }"#;
    cluster.site.push(&[("app", module)]);
    let [_holder] = cluster.serve(["a"]);
    eventually(|| cluster.count("intents"), |count| *count == 1);
    let [other] = cluster.serve(["b"]);
    assert_eq!(other.answer(&other.last_run("app"), "cancel"), 202);
    eventually(|| other.history("app"), |runs| runs[0] == "commit cancelled");
}

#[test]
fn stacks_that_hang_take_no_turn_from_another() {
    let site = Site::new();
    let turns = 4 * std::thread::available_parallelism().unwrap().get();
    let names: Vec<_> = (0..turns).map(|number| format!("hangs{number}")).collect();
    let stacks = || names.iter().map(String::as_str);
    site.configure(&Vec::from_iter(stacks().chain(["app"]).map(|name| (name, "new = true"))));
    let hangs = "resource \"terraform_data\" \"a\" {\n  provisioner \"local-exec\" { command = \"sleep 600\" }\n}\n";
    site.write("clone/app/main.tf", "");
    let first = site.push(&Vec::from_iter(stacks().map(|name| (name, hangs))));
    let daemon = site.serve();
    for name in stacks() {
        daemon.reaches(name, &first, "applying");
    }
    daemon.reaches("app", &site.push(&[("app", &data("a", "1"))]), "in_sync");
}
