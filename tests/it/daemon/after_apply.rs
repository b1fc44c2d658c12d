//! A stack's command gets the outputs after each whole apply.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value as Json, json};

use super::support::{Site, assert_mentions, data, eventually, file, is_running};

const OUTPUTS: &str = r#"
    output "hosts" { value = { web1 = "192.0.2.1" } }
    output "password" {
      value     = "hunter2"
      sensitive = true
    }
"#;

fn shell(script: &str) -> String {
    format!("['sh', '-c', '{script}']")
}

#[test]
fn the_command_follows_each_whole_apply_and_is_retried_without_another() {
    let site = Site::without_sandbox();
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/after-apply/ansible-inventory");
    std::os::unix::fs::symlink(example, site.path("inventory")).unwrap();
    let with = |command: &str| format!("apply = 'auto'\nenv.WORD = 'own'\nafter_apply = {command}");
    let record =
        "echo $APLOMB_STACK $APLOMB_RUN $APLOMB_COMMIT $WORD >> calls; tee given; test -e ready";
    site.configure(&[
        ("app", &with(&shell(record))),
        ("web-eu", &with("['./inventory', 'hosts.json', 'touch', 'played']")),
        ("slow", &with("{ run = ['sleep', '600'], timeout = '100ms' }")),
        ("half", &with("['touch', 'too-early']")),
    ]);
    let failing = "resource \"terraform_data\" \"y\" {\n provisioner \"local-exec\" { command = \"false\" }\n}";
    let commit = site.push(&[
        ("app", &(file("motd", "hello") + OUTPUTS)),
        ("web-eu", OUTPUTS),
        ("slow", OUTPUTS),
        ("half", &(data("x", "1") + failing)),
    ]);
    let daemon = site.serve();

    let reason = daemon.reaches("app", &commit, "failed")["reason"].clone();
    assert_mentions(reason.clone(), "`after_apply` failed with exit status: 1");
    assert_mentions(reason, r#""value":"(sensitive value)""#);
    site.write("ready", "");
    daemon.reaches("app", &commit, "in_sync");
    assert_eq!(daemon.history("app"), ["commit applied"]);
    let call = || format!("app {} {commit} own\n", daemon.last_run("app")["id"]);
    let calls = site.read("calls");
    assert!(calls.starts_with(&call().repeat(2)), "{calls}");
    assert_eq!(
        serde_json::from_str::<Json>(&site.read("given")).unwrap(),
        json!({
            "hosts": {
                "sensitive": false,
                "type": ["object", { "web1": "string" }],
                "value": { "web1": "192.0.2.1" },
            },
            "password": { "sensitive": true, "type": "string", "value": "hunter2" },
        })
    );
    fs::remove_file(site.path("motd")).unwrap();
    daemon.check("app");
    assert_eq!(daemon.history("app"), ["commit applied", "drift applied"]);
    assert_eq!(site.read("calls"), calls + &call());
    let log = daemon.process.stdout() + &daemon.process.stderr();
    assert!(log.contains("192.0.2.1") && !log.contains("hunter2"), "{log}");

    daemon.reaches("web-eu", &commit, "in_sync");
    let hosts = json!({ "web1": { "ansible_host": "192.0.2.1" } });
    assert_eq!(
        serde_json::from_str::<Json>(&site.read("hosts.json")).unwrap(),
        json!({ "web_eu": { "hosts": hosts, "vars": { "aplomb_commit": commit } } })
    );
    assert!(site.path("played").exists());

    let slow = daemon.reaches("slow", &commit, "failed");
    assert_eq!(slow["reason"], "`after_apply` did not end within 100ms");
    daemon.reaches("half", &commit, "failed");
    assert!(!site.path("too-early").exists());
}

#[test]
fn a_command_dies_with_the_daemon_and_is_run_again() {
    let site = Site::without_sandbox();
    let script = "if test -e pid; then cat > given; else sleep 600 & echo $! > pid; wait; fi";
    site.configure(&[("app", &format!("apply = 'auto'\nafter_apply = {}", shell(script)))]);
    let commit = site.push(&[("app", OUTPUTS)]);
    let daemon = site.serve();
    let pid = eventually(|| site.read("pid").trim().parse().ok(), Option::is_some).unwrap();
    let children = daemon.process.descendants();
    daemon.process.signal(Signal::KILL);
    eventually(|| is_running(pid), |running| !running);
    eventually(|| children.iter().any(|(id, _)| is_running(*id)), |any| !any);

    let daemon = site.serve();
    daemon.reaches("app", &commit, "in_sync");
    assert_mentions(site.read("given"), "192.0.2.1");
    assert_eq!(daemon.history("app"), ["commit applied"]);
}
