//! Stacks that read each other's backends, while they move in one by one.

use serde_json::json;

use super::{Pipeline, pg_arguments, pg_backend};
use crate::daemon::support::{
    Daemon, Postgres, Site, assert_mentions, data, eventually, output_of,
};

fn network(value: &str) -> String {
    data("it", value) + "output \"id\" { value = terraform_data.it.output }\n"
}

/// `app` writes the output of `network` to its file.
fn applied<'a>(
    site: &'a Site,
    database: &Postgres,
    of_network: &str,
) -> (Pipeline<'a>, Pipeline<'a>, String, Daemon) {
    let [network, app] = ["network", "app"]
        .map(|name| Pipeline::new(site, pg_backend(database, name), &[]).of(name));
    let arguments = pg_arguments(database, "network");
    let reader = format!(
        "data \"terraform_remote_state\" \"network\" {{\n backend = \"pg\"\n config = {{\n{arguments}\n}}\n}}\n"
    ) + &app.file("data.terraform_remote_state.network.outputs.id");
    network.push(&self::network("1"));
    network.apply();
    app.push(&reader);
    app.apply();
    site.configure(&[
        ("network", &network.settings(of_network).replace("'auto'", "'manual'")),
        ("app", &app.settings("")),
    ]);
    (network, app, reader, site.serve())
}

fn approve(daemon: &Daemon, commit: &str) {
    daemon.call("POST", "/stacks/network/reconcile");
    daemon.reaches("network", commit, "awaiting_approval");
    assert_eq!(daemon.answer(&daemon.last_run("network"), "approve"), 202);
    daemon.reaches("network", commit, "in_sync");
}

#[test]
fn a_reader_that_has_moved_in_first_follows_and_waits_for_its_producer() {
    let (site, database) = (Site::new(), Postgres::start());
    let (network, app, reader, daemon) = applied(&site, &database, "");
    assert_eq!(app.migrate(&daemon, &[]).0, "moved");
    assert_eq!(daemon.get("/stacks/app")["reads"], json!(["network"]));
    network.push(&self::network("2"));
    network.apply();
    assert_eq!(network.check(&daemon), "in_sync");
    eventually(|| app.content(), |it| it == "2");

    assert_eq!(network.migrate(&daemon, &[]).0, "moved");
    network.push(&self::network("3"));
    let commit = app.push(&(reader + &data("more", "1")));
    assert_eq!(app.check(&daemon), "blocked waits_for_stack");
    approve(&daemon, &commit);
    daemon.reaches("app", &commit, "in_sync");
    assert_eq!(app.content(), "3");
    assert_mentions(
        output_of(&mut site.aplomb(&["plan", "laptop/app", "--state", "none.tfstate"])),
        "\"3\"",
    );
}

#[test]
fn a_copy_that_is_no_longer_written_is_never_read() {
    for by_push in [false, true] {
        let (site, database) = (Site::new(), Postgres::start());
        let (network, app, _, daemon) = applied(&site, &database, "write_back = false");
        assert_eq!(app.migrate(&daemon, &[]).0, "moved");
        if by_push {
            site.write("state.json", &output_of(&mut network.tofu(&["state", "pull"])));
            output_of(&mut daemon.client(&site, &["state", "push", "network", "state.json"]));
        } else {
            assert_eq!(network.migrate(&daemon, &[]).0, "moved");
        }
        approve(&daemon, &network.push(&self::network("2")));
        eventually(|| app.content(), |it| it == "2");
    }
}

#[test]
fn a_backend_that_moves_takes_no_other_stacks_place_and_its_readers_follow() {
    let (site, database) = (Site::new(), Postgres::start());
    let (network, app, _, daemon) = applied(&site, &database, "");
    assert_eq!(app.check(&daemon), "in_sync");
    assert_eq!(network.migrate(&daemon, &[]).0, "moved");
    let at = |schema| Pipeline::new(&site, pg_backend(&database, schema), &[]).of("network");
    at("app").push(&self::network("1"));
    assert_eq!(network.check(&daemon), "blocked backend_changed");
    assert_mentions(network.migrate(&daemon, &["--overwrite"]).1, "is that of the stack `app`");

    at("elsewhere").push(&self::network("1"));
    assert_eq!(network.check(&daemon), "blocked backend_changed");
    assert_eq!(network.migrate(&daemon, &[]).0, "moved");
    assert_eq!(network.check(&daemon), "in_sync");
    assert_eq!(app.migrate(&daemon, &[]).0, "moved");
    approve(&daemon, &at("elsewhere").push(&self::network("2")));
    assert_eq!((app.check(&daemon), app.content()), ("in_sync".into(), "2".into()));
}
