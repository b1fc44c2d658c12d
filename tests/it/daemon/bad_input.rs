//! Each fault fails one stack and names its cause, and the next good commit heals it.

use super::support::{Site, assert_mentions, data};

#[test]
fn a_bad_commit_fails_its_stack_alone_and_loses_nothing() {
    let site = Site::new();
    site.configure(&[("app", "apply = 'auto'"), ("other", "apply = 'auto'"), ("typo", "")]);
    let good = data("kept", "1");
    let mut applied = site.push(&[("app", &good), ("other", &data("count", "0"))]);
    let daemon = site.serve();
    daemon.reaches("app", &applied, "in_sync");
    let typo = daemon.reaches("typo", &applied, "failed");
    assert_mentions(typo["reason"].clone(), "the stack's path `typo` does not exist");
    let state = daemon.items("/stacks/app/resources");

    let faults = [
        ("resource \"terraform_data\" {{\n", "main.tf:7"),
        ("resource \"nosuch_thing\" \"a\" {}\n", "hashicorp/nosuch"),
        ("language {\n  experiments = [a]\n}\n", "experiments"),
    ];
    for (round, (fault, cause)) in faults.into_iter().enumerate() {
        site.write("clone/app/main.tf", &(good.clone() + &data("new", "2") + fault));
        let bad = site.push(&[("other", &data("count", &format!("\"round {round}\"")))]);
        let stack = daemon.reaches("app", &bad, "failed");
        assert_mentions(stack["reason"].clone(), cause);
        assert_eq!(stack["applied_commit"], applied);
        assert_eq!(daemon.reaches("other", &bad, "in_sync")["applied_commit"], bad);
        daemon.check("app");
        assert_eq!(daemon.items(&format!("/stacks/app/runs?commit={bad}")).len(), 1);
        assert_eq!(daemon.last_run("app")["diagnostics"][0]["severity"], "error");

        applied = site.push(&[("app", &good)]);
        assert!(daemon.reaches("app", &applied, "in_sync")["reason"].is_null());
        assert_eq!(daemon.items("/stacks/app/resources"), state);
    }
}

#[test]
fn a_missing_repository_or_secret_fails_its_stacks_alone_until_it_is_there() {
    let site = Site::new();
    let commit = site.push(&[("app", &data("a", "1")), ("secretive", "variable \"key\" {}")]);
    site.configure(&[("app", "new = true"), ("secretive", "vars.key = { file = 'key' }")]);
    let far = "[stacks.far]\nrepository = 'far'\npath = 'app'\nnew = true\n[repositories.far]\nurl = 'far.git'\npoll = '200ms'";
    site.add_tables(far);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "in_sync");
    assert_mentions(daemon.reaches("secretive", &commit, "failed")["reason"].clone(), "`vars.key`");
    let stack = daemon.check("far");
    assert_eq!(stack["status"], "failed");
    assert_mentions(stack["reason"].clone(), "far.git: there is no such folder");
    assert!(
        daemon.metric("aplomb_git_fetches_total", &[("repository", "far"), ("result", "failed")])
            > 0.0
    );

    std::os::unix::fs::symlink("origin.git", site.path("far.git")).unwrap();
    assert_eq!(daemon.reaches("far", &commit, "in_sync")["resources"], 1);
    assert_eq!(daemon.history("far"), ["commit failed", "commit applied"]);
    site.write("key", "open sesame");
    assert_eq!(daemon.check("secretive")["status"], "in_sync");
}
