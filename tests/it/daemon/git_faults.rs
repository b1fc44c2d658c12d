//! What happens to a repository never costs a stack its baseline.

use std::fs;

use serde_json::json;

use super::support::{Daemon, Site, assert_mentions, data, file};

#[test]
fn a_source_error_changes_nothing_and_drift_is_still_corrected() {
    let (site, library) = (Site::without_sandbox(), Site::without_sandbox());
    library.write("clone/motd/variables.tf", "variable \"site\" {}");
    let pinned = library.push(&[("motd", &file("motd", "first").replace("$SITE", "${var.site}"))]);
    let url = library.path("origin.git");
    site.write(
        "clone/.gitmodules",
        &format!("[submodule \"lib\"]\npath = lib\nurl = {}\n", url.display()),
    );
    fs::create_dir(site.path("clone/lib")).unwrap();
    let pin = |id: &str| {
        site.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{id},lib")]);
    };
    pin(&pinned);
    let module = "module \"motd\" {\n  source = \"../lib/motd\"\n  site = \"$SITE\"\n}\n";
    let applied = site.push(&[("app", module)]);
    site.configure(&[("app", "apply = 'auto'")]);
    site.write("aplomb.toml", &site.read("aplomb.toml").replace("poll", "branch = 'main', poll"));
    let daemon = site.serve();
    daemon.reaches("app", &applied, "in_sync");

    let is_kept_true = |daemon: &Daemon, cause: &str| {
        assert_mentions(daemon.check("app")["reason"].clone(), cause);
        site.write("motd", "edited by hand");
        let stack = daemon.check("app");
        assert_eq!(site.read("motd"), "first", "{stack}");
        assert_mentions(stack["reason"].clone(), cause);
        assert_eq!(
            (&stack["status"], &stack["applied_commit"], &stack["resources"]),
            (&json!("failed"), &json!(applied), &json!(1))
        );
    };
    pin(&"1".repeat(40));
    site.push(&[("app", &data("other", "1"))]);
    is_kept_true(&daemon, "cannot get the submodule `lib`");
    drop(library);
    is_kept_true(&daemon, "there is no such folder");
    site.git(&["-C", "../origin.git", "branch", "-m", "main", "main/old"]);
    is_kept_true(&daemon, "has no branch `main`");
    fs::rename(site.path("origin.git"), site.path("away.git")).unwrap();
    is_kept_true(&daemon, "origin.git: there is no such folder");

    // The baseline and its submodule must now come from the mirror alone.
    daemon.stop();
    fs::remove_dir_all(site.path("data/stacks")).unwrap();
    let daemon = site.serve();
    is_kept_true(&daemon, "origin.git: there is no such folder");

    fs::rename(site.path("away.git"), site.path("origin.git")).unwrap();
    site.git(&["-C", "../origin.git", "update-ref", "-d", "refs/heads/main/old"]);
    site.git(&["reset", "--hard", &applied]);
    let healed = site.push(&[("app", &(module.to_owned() + &data("more", "1")))]);
    daemon.check("app");
    assert_eq!(daemon.reaches("app", &healed, "in_sync")["resources"], 2);
}

#[test]
fn stacks_share_each_fetch_and_follow_a_force_push() {
    let site = Site::new();
    let names = ["a", "b", "c", "d", "e", "f", "g", "h"];
    let (one, two) = (data("it", "1"), data("it", "2"));
    let first = site.push(&names.map(|name| (name, one.as_str())));
    site.configure(&names.map(|name| (name, "apply = 'auto'")));
    let daemon = site.serve();
    let all_reach = |commit: &str| names.map(|name| daemon.reaches(name, commit, "in_sync"));
    let fetches = || daemon.metric("aplomb_git_fetches_total", &[("repository", "infra")]);
    all_reach(&first);
    assert_eq!(fetches(), 1.0);

    all_reach(&site.push(&names.map(|name| (name, two.as_str()))));
    site.git(&["push", "--force", "../origin.git", &format!("{first}:main")]);
    assert!(all_reach(&first).iter().all(|stack| stack["applied_commit"] == first));
    // The watch may see one push as two changes.
    assert!(fetches() <= 5.0, "{}", fetches());
}
