//! GitHub, GitLab and Forgejo, against a mock of what their documentation describes.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use serde_json::{Value as Json, json};
use sha2::Sha256;

use crate::daemon::support::{Daemon, Site, assert_mentions, data, eventually, hex};

const HOSTS: [&str; 3] = ["github", "gitlab", "forgejo"];
pub const SECRET: &str = "shared secret";

#[derive(Default)]
struct Mock {
    is_down: bool,
    refused: Vec<String>,
    /// Both by host.
    comments: BTreeMap<String, Vec<String>>,
    statuses: BTreeMap<String, Vec<Json>>,
}

pub struct Host {
    pub url: String,
    mock: Arc<Mutex<Mock>>,
    _runtime: tokio::runtime::Runtime,
}

impl Host {
    pub fn start() -> Self {
        let (mock, runtime) = (Arc::default(), tokio::runtime::Runtime::new().unwrap());
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router = axum::Router::new().fallback(answer).with_state(Arc::clone(&mock));
        runtime.spawn(axum::serve(listener, router).into_future());
        Self { url, mock, _runtime: runtime }
    }

    /// Those that aplomb has made.
    pub fn comments(&self, host: &str) -> Vec<String> {
        self.mock.lock().comments.get(host).cloned().unwrap_or_default()
    }
}

/// A hundred comments by someone else come first, and each has the marker.
async fn answer(
    State(mock): State<Arc<Mutex<Mock>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Result<String, StatusCode> {
    let mock = &mut *mock.lock();
    let (host, path) = uri.path()[1..].split_once('/').unwrap();
    let (login, root, author) = match host {
        "gitlab" => ("Bearer api-token", "projects/ops%2Finfra", "author"),
        "github" => ("Bearer api-token", "repos/ops/infra", "user"),
        _ => ("token api-token", "repos/ops/infra", "user"),
    };
    let (list, edit) = match host {
        "gitlab" => ("/merge_requests/7/notes", ("PUT", "/merge_requests/7/notes/100")),
        _ => ("/issues/7/comments", ("PATCH", "/issues/comments/100")),
    };
    if headers["authorization"] != login {
        return Err(StatusCode::UNAUTHORIZED);
    } else if mock.is_down {
        mock.refused.push(format!("{host} {path}"));
        return Err(StatusCode::BAD_GATEWAY);
    } else if path == "user" {
        return Ok(json!({"id": 1}).to_string());
    }
    let body: Json = serde_json::from_str(&body).unwrap_or_default();
    let text = body["body"].as_str().unwrap_or_default().to_owned();
    let ours = mock.comments.entry(host.into()).or_default();
    match (method.as_str(), path.strip_prefix(root).ok_or(StatusCode::NOT_FOUND)?) {
        ("GET", path) if path == list => {
            let copy = format!("<!-- aplomb preview of {host} -->");
            let all = std::iter::repeat_n((2, &copy), 100).chain(ours.iter().map(|it| (1, it)));
            let comment =
                |(id, (user, text))| json!({"id": id, author: {"id": user}, "body": text});
            let all: Vec<_> = all.enumerate().map(comment).collect();
            let page = match uri.query() {
                Some("per_page=100&page=1") => &all[..100],
                Some("per_page=100&page=2") => &all[100..],
                _ => &all[..],
            };
            return Ok(json!(page).to_string());
        }
        ("POST", path) if path == list => ours.push(text),
        call if call == edit => ours[0] = text,
        ("POST", path) if path.starts_with("/statuses/") => {
            let label = if host == "gitlab" { "name" } else { "context" };
            let status = json!([&path["/statuses/".len()..], body[label], body["state"]]);
            let all = mock.statuses.entry(host.into()).or_default();
            let is_second = all.last().is_some_and(|it| it[0] == status[0]);
            if host == "gitlab"
                && (body["ref"] != "topic" || (is_second && body["pipeline_id"] != 5))
            {
                return Err(StatusCode::BAD_REQUEST);
            }
            all.push(status);
            return Ok(json!({"pipeline_id": 5}).to_string());
        }
        _ => return Err(StatusCode::NOT_FOUND),
    }
    Ok("{}".into())
}

pub fn pull_request(host: &str, source: u8, base: &str, commit: &str) -> Json {
    match host {
        "gitlab" => json!({
            "object_kind": "merge_request",
            "project": {"id": 1, "path_with_namespace": "ops/infra", "default_branch": "main"},
            "object_attributes": {
                "id": 99, "iid": 7, "action": "open", "state": "opened",
                "source_branch": "topic", "source_project_id": source,
                "target_branch": base, "target_project_id": 1, "last_commit": {"id": commit},
            },
        }),
        _ => json!({
            "action": "opened", "number": 7,
            "repository": {"id": 1, "full_name": "ops/infra", "default_branch": "main"},
            "pull_request": {
                "id": 99, "number": 7, "state": "open", "base": {"ref": base, "repo": {"id": 1}},
                "head": {"ref": "topic", "sha": commit, "repo": {"id": source}},
            },
        }),
    }
}

/// Gives the status and the outcome.
pub fn deliver(daemon: &Daemon, host: &str, repository: &str, secret: &str, body: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).unwrap().chain_update(body);
    let hex = hex(mac.finalize().into_bytes());
    let (header, proof, event) = match host {
        "github" => ("X-Hub-Signature-256", format!("sha256={hex}"), "pull_request"),
        "gitlab" => ("X-Gitlab-Token", secret.to_owned(), "Merge Request Hook"),
        _ => ("X-Forgejo-Signature", hex, "pull_request"),
    };
    let request = ureq::post(format!("{}/api/v1/webhooks/{repository}", daemon.url));
    let request = request.header(header, proof).header(format!("x-{host}-event"), event);
    let request = request.config().proxy(None).http_status_as_error(false).build();
    let mut answer = request.send(body).unwrap();
    let outcome = answer.body_mut().read_json::<Json>().unwrap()["outcome"].take();
    format!("{} {}", answer.status().as_u16(), outcome.as_str().unwrap_or("refused"))
}

#[test]
fn results_reach_each_host_through_an_outage_and_a_restart() {
    let Host { mock, url, .. } = &Host::start();
    mock.lock().is_down = true;
    let site = Site::new();
    let main = site.push(&[("app", &data("a", "1"))]);
    let mut settings = "listen = '127.0.0.1:0'\ndata_dir = 'data'\nlog_format = 'json'
                        repositories.deaf.url = 'origin.git'\n"
        .to_owned();
    for host in HOSTS {
        settings += &format!(
            "[repositories.{host}]\nurl = 'origin.git'\nwebhook_secret = '{SECRET}'
             [repositories.{host}.previews]\nhost = '{host}'\napi_url = '{url}/{host}'
             project = 'ops/infra'\ntoken = 'api-token'
             [stacks.{host}]\nrepository = '{host}'\npath = 'app'\nnew = true\n"
        );
    }
    site.write("aplomb.toml", &settings);
    let propose = |text: &str| {
        site.write("clone/app/main.tf", text);
        site.git(&["commit", "--all", "-m", "Propose it"]);
        site.git(&["push", "../origin.git", "HEAD:refs/heads/topic"]);
        site.git(&["rev-parse", "HEAD"])
    };
    let head = propose(&data("a", "2"));
    let daemon = site.serve();

    for host in HOSTS {
        daemon.reaches(host, &main, "in_sync");
        // The event's commit is never the one that is planned.
        let event = |source, base| pull_request(host, source, base, &main).to_string();
        let own = event(1, "main");
        for (repository, secret, body, expected) in [
            (host, "wrong", &own, "403 refused"),
            ("deaf", SECRET, &own, "403 refused"),
            ("absent", SECRET, &own, "403 refused"),
            (host, SECRET, &"payload=".into(), "400 refused"),
            (host, SECRET, &event(2, "main"), "202 ignored: from a fork"),
            (host, SECRET, &event(1, "old"), "202 ignored: not into the tracked branch"),
            (host, SECRET, &own.replace("ops/", "x/"), "202 ignored: the event is not about"),
            (host, SECRET, &own, "202 preview queued"),
        ] {
            assert_mentions(deliver(&daemon, host, repository, secret, body), expected);
        }
    }
    assert_eq!(
        deliver(&daemon, "gitlab", "gitlab", SECRET, &" ".repeat((5 << 20) + 1)),
        "413 refused"
    );
    let has_tried =
        |calls: &Vec<String>| HOSTS.iter().all(|it| calls.contains(&format!("{it} user")));
    eventually(|| mock.lock().refused.clone(), has_tried);
    daemon.stop();
    mock.lock().is_down = false;
    let daemon = site.serve();

    let reported = |host: &str, commit: &str, state: &str| {
        let status = json!([commit, format!("aplomb/{host}"), state]);
        let statuses = || mock.lock().statuses.get(host).cloned().unwrap_or_default();
        eventually(statuses, |all| all.contains(&status));
        let [comment] = mock.lock().comments[host].clone().try_into().unwrap();
        comment
    };
    for host in HOSTS {
        assert_mentions(reported(host, &head, "success"), "0 to add, 1 to change");
        assert_eq!(daemon.history(host), ["commit applied", "preview planned"]);
    }
    let head = propose("not HCL");
    for (host, state) in HOSTS.into_iter().zip(["failure", "failed", "failure"]) {
        deliver(&daemon, host, host, SECRET, &pull_request(host, 1, "main", &head).to_string());
        assert_mentions(reported(host, &head, state), "main.tf");
    }

    let event = |head| pull_request("github", 1, "main", head).to_string();
    let waits =
        "data \"external\" \"slow\" {\n  program = [\"sh\", \"-c\", \"exec sleep 600\"]\n}\n";
    let slow = propose(waits);
    deliver(&daemon, "github", "github", SECRET, &event(&slow));
    eventually(|| daemon.process.descendants(), |all| all.iter().any(|(_, name)| name == "sleep"));
    let newer = propose(&data("a", "3"));
    deliver(&daemon, "github", "github", SECRET, &event(&newer));
    assert_mentions(reported("github", &newer, "success"), &newer);
    assert_eq!(daemon.items(&format!("/runs?commit={slow}")), [] as [Json; 0]);
    daemon.stop();

    site.write("aplomb.toml", &settings.replace("'api-token'", "'api-token'\ntimeout = '1s'"));
    let (daemon, slow) = (site.serve(), propose(waits));
    deliver(&daemon, "github", "github", SECRET, &event(&slow));
    assert_mentions(reported("github", &slow, "failure"), "longer than `previews.timeout`");
    daemon.stop();
}
