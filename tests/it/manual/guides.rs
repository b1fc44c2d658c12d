//! The guides that need no cloud. `daemon/backup.rs` and `daemon/backends/` run the others.

use super::guide::{blocks, client_shell, shell};
use crate::daemon::support::{Postgres, Site, assert_mentions, data, eventually, output_of};

/// A site whose clone is set up as a person's is.
fn cloned() -> Site {
    let site = Site::new();
    site.write(".gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n");
    site.write("clone/.gitignore", ".terraform*\n*.tfstate*\naplomb*\n");
    site.git(&["remote", "add", "origin", site.path("origin.git").to_str().unwrap()]);
    site.push(&[]);
    site.git(&["push", "--set-upstream", "origin", "main"]);
    site
}

fn role(database: &Postgres, limit: u32) -> String {
    format!(
        "{}resource \"postgresql_role\" \"app\" {{\n  name = \"app\"\n  connection_limit = {limit} # per replica\n}}\n",
        database.provider()
    )
}

fn limit(database: &Postgres) -> String {
    database.sql("SELECT rolconnlimit FROM pg_roles WHERE rolname = 'app'")
}

#[test]
fn a_repository_is_watched_migrated_fixed_in_an_emergency_and_handed_back() {
    let [scan, serve, look] = blocks("watch", "sh");
    let [migrate, undo, _, _] = blocks("migrate", "sh");
    let [pause, apply, take, _] = blocks("emergency", "sh");
    let (site, database) = (cloned(), Postgres::start());
    let backend =
        format!("terraform {{\n backend \"pg\" {{ conn_str = {:?} }}\n}}\n", database.url());
    let first = site.push(&[("network", &(backend.clone() + &role(&database, 5)))]);
    output_of(&mut shell(&site, "clone/network", "tofu init && tofu apply"));

    output_of(&mut shell(&site, "clone", &scan));
    let serve = format!("exec {} --listen=127.0.0.1:0 --log-format=json", serve.trim());
    let daemon = site.start(&mut shell(&site, "clone", &serve));
    assert_eq!(daemon.token, site.read(".local/share/aplomb/admin-token").trim());
    let run = |script: &str| output_of(&mut client_shell(&site, &daemon, "clone/network", script));
    daemon.reaches("network", &first, "in_sync");
    database.sql("ALTER ROLE app CONNECTION LIMIT 6");
    assert_eq!(daemon.check("network")["status"], "drifted");
    assert_mentions(run(&look), "connection_limit");
    database.sql("ALTER ROLE app CONNECTION LIMIT 5");
    daemon.check("network");

    run(&migrate);
    assert_eq!(daemon.check("network")["watched"], false);

    run(&pause);
    site.write("clone/network/main.tf", &(backend + &role(&database, 9)));
    run(&apply);
    run(&take);
    daemon.reaches("network", &site.git(&["rev-parse", "HEAD"]), "in_sync");
    assert_eq!(limit(&database), "9");

    run(&undo);
    assert_eq!(daemon.check("network")["watched"], true);
    run("tofu plan -detailed-exitcode");
}

#[test]
fn a_state_is_pushed_in_changed_by_tofu_and_pulled_out() {
    let [_, _, move_in, move_out] = blocks("migrate", "sh");
    let [_, _, _, apply] = blocks("emergency", "sh");
    let site = cloned();
    let first = site.push(&[("network", &data("a", "1"))]);
    output_of(&mut shell(&site, "clone/network", "tofu init && tofu apply"));
    site.configure(&[("network", "")]);
    let daemon = site.serve();
    let run = |script: &str| output_of(&mut client_shell(&site, &daemon, "clone/network", script));
    daemon.reaches("network", &first, "awaiting_approval");

    run(&move_in);
    std::fs::remove_file(site.path("clone/network/terraform.tfstate")).unwrap();
    daemon.reaches("network", &first, "in_sync");

    site.write("clone/network/main.tf", &data("a", "2"));
    run(&apply);
    daemon.reaches("network", &site.push(&[]), "in_sync");

    site.configure(&[]);
    eventually(|| daemon.items("/stacks"), |all| all.iter().all(|it| it["status"] != "in_sync"));
    run(&move_out);
    run("tofu plan -detailed-exitcode");
}

#[test]
fn a_commit_goes_to_dev_and_once_approved_to_prod() {
    let [push, list, approve] = blocks("promote", "sh");
    let [stacks] = blocks("promote", "toml");
    let site = cloned();
    let caller = "module \"app\" { source = \"../../shared\" }\n";
    let first = site.push(&[("shared", ""), ("envs/dev", caller), ("envs/prod", caller)]);
    site.configure(&[]);
    site.add_tables(&stacks);
    let daemon = site.serve();
    let run = |script: &str| client_shell(&site, &daemon, "clone", script);
    daemon.reaches("prod", &first, "in_sync");

    site.write("clone/shared/main.tf", &data("a", "1"));
    site.git(&["commit", "-am", "Add it"]);
    output_of(&mut run(&push));
    assert_eq!(daemon.items("/stacks/dev/resources").len(), 1);
    daemon.reaches("prod", &site.git(&["rev-parse", "HEAD"]), "awaiting_approval");
    let listed = output_of(&mut run(&list));
    let id = listed.lines().nth(1).unwrap().split(' ').next().unwrap();
    assert_mentions(output_of(run(&approve).env("RUN", id)), "module.app.terraform_data.a");
    assert_eq!(daemon.items("/stacks/prod/resources").len(), 1);
}

#[test]
fn a_hotfix_that_was_undone_is_kept() {
    let [look, keep] = blocks("keep", "sh");
    let [edit] = blocks("keep", "diff");
    let (site, database) = (cloned(), Postgres::start());
    let first = site.push(&[("shop", &role(&database, 20))]);
    site.configure(&[("shop", "new = true")]);
    let daemon = site.serve();
    let run = |script: &str| output_of(&mut client_shell(&site, &daemon, "clone", script));
    daemon.reaches("shop", &first, "in_sync");
    database.sql("ALTER ROLE app CONNECTION LIMIT 50");
    daemon.check("shop");
    assert_eq!(limit(&database), "20");

    assert_mentions(run(&look), &edit);
    run(&keep);
    site.git(&["fetch"]);
    site.git(&["merge", &site.git(&["branch", "--remotes", "--no-merged"])]);
    daemon.reaches("shop", &site.push(&[]), "in_sync");
    assert_eq!(limit(&database), "50");
}
