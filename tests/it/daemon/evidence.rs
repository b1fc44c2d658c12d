//! Nothing is changed unasked on doubtful evidence. A role that is renamed reads as gone, and is the
//! same object once it has its name again: a false 404 from a real provider.

use serde_json::{Value as Json, json};

use super::support::{
    Daemon, Postgres, Receiver, Site, assert_mentions, data, eventually, file, output_of,
};

const ROLES: &str = r#"
    resource "postgresql_role" "r" {
      count            = 4
      name             = "r${count.index}"
      connection_limit = 1
      lifecycle { ignore_changes = [roles] }
    }
"#;

fn roles(target: &Postgres) -> String {
    target.sql("SELECT string_agg(rolname || ':' || rolconnlimit, ' ' ORDER BY rolname) FROM pg_roles WHERE rolname ~ '^[rx][0-9]'")
}

fn rename(target: &Postgres, from: char, to: char) {
    target.sql(&String::from_iter(
        (0..4).map(|n| format!("ALTER ROLE {from}{n} RENAME TO {to}{n};")),
    ));
}

/// Waits until a run waits for this cause, and gives the condition's message.
#[track_caller]
pub fn waits_for(daemon: &Daemon, code: &str) -> Json {
    let is_it = |it: &&Json| it["code"] == code && it["type"] == "awaiting_approval";
    let look = || daemon.get("/stacks/app");
    let stack = eventually(look, |stack| {
        stack["conditions"].as_array().unwrap().iter().any(|it| is_it(&it))
    });
    stack["conditions"].as_array().unwrap().iter().find(is_it).unwrap()["message"].clone()
}

#[test]
fn objects_that_all_read_as_gone_are_kept_and_the_wait_ends_when_they_return() {
    let (site, target, receiver) = (Site::without_sandbox(), Postgres::start(), Receiver::start());
    site.configure(&[("app", "apply = 'auto'\ninterval = '1s'")]);
    let hook = receiver.url("/hook");
    site.add_tables(&format!(
        "[notifications.hook]\nkind = 'webhook'\nurl = '{hook}'\nsecret = 'signs'\n"
    ));
    let commit = site.push(&[("app", &(target.provider() + ROLES + &file("note", "as declared")))]);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "in_sync");
    let state = daemon.get("/stacks/app/state");

    rename(&target, 'r', 'x');
    let message = waits_for(&daemon, "most_objects_gone");
    let expected = "4 of 4 objects of provider postgresql read as gone. Check its credentials and endpoint. \
                    This clears by itself if they return; to create them again, approve run 2.";
    assert_eq!(message, expected);
    assert_eq!(daemon.metric("aplomb_doubtful_evidence", &[("stack", "app")]), 1.0);
    assert_eq!(daemon.metric("aplomb_stack_condition", &[("code", "most_objects_gone")]), 1.0);
    eventually(
        || receiver.posts("/hook"),
        |posts| posts.iter().any(|it| it.body.contains("4 of 4 objects")),
    );
    assert_eq!(daemon.get("/stacks/app/state"), state);
    assert_eq!(
        daemon.items("/stacks/app/resources").iter().filter(|it| it["gone"] == true).count(),
        4
    );

    site.write("note", "by hand");
    eventually(|| site.read("note"), |text| text == "as declared");
    assert_eq!(roles(&target), "x0:1 x1:1 x2:1 x3:1");
    rename(&target, 'x', 'r');
    daemon.reaches("app", &commit, "in_sync");
    assert_eq!(daemon.history("app"), ["commit applied", "drift superseded", "drift applied"]);
    assert_eq!(daemon.metric("aplomb_doubtful_evidence", &[("stack", "app")]), 0.0);
    assert!(daemon.items("/stacks/app/resources").iter().all(|it| it["gone"] == false));
}

#[test]
fn a_dropped_database_waits_while_a_revoked_grant_returns_once() {
    let (site, target) = (Site::new(), Postgres::start());
    site.configure(&[("app", "new = true\ninterval = '1s'")]);
    let more = r#"
        resource "postgresql_database" "shop" { name = "shop" }
        resource "postgresql_grant_role" "g" {
          role       = postgresql_role.r[0].name
          grant_role = postgresql_role.r[1].name
        }"#;
    let commit = site.push(&[("app", &(target.provider() + ROLES + more))]);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "in_sync");
    target.sql("DROP DATABASE shop");
    target.sql("REVOKE r1 FROM r0");
    assert_mentions(waits_for(&daemon, "recreates"), "postgresql_database.shop was deleted");
    let is_member = || target.sql("SELECT pg_has_role('r0', 'r1', 'member')");
    assert_eq!(is_member(), "t");
    let run = daemon.last_run("app");
    assert_eq!(run["cause"], "Correction of drift: postgresql_database.shop was deleted");
    assert_eq!(run["causes"][0]["values"], json!([{ "path": "id", "old": "shop", "new": null }]));
    assert_eq!(run["commit"], json!({ "id": commit, "author": null, "subject": null }));

    assert_eq!(daemon.answer(&run, "reopen"), 409);
    daemon.answer(&run, "reject");
    assert_mentions(daemon.reaches("app", &commit, "drifted")["reason"].clone(), "aplomb reopen");
    output_of(&mut daemon.client(&site, &["reopen", &run["id"].to_string()]));
    waits_for(&daemon, "recreates");
    assert_eq!(daemon.answer(&run, "reopen"), 409);
    daemon.answer(&daemon.last_run("app"), "approve");
    daemon.reaches("app", &commit, "in_sync");

    target.sql("REVOKE r1 FROM r0");
    assert_mentions(waits_for(&daemon, "gone_again"), "postgresql_grant_role.g");
    assert_eq!(is_member(), "f");
}

#[test]
fn another_account_with_the_same_names_is_left_alone_and_a_new_password_is_not_doubted() {
    let (site, own, other) = (Site::new(), Postgres::start(), Postgres::start());
    other.sql(&String::from_iter((0..4).map(|n| format!("CREATE ROLE r{n} CONNECTION LIMIT 7;"))));
    let env = "env = { PGPORT = { file = 'port' }, PGPASSWORD = { file = 'password' } }";
    site.configure(&[("app", &format!("apply = 'auto'\ninterval = '1s'\n{env}"))]);
    site.write("port", &own.port.to_string());
    site.write("password", "first-password");
    let provider = own.provider_without_port();
    let commit = site.push(&[("app", &(provider + ROLES))]);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "in_sync");

    site.write("port", &other.port.to_string());
    assert_mentions(waits_for(&daemon, "credentials_changed"), "4 of its 4 objects now differ");
    site.write("port", &own.port.to_string());
    daemon.reaches("app", &commit, "in_sync");
    assert_eq!(roles(&other), "r0:7 r1:7 r2:7 r3:7");

    site.write("password", "second-password");
    daemon.check("app");
    own.sql(&String::from_iter((0..4).map(|n| format!("ALTER ROLE r{n} CONNECTION LIMIT 2;"))));
    eventually(|| roles(&own), |found| found == "r0:1 r1:1 r2:1 r3:1");
}

#[test]
fn a_create_is_repeated_only_as_far_as_its_error_allows() {
    let (site, api) = (Site::new(), Receiver::start());
    let module = |path: &str| {
        let uri = api.url("");
        format!(
            r#"terraform {{
                 required_providers {{
                   restapi = {{ source = "mastercard/restapi" }}
                 }}
               }}
               provider "restapi" {{
                 uri                  = "{uri}"
                 write_returns_object = true
               }}
               resource "restapi_object" "a" {{
                 path = "{path}"
                 data = jsonencode({{ name = "a" }})
               }}"#
        )
    };
    api.refuse("/slow", &["504 Gateway Timeout"; 9]);
    api.refuse("/unclear", &["300 Multiple Choices"; 9]);
    api.refuse("/refused", &["403 Forbidden"; 99]);
    site.configure(&["slow", "app", "refused"].map(|name| (name, "apply = 'auto'")));
    let commit = site.push(&[
        ("slow", &module("/slow")),
        ("app", &module("/unclear")),
        ("refused", &module("/refused")),
    ]);
    let daemon = site.serve();
    assert_eq!(
        daemon.reaches("slow", &commit, "blocked")["uncertain"],
        json!(["restapi_object.a"])
    );
    for _ in 0..3 {
        ["slow", "app", "refused"].into_iter().for_each(|stack| _ = daemon.check(stack));
    }
    assert_mentions(waits_for(&daemon, "create_keeps_failing"), "restapi_object.a");
    assert_eq!(["/slow", "/unclear"].map(|path| api.posts(path).len()), [1, 3]);
    assert!(api.posts("/refused").len() > 3);
}

#[test]
fn objects_are_not_read_through_a_provider_whose_configuration_is_unknown() {
    let (site, own, other) = (Site::without_sandbox(), Postgres::start(), Postgres::start());
    site.configure(&[("app", &format!("apply = 'auto'\nenv = {{ PGPORT = '{}' }}", other.port))]);
    let provider = own
        .provider()
        .replace(&format!("port     = {}", own.port), "port = data.local_file.port.content");
    let module = |name: &str| {
        let lookup =
            format!("data \"local_file\" \"port\" {{ filename = local_file.{name}.filename }}\n");
        provider.clone() + &file(name, &own.port.to_string()) + &lookup + ROLES
    };
    let commit = site.push(&[("app", &module("port"))]);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "in_sync");
    std::fs::remove_file(site.path("port")).unwrap();
    assert_eq!(daemon.check("app")["status"], "in_sync");

    let commit = site.push(&[("app", &module("moved").replace("limit = 1", "limit = 2"))]);
    assert_eq!(daemon.check("app")["applied_commit"], commit);
    assert_eq!(
        daemon.history("app"),
        ["commit applied", "drift applied", "commit applied", "commit applied"]
    );
    assert_mentions(
        daemon.get("/runs/3")["reason"].clone(),
        "the provider postgresql was not known yet",
    );
    assert_eq!([&own, &other].map(roles), ["r0:2 r1:2 r2:2 r3:2", ""]);
}

#[test]
fn after_a_restore_every_plan_that_is_not_empty_waits() {
    let (site, database) = (Site::new(), Postgres::start());
    site.configure(&[("app", "apply = 'auto'"), ("quiet", "apply = 'auto'")]);
    site.add_settings("lease = '3s'");
    let serve =
        |name: &str, data_dir: &str| {
            let mut command = site.aplomb(&["serve", "--data-dir", data_dir]);
            command.env("APLOMB_ENCRYPTION_KEY", "MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIzNDU2Nzg5MDE=");
            site.start(command.env(
                "APLOMB_DATABASE_URL",
                database.url().replace("/postgres?", &format!("/{name}?")),
            ))
        };
    database.sql("CREATE DATABASE live");
    let first = site.push(&[("app", &data("a", "1")), ("quiet", &data("a", "1"))]);
    let daemon = serve("live", "data");
    ["app", "quiet"].into_iter().for_each(|stack| _ = daemon.reaches(stack, &first, "in_sync"));
    daemon.stop();
    // A copy of the files keeps the tables' OIDs, so only the data folder can tell. A dump does not.
    database.sql("CREATE DATABASE copied TEMPLATE live");
    database.sql("CREATE DATABASE loaded");
    let tool = |name: &str| database.programs.join(name).display().to_string();
    let url = |name: &str| database.url().replace("/postgres?", &format!("/{name}?"));
    let load =
        format!("{} '{}' | {} -q '{}'", tool("pg_dump"), url("live"), tool("psql"), url("loaded"));
    output_of(site.command("sh").args(["-ec", &load]));
    let second = site.push(&[("app", &(data("a", "1") + &data("b", "1")))]);
    let daemon = serve("live", "data");
    daemon.reaches("app", &second, "in_sync");
    daemon.stop();

    for (name, data_dir) in [("copied", "data"), ("loaded", "fresh")] {
        let daemon = serve(name, data_dir);
        assert_mentions(waits_for(&daemon, "database_restored"), "creates nothing twice");
        daemon.answer(&daemon.last_run("app"), "approve");
        daemon.reaches("app", &second, "in_sync");
        assert_eq!(daemon.check("quiet")["status"], "in_sync");
        daemon.stop();
    }
    let third = site.push(&[("app", &data("a", "1")), ("quiet", &data("a", "2"))]);
    let daemon = serve("loaded", "fresh");
    ["app", "quiet"].into_iter().for_each(|stack| _ = daemon.reaches(stack, &third, "in_sync"));
}
