//! Real `tofu` and the daemon, taking turns on one state.

use std::fs;
use std::process::Command;

use serde_json::{Value as Json, json};

use super::support::{Daemon, Process, Site, assert_mentions, data, eventually, file, output_of};

const BACKEND: &str =
    "terraform {\n  backend \"local\" {\n    path = \"$SITE/old.tfstate\"\n  }\n}\n";

/// It works in a folder of its own, as on somebody's laptop.
fn tofu(site: &Site, arguments: &[&str]) -> Command {
    let mut command = site.command("tofu");
    command.current_dir(site.path("laptop")).args(arguments).env("TF_CLI_ARGS", "-no-color");
    command.env("TF_CLI_CONFIG_FILE", std::env::var_os("TF_CLI_CONFIG_FILE").unwrap());
    command
}

#[test]
fn the_json_plan_describes_the_configuration_as_tofu_does() {
    let site = Site::new();
    let modules = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/configuration");
    output_of(site.command("cp").args(["-R", modules, "laptop"]));
    site.write("laptop/terraform.tfvars", "needed = 1");
    let ours = output_of(&mut site.aplomb(&["plan", "laptop", "--json"]));
    output_of(&mut tofu(&site, &["init"]));
    output_of(&mut tofu(&site, &["plan", "-out=plan"]));
    let theirs = output_of(&mut tofu(&site, &["show", "-json", "plan"]));

    let [ours, theirs] = [ours, theirs].map(|plan| {
        let mut plan: Json = serde_json::from_str(&plan).unwrap();
        let mut module = plan["configuration"]["root_module"].take();
        follow_provider_keys(&mut module, &plan["configuration"]["provider_config"]);
        (module, plan["configuration"]["provider_config"]["local"].take())
    });
    assert!(theirs.0["resources"].as_array().is_some_and(|resources| resources.len() > 10));
    assert!(ours == theirs, "ours:\n{:#}\ntheirs:\n{:#}", json!(ours), json!(theirs));
}

/// Keys may differ, but not what they lead to. Tofu has another for a provider that a child implies.
fn follow_provider_keys(module: &mut Json, providers: &Json) {
    let resources = module.get_mut("resources").and_then(|it| it.as_array_mut());
    for key in resources.into_iter().flatten().map(|it| &mut it["provider_config_key"]) {
        let provider = &providers[key.as_str().unwrap()];
        assert!(provider.is_object(), "{key} is not in {providers}");
        *key = json!(
            ["full_name", "alias", "expressions", "version_constraint"].map(|it| &provider[it])
        );
    }
    let calls = module.get_mut("module_calls").and_then(|it| it.as_object_mut());
    for call in calls.into_iter().flat_map(|calls| calls.values_mut()) {
        follow_provider_keys(&mut call["module"], providers);
    }
}

fn applied_by_tofu(site: &Site, module: &str) {
    site.write("laptop/main.tf", module);
    output_of(&mut tofu(site, &["init"]));
    output_of(&mut tofu(site, &["apply", "-auto-approve"]));
}

fn migrate(site: &Site, daemon: &Daemon) {
    let (url, token) = (format!("{}/api/v1/stacks/app/state", daemon.url), &daemon.token);
    let settings = format!(
        "address = {url:?}\nlock_address = {url:?}\nunlock_address = {url:?}\n\
         username = \"aplomb\"\npassword = {token:?}"
    );
    let backend = format!("terraform {{\nbackend \"http\" {{\n{settings}\n}}\n}}\n");
    site.write("laptop/aplomb_override.tf", &backend);
    output_of(&mut tofu(site, &["init", "-migrate-state", "-force-copy"]));
}

/// Gives the commit too.
fn moved_in(site: &Site, module: &str) -> (Daemon, String) {
    applied_by_tofu(site, module);
    // A backend that aplomb can read would be watched.
    let commit = site.push(&[("app", &module.replace(BACKEND, ""))]);
    site.configure(&[("app", "")]);
    let daemon = site.serve();
    eventually(|| daemon.get("/stacks/app"), |stack| stack["status"] != "pending");
    migrate(site, &daemon);
    daemon.reaches("app", &commit, "in_sync");
    (daemon, commit)
}

fn lock(daemon: &Daemon, method: &str, id: &str) -> (u16, String) {
    let info = json!({ "ID": id, "Who": "ada@laptop", "Operation": "OperationTypeApply" });
    let path = "/stacks/app/state";
    let answer = daemon.call_with(method, path, &info.to_string());
    (answer.status, answer.text)
}

#[test]
fn a_stack_moves_in_with_an_empty_plan_and_out_again_with_another() {
    let site = Site::without_sandbox();
    let first = format!(
        "{BACKEND}{}resource \"random_password\" \"p\" {{\n  length = 20\n}}\n\
         output \"p\" {{\n  value = random_password.p.result\n  sensitive = true\n}}\n",
        file("a", "one")
    );
    let (daemon, _) = moved_in(&site, &first);
    assert_eq!(daemon.last_run("app")["status"], "no_changes");
    assert!(!daemon.history("app").contains(&"commit applied".into()));
    let old: Json = serde_json::from_str(&site.read("old.tfstate")).unwrap();
    let moved = daemon.get("/stacks/app/state");
    for part in ["lineage", "outputs", "resources", "check_results"] {
        assert_eq!(moved[part], old[part], "{part}");
    }

    let second = first + &file("b", "${random_password.p.length}");
    daemon.reaches("app", &site.push(&[("app", &second)]), "in_sync");
    assert_eq!(site.read("b"), "20");
    site.write("laptop/main.tf", &second);
    output_of(&mut tofu(&site, &["plan", "-detailed-exitcode"]));

    let pulled = output_of(&mut daemon.client(&site, &["state", "pull", "app"]));
    fs::write(site.path("laptop/state.json"), pulled).unwrap();
    fs::remove_file(site.path("laptop/aplomb_override.tf")).unwrap();
    output_of(&mut tofu(&site, &["init", "-reconfigure"]));
    output_of(&mut tofu(&site, &["state", "push", "state.json"]));
    output_of(&mut tofu(&site, &["plan", "-detailed-exitcode"]));
}

#[test]
fn an_emergency_apply_is_not_undone_without_approval() {
    let site = Site::new();
    let (daemon, commit) = moved_in(&site, &data("a", "1"));
    daemon.stop();
    site.configure(&[("app", "apply = 'auto'")]);
    let daemon = site.serve();
    fs::remove_dir_all(site.path("laptop/.terraform")).unwrap();
    migrate(&site, &daemon);

    site.write("laptop/main.tf", &data("a", "2"));
    output_of(&mut tofu(&site, &["apply", "-auto-approve", "-lock-timeout=60s"]));
    let stack = daemon.reaches("app", &commit, "awaiting_approval");
    assert_mentions(stack["reason"].clone(), "the state was written from outside");
    assert_eq!(daemon.check("app")["status"], "awaiting_approval");
    output_of(&mut tofu(&site, &["plan", "-detailed-exitcode"]));

    // Git catches up, which ends the hold.
    daemon.reaches("app", &site.push(&[("app", &data("a", "2"))]), "in_sync");
    daemon.reaches("app", &site.push(&[("app", &data("a", "3"))]), "in_sync");
    assert_eq!(daemon.last_run("app")["status"], "applied");
    assert!(!daemon.process.stderr().contains("ERROR"));
}

#[test]
fn a_lock_keeps_out_the_daemon_and_other_clients_until_it_is_freed() {
    let site = Site::new();
    let (daemon, _) = moved_in(&site, &data("a", "1"));
    let path = "/api/v1/stacks/app/state";
    assert_eq!(daemon.send("LOCK", path, None, r#"{"ID":"one"}"#).status, 401);
    assert_eq!(daemon.call("LOCK", "/stacks/app/state").status, 400);
    assert_eq!(daemon.call("DELETE", "/stacks/app/state").status, 405);
    let statuses = [("LOCK", "one"), ("LOCK", "one"), ("LOCK", "two"), ("UNLOCK", "two")];
    assert_eq!(statuses.map(|(method, id)| lock(&daemon, method, id).0), [200, 200, 423, 423]);
    let commit = site.push(&[("app", &data("a", "2"))]);

    // Not even a restart frees it.
    daemon.stop();
    let daemon = site.serve();
    let stack = daemon.get("/stacks/app");
    assert_eq!(stack["status"], "blocked");
    assert_mentions(stack["reason"].clone(), "ada@laptop has held the state's lock one since");
    fs::remove_dir_all(site.path("laptop/.terraform")).unwrap();
    migrate(&site, &daemon);
    assert_mentions(Process::refusal(&mut tofu(&site, &["plan"])), "ada@laptop");
    let remove = &mut daemon.client(&site, &["state", "rm", "app", "terraform_data.a"]);
    assert_mentions(Process::refusal(remove), "ada@laptop");
    let state = daemon.call("GET", "/stacks/app/state").text;
    let write = |id| daemon.send("POST", &format!("{path}?ID={id}"), Some(&daemon.token), &state);
    assert_eq!(write("two").status, 423);
    assert_eq!(daemon.call("GET", "/stacks/app/state").text, state);

    output_of(&mut tofu(&site, &["force-unlock", "-force", "one"]));
    daemon.reaches("app", &commit, "in_sync");
    assert_eq!(write("one").status, 409);
    assert_eq!(lock(&daemon, "LOCK", "three").0, 200);
    assert_mentions(output_of(&mut daemon.client(&site, &["unlock", "app"])), "three");
    assert_mentions(Process::refusal(&mut daemon.client(&site, &["unlock", "app"])), "no client");
    let history = output_of(&mut daemon.client(&site, &["state", "history", "app"]));
    let unlocks = history.lines().filter(|line| line.ends_with("unlock of ada@laptop"));
    assert_eq!(unlocks.filter(|line| line.contains("admin")).count(), 2, "{history}");
}

#[test]
fn a_lock_is_refused_during_an_apply_and_spares_an_approval() {
    let site = Site::without_sandbox();
    let module = "resource \"terraform_data\" \"slow\" {\n  provisioner \"local-exec\" {\n    \
                  command = \"while [ -d $SITE ] && [ ! -e $SITE/go ]; do sleep 0.05; done\"\n  }\n}\n";
    let commit = site.push(&[("app", module)]);
    site.configure(&[("app", "")]);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "awaiting_approval");
    let run = daemon.last_run("app");
    assert_eq!(lock(&daemon, "LOCK", "one").0, 200);
    assert_eq!(daemon.answer(&run, "approve"), 202);
    assert_eq!(lock(&daemon, "UNLOCK", "one").0, 200);

    daemon.reaches("app", &commit, "applying");
    let (status, refusal) = lock(&daemon, "LOCK", "two");
    assert_eq!(status, 423);
    assert_mentions(refusal, &format!("run {} is being applied", run["id"]));
    let remove = &mut daemon.client(&site, &["state", "rm", "app", "terraform_data.slow"]);
    assert_mentions(Process::refusal(remove), "is being applied");
    site.write("go", "");
    daemon.reaches("app", &commit, "in_sync");
    assert_eq!(daemon.history("app"), ["commit applied"]);
}

#[test]
fn encrypted_state_moves_in_once_tofu_has_decrypted_it() {
    let site = Site::without_sandbox();
    let encryption = r#"terraform {
  encryption {
    key_provider "pbkdf2" "k" {
      passphrase = "correct horse battery staple"
    }
    method "aes_gcm" "m" {
      keys = key_provider.pbkdf2.k
    }
    state {
      method = method.aes_gcm.m
    }
  }
}
"#;
    let module = format!("{encryption}{BACKEND}{}", data("a", "1"));
    applied_by_tofu(&site, &module);
    let encrypted = site.read("old.tfstate");
    let apply =
        |more: &[&str]| site.aplomb(&[&["apply", "laptop", "--auto-approve"], more].concat());
    assert_mentions(Process::refusal(&mut apply(&[])), "it is encrypted");
    assert_mentions(Process::refusal(&mut apply(&["--state", "new"])), "cannot write an encrypted");
    assert_eq!((site.read("old.tfstate"), site.path("new").exists()), (encrypted, false));

    let commit = site.push(&[("app", &module)]);
    site.configure(&[("app", "")]);
    let daemon = site.serve();
    let push = |file| daemon.client(&site, &["state", "push", "app", file]);
    assert_mentions(Process::refusal(&mut push("old.tfstate")), "tofu state pull > state.json");
    site.write("state.json", &output_of(&mut tofu(&site, &["state", "pull"])));
    output_of(&mut push("state.json"));
    daemon.reaches("app", &commit, "in_sync");
    assert_eq!(daemon.last_run("app")["status"], "no_changes");

    site.write("laptop/out.json", &daemon.call("GET", "/stacks/app/state").text);
    output_of(&mut tofu(&site, &["state", "push", "out.json"]));
    output_of(&mut tofu(&site, &["plan", "-detailed-exitcode"]));
}

#[test]
fn a_one_shot_run_uses_the_state_that_tofu_would_or_none() {
    let site = Site::without_sandbox();
    applied_by_tofu(&site, &(BACKEND.to_owned() + &data("a", "1")));
    let plan =
        |more: &[&str]| site.aplomb(&[&["plan", "laptop", "--detailed-exitcode"], more].concat());
    output_of(&mut plan(&[]));
    for (block, kind) in [("backend \"s3\" {}", "`s3` backend"), ("cloud {}", "`cloud` backend")] {
        site.write("laptop/override.tf", &format!("terraform {{\n{block}\n}}\n"));
        assert_mentions(Process::refusal(&mut plan(&[])), kind);
        output_of(&mut plan(&["--state", "old.tfstate"]));
    }
    fs::rename(site.path("laptop/override.tf"), site.path("laptop/second.tf")).unwrap();
    assert_mentions(Process::refusal(&mut plan(&[])), "only one `backend` or `cloud` block");

    site.write("parent/main.tf", "module \"m\" {\n  source = \"./m\"\n}\n");
    site.write("parent/m/main.tf", "terraform {\n  backend \"s3\" {}\n}\n");
    let mut parent = Process::start(&mut site.aplomb(&["plan", "parent"]));
    assert_eq!(parent.wait(), Some(0));
    assert_mentions(parent.stderr(), "only the root module's backend counts");
}
