//! Applies that lead nowhere, and failures that last.

use super::support::{Postgres, Site, assert_mentions, data, eventually, file};

#[test]
fn a_difference_that_an_apply_leaves_is_named_and_not_applied_again() {
    let site = Site::without_sandbox();
    site.configure(&[("app", "apply = 'auto'\ninterval = '200ms'")]);
    site.write("count", "");
    let restless = r#"resource "terraform_data" "restless" {
                        triggers_replace = file("$SITE/count")
                        provisioner "local-exec" { command = "printf x >> $SITE/count" }
                      }
                   "#;
    let first = site.push(&[("app", &(file("motd", "one") + restless))]);
    let daemon = site.serve();
    let stack = daemon.reaches("app", &first, "awaiting_approval");
    assert_mentions(stack["reason"].clone(), "terraform_data.restless (triggers_replace)");
    daemon.stop();
    let daemon = site.serve();
    assert_eq!(daemon.check("app")["status"], "awaiting_approval");
    assert_eq!(site.read("count"), "xx", "one create, and one replacement that did not help");

    // Other drift is still corrected, and does not take it along.
    site.write("motd", "edited");
    eventually(|| site.read("motd"), |text| text == "one");
    assert_eq!(
        (&daemon.check("app")["status"], site.read("count")),
        (&stack["status"], "xx".into())
    );

    let mended = site.push(&[("app", &(file("motd", "one") + &data("restless", "1")))]);
    daemon.reaches("app", &mended, "in_sync");
}

#[test]
fn a_correction_that_keeps_being_undone_backs_off() {
    let site = Site::without_sandbox();
    site.configure(&[("app", "apply = 'auto'\ninterval = '200ms'")]);
    let commit = site.push(&[("app", &(file("motd", "one") + &file("other", "one")))]);
    let daemon = site.serve();
    for round in 1..=4 {
        daemon.reaches("app", &commit, "in_sync");
        site.write("motd", "undone");
        eventually(|| daemon.drift_counts("app")[1], |corrected| *corrected == f64::from(round));
    }
    daemon.reaches("app", &commit, "in_sync");
    site.write("motd", "undone");
    let stack = daemon.reaches("app", &commit, "drifted");
    assert_mentions(stack["reason"].clone(), "keeps undoing the correction of local_file.motd");

    site.write("other", "edited");
    eventually(|| site.read("other"), |text| text == "one");
}

#[test]
fn an_api_out_of_reach_is_a_failure_that_is_retried_and_never_drift() {
    let (site, mut target) = (Site::new(), Postgres::start());
    site.configure(&[("app", "apply = 'auto'")]);
    let commit = site.push(&[(
        "app",
        &(target.provider() + "resource \"postgresql_role\" \"app\" {\n  name = \"app\"\n}\n"),
    )]);
    let daemon = site.serve();
    let checked = daemon.reaches("app", &commit, "in_sync")["last_check_at"].clone();
    target.stop();
    let stack = daemon.check("app");
    assert_eq!((&stack["status"], &stack["last_check_at"]), (&"failed".into(), &checked));
    assert_eq!((&stack["resources"], daemon.drift_counts("app")), (&1.into(), [0.0, 0.0]));

    // The interval is an hour, so this is a retry.
    let failures = || daemon.metric("aplomb_checks_total", &[("result", "failed")]);
    eventually(failures, |count| *count > 2.0);
    assert_eq!(daemon.history("app"), ["commit applied", "check failed"]);
}
