//! Turning drift into a commit.

use serde_json::{Value as Json, json};

use super::support::{
    Browser, Gitea, Postgres, Process, Site, assert_mentions, eventually, output_of,
};

const APP: &str = r#"
variable "limits" {}

resource "postgresql_role" "each" {
  for_each         = var.limits
  name             = each.key
  connection_limit = each.value
}
"#;
const LIMITS: &str = "limits = {\n  shop    = 5 # for now\n  reports = 5\n}\n";

fn limit(database: &Postgres, role: &str) -> String {
    database.sql(&format!("SELECT rolconnlimit FROM pg_roles WHERE rolname = '{role}'"))
}

#[test]
fn a_pull_request_on_gitea_holds_the_correction_until_it_is_merged_or_closed() {
    let (gitea, site, database) = (Gitea::start(), Site::new(), Postgres::start());
    site.write("clone/app/terraform.tfvars", LIMITS);
    let commit = site.push(&[("app", &(database.provider() + APP))]);
    gitea.push(&site.path("clone"), "infra", "main");
    site.write("token", &gitea.token);
    site.configure(&[("app", "new = true")]);
    let repository = format!(
        "url = '{}', poll = '1s', token = {{ file = 'token' }}, ca_file = '{}', \
         pull_requests = {{ host = 'gitea', api_url = 'https://127.0.0.1:{}/api/v1', project = 'ada/infra' }}",
        gitea.https_url("infra"),
        gitea.ca_file().display(),
        gitea.https_port
    );
    site.write(
        "aplomb.toml",
        &site.read("aplomb.toml").replace("url = 'origin.git', poll = '1h'", &repository),
    );
    let daemon = site.serve();
    daemon.reaches("app", &commit, "in_sync");
    let call = |method, path: &str, body: Json| {
        gitea.call(method, &format!("/repos/ada/infra{path}"), &body)
    };

    database.sql("ALTER ROLE shop CONNECTION LIMIT 50");
    let version = || database.sql("SELECT xmin FROM pg_authid WHERE rolname = 'shop'");
    let by_hand = version();
    let printed = output_of(&mut daemon.client(&site, &["keep", "app"]));
    assert_mentions(
        &*printed,
        "-  shop    = 5 # for now\n+  shop    = 50 # for now\n   reports = 5\n",
    );
    assert_mentions(printed, "/ada/infra/pulls/1");
    assert_eq!(call("GET", "/branches/main", Json::Null)["commit"]["id"], commit);
    database.sql("ALTER ROLE reports CONNECTION LIMIT 60");
    let stack = daemon.check("app");
    assert_eq!(
        (&stack["conditions"][0]["code"], limit(&database, "reports")),
        (&json!("being_kept"), "5".into())
    );
    assert_mentions(
        Process::refusal(&mut daemon.client(&site, &["keep", "app"])),
        "proposed already",
    );

    eventually(|| call("GET", "/pulls/1", Json::Null), |it| it["mergeable"] == true);
    call("POST", "/pulls/1/merge", json!({ "Do": "squash" }));
    let merged = call("GET", "/branches/main", Json::Null)["commit"]["id"].take();
    daemon.reaches("app", merged.as_str().unwrap(), "in_sync");
    assert_eq!((version(), daemon.items("/drift")), (by_hand, vec![]));

    daemon.call("POST", "/stacks/app/pause");
    database.sql("ALTER ROLE reports CONNECTION LIMIT 70");
    output_of(&mut daemon.client(&site, &["keep", "app"]));
    daemon.call("POST", "/stacks/app/resume");
    assert_eq!(
        (daemon.check("app")["status"].take(), limit(&database, "reports")),
        ("drifted".into(), "70".into())
    );
    call("PATCH", "/pulls/2", json!({ "state": "closed" }));
    eventually(|| limit(&database, "reports"), |it| it == "5");
}

#[test]
fn no_patch_changes_another_stack_or_a_setting_and_undone_drift_is_kept_from_its_record() {
    let (site, database) = (Site::new(), Postgres::start());
    let role = r#"variable "name" {}
        resource "postgresql_role" "it" {
          name             = var.name
          connection_limit = 5
        }"#;
    site.write("clone/shared/main.tf", &format!("terraform {{\n required_providers {{\n postgresql = {{ source = \"cyrilgdn/postgresql\" }}\n}}\n}}\n{role}"));
    let calling = |name| {
        format!(
            "{}module \"m\" {{\n source = \"../shared\"\n name = \"{name}\"\n}}\n",
            database.provider()
        )
    };
    let app = database.provider() + APP;
    site.write("clone/own/terraform.tfvars", &LIMITS.replace('\n', "\r\n"));
    let commit = site.push(&[
        ("dev", &calling("dev")),
        ("prod", &calling("prod")),
        ("set", &app),
        ("own", &app),
    ]);
    let stacks = [
        ("dev", "new = true"),
        ("prod", "new = true"),
        ("own", "new = true"),
        ("set", "new = true\nvars.limits = { given = 5 }"),
    ];
    site.configure(&stacks);
    // Two tables may name one repository.
    let settings =
        site.read("aplomb.toml").replace("[stacks.prod]", "[stacks.prod]\nrepository = 'twin'");
    site.write("aplomb.toml", &format!("repositories.twin = {{ url = 'origin.git' }}\n{settings}"));
    let daemon = site.serve();
    stacks.iter().for_each(|(name, _)| _ = daemon.reaches(name, &commit, "in_sync"));
    ["dev", "given", "shop"]
        .iter()
        .for_each(|it| _ = database.sql(&format!("ALTER ROLE {it} CONNECTION LIMIT 9")));

    let refusal = |stack| Process::refusal(&mut daemon.client(&site, &["keep", stack]));
    assert_mentions(refusal("dev"), "also decides something in another stack");
    let setting = refusal("set");
    assert_mentions(&*setting, "it comes from `var.limits`");
    assert_mentions(
        setting,
        r#"ignore_drift = ['postgresql_role.each["given"].connection_limit']"#,
    );
    assert_eq!(site.git(&["ls-remote", "--heads", "../origin.git"]).lines().count(), 1);

    daemon.check("own");
    assert_eq!(limit(&database, "shop"), "5");
    assert_mentions(refusal("own"), "no open drift");
    let patch = daemon
        .client(&site, &["keep", "own", r#"postgresql_role.each["shop"]"#, "--patch"])
        .output()
        .unwrap();
    std::fs::write(site.path("patch"), patch.stdout).unwrap();
    site.git(&["apply", "../patch"]);
    assert_eq!(
        site.read("clone/own/terraform.tfvars"),
        LIMITS.replace("5 #", "9 #").replace('\n', "\r\n")
    );
    daemon.reaches("own", &site.push(&[]), "in_sync");
    assert_eq!([limit(&database, "shop"), limit(&database, "reports")], ["9", "5"]);
}

#[test]
fn a_kept_value_stays_while_its_merge_waits_and_whatever_else_has_drifted() {
    let (site, database) = (Site::new(), Postgres::start());
    let old = "resource \"postgresql_role\" \"old\" { name = \"old\" }\n";
    site.write("clone/app/terraform.tfvars", LIMITS);
    site.write("clone/app/old.tf", old);
    let commit = site.push(&[("app", &(database.provider() + APP))]);
    site.configure(&[("app", "new = true")]);
    site.write("aplomb.toml", &site.read("aplomb.toml").replace("poll = '1h'", "poll = '1s'"));
    let daemon = site.serve();
    daemon.reaches("app", &commit, "in_sync");

    database.sql("ALTER ROLE shop CONNECTION LIMIT 50; ALTER ROLE reports CONNECTION LIMIT 60");
    let keep = json!({ "addresses": ["postgresql_role.each[\"shop\"]"] }).to_string();
    let proposal = daemon.call_with("POST", "/stacks/app/keep", &keep).json();
    let branch = proposal["branch"].as_str().unwrap();
    site.git(&["pull", "../origin.git", branch]);
    site.write("clone/app/old.tf", "");
    daemon.reaches("app", &site.push(&[]), "awaiting_approval");
    site.git(&["push", "../origin.git", "--delete", branch]);
    let requested = || daemon.get("/stacks/app")["requests"]["requested"].as_i64();
    let before = requested();
    eventually(requested, |now| *now > before);
    daemon.check("app");
    assert_eq!([limit(&database, "shop"), limit(&database, "reports")], ["50", "5"]);
}

#[test]
fn in_a_browser_a_search_finds_the_object_and_a_button_keeps_its_drift() {
    let (site, database) = (Site::new(), Postgres::start());
    site.write("clone/app/terraform.tfvars", LIMITS);
    let commit = site.push(&[("app", &(database.provider() + APP))]);
    site.configure(&[("app", "new = true\ndrift = 'report'\ndiscover = true")]);
    let (daemon, browser) = (site.serve(), Browser::start(&site));
    daemon.reaches("app", &commit, "in_sync");
    database.sql("ALTER ROLE shop CONNECTION LIMIT 50");
    daemon.call_with(
        "POST",
        "/changes",
        r#"{"ids": ["shop"], "actor": "<b>on-call</b>", "call": "ALTER ROLE"}"#,
    );

    browser.open(&format!("{}/?q=shop", daemon.url));
    browser.fill("#token", &format!("{}\u{e007}", daemon.token));
    browser.shows("#objects", r#"postgresql_role.each["shop"]"#);
    browser.picture("search");
    browser.click("Drift");
    browser.shows("main", "<b>on-call</b>");
    browser.picture("drift");
    browser.click("Keep");
    browser.shows("#patch", "+  shop    = 50 # for now");
    browser.picture("proposal");
    browser.open(&format!("{}/unmanaged", daemon.url));
    browser.shows("#unlisted", "postgresql_role");
    browser.picture("unmanaged");
}
