//! What a decision can ask for.

use super::{HookFailure, ReconcileResult, Stuck, Target};
use crate::runner::PlanSpec;
use crate::store::{Conclusion, RunId, RunKind, RunWrite};

/// A [`RunKind`] stands for the last plan of that kind.
pub enum Command {
    /// Fetch the repository, and start again with what that gives.
    Fetch,
    /// Store what the calls of a replica that has lost the stack have given since.
    TakeLateResults,
    /// Read what the repository and the settings ask for, and record the commit.
    ReadInputs,
    /// Check the desired inputs out, and choose the versions of their providers and modules.
    Load,
    Plan(Box<PlanOrder>),
    /// Ask `policy_command`.
    RunPolicyCheck(RunKind),
    /// Close open runs.
    Retire(Vec<RunId>),
    /// Record the plan's drift, and resolve that of the addresses in `gone`.
    RecordDrift {
        kind: RunKind,
        gone: Vec<String>,
    },
    SaveStuck(Stuck),
    Record(Box<Record>),
    /// Store what an empty plan has read, without a run.
    SaveRefresh(RunKind),
    Apply(Box<ApplyOrder>),
    ListInterruptedCreates,
    /// End the holds that last until the stack is in sync.
    EndHolds,
    RunHook,
    ForgetHook,
    Finish(Ending),
}

pub enum Ending {
    Checked(ReconcileResult),
    /// A commit has left the stack's inputs alone, so nothing was planned.
    CommitRecorded,
    /// An apply was a request's, or was cut short. The stack is due again at once.
    Again,
    Previewed(Box<Conclusion>),
}

pub struct PlanOrder {
    pub kind: RunKind,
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
    /// Whether the run gets the last plan of its kind.
    pub saves_plan: bool,
    /// Whether the stacks that depend on this one are due afterwards.
    pub wakes_consumers: bool,
}

pub struct ApplyOrder {
    /// If the store refuses it, because of a pause or a cancellation, nothing is applied.
    pub begin: Record,
    /// How many applies of these inputs have failed in a row.
    pub failures: i32,
    /// Made before anything is changed, since after a crash the next plan may well be empty.
    pub hook: HookChange,
}

/// What becomes of the pending `after_apply`.
pub enum HookChange {
    Keep,
    Cancel,
    /// For this run, and with this earlier failure.
    Schedule(Option<HookFailure>),
}

impl Record {
    pub fn new(write: RunWrite) -> Self {
        Self { write, saves_plan: false, wakes_consumers: false }
    }
}

impl From<Record> for Command {
    fn from(record: Record) -> Self {
        Self::Record(Box::new(record))
    }
}
