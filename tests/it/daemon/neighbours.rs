//! What one stack, one push or one client may cost the others.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::support::{Cluster, Site, data, eventually, output_of};

#[test]
fn hung_checks_leave_room_for_healthy_ones_and_an_overdue_check_shows() {
    let cluster = Cluster::new(&[("healthy", "new = true\ninterval = '1s'")]);
    let site = &cluster.site;
    site.add_tables("[stacks.hung]\npath = 'hung/*'\nnew = true\ninterval = '1s'");
    site.write("api/answer", "fine");
    // More than two cores have places for.
    let names = Vec::from_iter((0..32).map(|number| format!("hung/{number}")));
    let reading = "data \"local_file\" \"api\" { filename = \"$SITE/api/answer\" }";
    let mut modules = Vec::from_iter(names.iter().map(|it| (it.as_str(), reading)));
    let healthy = data("a", "1");
    modules.push(("healthy", &healthy));
    site.push(&modules);
    let [daemon] = cluster.serve(["one"]);
    let in_sync = || daemon.items("/stacks").iter().filter(|it| it["status"] == "in_sync").count();
    eventually(in_sync, |count| *count == 33);

    output_of(site.command("mkfifo").arg("api/silence"));
    std::fs::rename(site.path("api/silence"), site.path("api/answer")).unwrap();
    let checks = || daemon.metric("aplomb_checks_total", &[("stack", "healthy")]);
    let before = checks();
    eventually(checks, |now| *now >= before + 5.0);

    cluster.database.sql("UPDATE stacks SET overdue_at = overdue_at - interval '5 minutes'");
    eventually(in_sync, |count| *count == 1);
    let stack = daemon.get("/stacks/hung-0");
    assert_eq!([&stack["status"], &stack["conditions"][0]["code"]], ["pending", "check_overdue"]);
}

#[test]
fn a_push_takes_no_lease_of_a_stack_that_it_leaves_alone() {
    let cluster = Cluster::new(&[("touched", "new = true"), ("other", "new = true")]);
    let first = cluster.site.push(&[("touched", &data("a", "1")), ("other", &data("a", "1"))]);
    let [daemon] = cluster.serve(["one"]);
    daemon.reaches("other", &first, "in_sync");
    daemon.reaches("touched", &first, "in_sync");
    let fence = || cluster.database.sql("SELECT fence FROM stacks WHERE name = 'other'");
    let before = fence();
    for value in ["2", "3"] {
        let commit = cluster.site.push(&[("touched", &data("a", value))]);
        daemon.reaches("touched", &commit, "in_sync");
        assert_eq!(daemon.reaches("other", &commit, "in_sync")["applied_commit"], commit);
    }
    assert_eq!(fence(), before);

    daemon.check("other");
    assert_eq!(daemon.history("other"), ["commit applied"]);
    daemon.reaches("other", &cluster.site.push(&[("other", &data("a", "2"))]), "in_sync");
    assert_eq!(daemon.history("other"), ["commit applied"; 2]);
}

#[test]
fn one_caller_gets_only_so_many_event_streams() {
    let site = Site::new();
    site.configure(&[]);
    let daemon = site.serve();
    let open = || {
        let mut stream = TcpStream::connect(daemon.url.trim_start_matches("http://")).unwrap();
        write!(
            stream,
            "GET /api/v1/events HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {}\r\n\r\n",
            daemon.token
        )
        .unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).unwrap();
        (String::from_utf8_lossy(&status[9..]).into_owned(), stream)
    };
    let mut streams = Vec::from_iter((0..64).map(|_| open()));
    assert_eq!([&streams[63].0, &open().0], ["200", "429"]);
    streams.pop();
    eventually(|| open().0, |status| status == "200");
}

#[test]
fn a_force_push_over_a_skipped_commit_leaves_the_stack_applied() {
    let site = Site::new();
    site.configure(&[("app", "new = true")]);
    let first = site.push(&[("app", &data("a", "1"))]);
    let daemon = site.serve();
    daemon.reaches("app", &first, "in_sync");
    daemon.check("app");
    daemon.reaches("app", &site.push(&[("elsewhere", "")]), "in_sync");
    site.git(&["push", "--force", "../origin.git", &format!("{first}:main")]);
    assert_eq!(daemon.reaches("app", &first, "in_sync")["applied_commit"], first);
}

#[test]
fn a_stale_pause_does_not_shorten_one_of_the_same_token() {
    let site = Site::new();
    site.configure(&[("app", "")]);
    site.push(&[("app", "")]);
    let daemon = site.serve();
    let pause = |body: &str| daemon.call_with("POST", "/stacks/app/pause", body).status;
    let lasting = r#"{"reason": "incident", "unless_paused": true}"#;
    assert_eq!(pause(lasting), 200);
    assert_eq!(pause(r#"{"for": "1h", "unless_paused": true}"#), 409);
    assert_eq!(daemon.get("/stacks/app")["pause"]["reason"], "incident");
}
