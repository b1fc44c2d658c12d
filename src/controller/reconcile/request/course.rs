//! What to do with a request's plan, given policy's decision and what a person has approved.

use crate::controller::policy::{Decision, Deferral};
use crate::store::Cause;

#[derive(Debug, PartialEq)]
pub enum Course {
    Apply,
    Ask(Vec<Cause>),
    /// It stays `planning`, and is planned again once the obstacle is gone.
    Wait(Deferral),
    /// The request ends with a plan that is only shown.
    Show(Cause),
}

/// `is_approved` means that a person has approved exactly this plan, and `asks_again` that an
/// approval was for another.
pub fn course(decision: Decision, is_approved: bool, asks_again: bool) -> Course {
    let (deferral, ask) = match decision {
        Decision::Show(cause) | Decision::Deny(cause) => return Course::Show(cause),
        Decision::Defer(deferral, ask) => (Some(deferral), ask),
        Decision::Ask(causes) => (None, causes),
        Decision::Apply => (None, Vec::new()),
    };
    if is_approved || (ask.is_empty() && !asks_again) {
        return deferral.map_or(Course::Apply, Course::Wait);
    }
    let first = [deferral.map(|it| it.cause), asks_again.then_some(Cause::PlanChanged(None))];
    Course::Ask(first.into_iter().flatten().chain(ask).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_approval_lifts_only_the_need_for_one_and_only_for_its_own_plan() {
        let later = || Deferral { cause: Cause::NoAllowWindow { until: None }, until: None };
        let (why, no) = (|| vec![Cause::ApplyManual], || Cause::PolicyCommandDenies("no".into()));
        let both = vec![later().cause, Cause::ApplyManual];
        let cases = [
            (Decision::Apply, false, false, Course::Apply),
            (Decision::Apply, false, true, Course::Ask(vec![Cause::PlanChanged(None)])),
            (Decision::Ask(why()), false, false, Course::Ask(why())),
            (Decision::Ask(why()), true, true, Course::Apply),
            (Decision::Defer(later(), Vec::new()), false, false, Course::Wait(later())),
            (Decision::Defer(later(), why()), false, false, Course::Ask(both)),
            (Decision::Defer(later(), why()), true, false, Course::Wait(later())),
            (Decision::Deny(no()), true, false, Course::Show(no())),
            (Decision::Show(Cause::ApplyNever), true, false, Course::Show(Cause::ApplyNever)),
        ];
        for (decision, is_approved, asks_again, expected) in cases {
            assert_eq!(course(decision.clone(), is_approved, asks_again), expected, "{decision:?}");
        }
    }
}
