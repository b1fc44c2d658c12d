//! In Chromium: a run's page says only what is so, and has its log.

use crate::daemon::support::{
    Browser, Process, Site, assert_mentions, data, eventually, output_of,
};

const LOUD: &str = r#"
resource "terraform_data" "loud" {
  provisioner "local-exec" {
    command = <<-EOT
      printf '\033[32mstarting\033[0m with %s\n' "$PASSWORD"
      until [ -e '$SITE/gate/open' ]; do sleep 0.1; done
      seq 100000
      echo "ERROR: $((6 * 7)) disks are full"
      echo cleaning up
      exit 1
    EOT
  }
}
"#;
const SLOW: &str = "resource \"time_sleep\" \"slow\" {\n create_duration = \"1h\"\n provisioner \"local-exec\" { command = \"true\" }\n}";

#[test]
fn in_a_browser_a_run_has_a_live_log_and_its_page_claims_nothing_false() {
    let site = Site::new();
    site.write("password", "never-in-a-log");
    site.write("gate/shut", "");
    site.configure(&[
        ("loud", "apply = 'manual'\nenv.PASSWORD = { file = 'password' }"),
        ("slow", "new = true"),
    ]);
    let first = site.push(&[("loud", "locals {}"), ("slow", SLOW)]);
    let daemon = site.serve();
    daemon.reaches("slow", &first, "applying");
    daemon.reaches("loud", &first, "in_sync");
    daemon.call("POST", "/stacks/loud/pause");
    site.push(&[("loud", LOUD)]);
    let run =
        eventually(|| daemon.last_run("loud"), |it| it["status"] == "awaiting_approval")["id"]
            .to_string();
    daemon.call("POST", "/stacks/loud/resume");

    let page = format!("{}/runs/{run}", daemon.url);
    let browser = Browser::enter(&site, &format!("{page}?done=approve"), &daemon.token);
    assert_eq!(browser.texts("#reason, #receipt, #paused"), ["apply is manual"]);
    browser.script("const it = document.querySelector('[formaction]'); it.click(); it.click()");
    browser.shows("#receipt", "Your approval is saved");
    browser.shows("#log", "starting with (sensitive value)");
    let mut following = Process::start(&mut daemon.client(&site, &["logs", &run, "--follow"]));
    following.wait_for_text("starting with");
    site.write("gate/open", "");
    browser.shows("#log", "create failed");
    browser.picture("run-log");
    assert_eq!(following.wait(), Some(0));
    let log = output_of(&mut daemon.client(&site, &["logs", &run]));
    assert_eq!(following.stdout().trim(), log);
    for part in ["create started", "loud: 1\n", "lines are left out", "loud: 100000\n", "error: "] {
        assert_mentions(&*log, part);
    }
    assert!(!log.contains("never-in-a-log") && !log.contains("u001b"));
    assert_mentions(
        daemon.get(&format!("/runs/{run}"))["reason"].take(),
        "(ERROR: 42 disks are full)",
    );

    let fixed = site.push(&[("loud", &data("quiet", "1"))]);
    daemon.reaches("loud", &fixed, "awaiting_approval");
    browser.open(&page);
    browser.shows("#reason", "not tried again");
    daemon.answer(&daemon.last_run("loud"), "approve");
    daemon.reaches("loud", &fixed, "in_sync");
    for (tab, clicks, cause) in [
        ("", &["More…", "Refresh the state"][..], "admin asked to refresh"),
        ("/resources", &["Replace…", "Replace it"], "admin asked to replace terraform_data.quiet"),
        ("", &["More…", "Plan to destroy"], "admin asked to destroy"),
    ] {
        browser.open(&format!("{}/stacks/loud{tab}", daemon.url));
        clicks.iter().for_each(|it| browser.click(it));
        browser.shows("#facts", cause);
        daemon.answer(
            &eventually(|| daemon.last_run("loud"), |it| it["status"] != "planning"),
            "reject",
        );
    }

    let slow = daemon.last_run("slow")["id"].to_string();
    drop(daemon);
    let daemon = site.serve();
    daemon.reaches("slow", &fixed, "blocked");
    let browser = Browser::enter(&site, &format!("{}/runs/{slow}", daemon.url), &daemon.token);
    browser.shows("#reason", "but not the result of time_sleep.slow");
    browser.shows("#progress", "cut off");
    browser.click("See what the stack needs now");
    browser.click("create it again");
    browser.shows("#timeline", "admin answered: it does not exist");
}
