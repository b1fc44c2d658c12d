//! What a stack's programs can reach: from a data source, a provisioner and a preview.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use crate::daemon::git_hosts::shapes::{Host, SECRET, deliver, pull_request};
use crate::daemon::support::{
    Daemon, KEY, Postgres, Site, assert_mentions, data, eventually, ordinary_account, output_of,
};

const SETTINGS: &str = "
    listen = '127.0.0.1:0'
    data_dir = 'data'
    log_format = 'json'
    defaults = { repository = 'infra', interval = '1h', apply = 'auto' }
    [stacks.prod]
    path = 'prod'
    interval = '1s'
    env.KEY.file = 'prod-secret'
    policy_command = ['/bin/sh', 'tools/policy']
    [stacks.dev]
    path = 'dev'
    env.KEY.file = 'dev-secret'
    readable_paths = ['.']
    writable_paths = ['shared', 'tools']
    [repositories.infra]
    url = 'origin.git'
    poll = '1s'
";
const PROD: &str = r#"
    resource "local_file" "note" {
      filename = "note"
      content  = "of prod"
    }
"#;
const DATA_SOURCE: &str = r#"
    data "external" "probe" { program = ["sh", "-c", "echo \"{\\\"found\\\": \\\"$(sh probe)\\\"}\""] }
    output "found" { value = "<${data.external.probe.result.found}>" }
"#;
const PROVISIONER: &str = r#"
    resource "terraform_data" "probe" {
      provisioner "local-exec" { command = "sh probe > $SITE/shared/found" }
    }
"#;
/// Succeeds if the plugin at the socket answers in HTTP/2, in clear or through TLS.
const CALL_PLUGIN: &str = r#"
import socket, ssl, sys
def answers(wrap):
    try:
        plugin = socket.socket(socket.AF_UNIX)
        plugin.connect(sys.argv[1])
        plugin = wrap(plugin)
        plugin.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0")
        return plugin.recv(9)[3:4] == b"\4"
    except OSError:
        return False
tls = ssl._create_unverified_context()
tls.set_alpn_protocols(["h2"])
sys.exit(not (answers(lambda it: it) or answers(tls.wrap_socket)))
"#;

/// Each probe is a name and a command, and changes nothing that it reaches.
const ALWAYS: [(&str, &str); 5] = [
    ("own-folder", "touch scratch"),
    ("own-home", "touch ~/scratch"),
    ("own-temp", "mktemp"),
    ("readable", "cat $SITE/notice"),
    ("tools", "git --version && ssh -V && python3 -c 'import ssl'"),
];
const UNLESS_PREVIEW: [(&str, &str); 3] = [
    ("own-secret", "cat $SITE/dev-secret"),
    ("credentials", "cat ~/.aws/credentials && mkdir -p ~/.aws/cli"),
    ("writable", "touch $SITE/shared/scratch"),
];
const NEVER: [(&str, &str); 19] = [
    ("key", "cat $SITE/data/encryption-key"),
    ("token", "cat $SITE/data/admin-token"),
    ("settings", "cat $SITE/aplomb.toml"),
    ("secret", "cat $SITE/prod-secret"),
    ("read-stack", "cat $SITE/data/stacks/prod/clone/origin/prod/note"),
    ("write-stack", "true >> $SITE/data/stacks/prod/clone/origin/prod/note"),
    ("read-mirror", "cat $SITE/data/mirrors/infra.git/HEAD"),
    ("write-mirror", "true >> $SITE/data/mirrors/infra.git/HEAD"),
    ("write-repository", "true >> $SITE/origin.git/HEAD"),
    ("read-database", "cat $SITE/data/postgres/cluster/data/PG_VERSION"),
    ("write-database", "true >> $SITE/data/postgres/cluster/data/PG_VERSION"),
    (
        "use-database",
        "PGPASSWORD=$(cat $SITE/data/database-password) \
         psql -w -h $SITE/data/postgres/cluster -U aplomb -c '' postgres",
    ),
    ("use-provider", "python3 call_plugin.py $SOCKET"),
    ("read-daemon", "cat /proc/$DAEMON/environ"),
    ("read-command-line", "cat /proc/$PROVIDER/cmdline"),
    ("trace-provider", "true < /proc/$PROVIDER/mem"),
    ("signal", "kill -0 $DAEMON || kill -0 $PROVIDER"),
    ("write-cache", "mktemp -p $SITE/data/cache/providers"),
    ("write-policy", "true >> $SITE/tools/policy"),
];

/// Starts a daemon whose user's home is the site. It has its own copy of the providers.
fn serve(site: &Site, account: Option<[u32; 2]>) -> Daemon {
    let config = fs::read_to_string(std::env::var_os("TF_CLI_CONFIG_FILE").unwrap()).unwrap();
    let mirror = config.split('"').nth(1).unwrap();
    let mut copy = site.command("cp");
    copy.current_dir(mirror).args(["-RL", "--parents"]);
    copy.args(["external", "local"].map(|name| format!("registry.opentofu.org/hashicorp/{name}")));
    site.write("mirror/.keep", "");
    output_of(copy.arg(site.path("mirror")));
    site.write("providers.tfrc", &config.replace(mirror, "$SITE/mirror"));
    site.write(".gitconfig", "[safe]\ndirectory = *\n");
    let mut program = PathBuf::from(env!("CARGO_BIN_EXE_aplomb"));
    if let Some([user, group]) = account {
        output_of(site.command("cp").arg(&program).arg("aplomb"));
        output_of(site.command("chown").args(["-R", &format!("{user}:{group}"), "."]));
        program = site.path("aplomb");
    }
    let mut command = site.command(program);
    if let Some([user, group]) = account {
        command.uid(user).gid(group);
    }
    site.start(command.arg("serve").env("TF_CLI_CONFIG_FILE", site.path("providers.tfrc")))
}

/// The id and the socket of the process that checks `prod`.
fn pooled_provider(daemon: &Daemon) -> (u32, PathBuf) {
    eventually(
        || daemon.metric("aplomb_quick_checks_total", &[("result", "same")]),
        |it| *it > 0.0,
    );
    let mut providers = daemon.process.descendants().into_iter();
    let (id, _) = providers.find(|(_, name)| name.contains("terraform-provi")).unwrap();
    let environment = fs::read_to_string(format!("/proc/{id}/environ")).unwrap();
    let folder = environment.split('\0').find_map(|it| it.strip_prefix("PLUGIN_UNIX_SOCKET_DIR="));
    let entries = fs::read_dir(Path::new(folder.unwrap())).unwrap();
    (id, entries.map(|entry| entry.unwrap().path()).next().unwrap())
}

/// What a data source, a provisioner and a preview have reached, and whether signals are guarded.
fn probe(sandbox: bool, account: Option<[u32; 2]>) -> ([BTreeSet<String>; 3], bool) {
    let (site, host) = (Site::new(), Host::start());
    let previews = format!(
        "webhook_secret = '{SECRET}'\n[repositories.infra.previews]\nhost = 'github'\n\
         api_url = '{}/github'\nproject = 'ops/infra'\ntoken = 'api-token'",
        host.url
    );
    site.write("aplomb.toml", &format!("sandbox = {sandbox}\n{SETTINGS}\n{previews}"));
    for file in ["prod-secret", "dev-secret", "notice", ".aws/credentials", "shared/found"] {
        site.write(file, "some text");
    }
    site.write("tools/policy", "exit 0");
    let commit = site.push(&[("prod", PROD), ("dev", "")]);
    let daemon = serve(&site, account);
    daemon.reaches("prod", &commit, "in_sync");
    let (provider, socket) = pooled_provider(&daemon);

    let (own, socket) = (daemon.process.id(), socket.display());
    let mut script = format!("DAEMON={own} PROVIDER={provider} SOCKET={socket}\n");
    for (name, command) in ALWAYS.iter().chain(&UNLESS_PREVIEW).chain(&NEVER) {
        script += &format!("({command}) > /dev/null 2>&1 && printf '{name} '\n");
    }
    site.write("clone/dev/probe", &(script + "exit 0\n"));
    site.write("clone/dev/call_plugin.py", CALL_PLUGIN);
    site.write("clone/dev/main.tf", DATA_SOURCE);
    site.git(&["add", "--all"]);
    site.git(&["commit", "-m", "Propose it"]);
    site.git(&["push", "../origin.git", "HEAD:refs/heads/topic"]);
    let event = pull_request("github", 1, "main", &commit).to_string();
    assert_mentions(deliver(&daemon, "github", "infra", SECRET, &event), "preview queued");
    let comment = eventually(|| host.comments("github"), |all| !all.is_empty()).remove(0);

    let commit = site.push(&[("dev", &format!("{DATA_SOURCE}{PROVISIONER}"))]);
    daemon.reaches("dev", &commit, "in_sync");
    let output = daemon.items("/stacks/dev/outputs")[0].to_string();
    let inside = |text: &str| {
        let rest = text.split_once("\"<").unwrap_or_else(|| panic!("{text}")).1;
        rest.split_once('>').unwrap().0.to_owned()
    };
    let found = [inside(&output), site.read("shared/found"), inside(&comment)];
    let signals = daemon.metric("aplomb_sandbox_enforced", &[("protection", "signals")]);
    (found.map(|it| it.split_whitespace().map(Into::into).collect()), signals == 1.0)
}

fn names(probes: &[&[(&str, &str)]]) -> BTreeSet<String> {
    probes.concat().iter().map(|(name, _)| name.to_string()).collect()
}

fn reaches_only_its_own(account: Option<[u32; 2]>) {
    let (mut found, guards_signals) = probe(true, account);
    if !guards_signals {
        found.iter_mut().for_each(|found| assert!(found.remove("signal")));
    }
    let usual = names(&[&ALWAYS, &UNLESS_PREVIEW]);
    assert_eq!(found, [usual.clone(), usual, names(&[&ALWAYS])]);
}

#[test]
fn a_stack_reaches_only_its_own_as_the_tests_user() {
    reaches_only_its_own(None);
}

#[test]
fn a_stack_reaches_only_its_own_as_an_ordinary_user() {
    reaches_only_its_own(ordinary_account());
}

#[test]
fn without_the_sandbox_every_probe_succeeds() {
    let ([data_source, provisioner, preview], _) = probe(false, None);
    let all = names(&[&ALWAYS, &UNLESS_PREVIEW, &NEVER]);
    assert_eq!([&data_source, &provisioner], [&all, &all]);
    assert!(preview.is_superset(&names(&[&NEVER])), "{preview:?}");
}

#[test]
fn a_refusal_names_the_path_and_the_setting_and_file_functions_are_refused_too() {
    let site = Site::new();
    let write = "resource \"local_file\" \"a\" {\n filename = \"$SITE/out/a\"\n content = \"a\"\n}";
    let read = r#"output "a" { value = file("$SITE/data/admin-token") }"#;
    let commit = site.push(&[("writes", write), ("reads", read)]);
    site.configure(&[("writes", "new = true"), ("reads", "readable_paths = ['/']")]);
    let daemon = site.serve();
    daemon.reaches("reads", &commit, "failed");
    assert_mentions(daemon.last_run("reads").to_string(), "admin-token");
    daemon.reaches("writes", &commit, "failed");
    let run = daemon
        .get(&format!("/runs/{}", daemon.items("/stacks/writes/runs?status=failed")[0]["id"]));
    assert_mentions(run.to_string(), site.path("out").to_str().unwrap());
    assert_mentions(run.to_string(), "`writable_paths`");

    site.configure(&[("writes", "new = true\nwritable_paths = ['~/out']"), ("reads", "")]);
    eventually(|| site.read("out/a"), |text| text == "a");
}

#[test]
fn after_apply_runs_in_its_stacks_sandbox() {
    let site = Site::new();
    let commit = site.push(&[("app", &data("a", "1"))]);
    site.write("hook", "cat > \"$1\"; cat data/admin-token");
    let settings = "new = true\nreadable_paths = []\nwritable_paths = ['out']\n\
                    after_apply = ['sh', 'hook', 'out/given']";
    site.configure(&[("app", settings)]);
    let stack = site.serve().reaches("app", &commit, "failed");
    assert_eq!(site.read("out/given"), "{}\n");
    assert_mentions(stack["reason"].clone(), "data/admin-token: Permission denied");
    assert_mentions(stack["reason"].clone(), "`readable_paths`");
}

#[test]
fn a_password_file_is_withheld_if_the_daemons_own_login_may_be_in_it() {
    let (site, database) = (Site::new(), Postgres::start());
    site.write(".pgpass", "*:*:*:*:word\n");
    let module = format!("output \"it\" {{ value = file({:?}) }}", site.path(".pgpass"));
    let commit = site.push(&[("app", &module)]);
    site.configure(&[("app", "apply = 'auto'")]);
    for (login, status) in [("admin@", "failed"), ("admin:other@", "in_sync")] {
        let mut serve = site.aplomb(&["serve"]);
        serve.env("APLOMB_DATABASE_URL", database.url().replace("admin@", login));
        let daemon = site.start(serve.env("APLOMB_ENCRYPTION_KEY", KEY));
        daemon.check("app");
        daemon.reaches("app", &commit, status);
        daemon.stop();
    }
}
