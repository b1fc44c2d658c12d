//! What the fleet and the worker of a stack tell each other.

use std::sync::Arc;

use parking_lot::Mutex;

use super::repository::{Source, Tip};
use super::setup::Setup;
use crate::runner::InputPaths;
use crate::settings::Stack;
use crate::store::Lease;

/// The settings and the commit that a stack's worker is to reconcile it with.
#[derive(Clone)]
pub struct StackSpec {
    /// Rises when the worker must act. A new `setup`, or a commit that the fleet has recorded for
    /// it, leaves it as it is.
    pub version: u64,
    pub setup: Arc<Setup>,
    pub stack: Arc<Stack>,
    pub source: Arc<Source>,
    pub tip: Tip,
}

/// What a stack's last reconciliation read of Git. A commit that leaves that alone needs no worker.
pub struct Settled {
    /// Of the spec that it had.
    pub version: u64,
    pub lease: Lease,
    pub input_paths: InputPaths,
}

/// Empty while the stack is reconciled, after a failure, and while another replica holds it.
pub type SettledSlot = Arc<Mutex<Option<Settled>>>;

impl StackSpec {
    pub fn has_same_settings(&self, other: &Self) -> bool {
        self.stack == other.stack && Arc::ptr_eq(&self.source, &other.source)
    }
}
