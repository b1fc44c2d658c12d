//! A marker is planted wherever a secret can be, and is found in no outlet.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::daemon::support::{
    Daemon, Postgres, Process, Receiver, Site, Visit, assert_mentions, data, eventually, hex,
    replica,
};
use crate::registry::Server;

/// Each secret starts with it and has an end of its own, so that knowing one hides no other.
const MARKER: &str = "planted-marker";
const HIDDEN: &str = "(sensitive value)";
const VARIABLE: &str = "variable \"secret\" {}\n";

/// `terraform_data` drops the mark on its way from `input` to `output`.
const PRODUCER: &str = r#"
    variable "secret" {}
    resource "terraform_data" "first" { input = var.secret }
    resource "terraform_data" "second" { input = "again ${terraform_data.first.output}" }
    resource "terraform_data" "masked" { input = { key = "planted-marker-in-git", open = "visible" } }
    output "copy" { value = terraform_data.second.output }
    output "masked" { value = terraform_data.masked.output }
    output "open" { value = "visible" }
    output "shut" {
      value     = var.secret
      sensitive = true
    }
"#;

/// Constants that only the `configuration` of a plan could give away.
const WRITTEN: &str = r#"
    variable "secret" { default = "planted-marker-overridden" }
    variable "open" {
      default     = "visible"
      description = "not planted-marker-as-an-output"
    }
    locals { keyed = { planted-marker-as-a-key = 1 } }
    resource "terraform_data" "absent" {
      count = 0
      input = "planted-marker-never-planned"
      provisioner "local-exec" { command = "echo planted-marker-in-a-command" }
    }
    resource "terraform_data" "open" {
      input            = "visible"
      triggers_replace = local.keyed["planted-marker-as-a-key"]
    }
    resource "terraform_data" "with_dots" {
      input            = local.keyed.planted-marker-as-a-key
      triggers_replace = try(terraform_data.short[1].output.planted-marker-as-a-key, 1)
    }
    resource "terraform_data" "short" {
      count = 2
      input = "abc"
    }
    module "child" {
      source = "../child"
      secret = "planted-marker-as-an-argument"
    }
    output "shut" {
      value     = "planted-marker-as-an-output"
      sensitive = true
    }
"#;

const CONSUMER: &str = r#"
    data "terraform_remote_state" "producer" {
      backend = "s3"
      config  = { key = "producer" }
    }
    locals { given = data.terraform_remote_state.producer.outputs }
    resource "terraform_data" "user" { input = [local.given.shut, local.given.open] }
    output "passed" { value = local.given.shut }
    output "copy" { value = local.given.copy }
    output "masked" { value = local.given.masked.key }
    output "open" { value = local.given.masked.open }
"#;

/// Hands on whatever it is given, and uses it where a mark would be refused.
const RELAY: &str = r#"
    variable "given" { type = any }
    resource "terraform_data" "user" {
      for_each = var.given == null ? {} : { one = var.given }
      input    = each.value
    }
    output "given" { value = var.given }
"#;

const COMPLEX: &str = r#"
    variable "login" { type = map(string) }
    resource "terraform_data" "user" { input = var.login.password }
"#;

const COMPUTED: &str = r#"
    resource "terraform_data" "a" {
      provisioner "local-exec" { command = "echo ${self.id} | tee $SITE/computed" }
    }
"#;

const ROLES: &str = r#"
    resource "postgresql_role" "marked" {
      name        = "marked"
      search_path = [var.secret]
    }
    resource "postgresql_role" "masked" {
      name        = "masked"
      search_path = ["planted-marker-of-a-role"]
    }
"#;

const PROVISIONER: &str = r#"
    resource "terraform_data" "loud" {
      provisioner "local-exec" { command = "env > $SITE/environment; echo token $TOKEN; false" }
    }
"#;

/// The server quotes the name of a role that it does not have.
fn login(database: &Postgres) -> String {
    let login = "var.secret\n password = \"planted-marker-literal\"";
    let role = "resource \"postgresql_role\" \"a\" { name = \"a\" }\n";
    VARIABLE.to_owned() + &database.provider().replace("\"admin\"", login) + role
}

#[track_caller]
fn assert_clean(outlet: &str, text: &str) {
    let hex = hex(MARKER);
    // Base64 has three alignments.
    let base64 = (0..3).map(|skip| BASE64_STANDARD.encode(&MARKER[skip..skip + 12]));
    for form in base64.chain([MARKER.into(), hex.to_uppercase(), hex]) {
        let line = text.lines().find(|line| line.contains(&form));
        assert!(line.is_none(), "{outlet} has the marker as {form}: {line:?}");
    }
}

/// Every `GET` route of the manual that takes a token, but the state file.
fn routes(daemon: &Daemon) -> Vec<String> {
    let names = |list, key| {
        let items = daemon.items(list).into_iter();
        items.map(|item| item[key].to_string().replace('"', "")).collect::<Vec<_>>()
    };
    let (stacks, runs) = (names("/stacks", "name"), names("/runs", "id"));
    let manual = include_str!("../../../../docs/api.md").split('`');
    let listed = manual.filter_map(|text| text.strip_prefix("GET /api/v1"));
    let listed = listed.map(|route| route.split('?').next().unwrap());
    let filled = listed.filter(|route| !route.ends_with("/state")).flat_map(|route| {
        let values = if route.contains("{id}") { &runs } else { &stacks };
        values.iter().map(|value| route.replace("{name}", value).replace("{id}", value))
    });
    let variants = filled.flat_map(|route| match route.rsplit('/').next() {
        Some("plan") => vec![format!("{route}?format=text"), route],
        Some("drift") => vec![format!("{route}?all=true")],
        _ => vec![route],
    });
    let mut routes: Vec<_> = variants.collect();
    routes.dedup();
    routes
}

#[test]
fn no_outlet_of_the_daemon_has_the_marker() {
    let (site, database) = (Site::without_sandbox(), Postgres::start());
    let (receiver, server) = (Receiver::start(), Server::start());
    let git = server.url("/a.git").replace("://", &format!("://ada:{MARKER}-in-a-url@"));
    let expression = VARIABLE.to_owned()
        + &data("a", "var.secret")
        + &data("b", "{ a = 1 }[terraform_data.a.output]")
        + &data("c", "file(terraform_data.a.output)");
    let modules = [
        ("producer", PRODUCER),
        ("consumer", CONSUMER),
        ("relay", RELAY),
        ("last", RELAY),
        ("unmasked", RELAY),
        ("complex", COMPLEX),
        ("malformed", COMPLEX),
        ("computed", COMPUTED),
        ("written", WRITTEN),
        ("child", VARIABLE),
        ("drifting", &(VARIABLE.to_owned() + &database.provider() + ROLES)),
        ("provider", &login(&database)),
        ("expression", &expression),
        ("number", &(VARIABLE.to_owned() + &data("a", "tonumber(var.secret)"))),
        ("provisioner", PROVISIONER),
        ("policy", &(VARIABLE.to_owned() + &data("a", "var.secret"))),
        ("module", &format!("module \"a\" {{ source = \"git::{git}\" }}")),
    ];
    let commit = site.push(&modules);
    site.write("secret", &format!("{MARKER}-in-a-file"));
    site.write("login", &format!("{{ password = \"{MARKER}-in-a-map\" }}"));
    site.write("malformed", &format!("{{ password = {MARKER}-without-quotes }}"));
    let auto = |more| format!("apply = 'auto'\n{more}");
    let given = |more| auto(format!("vars.secret = {{ file = 'secret' }}\n{more}"));
    site.configure(&[
        ("producer", &given("mask = ['terraform_data.masked.input.key']")),
        ("consumer", &auto("depends_on = ['producer']".into())),
        ("relay", &auto("vars.given = { stack = 'producer', output = 'copy' }".into())),
        ("last", &auto("vars.given = { stack = 'relay', output = 'given' }".into())),
        ("unmasked", &auto("vars.given = { stack = 'producer', output = 'masked' }".into())),
        ("complex", &auto("env.TF_VAR_login = { file = 'login' }".into())),
        ("malformed", &auto("env.TF_VAR_login = { file = 'malformed' }".into())),
        ("computed", &auto("mask = ['terraform_data.a.id']".into())),
        ("drifting", &given("drift = 'report'\nmask = ['postgresql_role.masked.search_path']")),
        ("written", &given("mask = ['terraform_data.short[0].input']")),
        ("provider", &given("")),
        ("expression", &given("")),
        ("number", &given("")),
        ("provisioner", &auto("env.TOKEN = { env = 'NAMED' }".into())),
        ("policy", &given("policy_command = ['sh', '-c', 'cat > judged; cat secret; false']")),
        ("module", ""),
        ("unfetched", "repository = 'remote'"),
    ]);
    let more = format!(
        "[[remote_states]]\nbackend = 's3'\nconfig = {{ key = 'producer' }}\nstack = 'producer'\n\
         [notifications.hook]\nkind = 'webhook'\nurl = '{}'\nsecret = '{MARKER}-that-signs'\n",
        receiver.url("/hook")
    );
    let remote = format!("repositories.remote = {{ url = '{git}' }}\n");
    site.add_settings(&remote);
    site.add_tables(&more);
    let mut command = replica(&site, &database, "data");
    command.env("APLOMB_LOG", "debug").env("NAMED", format!("{MARKER}-in-the-environment"));
    let daemon = site.start(command.env("PGPASSWORD", format!("{MARKER}-of-the-database")));

    for stack in ["producer", "consumer", "unmasked"] {
        daemon.reaches(stack, &commit, "in_sync");
        assert_mentions(daemon.call("GET", &format!("/stacks/{stack}/state")).text, MARKER);
        let resources = daemon.call("GET", &format!("/stacks/{stack}/resources")).text;
        assert!(resources.contains(HIDDEN) && resources.contains("visible"), "{resources}");
    }
    for stack in ["relay", "last", "complex", "computed", "drifting", "written"] {
        daemon.reaches(stack, &commit, "in_sync");
    }
    let plan = daemon.get(&format!("/runs/{}/plan", daemon.last_run("written")["id"]));
    let written = &plan["configuration"]["root_module"];
    let input = |at: usize| &written["resources"][at]["expressions"]["input"]["constant_value"];
    assert_eq!([input(0), input(1), input(2)], [HIDDEN, "visible", HIDDEN]);
    let with_dots = &written["resources"][3]["expressions"];
    assert_eq!(with_dots["input"]["references"], json!(["local.keyed"]));
    assert_eq!(with_dots["triggers_replace"]["references"][0], "terraform_data.short[1].output");
    assert_eq!(written["variables"]["open"]["default"], "visible");
    assert_mentions(daemon.call("GET", "/stacks/consumer/outputs").text, "visible");
    let log = daemon.process.stderr();
    assert!(log.contains("the output is hidden") && !log.contains(site.read("computed").trim()));

    for role in ["marked", "masked"] {
        database.sql(&format!("ALTER ROLE {role} SET search_path = \"{MARKER}-by-hand-{role}\""));
    }
    assert_eq!(daemon.check("drifting")["drifted"], 2);
    for record in daemon.items("/stacks/drifting/drift") {
        assert_mentions(record.to_string(), "search_path");
    }
    let posts = || receiver.posts("/hook");
    eventually(posts, |posts| posts.iter().any(|post| post.json()["drift"]["count"] == 2));

    let failing =
        ["malformed", "provider", "expression", "number", "provisioner", "module", "unfetched"];
    for stack in failing {
        eventually(|| daemon.get(&format!("/stacks/{stack}")), |it| it["status"] == "failed");
        eventually(posts, |posts| posts.iter().any(|post| post.json()["stack"] == stack));
    }
    daemon.reaches("policy", &commit, "blocked");

    let routes = routes(&daemon);
    assert!(routes.contains(&"/runs/1/plan".to_owned()), "{routes:?}");
    for route in routes {
        let answer = daemon.call("GET", &route);
        assert!(answer.status == 200 || route.contains("/plan"), "{route}: {answer:?}");
        assert_clean(&route, &answer.text);
    }
    let pages = Visit::signed_in(&daemon, &daemon.token).all_pages();
    assert!(pages.contains_key("/stacks/complex/resources"), "{:?}", pages.keys());
    pages.iter().for_each(|(path, page)| assert_clean(path, page));
    assert_clean("the metrics", &daemon.send("GET", "/metrics", None, "").text);
    assert_clean("the log", &daemon.process.stderr());
    assert_clean("a notification", &format!("{:#?}", receiver.posts("/hook")));
    assert_clean("the dump", &database.dump());
    assert_clean("the policy's input", &site.read("judged"));
    // These had the marker to begin with.
    let withheld = [("expression", "the reason is not shown")];
    for (stack, sign) in
        ["provider", "provisioner", "policy"].map(|it| (it, HIDDEN)).into_iter().chain(withheld)
    {
        // The newest run may be a retry that has not failed yet.
        let runs = daemon.items(&format!("/stacks/{stack}/runs"));
        assert_mentions(runs.last().unwrap().to_string(), sign);
    }
    let environment = site.read("environment");
    let (own, inherited): (Vec<_>, Vec<_>) =
        environment.lines().partition(|line| line.starts_with("TOKEN="));
    assert!(own.len() == 1 && !environment.contains("APLOMB_"), "{environment}");
    assert_clean("a child's environment", &inherited.join("\n"));

    // Only its table tells that this stack has a secret.
    site.write(
        "aplomb.toml",
        &site.read("aplomb.toml").replace("[stacks.complex]", "[stacks.other]"),
    );
    eventually(|| daemon.get("/stacks/complex"), |it| it["status"] == "blocked");
    let resources = daemon.call("GET", "/stacks/complex/resources").text;
    assert_mentions(resources.as_str(), "terraform_data.user");
    assert_clean("the resources of a removed stack", &resources);
}

#[test]
fn a_one_shot_apply_repeats_no_secret_that_a_provider_or_a_provisioner_prints() {
    let (site, database) = (Site::without_sandbox(), Postgres::start());
    let module = login(&database).replace(VARIABLE, "variable \"secret\" { sensitive = true }\n");
    site.write("laptop/main.tf", &(module + &PROVISIONER.replace("$TOKEN", "$TF_VAR_secret")));
    let mut command = site.aplomb(&["apply", "laptop", "--auto-approve"]);
    let mut apply = Process::start(command.env("TF_VAR_secret", MARKER));
    assert_eq!(apply.wait(), Some(1));
    assert_mentions(apply.stdout(), &format!("token {HIDDEN}"));
    assert_mentions(apply.stderr(), &format!("\"{HIDDEN}\" does not exist"));
    assert_clean("the terminal", &(apply.stdout() + &apply.stderr()));
}
