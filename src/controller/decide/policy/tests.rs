use ApplyMode::{Auto, Manual, Never, Safe};
use DriftMode::{Approve, Correct, Report};

use super::*;
use crate::settings::WindowKind;
use crate::store::describe;

fn part(destroys: &[&str]) -> Option<Part> {
    Some(Part {
        destroys: destroys.iter().map(|&address| address.into()).collect(),
        ..Part::default()
    })
}

fn because(text: &str) -> Cause {
    Cause::Unknown(text.into())
}

/// With its causes as people read them.
fn shown(decision: Decision) -> String {
    match decision {
        Decision::Apply => "Apply".into(),
        Decision::Ask(causes) => format!("Ask({:?})", describe(&causes)),
        Decision::Show(cause) => format!("Show({:?})", cause.to_string()),
        Decision::Deny(cause) => format!("Deny({:?})", cause.to_string()),
        Decision::Defer(deferral, _) => format!("Defer({:?})", deferral.cause.to_string()),
    }
}

#[test]
fn each_mode_lets_through_only_what_it_promises() {
    let none = Facts { objects: 4, ..Facts::default() };
    let adds = Facts { inputs: part(&[]), ..none.clone() };
    let first = Facts { first: true, objects: 0, ..adds.clone() };
    let half = Facts { inputs: part(&["a.a", "a.b"]), deletes: 2, ..none.clone() };
    let most = Facts { inputs: part(&["a.a", "a.b", "a.c", "a.d"]), deletes: 3, ..none.clone() };
    let drift = Facts { correction: part(&[]), ..none.clone() };
    let harsh = Facts { correction: part(&["a.a"]), ..none.clone() };
    let mixed = Facts { inputs: part(&[]), ..drift.clone() };
    let rejected = Facts { rejected_before: true, ..adds.clone() };
    let held = Facts { held_before: true, ..adds.clone() };
    let held_and_drifted = Facts { held_before: true, ..mixed.clone() };
    let edited = Facts { edited: true, ..adds.clone() };
    let forgets = |forgets, deletes| Facts { forgets, deletes, ..adds.clone() };
    let cases = [
        (&forgets(2, 0), Safe, Correct, false, "Apply"),
        (&forgets(3, 0), Safe, Correct, false, "Ask(\"the plan forgets most of the stack: 3 of 4"),
        (&forgets(2, 1), Auto, Correct, false, "Ask(\"the plan deletes or forgets most"),
        (&edited, Auto, Correct, true, "Ask(\"the state was written from outside"),
        (&held, Safe, Correct, false, "Apply"),
        (&held_and_drifted, Safe, Correct, false, "Ask(\"these inputs were waiting"),
        (&adds, Auto, Report, false, "Apply"),
        (&adds, Safe, Correct, false, "Apply"),
        (&adds, Manual, Correct, true, "Ask(\"`apply` is `manual`"),
        (&adds, Never, Correct, true, "Show("),
        (&first, Auto, Correct, false, "Apply"),
        (&first, Safe, Correct, true, "Apply"),
        (&first, Safe, Correct, false, "Ask(\"the stack has no state yet"),
        (&half, Auto, Correct, false, "Apply"),
        (&half, Safe, Correct, true, "Ask(\"the plan deletes or replaces a.a, a.b\""),
        (&most, Safe, Correct, true, "Ask(\"the plan deletes or replaces a.a, a.b, a.c and 1 more"),
        (&most, Auto, Correct, true, "Ask(\"the plan deletes most of the stack: 3 of 4"),
        (&drift, Manual, Correct, false, "Apply"),
        (&drift, Auto, Approve, false, "Ask(\"the plan undoes drift"),
        (&drift, Auto, Report, false, "Show(\"drift is left alone"),
        (&drift, Never, Correct, false, "Show(\"the plan is only shown"),
        (&harsh, Auto, Correct, false, "Apply"),
        (&harsh, Safe, Correct, false, "Ask(\"undoing drift deletes or replaces a.a"),
        (&harsh, Manual, Correct, false, "Ask(\"undoing drift deletes or replaces a.a"),
        (&mixed, Safe, Correct, false, "Apply"),
        (&mixed, Manual, Correct, false, "Ask(\"`apply` is `manual`\""),
        (&mixed, Auto, Approve, false, "Ask(\"the plan undoes drift"),
        (&mixed, Auto, Report, false, "Ask(\"the plan also undoes drift"),
        (&mixed, Manual, Approve, false, "Ask(\"`apply` is `manual`; the plan undoes drift"),
        (&rejected, Auto, Correct, true, "Ask(\"an earlier plan of these inputs was rejected"),
    ];
    for (facts, apply, drift, new, expected) in cases {
        let policy = Policy { apply, drift, new, ..Policy::default() };
        let decision = shown(evaluate(facts, &policy, Timestamp::UNIX_EPOCH));
        assert!(decision.starts_with(expected), "{facts:?} under {policy:?} gave {decision}");
    }
}

#[test]
fn guards_hold_under_auto_and_in_their_order() {
    let at = |hour: i64| Timestamp::from_second(hour * 3600).unwrap();
    let hour = jiff::SignedDuration::from_hours(1);
    let noon = Window::new(WindowKind::Deny, "0 12 * * *", hour, jiff::tz::TimeZone::UTC).unwrap();
    let policy =
        Policy { apply: Auto, drift: Correct, new: true, windows: vec![noon], ..Policy::default() };
    let deferral = |reason: &str, until| Some(Deferral { cause: because(reason), until });

    let adds = Facts { inputs: part(&[]), ..Facts::default() };
    let drift = Facts { correction: part(&[]), ..Facts::default() };
    let protected = Facts { protected: vec!["a.a".into()], ..adds.clone() };
    let gone = Facts { protected_gone: vec!["a.a".into()], ..drift.clone() };
    let stuck = Facts { stuck: vec!["a.a (size)".into()], ..adds.clone() };
    let held = Facts { command_result: PolicyCommandResult::Hold("hold".into()), ..adds.clone() };
    let denied =
        Facts { command_result: PolicyCommandResult::Deny("no".into()), ..protected.clone() };
    let paused = Facts { pause: deferral("paused", Some(at(14))), ..drift.clone() };
    let waiting = |facts: &Facts| Facts { producers: Some(because("waits")), ..facts.clone() };
    let unconfirmed =
        |facts: &Facts| Facts { unconfirmed: deferral("gone", None), ..facts.clone() };
    let cases = [
        (adds.clone(), 11, "apply"),
        (adds.clone(), 12, "defer the deny window"),
        (drift.clone(), 12, "defer the deny window"),
        (adds.clone(), 13, "apply"),
        (protected.clone(), 11, "ask the plan deletes or replaces what is protected: a.a"),
        (protected, 12, "defer and ask the deny window"),
        (gone.clone(), 11, "ask what is protected has disappeared"),
        (
            stuck,
            11,
            "ask applying has not removed this difference, so it is not tried again unasked: a.a (size)",
        ),
        (Facts { deletes: 5, objects: 6, ..drift.clone() }, 11, "ask the plan deletes most"),
        (held, 11, "ask hold"),
        (denied, 12, "deny no"),
        (paused.clone(), 12, "defer paused"),
        (paused.clone(), 13, "defer paused"),
        (paused, 14, "apply"),
        (waiting(&adds), 11, "defer waits"),
        (waiting(&drift), 11, "apply"),
        (unconfirmed(&adds), 11, "defer gone"),
        (unconfirmed(&gone), 11, "defer and ask gone"),
        (Facts { doubts: vec![because("doubt")], ..drift.clone() }, 11, "ask doubt"),
        (Facts { has_lost_files: true, ..drift.clone() }, 11, "ask the files that applies left"),
        (Facts { is_restored: true, ..drift.clone() }, 11, "ask the database was restored"),
    ];
    for (facts, hour, expected) in cases {
        let decision = match evaluate(&facts, &policy, at(hour)) {
            Decision::Apply => "apply".into(),
            Decision::Ask(why) => format!("ask {}", describe(&why)),
            Decision::Show(why) => format!("show {why}"),
            Decision::Deny(why) => format!("deny {why}"),
            Decision::Defer(deferral, ask) if ask.is_empty() => format!("defer {}", deferral.cause),
            Decision::Defer(deferral, _) => format!("defer and ask {}", deferral.cause),
        };
        assert!(decision.starts_with(expected), "{facts:?} at {hour} gave {decision}");
    }
}

#[test]
fn a_request_goes_through_policy_and_a_destroy_always_waits() {
    let asking = |asked| Facts { asked: Some(asked), inputs: part(&["a.a"]), ..Facts::default() };
    let replace = |in_sync| asking(Asked::Replace { in_sync });
    let refresh = |gone: &[&str]| {
        let protected_gone = gone.iter().map(|&it| it.into()).collect();
        asking(Asked::Refresh { has_baseline: true, protected_gone })
    };
    let unfounded = asking(Asked::Refresh { has_baseline: false, protected_gone: Vec::new() });
    let destroy = asking(Asked::Destroy { consumers: vec!["app".into()] });
    let pause = Some(Deferral { cause: because("paused"), until: None });
    let waits = |facts| Facts { producers: Some(because("waits")), ..facts };
    let destroyed = Facts { destroyed_by: Some(RunId(7)), inputs: part(&[]), ..Facts::default() };
    let cases = [
        (replace(true), Auto, "Apply"),
        (replace(true), Safe, "Ask(\"the plan deletes or replaces a.a\""),
        (replace(true), Never, "Show("),
        (replace(false), Auto, "Ask(\"the stack is not in sync"),
        (Facts { protected: vec!["a.a".into()], ..replace(true) }, Auto, "Ask(\"the plan deletes"),
        (Facts { pause: pause.clone(), ..replace(true) }, Auto, "Defer("),
        (waits(replace(true)), Auto, "Defer("),
        (waits(refresh(&[])), Safe, "Apply"),
        (refresh(&[]), Manual, "Ask("),
        (unfounded, Auto, "Ask(\"the stack has no baseline"),
        (refresh(&[]), Never, "Show("),
        (refresh(&["a.a"]), Auto, "Ask(\"what is protected has disappeared"),
        (destroy.clone(), Auto, "Ask(\"a destroy always needs approval; other stacks depend on"),
        (destroy.clone(), Never, "Show("),
        (
            Facts { command_result: PolicyCommandResult::Deny("no".into()), ..destroy },
            Auto,
            "Deny(",
        ),
        (Facts { pause, ..destroyed.clone() }, Auto, "Show(\"paused"),
        (destroyed, Auto, "Ask(\"the plan builds again what run 7"),
    ];
    for (facts, apply, expected) in cases {
        let policy = Policy { apply, drift: Correct, new: true, ..Policy::default() };
        let decision = shown(evaluate(&facts, &policy, Timestamp::UNIX_EPOCH));
        assert!(decision.starts_with(expected), "{facts:?} under {policy:?} gave {decision}");
    }
}
