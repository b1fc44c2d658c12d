//! Many stacks in one repository.

use std::fs;
use std::os::unix::fs::symlink;

use super::support::{
    Daemon, Process, Receiver, Site, assert_mentions, data, eventually, file, output_of,
};

const CALLS_OUTER: &str = "module \"outer\" {\n  source = \"../lib/outer\"\n}\n";
const CALLS_INNER: &str = "module \"inner\" {\n  source = \"../inner\"\n}\n";

fn names(daemon: &Daemon) -> Vec<String> {
    daemon.items("/stacks").iter().map(|stack| stack["name"].as_str().unwrap().into()).collect()
}

fn configure_glob(site: &Site, glob: &str, lines: &str) {
    site.configure(&[("envs", &format!("apply = 'auto'\n{lines}"))]);
    site.write("aplomb.toml", &site.read("aplomb.toml").replace("'envs'", &format!("'{glob}'")));
}

#[track_caller]
fn appears(daemon: &Daemon, stack: &str, commit: &str, status: &str) -> serde_json::Value {
    eventually(|| names(daemon), |names| names.iter().any(|name| name == stack));
    daemon.reaches(stack, commit, status)
}

#[test]
fn a_commit_plans_only_the_stacks_whose_inputs_it_changes() {
    let site = Site::new();
    let stacks = ["calls", "vars", "reads", "lists", "links"];
    site.configure(&stacks.map(|name| match name {
        "vars" => (name, "apply = 'auto'\nvar_files = ['../common/size.tfvars']"),
        _ => (name, "apply = 'auto'"),
    }));
    site.write("clone/common/size.tfvars", "size = 1");
    site.write("clone/common/motd.md", "one");
    site.write("clone/common/linked.tf", &data("linked", "1"));
    site.write("clone/links/main.tf", "");
    symlink("../common/linked.tf", site.path("clone/links/linked.tf")).unwrap();
    let first = site.push(&[
        ("calls", CALLS_OUTER),
        ("lib/outer", CALLS_INNER),
        ("lib/inner", &data("deep", "1")),
        ("vars", &format!("variable \"size\" {{}}\n{}", data("sized", "var.size"))),
        ("reads", &data("motd", "file(\"../common/motd.md\")")),
        ("lists", &data("users", "fileset(\"../users\", \"*.json\")")),
    ]);
    let daemon = site.serve();
    for stack in stacks {
        daemon.reaches(stack, &first, "in_sync");
    }

    let work = || {
        stacks.map(|stack| {
            (daemon.history(stack).len(), daemon.metric("aplomb_checks_total", &[("stack", stack)]))
        })
    };
    let edits = [
        ("lib/inner/main.tf", data("deep", "2"), "calls"),
        ("common/size.tfvars", "size = 2".into(), "vars"),
        ("common/motd.md", "two".into(), "reads"),
        ("users/ada.json", "{}".into(), "lists"),
        ("common/linked.tf", data("linked", "2"), "links"),
        ("calls/README.md", "Prose.".into(), ""),
        ("lib/unused/main.tf", "not even valid".into(), ""),
    ];
    for (path, text, affected) in edits {
        let mut expected = work();
        for (stack, (runs, checks)) in stacks.iter().zip(&mut expected) {
            if *stack == affected {
                (*runs, *checks) = (*runs + 1, *checks + 1.0);
            }
        }
        site.write(&format!("clone/{path}"), &text);
        let commit = site.push(&[]);
        for stack in stacks {
            assert_eq!(daemon.reaches(stack, &commit, "in_sync")["applied_commit"], commit);
        }
        assert_eq!(work(), expected, "after {path}");
    }
    daemon.stop();

    let commit = site.push(&[("lib/unused", "")]);
    let daemon = site.serve();
    for stack in stacks {
        assert_eq!(daemon.check(stack)["applied_commit"], commit);
        assert_eq!(daemon.history(stack), ["commit applied", "commit applied"]);
    }
}

#[test]
fn a_plan_that_waits_or_was_rejected_outlasts_other_stacks_commits() {
    let site = Site::without_sandbox();
    site.configure(&[("kept", "apply = 'manual'"), ("refused", "apply = 'manual'")]);
    let first = site.push(&[("kept", &file("a", "one")), ("refused", &file("b", "one"))]);
    let daemon = site.serve();
    let [kept, refused] = ["kept", "refused"].map(|stack| {
        daemon.reaches(stack, &first, "awaiting_approval");
        daemon.last_run(stack)
    });
    assert_eq!(daemon.answer(&refused, "reject"), 200);
    daemon.reaches("refused", &first, "out_of_sync");

    let second = site.push(&[("other", "")]);
    daemon.reaches("kept", &second, "awaiting_approval");
    assert_eq!(daemon.answer(&kept, "approve"), 202);
    assert_eq!(daemon.reaches("kept", &second, "in_sync")["applied_commit"], second);
    assert_eq!(daemon.history("kept"), ["commit applied"]);
    assert_eq!(daemon.check("refused")["status"], "out_of_sync");
    assert_eq!(daemon.history("refused"), ["commit rejected"]);
}

#[test]
fn a_file_that_only_a_program_reads_is_found_by_the_next_check() {
    let site = Site::without_sandbox();
    site.configure(&[("app", "apply = 'auto'")]);
    site.write("clone/far/text", "one");
    site.write("clone/app/read", r#"printf '{"text": "%s"}' "$(cat ../far/text)""#);
    let reads = r#"data "external" "far" { program = ["sh", "read"] }"#;
    let first = site.push(&[("app", &(file("out", "${data.external.far.result.text}") + reads))]);
    let daemon = site.serve();
    daemon.reaches("app", &first, "in_sync");
    site.write("clone/far/text", "two");
    daemon.reaches("app", &site.push(&[]), "in_sync");
    daemon.check("app");
    assert_eq!(site.read("out"), "two");
    assert_eq!(daemon.history("app"), ["commit applied", "inputs applied"]);
}

#[test]
fn a_glob_finds_root_modules_as_they_come_and_keeps_those_that_go() {
    let site = Site::without_sandbox();
    configure_glob(&site, "envs/**", "exclude = ['envs/lab']\nvar_files = ['own.tfvars']");
    let calls = "module \"part\" {\n  source = \"../../part\"\n}\n";
    for folder in ["prod/eu", "dev", "prod-eu"] {
        site.write(&format!("clone/envs/{folder}/own.tfvars"), "");
    }
    let first = site.push(&[
        ("envs/prod/eu", &(file("prod", "one") + calls)),
        ("envs/part", ""),
        ("envs/modules/unused", &data("a", "1")),
        ("envs/.hidden", &data("a", "1")),
        ("envs/lab/one", &data("a", "1")),
    ]);
    let daemon = site.serve();
    assert_eq!(appears(&daemon, "envs-prod-eu", &first, "in_sync")["path"], "envs/prod/eu");
    assert_eq!(names(&daemon), ["envs-prod-eu"]);

    // One of the newcomers would have the name that is taken.
    let second = site.push(&[("envs/dev", &file("dev", "one")), ("envs/prod-eu", &data("b", "1"))]);
    appears(&daemon, "envs-dev", &second, "in_sync");
    assert_eq!(daemon.get("/stacks/envs-prod-eu")["path"], "envs/prod/eu");
    assert_eq!(daemon.reaches(&names(&daemon)[2], &second, "in_sync")["path"], "envs/prod-eu");

    fs::remove_dir_all(site.path("clone/envs/dev")).unwrap();
    site.push(&[]);
    let gone = eventually(|| daemon.get("/stacks/envs-dev"), |stack| stack["status"] == "blocked");
    assert_mentions(gone["reason"].clone(), "no longer finds a root module at `envs/dev`");
    assert_eq!((gone["resources"].as_i64(), site.read("dev")), (Some(1), "one".into()));
    daemon.stop();

    // With the repository out of reach, its stacks stay as they were and are kept true.
    fs::rename(site.path("origin.git"), site.path("away.git")).unwrap();
    site.write("prod", "drifted");
    let daemon = site.serve();
    eventually(|| site.read("prod"), |text| text == "one");
    assert_eq!(daemon.get("/stacks/envs-dev")["status"], "blocked");
}

#[test]
fn a_moved_stack_is_held_until_it_is_given_its_state() {
    let (site, chat) = (Site::new(), Receiver::start());
    let told = format!("[notifications.chat]\nkind = 'slack'\nurl = '{}'", chat.url("/"));
    configure_glob(&site, "envs/*", "new = true");
    site.add_tables(&told);
    chat.refuse("/", &["503 Down"; 100]);
    let first = site.push(&[("envs/old", &data("a", "1")), ("envs/other", &data("b", "1"))]);
    let daemon = site.serve();
    appears(&daemon, "envs-old", &first, "in_sync");
    daemon.reaches("envs-other", &first, "in_sync");
    let objects = daemon.items("/stacks/envs-old/resources");
    let rename = |old: &str, new: &str| daemon.client(&site, &["rename", old, new]);
    assert_mentions(
        Process::refusal(&mut rename("envs-old", "x")),
        "still in the settings and in Git",
    );

    fs::rename(site.path("clone/envs/old"), site.path("clone/envs/new")).unwrap();
    let second = site.push(&[]);
    let held = appears(&daemon, "envs-new", &second, "awaiting_approval");
    assert_mentions(held["reason"].clone(), "aplomb rename envs-old envs-new");
    assert_mentions(
        Process::refusal(&mut rename("envs-old", "envs-other")),
        "has objects of its own",
    );
    assert_mentions(Process::refusal(&mut rename("envs-old", "a/b")), "is not a usable name");
    assert_mentions(Process::refusal(&mut rename("envs-old", "envs-old")), "has that name already");
    assert_mentions(Process::refusal(&mut rename("nothing", "x")), "there is no stack `nothing`");

    output_of(&mut rename("envs-old", "envs-new"));
    daemon.reaches("envs-new", &second, "in_sync");
    assert_eq!(names(&daemon), ["envs-new", "envs-other"]);
    assert_eq!(daemon.items("/stacks/envs-new/resources"), objects);
    assert_eq!(daemon.history("envs-new"), ["commit applied", "commit no_changes"]);

    // What was said of the stack that the rename has dropped is still sent.
    chat.refuse("/", &[]);
    let delivered = || daemon.metric("aplomb_notifications_total", &[("result", "delivered")]);
    eventually(delivered, |count| *count == 1.0);
    assert_eq!(chat.posts("/").pop().unwrap().json()["text"], "envs-new needs approval");
}

#[test]
fn a_stack_whose_folder_or_setting_vanishes_keeps_all_that_it_has() {
    let site = Site::new();
    site.configure(&[("app", "apply = 'auto'")]);
    let inside = "resource \"local_file\" \"a\" {\n  filename = \"here\"\n  content = \"x\"\n}\n";
    let first = site.push(&[("app", inside), ("other", "")]);
    let daemon = site.serve();
    daemon.reaches("app", &first, "in_sync");
    fs::remove_dir_all(site.path("clone/app")).unwrap();
    site.push(&[]);
    let gone = eventually(|| daemon.get("/stacks/app"), |stack| stack["status"] == "blocked");
    assert_mentions(gone["reason"].clone(), "the folder `app` is no longer in Git");
    let back = site.push(&[("app", inside)]);
    daemon.reaches("app", &back, "in_sync");
    daemon.stop();

    site.write("aplomb.toml", &site.read("aplomb.toml").replace("stacks.app", "stacks.web"));
    let daemon = site.serve();
    let held = daemon.reaches("web", &back, "awaiting_approval");
    assert_mentions(held["reason"].clone(), "aplomb rename app web");
    output_of(&mut daemon.client(&site, &["rename", "app", "web"]));
    daemon.reaches("web", &back, "in_sync");
    daemon.check("web");
    assert_eq!(daemon.history("web"), ["commit applied"], "its working folder came along");
}

#[test]
fn a_stack_that_keeps_its_state_elsewhere_is_blocked_until_it_is_called_new() {
    let site = Site::without_sandbox();
    let cases = [
        ("bucket", "terraform {\n  backend \"s3\" {}\n}\n", "the backend `s3` at main.tf"),
        ("hosted", "terraform {\n  cloud {}\n}\n", "a `cloud` block"),
        ("committed", "", "the state file committed/terraform.tfstate"),
    ];
    site.configure(&cases.map(|(stack, ..)| (stack, "apply = 'auto'")));
    site.write("clone/committed/terraform.tfstate", "{}");
    for (stack, block, _) in cases {
        site.write(&format!("clone/{stack}/main.tf"), &(file(stack, "made") + block));
    }
    let commit = site.push(&[]);
    let daemon = site.serve();
    for (stack, _, sign) in cases {
        let reason = daemon.reaches(stack, &commit, "blocked")["reason"].clone();
        assert_mentions(reason.clone(), sign);
        assert_mentions(reason, &format!("aplomb state push {stack} state.json"));
        assert_eq!((site.read(stack), daemon.history(stack)), (String::new(), Vec::new()));
    }
    daemon.stop();

    site.configure(&cases.map(|(stack, ..)| (stack, "new = true")));
    let daemon = site.serve();
    for (stack, ..) in cases {
        daemon.reaches(stack, &commit, "in_sync");
        assert_eq!(site.read(stack), "made");
    }
}

#[test]
fn no_folder_gets_two_stacks_or_another_folders_state_unasked() {
    let site = Site::new();
    configure_glob(&site, "envs/*/*", "[stacks.more]\npath = 'envs/eu*/*'\napply = 'auto'");
    let first = site.push(&[("envs/eu/west-db", &data("a", "1"))]);
    let daemon = site.serve();
    appears(&daemon, "envs-eu-west-db", &first, "in_sync");

    fs::remove_dir_all(site.path("clone/envs/eu")).unwrap();
    let second = site.push(&[("envs/eu-west/db", &data("a", "2"))]);
    let held = daemon.reaches("envs-eu-west-db", &second, "awaiting_approval");
    assert_mentions(held["reason"].clone(), "that of the folder `envs/eu/west-db`");
    assert_eq!(names(&daemon), ["envs-eu-west-db"]);
}

#[test]
fn a_move_is_recognised_with_a_backend_block_and_with_files_left_behind() {
    let site = Site::new();
    configure_glob(&site, "envs/*", "[stacks.old]\npath = 'envs/old'\nnew = true");
    let text = "terraform {\n  backend \"s3\" {}\n}\n\
                resource \"terraform_data\" \"a\" {\n  for_each = toset([\"x]\\\"\", \"y\"])\n}\n";
    site.write("clone/envs/old/README.md", "Prose.");
    let first = site.push(&[("envs/old", text)]);
    let daemon = site.serve();
    daemon.reaches("old", &first, "in_sync");

    fs::remove_file(site.path("clone/envs/old/main.tf")).unwrap();
    let second = site.push(&[("envs/new", text)]);
    let held = appears(&daemon, "envs-new", &second, "blocked");
    assert_mentions(held["reason"].clone(), "`aplomb rename old envs-new` and push nothing");
    output_of(&mut daemon.client(&site, &["rename", "old", "envs-new"]));
    assert_eq!(daemon.reaches("envs-new", &second, "in_sync")["resources"], 2);
}

#[test]
fn a_table_for_one_match_keeps_the_guards_of_its_glob() {
    let site = Site::new();
    site.configure(&[]);
    site.add_tables(
        "[stacks.env]\npath = 'envs/*'\napply = 'manual'\nprotect = ['terraform_data.*']
         [stacks.env-prod]\npath = 'envs/prod'\nnew = true\nignore_drift = ['aws_instance.*.tags']",
    );
    let commit = site.push(&[("envs/prod", &data("a", "1")), ("envs/test", &data("a", "1"))]);
    let daemon = site.serve();
    let stack = daemon.reaches("env-prod", &commit, "awaiting_approval");
    assert_eq!(stack["reason"], "`apply` is `manual`");
    let policy = &stack["settings"];
    assert_eq!(
        [&policy["table"], &policy["inherits"], &policy["apply"]],
        ["env-prod", "env", "manual"]
    );
    assert_eq!(
        daemon.reaches("env-test", &commit, "awaiting_approval")["settings"]["table"],
        "env"
    );
    for command in [["status", "env-prod"], ["check-config", "aplomb.toml"]] {
        let shown = output_of(&mut daemon.client(&site, &command));
        assert_mentions(shown.as_str(), "inherits = \"env\"");
        assert_mentions(shown, "protect = [\"terraform_data.*\"]");
    }
}

#[test]
fn a_stack_has_the_mask_and_the_order_of_the_glob_that_found_it_whatever_its_name() {
    let site = Site::new();
    site.configure(&[("base", "apply = 'manual'"), ("last", "depends_on = ['app-prod-eu']")]);
    site.add_tables(
        "[stacks.app]\npath = 'apps/*'\nnew = true\nmask = ['terraform_data.a']\ndepends_on = ['base']
         [stacks.app-prod]\npath = 'other/*'",
    );
    let module = data("a", "\"masked text\"");
    let commit = site.push(&["base", "last", "apps/prod-eu"].map(|it| (it, module.as_str())));
    let daemon = site.serve();
    daemon.reaches("base", &commit, "awaiting_approval");
    assert_eq!(daemon.answer(&daemon.last_run("base"), "approve"), 202);
    let stack = daemon.reaches("app-prod-eu", &commit, "in_sync");
    assert_eq!(stack["settings"]["table"], "app");
    let resources = daemon.call("GET", "/stacks/app-prod-eu/resources").text;
    assert!(resources.contains("terraform_data.a") && !resources.contains("masked text"));

    let commit = site.push(&["base", "last"].map(|it| (it, "")));
    daemon.reaches("base", &commit, "awaiting_approval");
    let look = || daemon.get("/stacks/last")["reason"].to_string();
    eventually(look, |reason| reason.contains("waits for the stack `base`"));
}

#[test]
fn what_waited_or_was_rejected_is_not_let_through_by_settings_that_a_table_comes_to_inherit() {
    let site = Site::new();
    let names = ["waits", "rejected", "same"];
    site.configure(&names.map(|name| (name, "")));
    let defaults =
        site.read("aplomb.toml").replace("interval =", "new = true, apply = 'manual', interval =");
    site.write("aplomb.toml", &defaults);
    let sized = "variable \"size\" { default = 1 }\n".to_owned() + &data("a", "var.size");
    let first = site.push(&[("waits", &sized), ("rejected", &sized), ("same", "locals {}")]);
    let daemon = site.serve();
    for name in ["waits", "rejected"] {
        daemon.reaches(name, &first, "awaiting_approval");
    }
    daemon.reaches("same", &first, "in_sync");
    assert_eq!(daemon.answer(&daemon.last_run("rejected"), "reject"), 200);
    daemon.stop();

    site.add_tables("[stacks.all]\npath = '*'\napply = 'safe'\nenv.TF_VAR_size = '2'");
    let daemon = site.serve();
    for name in ["waits", "rejected"] {
        let stack = daemon.check(name);
        assert_eq!(
            (&stack["status"], &stack["resources"]),
            (&"awaiting_approval".into(), &0.into())
        );
        assert_mentions(stack["reason"].clone(), "inherits from a glob have changed");
    }
    // Once it has been in sync, the inherited mode holds.
    assert_eq!(daemon.check("same")["status"], "in_sync");
    assert_eq!(daemon.reaches("same", &site.push(&[("same", &sized)]), "in_sync")["resources"], 1);
}
