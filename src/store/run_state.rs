//! The state machine of a run. `docs/architecture.md` draws it.

use super::{RequestKind, RunKind, RunStatus};

/// A [`RunStatus`] that tells an approved run from one that nobody has seen yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum RunPhase {
    Planning,
    AwaitingApproval,
    /// It is planned again, and applied if that plan is the approved one.
    Approved,
    Applying,
    /// Its plan is only shown.
    Planned,
    NoChanges,
    Applied,
    Failed,
    Interrupted,
    Cancelled,
    Rejected,
    Superseded,
}

#[derive(Clone, Copy, Debug)]
pub enum RunEvent {
    Approve,
    Reject,
    /// A person takes a rejection back, so that a new run may ask again.
    Reopen,
    Cancel,
    BeginApply,
    /// The stack's holder has planned or applied the run, and leaves it in this phase.
    Conclude(RunPhase),
    /// A newer run or a change to the state takes the place of an open run.
    Retire,
    /// The plan of an approved request has changed, so a new run asks again.
    Renew,
    /// A reconciliation of its stack has ended.
    EndReconciliation,
    /// The lease under which it ran is over.
    EndLease,
}

/// What an event can change.
#[derive(Clone, Copy, Debug, PartialEq, sqlx::FromRow)]
pub struct RunState {
    pub phase: RunPhase,
    /// Whether later reconciliations must take it into account.
    #[sqlx(rename = "standing")]
    pub is_open: bool,
    #[sqlx(rename = "basis")]
    pub kind: RunKind,
}

/// What else a transition depends on.
#[derive(Clone, Copy, Default, sqlx::FromRow)]
pub struct RunContext {
    pub request: Option<RequestKind>,
    pub is_cancel_requested: bool,
    pub stack_has_baseline: bool,
}

/// `None` if the event does not apply to a run in that state.
pub fn transition(from: RunState, event: RunEvent, context: RunContext) -> Option<RunState> {
    let phase = next_phase(from.phase, event, context)?;
    let is_open = match (event, phase) {
        (RunEvent::Reopen, _) if !from.is_open => return None,
        (RunEvent::Retire | RunEvent::Reopen, _) => false,
        (RunEvent::Approve | RunEvent::Reject, _) => from.is_open,
        (_, RunPhase::AwaitingApproval | RunPhase::Planned) => true,
        (_, RunPhase::Failed | RunPhase::Cancelled) => true,
        _ => false,
    };
    let Some(request) = context.request.filter(|_| from.kind == RunKind::Request) else {
        return Some(RunState { phase, is_open, ..from });
    };

    // Checks supersede open runs, so a request is none. But what a cancelled replacement has left
    // undone must wait for approval, as after any cancelled run.
    let is_open = (request, from.phase, phase)
        == (RequestKind::Replace, RunPhase::Applying, RunPhase::Cancelled);
    // It then stands for the inputs that it planned.
    let kind = match (is_open, context.stack_has_baseline) {
        (false, _) => from.kind,
        (true, true) => RunKind::Baseline,
        (true, false) => RunKind::NewInputs,
    };
    Some(RunState { phase, is_open, kind })
}

fn next_phase(from: RunPhase, event: RunEvent, context: RunContext) -> Option<RunPhase> {
    use RunEvent::*;
    use RunPhase::*;
    // A request, like an approved run, waits for the next reconciliation or the next holder.
    let is_request = context.request.is_some();
    let next = match (from, event) {
        (AwaitingApproval, Approve) => Approved,
        (AwaitingApproval, Reject) | (Rejected, Reopen) => Rejected,
        (Planning | Approved, Cancel) => Cancelled,
        // The holder concludes it, once it has saved what was done.
        (Applying, Cancel) => Applying,
        (Planning | Approved, BeginApply) => Applying,
        (Planning | Approved | Applying, Conclude(phase)) => phase,
        (Planning | AwaitingApproval | Approved, Retire) => Superseded,
        (Planned | Failed | Cancelled | Rejected, Retire) => from,
        (Approved, Renew) => Superseded,
        (Planning, EndReconciliation) if !is_request => Superseded,
        (Planning, EndLease) if !is_request => Interrupted,
        (Applying, EndLease) => Interrupted,
        _ => return None,
    };
    // A request to cancel outlives a holder that stops before it has acted on it.
    Some(if next == Interrupted && context.is_cancel_requested { Cancelled } else { next })
}

impl RunPhase {
    /// As it is stored and shown.
    pub fn status(self) -> RunStatus {
        match self {
            Self::Planning | Self::Approved => RunStatus::Planning,
            Self::AwaitingApproval => RunStatus::AwaitingApproval,
            Self::Applying => RunStatus::Applying,
            Self::Planned => RunStatus::Planned,
            Self::NoChanges => RunStatus::NoChanges,
            Self::Applied => RunStatus::Applied,
            Self::Failed => RunStatus::Failed,
            Self::Interrupted => RunStatus::Interrupted,
            Self::Cancelled => RunStatus::Cancelled,
            Self::Rejected => RunStatus::Rejected,
            Self::Superseded => RunStatus::Superseded,
        }
    }
}

#[cfg(test)]
mod tests {
    use RunEvent::*;
    use RunPhase::*;

    use super::*;

    const OPEN: bool = true;
    const CLOSED: bool = false;

    fn state((phase, is_open): (RunPhase, bool)) -> RunState {
        RunState { phase, is_open, kind: RunKind::Baseline }
    }

    type Case = ((RunPhase, bool), RunEvent, Option<(RunPhase, bool)>);

    #[track_caller]
    fn check(context: RunContext, cases: &[Case]) {
        for &(from, event, to) in cases {
            let kind = if context.request.is_some() { RunKind::Request } else { RunKind::Baseline };
            let next = transition(RunState { kind, ..state(from) }, event, context);
            assert_eq!(next.map(|it| (it.phase, it.is_open)), to, "{event:?} in {from:?}");
        }
    }

    #[test]
    fn a_run_of_a_commit_or_a_correction_moves_as_drawn() {
        let cases = [
            ((Planning, CLOSED), Conclude(AwaitingApproval), Some((AwaitingApproval, OPEN))),
            ((Planning, CLOSED), Conclude(Planned), Some((Planned, OPEN))),
            ((Planning, CLOSED), Conclude(NoChanges), Some((NoChanges, CLOSED))),
            ((Planning, CLOSED), BeginApply, Some((Applying, CLOSED))),
            ((Planning, CLOSED), Cancel, Some((Cancelled, OPEN))),
            ((Planning, CLOSED), EndReconciliation, Some((Superseded, CLOSED))),
            ((Planning, CLOSED), EndLease, Some((Interrupted, CLOSED))),
            ((Planning, CLOSED), Approve, None),
            ((AwaitingApproval, OPEN), Approve, Some((Approved, OPEN))),
            ((AwaitingApproval, OPEN), Reject, Some((Rejected, OPEN))),
            ((AwaitingApproval, OPEN), Retire, Some((Superseded, CLOSED))),
            ((AwaitingApproval, OPEN), BeginApply, None),
            ((AwaitingApproval, OPEN), Cancel, None),
            ((AwaitingApproval, OPEN), EndLease, None),
            ((Approved, OPEN), BeginApply, Some((Applying, CLOSED))),
            ((Approved, OPEN), Conclude(Failed), Some((Failed, OPEN))),
            ((Approved, OPEN), Retire, Some((Superseded, CLOSED))),
            ((Approved, OPEN), Reject, None),
            ((Approved, OPEN), EndReconciliation, None),
            ((Approved, OPEN), EndLease, None),
            ((Applying, CLOSED), Conclude(Applied), Some((Applied, CLOSED))),
            ((Applying, CLOSED), Cancel, Some((Applying, CLOSED))),
            ((Applying, CLOSED), EndLease, Some((Interrupted, CLOSED))),
            ((Applying, CLOSED), Retire, None),
            ((Rejected, OPEN), Reopen, Some((Rejected, CLOSED))),
            ((Rejected, CLOSED), Reopen, None),
            ((AwaitingApproval, OPEN), Reopen, None),
            ((Rejected, OPEN), Retire, Some((Rejected, CLOSED))),
        ];
        check(RunContext::default(), &cases);
    }

    #[test]
    fn no_event_changes_the_phase_of_a_run_that_has_ended() {
        let by_people = [Approve, Reject, Reopen, Cancel];
        let by_holder =
            [BeginApply, Conclude(Planning), Retire, Renew, EndReconciliation, EndLease];
        let ends =
            [Planned, NoChanges, Applied, Failed, Interrupted, Cancelled, Rejected, Superseded];
        assert_eq!(ends.map(RunPhase::status), RunStatus::FINAL);
        for phase in ends {
            for event in by_people.into_iter().chain(by_holder) {
                let next = transition(state((phase, OPEN)), event, RunContext::default());
                assert_eq!(next.map_or(phase, |next| next.phase), phase, "{event:?}");
            }
        }
    }

    #[test]
    fn a_cancellation_outlives_the_holder_but_not_an_apply_that_ends_whole() {
        let cases = [
            ((Applying, CLOSED), EndLease, Some((Cancelled, OPEN))),
            ((Applying, CLOSED), Conclude(Interrupted), Some((Cancelled, OPEN))),
            ((Applying, CLOSED), Conclude(Applied), Some((Applied, CLOSED))),
        ];
        check(RunContext { is_cancel_requested: true, ..RunContext::default() }, &cases);
    }

    #[test]
    fn a_request_is_open_only_as_a_replacement_that_was_cancelled_halfway() {
        let of = |kind| RunContext {
            request: Some(kind),
            is_cancel_requested: false,
            stack_has_baseline: true,
        };
        let cases = [
            ((Planning, CLOSED), EndReconciliation, None),
            ((Planning, CLOSED), EndLease, None),
            ((Planning, CLOSED), Cancel, Some((Cancelled, CLOSED))),
            ((Planning, CLOSED), Conclude(AwaitingApproval), Some((AwaitingApproval, CLOSED))),
            ((Approved, CLOSED), Renew, Some((Superseded, CLOSED))),
            ((Cancelled, CLOSED), Renew, None),
            ((Applying, CLOSED), Conclude(Failed), Some((Failed, CLOSED))),
            ((Applying, CLOSED), Conclude(Cancelled), Some((Cancelled, OPEN))),
        ];
        check(of(RequestKind::Replace), &cases);
        let cancelled = ((Applying, CLOSED), Conclude(Cancelled), Some((Cancelled, CLOSED)));
        check(of(RequestKind::Destroy), &[cancelled]);

        let from = RunState { kind: RunKind::Request, ..state((Applying, CLOSED)) };
        for (stack_has_baseline, kind) in [(false, RunKind::NewInputs), (true, RunKind::Baseline)] {
            let context = RunContext { stack_has_baseline, ..of(RequestKind::Replace) };
            assert_eq!(transition(from, Conclude(Cancelled), context).unwrap().kind, kind);
        }
    }
}
