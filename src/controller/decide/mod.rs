//! What to do next for a stack: a pure function from a [`Snapshot`] of what is stored, the
//! [`Reports`] of this reconciliation and the time, to one [`Command`].
//!
//! [`decide`] keeps no place. Each call goes through the rules from the top, and the first rule that
//! lacks a report, or finds the snapshot behind, stops it with the command that makes up for that.
//! So after its command, a rule must let the next call pass.

mod after_apply;
mod applies;
mod attribution;
mod backend;
mod baseline;
mod command;
mod converge;
mod corrections;
mod evidence;
mod groups;
mod loops;
mod offers;
mod origins;
mod plans;
mod policy;
mod reports;
mod request;
mod result;
mod run_causes;
mod runs;
mod snapshot;
mod step;
#[cfg(test)]
mod tests;
mod verdict;

use std::ops::ControlFlow::{self, Break, Continue};

use jiff::Timestamp;

pub use self::after_apply::{HookFailure, PendingHook};
pub use self::backend::BackendStatus;
pub use self::command::{
    ApplyOrder, Command, Ending, HookChange, Memory, PlanKind, PlanOrder, Record,
};
pub use self::evidence::Evidence;
pub use self::loops::{Followed, MEMORY as CORRECTION_MEMORY, Stuck};
pub use self::offers::Offers;
pub use self::policy::{Policy, PolicyCommandResult};
pub use self::reports::{Applied, Desired, Failure, Loaded, Planned, Report, Reports, Target};
pub use self::result::ReconcileResult;
pub use self::run_causes::version_changes;
pub use self::snapshot::{Adopted, Snapshot, Unfinished, Wakeup};
use crate::runner::Notes;
use crate::store::{Cause, Conclusion, RunPhase, StackStatus};

/// Goes on with a value, or stops with the command that must come first.
type Flow<T> = ControlFlow<Command, T>;

#[derive(Clone, Copy)]
struct Context<'a> {
    snapshot: &'a Snapshot,
    reports: &'a Reports,
    desired: &'a Desired,
    now: Timestamp,
}

impl Context<'_> {
    /// A watched stack applies nothing, so it has no turn to wait for.
    fn unsettled_producer(self) -> Option<Cause> {
        let needs_output = self.desired.inputs.is_err();
        self.desired
            .unsettled_producer
            .clone()
            .filter(|_| needs_output || !self.snapshot.policy.is_watched)
    }
}

pub fn decide(snapshot: &Snapshot, reports: &Reports, now: Timestamp) -> Command {
    let Some(desired) = &reports.desired else { return begin(snapshot, reports) };
    let cx = Context { snapshot, reports, desired, now };
    let flow = match snapshot.wakeup.pull_request {
        Some(number) => preview(cx, number),
        None => reconcile(cx),
    };
    match flow {
        Break(command) => command,
        Continue(ending) => Command::Finish(ending),
    }
}

/// Leads up to reading the inputs.
fn begin(Snapshot { wakeup, stored, .. }: &Snapshot, reports: &Reports) -> Command {
    // Another replica may have recorded a newer commit. Ancestry cannot tell, because of force pushes.
    let both = wakeup.tip.as_ref().zip(stored.commit_id.as_ref());
    let may_be_older =
        both.is_some_and(|(tip, recorded)| tip != recorded) && !wakeup.has_fetched_since_takeover;
    match &reports.running_calls {
        _ if may_be_older || wakeup.must_fetch => Command::Fetch,
        None if stored.has_intents => Command::TakeLateResults,
        Some(addresses) if !addresses.is_empty() => {
            Command::Finish(Ending::Checked(ReconcileResult::calls_running(addresses.clone())))
        }
        _ => Command::ReadInputs,
    }
}

fn reconcile(cx: Context) -> Flow<Ending> {
    if cx.snapshot.wakeup.only_pushed && cx.desired.is_unchanged {
        return Continue(Ending::CommitRecorded);
    }
    if applies::conclude(cx)? {
        return Continue(Ending::Again);
    }
    if let Some(ending) = backend::sync(cx)? {
        return Continue(ending);
    }
    let first = request::serve_first(cx)?;
    let result = with_interrupted_creates(cx, converge::converge(cx)?)?;
    if result.status() == StackStatus::InSync {
        end_holds(cx.snapshot)?;
    }
    let result = after_apply::run_if_due(cx, result)?;
    let request = match first {
        Some(request) => request,
        None => request::serve(cx, Some(result.status()))?,
    };
    let mut result = result.led_by(request);
    // An answer must cover the outputs that a producer is about to change.
    let is_unloaded = plans::load(cx)?.is_err_and(|failure| failure.wait.is_some());
    if is_unloaded || cx.snapshot.wakeup.owes_answer {
        result.awaited_producers = cx.unsettled_producer();
    }
    Continue(Ending::Checked(result))
}

/// A preview is planned and shown, whatever policy says.
fn preview(cx: Context, pull_request: i64) -> Flow<Ending> {
    let conclusion = match plans::plan(cx, PlanKind::Preview)? {
        Ok(planned) if planned.report.is_empty => planned.conclusion(RunPhase::NoChanges, None),
        Ok(planned) => {
            let reason = format!("a preview of pull request {pull_request}");
            planned.conclusion(RunPhase::Planned, Some(reason))
        }
        Err(failure) => failure.conclusion(),
    };
    Continue(Ending::Previewed(conclusion.into()))
}

fn with_interrupted_creates(cx: Context, result: ReconcileResult) -> Flow<ReconcileResult> {
    match &cx.reports.advice {
        None if cx.snapshot.stored.has_intents => Break(Command::ListInterruptedCreates),
        Some(Some(advice)) => {
            Continue(result.with_uncertain(&Cause::CreateInterrupted(advice.clone())))
        }
        _ => Continue(result),
    }
}

/// The stack is in sync, so no adoption, inherited setting or restored database has changed anything.
fn end_holds(
    Snapshot { stored, policy, adopted, unfinished, evidence, offers, .. }: &Snapshot,
) -> Flow<()> {
    let accepts_settings = stored.inherits_changed && stored.inherits == policy.inherits;
    if accepts_settings
        || !adopted.0.is_empty()
        || stored.restored_at.is_some()
        || unfinished.is_some()
    {
        return Break(Command::EndHolds);
    }
    remember(evidence, evidence.without_new_inputs(), Memory::Evidence)?;
    remember(offers, offers.ended(), Memory::Offers)
}

fn remember<M: PartialEq>(old: &M, new: M, memory: fn(M) -> Memory) -> Flow<()> {
    if *old == new { Continue(()) } else { Break(Command::Remember(Box::new(memory(new)))) }
}

/// For a run without a plan.
pub fn conclusion(phase: RunPhase, reason: String) -> Conclusion {
    Conclusion::new(phase, Vec::new(), Notes { reason: Some(reason), diagnostics: Vec::new() })
}
