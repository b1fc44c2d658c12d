//! New inputs are evaluated in a process that has a memory limit and can be ended.

use rustix::process::Signal;

use super::support::{Daemon, Site, assert_mentions, data, eventually, is_running};

const GREEDY: &str = r#"
locals { numbers = flatten([for a in range(20) : range(1000)]) }
resource "terraform_data" "many" {
  count = 1000
  input = local.numbers
}
"#;
/// One call that takes hours, if `local.width` is 1,000,000.
const ENDLESS: &str =
    r#"output "a" { value = length(regexall(".*[^ ]| ", format("%${local.width}s", ""))) }"#;

fn runners(daemon: &Daemon) -> Vec<u32> {
    let all = daemon.process.descendants().into_iter();
    all.filter(|(_, name)| name == "aplomb-runner").map(|(id, _)| id).collect()
}

/// Waits for a runner that has used a second of CPU time.
fn busy_runner(daemon: &Daemon) -> u32 {
    let is_busy = |id: &u32| {
        let stat = std::fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
        stat.split(' ').nth(13).is_some_and(|ticks| ticks.parse::<u64>().unwrap() >= 100)
    };
    eventually(|| runners(daemon).into_iter().find(is_busy), Option::is_some).unwrap()
}

#[test]
fn a_commit_that_exhausts_its_runner_fails_alone_and_is_tried_again_only_when_asked() {
    let site = Site::new();
    site.configure(&[("bad", "apply = 'auto'"), ("good", "apply = 'auto'")]);
    site.add_settings("runner_memory = '200MiB'");
    let counted = r#"data "external" "count" { program = ["sh", "-c", "echo >> ~/plans; echo '{\"n\": \"20\"}'"] }"#;
    let greedy =
        counted.to_owned() + &GREEDY.replace("range(20)", "range(data.external.count.result.n)");
    let commit = site.push(&[("bad", &greedy), ("good", &data("a", "1"))]);
    let plans = || site.read("data/stacks/bad/home/plans").len();
    let daemon = site.serve();
    assert_mentions(
        daemon.reaches("bad", &commit, "failed")["reason"].clone(),
        "`runner_memory` allows, which is 200 MiB",
    );
    assert_eq!(daemon.history("bad"), ["commit failed"]);
    let tried = plans();

    daemon.stop();
    let elsewhere = site.push(&[("good", &data("a", "2"))]);
    let daemon = site.serve();
    daemon.reaches("good", &elsewhere, "in_sync");
    eventually(|| daemon.process.stderr(), |log| log.contains("It is not tried again"));
    assert_eq!(plans(), tried);

    daemon.call("POST", "/stacks/bad/reconcile");
    eventually(plans, |now| *now > tried);
    daemon.reaches("bad", &site.push(&[("bad", &data("a", "1"))]), "in_sync");
}

#[test]
fn a_revert_a_cancellation_and_a_stop_each_end_a_function_that_never_returns() {
    let site = Site::new();
    site.configure(&[("app", "apply = 'auto'")]);
    let module = |width: usize| format!("locals {{ width = {width} }}\n{ENDLESS}");
    let push = |daemon: &Daemon, width| {
        let commit = site.push(&[("app", &module(width))]);
        daemon.call("POST", "/stacks/app/reconcile");
        commit
    };
    let first = site.push(&[("app", &module(1))]);
    let settings = site.read("aplomb.toml").replace("poll = '1h'", "poll = '200ms'");
    site.write("aplomb.toml", &settings);
    let mut daemon = site.serve();
    daemon.reaches("app", &first, "in_sync");

    push(&daemon, 1_000_000);
    let runner = busy_runner(&daemon);
    daemon.reaches("app", &push(&daemon, 2), "in_sync");
    assert!(!is_running(runner));

    let commit = push(&daemon, 1_000_000);
    let runner = busy_runner(&daemon);
    assert_eq!(daemon.answer(&daemon.last_run("app"), "cancel"), 202);
    eventually(|| is_running(runner), |is_running| !is_running);
    assert_mentions(daemon.reaches("app", &commit, "failed")["reason"].clone(), "not tried again");
    assert_eq!(runners(&daemon), [0_u32; 0]);

    push(&daemon, 999_999);
    busy_runner(&daemon);
    daemon.process.signal(Signal::TERM);
    assert_eq!(daemon.process.wait(), Some(0));
}

#[test]
fn an_apply_that_exhausts_its_runner_keeps_what_it_did() {
    let site = Site::new();
    site.configure(&[("app", "apply = 'auto'")]);
    site.add_settings("runner_memory = '200MiB'");
    let late = r#"output "a" { value = length([for n in range(terraform_data.n.output) : format("%1000000s", n)]) }"#;
    let commit = site.push(&[("app", &(data("n", "250") + late))]);
    let daemon = site.serve();
    assert_mentions(daemon.reaches("app", &commit, "failed")["reason"].clone(), "`runner_memory`");
    assert_eq!(daemon.items("/stacks/app/resources").len(), 1);
    daemon.reaches("app", &site.push(&[("app", &data("n", "250"))]), "in_sync");
}

#[test]
fn a_plan_that_waits_is_checked_without_a_process() {
    let site = Site::new();
    site.configure(&[("app", "apply = 'manual'\ninterval = '1s'")]);
    let commit = site.push(&[("app", &data("a", "1"))]);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "awaiting_approval");
    eventually(
        || daemon.metric("aplomb_quick_checks_total", &[("result", "same")]),
        |it| *it > 1.0,
    );
    assert_eq!(runners(&daemon), [0_u32; 0]);
    assert_eq!(daemon.answer(&daemon.last_run("app"), "approve"), 202);
    daemon.reaches("app", &commit, "in_sync");
}

#[test]
fn the_output_of_a_provisioner_is_bounded_in_the_log() {
    let site = Site::new();
    site.configure(&[("app", "apply = 'auto'")]);
    let module = r#"resource "terraform_data" "a" {
                      provisioner "local-exec" { command = "seq 3000000; head -c 30000000 /dev/zero | tr '\\0' x" }
                    }"#;
    let commit = site.push(&[("app", module)]);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "in_sync");
    let log = daemon.process.stderr();
    assert!(log.contains("\"message\":\"1000\"") && log.len() < 4 << 20, "{} bytes", log.len());
}

#[test]
fn a_revert_ends_a_plan_that_waits_for_a_provider() {
    let site = Site::new();
    site.configure(&[("app", "apply = 'auto'")]);
    site.push(&[("app", r#"data "external" "hung" { program = ["sleep", "600"] }"#)]);
    let daemon = site.serve();
    let sleeper = || daemon.process.descendants().into_iter().find(|(_, name)| name == "sleep");
    let (id, _) = eventually(sleeper, Option::is_some).unwrap();
    daemon.reaches("app", &site.push(&[("app", &data("a", "1"))]), "in_sync");
    eventually(|| is_running(id), |is_running| !is_running);
}
