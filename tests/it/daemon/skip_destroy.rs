//! `lifecycle { destroy = false }` in the daemon.

use super::support::{Site, assert_mentions, data, file};

#[test]
fn a_commit_that_only_sets_destroy_false_is_stored_and_its_replacements_count_as_deleting() {
    let site = Site::without_sandbox();
    site.configure(&[
        ("app", "apply = 'auto'"),
        ("guarded", "apply = 'auto'\nprotect = ['local_file.*']"),
    ]);
    let rest = data("a", "1") + &data("b", "2");
    let kept = |name, content| {
        let block = file(name, content);
        let open = block.trim_end().strip_suffix('}').unwrap();
        format!("{open}  lifecycle {{ destroy = false }}\n}}\n{rest}")
    };
    let first =
        site.push(&[("app", &(file("db", "rows") + &rest)), ("guarded", &kept("log", "one"))]);
    let daemon = site.serve();
    daemon.reaches("app", &first, "in_sync");
    daemon.reaches("guarded", &first, "in_sync");

    let second = site.push(&[("app", &kept("db", "rows")), ("guarded", &kept("log", "two"))]);
    daemon.reaches("app", &second, "in_sync");
    let waiting = daemon.reaches("guarded", &second, "awaiting_approval");
    assert_mentions(waiting["reason"].clone(), "replaces what is protected: local_file.log");

    let third = site.push(&[("app", &rest)]);
    assert_eq!(daemon.reaches("app", &third, "in_sync")["resources"], 2);
    assert_eq!(site.read("db"), "rows");
}
