//! What holds a plan back even under `auto`.

use std::fs;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value as Json, json};

use super::support::{Process, Site, assert_mentions, data, eventually, file, output_of};

const READS: &str = "data \"local_file\" \"in\" {\n  filename = \"$SITE/in\"\n}\n";

#[track_caller]
fn assert_held(stack: &Json, status: &str, reason: &str) {
    assert_eq!(stack["status"], status, "{stack}");
    assert_mentions(stack["reason"].clone(), reason);
}

#[test]
fn removing_all_files_or_all_but_a_data_source_waits() {
    let site = Site::without_sandbox();
    site.configure(&[("bare", "apply = 'auto'"), ("reads", "apply = 'auto'")]);
    site.write("in", "");
    site.write("clone/bare/README.md", "Prose.");
    let two = data("a", "1") + &data("b", "2");
    let first = site.push(&[("bare", &two), ("reads", &(two.clone() + READS))]);
    let daemon = site.serve();
    daemon.reaches("bare", &first, "in_sync");
    daemon.reaches("reads", &first, "in_sync");

    fs::remove_file(site.path("clone/bare/main.tf")).unwrap();
    let second = site.push(&[("reads", READS)]);
    for stack in ["bare", "reads"] {
        let held = daemon.reaches(stack, &second, "awaiting_approval");
        assert_mentions(held["reason"].clone(), "deletes most of the stack: 2 of 2 objects");
        assert_eq!(held["conditions"][0]["code"], "loses_most_objects");
        assert_eq!(held["resources"], 2);
        assert_eq!(daemon.answer(&daemon.last_run(stack), "approve"), 202);
        assert_eq!(daemon.reaches(stack, &second, "in_sync")["resources"], 0);
    }
}

#[test]
fn what_is_protected_is_not_deleted_replaced_or_made_again_unasked() {
    let site = Site::without_sandbox();
    site.configure(&[("app", "apply = 'auto'\nprotect = ['local_file.db*']")]);
    let rest = file("motd", "one") + &data("a", "1");
    let first = site.push(&[("app", &(file("db", "rows") + &rest))]);
    let daemon = site.serve();
    daemon.reaches("app", &first, "in_sync");

    fs::remove_file(site.path("db")).unwrap();
    assert_held(&daemon.check("app"), "awaiting_approval", "would come back empty: local_file.db");
    assert_eq!(site.read("db"), "");
    assert_eq!(daemon.answer(&daemon.last_run("app"), "approve"), 202);
    daemon.reaches("app", &first, "in_sync");

    let moved = "moved {\n  from = local_file.db\n  to = local_file.other\n}\n";
    for text in [file("db", "other rows"), String::new(), file("other", "rows") + moved] {
        let commit = site.push(&[("app", &(text + &rest))]);
        let held = daemon.reaches("app", &commit, "awaiting_approval");
        assert_mentions(held["reason"].clone(), "deletes or replaces what is protected");
        assert_eq!(site.read("db"), "rows");
    }
    let harmless =
        site.push(&[("app", &(file("db", "rows") + &file("motd", "two") + &data("a", "1")))]);
    daemon.reaches("app", &harmless, "in_sync");
}

#[test]
fn outside_its_windows_a_stack_is_checked_and_an_approval_keeps() {
    let site = Site::without_sandbox();
    site.configure(&[("app", "new = true")]);
    let first = site.push(&[("app", &file("motd", "one"))]);
    let daemon = site.serve();
    daemon.reaches("app", &first, "in_sync");

    let always = "{ kind = 'allow', cron = '* * * * *', duration = '1h' }";
    let deny = always.replace("allow", "deny").replace(" }", ", time_zone = 'UTC' }");
    site.configure(&[("app", &format!("windows = [{always}, {deny}]"))]);
    eventually(
        || daemon.process.stdout() + &daemon.process.stderr(),
        |log| log.contains("reloaded"),
    );
    site.write("motd", "edited");
    let stack = daemon.check("app");
    assert_held(&stack, "drifted", "the deny window `* * * * *` is open");
    assert_eq!(stack["drifted"], 1);

    site.write("motd", "one");
    let second = site.push(&[("app", &file("motd", "two"))]);
    let held = daemon.reaches("app", &second, "awaiting_approval");
    assert_mentions(held["reason"].clone(), "is open; the plan deletes or replaces");
    let run = daemon.last_run("app");
    assert_eq!(daemon.answer(&run, "approve"), 202);
    assert_held(&daemon.check("app"), "out_of_sync", &format!("run {} is approved", run["id"]));
    assert_eq!(site.read("motd"), "one");

    site.configure(&[("app", &format!("windows = [{always}]"))]);
    daemon.reaches("app", &second, "in_sync");
    assert_eq!((site.read("motd"), &daemon.last_run("app")["id"]), ("two".into(), &run["id"]));
}

#[test]
fn a_pause_lets_a_fix_by_hand_stand_until_it_ends() {
    let site = Site::without_sandbox();
    site.configure(&[("app", "apply = 'auto'")]);
    let first = site.push(&[("app", &file("motd", "one"))]);
    let daemon = site.serve();
    daemon.reaches("app", &first, "in_sync");
    let refusal = |arguments: &[&str]| Process::refusal(&mut daemon.client(&site, arguments));
    assert_mentions(refusal(&["resume", "app"]), "is not paused");
    assert_mentions(refusal(&["pause", "app", "--until", "2001-01-01T00:00:00Z"]), "in the past");

    output_of(&mut daemon.client(&site, &["pause", "app", "--reason", "incident 7"]));
    site.write("motd", "fixed by hand");
    daemon.stop();
    let daemon = site.serve();
    let stack = daemon.check("app");
    assert_held(&stack, "paused", "paused by admin: incident 7");
    assert_eq!(stack["reason"], "paused by admin: incident 7");
    let conditions = stack["conditions"].as_array().unwrap();
    let named = Vec::from_iter(conditions.iter().map(|it| [&it["type"], &it["code"]]));
    assert_eq!(named, [["paused", "paused"], ["drifted", "paused"]]);
    assert_eq!(conditions[0]["since"], stack["pause"]["since"]);
    assert!(conditions[1]["since"].is_string());
    assert_eq!(daemon.check("app")["conditions"], stack["conditions"]);
    assert_eq!((&stack["drifted"], site.read("motd")), (&json!(1), "fixed by hand".into()));
    assert_eq!(daemon.metric("aplomb_stack_status", &[("status", "paused")]), 1.0);
    output_of(&mut daemon.client(&site, &["resume", "app"]));
    daemon.reaches("app", &first, "in_sync");
    assert_eq!(site.read("motd"), "one");

    // Its end wakes the stack, whose interval is an hour.
    let until = Timestamp::now() + SignedDuration::from_secs(3);
    output_of(&mut daemon.client(&site, &["pause", "app", "--until", &until.to_string()]));
    let second = site.push(&[("app", &file("motd", "two"))]);
    daemon.reaches("app", &second, "in_sync");
    let began: Timestamp =
        daemon.last_run("app")["apply_started_at"].as_str().unwrap().parse().unwrap();
    assert!(began >= until - SignedDuration::from_millis(1));
}

#[test]
fn a_policy_command_passes_holds_or_denies_and_a_crash_or_silence_denies() {
    let site = Site::new();
    site.write(
        "policy.sh",
        r#"cat > "$APLOMB_STACK.json"
           case $APLOMB_STACK in
             holds) echo "needs a second look"; exit 3 ;;
             denies) echo "no public buckets"; exit 1 ;;
             crashes) kill -KILL $$ ;;
           esac"#,
    );
    let command = |words| format!("apply = 'auto'\npolicy_command = {words}");
    let script = command("['sh', 'policy.sh']");
    let hangs = command("{ run = ['sleep', '600'], timeout = '200ms' }");
    let missing = command("['./missing']");
    let cases = [
        ("passes", &script, "in_sync", ""),
        ("holds", &script, "awaiting_approval", "holds the plan: needs a second look"),
        ("denies", &script, "blocked", "denies the plan (exit status: 1): no public buckets"),
        ("crashes", &script, "blocked", "denies the plan (signal: 9"),
        ("hangs", &hangs, "blocked", "did not end within 200ms, which denies the plan"),
        ("missing", &missing, "blocked", "could not be run"),
    ];
    site.configure(&cases.map(|(stack, lines, ..)| (stack, lines.as_str())));
    let text = data("a", "sensitive(\"hunter2\")");
    // A commit cannot bring its own policy.
    site.write("clone/denies/policy.sh", "exit 0");
    let commit = site.push(&cases.map(|(stack, ..)| (stack, text.as_str())));
    let daemon = site.serve();
    for (name, _, status, reason) in cases {
        let stack = daemon.reaches(name, &commit, status);
        assert_mentions(stack["reason"].as_str().unwrap_or_default(), reason);
        assert_eq!(stack["resources"], i32::from(name == "passes"));
    }
    let plan: Json = serde_json::from_str(&site.read("passes.json")).unwrap();
    assert_eq!(plan["resource_changes"][0]["change"]["actions"], json!(["create"]));
    assert!(!plan.to_string().contains("hunter2"));
    assert_eq!(daemon.answer(&daemon.last_run("denies"), "approve"), 409);

    assert_eq!(daemon.answer(&daemon.last_run("holds"), "reject"), 200);
    for (script, status) in [("exit 1", "blocked"), ("exit 0", "out_of_sync")] {
        site.write("policy.sh", script);
        assert_eq!(daemon.check("holds")["status"], status, "a denial forgets no rejection");
    }
    assert_eq!(daemon.check("denies")["status"], "in_sync");
}

#[test]
fn an_approved_plan_that_has_changed_is_asked_about_again_even_if_it_is_now_harmless() {
    let site = Site::without_sandbox();
    site.configure(&[("app", "new = true")]);
    let reads = |input| {
        format!(
            "resource \"terraform_data\" \"a\" {{\n  input = {input}\n  triggers_replace = file(\"$SITE/in\")\n}}\n"
        )
    };
    site.write("in", "one");
    let first = site.push(&[("app", &reads(1))]);
    let daemon = site.serve();
    daemon.reaches("app", &first, "in_sync");
    site.write("in", "two");
    let second = site.push(&[("app", &reads(2))]);
    daemon.reaches("app", &second, "awaiting_approval");
    let run = &daemon.items(&format!("/runs?commit={second}"))[0];

    site.write("in", "one");
    assert_eq!(daemon.answer(run, "approve"), 202);
    assert_held(&daemon.check("app"), "awaiting_approval", "the plan changed after");
    assert_eq!(daemon.answer(&daemon.last_run("app"), "approve"), 202);
    daemon.reaches("app", &second, "in_sync");
}

#[test]
fn forgetting_counts_as_deleting_and_summaries_count_what_changes_only_the_state() {
    let site = Site::new();
    let objects = |names: &str| String::from_iter(names.split(' ').map(|name| data(name, "1")));
    let forget = |name| format!("removed {{\n from = terraform_data.{name}\n}}\n");
    let names = ["guarded", "most", "some"];
    let guarded = "apply = 'auto'\nprotect = ['terraform_data.a']";
    site.configure(&[("guarded", guarded), ("most", "new = true"), ("some", "new = true")]);
    let three = objects("a b c");
    let first = site.push(&names.map(|name| (name, three.as_str())));
    let daemon = site.serve();
    for name in names {
        daemon.reaches(name, &first, "in_sync");
    }

    let adopt = "moved {\n from = terraform_data.c\n to = terraform_data.d\n}\n\
                 import {\n to = terraform_data.e\n id = \"e\"\n}\nresource \"terraform_data\" \"e\" {}\n";
    let second = site.push(&[
        ("guarded", &(forget("a") + &objects("b c"))),
        ("most", &(forget("a") + &forget("b") + &objects("c"))),
        ("some", &(forget("a") + &objects("b d") + adopt)),
    ]);
    for (name, reason) in [
        ("guarded", "the plan forgets what is protected: terraform_data.a"),
        ("most", "the plan forgets most of the stack: 2 of 3 objects"),
    ] {
        let stack = daemon.reaches(name, &second, "awaiting_approval");
        assert_eq!((&stack["reason"], &stack["resources"]), (&reason.into(), &3.into()));
    }
    daemon.reaches("some", &second, "in_sync");
    let counts =
        json!({ "add": 0, "change": 0, "destroy": 0, "forget": 1, "import": 1, "move": 1 });
    assert_eq!(daemon.last_run("some")["summary"], counts);
    let listed = output_of(&mut daemon.client(&site, &["runs", "some"]));
    assert_mentions(listed, "+0 ~0 -0, 1 to forget, 1 to import, 1 to move");
}

#[test]
fn the_policy_command_gets_every_constant_that_is_no_secret() {
    let site = Site::without_sandbox();
    site.configure(&[("app", "policy_command = ['sh', '-c', 'cat > judged; false']")]);
    let module = r#"
        terraform {
          required_providers { postgresql = { source = "cyrilgdn/postgresql" } }
        }
        provider "postgresql" {
          host     = "127.0.0.1"
          password = "pw"
        }
        module "child" {
          source = "../child"
          count  = 0
          open   = "an argument"
          shut   = "hunter2"
        }
        resource "terraform_data" "a" {
          provisioner "local-exec" { command = "echo hello" }
        }
    "#;
    let child =
        "variable \"open\" {}\nvariable \"shut\" {\n sensitive = true\n default = \"hunter3\"\n}\n";
    let commit = site.push(&[("app", module), ("child", child)]);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "blocked");
    let constants = |plan: &Json| {
        [
            "provider_config/postgresql/expressions/host",
            "root_module/resources/0/provisioners/0/expressions/command",
            "root_module/module_calls/child/count_expression",
            "root_module/module_calls/child/expressions/open",
            "provider_config/postgresql/expressions/password",
        ]
        .map(|at| plan.pointer(&format!("/configuration/{at}/constant_value")).unwrap().clone())
    };
    let (judged, hidden) = (site.read("judged"), json!("(sensitive value)"));
    let expected =
        [json!("127.0.0.1"), json!("echo hello"), json!(0), json!("an argument"), hidden.clone()];
    assert_eq!(constants(&serde_json::from_str(&judged).unwrap()), expected);
    assert!(!judged.contains("hunter"), "{judged}");
    let for_viewers = daemon.get(&format!("/runs/{}/plan", daemon.last_run("app")["id"]));
    assert!(constants(&for_viewers).iter().all(|constant| *constant == hidden));
}
