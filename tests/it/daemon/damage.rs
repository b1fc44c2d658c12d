//! Damage to what is only shown stays in its row.

use super::support::{Cluster, assert_mentions, data, file};

#[test]
fn damaged_reasons_notes_and_drift_fail_no_list_and_no_check() {
    let cluster = Cluster::without_sandbox(
        "500ms",
        &[("waits", ""), ("drifts", "new = true\ndrift = 'report'")],
    );
    let commit = cluster.site.push(&[("waits", &data("a", "1")), ("drifts", &file("a", "git"))]);
    let [daemon] = cluster.serve(["data"]);
    daemon.reaches("waits", &commit, "awaiting_approval");
    daemon.reaches("drifts", &commit, "in_sync");
    cluster.site.write("a", "by hand");
    assert_eq!(daemon.check("drifts")["status"], "drifted");

    cluster.database.sql(
        "UPDATE stacks SET reason = 'x' WHERE name = 'waits';
         UPDATE runs SET notes = 'x'; UPDATE drift SET sealed = 'x'",
    );
    assert_mentions(daemon.items("/stacks")[1]["reason"].clone(), "is damaged");
    assert_mentions(daemon.items("/runs")[0]["reason"].clone(), "is damaged");
    assert_eq!(daemon.items("/stacks/drifts/drift")[0]["address"], "local_file.a");
    assert_eq!(daemon.metric("aplomb_drifted_resources", &[]), 1.0);
    assert_mentions(daemon.check("waits")["reason"].clone(), "has no state yet");
    assert_eq!(daemon.check("drifts")["status"], "drifted");
}
