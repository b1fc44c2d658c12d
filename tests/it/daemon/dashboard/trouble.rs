//! In Chromium: trouble shows, and neither a race nor a proxy spoils a page.

use rustix::process::Signal;
use serde_json::json;

use crate::daemon::support::{Browser, Site, data, eventually};

#[test]
fn in_a_browser_no_pause_glob_or_hang_hides_trouble_and_no_race_loses_anything() {
    let site = Site::new();
    site.configure(&[("prod-broken", ""), ("prod-waits", ""), ("dev-prod", "new = true")]);
    site.add_tables(
        "[repositories.lost]\nurl = 'absent.git'\n[stacks.team]\nrepository = 'lost'\npath = '*'",
    );
    site.add_settings("external_url = 'http://127.0.0.1/ops/aplomb'");
    let many = "resource \"terraform_data\" \"n\" {\n count = 101\n input = \"plain\"\n}";
    let commit = site.push(&[
        ("prod-broken", &data("a", "var.absent")),
        ("prod-waits", &data("a", "1")),
        ("dev-prod", many),
    ]);
    let daemon = site.serve();
    for (stack, status) in
        [("prod-broken", "failed"), ("prod-waits", "awaiting_approval"), ("dev-prod", "in_sync")]
    {
        daemon.reaches(stack, &commit, status);
    }
    for stack in ["prod-broken", "prod-waits"] {
        daemon.call("POST", &format!("/stacks/{stack}/pause"));
    }
    let top = format!("{}/ops/aplomb", daemon.url);
    let browser = Browser::enter(&site, &top, &daemon.token);
    let lists =
        |names: &[&str]| drop(eventually(|| browser.texts("#stacks .name a"), |it| it == names));

    browser.shows("h1", "2 of 3 stacks need attention");
    browser.shows(".glob", "stacks.team has no stacks, since lost cannot be fetched");
    let links = "return [...document.querySelectorAll('[href], [src], [action]')].map(it => it.href ?? it.src ?? it.action)";
    assert!(
        browser
            .script(links)
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it.as_str().unwrap().starts_with(&top))
    );
    browser.emulate([800, 600], "light");
    assert!(
        browser.script("return document.querySelector('#stacks .wide').offsetWidth").as_u64()
            > Some(500)
    );
    browser.picture("fleet-trouble");
    for (search, names) in [
        ("prod-*", &["prod-broken", "prod-waits"][..]),
        ("failed", &["prod-broken"]),
        ("in+sync", &["dev-prod"]),
    ] {
        browser.open(&format!("{top}/?q={search}"));
        lists(names);
    }
    browser.open(&top);
    browser.script("document.querySelector('[name=q]').value = 'waits'; document.querySelector('.chips .idle').click()");
    lists(&["prod-waits"]);

    // Someone else pauses the stack while this page is out of date.
    browser.open(&format!("{top}/stacks/dev-prod"));
    browser.script("window.fetch = () => new Promise(() => {})");
    let other = daemon
        .call_with("POST", "/tokens", &json!({ "name": "other", "role": "operator" }).to_string())
        .json();
    daemon.send("POST", "/api/v1/stacks/dev-prod/pause", other["token"].as_str(), "");
    browser.click("Pause");
    browser.click("Pause the stack");
    browser.shows("main", "already paused by other");
    browser.shows("nav", "Runs");

    browser.open(&format!("{top}/runs/one"));
    browser.shows("main", "not one that aplomb gives out");
    browser.shows("nav", "Runs");

    browser.open(&format!("{top}/stacks/dev-prod/resources"));
    assert_eq!(
        browser.texts("#resources summary code")[9..11],
        ["terraform_data.n[9]", "terraform_data.n[10]"]
    );
    browser.click("terraform_data.n[0]");
    assert!(browser.texts("#resources [open] td").contains(&"\"plain\"".into()));
    browser.emulate([375, 740], "light");
    assert_eq!(browser.script("return document.querySelector('.brand').ariaLabel"), "aplomb");
    let width = "document.documentElement.style.fontSize = '200%'; return document.documentElement.scrollWidth";
    assert!(browser.script(width).as_u64() <= Some(375));

    browser.open(&top);
    browser.shows("#connection", "Live");
    browser.script(
        "window.own = fetch; window.fetch = async () => new Response('Not found', { status: 404 })",
    );
    daemon.call("POST", "/stacks/dev-prod/resume");
    browser.shows("#connection", "Out of date");
    browser.script("window.fetch = window.own");
    browser.shows("#connection", "Live");
    assert_eq!(browser.script("return 'own' in window"), true);

    daemon.process.signal(Signal::STOP);
    browser.shows("#connection", "Out of date");
    daemon.process.signal(Signal::CONT);
    browser.shows("#connection", "Live");
}
