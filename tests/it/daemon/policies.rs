//! The `apply`, `drift` and `new` settings, and approvals.

use serde_json::json;

use super::support::{Site, assert_mentions, data, file};

#[test]
fn each_apply_mode_lets_through_only_what_it_promises() {
    let site = Site::new();
    let stacks = [
        ("auto", "apply = 'auto'"),
        ("safe", ""),
        ("manual", "apply = 'manual'\nnew = true"),
        ("never", "apply = 'never'"),
    ];
    site.configure(&stacks);
    let push = |names: &[&str]| {
        let module: String = names.iter().map(|name| data(name, "1")).collect();
        site.push(&stacks.map(|(stack, _)| (stack, module.as_str())))
    };
    push(&["a", "b", "c"]);
    let daemon = site.serve();
    let expect = |stack, status, resources: i64, reason: &str| {
        let found = daemon.check(stack);
        assert_eq!(
            (&found["status"], &found["resources"]),
            (&json!(status), &json!(resources)),
            "{found}"
        );
        assert_mentions(found["reason"].as_str().unwrap_or_default(), reason);
    };
    expect("auto", "in_sync", 3, "");
    expect("never", "out_of_sync", 0, "`never`");
    for (stack, reason) in [("safe", "no state yet"), ("manual", "`manual`")] {
        expect(stack, "awaiting_approval", 0, reason);
        assert_eq!(daemon.answer(&daemon.last_run(stack), "approve"), 202);
        expect(stack, "in_sync", 3, "");
    }
    assert_eq!(daemon.answer(&daemon.last_run("never"), "approve"), 409);

    push(&["a", "b", "c", "d"]);
    expect("safe", "in_sync", 4, "");
    expect("manual", "awaiting_approval", 3, "`manual`");
    expect("auto", "in_sync", 4, "");
    push(&["a", "b", "c"]);
    expect("auto", "in_sync", 3, "");
    expect("safe", "awaiting_approval", 4, "terraform_data.d");
    push(&["a"]);
    expect("auto", "awaiting_approval", 3, "most of the stack: 2 of 3");
    expect("never", "out_of_sync", 0, "`never`");
    assert!(daemon.history("never").iter().all(|run| run == "commit planned"));
}

#[test]
fn drift_waits_or_is_only_reported_as_the_settings_say() {
    let site = Site::without_sandbox();
    site.configure(&[
        ("ask", "apply = 'auto'\ndrift = 'approve'"),
        ("tell", "apply = 'auto'\ndrift = 'report'"),
    ]);
    let commit = site.push(&[("ask", &file("ask", "right")), ("tell", &file("tell", "right"))]);
    let daemon = site.serve();
    for (stack, status) in [("ask", "awaiting_approval"), ("tell", "drifted")] {
        daemon.reaches(stack, &commit, "in_sync");
        site.write(stack, "wrong");
        let found = daemon.check(stack);
        assert_eq!((&found["status"], &found["drifted"]), (&json!(status), &json!(1)));
        assert_eq!(site.read(stack), "wrong");
        assert!(daemon.metric("aplomb_drift_age_seconds", &[("stack", stack)]) > 0.0);
    }
    assert_eq!(daemon.history("tell"), ["commit applied", "drift planned"]);

    assert_eq!(daemon.answer(&daemon.last_run("ask"), "reject"), 200);
    assert_eq!(daemon.check("ask")["status"], "drifted");
    site.write("ask", "right");
    assert_eq!(
        (&daemon.check("ask")["status"], daemon.drift_counts("ask")),
        (&json!("in_sync"), [1.0, 0.0])
    );
    site.write("ask", "wrong");
    daemon.check("ask");
    assert_eq!(daemon.answer(&daemon.last_run("ask"), "approve"), 202);
    daemon.reaches("ask", &commit, "in_sync");
    assert_eq!((site.read("ask"), daemon.drift_counts("ask")), ("right".into(), [2.0, 1.0]));
    // A check may have read the file while it was half written.
    let history = daemon.history("ask").into_iter().filter(|it| it != "drift superseded");
    assert_eq!(Vec::from_iter(history), ["commit applied", "drift rejected", "drift applied"]);

    // A commit may not slip in a correction, but it may let go of the object.
    let undoing = site.push(&[("tell", &(file("tell", "right") + &data("a", "1")))]);
    assert_mentions(
        daemon.reaches("tell", &undoing, "awaiting_approval")["reason"].clone(),
        "also undoes drift",
    );
    let leaving = site.push(&[("tell", &data("a", "1"))]);
    assert_eq!(daemon.reaches("tell", &leaving, "in_sync")["drifted"], 0);
    assert_eq!((site.read("tell"), daemon.drift_counts("tell")), ("wrong".into(), [1.0, 0.0]));
}

#[test]
fn an_approval_holds_for_one_plan_and_a_rejection_lasts() {
    let site = Site::new();
    site.configure(&[("app", "apply = 'manual'\nvars.key = { file = 'key' }")]);
    site.write("key", "one");
    let module =
        |input| format!("variable \"key\" {{}}\n{}{}", data("a", input), data("b", "var.key"));
    let first = site.push(&[("app", &module("1"))]);
    let daemon = site.serve();
    daemon.reaches("app", &first, "awaiting_approval");
    let outdated = daemon.last_run("app");
    let second = site.push(&[("app", &module("2"))]);
    daemon.reaches("app", &second, "awaiting_approval");
    assert_eq!(
        (daemon.answer(&outdated, "approve"), daemon.answer(&outdated, "reject")),
        (409, 409)
    );

    // The plan that is shown stays the same, since the secret is hidden in it.
    let waiting = daemon.last_run("app");
    site.write("key", "two");
    assert_eq!(daemon.answer(&waiting, "approve"), 202);
    let stack = daemon.check("app");
    assert_eq!((&stack["status"], &stack["resources"]), (&json!("awaiting_approval"), &json!(0)));

    assert_eq!(daemon.answer(&daemon.last_run("app"), "reject"), 200);
    assert_eq!(
        (&daemon.check("app")["status"], &daemon.last_run("app")["rejected_by"]),
        (&json!("out_of_sync"), &json!("admin"))
    );
    assert_eq!(
        daemon.history("app"),
        ["commit superseded", "commit superseded", "commit rejected"]
    );

    // A plan goes on waiting through a restart.
    let third = site.push(&[("app", &(module("2") + "# Once more.\n"))]);
    daemon.reaches("app", &third, "awaiting_approval");
    let waiting = daemon.last_run("app");
    daemon.stop();
    let daemon = site.serve();
    assert_eq!(daemon.answer(&waiting, "approve"), 202);
    assert_eq!(daemon.reaches("app", &third, "in_sync")["resources"], 2);
}

#[test]
fn an_approved_plan_that_reality_has_changed_is_offered_again() {
    let site = Site::without_sandbox();
    site.configure(&[("app", "apply = 'manual'")]);
    let reads = "data \"local_file\" \"in\" {\n  filename = \"$SITE/in\"\n}\n";
    site.write("in", "one");
    let commit = site.push(&[("app", &(file("out", "${data.local_file.in.content}") + reads))]);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "awaiting_approval");
    site.write("in", "two");
    assert_eq!(daemon.answer(&daemon.last_run("app"), "approve"), 202);
    daemon.check("app");
    assert_mentions(
        daemon.last_run("app")["reason"].clone(),
        "the plan changed after run 1 was approved",
    );
    assert_eq!(site.read("out"), "");
    daemon.answer(&daemon.last_run("app"), "approve");
    daemon.reaches("app", &commit, "in_sync");

    // A data source's new answer is no drift, so `drift = "correct"` does not let it through.
    site.write("in", "three");
    assert_eq!(
        (&daemon.check("app")["status"], site.read("out")),
        (&json!("awaiting_approval"), "two".into())
    );
    assert_eq!(
        daemon.history("app"),
        ["commit superseded", "commit applied", "inputs awaiting_approval"]
    );
    assert_eq!(daemon.drift_counts("app"), [0.0, 0.0]);
}
