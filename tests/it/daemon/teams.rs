//! Settings for many teams: included files, labels, paired globs and readers of the state.

use serde_json::json;

use super::support::{Daemon, Process, Site, Visit, assert_mentions, data, eventually, output_of};

fn names(daemon: &Daemon, path: &str, field: &str) -> Vec<String> {
    daemon.items(path).iter().map(|it| it[field].as_str().unwrap().to_owned()).collect()
}

#[test]
fn included_files_are_followed_and_labels_filter_their_stacks() {
    let site = Site::new();
    site.configure(&[("core", "new = true")]);
    site.add_settings("include = ['teams/*.toml']");
    site.write("teams/size", "1");
    site.write("teams/shop.toml", "[stacks.shop]\npath = 'shop'\nnew = true\nlabels = { team = 'shop', env = 'prod' }\nvars.size = { file = 'size' }");
    let commit = site.push(&[
        ("core", &data("a", "1")),
        ("shop", "variable \"size\" {}"),
        ("pay", &data("a", "1")),
    ]);
    let daemon = site.serve();
    daemon.reaches("shop", &commit, "in_sync");
    site.write(
        "teams/pay.toml",
        "[stacks.pay]\npath = 'pay'\nnew = true\nlabels = { team = 'pay', env = 'prod' }",
    );
    eventually(|| names(&daemon, "/stacks?label=env=prod", "name"), |it| *it == ["pay", "shop"]);
    daemon.reaches("pay", &commit, "in_sync");
    assert_eq!(names(&daemon, "/runs?label=env=prod,team=pay", "stack"), ["pay"]);
    assert_eq!(names(&daemon, "/runs?label=team=none", "stack"), [""; 0]);
    assert_eq!(daemon.metric("aplomb_stack_info", &[("stack", "pay"), ("label_team", "pay")]), 1.0);
    let status = output_of(&mut daemon.client(&site, &["status", "--label", "team=shop"]));
    let page = Visit::signed_in(&daemon, &daemon.token).get("/?label=team%3Dshop").text;
    assert!(
        status.contains("shop")
            && !status.contains("pay")
            && page.contains("stack-shop")
            && !page.contains("stack-pay")
    );

    for (text, expected) in [
        ("\n[stacks.shop]", "twice.toml, line 2: `stacks.shop` is also in"),
        ("sandbox = false", "twice.toml, line 1: `sandbox` cannot be in an included file"),
        ("[stacks.x]\npath = 1", "twice.toml, line 2: `stacks.x.path`"),
    ] {
        site.write("teams/twice.toml", text);
        assert_mentions(
            Process::refusal(&mut site.aplomb(&["check-config", "aplomb.toml"])),
            expected,
        );
    }
}

#[test]
fn each_environment_follows_its_own_network() {
    let site = Site::new();
    site.configure(&[]);
    let table =
        |name, path, more| format!("[stacks.{name}]\npath = '{path}'\nnew = true\n{more}\n");
    let tables = [
        table("net", "envs/*/net", ""),
        table("careful", "envs/prod/net", "apply = 'manual'"),
        table("app", "envs/*/app", "depends_on = ['net']"),
        table("audit", "envs/*/audit", "depends_on = ['net-*']"),
    ];
    site.add_tables(&tables.concat());
    let (module, broken) = (data("a", "1"), "resource {");
    let modules = ["dev/net", "dev/app", "dev/audit", "prod/net", "prod/app", "qa/app"]
        .map(|it| format!("envs/{it}"));
    site.push(&[("envs/qa/net", broken)]);
    let commit = site.push(&modules.each_ref().map(|it| (&**it, &*module)));
    let daemon = site.serve();
    eventually(|| daemon.items("/stacks").len(), |it| *it == 7);
    daemon.reaches("app-dev", &commit, "in_sync");
    for (stack, producer) in
        [("app-prod", "careful"), ("app-qa", "net-qa"), ("audit-dev", "net-qa")]
    {
        eventually(
            || daemon.get(&format!("/stacks/{stack}"))["reason"].to_string(),
            |it| it.contains(&format!("`{producer}`")),
        );
    }
    daemon.reaches("careful", &commit, "awaiting_approval");
    assert_eq!(daemon.answer(&daemon.last_run("careful"), "approve"), 202);
    daemon.reaches("app-prod", &commit, "in_sync");
}

#[test]
fn an_operator_that_the_settings_name_may_plan_with_tofu_and_not_apply() {
    let site = Site::new();
    site.configure(&[("app", "new = true\nstate_readers = ['ci-*']")]);
    let commit = site.push(&[("app", &data("a", "1"))]);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "in_sync");
    let token = |name, role| {
        let made = daemon
            .call_with("POST", "/tokens", &json!({ "name": name, "role": role }).to_string())
            .json();
        made["token"].as_str().unwrap().to_owned()
    };
    for other in [token("ci-viewer", "viewer"), token("other", "operator")] {
        assert_eq!(daemon.send("GET", "/api/v1/stacks/app/state", Some(&other), "").status, 403);
    }
    let (url, reader) =
        (format!("{}/api/v1/stacks/app/state", daemon.url), token("ci-plan", "operator"));
    site.write(
        "laptop/main.tf",
        &("terraform {\n backend \"http\" {}\n}\n".to_owned() + &data("a", "1")),
    );
    let tofu = |arguments: &[&str]| {
        let mut command = site.with_providers("tofu", arguments);
        command.envs(
            ["ADDRESS", "LOCK_ADDRESS", "UNLOCK_ADDRESS"].map(|it| (format!("TF_HTTP_{it}"), &url)),
        );
        command
            .current_dir(site.path("laptop"))
            .envs([("TF_HTTP_USERNAME", "ci"), ("TF_HTTP_PASSWORD", &reader)]);
        command
    };
    output_of(&mut tofu(&["init"]));
    output_of(&mut tofu(&["plan", "-detailed-exitcode"]));
    assert_mentions(
        Process::refusal(&mut tofu(&["destroy", "-auto-approve"])),
        "Error acquiring the state lock",
    );
    assert_eq!(daemon.check("app")["status"], "in_sync");
}
