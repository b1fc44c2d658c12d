//! No operator gets round `approvals = 2`.

use serde_json::{Value as Json, json};

use crate::daemon::support::{
    Daemon, FakeProvider, Process, Receiver, Site, assert_mentions, data, eventually,
};

const GRANTS: [&str; 2] =
    ["group = 'ops', role = 'operator'", "group = 'leads', role = 'approver'"];

fn post(daemon: &Daemon, token: &str, path: &str, body: &Json) -> (u16, Json) {
    let answer = daemon.send("POST", &format!("/api/v1{path}"), Some(token), &body.to_string());
    (answer.status, answer.json())
}

fn waiting(daemon: &Daemon) -> String {
    let run = eventually(|| daemon.last_run("app"), |it| it["status"] == "awaiting_approval");
    format!("/runs/{}", run["id"])
}

#[test]
fn each_person_counts_once_and_whoever_asked_does_not() {
    let (site, provider, receiver) = (Site::new(), FakeProvider::start(), Receiver::start());
    let commit = site.push(&[("app", &data("a", "1"))]);
    site.configure(&[("app", "apply = 'auto'\napprovals = 2\napprovers = ['leads', 'ci']")]);
    site.add_settings(&provider.settings(&GRANTS));
    site.add_tables(&format!(
        "[notifications.chat]\nkind = 'slack'\nurl = '{}'",
        receiver.url("/chat")
    ));
    let daemon = site.serve();
    daemon.reaches("app", &commit, "in_sync");
    let [ada, bo, bo_again] =
        ["ada", "bo", "bo"].map(|name| provider.token(&daemon, name, &["ops", "leads"]));
    let (outsider, none) = (provider.token(&daemon, "cy", &["ops"]), json!({}));
    let (_, ci) =
        post(&daemon, &daemon.token, "/tokens", &json!({ "name": "ci", "role": "approver" }));
    assert_eq!(post(&daemon, &ada, "/tokens", &json!({ "name": "mine", "role": "viewer" })).0, 403);

    for request in [json!({ "replace": ["terraform_data.a"] }), json!({ "destroy": true })] {
        let ada = provider.token(&daemon, "ada", &["ops", "leads"]);
        assert_eq!(post(&daemon, &ada, "/stacks/app/reconcile", &request).0, 202);
        let run = waiting(&daemon);
        let approve = |token: &str| {
            post(&daemon, token, &format!("{run}/approve"), &json!({ "comment": "<!here>" }))
        };
        let renamed =
            provider.sign_in(&daemon, "ada", "other@example.com", &["leads"]).command_line();
        for (token, why) in [
            (&ada, "asked for this run"),
            (&renamed, "asked for this run"),
            (&outsider, "not among"),
            (&daemon.token, "not among"),
        ] {
            let (status, problem) = approve(token);
            assert_eq!(status, 403);
            assert_mentions(problem["detail"].clone(), why);
        }
        assert_eq!([approve(&bo).0, approve(&bo_again).0], [202, 409]);
        for verb in ["pause", "resume", "reconcile"] {
            assert!(post(&daemon, &bo, &format!("/stacks/app/{verb}"), &none).0 < 300);
        }
        assert_eq!(daemon.check("app")["status"], "awaiting_approval");
        let told = |it: &Vec<String>| {
            let parts = [
                "1 of 2. Who still can: leads, ci",
                "bo@example.com: &lt;!here&gt;",
                &format!("<http://aplomb.test{run}|"),
            ];
            it.iter().any(|body| parts.iter().all(|part| body.contains(part)))
        };
        eventually(|| Vec::from_iter(receiver.posts("/chat").into_iter().map(|it| it.body)), told);
        assert_eq!(approve(ci["token"].as_str().unwrap()).1["approval"]["missing"], 0);
        eventually(|| daemon.get(&run), |it| it["status"] == "applied");
        daemon.check("app");
    }

    assert_eq!(post(&daemon, &bo, "/stacks/app/resume", &none).0, 200);
    let run = waiting(&daemon);
    assert_eq!(post(&daemon, &bo, &format!("{run}/approve"), &none).0, 202);
    site.push(&[("app", &data("a", "2"))]);
    eventually(|| daemon.get(&run), |it| it["status"] == "superseded");
    let run = waiting(&daemon);
    assert_eq!(daemon.get(&run)["approval"]["missing"], 2);
    let (_, rejected) =
        post(&daemon, &outsider, &format!("{run}/reject"), &json!({ "comment": "no" }));
    assert_eq!(
        (&rejected["status"], &rejected["approval"]["answers"][0]["comment"]),
        (&json!("rejected"), &json!("no"))
    );
    assert_eq!(daemon.get("/stacks/app")["resources"], 0);
}

#[test]
fn what_follows_a_resolve_or_a_refresh_waits_too() {
    const STUCK: &str = "resource \"time_sleep\" \"a\" {\n create_duration = \"1h\"\n provisioner \"local-exec\" { command = \"true\" }\n}\n";
    let site = Site::new();
    let commit = site.push(&[
        ("app", STUCK),
        ("files", &crate::daemon::support::file("note", "1").replace("$SITE", "$SITE/out")),
    ]);
    let lines = "apply = 'auto'\napprovals = 2\ndrift = 'report'\nwritable_paths = ['out']";
    site.configure(&[("app", &format!("{lines}\noperation_timeout = '1s'")), ("files", lines)]);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "blocked");
    let retry = json!({ "address": "time_sleep.a", "retry": true });
    assert_eq!(post(&daemon, &daemon.token, "/stacks/app/resolve", &retry).0, 202);
    assert_eq!(daemon.get(&waiting(&daemon))["approval"]["missing"], 2);

    daemon.reaches("files", &commit, "in_sync");
    site.write("out/note", "by hand");
    post(&daemon, &daemon.token, "/stacks/files/reconcile", &json!({ "refresh_only": true }));
    daemon.reaches("files", &commit, "awaiting_approval");
}

#[test]
fn a_role_on_one_stack_is_none_on_another() {
    let (site, provider) = (Site::new(), FakeProvider::start());
    let commit = site.push(&[("app", &data("a", "1")), ("lab", &data("a", "1"))]);
    site.configure(&[("app", ""), ("lab", "")]);
    site.add_settings(&provider.settings(&[
        "group = 'all', role = 'viewer'",
        "group = 'all', role = 'admin', stacks = ['lab*']",
    ]));
    let daemon = site.serve();
    daemon.reaches("app", &commit, "awaiting_approval");
    let (ada, none) = (provider.token(&daemon, "ada", &["all"]), json!({}));
    let get = |path: &str| daemon.send("GET", &format!("/api/v1{path}"), Some(&ada), "");
    assert_eq!(get("/stacks").json()["items"].as_array().unwrap().len(), 2);
    assert_eq!(
        [
            get("/stacks/app/state").status,
            get("/audit?stack=app").status,
            get("/audit?stack=lab").status
        ],
        [403, 404, 200]
    );
    let cases = [
        (format!("{}/approve", waiting(&daemon)), none.clone(), 403),
        ("/stacks/app/pause".into(), none.clone(), 403),
        ("/stacks/lab/pause".into(), none, 200),
        ("/stacks/lab/rename".into(), json!({ "name": "app-2" }), 403),
        ("/tokens".into(), json!({ "name": "a", "role": "approver" }), 403),
        ("/tokens".into(), json!({ "name": "a", "role": "approver", "stacks": ["app"] }), 403),
        ("/tokens".into(), json!({ "name": "a", "role": "approver", "stacks": ["lab"] }), 201),
    ];
    for (path, body, status) in cases {
        assert_eq!(post(&daemon, &ada, &path, &body).0, status, "{path} {body}");
    }
}

#[test]
fn rules_that_nobody_can_meet_are_refused() {
    let site = Site::new();
    for (lines, cause) in [
        ("approvals = 3\napprovers = ['token:a', 'b@x']", "more `approvals` than"),
        ("approvers = ['groups:leads']", "must start with `group:`"),
        ("approvers = ['person:bob']", "which has an `@`"),
        ("identity.audience = 'a'\nenv.A = 'Bearer $APLOMB_IDENTITY_TOKEN'", "not replaced"),
    ] {
        site.configure(&[("app", lines)]);
        site.add_settings("external_url = 'https://aplomb.test'");
        assert_mentions(
            Process::refusal(&mut site.aplomb(&["check-config", "aplomb.toml"])),
            cause,
        );
    }
}

#[test]
fn a_session_that_has_ended_does_not_come_back_with_its_grant() {
    let (site, provider) = (Site::new(), FakeProvider::start());
    let grant = |grants: &[&str]| {
        site.configure(&[]);
        site.add_settings(&provider.settings(grants));
    };
    grant(&["group = 'ops', role = 'viewer'"]);
    let daemon = site.serve();
    let secret = provider.token(&daemon, "ada", &["ops"]);
    let status = || daemon.send("GET", "/api/v1/me", Some(&secret), "").status;
    grant(&[]);
    eventually(status, |it| *it == 401);
    grant(&["group = 'ops', role = 'viewer'"]);
    daemon.stop();
    assert_eq!(site.serve().send("GET", "/api/v1/me", Some(&secret), "").status, 401);
}
