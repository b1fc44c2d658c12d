//! A new key is rolled out over two replicas, one at a time.

use crate::daemon::support::{
    KEY, OTHER_KEY, Postgres, Process, Site, assert_mentions, data, eventually, replica,
};

#[test]
fn state_history_and_a_waiting_plan_outlive_their_key() {
    let (site, database) = (Site::new(), Postgres::start());
    site.configure(&[("app", "apply = 'manual'")]);
    let module = |input| data("a", input) + "output \"a\" {\n value = terraform_data.a.output\n}\n";
    let command = |data_dir, key, old| {
        let mut command = replica(&site, &database, data_dir);
        command.envs([("APLOMB_ENCRYPTION_KEY", key), ("APLOMB_OLD_ENCRYPTION_KEYS", old)]);
        command
    };
    let start = |data_dir, key, old| site.start(&mut command(data_dir, key, old));
    let refusal = |key, old| Process::refusal(&mut command("c", key, old));
    let first = site.push(&[("app", &module("1"))]);
    let a = start("a", KEY, "");
    a.reaches("app", &first, "awaiting_approval");
    a.answer(&a.last_run("app"), "approve");
    a.reaches("app", &first, "in_sync");
    let second = site.push(&[("app", &module("2"))]);
    a.reaches("app", &second, "awaiting_approval");
    let (waiting, state) = (a.last_run("app"), a.get("/stacks/app/state"));
    assert_mentions(refusal(OTHER_KEY, ""), "was encrypted with the key");
    assert_mentions(refusal(OTHER_KEY, "short"), "each key in APLOMB_OLD_ENCRYPTION_KEYS must");
    assert_mentions(refusal(OTHER_KEY, KEY), "first give every daemon that key");

    let b = start("b", KEY, OTHER_KEY);
    a.stop();
    let a = start("a", OTHER_KEY, KEY);
    for replica in [&a, &b] {
        assert_eq!(replica.get("/stacks/app/state"), state);
        assert_eq!(replica.metric("aplomb_other_encryption_keys", &[]), 1.0);
    }
    b.stop();
    eventually(|| a.metric("aplomb_other_encryption_keys", &[]), |keys| *keys == 0.0);
    eventually(|| a.process.stderr(), |log| log.contains("key is no longer needed"));
    let b = start("b", OTHER_KEY, "");
    a.stop();
    assert_mentions(refusal(KEY, ""), "was encrypted with the key");

    assert_eq!(b.get("/stacks/app/state"), state);
    let (run, serial) = (&waiting["id"], &state["serial"]);
    b.get(&format!("/runs/{run}/plan"));
    b.get(&format!("/stacks/app/state?serial={serial}"));
    assert_eq!(b.answer(&waiting, "approve"), 202);
    b.reaches("app", &second, "in_sync");
    assert_eq!(b.history("app"), ["commit applied", "commit applied"]);
}
