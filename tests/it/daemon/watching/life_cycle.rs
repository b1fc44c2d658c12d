//! What must hold for every backend, from watching to an emergency.

use super::Pipeline;
use crate::daemon::support::{Process, assert_mentions, eventually};

/// It runs after the file is written, and lasts until the site has `go`.
const SLOW: &str = r#"resource "terraform_data" "slow" {
  input = local_file.it.id
  provisioner "local-exec" { command = "touch $SITE/began; until test -e $SITE/go; do sleep 0.1; done" }
}"#;

/// `writes` changes with any write to the backend.
pub fn life_cycle(pipeline: &Pipeline, writes: &dyn Fn() -> String) {
    let (site, file) = (pipeline.site, |content: &str| pipeline.file(&format!("{content:?}")));
    pipeline.push(&file("one"));
    pipeline.apply();
    let before = writes();
    site.write("out/app", "by hand");
    let daemon = pipeline.serve("new = true");
    assert_eq!(pipeline.check(&daemon), "drifted watched");
    assert_eq!(daemon.items("/stacks/app/drift")[0]["address"], "local_file.it");
    assert_mentions(pipeline.migrate(&daemon, &[]).1, "its plan is not empty");
    assert_eq!(pipeline.content(), "by hand");
    site.write("out/app", "one");
    assert_eq!(pipeline.check(&daemon), "in_sync");
    pipeline.push(&file("two"));
    assert_eq!(pipeline.check(&daemon), "out_of_sync watched");
    assert_eq!((writes(), pipeline.content()), (before, "one".into()));

    pipeline.apply();
    assert_eq!(pipeline.check(&daemon), "in_sync");
    assert_eq!(daemon.drift_counts("app"), [1.0, 0.0]);
    assert_eq!(pipeline.migrate(&daemon, &["--dry-run"]), ("ready".into(), String::new()));
    assert_eq!(daemon.get("/stacks/app")["watched"], true);
    assert_eq!(pipeline.migrate(&daemon, &[]), ("moved".into(), String::new()));
    pipeline.push(&file("three"));
    assert_eq!((pipeline.check(&daemon), pipeline.content()), ("in_sync".into(), "three".into()));
    daemon.stop();
    pipeline.assert_plans_nothing();

    let daemon = site.serve();
    assert_eq!(pipeline.check(&daemon), "in_sync");
    pipeline.write(&(file("emergency") + SLOW));
    let mut emergency = Process::start(&mut pipeline.tofu(&["apply", "-auto-approve"]));
    eventually(|| site.path("began").exists(), |it| *it);
    // Some backends save their state while the apply is running.
    let found = pipeline.check(&daemon);
    assert!(["blocked backend_locked", "blocked two_writers"].contains(&&*found), "{found}");
    site.write("go", "");
    assert_eq!(emergency.wait(), Some(0), "{}", emergency.stderr());
    assert_eq!(pipeline.check(&daemon), "blocked two_writers");
    assert_eq!(pipeline.migrate(&daemon, &["--take"]), ("taken".into(), String::new()));
    assert_mentions(pipeline.check(&daemon), "awaiting_approval state_edited");
    assert_eq!(pipeline.content(), "emergency");

    pipeline.push(&(file("emergency") + SLOW));
    assert_eq!(pipeline.check(&daemon), "in_sync");
    assert_eq!(pipeline.migrate(&daemon, &["--undo"]), ("watched".into(), String::new()));
    pipeline.assert_plans_nothing();
    site.write("out/app", "by hand");
    assert_eq!(
        (pipeline.check(&daemon), pipeline.content()),
        ("drifted watched".into(), "by hand".into())
    );
}
