//! `GET /api/v1/events`.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use serde_json::{Value as Json, json};
use ureq::Agent;

use crate::daemon::support::{Daemon, Postgres, Visit};

/// Ends with the stream, and fails if that takes too long.
fn follow(url: String, header: &str, value: &str) -> impl Iterator<Item = Json> + use<> {
    let config = Agent::config_builder().proxy(None).timeout_global(Some(Duration::from_secs(180)));
    let answer = Agent::from(config.build()).get(url).header(header, value).call().unwrap();
    let lines = BufReader::new(answer.into_body().into_reader()).lines().map(Result::unwrap);
    lines.filter_map(|line| Some(serde_json::from_str(line.strip_prefix("data: ")?).unwrap()))
}

/// Needs a stack `other` that waits for approval, and a stack `own`.
pub fn are_heard_on_every_replica_within_the_tokens_stacks(
    daemon: &Daemon,
    second: &Daemon,
    database: &Postgres,
) {
    let limited = super::access::token(daemon, "listener", "viewer");
    let mut streams = [(daemon, &daemon.token), (second, &second.token), (daemon, &limited)].map(
        |(daemon, token)| {
            follow(
                format!("{}/api/v1/events", daemon.url),
                "Authorization",
                &format!("Bearer {token}"),
            )
        },
    );
    let visit = Visit::signed_in(daemon, &daemon.token);
    let mut of_a_page = follow(format!("{}/events", daemon.url), "Cookie", &visit.cookie);
    let resync = json!({ "event": "resync" });
    streams.iter_mut().for_each(|stream| assert_eq!(stream.next().unwrap(), resync));

    let run = daemon.last_run("other");
    assert_eq!(daemon.answer(&run, "approve"), 202);
    let of_run =
        |status| json!({ "event": "run", "stack": "other", "run": run["id"], "status": status });
    let progress = json!({ "event": "progress", "stack": "other", "run": run["id"] });
    let expected = [of_run("planning"), of_run("applying"), progress, of_run("applied")];
    let [first, other_replica, limited] = &mut streams;
    for stream in [&mut *first, other_replica] {
        let heard: Vec<_> = stream.filter(|event| event["run"] == run["id"]).take(4).collect();
        assert_eq!(heard, expected);
    }

    let listeners = "FROM pg_stat_activity WHERE query IN ('SELECT', 'LISTEN \"aplomb_events\"')";
    database.sql(&format!("SELECT pg_terminate_backend(pid) {listeners}"));
    assert!(first.any(|event| event == resync));
    daemon.call("POST", "/stacks/own/pause");
    assert!(first.any(|event| event == json!({ "event": "stack", "stack": "own" })));

    visit.post("/sign-out", &[("csrf", &visit.csrf())], &[]);
    daemon.call("POST", "/tokens/listener/revoke");
    let mut heard: Vec<_> = limited.map(|event| event["stack"].clone()).collect();
    heard.retain(|stack| !stack.is_null());
    assert!(!heard.is_empty() && heard.iter().all(|stack| stack == "own"), "{heard:?}");
    assert_eq!(of_a_page.next().unwrap(), resync);
    // Reading to the end fails unless the stream ends with its session.
    assert!(of_a_page.count() > 0);
}
