//! A GitHub App, the logins that `git` itself has, and a server that fails.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::Stdio;
use std::sync::Arc;

use aplomb_source::jwt;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use serde_json::{Value as Json, json};
use sha2::Sha256;

use crate::daemon::support::{
    Process, Receiver, SigningKey, Site, assert_mentions, data, eventually, hex, output_of,
};

const TOKEN: &str = "ghs_installation";

/// It serves the site's repository with `git http-backend`, to whoever has [`TOKEN`] as a password.
struct GitHub {
    url: String,
    mock: Arc<Mutex<Mock>>,
    _runtime: tokio::runtime::Runtime,
}

struct Mock {
    site: Arc<Site>,
    key: SigningKey,
    /// For the next fetches.
    refusals: Vec<(u16, &'static str)>,
    /// By path.
    posts: BTreeMap<String, Vec<Json>>,
}

impl GitHub {
    fn start(site: &Arc<Site>) -> Self {
        let key = SigningKey::new("app");
        site.write("app.pem", &key.private);
        let mock = Arc::new(Mutex::new(Mock {
            site: Arc::clone(site),
            key,
            refusals: Vec::new(),
            posts: BTreeMap::new(),
        }));
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router = axum::Router::new().fallback(answer).with_state(Arc::clone(&mock));
        runtime.spawn(axum::serve(listener, router).into_future());
        Self { url, mock, _runtime: runtime }
    }

    fn posts(&self, path: &str) -> Vec<Json> {
        self.mock.lock().posts.get(path).cloned().unwrap_or_default()
    }
}

async fn answer(
    State(mock): State<Arc<Mutex<Mock>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let mock = &mut *mock.lock();
    let login = headers.get("authorization").map_or("", |it| it.to_str().unwrap());
    let Some(path) = uri.path().strip_prefix("/api/v3/") else {
        let pair = BASE64_STANDARD.decode(login.trim_start_matches("Basic ")).unwrap_or_default();
        return match mock.refusals.last() {
            Some(&(403, text)) => (StatusCode::FORBIDDEN, text).into_response(),
            Some(_) => StatusCode::from_u16(mock.refusals.remove(0).0).unwrap().into_response(),
            None if pair.ends_with(format!(":{TOKEN}").as_bytes()) => {
                serve_git(&mock.site, &method, &uri, &body)
            }
            None => (StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic realm=\"git\"")])
                .into_response(),
        };
    };
    let token = login.trim_start_matches("Bearer ");
    // RS256 is deterministic, so only the app's key gives the same text.
    let is_app = jwt::claims(token).is_some_and(|it| {
        it["iss"] == "7" && jwt::sign(&it, &mock.key.private, None).unwrap() == token
    });
    if method != Method::GET {
        mock.posts
            .entry(path.into())
            .or_default()
            .push(serde_json::from_slice(&body).unwrap_or_default());
    }
    let marked = |id, app| json!({ "id": id, "performed_via_github_app": { "id": app }, "body": "<!-- aplomb preview of infra -->" });
    axum::Json(match path {
        "repos/ops/infra/installation" if is_app => json!({ "id": 3 }),
        "app/installations/3/access_tokens" if is_app => json!({ "token": TOKEN }),
        "repos/ops/infra/issues/7/comments" if token == TOKEN => {
            json!([marked(1, 8), marked(2, 7)])
        }
        _ if token == TOKEN && path.starts_with("repos/") => json!({}),
        _ => {
            return (
                StatusCode::FORBIDDEN,
                r#"{"message": "Resource not accessible by integration"}"#,
            )
                .into_response();
        }
    })
    .into_response()
}

fn serve_git(site: &Site, method: &Method, uri: &Uri, body: &[u8]) -> Response {
    let mut git = site.command("git");
    git.arg("http-backend").env("GIT_PROJECT_ROOT", site.path("")).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REQUEST_METHOD", method.as_str()),
        ("PATH_INFO", &uri.path().replace("/ops/infra", "/origin")),
        ("QUERY_STRING", uri.query().unwrap_or_default()),
        ("CONTENT_TYPE", "application/x-git-upload-pack-request"),
    ]);
    let mut child = git.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(body).unwrap();
    let output = child.wait_with_output().unwrap().stdout;
    let start = output.windows(4).position(|it| it == b"\r\n\r\n").unwrap() + 4;
    let kind = if method == Method::GET { "advertisement" } else { "result" };
    ([("content-type", format!("application/x-git-upload-pack-{kind}"))], output[start..].to_vec())
        .into_response()
}

fn configure(site: &Site, github: &GitHub, lines: &str) {
    site.configure(&[("a", "new = true"), ("b", "new = true")]);
    let repository = format!("url = '{}/ops/infra.git', {lines}", github.url);
    site.write(
        "aplomb.toml",
        &site.read("aplomb.toml").replace("url = 'origin.git', poll = '1h'", &repository),
    );
    site.add_settings("external_url = 'https://aplomb.test'");
}

#[test]
fn an_app_fetches_comments_and_answers_the_merge_queue() {
    let site = Arc::new(Site::new());
    let (github, main) =
        (GitHub::start(&site), site.push(&[("a", &data("a", "1")), ("b", &data("a", "1"))]));
    let previews = format!(
        "previews = {{ host = 'github', api_url = '{}/api/v3', project = 'ops/infra' }}",
        github.url
    );
    configure(
        &site,
        &github,
        &format!(
            "github_app = {{ app_id = 7, private_key = {{ file = 'app.pem' }} }}, webhook_secret = 's', {previews}"
        ),
    );
    let daemon = site.serve();
    daemon.reaches("a", &main, "in_sync");

    let branch = format!("refs/heads/gh-readonly-queue/main/pr-7-{main}");
    site.write("clone/a/main.tf", &data("a", "2"));
    site.git(&["commit", "--all", "-m", "Merge it"]);
    site.git(&["push", "../origin.git", &format!("HEAD:{branch}")]);
    let head = site.git(&["rev-parse", "HEAD"]);
    let event = json!({
        "action": "checks_requested",
        "repository": { "full_name": "ops/infra", "default_branch": "main" },
        "merge_group": { "head_sha": head, "head_ref": branch, "base_ref": "refs/heads/main" },
    })
    .to_string();
    let signature = hex(Hmac::<Sha256>::new_from_slice(b"s")
        .unwrap()
        .chain_update(&event)
        .finalize()
        .into_bytes());
    let request = ureq::http::Request::post(format!("{}/api/v1/webhooks/infra", daemon.url));
    daemon.run(
        request
            .header("x-github-event", "merge_group")
            .header("x-hub-signature-256", format!("sha256={signature}")),
        &event,
    );
    let statuses = eventually(
        || github.posts(&format!("repos/ops/infra/statuses/{head}")),
        |it| it.len() == 2,
    );
    let link = format!("https://aplomb.test/runs/{}", daemon.last_run("a")["id"]);
    assert_eq!([&statuses[1]["state"], &statuses[1]["target_url"]], ["success", &link]);
    assert_mentions(
        github.posts("repos/ops/infra/issues/comments/2")[0]["body"].clone(),
        "1 to change",
    );
    assert_eq!(github.posts("app/installations/3/access_tokens").len(), 1);

    site.write("app.pem", &SigningKey::new("other").private);
    assert_mentions(
        daemon.check("a")["reason"].clone(),
        "403 Forbidden: Resource not accessible by integration",
    );
}

#[test]
fn a_passing_failure_fails_no_stack_and_a_lasting_one_is_told_once() {
    let (site, receiver) = (Arc::new(Site::new()), Receiver::start());
    let (github, main) = (GitHub::start(&site), site.push(&[("a", ""), ("b", "")]));
    configure(&site, &github, &format!("token = '{TOKEN}', poll = '200ms'"));
    for name in ["a", "b"] {
        let url = receiver.url(&format!("/{name}"));
        site.add_tables(&format!("[notifications.{name}]\nkind = 'webhook'\nurl = '{url}'\nsecret = 'signs'\nstacks = ['{name}']"));
    }
    let daemon = site.serve();
    let all_reach = |status| ["a", "b"].map(|name| daemon.reaches(name, &main, status));
    let fetches = |result| daemon.metric("aplomb_git_fetches_total", &[("result", result)]);
    all_reach("in_sync");
    github.mock.lock().refusals = vec![(502, ""); 2];
    eventually(|| fetches("failed"), |it| *it == 2.0);
    let before = fetches("ok");
    eventually(|| fetches("ok"), |it| *it > before);
    assert_eq!(daemon.history("a"), ["commit no_changes"]);

    github.mock.lock().refusals = vec![(403, "This organization enforces SAML")];
    assert_mentions(all_reach("failed")[1]["reason"].clone(), "enforces SAML");
    github.mock.lock().refusals.clear();
    all_reach("in_sync");
    for target in ["/a", "/b"] {
        let told = || {
            Vec::from_iter(
                receiver
                    .posts(target)
                    .iter()
                    .map(|it| json!([it.json()["event"], it.json()["repository"]])),
            )
        };
        assert_eq!(
            eventually(told, |it| it.len() >= 2),
            [json!(["failure", "infra"]), json!(["recovery", "infra"])]
        );
    }
}

#[test]
fn a_module_is_fetched_with_each_login_that_git_has() {
    let site = Arc::new(Site::new());
    let github = GitHub::start(&site);
    site.push(&[("lib", &data("a", "1"))]);
    let (url, header) = (
        &github.url,
        format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!("x:{TOKEN}"))),
    );
    let (in_url, scoped) =
        (url.replace("://", &format!("://:{TOKEN}@")), format!("http.{url}/ops.extraHeader"));
    let rewrite = format!("url.{}.insteadOf", url.replace("://", &format!("://x:{TOKEN}@")));
    let cases = [
        (&in_url, None, None),
        (url, Some((".netrc", format!("machine 127.0.0.1\nlogin x\npassword {TOKEN}\n"))), None),
        (url, Some((".gitconfig", format!("[http]\nextraHeader = {header}\n"))), None),
        (url, None, Some((&scoped, &header))),
        (url, None, Some((&rewrite, url))),
    ];
    let plan = |server: &str| {
        let user = Site::new();
        user.write(
            "main.tf",
            &format!("module \"a\" {{ source = \"git::{server}/ops/infra.git//lib\" }}"),
        );
        (user.aplomb(&["plan"]), user)
    };
    assert_mentions(Process::refusal(&mut plan(url).0), "authentication failed");
    for (server, file, setting) in cases {
        let (mut command, user) = plan(server);
        file.iter().for_each(|(name, text)| user.write(name, text));
        if let Some((key, value)) = setting {
            command
                .env("GIT_CONFIG_COUNT", "1")
                .envs([("GIT_CONFIG_KEY_0", key), ("GIT_CONFIG_VALUE_0", value)]);
        }
        assert_mentions(output_of(&mut command), "1 to add");
    }
}
