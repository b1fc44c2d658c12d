use serde_json::json;

use super::support::{World, call, module, zip};
use crate::daemon::support::{Gitea, assert_mentions, output_of, ssh_keygen};
use crate::registry::Answer;

#[test]
fn stacks_share_a_download_and_what_a_provider_writes_into_a_module_is_no_drift() {
    let world = World::new();
    let site = &world.site;
    world.publish("vpc", &["1.0.0"]);
    let writer = module("vpc")
        + "resource \"local_file\" \"built\" {\nfilename = \"${path.module}/built.tf\"\ncontent = \"{\"\n}\n"
        + &call("key", "acme/key/aws", "");
    world.server.serve("/files/vpc-1.0.0.zip", Answer::ok(zip(&[("main.tf", &writer)])));
    site.write("vendor/main.tf", &module("key"));
    site.configure(&[("a", "new = true"), ("b", "new = true")]);
    site.add_tables("[module_sources]\n'acme/key/aws' = './vendor'\n");
    let text = call("m", "registry.test/acme/vpc/any", "1.0.0");
    let commit = site.push(&[("a", &text), ("b", &text)]);

    let daemon = site.start(&mut world.aplomb("", "serve"));
    for stack in ["a", "b"] {
        assert_eq!(daemon.reaches(stack, &commit, "in_sync")["resources"], 3);
    }
    assert_eq!(world.downloads(), ["/files/vpc-1.0.0.zip"]);
    assert_eq!(daemon.check("a")["status"], "in_sync");
    assert_eq!(daemon.drift_counts("a"), [0.0, 0.0]);
    assert!(world.downloads().is_empty());
    assert!(site.path("data/cache/modules/packages").is_dir());

    let commit = site.push(&[("a", &call("m", "registry.test/acme/vpc/any", "9.0.0"))]);
    assert_mentions(daemon.reaches("a", &commit, "failed")["reason"].clone(), "no version matches");
    daemon.stop();
}

#[test]
fn a_private_git_module_takes_a_repositorys_credentials_or_those_in_its_url() {
    let (world, gitea) = (World::new(), Gitea::start());
    let site = &world.site;
    world.commit("library", &[("sub/main.tf", &module("private"))]);
    world.git("library", "tag v1");
    gitea.push(&site.path("library"), "library", "main");
    gitea.push(&site.path("library"), "library", "v1");
    let key = ssh_keygen(&site.path("key"), &["-t", "ed25519", "-N", ""]);
    gitea.call("POST", "/user/keys", &json!({ "title": "key", "key": key }));
    site.write("hosts", &gitea.known_host());

    let source = |url: &str| format!("git::{url}//sub?ref=v1");
    let (https, ssh) = (gitea.https_url("library"), gitea.ssh_url("library"));
    let commit =
        site.push(&[("app", &(call("a", &source(&https), "") + &call("b", &source(&ssh), "")))]);
    gitea.push(&site.path("clone"), "infra", "main");
    let settings = format!(
        "listen = '127.0.0.1:0'\ndata_dir = 'data'\nlog_format = 'json'\n\
         repositories.web = {{ url = '{}', ca_file = '{}', token.env = 'GIT_TOKEN' }}\n\
         repositories.shell = {{ url = '{}', ssh_key.file = 'key', known_hosts = 'hosts' }}\n\
         stacks.app = {{ repository = 'web', path = 'app', new = true }}\n",
        gitea.https_url("infra"),
        gitea.ca_file().display(),
        gitea.ssh_url("infra"),
    );
    site.write("aplomb.toml", &settings);
    let daemon = site.start(site.aplomb(&["serve"]).env("GIT_TOKEN", &gitea.token));
    assert_eq!(daemon.reaches("app", &commit, "in_sync")["resources"], 2);
    daemon.stop();

    let validate = |url: &str| {
        site.write("root/main.tf", &call("m", &source(url), ""));
        let mut command = site.aplomb(&["validate", "root"]);
        command.env("SSL_CERT_FILE", gitea.ca_file());
        command
    };
    let refused = validate(&https).output().unwrap();
    assert_mentions(String::from_utf8(refused.stderr).unwrap(), "authentication failed");
    output_of(&mut validate(
        &https.replace("://", &format!("://{}:{}@", Gitea::USER, gitea.token)),
    ));
    let found = output_of(site.command("grep").args(["-rl", &gitea.token, "."]));
    assert_eq!(found, "./root/main.tf");
}
