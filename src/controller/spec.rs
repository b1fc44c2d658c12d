//! What the fleet tells the worker of a stack.

use std::sync::Arc;

use super::repository::{Source, Tip};
use super::setup::Setup;
use crate::settings::Stack;

/// The settings and the commit that a stack's worker is to reconcile it with.
#[derive(Clone)]
pub struct StackSpec {
    /// A new one alone does not make the stack due.
    pub setup: Arc<Setup>,
    pub stack: Arc<Stack>,
    pub source: Arc<Source>,
    pub tip: Tip,
}

impl PartialEq for StackSpec {
    fn eq(&self, other: &Self) -> bool {
        self.stack == other.stack
            && Arc::ptr_eq(&self.source, &other.source)
            && self.tip == other.tip
    }
}
