//! The commands of `docs/guides/restore.md`, and `retention`.

use std::fs;

use super::support::{Daemon, Postgres, Site, assert_mentions, data, eventually, output_of};
use crate::manual::guide::blocks;

#[test]
fn the_documented_backups_restore_and_old_history_is_pruned() {
    let [dump, restore, dump_private, pack, unpack] = &blocks("restore", "sh");
    let (site, postgres) = (Site::new(), Postgres::start());
    let url = |database: &str| postgres.url().replace("/postgres?", &format!("/{database}?"));
    let run = |script: &str, database: &str| {
        let path = format!("{}:{}", postgres.programs.display(), std::env::var("PATH").unwrap());
        let mut shell = site.command("sh");
        shell.args(["-ec", script]).env("DATA_DIR", site.path("data"));
        output_of(shell.envs([("PATH", path), ("APLOMB_DATABASE_URL", url(database))]));
    };
    let serve_on = |database: &str| {
        let mut command = site.aplomb(&["serve", "--data-dir", database]);
        command.env("APLOMB_ENCRYPTION_KEY", site.read("aplomb.key").trim());
        site.start(command.env("APLOMB_DATABASE_URL", url(database)))
    };
    let state = |daemon: &Daemon| daemon.get("/stacks/app/state");

    let first = site.push(&[("app", &data("a", "1"))]);
    site.configure(&[("app", "apply = 'auto'")]);
    let daemon = site.serve();
    daemon.reaches("app", &first, "in_sync");
    let first_serial = state(&daemon)["serial"].clone();
    daemon.reaches("app", &site.push(&[("app", &data("a", "2"))]), "in_sync");
    let saved = state(&daemon);
    run(dump_private, "postgres");
    daemon.stop();
    run(pack, "postgres");

    // What is new in Git may have been applied after the backup, so it must only be shown.
    let later = site.push(&[("app", &(data("a", "2") + &data("b", "1")))]);
    site.configure(&[("app", "apply = 'never'")]);
    let is_restored = |daemon: &Daemon| {
        let look = || daemon.get("/stacks/app");
        eventually(look, |stack| stack["commit"] == later && stack["status"] != "pending");
        eventually(|| daemon.last_run("app"), |run| run["summary"]["add"] == 1);
        assert_eq!(state(daemon), saved);
    };
    fs::remove_dir_all(site.path("data")).unwrap();
    run(unpack, "postgres");
    let daemon = site.serve();
    is_restored(&daemon);
    daemon.stop();

    // This dump holds the lease of a daemon that is gone.
    run(restore, "postgres");
    let daemon = serve_on("postgres");
    is_restored(&daemon);
    let applies = |daemon: &Daemon| daemon.metric("aplomb_runs_total", &[("status", "applied")]);
    let first_run = daemon.items("/stacks/app/runs").pop().unwrap()["id"].clone();
    daemon.stop();

    postgres.sql(
        "UPDATE runs SET finished_at = finished_at - interval '3y';
         UPDATE state_history SET written_at = written_at - interval '3y'",
    );
    run(dump, "postgres");
    postgres.sql("CREATE DATABASE second");
    run(restore, "second");
    let daemon = serve_on("second");
    is_restored(&daemon);
    let old_version = format!("/stacks/app/state?serial={first_serial}");
    daemon.get(&old_version);
    daemon.stop();

    site.add_settings("retention = '2y'");
    let mut daemon = serve_on("second");
    daemon.process.wait_for_text("pruned the history");
    assert_eq!(daemon.call("GET", &format!("/runs/{first_run}")).status, 404);
    let refusal = daemon.call("GET", &old_version);
    assert_eq!(refusal.status, 410);
    assert_mentions(refusal.text, "has been pruned by `retention`");
    assert_eq!((state(&daemon), applies(&daemon)), (saved, 2.0));
}
