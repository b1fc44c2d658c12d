//! Quick checks: what they notice, what they spare, and the processes that they keep.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;

use super::support::{Daemon, Postgres, Site, data, eventually, is_running};

const OFTEN: &str = "interval = '200ms'\napply = 'auto'";

fn quick(daemon: &Daemon, result: &str) -> f64 {
    daemon.metric("aplomb_quick_checks_total", &[("result", result)])
}

/// Waits for four more checks of the stack, without asking for any.
fn let_it_check(daemon: &Daemon, stack: &str) {
    let checks = || daemon.metric("aplomb_checks_total", &[("stack", stack)]);
    let before = checks();
    eventually(checks, |now| *now >= before + 4.0);
}

fn calls(daemon: &Daemon, call: &str) -> f64 {
    daemon.metric("aplomb_provider_calls_total", &[("call", call)])
}

/// Its checks read, and neither start a full run nor ask anything that was answered before.
#[track_caller]
fn assert_steady(daemon: &Daemon, stack: &str) {
    let_it_check(daemon, stack);
    let spared = ["ValidateResourceConfig", "UpgradeResourceState", "PlanResourceChange"];
    let counts = || (spared.map(|call| calls(daemon, call)), quick(daemon, "closer"));
    let (before, reads) = (counts(), calls(daemon, "ReadResource"));
    let_it_check(daemon, stack);
    assert_eq!(counts(), before);
    assert!(calls(daemon, "ReadResource") > reads);
}

/// A data source that runs `script`, in which `$PPID` is the provider's process.
fn external(script: &str) -> String {
    format!(r#"data "external" "it" {{ program = ["sh", "-c", {script:?}] }}"#)
        + "\noutput \"it\" { value = data.external.it.result }\n"
}

#[test]
fn a_quick_check_notices_objects_data_and_secrets_and_spares_known_drift() {
    let (site, target) = (Site::without_sandbox(), Postgres::start());
    let lines = format!("{OFTEN}\ndrift = 'report'\nvars.secret = {{ file = 'secret' }}");
    site.configure(&[("app", &lines)]);
    site.write("secret", "first");
    site.write("source", "first");
    let module = target.provider()
        + r#"variable "secret" {}
             resource "postgresql_role" "changed" { name = "changed" }
             resource "postgresql_role" "deleted" { name = "deleted" }
             data "local_file" "source" { filename = "$SITE/source" }
             resource "local_sensitive_file" "copy" {
               filename = "$SITE/copy"
               content  = "${data.local_file.source.content} ${var.secret}"
             }
          "#;
    let commit = site.push(&[("app", &module)]);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "in_sync");
    assert_steady(&daemon, "app");

    site.write("source", "second");
    eventually(|| site.read("copy"), |copy| copy == "second first");
    assert_steady(&daemon, "app");
    site.write("secret", "second");
    eventually(|| site.read("copy"), |copy| copy == "second second");
    assert_steady(&daemon, "app");

    // A commit elsewhere costs no full run either.
    let plans = calls(&daemon, "PlanResourceChange");
    daemon.reaches("app", &site.push(&[("other", &data("a", "1"))]), "in_sync");
    let_it_check(&daemon, "app");
    assert_eq!(calls(&daemon, "PlanResourceChange"), plans);

    for (sql, count) in [("ALTER ROLE changed CONNECTION LIMIT 7", 1), ("DROP ROLE deleted", 2)] {
        target.sql(sql);
        eventually(|| daemon.items("/stacks/app/drift").len(), |found| *found == count);
        assert_steady(&daemon, "app");
        assert_eq!(daemon.get("/stacks/app")["status"], "drifted");
    }
    target.sql("ALTER ROLE changed CONNECTION LIMIT 8");
    eventually(
        || daemon.items("/stacks/app/drift"),
        |drift| drift.iter().any(|it| it["attributes"][0]["actual"] == 8),
    );
}

#[test]
fn after_credentials_change_under_the_same_name_the_old_ones_get_no_call() {
    let (site, mut old, new) = (Site::without_sandbox(), Postgres::start(), Postgres::start());
    let port = |server: &Postgres| url::Url::parse(&server.url()).unwrap().port().unwrap();
    let old_port = port(&old);
    let by_env = format!("{OFTEN}\nenv.PGPORT = {{ file = 'port' }}");
    let by_file = format!("{OFTEN}\nenv.CREDENTIALS = '$SITE/credentials'");
    site.configure(&[("by_env", &by_env), ("by_file", &by_file)]);
    site.write("port", &old_port.to_string());
    site.write("credentials", "old");
    let provider = old.provider().replace(&old_port.to_string(), "null");
    let commit = site.push(&[
        ("by_env", &(provider + "resource \"postgresql_role\" \"a\" { name = \"a\" }")),
        ("by_file", &external("echo $PPID >> $SITE/callers; echo {}")),
    ]);
    let daemon = site.serve();
    for stack in ["by_env", "by_file"] {
        daemon.reaches(stack, &commit, "in_sync");
        let_it_check(&daemon, stack);
    }
    let callers = || site.read("callers").lines().rev().map(str::to_owned).collect::<Vec<_>>();
    let before = callers();
    assert_eq!(before[0], before[1], "one process serves check after check");

    site.write("credentials", "new");
    site.write("port", &port(&new).to_string());
    daemon.reaches("by_env", &commit, "awaiting_approval");
    daemon.answer(&daemon.last_run("by_env"), "approve");
    eventually(|| new.sql("SELECT count(*) FROM pg_roles WHERE rolname = 'a'"), |it| it == "1");
    eventually(callers, |now| now[0] != before[0]);
    eventually(|| is_running(before[0].parse().unwrap()), |runs| !runs);
    site.write("callers", "");
    old.stop();
    let old_account = TcpListener::bind(("127.0.0.1", old_port)).unwrap();
    old_account.set_nonblocking(true).unwrap();
    let_it_check(&daemon, "by_env");
    let_it_check(&daemon, "by_file");
    assert_eq!(old_account.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert!(!callers().is_empty() && !callers().contains(&before[0]));
}

#[test]
fn what_a_pooled_process_has_cached_is_found_by_the_next_full_check() {
    let site = Site::without_sandbox();
    site.configure(&[("seldom", OFTEN), ("soon", &format!("{OFTEN}\nfull_check_interval = '3s'"))]);
    site.write("value", r#"{"a":"old"}"#);
    let module = external("[ -e $SITE/$PPID ] || cp $SITE/value $SITE/$PPID; cat $SITE/$PPID");
    let commit = site.push(&[("seldom", &module), ("soon", &module)]);
    let daemon = site.serve();
    for stack in ["seldom", "soon"] {
        daemon.reaches(stack, &commit, "in_sync");
        let_it_check(&daemon, stack);
    }
    site.write("value", r#"{"a":"new"}"#);
    let value = |stack| daemon.items(&format!("/stacks/{stack}/outputs"))[0]["value"]["a"].clone();
    eventually(|| value("soon"), |value| value == "new");
    assert_eq!(value("seldom"), "old");

    // The stale process neither undoes that nor goes on raising alarms.
    let_it_check(&daemon, "soon");
    let alarms = quick(&daemon, "closer");
    let_it_check(&daemon, "soon");
    assert_eq!((value("soon"), quick(&daemon, "closer")), ("new".into(), alarms));
}

#[test]
fn plans_are_asked_for_again_at_each_full_check_and_for_types_that_are_never_remembered() {
    let site = Site::new();
    site.configure(&[("full", &format!("{OFTEN}\nfull_check_interval = '2s'")), ("never", OFTEN)]);
    site.add_settings("providers.'hashicorp/random'.never_remember = ['random_pet']");
    let commit = site.push(&[
        ("full", r#"resource "null_resource" "a" {}"#),
        ("never", r#"resource "random_pet" "a" {}"#),
    ]);
    let daemon = site.serve();
    for (stack, provider) in [("full", "null"), ("never", "random")] {
        daemon.reaches(stack, &commit, "in_sync");
        let provider = format!("registry.opentofu.org/hashicorp/{provider}");
        let labels = [("provider", provider.as_str()), ("call", "PlanResourceChange")];
        let plans = || daemon.metric("aplomb_provider_calls_total", &labels);
        let before = plans();
        eventually(plans, |now| *now >= before + 2.0);
    }
    assert!(quick(&daemon, "same") > 0.0 && quick(&daemon, "closer") == 0.0);
}

#[test]
fn stacks_with_the_same_relative_file_name_never_see_each_others_file() {
    let site = Site::new();
    let lines = ["a", "b"].map(|name| format!("{OFTEN}\ndrift = 'report'\nvars.text = '{name}'"));
    site.configure(&[("a", &lines[0]), ("b", &lines[1])]);
    let module = r#"variable "text" {}
                    resource "local_file" "it" {
                      filename = "same-name"
                      content  = var.text
                    }"#;
    let commit = site.push(&[("a", module), ("b", module)]);
    let daemon = site.serve();
    for stack in ["a", "b"] {
        daemon.reaches(stack, &commit, "in_sync");
        let_it_check(&daemon, stack);
    }
    assert_eq!(quick(&daemon, "closer"), 0.0);
    assert_eq!(daemon.metric("aplomb_provider_processes", &[]), 2.0);
    assert!(daemon.metric("aplomb_provider_memory_bytes", &[]) > 1e6);

    let file = site.checkout("b").join("b/same-name");
    fs::remove_file(&file).unwrap();
    eventually(|| fs::read_to_string(&file).unwrap_or_default(), |text| text == "b");
    let_it_check(&daemon, "a");
    assert_eq!(daemon.get("/stacks/a")["status"], "in_sync");
}

#[test]
fn a_shared_process_serves_several_stacks_from_an_empty_folder_and_throttling_causes_no_run() {
    let site = Site::without_sandbox();
    site.configure(&[("a", OFTEN), ("b", OFTEN)]);
    site.add_settings("providers.'hashicorp/external'.shared = true");
    let module = external(
        "[ -e $SITE/busy ] && echo Rate exceeded >&2 && exit 1; echo $PPID $(ls) >> $SITE/callers; echo {}",
    );
    let commit = site.push(&[("a", &module), ("b", &module)]);
    let daemon = site.serve();
    for stack in ["a", "b"] {
        daemon.reaches(stack, &commit, "in_sync");
    }
    site.write("callers", "");
    let_it_check(&daemon, "a");
    let_it_check(&daemon, "b");
    let callers = site.read("callers");
    let first = callers.lines().next().unwrap();
    assert!(first.parse::<u32>().is_ok() && callers.lines().all(|it| it == first), "{callers}");

    site.write("busy", "");
    eventually(|| quick(&daemon, "throttled"), |count| *count >= 2.0);
    assert_eq!((quick(&daemon, "closer"), daemon.history("a").len()), (0.0, 1));
}

#[test]
fn processes_are_retired_by_age_by_size_and_for_room_without_failing_a_check() {
    for limit in ["max_age = '500ms'", "process_memory = '1MiB'", "memory = '1MiB'"] {
        let site = Site::without_sandbox();
        site.configure(&[("app", OFTEN)]);
        site.add_settings(&format!("pool.{limit}"));
        let commit = site.push(&[("app", &external("echo $PPID >> $SITE/callers; echo {}"))]);
        let daemon = site.serve();
        daemon.reaches("app", &commit, "in_sync");
        site.write("callers", "");
        let callers = || site.read("callers").lines().flat_map(str::parse).collect::<Vec<u32>>();
        let ids = eventually(callers, |ids| ids.first() != ids.last());
        eventually(|| is_running(ids[0]), |runs| !runs);
        assert_eq!(quick(&daemon, "closer"), 0.0, "{limit}");
    }
}

#[test]
fn only_a_pooled_process_whose_reads_have_a_limit_keeps_to_one_core() {
    for (reads_per_second, pooled) in [(100, "1"), (0, "all")] {
        let site = Site::without_sandbox();
        site.configure(&[("app", OFTEN)]);
        site.add_settings(&format!(
            "providers.'hashicorp/external'.reads_per_second = {reads_per_second}"
        ));
        let module = external("(printenv GOMAXPROCS || echo all) >> $SITE/cores; echo {}");
        let commit = site.push(&[("app", &module)]);
        let daemon = site.serve();
        daemon.reaches("app", &commit, "in_sync");
        let_it_check(&daemon, "app");
        let cores = site.read("cores");
        assert_eq!((cores.lines().next(), cores.lines().last()), (Some("all"), Some(pooled)));
    }
}
