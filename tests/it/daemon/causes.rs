//! Each difference has a cause, and a correction reaches only as far as its own.

use serde_json::json;

use super::evidence::waits_for;
use super::support::{Daemon, Postgres, Site, assert_mentions, data, eventually, file, output_of};

const LOOKUP: &str = r#"data "external" "ips" { program = ["cat", "$SITE/answer"] }
"#;

fn output(daemon: &Daemon, name: &str) -> serde_json::Value {
    daemon.get("/stacks/app/state")["outputs"][name]["value"].clone()
}

fn start(site: &Site, settings: &str, module: &str) -> (Daemon, String) {
    site.configure(&[("app", &format!("new = true\n{settings}"))]);
    let commit = site.push(&[("app", module)]);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "in_sync");
    (daemon, commit)
}

#[test]
fn a_new_answer_or_file_waits_and_a_correction_uses_what_was_applied() {
    let site = Site::without_sandbox();
    site.write("answer", r#"{"allow": "10.0.0.1", "unused": "1"}"#);
    site.write("built", "first build");
    let outputs = "output \"allow\" { value = data.external.ips.result.allow }\n\
                   output \"id\" { value = terraform_data.user.output }\n";
    let module = [
        LOOKUP,
        &file("list", "${data.external.ips.result.allow}"),
        &file("copy", "${file(\"$SITE/built\")}"),
        &data("user", "[local_file.list.id, data.external.ips.result.allow]"),
        outputs,
    ];
    let (daemon, commit) = start(&site, "", &module.concat());
    let state = daemon.get("/stacks/app/state");
    site.write("answer", r#"{"allow": "10.0.0.1", "unused": "2"}"#);
    assert_eq!(daemon.check("app")["status"], "in_sync");
    assert_eq!(daemon.get("/stacks/app/state"), state);
    assert_eq!(daemon.items("/stacks/app/resources")[0]["attributes"]["result"]["unused"], "2");

    site.write("answer", r#"{"allow": "", "unused": "1"}"#);
    site.write("built", "second build");
    daemon.check("app");
    assert_mentions(waits_for(&daemon, "new_answer"), "data.external.ips has a new answer");
    assert_mentions(waits_for(&daemon, "configuration_changed"), "local_file.copy");
    let run = daemon.last_run("app");
    assert_eq!(
        run["causes"][0]["values"],
        json!([{ "path": "result[\"allow\"]", "old": "10.0.0.1", "new": "" }])
    );
    let shown = output_of(&mut daemon.client(&site, &["show", &run["id"].to_string()]));
    assert_mentions(shown, r#"result["allow"]: "10.0.0.1" -> """#);

    ["list", "copy"].into_iter().for_each(|name| site.write(name, "by hand"));
    daemon.check("app");
    assert_eq!(["list", "copy"].map(|name| site.read(name)), ["10.0.0.1", "first build"]);
    assert_eq!(
        (output(&daemon, "allow"), &output(&daemon, "id")[1]),
        (json!("10.0.0.1"), &json!("10.0.0.1"))
    );
    assert_eq!(
        daemon.history("app"),
        ["commit applied", "inputs awaiting_approval", "drift applied"]
    );

    daemon.answer(&run, "approve");
    daemon.reaches("app", &commit, "in_sync");
    assert_eq!((site.read("copy"), output(&daemon, "allow")), ("second build".into(), json!("")));
}

#[test]
fn a_followed_answer_is_applied_and_backs_off_and_one_that_changes_nothing_holds_nothing_up() {
    let site = Site::without_sandbox();
    let other = LOOKUP.replace("ips", "other").replace("answer", "other");
    let answer = |name, n: u8| site.write(name, &format!(r#"{{"v": "{n}", "fixed": "x"}}"#));
    answer("answer", 0);
    answer("other", 0);
    let user = data("a", "[data.external.ips.result.v, data.external.other.result.fixed]");
    let module =
        format!("{LOOKUP}{other}{user}output \"a\" {{ value = terraform_data.a.output[0] }}");
    let (daemon, commit) = start(&site, "follow = ['data.external.ips']\ninterval = '1s'", &module);
    answer("other", 1);
    for n in 1..=4 {
        answer("answer", n);
        eventually(|| output(&daemon, "a"), |value| value.as_str() == Some(&n.to_string()));
    }
    answer("answer", 5);
    assert_mentions(
        daemon.reaches("app", &commit, "out_of_sync")["reason"].clone(),
        "data.external.ips keeps changing",
    );
    assert_eq!(
        (daemon.check("app")["status"].clone(), output(&daemon, "a")),
        (json!("in_sync"), json!("5"))
    );
}

#[test]
fn an_approval_applies_the_volatile_answer_that_was_shown() {
    let site = Site::new();
    let clock = r#"data "external" "clock" { program = ["date", "+{\"now\": \"%s\"}"] }
                   output "now" { value = terraform_data.a.output }
                "#;
    site.configure(&[("app", "interval = '1s'")]);
    let commit = site.push(&[("app", &(data("a", "data.external.clock.result.now") + clock))]);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "awaiting_approval");
    let plan = daemon.get("/runs/1/plan");
    daemon.check("app");
    daemon.answer(&daemon.last_run("app"), "approve");
    daemon.reaches("app", &commit, "in_sync");
    assert_eq!(output(&daemon, "now"), plan["resource_changes"][0]["change"]["after"]["input"]);
    daemon.check("app");
    assert_eq!(daemon.history("app"), ["commit applied"]);
}

#[test]
fn an_answer_that_has_undone_two_approvals_is_volatile() {
    let site = Site::without_sandbox();
    let answer = |n: u8| site.write("answer", &format!(r#"{{"v": "{n}"}}"#));
    answer(0);
    site.configure(&[("app", "")]);
    let commit = site
        .push(&[("app", &(LOOKUP.to_owned() + &file("copy", "${data.external.ips.result.v}")))]);
    let daemon = site.serve();
    for n in 1..=3 {
        let is_new =
            |run: &serde_json::Value| run["id"] == n && run["status"] == "awaiting_approval";
        daemon.reaches("app", &commit, "awaiting_approval");
        let run = eventually(|| daemon.last_run("app"), is_new);
        answer(n);
        daemon.answer(&run, "approve");
    }
    daemon.reaches("app", &commit, "in_sync");
    assert_eq!(site.read("copy"), "2");
}

#[test]
fn neither_a_timestamp_nor_a_renewal_nor_a_half_applied_commit_keeps_drift() {
    let (site, target) = (Site::without_sandbox(), Postgres::start());
    let module = |limit: u8, more: &str| {
        target.provider()
            + &format!(
                r#"resource "postgresql_role" "a" {{
                     name        = "a"
                     search_path = ["allowed_${{formatdate("YYYYMMDDhhmmss", timestamp())}}"]
                   }}
                   resource "postgresql_role" "b" {{
                     name             = "b"
                     connection_limit = {limit}
                     depends_on       = [terraform_data.first]
                   }}
                   resource "terraform_data" "first" {{
                     triggers_replace = {limit}
                     {more}
                   }}
                   resource "time_rotating" "due" {{ rotation_rfc3339 = "2001-01-01T00:00:00Z" }}"#
            )
    };
    site.configure(&[("app", "new = true")]);
    site.push(&[("app", &module(1, ""))]);
    let daemon = site.serve();
    assert_mentions(waits_for(&daemon, "expired"), "time_rotating.due has expired");
    assert_eq!(daemon.items("/stacks/app/drift?all=true").len(), 0);
    let settings = || {
        target.sql("SELECT rolconfig, rolconnlimit FROM pg_roles WHERE rolname IN ('a', 'b') ORDER BY rolname")
    };
    let applied = settings();
    target.sql("ALTER ROLE a SET search_path = everything");
    daemon.check("app");
    assert_eq!(settings(), applied);

    site.push(&[("app", &module(2, "provisioner \"local-exec\" { command = \"false\" }"))]);
    assert_mentions(daemon.check("app")["reason"].clone(), "time_rotating.due has expired");
    daemon.answer(&daemon.items("/stacks/app/runs?trigger=commit")[0], "approve");
    eventually(|| daemon.history("app"), |runs| runs.contains(&"commit failed".into()));
    target.sql("ALTER ROLE b CONNECTION LIMIT 9");
    daemon.check("app");
    assert_eq!(target.sql("SELECT rolconnlimit FROM pg_roles WHERE rolname = 'b'"), "1");
}

#[test]
fn an_output_follows_a_moved_attribute_but_an_object_waits() {
    let (site, target) = (Site::new(), Postgres::start());
    let role = target.provider()
        + r#"resource "postgresql_role" "a" {
               name = "a"
               lifecycle { ignore_changes = [connection_limit] }
             }
             output "limit" { value = postgresql_role.a.connection_limit }
          "#;
    let (daemon, _) = start(&site, "", &role);
    target.sql("ALTER ROLE a CONNECTION LIMIT 2");
    assert_eq!(
        (daemon.check("app")["status"].clone(), output(&daemon, "limit")),
        (json!("in_sync"), json!(2))
    );

    site.push(&[("app", &(role + &data("user", "postgresql_role.a.connection_limit")))]);
    daemon.check("app");
    target.sql("ALTER ROLE a CONNECTION LIMIT 3");
    daemon.check("app");
    assert_mentions(waits_for(&daemon, "attribute_moved"), "postgresql_role.a has moved by itself");
}

#[test]
fn a_commit_says_what_was_ignored_and_manual_asks_before_it_corrects() {
    let site = Site::without_sandbox();
    let module = |input| data("a", input) + &file("note", "as declared");
    site.configure(&[("app", "apply = 'manual'\nignore_drift = ['terraform_data.a.input']")]);
    let commit = site.push(&[("app", &module("1"))]);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "awaiting_approval");
    daemon.answer(&daemon.last_run("app"), "approve");
    daemon.reaches("app", &commit, "in_sync");
    site.push(&[("app", &module("2"))]);
    daemon.check("app");
    let run = daemon.last_run("app");
    assert_eq!(run["reason"], "ignored the changes to terraform_data.a that `ignore_drift` covers");
    assert_mentions(run["diagnostics"][0]["summary"].clone(), "the change to `input` is ignored");

    site.write("note", "by hand");
    daemon.check("app");
    waits_for(&daemon, "drift_needs_approval");
}

#[test]
fn neither_a_correction_nor_a_commit_takes_a_waiting_answer_along() {
    let site = Site::without_sandbox();
    site.write("answer", r#"{"v": "good"}"#);
    let lookup =
        LOOKUP.replace("] }", "]\n depends_on = [local_file.base]\n}").replace("{ p", "{\n p");
    let module = |base, user| {
        let moved = "moved {\n from = terraform_data.old\n to = terraform_data.new\n}\n";
        let moved = if user == "new" { moved } else { "" };
        let output = format!("output \"v\" {{ value = terraform_data.{user}.output }}\n");
        file("base", base) + &lookup + &data(user, "data.external.ips.result.v") + moved + &output
    };
    let (daemon, _) = start(&site, "", &module("one", "old"));
    site.write("answer", r#"{"v": "bad"}"#);
    for _ in ["with the answer", "while it waits"] {
        site.write("base", "by hand");
        daemon.check("app");
        assert_eq!((site.read("base"), output(&daemon, "v")), ("one".into(), json!("good")));
        waits_for(&daemon, "new_answer");
    }
    for (base, user) in [("two", "old"), ("one", "new")] {
        site.push(&[("app", &module(base, user))]);
        daemon.check("app");
        let run = &daemon.items("/stacks/app/runs?trigger=commit")[0];
        assert_mentions(run["reason"].clone(), "data.external.ips has a new answer");
        assert_eq!(output(&daemon, "v"), "good");
    }
    daemon.answer(&daemon.items("/stacks/app/runs?trigger=commit")[0], "approve");
    eventually(|| output(&daemon, "v"), |value| value == "bad");
}

#[test]
fn an_object_that_a_waiting_answer_would_delete_is_still_corrected() {
    let (site, target) = (Site::new(), Postgres::start());
    site.write("answer", r#"{"p": "", "q": ""}"#);
    let roles = r#"resource "postgresql_role" "a" {
                     for_each         = data.external.ips.result
                     name             = each.key
                     connection_limit = 1
                   }"#;
    let (daemon, _) = start(&site, "", &(target.provider() + LOOKUP + roles));
    site.write("answer", "{}");
    target.sql("ALTER ROLE q CONNECTION LIMIT 9");
    daemon.check("app");
    waits_for(&daemon, "new_answer");
    assert_eq!(
        target.sql("SELECT sum(rolconnlimit) FROM pg_roles WHERE rolname IN ('p', 'q')"),
        "2"
    );
}
