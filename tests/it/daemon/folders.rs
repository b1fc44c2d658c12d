//! A working folder is a commit and the files that applies left, on any replica.

use std::fs;

use serde_json::Value as Json;

use super::git_hosts::shapes::{Host, SECRET, deliver, pull_request};
use super::support::{Cluster, Daemon, Site, assert_mentions, data, eventually, output_of};

const AUTO: &str = "apply = 'auto'";

fn output(daemon: &Daemon, stack: &str, name: &str) -> Json {
    daemon.get(&format!("/stacks/{stack}/state"))["outputs"][name]["value"].take()
}

/// The output `name` is what the shell's `command` prints.
fn asks(name: &str, command: &str) -> String {
    let program =
        serde_json::json!(["sh", "-c", format!("printf '{{\"it\": \"%s\"}}' \"$({command})\"")]);
    format!(
        "data \"external\" \"{name}\" {{ program = {program} }}\n\
         output \"{name}\" {{ value = data.external.{name}.result.it }}\n"
    )
}

fn provisions(command: &str) -> String {
    format!(
        "resource \"terraform_data\" \"build\" {{\n provisioner \"local-exec\" {{ command = \"{command}\" }}\n}}\n"
    )
}

fn zips(folder: &str) -> String {
    format!(
        "data \"archive_file\" \"code\" {{\n type = \"zip\"\n source_dir = \"{folder}\"\n output_path = \"code.zip\"\n}}\n\
         output \"hash\" {{ value = data.archive_file.code.output_sha }}\n"
    )
}

#[test]
fn what_a_rejected_commit_installs_is_in_no_later_plan() {
    let site = Site::new();
    site.configure(&[("app", "new = true")]);
    let module = asks("installed", "mkdir -p vendor; cd vendor; touch $(cat ../needs); echo *");
    site.write("clone/app/needs", "one");
    let first = site.push(&[("app", &(module.clone() + &data("old", "1")))]);
    let daemon = site.serve();
    daemon.reaches("app", &first, "in_sync");

    site.write("clone/app/needs", "one unapproved");
    daemon.reaches("app", &site.push(&[("app", &module)]), "awaiting_approval");
    assert_eq!(daemon.answer(&daemon.last_run("app"), "reject"), 200);
    daemon.check("app");
    assert_eq!(daemon.history("app"), ["commit applied", "commit rejected"]);
    site.write("clone/app/needs", "one two");
    daemon.reaches("app", &site.push(&[("app", &(module + &data("old", "1")))]), "in_sync");
    assert_eq!(output(&daemon, "app", "installed"), "one two");
}

#[test]
fn another_replica_has_the_files_of_applies_and_of_the_plan_that_waits() {
    let cluster = Cluster::new(&[("app", "apply = 'manual'")]);
    let build = provisions(
        "cp ${data.external.file.result.it} applied-marker; ln -s applied-marker link; rm tracked",
    );
    // Each plan writes a file of another name, and says which.
    let volatile = asks("file", "name=$(mktemp -p .); date +%N > $name; echo $name");
    let module = volatile + &build;
    cluster.site.write("clone/app/tracked", "");
    let commit = cluster.site.push(&[("app", &module)]);
    let [first] = cluster.serve(["a"]);
    first.reaches("app", &commit, "awaiting_approval");
    let run = first.last_run("app");
    first.stop();

    let [second] = cluster.serve(["b"]);
    assert_eq!(second.answer(&run, "approve"), 202);
    second.reaches("app", &commit, "in_sync");
    second.stop();

    let [third] = cluster.serve(["c"]);
    assert_eq!(third.check("app")["status"], "in_sync");
    assert_eq!(third.history("app"), ["commit applied"]);
    let folder =
        |replica: &str| cluster.site.path(&format!("{replica}/stacks/app/clone/origin/app"));
    let shown =
        fs::read(folder("b").join(output(&third, "app", "file").as_str().unwrap())).unwrap();
    assert_eq!(fs::read(folder("c").join("link")).unwrap(), shown);
    assert!(!folder("c").join("tracked").exists());
    assert!(!cluster.database.dump().contains("applied-marker"));
}

#[test]
fn a_kept_build_stays_older_than_its_new_source_on_another_replica() {
    let cluster = Cluster::new(&[("app", AUTO)]);
    let build = provisions("if ! test target -nt source; then cp source target; fi").replacen(
        '{',
        "{\n triggers_replace = file(\"source\")",
        1,
    );
    for replica in ["a", "b"] {
        cluster.site.write("clone/app/source", replica);
        let commit = cluster.site.push(&[("app", &build)]);
        let [daemon] = cluster.serve([replica]);
        daemon.reaches("app", &commit, "in_sync");
        assert_eq!(
            cluster.site.read(&format!("{replica}/stacks/app/clone/origin/app/target")),
            replica
        );
        daemon.stop();
    }
}

#[test]
fn a_revert_drops_what_the_plan_of_an_apply_that_did_nothing_has_installed() {
    let site = Site::new();
    site.configure(&[("app", AUTO)]);
    let module = asks("installed", "mkdir -p vendor; cd vendor; touch $(cat ../needs); echo *")
        + &data("a", "1")
        + &data("b", "1");
    site.write("clone/app/needs", "one");
    let first = site.push(&[("app", &module)]);
    let daemon = site.serve();
    daemon.reaches("app", &first, "in_sync");
    site.write("clone/app/needs", "one two");
    daemon.reaches(
        "app",
        &site.push(&[("app", &(module.clone() + &provisions("false")))]),
        "failed",
    );
    site.write("clone/app/needs", "one");
    daemon.reaches("app", &site.push(&[("app", &module)]), "in_sync");
    assert_eq!(output(&daemon, "app", "installed"), "one");
}

#[test]
fn git_sees_a_clean_folder_after_a_commit_elsewhere_and_after_a_force_push() {
    let cluster = Cluster::new(&[("app", AUTO), ("named", "apply = 'auto'\npaths = ['.']")]);
    let (site, module) = (&cluster.site, asks("changes", "git status --porcelain 2>&1 | wc -l"));
    site.write("clone/.gitattributes", "*.bat eol=crlf\n");
    site.write("clone/named/run.bat", "one\n");
    let first = site.push(&[("app", &module), ("named", &module)]);
    let [daemon] = cluster.serve(["a"]);
    let assert_clean = |daemon: &Daemon| {
        for stack in ["app", "named"] {
            assert_eq!(daemon.check(stack)["status"], "in_sync");
            assert_eq!(output(daemon, stack, "changes"), "0");
        }
    };
    daemon.reaches("app", &first, "in_sync");
    site.write("clone/README", "new");
    site.git(&["add", "."]);
    site.git(&["commit", "--amend", "-m", "reworded"]);
    site.git(&["push", "--force", "../origin.git", "main"]);
    assert_clean(&daemon);
    daemon.stop();
    let [second] = cluster.serve(["b"]);
    assert_clean(&second);
}

#[test]
fn the_loss_of_files_that_are_too_large_to_keep_makes_the_next_plan_wait() {
    let cluster = Cluster::new(&[("app", AUTO)]);
    let build = provisions("truncate -s 257M large");
    let commit = cluster.site.push(&[("app", &build)]);
    let [first] = cluster.serve(["a"]);
    first.reaches("app", &commit, "in_sync");
    assert_eq!(cluster.count("kept_files"), 0);
    first.reaches(
        "app",
        &cluster.site.push(&[("app", &(build.clone() + &data("a", "1")))]),
        "in_sync",
    );
    first.stop();

    let [second] = cluster.serve(["b"]);
    let harmless = cluster.site.push(&[("app", &(build.clone() + &data("a", "1") + "# note"))]);
    second.reaches("app", &harmless, "in_sync");
    let commit = cluster.site.push(&[("app", &(build.clone() + &data("a", "2")))]);
    assert_mentions(
        second.reaches("app", &commit, "awaiting_approval")["conditions"].to_string(),
        "files_lost",
    );
    assert_eq!(second.answer(&second.last_run("app"), "approve"), 202);
    second.reaches("app", &commit, "in_sync");
    second.reaches("app", &cluster.site.push(&[("app", &(build + &data("a", "3")))]), "in_sync");
}

#[test]
fn a_stack_has_and_follows_just_what_it_uses() {
    let site = Site::new();
    let (reads, shell) =
        (r#"output "text" { value = file("../notes/a") }"#, asks("text", "cat ../notes/a"));
    let stacks = [
        ("zips", AUTO),
        ("reads", AUTO),
        ("whole", AUTO),
        ("named", "new = true\npaths = ['../notes']"),
    ];
    site.configure(&stacks);
    for file in ["src/main.py", "notes/a", "unused/a"] {
        site.write(&format!("clone/{file}"), "1");
    }
    let first = site.push(&[
        ("zips", &zips("${path.module}/../src")),
        ("reads", reads),
        ("whole", &shell),
        ("named", &shell),
    ]);
    let daemon = site.serve();
    let has_all = stacks.map(|(name, _)| {
        daemon.reaches(name, &first, "in_sync");
        site.checkout(name).join("unused/a").exists()
    });
    assert_eq!(has_all, [false, false, true, false]);

    let before = output(&daemon, "zips", "hash");
    site.write("clone/src/new.py", "2");
    let second = site.push(&[]);
    eventually(|| daemon.get("/stacks/zips"), |stack| stack["applied_commit"] == second);
    assert_ne!(output(&daemon, "zips", "hash"), before);
    site.write("clone/notes/a", "2");
    let third = site.push(&[]);
    for name in ["reads", "named"] {
        daemon.reaches(name, &third, "in_sync");
        assert_eq!(output(&daemon, name, "text"), "2");
    }
    for name in ["zips", "reads", "named"] {
        daemon.reaches(name, &third, "in_sync");
        assert_eq!(daemon.history(name), ["commit applied"; 2], "{name}");
    }
}

#[test]
fn a_plan_that_fails_for_want_of_a_file_gets_the_whole_repository() {
    let site = Site::new();
    site.configure(&[("app", "new = true\npaths = ['.']")]);
    site.write("clone/app/answer", "cat ../other/answer.json");
    site.write("clone/other/answer.json", "{}");
    let commit = site.push(&[("app", r#"data "external" "a" { program = ["sh", "answer"] }"#)]);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "in_sync");
    assert!(site.checkout("app").join("other/answer.json").exists());
}

#[test]
fn paths_and_the_commit_hold_still_through_a_rename_a_preview_and_a_commit_elsewhere() {
    let (site, host) = (Site::new(), Host::start());
    let module = r#"
        resource "local_file" "a" {
          filename = abspath("made")
          content  = "${path.cwd} ${filemd5("${path.cwd}/main.tf") != ""}"
        }
        output "place" { value = [basename(path.cwd), md5(path.cwd)] }
    "#;
    site.write(
        "clone/main.tf",
        &(module.to_owned() + &asks("commit", "git rev-parse HEAD") + &asks("pwd", "pwd")),
    );
    let first = site.push(&[]);
    let configure = |name: &str, path: &str| {
        let previews = format!(
            "{{ host = 'github', api_url = '{}/github', project = 'ops/infra', token = 'api-token' }}",
            host.url
        );
        site.configure(&[(name, "new = true")]);
        let settings = site
            .read("aplomb.toml")
            .replace(&format!("path = '{name}'"), &format!("path = '{path}'"));
        site.write(
            "aplomb.toml",
            &settings.replace(
                "poll = '1h'",
                &format!("webhook_secret = '{SECRET}', previews = {previews}"),
            ),
        );
    };
    configure("old", ".");
    let daemon = site.serve();
    daemon.reaches("old", &first, "in_sync");
    assert_eq!(output(&daemon, "old", "place")[0], "origin");
    assert_eq!(output(&daemon, "old", "commit"), first);

    configure("new", "nowhere");
    eventually(|| daemon.get("/stacks/old"), |stack| stack["status"] == "blocked");
    output_of(&mut daemon.client(&site, &["rename", "old", "new"]));
    daemon.stop();
    configure("new", ".");
    site.write("clone/README.md", "prose");
    let second = site.push(&[]);
    let daemon = site.serve();
    daemon.reaches("new", &second, "in_sync");
    assert_eq!(daemon.check("new")["status"], "in_sync");
    assert_eq!(daemon.history("new").iter().filter(|it| it.ends_with("applied")).count(), 1);

    site.write("clone/more.tf", &data("more", "1"));
    site.git(&["add", "--all"]);
    site.git(&["commit", "-m", "Propose it"]);
    site.git(&["push", "../origin.git", "HEAD:refs/heads/topic"]);
    let event = pull_request("github", 1, "main", &second).to_string();
    assert_mentions(deliver(&daemon, "github", "infra", SECRET, &event), "preview queued");
    let comment = eventually(|| host.comments("github"), |all| !all.is_empty()).remove(0);
    assert_mentions(&*comment, "1 to add, 0 to change, 0 to destroy");
    assert!(!comment.contains("place") && !comment.contains("pwd"), "{comment}");
}

#[test]
fn no_mode_in_a_checkout_depends_on_the_umask() {
    let site = Site::new();
    site.configure(&[("app", AUTO)]);
    site.write("clone/app/src/main.py", "1");
    let commit = site.push(&[("app", &asks("modes", "stat -c %a src src/main.py | xargs"))]);
    let serve = format!("umask 077; exec {} serve", env!("CARGO_BIN_EXE_aplomb"));
    let daemon = site.start(&mut site.with_providers("sh", &["-c", &serve]));
    daemon.reaches("app", &commit, "in_sync");
    assert_eq!(output(&daemon, "app", "modes"), "755 644");
}
