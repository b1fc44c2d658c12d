//! Tokens, roles, stack patterns and the audit log, on two replicas.

use serde_json::{Value as Json, json};

use super::support::{
    Daemon, FakeProvider, Postgres, Process, Site, assert_mentions, data, hex, output_of, replica,
};

/// A unit test of the router fails unless this has exactly its routes, each with its access.
const MANUAL: &str = include_str!("../../../docs/api.md");
const ROLES: [&str; 4] = ["viewer", "approver", "operator", "admin"];
const METHODS: [&str; 8] = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "LOCK", "UNLOCK"];
const SECRET: &str = "marker-of-a-secret";

struct Scene {
    daemon: Daemon,
    database: Postgres,
    site: Site,
    provider: FakeProvider,
}

#[test]
fn each_token_reaches_what_its_role_and_patterns_allow_and_leaves_a_record() {
    let (site, database) = (Site::without_sandbox(), Postgres::start());
    site.configure(&[("app", "apply = 'auto'"), ("team-a", ""), ("team-b", "")]);
    let (provider, grants) =
        (FakeProvider::start(), ROLES.map(|it| format!("group = '{it}', role = '{it}'")));
    site.add_settings(&provider.settings(&grants.each_ref().map(String::as_str)));
    let output = json!({ "value": SECRET, "type": "string", "sensitive": true });
    let other = json!({ "version": 4, "serial": 1, "lineage": "l", "outputs": { "key": output } });
    site.write("other.tfstate", &other.to_string());
    let app = data("a", "1")
        + "data \"terraform_remote_state\" \"other\" {\n  backend = \"local\"\n  \
           config = { path = \"$SITE/other.tfstate\" }\n}\n";
    let commit =
        site.push(&[("app", &app), ("team-a", &data("a", "1")), ("team-b", &data("b", "1"))]);
    let daemon = site.start(&mut replica(&site, &database, "one"));
    daemon.reaches("app", &commit, "in_sync");
    daemon.reaches("team-a", &commit, "awaiting_approval");
    daemon.reaches("team-b", &commit, "awaiting_approval");
    let scene = Scene { daemon, database, site, provider };

    every_route_is_guarded(&scene);
    only_an_admin_sees_secrets(&scene);
    lists_hold_only_the_tokens_stacks(&scene);
    no_token_makes_or_reaches_a_wider_one(&scene);
    bad_wishes_are_refused(&scene);
    deeds_are_in_the_audit_log(&scene);
    a_revocation_holds_at_once_on_another_replica(&scene);
}

impl Scene {
    /// The status and the body, under `/api/v1`.
    fn ask(&self, token: &str, method: &str, path: &str, body: Json) -> (u16, Json) {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let answer = self.daemon.send(method, &format!("/api/v1{path}"), Some(token), &body);
        (answer.status, serde_json::from_str(&answer.text).unwrap_or_default())
    }

    #[track_caller]
    fn token(&self, name: &str, role: &str, stacks: Option<&[&str]>) -> String {
        let wish = json!({ "name": name, "role": role, "stacks": stacks });
        let (status, made) = self.ask(&self.daemon.token, "POST", "/tokens", wish);
        assert_eq!(status, 201, "{made}");
        made["token"].as_str().unwrap().to_owned()
    }

    /// One field of each item of a list, read in pages of one. `path` ends in `?` or `&`.
    #[track_caller]
    fn column(&self, token: &str, path: &str, field: &str) -> Vec<Json> {
        let (mut found, mut query) = (Vec::new(), "limit=1".to_owned());
        loop {
            let (status, page) = self.ask(token, "GET", &format!("{path}{query}"), Json::Null);
            let items = page["items"].as_array().unwrap_or_else(|| panic!("{status} {page}"));
            found.extend(items.iter().map(|item| item[field].clone()));
            let Some(cursor) = page["next"].as_str() else { return found };
            assert_eq!(items.len(), 1, "a page of {path} is short");
            query = format!("limit=1&cursor={cursor}");
        }
    }
}

/// Each as method, path and access.
fn routes() -> Vec<(&'static str, &'static str, &'static str)> {
    let route = |line: &'static str| {
        let (route, rest) = line.strip_prefix("| `")?.split_once("` | ")?;
        let (method, path) = route.split_once(' ').filter(|(_, path)| path.starts_with('/'))?;
        Some((method, path, rest.split(' ').next()?))
    };
    MANUAL.lines().filter_map(route).collect()
}

fn every_route_is_guarded(scene: &Scene) {
    let daemon = &scene.daemon;
    let holders = ROLES.map(|role| scene.token(&format!("any-{role}"), role, None));
    let people = ROLES.map(|role| scene.provider.token(daemon, role, &[role]));
    let reporter = scene.token("reporter", "reporter", None);
    let stranger = scene.token("stranger", "admin", Some(&["team-*"]));
    let [expired, revoked] = ["expired", "revoked"].map(|name| scene.token(name, "admin", None));
    scene.database.sql("UPDATE tokens SET expires_at = now() WHERE name = 'expired'");
    assert_eq!(daemon.call("POST", "/tokens/revoked/revoke").status, 200);
    let run = daemon.last_run("app")["id"].to_string();
    let cut = &holders[2][..holders[2].len() - 1];
    let invalid =
        [None, Some("wrong"), Some(&daemon.token[1..]), Some(cut), Some(&expired), Some(&revoked)];

    let (routes, mut refusals) = (routes(), Vec::new());
    assert!(routes.contains(&("LOCK", "/api/v1/stacks/{name}/state", "admin")));
    for &(method, template, access) in &routes {
        let path = template.replace("{name}", "app").replace("{id}", &run).replace(['{', '}'], "");
        // No route that takes a body acts on this one.
        let send =
            |token| daemon.send(method, &path, token, if method == "GET" { "" } else { "?" });
        for other in METHODS {
            if !routes.iter().any(|route| (route.0, route.1) == (other, template)) {
                assert_eq!(daemon.send(other, &path, Some(&daemon.token), "").status, 405);
            }
        }
        let least = match access {
            "open" => {
                assert_eq!(send(None).status, 200, "{path}");
                continue;
            }
            "signed" => {
                for token in [None, Some(&*daemon.token)] {
                    assert!([400, 401, 403, 404].contains(&send(token).status), "{path}");
                }
                continue;
            }
            "reporter" => 2,
            role => ROLES.iter().position(|known| *known == role).unwrap(),
        };
        for token in invalid {
            let answer = send(token);
            assert_eq!(answer.status, 401, "{method} {path} with {token:?}");
            assert_eq!(answer.headers["www-authenticate"], "Bearer");
        }
        assert_eq!(send(Some(&reporter)).status == 403, access != "reporter", "{method} {path}");
        refusals.extend((access != "reporter").then(|| json!({ "route": format!("{method} {template}"), "role": "reporter", "needed": access })));
        let people = people.iter().enumerate();
        for (rank, token) in holders.iter().enumerate().chain(people) {
            let (status, case) = (send(Some(token)).status, format!("{method} {path} as {rank}"));
            if rank < least {
                assert_eq!(status, 403, "{case}");
                refusals.push(json!({
                    "route": format!("{method} {template}"), "role": ROLES[rank], "needed": access
                }));
            } else if method == "GET" {
                assert_eq!(status, 200, "{case}");
            } else {
                assert!([200, 202, 400, 404, 409].contains(&status), "{case}: {status}");
            }
        }
        let answer = send(Some(&stranger));
        if template.contains("{name}") || template.contains("{id}") {
            let of_a_run = template.contains("{id}");
            let absent = if of_a_run { format!("run {run}") } else { "stack `app`".into() };
            let seen = (answer.status, &answer.json()["detail"]);
            assert_eq!(seen, (404, &json!(format!("there is no {absent}"))), "{method} {path}");
        } else {
            assert!(answer.status < 500 && !answer.text.contains("\"app\""), "{}", answer.text);
        }
    }
    let mut recorded = daemon.items("/audit?action=request.refuse&limit=1000");
    for entry in &mut recorded {
        entry["detail"].as_object_mut().unwrap().remove("run");
    }
    let recorded: Vec<_> = recorded.iter().rev().map(|entry| entry["detail"].clone()).collect();
    assert_eq!(recorded, refusals);
}

fn only_an_admin_sees_secrets(scene: &Scene) {
    let run = scene.daemon.last_run("app")["id"].to_string();
    for (_, template, access) in routes().into_iter().filter(|route| route.0 == "GET") {
        let path = template.replace("{name}", "app").replace("{id}", &run);
        let shown = scene.daemon.send("GET", &path, Some(&scene.daemon.token), "").text;
        assert_eq!(shown.contains(SECRET), path.ends_with("/state"), "{path} for {access}");
    }
}

fn lists_hold_only_the_tokens_stacks(scene: &Scene) {
    let token = scene.token("ends", "admin", Some(&["a??", "*-b", "team_a", "team.a"]));
    assert_eq!(scene.column(&token, "/stacks?", "name"), ["app", "team-b"]);
    let mut of_runs = scene.column(&token, "/runs?", "stack");
    of_runs.sort_by_key(Json::to_string);
    assert_eq!(of_runs, ["app", "team-b"]);
    for path in ["/stacks/team-b", "/stacks/team%2Db/runs", "/audit?stack=team-b"] {
        assert_eq!(scene.ask(&token, "GET", path, Json::Null).0, 200, "{path}");
    }
    for path in ["/stacks/team%2Da", "/audit?stack=team-a", "/runs/999"] {
        assert_eq!(scene.ask(&token, "GET", path, Json::Null).0, 404, "{path}");
    }
    for (name, status) in [("team-a", 403), ("nothing", 403), ("new-b", 409)] {
        let answer = scene.ask(&token, "POST", "/stacks/team-b/rename", json!({ "name": name }));
        assert_eq!(answer.0, status, "{name}");
    }
}

fn no_token_makes_or_reaches_a_wider_one(scene: &Scene) {
    let Scene { daemon, site, .. } = scene;
    let create = "token create lead --role admin --stack team-* --expires-in 30d";
    let lead = output_of(&mut daemon.client(site, &create.split(' ').collect::<Vec<_>>()));
    let wishes = [
        (json!({}), 403),
        (json!({ "stacks": ["*"] }), 403),
        (json!({ "stacks": ["team-a", "app"] }), 403),
        (json!({ "stacks": ["team-a"], "expires_at": "9000-01-01T00:00:00Z" }), 403),
        (json!({ "stacks": ["team-?"] }), 201),
    ];
    for (mut wish, status) in wishes {
        (wish["name"], wish["role"]) = (json!("member"), json!("operator"));
        assert_eq!(scene.ask(&lead, "POST", "/tokens", wish.clone()).0, status, "{wish}");
    }
    assert_eq!(scene.column(&lead, "/tokens?", "name"), ["lead", "member", "stranger"]);
    let ends = scene.column(&lead, "/tokens?", "expires_at");
    assert!(ends[0].is_string() && ends[0] == ends[1]);
    for (name, status) in [("any-viewer", 404), ("ends", 404), ("admin", 409), ("member", 200)] {
        let path = format!("/tokens/{name}/revoke");
        assert_eq!(scene.ask(&lead, "POST", &path, Json::Null).0, status, "{name}");
    }
    assert_eq!(scene.column(&lead, "/audit?", "action"), ["token.revoke", "token.create"]);

    let listed = output_of(&mut daemon.client(site, &["token", "list"]));
    let member = listed.lines().find(|line| line.starts_with("member")).unwrap();
    assert!(member.contains("operator  revoked") && member.ends_with("team-?"), "{listed}");
    let (dump, log) = (scene.database.dump(), daemon.process.stderr());
    for outlet in [listed, dump, log, daemon.call("GET", "/tokens").text] {
        assert!(!outlet.contains(&lead) && !outlet.contains(&hex(&lead)));
    }
}

fn bad_wishes_are_refused(scene: &Scene) {
    let cases = [
        ("name", json!("Admin"), 409, "reserved"),
        ("name", json!("REVOKED"), 409, "no name is given twice"),
        ("name", json!("a b"), 400, "usable name"),
        ("role", json!("root"), 400, "`operator`"),
        ("stacks", json!([]), 400, "leave it out"),
        ("stacks", json!(["team-[ab]"]), 400, "not a pattern"),
        ("stack", json!(["app"]), 400, "unknown field"),
        ("expires_at", json!("2001-01-01T00:00:00Z"), 400, "future"),
    ];
    for (field, value, status, detail) in cases {
        let mut wish = json!({ "name": "new", "role": "viewer" });
        wish[field] = value;
        let answer = scene.ask(&scene.daemon.token, "POST", "/tokens", wish);
        assert_eq!(answer.0, status, "{field}");
        assert_mentions(answer.1["detail"].clone(), detail);
    }
}

fn deeds_are_in_the_audit_log(scene: &Scene) {
    let Scene { daemon, site, .. } = scene;
    let ada = scene.token("ada", "admin", None);
    let [a, b] = ["team-a", "team-b"].map(|stack| daemon.last_run(stack)["id"].clone());
    let (lock, none) = (json!({ "ID": "one", "Who": "ada@laptop" }), Json::Null);
    let removal = |dry_run| json!({ "addresses": ["terraform_data.a"], "dry_run": dry_run });
    let deeds = [
        ("POST", format!("/runs/{a}/approve"), none.clone(), "run.approve"),
        ("POST", format!("/runs/{b}/reject"), none.clone(), "run.reject"),
        ("POST", "/stacks/app/reconcile".into(), none.clone(), "stack.reconcile"),
        ("GET", "/stacks/app/state".into(), none, "state.read"),
        ("LOCK", "/stacks/app/state".into(), lock.clone(), "lock.take"),
        ("UNLOCK", "/stacks/app/state".into(), lock, "lock.release"),
        ("POST", "/stacks/app/state/rm".into(), removal(true), "request.other"),
        ("POST", "/stacks/app/state/rm".into(), removal(false), "state.rm"),
    ];
    for (method, path, body, _) in &deeds {
        let (status, answer) = scene.ask(&ada, method, path, body.clone());
        assert!(status < 300, "{method} {path}: {answer}");
    }
    let newest_first: Vec<_> = deeds.iter().rev().map(|deed| deed.3).collect();
    assert_eq!(scene.column(&ada, "/audit?actor=ada&", "action"), newest_first);
    assert_eq!(daemon.last_run("team-a")["approved_by"], "ada");
    assert!(!scene.column(&ada, "/stacks/app/state/history?", "action").contains(&json!("read")));

    let rejection = &daemon.items("/audit?action=run.reject")[0];
    assert_eq!((&rejection["stack"], &rejection["detail"]["run"]), (&json!("team-b"), &b));
    let at = rejection["at"].as_str().unwrap();
    let filters = [
        ("action=run".to_owned(), 2),
        ("action=ru".into(), 0),
        ("stack=team-a".into(), 1),
        (format!("since={at}"), 7),
        (format!("until={at}"), 1),
    ];
    for (filter, count) in filters {
        assert_eq!(daemon.items(&format!("/audit?actor=ada&{filter}")).len(), count, "{filter}");
    }
    let limited = scene.token("auditor", "admin", Some(&["team-b"]));
    assert_eq!(scene.column(&limited, "/audit?", "action"), ["run.reject"]);
    let table = output_of(&mut daemon.client(site, &["audit", "team-b", "--actor", "ada"]));
    assert_mentions(table, "ada    run.reject  team-b  ");
}

fn a_revocation_holds_at_once_on_another_replica(scene: &Scene) {
    let Scene { daemon, database, site, .. } = scene;
    let mut other = site.start(&mut replica(site, database, "two"));
    other.token = scene.token("brief", "viewer", None);
    assert_eq!(other.call("GET", "/stacks").status, 200);
    output_of(&mut daemon.client(site, &["token", "revoke", "brief"]));
    assert_mentions(Process::refusal(&mut other.client(site, &["status"])), "is revoked");
}
