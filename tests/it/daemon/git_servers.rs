//! Fetching from a real server, over HTTPS and SSH.

use std::fs;

use serde_json::json;

use super::support::{
    Daemon, Gitea, Process, Site, assert_mentions, data, eventually, output_of, ssh_keygen,
};
use crate::registry::certificate::identity;

/// Each repository gets a stack of its name, whose root module lies in the submodule `app`.
fn configure(site: &Site, repositories: &[(&str, &str, &str)]) {
    let mut text = "listen = '127.0.0.1:0'\ndata_dir = 'data'\nlog_format = 'json'\n\
                    defaults = { path = 'app', interval = '1h', new = true }\n"
        .to_owned();
    for (name, url, lines) in repositories {
        text += &format!("[repositories.{name}]\nurl = '{url}'\npoll = '1h'\n{lines}\n");
        text += &format!("[stacks.{name}]\nrepository = '{name}'\n");
    }
    site.write("aplomb.toml", &text);
}

/// Pushes the private repositories `app`, and `infra` which has it as a submodule.
fn publish(site: &Site, gitea: &Gitea) -> String {
    site.write("clone/main.tf", &data("a", "1"));
    let app = site.push(&[]);
    gitea.push(&site.path("clone"), "app", "main");
    site.git(&["checkout", "--orphan", "infra"]);
    site.git(&["rm", "-f", "main.tf"]);
    let commit = pin(site, "../app.git", &app);
    gitea.push(&site.path("clone"), "infra", "infra:main");
    commit
}

fn pin(site: &Site, url: &str, commit: &str) -> String {
    site.write("clone/.gitmodules", &format!("[submodule \"app\"]\npath = app\nurl = {url}\n"));
    site.git(&["add", ".gitmodules"]);
    site.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},app")]);
    site.git(&["commit", "-m", "Pin it"]);
    site.git(&["rev-parse", "HEAD"])
}

#[track_caller]
fn fails(daemon: &Daemon, stack: &str, cause: &str) -> String {
    let stack = daemon.check(stack);
    assert_eq!(stack["status"], "failed");
    assert_mentions(stack["reason"].clone(), cause);
    stack["reason"].as_str().unwrap().to_owned()
}

#[track_caller]
fn works(daemon: &Daemon, stack: &str, commit: &str) {
    let stack = daemon.check(stack);
    assert_eq!(
        (&stack["status"], &stack["applied_commit"], &stack["resources"]),
        (&json!("in_sync"), &json!(commit), &json!(1)),
        "{stack}"
    );
}

#[test]
fn https_takes_a_token_and_an_authority_that_hold_for_one_repository() {
    let (site, gitea) = (Site::without_sandbox(), Gitea::start());
    let commit = publish(&site, &gitea);
    let url = gitea.https_url("infra");
    fs::copy(gitea.ca_file(), site.path("ca.pem")).unwrap();
    fs::write(site.path("other.pem"), identity("other", None).0.to_pem().unwrap()).unwrap();
    site.write(
        "helper",
        "env > $SITE/helper-env; echo username=ada; echo password=$(cat $SITE/token)",
    );
    site.write(".gitconfig", "[credential]\nhelper = !sh $SITE/helper\n");
    configure(
        &site,
        &[
            ("file", &url, "ca_file = 'ca.pem'\ntoken = { file = 'token' }"),
            ("env", &url, "ca_file = 'ca.pem'\ntoken = { env = 'GIT_TOKEN' }\nusername = 'ada'"),
            ("helper", &url, "ca_file = 'ca.pem'"),
            ("untrusted", &url, "token = { env = 'GIT_TOKEN' }"),
            ("other", &url, "ca_file = 'other.pem'\ntoken = { env = 'GIT_TOKEN' }"),
            // The same server, by a name that its certificate lacks.
            ("misnamed", &url.replace("127.0.0.1", "127.1"), "ca_file = 'ca.pem'"),
        ],
    );
    let variables = [("GIT_TOKEN", gitea.token.as_str()), ("APLOMB_LOG", "debug"), ("KEPT", "1")];
    let daemon = site.start(site.aplomb(&["serve"]).envs(variables));

    works(&daemon, "env", &commit);
    fails(&daemon, "untrusted", "set `ca_file`");
    fails(&daemon, "other", "other.pem vouches for");
    fails(&daemon, "misnamed", "mismatch");
    fails(&daemon, "file", "cannot read the secret `repositories.file.token`");
    site.write("token", "expired\n");
    fails(&daemon, "file", "the server refused `token`");
    fails(&daemon, "helper", "refused the Git credential helper's login");
    site.write("token", &format!("{}\n", gitea.token));
    works(&daemon, "file", &commit);
    works(&daemon, "helper", &commit);
    let inherited = site.read("helper-env");
    assert!(inherited.contains("KEPT=1"));
    assert!(!inherited.contains("APLOMB_") && !inherited.contains("GIT_TOKEN"), "{inherited}");

    // Under another name this server would take the token, so a refusal shows that none was sent.
    fs::remove_file(site.path(".gitconfig")).unwrap();
    site.git(&["checkout", "main"]);
    let newer = site.push(&[]);
    gitea.push(&site.path("clone"), "app", "main:refs/heads/newer");
    site.git(&["checkout", "infra"]);
    let app = gitea.https_url("app");
    let local = site.path("origin.git").display().to_string();
    for (url, cause) in [
        (app.replace("127.0.0.1", "localhost"), "`token` goes only to the repository's own server"),
        (local, "may not have a submodule on this machine"),
    ] {
        pin(&site, &url, &newer);
        gitea.push(&site.path("clone"), "infra", "infra:main");
        fails(&daemon, "file", cause);
    }
    // No branch leads to the commit any more, so it must be asked for by its hash.
    gitea.push(&site.path("clone"), "app", ":newer");
    let commit = pin(&site, &app, &newer);
    gitea.push(&site.path("clone"), "infra", "infra:main");
    works(&daemon, "file", &commit);

    assert!(!daemon.process.stderr().contains(&gitea.token));
    let mut search = site.command("grep");
    assert_eq!(
        search.args(["-rq", &gitea.token, "data/mirrors"]).status().unwrap().code(),
        Some(1)
    );

    daemon.stop();
    let daemon =
        site.start(site.aplomb(&["serve"]).envs(variables).env("SSL_CERT_FILE", gitea.ca_file()));
    works(&daemon, "untrusted", &commit);
    works(&daemon, "other", &commit);
}

#[test]
fn ssh_takes_a_key_or_the_agent_and_checks_the_host() {
    let (site, gitea) = (Site::new(), Gitea::start());
    let commit = publish(&site, &gitea);
    for (name, arguments) in [
        ("plain", &["-t", "ed25519", "-N", ""][..]),
        ("locked", &["-t", "ed25519", "-N", "open sesame"]),
        ("rsa", &["-t", "rsa", "-m", "PEM", "-N", ""]),
    ] {
        let key = ssh_keygen(&site.path(name), arguments);
        gitea.call("POST", "/user/keys", &json!({ "title": name, "key": key }));
    }
    let stranger = ssh_keygen(&site.path("stranger"), &["-t", "ed25519", "-N", ""]);
    let socket = site.path("agent.sock");
    let _agent = Process::start(site.command("ssh-agent").args(["-D", "-a"]).arg(&socket));
    eventually(|| socket.exists(), |exists| *exists);

    let (url, known) = (gitea.ssh_url("infra"), gitea.known_host());
    site.write(".ssh/known_hosts", &format!("{known}\n"));
    site.write("hosts", "");
    site.write("passphrase", "wrong");
    configure(
        &site,
        &[
            ("key", &url, "ssh_key = { file = 'plain' }\nknown_hosts = 'hosts'"),
            ("rsa", &url.replace("git@", ""), "ssh_key = { file = 'rsa' }"),
            ("locked", &url, "ssh_key = { file = 'locked' }\nssh_passphrase.file = 'passphrase'"),
            ("stranger", &url, "ssh_key = { file = 'stranger' }"),
            ("agent", &url, ""),
        ],
    );
    let daemon = site.start(site.aplomb(&["serve"]).env("SSH_AUTH_SOCK", &socket));

    let reason = fails(&daemon, "key", "is not in");
    let listed = output_of(site.command("ssh-keygen").args(["-lf", ".ssh/known_hosts"]));
    assert_mentions(reason.as_str(), listed.split(' ').nth(1).unwrap());
    assert_eq!(reason.split_once("add this line: ").unwrap().1, known);
    site.write("hosts", &format!("[127.0.0.1]:{} {stranger}\n", gitea.ssh_port));
    fails(&daemon, "key", "has changed");
    site.write("hosts", &format!("{known}\n"));
    output_of(site.command("ssh-keygen").args(["-Hf", "hosts"]));
    assert!(site.read("hosts").starts_with("|1|"));
    works(&daemon, "key", &commit);

    works(&daemon, "rsa", &commit);
    fails(&daemon, "stranger", "the server refused `ssh_key`");
    fails(&daemon, "locked", "`ssh_passphrase`");
    site.write("passphrase", "open sesame\n");
    works(&daemon, "locked", &commit);
    fails(&daemon, "agent", "no SSH agent has a key");
    output_of(site.command("ssh-add").args(["stranger", "plain"]).env("SSH_AUTH_SOCK", &socket));
    works(&daemon, "agent", &commit);
}
