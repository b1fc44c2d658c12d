//! A night on call, in Chromium. `make screenshots` keeps a picture of each page.

use std::path::Path;

use serde_json::json;

use crate::daemon::support::{Browser, Daemon, Postgres, Site, data, eventually};

const WIDE: [u64; 2] = [1200, 800];
const PHONE: [u64; 2] = [375, 740];
const ENTER: &str = "\u{e007}";
const ESCAPE: &str = "\u{e00c}";
const MARKUP: &str = "<img src=x onerror=alert(1)>";

const SHOP: &str = r#"
    resource "postgresql_role" "app" {
      name             = "shop"
      login            = true
      connection_limit = 20
    }
    resource "postgresql_role" "reports" { name = "reports" }
    module "cache" {
      source = "./cache"
      owner  = postgresql_role.app.name
    }
    resource "terraform_data" "release" { input = [module.cache.id, postgresql_role.reports.name] }
    output "user" { value = postgresql_role.app.name }
    output "password" {
      value     = "never-on-a-page"
      sensitive = true
    }
"#;
const CACHE: &str = r#"
    variable "owner" {}
    resource "terraform_data" "pool" { input = var.owner }
    resource "terraform_data" "shard" {
      count = 3
      input = terraform_data.pool.output
    }
    output "id" { value = terraform_data.shard[0].id }
"#;
const SLOW: &str = r#"
    resource "terraform_data" "first" {}
    resource "terraform_data" "second" {
      depends_on = [terraform_data.first]
      provisioner "local-exec" { command = "sleep 600" }
    }
"#;
/// The create runs out of time, and its provisioner keeps it from being repeated unasked.
const STUCK: &str = r#"
    resource "time_sleep" "migration" {
      create_duration = "1h"
      provisioner "local-exec" { command = "true" }
    }
"#;

struct Night {
    browser: Browser,
    daemon: Daemon,
    database: Postgres,
    site: Site,
}

#[test]
fn a_person_signs_in_sees_drift_appear_approves_its_correction_and_sees_it_applied() {
    let (site, database) = (Site::new(), Postgres::start());
    site.configure(&[
        ("batch", "apply = 'manual'"),
        ("billing", ""),
        ("network", "new = true"),
        ("queue", "new = true\noperation_timeout = '1s'"),
        ("shop", "new = true\ndrift = 'approve'"),
    ]);
    let shop = database.provider() + SHOP;
    let network = data("a_kept", "\"10.0.0.0/16\"") + &data("z_old", "1") + &replaced(1);
    let broken = data("a", &format!("\"{MARKUP}${{var.absent}}\""));
    let modules = [("batch", SLOW), ("billing", &broken), ("network", &network), ("queue", STUCK)];
    site.write("clone/shop/cache/main.tf", CACHE);
    site.write("clone/shop/main.tf", &shop);
    let commit = site.push_as("Platform team", "Limit the shop's connections", &modules);
    let daemon = site.serve();
    let night = Night { browser: Browser::start(&site), daemon, database, site };
    for (stack, status) in [("shop", "in_sync"), ("network", "in_sync"), ("billing", "failed")] {
        night.daemon.reaches(stack, &commit, status);
    }

    night.sign_in();
    night.correct_drift();
    night.look_through_the_stack();
    night.find_an_error_by_keyboard();
    night.read_and_reject_a_plan();
    night.watch_and_cancel_an_apply();
    night.resolve_pause_and_reconcile();
    assert_eq!(night.browser.complaints(), [""; 0]);
    night.get_lost_and_sign_out();
}

fn replaced(version: u8) -> String {
    format!("resource \"terraform_data\" \"y_gateway\" {{\n  triggers_replace = {version}\n}}\n")
}

impl Night {
    fn open(&self, path: &str) {
        self.browser.open(&format!("{}{path}", self.daemon.url));
    }

    /// The page must fit each screen without scrolling sideways.
    #[track_caller]
    fn look(&self, name: &str) {
        let browser = &self.browser;
        for (screen, size, scheme) in [("phone", PHONE, "dark"), ("wide", WIDE, "light")] {
            browser.emulate(size, scheme);
            let page = browser.script(
                "const it = document.documentElement; return [it.scrollWidth, it.scrollHeight]",
            );
            let [width, height]: [u64; 2] = serde_json::from_value(page).unwrap();
            assert!(width <= size[0], "{name} is {width} wide on a {screen} screen");
            let menu = "document.querySelector('.menu[open] form')?.getBoundingClientRect()";
            assert_eq!(browser.script(&format!("return {menu}.left < 0")), false, "{name}");
            if let Some(folder) = std::env::var_os("SCREENSHOTS") {
                browser.emulate([size[0], height], scheme);
                browser.screenshot(&Path::new(&folder).join(format!("{name}-{screen}.png")));
            }
        }
        browser.emulate(WIDE, "light");
    }

    /// `watch` must see what it waits for in the page as it is loaded now.
    #[track_caller]
    fn without_a_reload(&self, watch: impl FnOnce()) {
        self.browser.shows("#connection", "Live");
        self.browser.script("window.isSamePage = true");
        watch();
        assert_eq!(self.browser.script("return window.isSamePage"), true);
    }

    fn sign_in(&self) {
        let browser = &self.browser;
        self.open("/stacks/shop");
        browser.fill("#token", &format!("wrong{ENTER}"));
        browser.shows("[role=alert]", "The token is not valid");
        self.look("sign-in");
        assert!(browser.complaints().iter().all(|it| it.contains("401")));
        browser.fill("#token", &format!("{}{ENTER}", self.daemon.token));
        browser.shows("h1", "shop in sync");
        assert_eq!(browser.script("return document.cookie"), "");
    }

    fn correct_drift(&self) {
        let browser = &self.browser;
        self.without_a_reload(|| {
            // What a person has typed outlasts the update.
            browser.click("Pause");
            browser.fill("[name=reason]", "half a thou");
            self.database.sql("ALTER ROLE shop CONNECTION LIMIT 500 CREATEDB");
            self.daemon.call("POST", "/stacks/shop/reconcile");
            browser.shows("h1", "awaiting approval");
            browser.shows("#drift h3", "postgresql_role.app");
            assert_eq!(browser.script("return document.activeElement.value"), "half a thou");
            browser.press(ESCAPE);
        });
        let sides = ["connection_limit", "20", "500", "create_database", "false", "true"];
        assert_eq!(browser.texts("#drift tbody :is(th, td)"), sides);
        browser.click("Overview");
        self.look("stack");
        self.open("/");
        browser.shows("h1", "4 of 5 stacks need attention");
        assert_eq!(
            browser.texts("#stacks .name a"),
            ["billing", "queue", "shop", "batch", "network"]
        );
        self.look("fleet");

        browser.click("shop");
        browser.click("Review the plan");
        browser.shows(".diff .change", "500 -> 20");
        // The apply cannot end before the page that is to show it is there.
        let lock = self.database.hold("LOCK pg_authid IN EXCLUSIVE MODE");
        browser.click("Approve");
        browser.shows("#receipt", "Your approval is saved");
        self.without_a_reload(|| {
            self.database.release(lock);
            browser.shows("h1", "applied");
            browser.shows("#progress", "postgresql_role.app update");
        });
        assert_eq!(
            self.database.sql("SELECT rolconnlimit FROM pg_roles WHERE rolname = 'shop'"),
            "20"
        );
        self.look("run-applied");
    }

    fn look_through_the_stack(&self) {
        let browser = &self.browser;
        browser.click("shop");
        browser.shows("h1", "in sync");
        browser.shows("#timeline", "Corrected by run");
        self.look("stack-corrected");
        browser.click("Outputs");
        browser.shows("#outputs", "password");
        assert_eq!(browser.texts("#outputs td"), ["(sensitive value)", "\"shop\""]);
        self.look("outputs");

        browser.click("Graph");
        browser.shows("#graph", "4 objects");
        assert_eq!(browser.texts(".node .name"), ["cache", "app", "reports", "release"]);
        self.look("graph-folded");
        browser.click("module.cache");
        browser.shows("#graph", "3 objects · in cache");
        assert_eq!((browser.texts(".node").len(), browser.texts(".edge").len()), (5, 4));
        self.look("graph");
        browser.click("postgresql_role.app");
        browser.shows("#resources [open]", "connection_limit");
        self.open("/stacks/shop/resources");
        browser.click("terraform_data.pool");
        self.look("resources");
    }

    fn find_an_error_by_keyboard(&self) {
        let browser = &self.browser;
        self.open("/");
        self.without_a_reload(|| {
            browser.press("/bill");
            eventually(|| browser.texts("#stacks .name a"), |names| *names == ["billing"]);
        });
        browser.press(ESCAPE);
        assert_eq!(browser.script("return document.querySelector('[name=q]').value"), "bill");
        browser.press(&format!("j{ENTER}"));
        browser.shows("h1", "billing failed");
        self.look("stack-failed");
        browser.press(&format!("j{ENTER}"));
        browser.shows("#diagnostics pre", &format!("input = \"{MARKUP}"));
        assert!(browser.texts("main img").is_empty());
        self.look("run-failed");
    }

    fn read_and_reject_a_plan(&self) {
        let browser = &self.browser;
        let network = data("a_kept", "\"10.8.0.0/16\"") + &data("b_new", "1") + &replaced(2);
        self.site.push_as(
            "Platform team",
            &format!("Move the network {MARKUP}"),
            &[("network", &network)],
        );
        self.open("/stacks/network");
        browser.click("Review the plan");
        browser.shows("#facts", &format!("Move the network {MARKUP}"));
        assert!(browser.texts("main img").is_empty());
        assert_eq!(
            browser.texts("#plan summary .badge"),
            ["destroy", "replace", "update", "create"]
        );
        browser.click("Approve…");
        browser.shows("#confirm", "This plan destroys 2 objects");
        self.look("run");
        browser.click("Reject");
        browser.shows("h1", "rejected");
        self.open("/runs");
        self.look("runs");
    }

    fn watch_and_cancel_an_apply(&self) {
        let browser = &self.browser;
        self.open("/stacks/batch");
        browser.click("Review the plan");
        self.daemon.call("POST", "/stacks/batch/pause");
        browser.shows("#paused", "by admin");
        browser.click("Approve");
        browser.shows("#receipt", "Your approval is saved");
        self.daemon.call("POST", "/stacks/batch/resume");
        browser.shows("#progress", "1 of 2 done");
        browser.shows("#progress tr", "running\tterraform_data.second create");
        self.look("run-applying");
        browser.click("Cancel…");
        browser.click("Cancel the run");
        browser.shows("#reason", "Cancelled by admin");
        assert!(browser.texts("#stop").is_empty());
        browser.shows("h1", "cancelled");
        browser.shows("#diagnostics header", "terraform_data.second");
    }

    fn resolve_pause_and_reconcile(&self) {
        let browser = &self.browser;
        self.open("/stacks/queue");
        browser.shows("#uncertain h3", "time_sleep.migration");
        self.look("stack-blocked");
        browser.click("Pause");
        browser.fill("[name=reason]", &format!("Looking into it{ENTER}"));
        browser.shows("#reason", "Looking into it");
        browser.click("create it again");
        browser.shows("#receipt", "Your answer is saved");
        eventually(|| browser.texts("#uncertain"), Vec::is_empty);
        browser.click("Reconcile now");
        browser.shows("#receipt", "fetch and check");
        browser.click("Resume");
        browser.shows("#receipt", "The pause is over");
        let deeds = self.daemon.items("/audit?stack=queue&actor=admin");
        let deeds: Vec<_> = deeds.iter().rev().map(|deed| &deed["action"]).collect();
        assert_eq!(
            json!(deeds),
            json!(["stack.pause", "stack.resolve", "stack.reconcile", "stack.resume"])
        );
    }

    fn get_lost_and_sign_out(self) {
        let browser = &self.browser;
        self.open("/stacks/absent");
        browser.shows("main", "There is no stack absent");
        self.look("not-found");
        browser.click("See all stacks");
        let background =
            || browser.script("return getComputedStyle(document.body).backgroundColor");
        let light = background();
        browser.click("◐");
        self.open("/?q=nothing");
        assert_ne!(background(), light);
        browser.click("◐");
        browser.shows("#stacks", "No stack matches");
        self.look("fleet-empty");

        browser.click("Sign out");
        browser.fill("#token", &format!("{}{ENTER}", self.daemon.token));
        browser.shows("#connection", "Live");
        drop(self.daemon);
        browser.shows("#connection", "Out of date");
    }
}
