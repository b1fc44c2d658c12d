//! The commands with which a person looks at stacks and answers their runs.

use serde_json::{Value as Json, json};

use super::support::{Process, Site, assert_mentions, data, eventually, file, output_of};

#[test]
fn a_person_reads_and_answers_a_plan_and_no_escape_reaches_the_terminal() {
    let site = Site::without_sandbox();
    site.configure(&[("app", "drift = 'report'"), ("other", ""), ("wrong", "")]);
    let outputs = "output \"loud\" { value = \"\\u001b[2J\\u009b2J\" }\n\
                   output \"quiet\" {\n  value = \"hush\"\n  sensitive = true\n}\n";
    site.write("clone/app/main.tf", &(file("motd", "hello") + outputs));
    site.write("clone/other/main.tf", &data("a", "1"));
    site.write("clone/wrong/main.tf", &data("a", "var.nothing # \u{1b}[2J"));
    let commit = site.push_as("Ada", "Clear \u{1b}[2J it", &[]);
    let daemon = site.serve();
    let [app, other, wrong] =
        [("app", "awaiting_approval"), ("other", "awaiting_approval"), ("wrong", "failed")].map(
            |(stack, status)| {
                daemon.reaches(stack, &commit, status);
                daemon.last_run(stack)["id"].clone()
            },
        );
    let command = |line: &str| daemon.client(&site, &line.split(' ').collect::<Vec<_>>());
    let run = |line: &str| {
        let text = output_of(&mut command(line));
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{line}: {text:?}");
        text
    };
    let as_json =
        |line: &str| serde_json::from_str::<Json>(&run(&format!("{line} --json"))).unwrap();

    let pages = [
        ("status".to_owned(), format!("other  awaiting_approval  {}", &commit[..8])),
        ("status app".into(), format!("`aplomb show {app}`")),
        ("status wrong".into(), "Status      failed".into()),
        ("runs other".into(), "+1 ~0 -0".into()),
        (format!("show {app}"), "+ resource \"local_file\" \"motd\" {".into()),
        (format!("show {app}"), "Clear \\u001b[2J it".into()),
        (format!("show {wrong}"), "var.nothing".into()),
        (format!("approve {app}"), format!("Approved run {app} of `app`")),
        (format!("reject {other}"), format!("Rejected run {other} of `other`")),
    ];
    for (line, part) in pages {
        assert_mentions(run(&line), &part);
    }
    let coloured = |line: &str| output_of(command(line).env("CLICOLOR_FORCE", "1"));
    assert_mentions(coloured("status"), "\x1b[31mfailed\x1b[0m");
    assert_mentions(coloured(&format!("show {app}")), "\x1b[32m+\x1b[0m resource");
    for line in [format!("show {app}"), format!("show {wrong}")] {
        assert!(!coloured(&line).contains("\x1b[2J"), "{line}");
    }
    assert!(!coloured("status --json").contains('\x1b'));
    assert_mentions(Process::refusal(&mut command(&format!("approve {other}"))), "`rejected`");
    assert_mentions(Process::refusal(&mut command("status nothing")), "no stack `nothing`");
    let refusals = [
        ("status .", "\".\" is not a name"),
        ("pause ", "\"\" is not a name"),
        ("runs --status waiting", "[possible values: planning, planned,"),
        ("audit --since 2026-03-02T09:00", "write a date, or a time with its zone"),
    ];
    for (line, part) in refusals {
        assert_mentions(Process::refusal(&mut command(line)), part);
    }

    daemon.reaches("app", &commit, "in_sync");
    assert_eq!(as_json("status app")["status"], "in_sync");
    assert_mentions(run(&format!("show {app}")), "local_file.motd  create");
    assert_eq!(as_json(&format!("show {app}"))["plan"]["format_version"], "1.2");
    assert_eq!(as_json("runs --status rejected"), json!(daemon.items("/stacks/other/runs")));
    assert_eq!(as_json("runs --address local_file.motd --trigger commit")[0]["id"], app);
    assert_eq!(
        run("outputs app"),
        "NAME   VALUE\nloud   \\u001b[2J\\u009b2J\nquiet  (sensitive value)"
    );
    assert_eq!(as_json("outputs app")[0]["value"], "\u{1b}[2J\u{9b}2J");

    site.write("motd", "edited by hand");
    run("reconcile app");
    eventually(|| daemon.items("/stacks/app/drift"), |drift| !drift.is_empty());
    assert_mentions(run("drift app"), "local_file.motd  deleted");
}
