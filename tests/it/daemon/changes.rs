//! Events that tell of changes, and questions about the whole fleet.

use serde_json::{Value as Json, json};

use super::support::{
    Daemon, Postgres, Process, Receiver, Site, assert_mentions, eventually, output_of,
};

/// The stacks `dev` and `prod`, each with 30 roles that have its name.
fn serve(site: &Site, database: &Postgres, tables: &str) -> Daemon {
    let module = |name| {
        format!(
            r#"{}resource "postgresql_role" "each" {{
                 count            = 30
                 name             = "{name}_${{count.index}}"
                 connection_limit = 5
               }}
               resource "postgresql_role" "hidden" {{
                 name = sensitive("{name}_secret_name")
               }}"#,
            database.provider()
        )
    };
    let commit = site.push(&[("dev", &module("dev")), ("prod", &module("prod"))]);
    site.configure(&[
        ("dev", "new = true"),
        ("prod", "new = true\ndrift = 'report'\nlabels.env = 'prod'"),
    ]);
    site.add_tables(tables);
    let daemon = site.serve();
    ["dev", "prod"].iter().for_each(|name| _ = daemon.reaches(name, &commit, "in_sync"));
    daemon
}

fn token(daemon: &Daemon, request: Json) -> String {
    daemon.call_with("POST", "/tokens", &request.to_string()).json()["token"]
        .as_str()
        .unwrap()
        .into()
}

#[test]
fn an_event_has_only_its_object_read_and_says_who_has_changed_it() {
    let (site, database, receiver) = (Site::new(), Postgres::start(), Receiver::start());
    let hook = format!(
        "[notifications.hook]\nkind = 'webhook'\nurl = '{}'\nsecret = 'signing'",
        receiver.url("/hook")
    );
    let daemon = serve(&site, &database, &hook);
    let reporter = token(&daemon, json!({ "name": "cloud", "role": "reporter" }));
    let report = |event: Json| {
        daemon.send("POST", &format!("/api/v1/changes?token={reporter}"), None, &event.to_string())
    };
    let reads = || daemon.metric("aplomb_provider_calls_total", &[("call", "ReadResource")]);

    let before = reads();
    assert_eq!(report(json!({ "ids": ["dev_7", "unknown"] })).status, 202);
    assert_eq!(eventually(reads, |now| *now > before), before + 1.0);

    database.sql("ALTER ROLE dev_7 CONNECTION LIMIT 50");
    for _ in 0..50 {
        report(json!({ "ids": ["dev_7"], "actor": "on-call", "call": "ALTER ROLE" }));
    }
    let records = eventually(
        || daemon.items("/drift?all=true"),
        |all| all.iter().any(|it| it["corrected_by"].is_number()),
    );
    let said = ["stack", "id", "changed_by", "changed_with"].map(|it| &records[0][it]);
    assert_eq!((records.len(), json!(said)), (1, json!(["dev", "dev_7", "on-call", "ALTER ROLE"])));
    let posts = eventually(|| receiver.posts("/hook"), |all| !all.is_empty());
    assert_eq!(posts[0].json()["drift"]["objects"][0]["changed_by"], "on-call");
    assert_eq!(daemon.history("dev"), ["commit applied", "drift applied"]);

    let handshake = json!([{ "eventType": "Microsoft.EventGrid.SubscriptionValidationEvent", "data": { "validationCode": "7" } }]);
    assert_eq!(report(handshake).json(), json!({ "validationResponse": "7" }));
    assert_eq!(report(json!({ "id": "dev_7" })).status, 400);
    assert_eq!(daemon.send("GET", "/api/v1/stacks", Some(&reporter), "").status, 403);
    let admin = String::from_iter(url::form_urlencoded::byte_serialize(daemon.token.as_bytes()));
    let refused =
        daemon.send("POST", &format!("/api/v1/changes?token={admin}"), None, r#"{"ids": []}"#);
    assert_eq!(refused.status, 403);
    assert_mentions(refused.text, "only a token with the role `reporter` may be in the URL");
}

#[test]
fn commands_find_objects_and_take_patterns_labels_and_dates() {
    let (site, database) = (Site::new(), Postgres::start());
    let daemon = serve(&site, &database, "");
    let run = |arguments: &[&str]| output_of(&mut daemon.client(&site, arguments));
    assert_mentions(run(&["find", "PROD_7"]), "prod   postgresql_role.each[7]  prod_7");
    assert_eq!(run(&["find", "postgresql", "1.26"]).lines().count(), 3);
    assert_mentions(run(&["find", "prod_secret_name"]), "Nothing matches");
    let limited = token(&daemon, json!({ "name": "dev", "role": "viewer", "stacks": ["dev"] }));
    let found =
        |text| daemon.send("GET", &format!("/api/v1/search?q={text}"), Some(&limited), "").json();
    assert_eq!(
        (found("prod_7")["objects"].take(), found("dev_7")["objects"][0]["stack"].take()),
        (json!([]), json!("dev"))
    );

    database.sql("ALTER ROLE prod_7 CONNECTION LIMIT 50");
    daemon.check("prod");
    assert_mentions(run(&["drift"]), "  id prod_7\n  connection_limit: 5 -> 50");
    assert_eq!(run(&["drift", "d*"]), "No drift.");
    assert_eq!(daemon.send("GET", "/api/v1/drift", Some(&limited), "").json()["items"], json!([]));

    assert_eq!(run(&["pause", "--label", "env=prod"]).lines().count(), 1);
    assert_eq!(run(&["resume", "*"]), "`prod` is no longer paused.");
    assert_eq!(run(&["status", "p*"]).lines().count(), 2);
    assert_mentions(
        Process::refusal(&mut daemon.client(&site, &["pause", "x*"])),
        "no stack matches `x*`",
    );
    let count =
        |flag| run(&["runs", "dev", flag, "2020-01-01", "--json"]).matches("\"trigger\"").count();
    assert_eq!(["--since", "--until"].map(count), [1, 0]);
}
