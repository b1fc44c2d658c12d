//! Against a real Gitea.

use std::fs;

use serde_json::{Value as Json, json};

use crate::daemon::support::{Gitea, Site, assert_mentions, data, eventually, file};

const REPOSITORY: &str = "/repos/ada/infra";
const HOSTILE: &str = "```\n@ada #1 <img src=x> [link](/elsewhere)\n/close\n````\n</code></pre><b>";

/// Shows what a provider has in its environment, and what `~` holds.
const PROBE: &str = r#"
variable "password" {}
data "external" "probe" {
  program = ["sh", "-c", <<-END
    touch written-by-preview
    printf '{"saw": "%s", "own": "%s"}' "$INHERITED,$LITERAL,$FROM_FILE,$(cat ~/credentials),$OWN" "$OWN_SECRET"
  END
  ]
}
output "probe" { value = "${data.external.probe.result.saw},${fileexists("~/credentials")}" }
output "token" { value = data.external.probe.result.own }
output "password" { value = nonsensitive(var.password) == "for-previews" }
"#;

#[test]
fn pushes_and_pull_requests_on_gitea() {
    let (gitea, site) = (Gitea::start(), Site::without_sandbox());
    let push = |branch: &str, subject: &str, modules: &[(&str, &str)]| {
        modules.iter().for_each(|(name, text)| site.write(&format!("clone/{name}/main.tf"), text));
        site.git(&["add", "--all"]);
        site.git(&["commit", "-m", subject]);
        gitea.push(&site.path("clone"), "infra", &format!("HEAD:refs/heads/{branch}"));
        site.git(&["rev-parse", "HEAD"])
    };
    let password = "variable \"password\" {}\n";
    let app = file("motd", "hello").replace("$SITE/", "");
    let stacks =
        [("app", &*format!("{password}{app}")), ("other", &data("a", "1")), ("needy", password)];
    let first = push("main", "Start", &stacks);
    site.write("credentials", "real-credential");
    site.write("own", "preview-credential");
    site.write("token", &gitea.token);
    site.write("hook", "first secret");
    let settings = format!(
        "listen = '127.0.0.1:0'\ndata_dir = 'data'\nlog_format = 'json'
         defaults = {{ repository = 'infra', interval = '1h', new = true }}
         [repositories.infra]
         url = '{}'\npoll = '1h'\ntoken = {{ file = 'token' }}\nca_file = '{}'
         webhook_secret = {{ file = 'hook' }}
         [repositories.infra.previews]
         host = 'gitea'\napi_url = 'https://127.0.0.1:{}/api/v1'\nproject = 'ada/infra'
         token = {{ file = 'token' }}
         [stacks.app]
         path = 'app'\nvars.password = {{ file = 'credentials' }}
         env = {{ LITERAL = 'real-credential', FROM_FILE = {{ file = 'credentials' }} }}
         preview.env = {{ OWN = 'given', OWN_SECRET = {{ file = 'own' }} }}
         preview.vars.password = 'for-previews'
         [stacks.needy]
         path = 'needy'\nvars.password = {{ file = 'credentials' }}
         [stacks.other]
         path = 'other'",
        gitea.https_url("infra"),
        gitea.ca_file().display(),
        gitea.https_port,
    );
    site.write("aplomb.toml", &settings);
    let mut daemon = site.start(site.aplomb(&["serve"]).env("INHERITED", "real-credential"));
    for (stack, _) in stacks {
        daemon.reaches(stack, &first, "in_sync");
    }

    site.write("hook", "second secret");
    let url = format!("{}/api/v1/webhooks/infra", daemon.url);
    let hook = json!({
        "type": "gitea", "active": true, "events": ["push", "pull_request"],
        "config": {"url": url, "content_type": "json", "secret": "second secret"},
    });
    let post = |path: &str, body: Json| gitea.call("POST", &format!("{REPOSITORY}{path}"), &body);
    let get = |path: &str| gitea.call("GET", &format!("{REPOSITORY}{path}"), &Json::Null);
    post("/hooks", hook);
    let checks = || daemon.metric("aplomb_checks_total", &[("stack", "app")]);
    let checks_before = checks();
    let second = push("main", "Change another", &[("other", &data("a", "2"))]);
    daemon.reaches("other", &second, "in_sync");
    let before = daemon.reaches("app", &second, "in_sync");
    assert_eq!(checks(), checks_before);
    let state = daemon.get("/stacks/app/state");

    gitea.call("POST", "/orgs", &json!({"username": "others"}));
    post("/forks", json!({"organization": "others"}));
    let change = json!({"content": "IyBmb3JrCg==", "branch": "main", "new_branch": "topic"});
    gitea.call("POST", "/repos/others/infra/contents/app/fork.tf", &change);
    post("/pulls", json!({"title": "Foreign", "head": "others:topic", "base": "main"}));
    daemon.process.wait_for_text("ignored: from a fork");

    // The branch lacks the second commit, which its preview must not seem to undo.
    site.git(&["checkout", "--detach", &first]);
    let hostile = data("text", &format!("<<END\n{HOSTILE}\nEND"));
    let subject = HOSTILE.replace('\n', " ");
    let head = push("topic", &subject, &[("app", &format!("{PROBE}{app}{hostile}"))]);
    post("/pulls", json!({"title": "Own", "head": "topic", "base": "main"}));
    let result = |commit: &str, state: &str| {
        let status = eventually(
            || get(&format!("/commits/{commit}/status")),
            |all| all["statuses"][0]["status"].as_str().is_some_and(|it| it != "pending"),
        );
        let comments = get("/issues/2/comments");
        assert_eq!(status["state"], state, "{comments}");
        assert_eq!(status["statuses"][0]["context"], "aplomb/infra");
        assert_eq!(comments.as_array().unwrap().len(), 1, "{comments}");
        let text = comments[0]["body"].as_str().unwrap().to_owned();
        let markdown = json!({"Text": text, "Mode": "comment", "Context": "/ada/infra"});
        let html = gitea.text("POST", "/markdown", &markdown);
        assert_mentions(&*html, "@ada #1 &lt;img src=x&gt; [link](/elsewhere)");
        for markup in ["<a ", "<img", "<b>"] {
            assert!(!html.contains(markup), "{html}");
        }
        (comments[0]["id"].clone(), text)
    };
    let (comment, text) = result(&head, "success");
    assert_mentions(&*text, "`app`: 1 to add, 0 to change, 0 to destroy");
    assert_mentions(&*text, "\",,,,given,false\"");
    assert_mentions(&*text, "token    = (sensitive value)");
    assert_mentions(&*text, "password = true");
    assert!(!text.contains("-credential") && !text.contains("`other`"), "{text}");

    let run = daemon.last_run("app");
    assert_eq!((&run["pull_request"], &run["commit"]["id"]), (&json!(2), &json!(head)));
    assert!(!daemon.call("GET", &format!("/runs/{}/plan", run["id"])).text.contains("-credential"));
    assert_eq!(daemon.answer(&run, "approve"), 409);
    assert_eq!(daemon.get("/stacks/app"), before);
    assert_eq!(daemon.get("/stacks/app/state"), state);
    assert_eq!(site.read("data/stacks/app/clone/infra/app/main.tf"), stacks[0].1);
    assert!(!site.path("data/stacks/app/clone/infra/app/written-by-preview").exists());
    assert_eq!(fs::read_dir(site.path("data/previews")).unwrap().count(), 0);

    let condition = format!("condition = var.x == 2\nerror_message = <<END\n{HOSTILE}\nEND\n");
    let broken = format!("variable \"x\" {{\ndefault = 1\nvalidation {{\n{condition}}}\n}}\n");
    let modules = [("app", &*format!("{password}{broken}")), ("needy", &format!("{password}#\n"))];
    let (same, text) = result(&push("topic", "Break it", &modules), "failure");
    assert_eq!(same, comment);
    assert_mentions(&*text, "`preview.vars` needs a value for: password");
    assert_eq!(daemon.check("app")["status"], "in_sync");
    assert_eq!(daemon.history("app"), ["commit applied", "preview planned", "preview failed"]);
    assert_eq!(get("/issues/1/comments"), json!([]));
    assert!(!(daemon.process.stderr() + &daemon.process.stdout()).contains(&gitea.token));
    daemon.stop();
}
