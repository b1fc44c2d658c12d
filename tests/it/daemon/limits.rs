//! A commit that goes beyond a limit, or outside its checkout, fails its own stack and no other.

use std::os::unix::fs::symlink;

use super::support::{Site, assert_mentions, data};

#[test]
fn hostile_commits_are_refused_by_name_beside_a_healthy_stack() {
    let site = Site::without_sandbox();
    let outside = "`readable_paths`";
    let doubling: String =
        (0..60).map(|n| format!("l{} = [local.l{n}, local.l{n}]\n", n + 1)).collect();
    let remote = "data \"terraform_remote_state\" \"a\" {\nbackend = \"local\"\nconfig = { path = \"$SITE/private/main.tf\" }\n}";
    let hostile = [
        ("count", "resource \"terraform_data\" \"a\" { count = 1e9 }".into(), "200000 instances"),
        ("doubles", format!("locals {{\nl0 = 1\n{doubling}}}"), "limit of 256 MiB"),
        ("nests", data("a", &"[".repeat(100_000)), "at most 100 levels"),
        ("recurs", "module \"a\" { source = \"./\" }".into(), "more than 32 deep"),
        ("includes", data("a", "try(templatefile(\"self\", {}), 1)"), "limit of 32 levels"),
        ("reads", data("a", "try(file(\"$SITE/private/main.tf\"), 1)"), outside),
        ("home", data("a", "fileexists(\"~/none\")"), outside),
        (
            "early",
            "module \"a\" { source = try(file(\"~/private/main.tf\"), \"./\") }".into(),
            outside,
        ),
        ("remote", remote.into(), outside),
        ("linked-module", "module \"a\" { source = \"./link\" }".into(), outside),
        ("linked-file", String::new(), outside),
        ("linked-vars", String::new(), outside),
    ];
    let mut stacks: Vec<_> =
        hostile.iter().map(|(name, ..)| (*name, "readable_paths = []")).collect();
    stacks.push(("healthy", "apply = 'auto'\nreadable_paths = ['public']"));
    site.configure(&stacks);
    site.write("private/main.tf", "the marker is no valid configuration");
    site.write("public/motd", "hello");
    site.write("clone/includes/self", "${templatefile(\"self\", {})}");
    for (name, text, _) in &hostile {
        site.write(&format!("clone/{name}/main.tf"), text);
    }
    for (link, target) in [
        ("clone/linked-module/link", "private"),
        ("clone/linked-file/link.tf", "private/main.tf"),
        ("clone/linked-vars/terraform.tfvars", "private/main.tf"),
    ] {
        symlink(site.path(target), site.path(link)).unwrap();
    }
    let healthy = data("a", "file(\"$SITE/public/motd\")");
    let commit = site.push(&[("healthy", &healthy)]);
    let daemon = site.serve();
    for (name, _, limit) in &hostile {
        assert_mentions(daemon.reaches(name, &commit, "failed")["reason"].clone(), limit);
        assert!(!daemon.last_run(name).to_string().contains("marker"), "{name}");
    }
    daemon.reaches("healthy", &commit, "in_sync");

    for (method, route, mib) in [
        ("POST", "stacks/healthy/reconcile", 2),
        ("LOCK", "stacks/healthy/state", 2),
        ("POST", "webhooks/any", 5),
        ("POST", "stacks/healthy/state", 256),
    ] {
        let large = " ".repeat((mib << 20) + 1);
        let answer = daemon.call_with(method, &format!("/{route}"), &large);
        assert_eq!(answer.status, 413, "{method} {route}");
        assert_mentions(answer.json()["detail"].clone(), &format!("limit of {mib} MiB"));
    }

    let commit = site.push(&[("healthy", &(healthy + &data("b", "1")))]);
    assert_eq!(daemon.reaches("healthy", &commit, "in_sync")["resources"], 2);
}
