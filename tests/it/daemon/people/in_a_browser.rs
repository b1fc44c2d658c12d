//! People sign in through oidc-provider, which is certified, in Chromium.

use std::path::Path;

use serde_json::json;

use crate::daemon::support::{
    Browser, Daemon, Process, Site, assert_mentions, data, eventually, free_ports, output_of,
};

struct Office {
    browser: Browser,
    daemon: Daemon,
    provider: Option<Process>,
    site: Site,
}

impl Office {
    fn open(client: &str) -> Self {
        let (site, [port, own]) = (Site::new(), free_ports());
        site.write(
            "accounts.json",
            &json!({ "ada": ["ops"], "bo": ["leads"], "eve": ["guests"] }).to_string(),
        );
        let mut node = site.command("node");
        node.env("OIDC_PROVIDER", std::env::var_os("OIDC_PROVIDER").expect("run `make test`"));
        node.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sso/provider.mjs"));
        let url = format!("http://127.0.0.1:{own}");
        let mut provider = Process::start(node.args([
            &port.to_string(),
            &format!("{url}/sign-in/callback"),
            "accounts.json",
        ]));
        provider.wait_for_text("listening");
        let commit = site.push(&[("app", &data("a", "1")), ("other", &data("a", "1"))]);
        site.configure(&[("app", "approvals = 2"), ("other", "")]);
        site.add_settings(&format!("external_url = '{url}'"));
        site.add_tables(&format!(
            "[sso]\nissuer = 'http://127.0.0.1:{port}'\nclient_id = '{client}'\nclient_secret = 'secret-of-the-client'
             recheck = '1s'\ngrants = [{{ group = 'ops', role = 'operator' }}, {{ group = 'leads', role = 'approver', stacks = ['app'] }}]"
        ));
        let daemon =
            site.start(&mut site.aplomb(&["serve", "--listen", &format!("127.0.0.1:{own}")]));
        daemon.reaches("app", &commit, "awaiting_approval");
        Self { browser: Browser::start(&site), daemon, provider: Some(provider), site }
    }

    /// From the sign-in page.
    fn sign_in(&self, name: &str) {
        let browser = &self.browser;
        browser.forget_cookies_but("aplomb");
        browser.click("Use single sign-on");
        browser.fill("[name=login]", name);
        browser.fill("[name=password]", "any");
        browser.click("Sign-in");
        browser.click("Continue");
    }

    fn visit(&self, path: &str) {
        self.browser.open(&format!("{}{path}", self.daemon.url));
    }

    fn command(&self, arguments: &[&str]) -> std::process::Command {
        let mut command = self.daemon.client(&self.site, arguments);
        command.env_remove("APLOMB_TOKEN");
        command
    }

    fn log_in(&self) {
        let mut login = Process::start(&mut self.command(&["login"]));
        let said = login.wait_for_text("type the code");
        let words = Vec::from_iter(said.split_whitespace());
        self.browser.open(words[1]);
        self.browser.fill("#code", words.last().unwrap());
        self.browser.click("Sign the command line in");
        assert_eq!(login.wait(), Some(0));
        assert_mentions(login.stdout(), "as ada@example.com");
    }
}

#[test]
fn two_people_sign_in_and_approve_and_every_tab_follows() {
    let office = Office::open("with-refresh");
    let Office { browser, daemon, .. } = &office;
    let run = format!("/runs/{}", daemon.last_run("app")["id"]);
    office.visit(&run);
    office.sign_in("eve");
    browser.shows("main", "your groups are guests");
    office.visit(&run);
    office.sign_in("ada");
    browser.fill("[name=comment]", "Looks <b>right</b>\u{e007}");
    browser.click("Approve");
    browser.shows("#approval", "Approved by ada@example.com: Looks <b>right</b>");
    browser.shows("#approval", "Approvals: 1 of 2");
    assert_eq!(browser.texts("#answer button:enabled"), ["Reject"]);
    browser.picture("approval");

    let first = browser.new_tab();
    office.visit("/sign-in");
    browser.picture("sign-in");
    office.sign_in("bo");
    browser.shows(".who", "bo@example.com");
    assert!(!browser.texts("main").concat().contains("other"));
    let second = browser.switch_to(&first);
    browser.shows(".who", "bo@example.com");
    browser.click("Approve");
    eventually(|| daemon.get(&run), |it| it["status"] == "applied");
    let actors = Vec::from_iter(
        daemon.items("/audit?action=run.approve").into_iter().map(|it| it["actor"].clone()),
    );
    assert_eq!(actors, ["bo@example.com", "ada@example.com"]);
    browser.click("Sign out");
    browser.switch_to(&second);
    browser.shows("[role=status]", "You have signed out");
}

#[test]
fn the_command_line_signs_in_and_what_is_taken_away_ends() {
    for client in ["with-refresh", "without-refresh"] {
        let mut office = Office::open(client);
        office.visit("/");
        office.sign_in("ada");
        office.browser.shows(".who", "ada@example.com");
        office.log_in();
        output_of(&mut office.command(&["logout"]));
        assert_mentions(Process::refusal(&mut office.command(&["status"])), "APLOMB_TOKEN");
        office.log_in();
        output_of(&mut office.command(&["pause", "other"]));
        assert_eq!(office.daemon.get("/stacks/other")["pause"]["by"], "ada@example.com");

        let refusal = |office: &Office, part: &str| {
            let said = || {
                String::from_utf8(office.command(&["reconcile", "app"]).output().unwrap().stderr)
                    .unwrap()
            };
            eventually(said, |it| it.contains(part));
        };
        office.visit("/");
        office.site.write("accounts.json", r#"{"ada": ["leads"]}"#);
        refusal(&office, "has the role `approver`");
        if client == "with-refresh" {
            office.site.write("accounts.json", "{}");
            refusal(&office, "no longer confirms");
            office.browser.shows("[role=status]", "no longer confirms");
        } else {
            office.provider = None;
            refusal(&office, "cannot be asked");
            assert_eq!(office.daemon.call("GET", "/stacks").status, 200);
        }
    }
}

#[test]
fn the_first_token_can_be_switched_off() {
    let site = Site::new();
    site.configure(&[]);
    let daemon = site.serve();
    let other =
        output_of(&mut daemon.client(&site, &["token", "create", "other", "--role", "admin"]));
    assert_mentions(
        Process::refusal(&mut daemon.client(&site, &["login"])),
        "has no single sign-on",
    );
    site.add_settings("admin_token = false");
    eventually(|| daemon.call("GET", "/stacks").text, |it| it.contains("switched off"));
    assert_eq!(daemon.send("GET", "/api/v1/stacks", Some(&other), "").status, 200);
}
