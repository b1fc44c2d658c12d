//! What a decision can ask for.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::{Evidence, Followed, HookFailure, Offers, ReconcileResult, Stuck, Target, Unfinished};
use crate::module::addr::ObjectAddr;
use crate::runner::PlanSpec;
use crate::store::{Conclusion, RunId, RunKind, RunWrite, Time};

/// A [`PlanKind`] stands for the last plan of that kind.
pub enum Command {
    /// Fetch the repository, and start again with what that gives.
    Fetch,
    /// Store what the calls of a replica that has lost the stack have given since.
    TakeLateResults,
    /// Read what the repository and the settings ask for, and record the commit.
    ReadInputs,
    /// Check the desired inputs out, and choose the versions of their providers and modules.
    Load,
    /// Copy a watched backend's state here, or this state to a backend that is written back.
    SyncBackend,
    Plan(Box<PlanOrder>),
    /// Ask `policy_command`.
    RunPolicyCheck(PlanKind),
    /// Close open runs.
    Retire(Vec<RunId>),
    /// Record the plan's drift, and resolve that of the addresses in `gone`.
    RecordDrift {
        kind: PlanKind,
        gone: Vec<String>,
    },
    Remember(Box<Memory>),
    Record(Box<Record>),
    /// Store what the plan has read beside the state, and in it for the objects that were just `written`.
    SaveCheck {
        kind: PlanKind,
        written: BTreeSet<ObjectAddr>,
    },
    Apply(Box<ApplyOrder>),
    ListInterruptedCreates,
    /// End the holds that last until the stack is in sync.
    EndHolds,
    RunHook,
    ForgetHook,
    Finish(Ending),
}

/// A reconciliation has at most one plan of each kind at a time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PlanKind {
    NewInputs,
    /// The whole plan of what was applied.
    Baseline,
    /// It undoes the drift that policy lets be corrected unasked.
    Correction,
    /// It undoes the drift that needs approval, or is only shown.
    HeldCorrection,
    Request,
    Preview,
}

impl PlanKind {
    pub fn is_correction(self) -> bool {
        matches!(self, Self::Correction | Self::HeldCorrection)
    }
}

/// The new value of one of the stack's memos.
pub enum Memory {
    Stuck(Stuck),
    Evidence(Evidence),
    Offers(Offers),
    Followed(Followed),
    Unfinished(Unfinished),
}

pub enum Ending {
    Checked(ReconcileResult),
    /// A commit has left the stack's inputs alone, so nothing was planned.
    CommitRecorded,
    /// Another program has the backend's lock, so the check is made after this wait.
    Skipped(Duration),
    /// An apply was a request's, was cut short or was one of many in a row. The stack is due again at once.
    Again,
    Previewed(Box<Conclusion>),
}

#[derive(Clone)]
pub struct PlanOrder {
    pub kind: PlanKind,
    pub began_at: Timestamp,
    /// It is part of the digest, so that no approval from before a restore holds.
    pub restored_at: Option<Time>,
    pub target: Target,
    pub spec: PlanSpec,
    /// The run that the log names.
    pub run: Option<RunId>,
    /// The run whose cancellation stops the plan.
    pub cancelled_with: Option<RunId>,
}

/// One transaction on the stack's history.
pub struct Record {
    pub write: RunWrite,
    /// The plan that the run gets.
    pub saves_plan: Option<PlanKind>,
    /// Saved just before.
    pub memories: Vec<Memory>,
    /// Whether the stacks that depend on this one are due afterwards.
    pub wakes_consumers: bool,
}

pub struct ApplyOrder {
    pub kind: PlanKind,
    /// If the store refuses it, because of a pause or a cancellation, nothing is applied.
    pub begin: Record,
    /// How many applies of these inputs have failed in a row.
    pub failures: i32,
    /// Made before anything is changed, since after a crash the next plan may well be empty.
    pub hook: HookChange,
    /// See [`Applied::left_waiting`](super::Applied::left_waiting).
    pub left_waiting: BTreeSet<String>,
}

/// What becomes of the pending `after_apply`.
pub enum HookChange {
    Keep,
    Cancel,
    /// For this run, and with this earlier failure.
    Schedule(Option<HookFailure>),
}

impl PlanKind {
    pub fn run_kind(self) -> RunKind {
        match self {
            Self::NewInputs => RunKind::NewInputs,
            Self::Baseline => RunKind::Baseline,
            Self::Correction | Self::HeldCorrection => RunKind::Correction,
            Self::Request => RunKind::Request,
            Self::Preview => RunKind::Preview,
        }
    }
}

impl Record {
    pub fn new(write: RunWrite) -> Self {
        Self { write, saves_plan: None, memories: Vec::new(), wakes_consumers: false }
    }
}

impl From<Record> for Command {
    fn from(record: Record) -> Self {
        Self::Record(Box::new(record))
    }
}
