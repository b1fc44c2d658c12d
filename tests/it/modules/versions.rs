//! The daemon keeps the versions that it first chose.

use super::support::{World, call, module};
use crate::daemon::support::{Daemon, file, output_of};
use crate::registry::Publisher;

fn output(daemon: &Daemon, name: &str) -> String {
    let outputs = daemon.items("/stacks/app/outputs");
    let value = &outputs.iter().find(|output| output["name"] == name).unwrap()["value"];
    value.as_str().unwrap().split(' ').next().unwrap().into()
}

#[test]
fn a_new_release_changes_nothing_until_an_upgrade_is_asked_for() {
    let (world, publisher) = (World::new(), Publisher::new());
    let site = &world.site;
    publisher.publish(&world.server, "1.0.0", "");
    world.publish("vpc", &["1.0.0"]);
    let text = "terraform {\n  required_providers {\n    null = { source = \"registry.test/acme/null\" }\n  }\n}\n\
                resource \"null_resource\" \"a\" {}\n"
        .to_owned()
        + &call("m", "registry.test/acme/vpc/any", "~> 1.0");
    site.configure(&[("app", "apply = 'manual'")]);
    site.write("direct.tfrc", "provider_installation {\n  direct {}\n}\n");
    let first = site.push(&[("app", &text)]);
    let serve = || {
        site.start(world.aplomb("", "serve").env("TF_CLI_CONFIG_FILE", site.path("direct.tfrc")))
    };
    let daemon = serve();
    daemon.reaches("app", &first, "awaiting_approval");
    let waiting = daemon.last_run("app");
    daemon.stop();

    // Neither a restart nor the loss of the cache makes it choose again, even before a first apply.
    let newer = publisher.publish(&world.server, "1.1.0", "");
    publisher.list(&world.server, &["1.0.0", "1.1.0"]);
    world.publish("vpc", &["1.0.0", "1.1.0"]);
    std::fs::remove_dir_all(site.path("data/cache")).unwrap();
    let daemon = serve();
    assert_eq!(daemon.answer(&waiting, "approve"), 202);
    daemon.reaches("app", &first, "in_sync");
    let second = site.push(&[("app", &(text + "# A comment.\n"))]);
    daemon.reaches("app", &second, "in_sync");
    assert_eq!(daemon.history("app"), ["commit applied", "commit no_changes"]);
    assert_eq!(output(&daemon, "m"), "1.0.0");
    let has_newer = || world.server.requests().iter().any(|request| request.path == newer.zip_path);
    assert!(!has_newer());

    output_of(&mut daemon.client(site, &["reconcile", "app", "--upgrade"]));
    daemon.reaches("app", &second, "awaiting_approval");
    assert!(has_newer());
    assert_eq!(daemon.answer(&daemon.last_run("app"), "approve"), 202);
    daemon.reaches("app", &second, "in_sync");
    assert_eq!(output(&daemon, "m"), "1.1.0");
    assert_eq!(daemon.last_run("app")["trigger"], "inputs");
}

#[test]
fn a_ref_that_moves_is_new_input_and_drift_is_undone_with_the_old_module() {
    let world = World::new();
    let site = &world.site;
    let made = site.path("out/made");
    let version =
        |name| (module(name) + &file("made", name)).replace("$SITE/made", made.to_str().unwrap());
    world.commit("library", &[("main.tf", &version("old"))]);
    let source = format!("git::file://{}?ref=main", site.path("library").display());
    site.configure(&[("app", "new = true\nwritable_paths = ['out']")]);
    let commit = site.push(&[("app", &call("m", &source, ""))]);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "in_sync");

    world.commit("library", &[("main.tf", &version("new"))]);
    assert_eq!(daemon.check("app")["status"], "awaiting_approval");
    let waiting = daemon.last_run("app");
    site.write("out/made", "drifted");
    assert_eq!(daemon.check("app")["status"], "awaiting_approval");
    assert_eq!((site.read("out/made"), output(&daemon, "m")), ("old".into(), "old".into()));
    assert_eq!(daemon.answer(&waiting, "approve"), 202);
    daemon.reaches("app", &commit, "in_sync");
    assert_eq!(site.read("out/made"), "new");
}
