//! An external database, and two daemons that share it.

use super::support::{KEY, OTHER_KEY, Postgres, Process, Site, assert_mentions, eventually, hex};

const SECRET: &str = "marker-of-a-secret";

const MODULE: &str = r#"
    variable "password" {}
    resource "local_file" "netrc" {
      filename = "$SITE/netrc"
      content  = "password ${var.password}"
      provisioner "local-exec" { command = "env > $SITE/environment" }
    }
    resource "terraform_data" "copy" { input = { password = var.password } }
    output "password" {
      value     = var.password
      sensitive = true
    }
"#;

#[test]
fn replicas_share_a_database_that_holds_no_secret_in_clear() {
    let (site, mut database) = (Site::without_sandbox(), Postgres::start());
    site.configure(&[("app", "vars.password = { env = 'PASSWORD' }")]);
    let commit = site.push(&[("app", MODULE)]);
    let command = |data_dir, key: Option<&str>| {
        let mut command = site.aplomb(&["serve", "--data-dir", data_dir]);
        command.env("APLOMB_DATABASE_URL", database.url()).env("PASSWORD", SECRET);
        command
            .env("APLOMB_ADMIN_TOKEN", "given")
            .envs(key.map(|key| ("APLOMB_ENCRYPTION_KEY", key)));
        command
    };
    let serve = |data_dir| {
        let mut daemon = site.start(&mut command(data_dir, Some(KEY)));
        daemon.token = "given".into();
        daemon
    };
    assert_mentions(Process::refusal(&mut command("a", None)), "needs APLOMB_ENCRYPTION_KEY");
    let holder = serve("a");
    holder.reaches("app", &commit, "awaiting_approval");
    assert_mentions(
        Process::refusal(&mut command("b", Some(OTHER_KEY))),
        "was encrypted with the key",
    );

    let standby = serve("b");
    assert_eq!(standby.answer(&standby.last_run("app"), "approve"), 202);
    standby.reaches("app", &commit, "in_sync");
    assert!(site.path("a/stacks/app").exists() && !site.path("b/stacks/app").exists());
    assert_eq!(site.read("netrc"), format!("password {SECRET}"));
    let mut outlets = vec![holder.process.stderr(), site.read("environment")];
    assert!(outlets[1].contains("PATH=") && !outlets[1].contains("APLOMB_"));

    let name = database.sql("SELECT holder FROM stacks");
    holder.stop();
    assert_ne!(database.sql("SELECT holder FROM stacks"), name);
    site.write("netrc", "edited by hand");
    standby.call("POST", "/stacks/app/reconcile");
    eventually(|| standby.drift_counts("app"), |counts| *counts == [1.0, 1.0]);
    let broken = site.push(&[(
        "app",
        &format!("{MODULE}\noutput \"number\" {{\n  value = var.password + 1\n}}\n"),
    )]);
    standby.reaches("app", &broken, "failed");

    let mut routes = ["", "/runs", "/resources", "/outputs", "/drift?all=true"]
        .map(|route| format!("/stacks/app{route}"))
        .to_vec();
    routes.extend(
        ["1", "1/plan", "1/plan?format=text", "2/plan", "2/plan?format=text", "3"]
            .map(|route| format!("/runs/{route}")),
    );
    for route in routes {
        let answer = standby.call("GET", &route);
        assert_eq!(answer.status, 200, "{route}");
        outlets.push(answer.text);
    }
    let dump = database.dump();
    assert!(dump.contains("local_file.netrc"));
    outlets.extend([
        dump,
        standby.process.stderr(),
        standby.send("GET", "/metrics", None, "").text,
    ]);
    for outlet in outlets {
        assert!(
            !outlet.contains(SECRET) && !outlet.contains(&hex(SECRET)),
            "the secret is in {outlet}"
        );
    }

    database.stop();
    let status = |path| standby.send("GET", path, None, "").status;
    assert_eq!((status("/healthz"), status("/readyz")), (200, 503));
}
