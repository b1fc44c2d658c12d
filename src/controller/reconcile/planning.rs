//! From prepared inputs to a plan.

use std::sync::Arc;

use jiff::Timestamp;
use tracing::Instrument;

use super::prepare::{Preparation, Prepared};
use super::{Abort, Job, Reconciliation};
use crate::controller::inputs::Baseline;
use crate::controller::quick::{CachedPlan, PlanDigests};
use crate::controller::run_environment::RunEnvironment;
use crate::engine::plan::{Action, Goal, PlanOptions, Selection, Volatile};
use crate::engine::{self, Context, Plan};
use crate::lang::{Diagnostic, Diagnostics};
use crate::provider::{Checking, Depth};
use crate::report::Redactor;
use crate::source::git::Commit;
use crate::store::{Basis, Cause, RunPhase};

pub type PlanResult = Result<Box<Planned>, Box<Failure>>;

pub struct Planned {
    pub what: Baseline,
    pub inputs_digest: Vec<u8>,
    pub digest: Vec<u8>,
    pub plan: Plan,
    /// The plan for all that is shown of it.
    pub shown: Plan,
    pub run_environment: RunEnvironment,
}

/// With as much as was known of the inputs.
#[derive(Clone)]
pub struct Failure {
    pub commit: Option<Commit>,
    pub inputs_digest: Option<Vec<u8>>,
    pub errors: Diagnostics,
    /// Set if nothing went wrong: the stack waits for this, and no run is recorded.
    pub wait: Option<Cause>,
}

impl Planned {
    pub fn changes_outputs(&self) -> bool {
        self.plan.outputs.iter().any(|output| output.action != Action::NoOp)
    }
}

impl Failure {
    pub fn new(
        commit: Option<Commit>,
        inputs_digest: Option<Vec<u8>>,
        errors: Diagnostics,
    ) -> Box<Self> {
        Box::new(Self { commit, inputs_digest, errors, wait: None })
    }

    pub fn waiting(commit: &Commit, inputs_digest: Option<Vec<u8>>, cause: &Cause) -> Box<Self> {
        let (commit, errors) = (Some(commit.clone()), Diagnostic::error(cause.to_string()).into());
        Box::new(Self { commit, inputs_digest, errors, wait: Some(cause.clone()) })
    }
}

impl Reconciliation<'_> {
    pub(super) async fn plan(
        &mut self,
        basis: Basis,
        prepared: Preparation,
    ) -> Result<PlanResult, Abort> {
        self.plan_at(basis, prepared, Timestamp::now()).await
    }

    /// Plans, and records the drift that a plan of the baseline shows.
    pub(super) async fn plan_at(
        &mut self,
        basis: Basis,
        prepared: Preparation,
        now: Timestamp,
    ) -> Result<PlanResult, Abort> {
        let (commit, inputs_digest) = match &prepared {
            Ok(prepared) => (Some(&prepared.what.inputs.commit), Some(&prepared.inputs_digest)),
            Err(failure) => (failure.commit.as_ref(), failure.inputs_digest.as_ref()),
        };
        // What cannot be read just now is not known to have changed.
        self.retire(|run| {
            run.basis == basis
                && match inputs_digest {
                    Some(now) => run.inputs_digest.as_ref() != Some(now),
                    None => commit.is_some_and(|commit| run.commit_id.as_ref() != Some(&commit.id)),
                }
        })
        .await?;
        let prepared = match prepared {
            Ok(prepared) => prepared,
            Err(failure) => return Ok(Err(failure)),
        };

        let earlier = || self.open_runs.iter().filter(|run| run.basis == basis);
        // With another `plantimestamp()`, a plan that waits could never come out the same.
        let offer = earlier().find(|run| run.failures == 0 && run.plan_timestamp.is_some());
        let timestamp = offer.and_then(|run| run.plan_timestamp).map_or(now, |time| time.0);
        let mut run = offer.map(|run| run.id);
        if basis == Basis::NewInputs && self.opened.is_none() && earlier().next().is_none() {
            self.job.urgent.cancel();
            let commit = Some(&prepared.what.inputs.commit);
            let trigger = self.trigger_of_new(commit);
            self.opened =
                Some(self.create_run(basis, trigger, commit, Some(&prepared.inputs_digest)).await?);
            run = self.opened;
        }
        let approved = earlier().find(|run| run.phase == RunPhase::Approved).map(|run| run.id);
        let (span, cancellation) =
            (self.span(run), self.job.cancellation(approved.or(self.opened)));
        let options = self.options(basis, &prepared, timestamp);
        let plan_result = tokio::select! {
            plan_result = self.run_planner(prepared, options).instrument(span) => plan_result?,
            _ = cancellation => return Err(Abort::Stopped),
        };
        if let Ok(planned) = &plan_result {
            self.save_fingerprint(planned).await?;
            if basis == Basis::Baseline {
                self.record_drift(planned).await?;
            }
        }
        Ok(plan_result)
    }

    pub(super) fn options(
        &self,
        basis: Basis,
        prepared: &Prepared,
        timestamp: Timestamp,
    ) -> PlanOptions {
        let Job { stack, claim, .. } = self.job;
        // A module whose files have all been removed asks for the end of all that it had.
        let is_emptied =
            claim.has_state && !prepared.run_environment.configuration.root.declared.has_files;
        PlanOptions {
            goal: if is_emptied { Goal::Destroy } else { Goal::Converge },
            timestamp,
            ignored: stack.ignore_drift.clone(),
            volatile: if basis == Basis::Baseline { Volatile::Keep } else { Volatile::Warn },
            retry_creates: stack.retry_creates,
            ..PlanOptions::default()
        }
    }

    pub(super) async fn run_planner(
        &mut self,
        prepared: Prepared,
        options: PlanOptions,
    ) -> Result<PlanResult, Abort> {
        let Prepared { what, inputs_digest, state, run_environment } = prepared;
        let Job { controller, setup, stack, urgent, stop, .. } = self.job;
        let answers = Arc::default();
        let providers =
            Checking::new(Depth::Full, &run_environment.providers, &setup.pool, &answers, urgent);
        let context = Context { providers: &providers, ..run_environment.context(stack, stop) };
        let planning = async {
            let _timer = controller.metrics.check_duration.start_timer();
            engine::plan(&run_environment.configuration, &state, options, &context).await
        };
        // Routine checks have queued for their read limits already.
        let is_cloud = |source| setup.settings.pool.of(source).shared;
        let plan = if urgent.is_cancelled()
            && run_environment.configuration.providers().keys().any(is_cloud)
        {
            controller.work_queue.cloud_plan(planning).await
        } else {
            planning.await
        };
        self.read_limits = providers.read_limits();
        if self.job.stop.is_cancelled() {
            return Err(Abort::Stopped);
        }
        Ok(match plan {
            Ok(plan) => {
                let digests = PlanDigests::of(controller.store.cipher(), &what, &plan);
                let digest = digests.digest.clone();
                self.cached_plan = Some(CachedPlan {
                    what: what.clone(),
                    loaded: Arc::clone(&run_environment.loaded),
                    options: PlanOptions {
                        selection: Selection::Everything,
                        ..plan.options.clone()
                    },
                    digests,
                    state,
                    answers,
                });
                let shown =
                    Redactor { secrets: run_environment.secrets(), patterns: &self.job.stack.mask }
                        .plan(&plan);
                Ok(Box::new(Planned { what, inputs_digest, digest, plan, shown, run_environment }))
            }
            Err(errors) => Err(Failure::new(Some(what.inputs.commit), Some(inputs_digest), errors)),
        })
    }
}
