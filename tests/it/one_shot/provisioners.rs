//! What a `local-exec` command leaves running in the background.

use rustix::process::Signal;

use super::workshop::{Workshop, wait_until};
use crate::daemon::support::is_running;

fn running(command: &str) -> Workshop {
    Workshop::new(&format!(
        "resource \"terraform_data\" \"a\" {{\nprovisioner \"local-exec\" {{ command = {command:?} }}\n}}"
    ))
}

#[test]
fn a_child_that_keeps_the_output_is_waited_for() {
    let shop = running("(sleep 1; echo late-$((1 + 1)); touch done; exit 3) &");
    let ended = shop.run("apply --auto-approve").prints(&["1 added"]);
    assert!(shop.path("done").exists());
    assert!((ended.stdout + &ended.stderr).contains("late-2"));
}

#[test]
fn a_child_with_its_own_output_outlives_aplomb() {
    let shop =
        running("touch hold; (while [ -e hold ]; do sleep 0.05; done; echo late) >log 2>&1 &");
    shop.run("apply --auto-approve").prints(&["1 added"]);
    shop.remove("hold");
    wait_until(|| shop.read("log") == "late\n");
}

#[test]
fn a_child_that_is_waited_for_dies_at_the_time_out_and_with_aplomb() {
    // The child notes its id once the shell that started it has gone.
    let command = "shell=$$; sh -c \"while kill -0 $shell; do sleep 0.05; done; echo \\$$ >pid; exec sleep 600\" &";
    for is_killed in [false, true] {
        let shop = running(command);
        let timeout = if is_killed { "1h" } else { "5s" };
        let apply = shop.start(&format!("apply --auto-approve --operation-timeout {timeout}"));
        wait_until(|| shop.read("pid").ends_with('\n'));
        if is_killed {
            apply.signal(Signal::KILL);
        } else {
            apply.end().refuses(&["did not end within 5s", "kept its output open"]);
        }
        wait_until(|| !is_running(shop.read("pid").trim().parse().unwrap()));
        shop.run("plan").prints(&["must be replaced"]);
    }
}
