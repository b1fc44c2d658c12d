//! What a `local-exec` command leaves running in the background.

use super::support::{Site, eventually, is_running};

fn running(name: &str, command: &str) -> String {
    format!(
        "resource \"terraform_data\" \"{name}\" {{\nprovisioner \"local-exec\" {{ command = {command:?} }}\n}}\n"
    )
}

#[test]
fn a_background_child_finishes_unless_its_apply_is_cancelled() {
    let site = Site::without_sandbox();
    site.configure(&[("app", "apply = 'auto'")]);
    site.write("hold", "");
    let service = "(while [ -e $SITE/hold ]; do sleep 0.05; done; echo late) >$SITE/log 2>&1 &";
    let module = running("waited", "(sleep 1; echo late; touch $SITE/done) &")
        + &running("service", service);
    let commit = site.push(&[("app", &module)]);
    let daemon = site.serve();
    daemon.reaches("app", &commit, "in_sync");
    assert!(site.path("done").exists());

    site.push(&[("app", &(module + &running("hangs", "sleep 600 & echo $! >$SITE/pid")))]);
    daemon.call("POST", "/stacks/app/reconcile");
    let id = eventually(|| site.read("pid"), |id| id.ends_with('\n')).trim().parse().unwrap();
    assert_eq!(daemon.answer(&daemon.last_run("app"), "cancel"), 202);
    eventually(|| is_running(id), |is_running| !is_running);
    eventually(|| daemon.history("app"), |runs| runs[1] == "commit cancelled");

    daemon.stop();
    std::fs::remove_file(site.path("hold")).unwrap();
    eventually(|| site.read("log"), |log| log == "late\n");
}
