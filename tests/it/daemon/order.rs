//! Stacks that depend on stacks.

use serde_json::json;

use super::support::{Process, Site, assert_mentions, eventually};

/// Notes in `order` each time that it is made.
fn step(name: &str, trigger: &str, first: &str) -> String {
    format!(
        "resource \"terraform_data\" \"step\" {{\n  triggers_replace = {trigger}\n  \
         provisioner \"local-exec\" {{ command = \"{first}; printf {name} >> $SITE/order\" }}\n}}\n"
    )
}

#[test]
fn consumers_follow_their_producers_and_wait_for_one_that_has_failed() {
    let site = Site::without_sandbox();
    site.configure(&[
        ("c", "apply = 'auto'\ndepends_on = ['b']"),
        ("b", "apply = 'auto'\nvars.zones = { stack = 'a', output = 'zones' }\nvars.key = { stack = 'a', output = 'key' }"),
        ("a", "apply = 'auto'"),
        ("typo", "vars.x = { stack = 'a', output = 'nothing' }"),
    ]);
    let a = |version: u8, zone: &str, first| {
        step("a", &version.to_string(), first)
            + &format!("output \"zones\" {{ value = toset([\"{zone}\"]) }}\n")
            + "output \"key\" {\n  value = \"hunter2\"\n  sensitive = true\n}\n"
    };
    let b = step("b", "[for zone in var.zones : zone]", "true")
        + "variable \"zones\" {}\nvariable \"key\" {}\n\
           output \"hidden\" { value = issensitive(var.key) }\n";
    let c = |version: u8| step("c", &version.to_string(), "true");
    let first = site.push(&[("a", &a(1, "x", "sleep 1")), ("b", &b), ("c", &c(1)), ("typo", "")]);
    let daemon = site.serve();
    daemon.reaches("c", &first, "in_sync");
    assert_eq!(site.read("order"), "abc");
    assert_eq!(daemon.items("/stacks/b/outputs")[0]["value"], json!(true));
    assert_eq!(daemon.history("b"), ["commit applied"]);
    let typo = daemon.reaches("typo", &first, "failed");
    assert_mentions(typo["reason"].clone(), "the output `nothing` of the stack `a`");

    // The commit leaves `b` alone, but its new input comes before `c`.
    let second = site.push(&[("a", &a(2, "y", "sleep 1")), ("c", &c(2))]);
    daemon.reaches("c", &second, "in_sync");
    assert_eq!(site.read("order"), "abcabc");
    assert_eq!(daemon.last_run("b")["trigger"], "inputs");

    let third = site.push(&[("a", &a(3, "y", "exit 1")), ("c", &c(3))]);
    let has_failed = |stack: &serde_json::Value| {
        stack["reason"] == "it waits for the stack `a`, which has failed"
            && stack["commit"] == third
    };
    assert_eq!(eventually(|| daemon.get("/stacks/c"), has_failed)["status"], "blocked");
    let fourth = site.push(&[("a", &a(4, "y", "true"))]);
    daemon.reaches("c", &fourth, "in_sync");
    assert_eq!(site.read("order"), "abcabcac");
}

#[test]
fn a_cycle_is_a_mistake_in_the_settings() {
    let site = Site::new();
    site.configure(&[("a", "depends_on = ['b']"), ("b", "vars.x = { stack = 'a', output = 'x' }")]);
    for arguments in [&["check-config", "aplomb.toml"][..], &["serve"]] {
        let refusal = Process::refusal(&mut site.aplomb(arguments));
        assert_mentions(refusal, "line 6: `stacks.a` is in a cycle of dependencies among `a`, `b`");
    }
}

#[test]
fn a_producer_whose_new_variable_waits_holds_its_consumer() {
    let site = Site::without_sandbox();
    let configure = |mode: &str, size: u8| {
        let producer = format!("apply = '{mode}'\nvars.size = {size}");
        let consumer = format!("apply = 'auto'\nvars.size = {size}\ndepends_on = ['p']");
        site.configure(&[("p", &producer), ("c", &consumer)]);
    };
    configure("auto", 1);
    let text = |name| step(name, "var.size", "true") + "variable \"size\" {}\n";
    let commit = site.push(&[("p", &text("p")), ("c", &text("c"))]);
    let daemon = site.serve();
    daemon.reaches("c", &commit, "in_sync");
    configure("manual", 2);
    daemon.reaches("p", &commit, "awaiting_approval");
    assert_mentions(daemon.check("c")["reason"].clone(), "has not applied its new inputs");
    assert_eq!(daemon.answer(&daemon.last_run("p"), "approve"), 202);
    daemon.reaches("c", &commit, "in_sync");
    assert_eq!(site.read("order"), "pcpc");
}
