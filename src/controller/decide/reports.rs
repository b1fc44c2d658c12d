//! What the commands of one reconciliation have found.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use jiff::Timestamp;

use super::{BackendStatus, PlanKind, PlanOrder, PolicyCommandResult};
use crate::engine::plan::Correction;
use crate::runner::{ApplyReport, Errors, Inputs, Notes, PinnedInputs, PlanReport};
use crate::store::{Cause, Conclusion, Predecessor, RunId, RunOrigin, RunPhase};

/// The answer to one command.
pub enum Report {
    /// The next snapshot shows all that it did.
    Done,
    /// The addresses that another replica may still be changing.
    RunningCalls(Vec<String>),
    Desired(Box<Desired>),
    Loaded(Box<Result<Loaded, Failure>>),
    Backend(BackendStatus),
    Planned(PlanKind, Box<Result<Planned, Failure>>),
    /// With the digest of the plan.
    PolicyCommand(Vec<u8>, PolicyCommandResult),
    DriftRecorded(PlanKind),
    /// With why it failed, if it did.
    CheckSaved(PlanKind, Option<String>),
    Applied(Box<Applied>),
    /// How to resolve the interrupted creates, if any waits for a person.
    Advice(Option<String>),
    HookRan,
}

#[derive(Default)]
pub struct Reports {
    pub running_calls: Option<Vec<String>>,
    pub desired: Option<Desired>,
    pub loaded: Option<Result<Loaded, Failure>>,
    pub backend: Option<BackendStatus>,
    /// The last of each kind since the last apply, oldest first.
    pub plans: Vec<(PlanKind, Result<Planned, Failure>)>,
    /// Planning may write to the stack's one working folder, and saving a check may move the state.
    /// So only this plan, the last before either happened, may be applied.
    pub current: Option<PlanKind>,
    pub policy_commands: HashMap<Vec<u8>, PolicyCommandResult>,
    pub applies: Vec<Applied>,
    pub advice: Option<Option<String>>,
    pub hook_has_run: bool,
}

/// What the repository and the settings ask for.
pub struct Desired {
    /// With their digest.
    pub inputs: Result<(Inputs, Vec<u8>), Failure>,
    /// They are those of the last reconciliation, even if the commit is another.
    pub is_unchanged: bool,
    /// Why new inputs must wait for a stack that this one depends on.
    pub unsettled_producer: Option<Cause>,
}

/// What a plan is made from, besides the state.
#[derive(Clone, PartialEq)]
pub struct Target {
    pub pinned: PinnedInputs,
    pub inputs_digest: Vec<u8>,
}

pub struct Loaded {
    pub target: Target,
    /// The vanished stack that a first run would create again.
    pub predecessor: Option<Predecessor>,
    /// Whether it declares one that aplomb can read.
    pub has_backend: bool,
}

#[derive(Clone)]
pub struct Planned {
    pub target: Target,
    /// What an approval binds to.
    pub digest: Vec<u8>,
    pub report: PlanReport,
    /// No read of the plan is older.
    pub began_at: Timestamp,
    pub correction: Option<Correction>,
    pub is_drift_recorded: bool,
    /// Set once that was tried, to why it failed if it did.
    pub check_saved: Option<Option<String>>,
}

/// Why there is no plan.
#[derive(Clone)]
pub struct Failure {
    /// As much as was known.
    pub origin: RunOrigin,
    /// The same for two failures of the same inputs in the same places.
    pub digest: Vec<u8>,
    pub errors: Errors,
    /// Set if nothing went wrong: the stack waits for this, and no run is recorded.
    pub wait: Option<Cause>,
}

pub struct Applied {
    pub kind: PlanKind,
    pub run: RunId,
    pub planned: Planned,
    pub report: ApplyReport,
    /// The objects and outputs whose differences were waiting already, and so do not come from it.
    pub left_waiting: BTreeSet<String>,
    pub cancelled_by: Option<String>,
    /// The daemon is stopping, or doubts its lease.
    pub was_stopped: bool,
    /// If it has failed: how many have in a row, and the wait before the next.
    pub retry: (i32, Duration),
}

impl Reports {
    pub fn add(&mut self, report: Report) {
        match report {
            Report::Done => {}
            Report::RunningCalls(addresses) => self.running_calls = Some(addresses),
            Report::Desired(desired) => self.desired = Some(*desired),
            Report::Loaded(loaded) => (self.loaded, self.current) = (Some(*loaded), None),
            Report::Backend(status) => self.backend = Some(status),
            Report::Planned(kind, result) => {
                self.plans.retain(|(other, _)| *other != kind);
                self.plans.push((kind, *result));
                self.current = Some(kind);
            }
            Report::PolicyCommand(digest, result) => {
                drop(self.policy_commands.insert(digest, result))
            }
            Report::DriftRecorded(kind) => self.update(kind, |it| it.is_drift_recorded = true),
            Report::CheckSaved(kind, error) => {
                self.update(kind, |planned| planned.check_saved = Some(error));
                self.current = None;
            }
            Report::Applied(applied) => {
                self.applies.push(*applied);
                (self.plans, self.current, self.advice) = (Vec::new(), None, None);
            }
            Report::Advice(advice) => self.advice = Some(advice),
            Report::HookRan => self.hook_has_run = true,
        }
    }

    pub fn plan(&self, kind: PlanKind) -> Option<&Result<Planned, Failure>> {
        self.plans.iter().find(|(own, _)| *own == kind).map(|(_, result)| result)
    }

    /// For a command, which names only a kind that has a plan.
    pub fn planned(&self, kind: PlanKind) -> &Planned {
        let planned = self.plan(kind).and_then(|result| result.as_ref().ok());
        planned.expect("a command names only a kind that has a plan")
    }

    /// Whether the last two plans were of these kinds.
    pub(super) fn ends_with(&self, kinds: [PlanKind; 2]) -> bool {
        self.plans.last_chunk().is_some_and(|[(first, _), (second, _)]| [*first, *second] == kinds)
    }

    fn update(&mut self, kind: PlanKind, change: impl FnOnce(&mut Planned)) {
        if let Some((_, Ok(planned))) = self.plans.iter_mut().find(|(own, _)| *own == kind) {
            change(planned);
        }
    }
}

impl Target {
    pub fn origin(&self) -> RunOrigin {
        RunOrigin::of(&self.pinned.inputs.commit, &self.inputs_digest)
    }
}

impl Planned {
    pub fn new(order: &PlanOrder, digest: Vec<u8>, report: PlanReport) -> Self {
        let (target, began_at, correction) =
            (order.target.clone(), order.began_at, order.spec.correction.clone());
        Self {
            target,
            digest,
            report,
            began_at,
            correction,
            is_drift_recorded: false,
            check_saved: None,
        }
    }

    /// Whether nothing differs, and nothing was left out.
    pub(super) fn is_settled(&self) -> bool {
        self.report.is_empty && self.report.coverage.is_whole()
    }

    pub(super) fn conclusion(&self, phase: RunPhase, reason: Option<String>) -> Conclusion {
        let notes = Notes { reason, diagnostics: self.report.warnings.clone() };
        Conclusion::new(phase, self.digest.clone(), notes)
    }
}

impl Failure {
    pub fn waiting(origin: RunOrigin, cause: Cause) -> Self {
        Self { origin, digest: Vec::new(), errors: Errors::saying(&cause), wait: Some(cause) }
    }

    pub(super) fn conclusion(&self) -> Conclusion {
        Conclusion::new(RunPhase::Failed, self.digest.clone(), self.errors.notes.clone())
    }
}
