//! From prepared inputs to a plan.

use std::sync::Arc;

use jiff::Timestamp;

use super::prepare::{Prepared, Workshop};
use super::{Halt, Job, Reconciliation};
use crate::controller::digest;
use crate::controller::inputs::Baseline;
use crate::controller::quick::{Outcome, Sample};
use crate::engine::plan::{Goal, PlanOptions, Selection, Volatile};
use crate::engine::{self, Context, Plan};
use crate::lang::Diagnostics;
use crate::provider::{Checking, Depth};
use crate::report::Concealer;
use crate::source::git::Commit;
use crate::store::Basis;

pub type Look = Result<Box<Planned>, Box<Failure>>;

pub struct Planned {
    pub what: Baseline,
    pub inputs_digest: Vec<u8>,
    pub digest: Vec<u8>,
    pub plan: Plan,
    /// The plan for all that is shown of it.
    pub shown: Plan,
    pub workshop: Workshop,
}

/// With as much as was known of the inputs.
#[derive(Clone)]
pub struct Failure {
    pub commit: Option<Commit>,
    pub inputs_digest: Option<Vec<u8>>,
    pub errors: Diagnostics,
    /// Nothing went wrong: the stack waits for something, and no run is recorded.
    pub blocks: bool,
}

impl Failure {
    pub fn new(
        commit: Option<Commit>,
        inputs_digest: Option<Vec<u8>>,
        errors: Diagnostics,
    ) -> Box<Self> {
        Box::new(Self { commit, inputs_digest, errors, blocks: false })
    }

    pub fn blocking(mut self: Box<Self>) -> Box<Self> {
        self.blocks = true;
        self
    }
}

impl Reconciliation<'_> {
    pub(super) async fn plan(
        &mut self,
        basis: Basis,
        prepared: Prepared,
        timestamp: Timestamp,
    ) -> Result<Look, Halt> {
        let Prepared { what, inputs_digest, state, workshop } = prepared;
        let controller = &self.job.controller;
        let volatile = if basis == Basis::Baseline { Volatile::Keep } else { Volatile::Warn };
        let ignored = self.job.stack.ignore_drift.clone();
        // A module whose files have all been removed asks for the end of all that it had.
        let is_emptied =
            self.job.claim.has_state && !workshop.configuration.root.declared.has_files;
        let goal = if is_emptied { Goal::Destroy } else { Goal::Converge };
        let options = PlanOptions {
            goal,
            timestamp,
            ignored,
            volatile,
            retry_creates: self.job.stack.retry_creates,
            ..PlanOptions::default()
        };
        let Job { setup, stack, hurry, stop, .. } = self.job;
        let answers = Arc::default();
        let providers =
            Checking::new(Depth::Full, &workshop.providers, &setup.pool, &answers, hurry);
        let context = Context { providers: &providers, ..workshop.context(stack, stop) };
        let planning = async {
            let _timer = controller.metrics.check_duration.start_timer();
            engine::plan(&workshop.configuration, &state, options, &context).await
        };
        // Routine checks have queued for their read limits already.
        let is_cloud = |source| setup.settings.pool.of(source).shared;
        let plan =
            if hurry.is_cancelled() && workshop.configuration.providers().keys().any(is_cloud) {
                controller.turns.cloud_plan(planning).await
            } else {
                planning.await
            };
        self.read_limits = providers.read_limits();
        if self.job.stop.is_cancelled() {
            return Err(Halt::Stopped);
        }
        Ok(match plan {
            Ok(plan) => {
                let digest = digest::of_plan(controller.store.cipher(), &what, &plan);
                self.sample = Some(Sample {
                    what: what.clone(),
                    tools: Arc::clone(&workshop.tools),
                    options: PlanOptions {
                        selection: Selection::Everything,
                        ..plan.options.clone()
                    },
                    outcome: Outcome::of(controller.store.cipher(), &plan),
                    state,
                    answers,
                });
                let shown =
                    Concealer { secrets: workshop.secrets(), patterns: &self.job.stack.mask }
                        .plan(&plan);
                Ok(Box::new(Planned { what, inputs_digest, digest, plan, shown, workshop }))
            }
            Err(errors) => Err(Failure::new(Some(what.inputs.commit), Some(inputs_digest), errors)),
        })
    }
}
