//! The rules of `docs/policies.md`, under its headings. Each case is a script and what it leads to.

use futures_util::FutureExt;

use super::executor::Simulated;
use super::world::World;
use crate::controller::decide::Ending;
use crate::controller::driver::drive;

/// Each case is `script => summary`. A script that starts with `+` follows one commit that was
/// applied, whose run the summary leaves out.
#[track_caller]
fn check(cases: &[&str]) {
    let wrong = cases.iter().filter_map(|case| {
        let (script, expected) = case.split_once(" => ").unwrap();
        let found = match script.strip_prefix('+') {
            Some(rest) => {
                let summary = World::after(&format!("push a=1 b=1 c=1; {rest}")).summary();
                summary.replacen("| applied", "|", 1)
            }
            None => World::after(script).summary(),
        };
        let found = Vec::from_iter(found.split_whitespace()).join(" ");
        (found != expected).then(|| format!("{script}\n  gives {found}\n  and not {expected}"))
    });
    let wrong = Vec::from_iter(wrong);
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn new_inputs() {
    check(&[
        "+apply auto, push a=11 b=1 => in_sync | a=11 b=1 | applied",
        "+apply auto, push a=11 b=11 c=11 => in_sync | a=11 b=11 c=11 | applied",
        "+apply auto, push a=1 => awaiting_approval loses_most_objects | a=1 b=1 c=1 | awaiting_approval",
        "+push a=2 b=1 c=1 d=1 => in_sync | a=2 b=1 c=1 d=1 | applied",
        "+push a=11 b=1 c=1 => awaiting_approval destroys | a=1 b=1 c=1 | awaiting_approval",
        "+push a=1 b=1 => awaiting_approval destroys | a=1 b=1 c=1 | awaiting_approval",
        "+push a=1 b=1 c=1 => in_sync | a=1 b=1 c=1 | no_changes",
        "+apply manual, push a=2 b=1 c=1;; => awaiting_approval apply_manual | a=1 b=1 c=1 | awaiting_approval",
        "+apply never, push a=2 b=1 c=1;; => out_of_sync apply_never | a=1 b=1 c=1 | planned",
        "+apply never, edit a=2 => drifted apply_never | a=2 b=1 c=1 | drift:planned",
    ]);
}

#[test]
fn a_first_run() {
    check(&[
        "new false, apply auto, on backend, push a=1 => blocked awaits_state | |",
        "on backend, push a=1 => in_sync | a=1 | applied",
        "apply auto, on twin, push a=1 => awaiting_approval looks_renamed | | awaiting_approval",
        "new false, push a=1 => awaiting_approval not_new | | awaiting_approval",
        "new false, apply auto, push a=1 => in_sync | a=1 | applied",
        "+apply auto, write-state, push a=2 b=1 c=1 => awaiting_approval state_edited | a=1 b=1 c=1 | awaiting_approval",
        "+write-state; push a=2 b=1 c=1 => in_sync | a=2 b=1 c=1 | inputs:no_changes applied",
    ]);
}

#[test]
fn drift() {
    check(&[
        "+edit a=2 => in_sync | a=1 b=1 c=1 | drift:applied",
        "+apply manual, drift correct, edit a=2 => in_sync | a=1 b=1 c=1 | drift:applied",
        "+edit a=21 => awaiting_approval correction_destroys | a=21 b=1 c=1 | drift:awaiting_approval",
        "+apply auto, edit a=21 => in_sync | a=1 b=1 c=1 | drift:applied",
        "+drift approve, edit a=2 => awaiting_approval drift_needs_approval | a=2 b=1 c=1 | drift:awaiting_approval",
        "+drift approve, edit a=2; approve => in_sync | a=1 b=1 c=1 | drift:applied",
        "+drift approve, edit a=2; edit a=1 => in_sync | a=1 b=1 c=1 | drift:superseded",
        "+drift report, edit a=2;; => drifted drift_reported | a=2 b=1 c=1 | drift:planned",
        "+drift approve, edit a=2; reject;; reopen => awaiting_approval drift_needs_approval | a=2 b=1 c=1 | drift:rejected drift:awaiting_approval",
        // What may go ahead does so beside what waits, was rejected or has failed.
        "+edit a=21 b=2 c=2 => awaiting_approval correction_destroys | a=21 b=1 c=1 | drift:applied drift:awaiting_approval",
        "+edit a=21; reject; edit b=2 => drifted rejected | a=21 b=1 c=1 | drift:rejected drift:applied",
        "+edit a=21; approve, edit b=2 => in_sync | a=1 b=1 c=1 | drift:applied drift:applied",
        "+fail 0, edit a=2; edit b=2 => failed apply_failed | a=2 b=1 c=1 | drift:failed drift:applied",
    ]);
}

#[test]
fn an_object_is_deleted() {
    check(&[
        "push a=1 r=1; delete r; wait 9 => drifted confirming_deletion | a=1 | applied",
        "push a=1 r=1; delete r; wait 10 => in_sync | a=1 r=1 | applied drift:applied",
        "+delete a; wait 10 => awaiting_approval recreates | b=1 c=1 | drift:awaiting_approval",
        "+delete a; wait 10; approve => in_sync | a=1 b=1 c=1 | drift:applied",
        "+recreate a, delete a; wait 10 => in_sync | a=1 b=1 c=1 | drift:applied",
        "+apply auto, delete a; wait 10 => in_sync | a=1 b=1 c=1 | drift:applied",
        "+apply auto, protect a, delete a; wait 10 => awaiting_approval recreates_protected | b=1 c=1 | drift:awaiting_approval",
        "push a=1 b=1 r=1; delete a, delete r; wait 10 => awaiting_approval recreates | b=1 r=1 | applied drift:applied drift:awaiting_approval",
        // A commit must satisfy the policy of each cause in its plan.
        "+delete a; wait 10; push a=1 b=2 c=1 => awaiting_approval recreates recreates | b=1 c=1 | drift:awaiting_approval awaiting_approval",
        // `f` depends on `a`.
        "push a=1 b=1 f=1; delete a; wait 10, edit b=2 f=2 => awaiting_approval recreates | b=1 f=2 | applied drift:applied drift:awaiting_approval",
    ]);
}

#[test]
fn doubtful_evidence_waits_even_under_auto() {
    check(&[
        "+apply auto, hide a; wait 9; unhide => in_sync | a=1 b=1 c=1 |",
        "+apply auto, hide a; wait 9, hide b; wait 9 => drifted confirming_deletion | a=1 b=1 c=1 |",
        "+apply auto, hide abc; wait 10 => awaiting_approval most_objects_gone | a=1 b=1 c=1 | drift:awaiting_approval",
        "+apply auto, hide abc; wait 10; unhide => in_sync | a=1 b=1 c=1 | drift:superseded",
        "apply auto, push a=1 b=1 c=1 d=1 e=1; hide abc; wait 10, edit d=2 => awaiting_approval most_objects_gone | a=1 b=1 c=1 d=1 e=1 | applied drift:applied drift:awaiting_approval",
        "+apply auto, hide abc, push d=1; wait 10 => awaiting_approval most_objects_gone most_objects_gone | a=1 b=1 c=1 | awaiting_approval drift:awaiting_approval",
        "+apply auto, hide abc, push; wait 10 => awaiting_approval most_objects_gone most_objects_gone | a=1 b=1 c=1 | awaiting_approval drift:awaiting_approval",
        "+apply auto, hide abc, refresh => awaiting_approval request_needs_approval most_objects_gone confirming_deletion | a=1 b=1 c=1 | manual:awaiting_approval",
        "+apply auto, account twin => awaiting_approval credentials_changed | a=1 b=1 c=1 | drift:awaiting_approval",
        "+apply auto, account twin; account home => in_sync | a=1 b=1 c=1 | drift:superseded",
        "+apply auto, delete a; wait 10; delete a; wait 10 => awaiting_approval gone_again | b=1 c=1 | drift:applied drift:awaiting_approval",
        "+apply auto, delete a; wait 10; wait 86400, delete a; wait 10 => in_sync | a=1 b=1 c=1 | drift:applied drift:applied",
        "+apply auto, lag 60, push a=1 b=1 c=1 d=1; wait 30 => awaiting_approval gone_again | a=1 b=1 c=1 d=1 | applied drift:awaiting_approval",
        "+on ghost, push a=1 b=1 c=1 d=1; wait 60; wait 60 => blocked create_interrupted | a=1 b=1 c=1 d=1 | failed planned",
        "+on ghost-unclear, push a=1 b=1 c=1 d=1; wait 5; wait 5; wait 5; wait 5 => awaiting_approval create_keeps_failing failed_before | a=1 b=1 c=1 d=1 d=1 d=1 | failed failed failed awaiting_approval",
        "+apply auto, backup, push a=1 b=1 c=1 d=1; restore => awaiting_approval database_restored | a=1 b=1 c=1 d=1 | awaiting_approval",
        "+backup; restore; edit a=2 => in_sync | a=1 b=1 c=1 | drift:applied",
    ]);
}

#[test]
fn something_else_changes() {
    check(&[
        "push a=? b=1; answer 2 => awaiting_approval new_answer | a=0 b=1 | applied inputs:awaiting_approval",
        "push a=? b=1; answer 2; answer 0 => in_sync | a=0 b=1 | applied inputs:superseded",
        "push a=? b=1; answer 2; approve => in_sync | a=2 b=1 | applied inputs:applied",
        "push a=? b=1; follow s, answer 2 => in_sync | a=2 b=1 | applied inputs:applied",
        "push a=? b=1; apply auto, answer 2 => in_sync | a=2 b=1 | applied inputs:applied",
        "push a=? b=1; follow s, answer 12 => awaiting_approval destroys | a=0 b=1 | applied inputs:awaiting_approval",
        // A correction uses the answer that was applied.
        "push a=? b=1; answer 2, edit a=3 b=3 => awaiting_approval new_answer | a=0 b=1 | applied drift:applied inputs:awaiting_approval",
        "+expire a; edit b=2 => awaiting_approval expired destroys | a=1 b=1 c=1 | inputs:awaiting_approval drift:applied",
        // A commit takes the new answer along, unless the answer is the commit's own doing.
        "push a=? b=1; answer 2, push a=? b=2 => awaiting_approval new_answer new_answer | a=0 b=1 | applied awaiting_approval inputs:awaiting_approval",
        "push a=1 b=1; answer 2, push a=? b=1 => in_sync | a=2 b=1 | applied applied",
        "apply auto, push a=?; on flapping;;;; wait 29 => out_of_sync source_keeps_changing | a=0 | applied inputs:applied inputs:applied inputs:applied inputs:applied",
    ]);
}

#[test]
fn the_baseline() {
    check(&[
        // Corrections go on beside a commit that waits, was rejected, is broken or cannot be fetched.
        "+push a=1 b=1; edit a=2 => awaiting_approval destroys | a=1 b=1 c=1 | awaiting_approval drift:applied",
        "+push a=1 b=1; reject; edit a=2 => out_of_sync rejected | a=1 b=1 c=1 | rejected drift:applied",
        "+push broken; edit a=2 => failed plan_failed | a=1 b=1 c=1 | failed drift:applied",
        "+on offline; edit a=2 => failed plan_failed | a=1 b=1 c=1 | failed drift:applied",
        // A plan with both kinds must satisfy both policies.
        "+drift report, edit a=2, push a=1 b=2 c=1 => awaiting_approval undoes_reported_drift drift_reported | a=2 b=1 c=1 | awaiting_approval drift:planned",
        "+edit a=2, push a=1 b=2 c=1 => in_sync | a=1 b=2 c=1 | applied",
        "+edit a=2, push a=2 b=1 c=1 => in_sync | a=2 b=1 c=1 | no_changes",
        "+recreate a, push a=11 b=1 c=1; delete a; wait 10 => awaiting_approval destroys | a=1 b=1 c=1 | superseded superseded drift:applied awaiting_approval",
        // Drift stays open through a failed correction.
        "+fail 0, edit a=2; drift report, wait 5 => drifted drift_reported | a=2 b=1 c=1 | drift:failed drift:planned",
        // A half-applied commit is never rolled back, and stops no correction.
        "+fail 1, push a=2 b=2 c=1; edit a=3 b=3 c=3 => failed apply_failed | a=2 b=1 c=1 | failed drift:applied",
        "+fail 1, push a=2 b=2 c=1; push broken; edit c=3 => failed plan_failed | a=2 b=1 c=1 | failed failed drift:applied",
        "+fail 1, push a=2 b=2 c=1; apply manual, wait 5 => awaiting_approval apply_manual failed_before | a=2 b=1 c=1 | failed awaiting_approval",
        "+fail 1, push a=2 b=2 c=1; drift approve, edit c=2, wait 5 => awaiting_approval drift_needs_approval failed_before | a=2 b=1 c=2 | failed drift:awaiting_approval awaiting_approval",
    ]);
}

#[test]
fn approvals() {
    check(&[
        "+push a=1 b=1; approve => in_sync | a=1 b=1 | applied",
        "+push a=1 b=1; approve, push a=1 c=1 => awaiting_approval destroys | a=1 b=1 c=1 | superseded awaiting_approval",
        "+apply manual, push a=? b=1 c=1; approve, answer 2, apply auto => awaiting_approval plan_changed | a=1 b=1 c=1 | superseded awaiting_approval",
        "+push a=1 b=1; approve, on outage; off outage => awaiting_approval destroys | a=1 b=1 c=1 | failed check:failed awaiting_approval",
        "+push a=1 b=1; on outage; off outage => awaiting_approval destroys | a=1 b=1 c=1 | awaiting_approval check:failed failed",
        "+push a=1 b=1; reject;; apply auto => out_of_sync rejected | a=1 b=1 c=1 | rejected",
        "+apply manual, push a=? b=1 c=1; reject; apply auto, answer 2 => awaiting_approval rejected_before | a=1 b=1 c=1 | rejected awaiting_approval",
        "+apply manual, push a=2 b=1 c=1; reject; apply safe, push a=2 b=2 c=1 => in_sync | a=2 b=2 c=1 | rejected applied",
        "+push a=1 b=1; approve, pause => out_of_sync paused approved_run_deferred | a=1 b=1 c=1 | planning",
        "+push a=1 b=1; approve, pause; resume => in_sync | a=1 b=1 | applied",
        "+push a=1 b=1; approve, policy_command deny; policy_command pass => in_sync | a=1 b=1 | applied planned",
    ]);
}

#[test]
fn replace_refresh_and_destroy() {
    check(&[
        "+apply auto, replace a => in_sync | a=1 b=1 c=1 | manual:applied",
        "+replace a => awaiting_approval request_needs_approval | a=1 b=1 c=1 | manual:awaiting_approval",
        "+apply auto, protect a, replace a => awaiting_approval request_needs_approval | a=1 b=1 c=1 | manual:awaiting_approval",
        "+apply auto, push broken, replace a => failed request_needs_approval plan_failed | a=1 b=1 c=1 | manual:awaiting_approval failed",
        "+drift report, edit a=2, refresh => drifted drift_reported | a=2 b=1 c=1 | manual:applied drift:planned",
        "+refresh => in_sync | a=1 b=1 c=1 | manual:no_changes",
        "+apply auto, hide a, refresh; wait 5, unhide; wait 5 => in_sync | a=1 b=1 c=1 | manual:no_changes",
        "+apply manual, drift report, edit a=2, refresh => awaiting_approval request_needs_approval drift_reported | a=2 b=1 c=1 | manual:awaiting_approval drift:planned",
        "+write-state, edit a=2, refresh => awaiting_approval request_needs_approval state_edited | a=2 b=1 c=1 | manual:awaiting_approval inputs:awaiting_approval",
        "+protect a, drift report, delete a, refresh; wait 10 => awaiting_approval request_needs_approval drift_reported | b=1 c=1 | manual:awaiting_approval drift:planned",
        "+apply auto, destroy => awaiting_approval request_needs_approval | a=1 b=1 c=1 | manual:awaiting_approval",
        "+apply auto, destroy; approve => out_of_sync paused | | manual:applied planned",
        "+apply auto, destroy; approve; resume => awaiting_approval rebuilds_destroyed | | manual:applied planned awaiting_approval",
        "+destroy; approve, kill 1 => out_of_sync paused | b=1 c=1 | manual:interrupted planned",
        // Only shown, or put off.
        "+apply never, destroy => in_sync | a=1 b=1 c=1 | manual:planned",
        "+policy_command deny, replace a => in_sync | a=1 b=1 c=1 | manual:planned",
        "+apply auto, pause, replace a;; => out_of_sync paused request_deferred | a=1 b=1 c=1 | manual:planning",
        "+apply auto, on producer, replace a => out_of_sync waits_for_stack request_deferred | a=1 b=1 c=1 | manual:planning",
        "+apply auto, pause, replace a; resume => in_sync | a=1 b=1 c=1 | manual:applied",
        "+replace a; reject => in_sync | a=1 b=1 c=1 | manual:rejected",
        // Beside commits and corrections.
        "+apply auto, replace a, push a=11 b=1 c=1 => in_sync | a=11 b=1 c=1 | manual:no_changes applied",
        "+destroy; push a=1 b=1 c=1 d=1; approve => awaiting_approval request_needs_approval | a=1 b=1 c=1 d=1 | manual:superseded applied manual:awaiting_approval",
        "+replace a; approve, push a=1 b=2 c=1 => in_sync | a=1 b=2 c=1 | manual:applied applied",
        // At most once, and only whole.
        "+apply auto, fail 0, replace a; wait 3600 => in_sync | a=1 b=1 c=1 | manual:failed",
        "+on outage, destroy; off outage => in_sync | a=1 b=1 c=1 | manual:failed check:failed",
        "+kill 0, push a=1 b=1 c=1 d=1; destroy => blocked create_interrupted | a=1 b=1 c=1 | interrupted planned manual:failed",
    ]);
}

#[test]
fn failures() {
    check(&[
        "+on outage, edit a=2;; => failed plan_failed | a=2 b=1 c=1 | check:failed",
        "+fail 1, push a=2 b=2 c=1; wait 4 => failed apply_failed | a=2 b=1 c=1 | failed",
        "+fail 1, push a=2 b=2 c=1; wait 5 => in_sync | a=2 b=2 c=1 | failed applied",
        "+fail 1, push a=2 b=2 c=1; reconcile => in_sync | a=2 b=2 c=1 | failed manual:applied",
        "+fail 1, push a=2 b=2 c=1; push a=3 b=3 c=1 => in_sync | a=3 b=3 c=1 | failed applied",
        "+kill 0, push a=1 b=1 c=1 d=1 e=1 => blocked create_interrupted | a=1 b=1 c=1 e=1 | interrupted applied planned",
        "+kill 0, push a=1 b=1 c=1 d=1; resolve => in_sync | a=1 b=1 c=1 d=1 | interrupted planned applied",
        "+cancel-apply 1, push a=2 b=2 c=1 => awaiting_approval cancelled_before | a=2 b=1 c=1 | cancelled awaiting_approval",
        "+poll, push a=2 b=1 c=1; takeover => in_sync | a=2 b=1 c=1 | applied",
    ]);
}

#[test]
fn loops() {
    check(&[
        "+stubborn a, push a=2 b=1 c=1;; => awaiting_approval stuck | a=1 b=1 c=1 | applied drift:applied drift:awaiting_approval",
        "+on undoer, edit a=2 => awaiting_approval stuck | a=9 b=1 c=1 | drift:applied drift:applied drift:awaiting_approval",
        "+stubborn a, push a=2 b=1 c=1; edit b=2 => awaiting_approval stuck | a=1 b=1 c=1 | applied drift:applied drift:awaiting_approval drift:applied",
        "+edit a=2; edit a=2; edit a=2; edit a=2; edit a=2, wait 29 => drifted contested | a=2 b=1 c=1 | drift:applied drift:applied drift:applied drift:applied",
        "+edit a=2; edit a=2; edit a=2; edit a=2; edit a=2, wait 30 => in_sync | a=1 b=1 c=1 | drift:applied drift:applied drift:applied drift:applied drift:applied",
        "+edit a=2; edit a=2; edit a=2; edit a=2; edit a=2, reconcile => in_sync | a=1 b=1 c=1 | drift:applied drift:applied drift:applied drift:applied drift:applied",
        "+edit a=2; edit a=2; edit a=2; edit a=2; edit a=2 b=2 => drifted contested | a=2 b=1 c=1 | drift:applied drift:applied drift:applied drift:applied drift:applied",
    ]);
}

#[test]
fn after_apply_runs_once_for_each_whole_apply_until_it_succeeds() {
    let cases = [
        ("push a=1;;", 1),
        ("push a=1; push a=1", 1),
        ("push a=1; edit a=2", 2),
        ("fail 1, push a=1 b=1", 0),
        ("on hook-fails, push a=1; wait 4", 1),
        ("on hook-fails, push a=1; wait 5", 2),
        ("on hook-fails, push a=1; pause, wait 5", 1),
        ("push a=1; destroy; approve", 1),
    ];
    for (script, runs) in cases {
        assert_eq!(
            World::after(&format!("after_apply, {script}")).observed.hook_runs,
            runs,
            "{script}"
        );
    }
}

#[test]
fn a_preview_is_only_planned_whatever_policy_says() {
    for (commit, expected) in [("a=1", "no_changes"), ("a=2", "planned"), ("broken", "failed")] {
        let mut world = World::after("apply auto, push a=1");
        world.happen(&format!("push {commit}"));
        let mut executor = Simulated::new(&mut world, false);
        executor.wakeup.pull_request = Some(7);
        let Some(Ok((Ending::Previewed(end), _))) = drive(&mut executor).now_or_never() else {
            panic!("{commit} was not previewed");
        };
        assert_eq!(end.phase.status().to_string(), expected);
    }
}
