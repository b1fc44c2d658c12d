//! Sessions, forms from elsewhere, roles and stack patterns.

use serde_json::json;

use crate::daemon::support::{Daemon, Postgres, Site, Visit, assert_mentions, data, replica};

#[test]
fn a_session_reaches_what_its_token_does_and_only_through_its_own_forms() {
    let (site, database) = (Site::new(), Postgres::start());
    site.configure(&[("own", ""), ("other", "")]);
    let commit = site.push(&[("own", &data("a", "1")), ("other", &data("a", "1"))]);
    let [daemon, second] =
        ["one", "two"].map(|data_dir| site.start(&mut replica(&site, &database, data_dir)));
    daemon.reaches("own", &commit, "awaiting_approval");
    daemon.reaches("other", &commit, "awaiting_approval");

    a_stranger_is_sent_to_sign_in(&daemon);
    forms_from_elsewhere_do_nothing(&daemon);
    roles_and_patterns_hold(&daemon);
    bad_addresses_get_pages(&daemon);
    sessions_end(&daemon, &second, &database);
    a_large_fleet_comes_in_pages(&daemon, &database);
    super::events::are_heard_on_every_replica_within_the_tokens_stacks(&daemon, &second, &database);
}

pub fn token(daemon: &Daemon, name: &str, role: &str) -> String {
    let wish = json!({ "name": name, "role": role, "stacks": ["own"] }).to_string();
    let made = daemon.call_with("POST", "/tokens", &wish).json();
    made["token"].as_str().unwrap().to_owned()
}

fn a_stranger_is_sent_to_sign_in(daemon: &Daemon) {
    let stranger = Visit::stranger(daemon);
    let pages = Visit::signed_in(daemon, &daemon.token).all_pages();
    assert!(pages.contains_key("/stacks/own/graph") && pages.contains_key("/runs/1/plan.txt"));
    for path in pages.keys().map(String::as_str).chain(["/events"]) {
        let answer = stranger.get(path);
        assert!(
            answer.header("content-security-policy").starts_with("default-src 'none';"),
            "{path}"
        );
        if !path.starts_with("/assets/") {
            assert!(answer.header("location").starts_with("/sign-in"), "{path}: {answer:?}");
        }
    }
    assert_eq!(stranger.post("/runs/1/approve", &[], &[]).status, 401);
    assert_eq!(stranger.get("/sign-in/demo?key=").status, 401);

    let fields = [("token", &*daemon.token), ("next", "//example.com")];
    let answer = stranger.post("/sign-in", &fields, &[]);
    assert_eq!(answer.header("location"), "/");
    assert!(answer.header("set-cookie").ends_with("; HttpOnly; SameSite=Lax"));
    let proxied = [("Origin", "https://aplomb.example.com"), ("Sec-Fetch-Site", "same-origin")];
    assert!(
        stranger.post("/sign-in", &fields, &proxied).header("set-cookie").ends_with("; Secure")
    );
    assert_eq!(stranger.post("/sign-in", &fields, &proxied[..1]).status, 403);
}

fn forms_from_elsewhere_do_nothing(daemon: &Daemon) {
    let [visit, other] = [(); 2].map(|()| Visit::signed_in(daemon, &daemon.token));
    let (own, foreign) = (visit.csrf(), other.csrf());
    for path in ["/stacks/own/pause", "/runs/1/approve", "/sign-out"] {
        if path != "/sign-out" {
            assert_eq!(visit.post(path, &[], &[]).status, 403);
            assert_eq!(visit.post(path, &[("csrf", &foreign)], &[]).status, 403);
        }
        assert_eq!(
            visit.post(path, &[("csrf", &own)], &[("Sec-Fetch-Site", "same-site")]).status,
            403
        );
        assert_eq!(visit.get(path).status, 405);
        assert!([401, 404].contains(&visit.post(&format!("/api/v1{path}"), &[], &[]).status));
    }
    assert!(daemon.items("/audit").iter().all(|entry| entry["action"] == "session.start"));
}

fn roles_and_patterns_hold(daemon: &Daemon) {
    let [viewer, operator] =
        ["viewer", "operator"].map(|role| Visit::signed_in(daemon, &token(daemon, role, role)));
    let [own, other] =
        ["own", "other"].map(|stack| format!("/runs/{}", daemon.last_run(stack)["id"]));
    for (path, page) in viewer.all_pages().iter().filter(|(path, _)| !path.starts_with("/assets/"))
    {
        assert!(!page.contains("/other") && !page.contains("other #"), "{path}: {page}");
        assert!(page.matches("method=\"post\"").count() <= 1, "{path} has more than the way out");
    }
    let stack = ["", "/resources", "/outputs", "/graph"].map(|tab| format!("/stacks/other{tab}"));
    for path in stack.iter().chain([&other, &format!("{other}/plan.txt")]) {
        assert_eq!(operator.get(path).status, 404, "{path}");
    }
    let reject =
        |visit: &Visit, run| visit.post(&format!("{run}/reject"), &[("csrf", &visit.csrf())], &[]);
    assert_mentions(reject(&viewer, &own).text, "This needs the role <code>approver</code>");
    assert_eq!(reject(&operator, &other).status, 404);
    // As in a double click.
    for _ in 0..2 {
        assert_mentions(
            operator.get(reject(&operator, &own).header("location")).text,
            "Your rejection is saved",
        );
    }
    assert_eq!(daemon.last_run("own")["rejected_by"], "operator");
    let approval = operator.post(&format!("{own}/approve"), &[("csrf", &operator.csrf())], &[]);
    assert_mentions(approval.text, "is not awaiting approval");
}

fn bad_addresses_get_pages(daemon: &Daemon) {
    let visit = Visit::signed_in(daemon, &daemon.token);
    let table = [
        ("/nowhere", 404),
        ("/runs/one", 400),
        ("/runs/999", 404),
        ("/stacks/%00", 400),
        ("/stacks/%ff", 400),
        ("/stacks/%3Cb%3E", 404),
        ("/?status=%3Cb%3E", 400),
        ("/?q=%22%3E%3Cb%3E&page=18446744073709551615", 200),
        ("/stacks/own?run=-9223372036854775808&drift=0&done=%3Cb%3E", 200),
        ("/stacks/own/graph?open=%3Cb%3E&open=", 200),
    ];
    for (path, status) in table {
        let answer = visit.get(path);
        assert_eq!(
            (answer.status, answer.header("content-type")),
            (status, "text/html; charset=utf-8"),
            "{path}"
        );
        assert_eq!(
            answer.text.matches("<b>").count(),
            answer.text.matches("</b>").count(),
            "{path}"
        );
    }
    assert_eq!(visit.get("/api/v1/nowhere").json()["status"], 404);
}

fn sessions_end(daemon: &Daemon, second: &Daemon, database: &Postgres) {
    let is_in = |daemon, visit: &Visit| {
        // Behind one address, the cookie would have one name.
        let port = |daemon: &Daemon| format!("_{}=", daemon.url.rsplit(':').next().unwrap());
        let cookie = visit.cookie.replace(&port(visit.daemon), &port(daemon));
        Visit { daemon, cookie }.get("/").status == 200
    };
    let named = Visit::signed_in(daemon, &token(daemon, "leaver", "viewer"));
    let [admin, expiring] = [(); 2].map(|()| Visit::signed_in(daemon, &daemon.token));
    // The second replica has another admin token, as the first would once that is replaced.
    assert_eq!(
        [is_in(second, &named), is_in(second, &admin), is_in(daemon, &admin)],
        [true, false, true]
    );
    assert_eq!(Visit { daemon: second, cookie: named.cookie.clone() }.get("/").status, 303);
    assert!(!database.dump().contains(named.cookie.split('=').nth(1).unwrap()));
    daemon.call("POST", "/tokens/leaver/revoke");
    admin.post("/sign-out", &[("csrf", &admin.csrf())], &[]);
    assert_eq!([&named, &admin, &expiring].map(|it| is_in(daemon, it)), [false, false, true]);
    database.sql("UPDATE sessions SET expires_at = now()");
    assert!(!is_in(daemon, &expiring));

    let replaced = Visit::signed_in(daemon, &daemon.token);
    replaced.post("/sign-in", &[("token", &daemon.token)], &[]);
    for (visit, why) in
        [(&admin, "signed out"), (&expiring, "after 12 hours"), (&replaced, "has replaced")]
    {
        assert_mentions(visit.get(visit.get("/").header("location")).text, why);
    }
}

fn a_large_fleet_comes_in_pages(daemon: &Daemon, database: &Postgres) {
    database.sql(
        "INSERT INTO stacks (name, lineage, status)
         SELECT 'many-' || n, '', CASE n WHEN 998 THEN 'failed' ELSE 'in_sync' END
         FROM generate_series(1, 998) AS n",
    );
    let visit = Visit::signed_in(daemon, &daemon.token);
    let rows = |path| {
        let page = visit.get(path).text;
        let rows =
            page.split("id=\"stack-").skip(1).map(|row| row.split('"').next().unwrap().to_owned());
        rows.collect::<Vec<_>>()
    };
    assert_eq!(rows("/")[..4], ["many-998", "other", "own", "many-1"]);
    assert_eq!([rows("/").len(), rows("/?page=20").len(), rows("/?q=MANY+99").len()], [50, 50, 18]);
    assert_eq!(rows("/?q=99&status=failed"), ["many-998"]);
    assert_eq!(rows("/?q=many-99%3F+in_sync").len(), 8);
    assert_eq!(rows("/?repository=infra"), ["other", "own"]);
}
