//! What the fleet tells the worker of a stack.

use std::sync::Arc;

use tokio::time::Instant;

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

impl StackSpec {
    /// Whether the tip may be older than the `recorded` commit, which another replica may have
    /// fetched at any time before `held_since`. Ancestry cannot tell, because of force pushes.
    pub fn may_predate(&self, recorded: Option<&str>, held_since: Instant) -> bool {
        let (Ok(tip), Some(recorded)) = (&self.tip, recorded) else { return false };
        tip.id != recorded && !self.source.has_fetched_since(held_since, &self.tip)
    }
}

impl PartialEq for StackSpec {
    fn eq(&self, other: &Self) -> bool {
        self.stack == other.stack
            && Arc::ptr_eq(&self.source, &other.source)
            && self.tip == other.tip
    }
}
