//! What to do with a request's plan, given policy's decision and what a person has approved.

use crate::controller::policy::{Decision, Deferral};

pub const CHANGED: &str = "the plan changed after an approval";

#[derive(Debug, PartialEq)]
pub enum Course {
    Apply,
    Ask(String),
    /// It stays `planning`, and is planned again once the obstacle is gone.
    Wait(Deferral),
    /// The request ends with a plan that is only shown.
    Show(String),
}

/// `is_approved` means that a person has approved exactly this plan, and `asks_again` that an
/// approval was for another.
pub fn course(decision: Decision, is_approved: bool, asks_again: bool) -> Course {
    let (deferral, ask) = match decision {
        Decision::Show(reason) | Decision::Deny(reason) => return Course::Show(reason),
        Decision::Defer(deferral, ask) => (Some(deferral), ask),
        Decision::Ask(reason) => (None, Some(reason)),
        Decision::Apply => (None, None),
    };
    if is_approved || (ask.is_none() && !asks_again) {
        return deferral.map_or(Course::Apply, Course::Wait);
    }
    let reasons = [deferral.map(|it| it.reason), asks_again.then(|| CHANGED.into()), ask];
    Course::Ask(Vec::from_iter(reasons.into_iter().flatten()).join("; "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_approval_lifts_only_the_need_for_one_and_only_for_its_own_plan() {
        let later = || Deferral { reason: "later".into(), until: None };
        let (ask, asks) = (|| Decision::Ask("why".into()), |why: &str| Course::Ask(why.into()));
        let cases = [
            (Decision::Apply, false, false, Course::Apply),
            (Decision::Apply, false, true, asks(CHANGED)),
            (ask(), false, false, asks("why")),
            (ask(), true, true, Course::Apply),
            (Decision::Defer(later(), None), false, false, Course::Wait(later())),
            (Decision::Defer(later(), Some("why".into())), false, false, asks("later; why")),
            (Decision::Defer(later(), Some("why".into())), true, false, Course::Wait(later())),
            (Decision::Deny("no".into()), true, false, Course::Show("no".into())),
            (Decision::Show("never".into()), true, false, Course::Show("never".into())),
        ];
        for (decision, is_approved, asks_again, expected) in cases {
            assert_eq!(course(decision.clone(), is_approved, asks_again), expected, "{decision:?}");
        }
    }
}
