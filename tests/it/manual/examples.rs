//! Each set-up in `examples/` does what its README says.

use std::fs;

use serde_json::Value as Json;

use crate::daemon::support::{Daemon, Receiver, Site, assert_mentions, eventually};
use crate::deploy::{copy, shipped};

/// Gives the daemon and the first commit.
fn serve(site: &Site, example: &str, variables: &[(&str, &str)]) -> (Daemon, String) {
    copy(&format!("examples/{example}"), &site.path(""));
    site.git(&["-C", "../infra", "init"]);
    let commit = commit(site);
    let mut serve = site.aplomb(&["serve", "--listen=127.0.0.1:0", "--log-format=json"]);
    (site.start(serve.envs(variables.iter().copied())), commit)
}

fn commit(site: &Site) -> String {
    site.git(&["-C", "../infra", "add", "."]);
    site.git(&["-C", "../infra", "commit", "-m", "Change it"]);
    site.git(&["-C", "../infra", "rev-parse", "HEAD"])
}

#[track_caller]
fn approve(daemon: &Daemon, stack: &str, commit: &str) {
    daemon.reaches(stack, commit, "awaiting_approval");
    assert_eq!(daemon.answer(&daemon.last_run(stack), "approve"), 202);
    daemon.reaches(stack, commit, "in_sync");
}

#[test]
fn no_set_up_is_without_a_test() {
    let folders = fs::read_dir(shipped("examples")).unwrap().map(Result::unwrap);
    for folder in folders.filter(|folder| folder.path().join("aplomb.toml").exists()) {
        let call = format!("serve(&site, {:?}", folder.file_name());
        assert!(include_str!("examples.rs").contains(&call), "{call}");
    }
}

#[test]
fn the_single_stack_is_applied_once_approved_and_its_file_is_put_back() {
    let site = Site::new();
    let (daemon, commit) = serve(&site, "single-stack", &[]);
    approve(&daemon, "hello", &commit);
    let greeting = site.read("aplomb-examples/hello.txt");
    assert!(greeting.starts_with("Hello, "), "{greeting}");
    site.write("aplomb-examples/hello.txt", "Goodbye");
    daemon.call("POST", "/stacks/hello/reconcile");
    eventually(|| site.read("aplomb-examples/hello.txt"), |text| *text == greeting);
}

#[test]
fn the_monorepo_gives_the_platforms_output_to_a_stack_for_each_folder() {
    let site = Site::new();
    let (daemon, _) = serve(&site, "monorepo", &[]);
    for name in ["prod", "staging"] {
        let look = || site.read(&format!("aplomb-examples/{name}.json"));
        let config: Json = serde_json::from_str(&eventually(look, |it| !it.is_empty())).unwrap();
        let domain = &daemon.items("/stacks/platform/outputs")[0]["value"];
        assert_eq!(config["host"], format!("{name}.{}", domain.as_str().unwrap()));
    }
    let stacks = daemon.items("/stacks");
    let names: Vec<_> = stacks.iter().map(|stack| &stack["name"]).collect();
    assert_eq!(names, ["platform", "site-prod", "site-staging"]);
}

#[test]
fn production_asks_in_slack_and_denies_a_file_that_others_could_read() {
    let (site, slack) = (Site::new(), Receiver::start());
    let variables = [("API_KEY", "the-key"), ("SLACK_WEBHOOK_URL", &slack.url("/ops"))];
    let (daemon, first) = serve(&site, "production", &variables);
    let posts = eventually(|| slack.posts("/ops"), |posts| !posts.is_empty());
    assert_mentions(posts[0].body.as_str(), "approval");
    approve(&daemon, "production", &first);
    assert_mentions(site.read("aplomb-examples/production.env"), "API_KEY=the-key\n");

    site.write("infra/main.tf", &site.read("infra/main.tf").replace("0600", "0644"));
    let stack = daemon.reaches("production", &commit(&site), "blocked");
    assert_mentions(stack["reason"].clone(), "others could read local_sensitive_file.environment");
}
