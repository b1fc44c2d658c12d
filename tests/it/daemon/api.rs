//! Errors, lists and metrics.

use serde_json::{Value as Json, json};

use super::support::{Daemon, Site, assert_mentions, data};

#[test]
fn the_api_says_what_is_wrong_and_pages_its_lists() {
    let site = Site::new();
    site.configure(&[("app", "apply = 'auto'"), ("other", "")]);
    let many = "resource \"terraform_data\" \"many\" {\n  count = 3\n}\n";
    let first = site.push(&[("app", many), ("other", &data("a", "1"))]);
    let daemon = site.serve();
    daemon.reaches("app", &first, "in_sync");
    daemon.reaches("other", &first, "awaiting_approval");
    let outputs = "output \"a\" { value = 1 }\noutput \"b\" { value = [true] }\n";
    let second =
        site.push(&[("app", &(data("one", "1") + many + outputs)), ("other", &data("a", "2"))]);
    daemon.reaches("app", &second, "in_sync");
    daemon.reaches("other", &second, "awaiting_approval");

    errors_are_problem_documents(&daemon);
    metrics_follow_the_stacks(&daemon);

    for (route, count) in
        [("/stacks", 2), ("/runs", 4), ("/stacks/app/resources", 4), ("/stacks/app/outputs", 2)]
    {
        let mut pages = vec![daemon.get(&format!("{route}?limit=1"))];
        while let Some(cursor) = pages.last().unwrap()["next"].as_str() {
            pages.push(daemon.get(&format!("{route}?limit=1&cursor={cursor}")));
        }
        let paged: Vec<Json> = pages.iter().map(|page| page["items"][0].clone()).collect();
        assert_eq!((pages.len(), paged), (count, daemon.items(route)), "{route}");
    }
    assert_eq!(
        daemon.items("/stacks/app/outputs")[1],
        json!({ "name": "b", "sensitive": false, "value": [true] })
    );

    let last = daemon.last_run("app")["created_at"].as_str().unwrap().to_owned();
    let filters = [
        ("/runs?status=applied", 2),
        ("/runs?status=superseded&trigger=commit", 1),
        ("/runs?trigger=drift", 0),
        (&format!("/runs?commit={}", &first[..8]), 2),
        ("/runs?address=terraform_data.many", 1),
        ("/runs?address=terraform_data.many%5B2%5D", 1),
        ("/runs?address=terraform_data.man", 0),
        (&format!("/stacks/app/runs?since={last}"), 1),
        ("/runs?since=2000-01-01T00:00:00Z", 4),
    ];
    for (route, count) in filters {
        assert_eq!(daemon.items(route).len(), count, "{route}");
    }
}

fn errors_are_problem_documents(daemon: &Daemon) {
    let cases = [
        ("GET", "/nothing", "", 404, "no route"),
        ("GET", "/stacks/nothing/runs", "", 404, "no stack `nothing`"),
        ("GET", "/stacks/a%00b", "", 400, "NUL"),
        ("GET", "/runs/999/plan", "", 404, "no run 999"),
        ("GET", "/runs/first", "", 400, "first"),
        ("DELETE", "/stacks/app", "", 405, "DELETE"),
        ("GET", "/runs?status=fine", "", 400, "`applied`"),
        ("GET", "/runs?statuss=failed", "", 400, "statuss"),
        ("GET", "/runs?since=yesterday", "", 400, "since"),
        ("GET", "/runs?limit=0", "", 400, "`limit`"),
        ("GET", "/stacks?cursor=AA", "", 400, "`cursor`"),
        ("GET", "/runs/1/plan?format=xml", "", 400, "`text`"),
        ("POST", "/stacks/app/state/rollback", r#"{"serial": 1.5}"#, 400, "serial: invalid number"),
        (
            "POST",
            "/stacks/app/state/rm?dry_run=true",
            r#"{"addresses": ["a.b"]}"#,
            400,
            "JSON body",
        ),
        ("LOCK", "/stacks/app/state", r#"["an-id"]"#, 400, "must be a JSON object"),
        ("POST", "/stacks/app/reconcile", r#"{"destory": true}"#, 400, "unknown field `destory`"),
        ("POST", "/stacks/app/reconcile?destroy=true", "", 400, "in a JSON body"),
        ("POST", "/stacks/app/reconcile", "now", 400, "JSON object"),
    ];
    for (method, path, body, status, detail) in cases {
        let answer = daemon.call_with(method, path, body);
        assert_eq!((answer.status, &answer.json()["status"]), (status, &json!(status)), "{path}");
        assert_eq!(answer.headers["content-type"], "application/problem+json");
        assert_mentions(answer.json()["detail"].clone(), detail);
    }
}

fn metrics_follow_the_stacks(daemon: &Daemon) {
    let of_other = |name, label, value| daemon.metric(name, &[("stack", "other"), (label, value)]);
    assert_eq!(of_other("aplomb_stack_status", "status", "awaiting_approval"), 1.0);
    assert_eq!(of_other("aplomb_stack_status", "status", "in_sync"), 0.0);
    assert_eq!(of_other("aplomb_runs_total", "status", "superseded"), 1.0);
    assert_eq!(of_other("aplomb_runs_total", "status", "failed"), 0.0);
    assert_eq!(daemon.metric("aplomb_managed_resources", &[("stack", "app")]), 4.0);
    assert_eq!(daemon.metric("aplomb_apply_duration_seconds_count", &[]), 2.0);
    assert!(daemon.metric("aplomb_last_check_timestamp_seconds", &[("stack", "app")]) > 1e9);
}
