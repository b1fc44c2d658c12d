//! What an apply tells while it runs, and when it is over.

use std::time::Duration;

use crate::lang::Diagnostics;
use crate::module::addr::{InstanceAddr, ObjectAddr};
use crate::state::Operation;

/// Called from inside the apply, so it must not block.
pub type Observer<'a> = &'a (dyn Fn(Event<'_>) + Send + Sync);

pub enum Event<'a> {
    Started {
        object: &'a ObjectAddr,
        operation: Operation,
    },
    /// A line from a provisioner, or about one. Nothing is passed on if its settings hold a secret.
    Provisioner {
        object: &'a ObjectAddr,
        line: &'a str,
    },
    Finished(&'a OperationResult),
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct OperationResult {
    pub object: ObjectAddr,
    pub operation: Operation,
    pub status: Status,
    pub elapsed: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Done,
    Failed,
    /// Never started: something before it failed, or the apply was stopped.
    Skipped,
}

pub struct ApplyReport {
    /// One for each planned operation.
    pub outcomes: Vec<OperationResult>,
    /// In an unattended apply, the creates whose error does not say whether they were refused.
    pub unclear_creates: Vec<InstanceAddr>,
    /// There is an error exactly when the plan was not applied whole.
    pub diagnostics: Diagnostics,
}
