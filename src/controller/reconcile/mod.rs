//! One reconciliation: plan the stack, measure its drift, and do what policy allows.
//!
//! A stack has one working folder, and planning may write there. So a plan is applied only if it is
//! the last one that was made.

mod after_apply;
mod apply;
mod arrival;
mod desired;
mod drift;
mod evaluate;
mod execute;
mod planning;
mod prepare;
mod record;
mod recover;
mod request;
mod result;
mod running;
mod stabilize;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use self::planning::{Failure, Planned};
use self::prepare::Preparation;
pub use self::record::{after_panic, notes, plan_record};
use self::recover::Adopted;
use self::result::Recheck;
pub use self::result::ReconcileResult;
use super::Controller;
use super::input_paths::InputFingerprint;
use super::inputs::{Baseline, Inputs};
use super::loops::Stuck;
use super::policy::{self, Deferral, PolicyCommandResult};
use super::quick::{CachedPlan, PlanCache};
use super::repository::Tip;
use super::secrets::secrets_of_stack;
use super::setup::Setup;
use super::step::Step;
use super::timing::WorkResult;
use super::versions::Versions;
use crate::engine::recovery::HeldCreate;
use crate::lang::SecretSet;
use crate::provider::pool::ReadLimit;
use crate::settings::Stack;
use crate::source::modules::Pins;
use crate::store::{Basis, Cause, Claim, Lease, OpenRun, RunId, StackStatus, StoreError};

const CANCEL_POLL: Duration = Duration::from_millis(500);

pub struct Job {
    pub controller: Arc<Controller>,
    pub setup: Arc<Setup>,
    pub stack: Arc<Stack>,
    pub lease: Lease,
    pub claim: Claim,
    pub tip: Tip,
    /// Nothing but a push has made the stack due.
    pub only_pushed: bool,
    /// Cancelled once the work is urgent. Until then it is a routine check, and keeps to the read limits.
    pub urgent: CancellationToken,
    pub stop: CancellationToken,
}

/// How a reconciliation ended.
pub struct Ending {
    pub result: ReconcileResult,
    /// Set if quick checks can take over from here.
    pub plan_cache: Option<Box<PlanCache>>,
    pub read_limits: Vec<Arc<ReadLimit>>,
}

impl From<ReconcileResult> for Ending {
    fn from(result: ReconcileResult) -> Self {
        Self { result, plan_cache: None, read_limits: Vec::new() }
    }
}

/// Why a reconciliation ended without a result.
pub enum Abort {
    Stopped,
    Store(StoreError),
}

impl From<StoreError> for Abort {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

struct Reconciliation<'a> {
    job: &'a Job,
    /// What the repository and the settings ask for.
    desired: Result<Inputs, Box<Failure>>,
    /// Why new inputs must wait for a stack that this one depends on.
    unsettled_producer: Option<Cause>,
    fingerprint: Option<InputFingerprint>,
    stuck: Stuck,
    versions: Versions,
    open_runs: Vec<OpenRun>,
    /// The addresses with open drift.
    drifted: BTreeSet<String>,
    /// Whether `drifted` was brought up to date in this reconciliation.
    drift_is_recorded: bool,
    /// The run that was opened for new inputs before they were planned.
    opened: Option<RunId>,
    /// What `policy_command` has said, by the digest of the plan.
    command_results: HashMap<Vec<u8>, PolicyCommandResult>,
    recheck: Recheck,
    /// The interrupted creates that wait for a person.
    held: Vec<HeldCreate>,
    /// The last plan, while the working folder is as that saw it.
    cached_plan: Option<CachedPlan>,
    /// What the desired inputs' remote modules resolved to.
    desired_modules: Option<Pins>,
    /// Those of the last plan, even if it failed.
    read_limits: Vec<Arc<ReadLimit>>,
}

/// How planning went, with what is to be done about it.
enum Verdict {
    Failed(Box<Failure>),
    /// It cannot be planned yet.
    Blocked(Cause),
    Planned(Box<Planned>, Step),
}

impl Job {
    /// Whether a reload has changed the stack's settings, and so perhaps its guards.
    fn is_outdated(&self) -> bool {
        let (name, glob) = (&self.stack.name, self.stack.glob.as_deref());
        self.controller.setup().settings.table_of(name, glob)
            != self.setup.settings.table_of(name, glob)
    }

    /// The secrets of the stack as it is stored now.
    async fn known_secrets(&self) -> Result<SecretSet, StoreError> {
        let (store, state) = (&self.controller.store, self.lease.state().await?);
        secrets_of_stack(store, &self.setup.settings, Some(&self.stack), &state).await
    }

    /// The stack is in sync, so neither an adoption nor inherited settings have changed anything.
    async fn end_holds_until_in_sync(&self) -> Result<(), StoreError> {
        if self.lease.load::<Adopted>().await?.is_some() {
            self.lease.forget::<Adopted>().await?;
        }
        if self.claim.inherits_changed {
            self.lease.accept_inherited(self.stack.inherits.as_deref()).await?;
        }
        Ok(())
    }

    /// Why nothing at all may be changed just now.
    async fn standstill(&self) -> Result<Option<Deferral>, StoreError> {
        let pause = self.lease.pause().await?.map(Deferral::from);
        Ok(policy::standstill(pause, &self.stack.windows, Timestamp::now()))
    }

    /// Returns once someone has cancelled the run, through whichever replica, and says who.
    async fn cancellation(&self, run: Option<RunId>) -> String {
        let Some(run) = run else { return std::future::pending().await };
        loop {
            tokio::time::sleep(CANCEL_POLL).await;
            if let Ok(Some(by)) = self.lease.cancelled_by(run).await {
                return by;
            }
        }
    }

    /// `None` if there was only a commit to record. Blocks at times, so it needs a thread of its own.
    pub async fn run(&self) -> Result<Option<Ending>, Abort> {
        self.follow_rename().await?;
        let running = self.lease.take_late_results(self.stack.operation_timeout).await?;
        if !running.is_empty() {
            return Ok(Some(ReconcileResult::calls_running(running).into()));
        }
        let (mut fingerprint, mut baseline) =
            (self.lease.load().await?, self.lease.baseline().await?);
        let desired = self.desired(&mut fingerprint, &mut baseline).await?;
        if self.only_pushed && desired.as_before {
            return Ok(None);
        }
        let drift = self.lease.open_drift().await?;
        let is_held = desired.inputs.as_ref().is_err_and(|failure| failure.wait.is_some());
        // An answer must cover the outputs that a producer is about to change.
        let is_asked = self.claim.requested > self.claim.answered;
        let mut reconciliation = Reconciliation {
            job: self,
            recheck: Recheck {
                at: None,
                producers: desired.unsettled_producer.clone().filter(|_| is_held || is_asked),
            },
            desired: desired.inputs,
            unsettled_producer: desired.unsettled_producer,
            stuck: self.lease.load().await?.unwrap_or_default(),
            command_results: HashMap::new(),
            versions: self.versions(baseline.as_ref()).await?,
            fingerprint,
            open_runs: self.lease.open_runs().await?,
            drifted: drift.into_iter().map(|record| record.address).collect(),
            drift_is_recorded: false,
            opened: None,
            held: Vec::new(),
            cached_plan: None,
            desired_modules: None,
            read_limits: Vec::new(),
        };
        let result = reconciliation.run(baseline).await?;
        let read_limits = reconciliation.read_limits.clone();
        let plan_cache = reconciliation.into_plan_cache(&result, desired.asked).await?;
        Ok(Some(Ending { result, plan_cache, read_limits }))
    }
}

impl Reconciliation<'_> {
    async fn into_plan_cache(
        self,
        result: &ReconcileResult,
        asked: Option<Inputs>,
    ) -> Result<Option<Box<PlanCache>>, StoreError> {
        // What has failed may work the next time, and `policy_command` may change its mind.
        let is_transient = matches!(result.turn(), WorkResult::Failed { .. })
            || self
                .command_results
                .values()
                .any(|command_result| matches!(command_result, PolicyCommandResult::Deny(_)));
        let Some(cached_plan) = self.cached_plan.filter(|_| !is_transient) else { return Ok(None) };
        let Some(cached_plan) = cached_plan.caught_up(&self.job.lease).await? else {
            return Ok(None);
        };
        let is_desired = self.desired.is_ok_and(|desired| desired == cached_plan.what.inputs)
            && self.desired_modules.as_ref() == Some(&cached_plan.what.modules);
        let versions = is_desired.then_some(self.versions);
        Ok(Some(Box::new(PlanCache::new(
            self.job,
            cached_plan,
            &result.repeated(),
            asked,
            versions,
        ))))
    }

    async fn run(&mut self, baseline: Option<Baseline>) -> Result<ReconcileResult, Abort> {
        let request = self.job.lease.open_request(self.job.claim.requested).await?;
        let mut waiting = Vec::new();
        if let Some(open) = request.as_ref().filter(|open| request::goes_first(open)) {
            waiting = Box::pin(self.serve(open, None)).await?;
        }
        let result = self.converge(baseline).await?;
        let result = self.with_held(result).await?;
        if result.status() == StackStatus::InSync {
            self.job.end_holds_until_in_sync().await?;
        }
        let mut result = self.after_apply(result).await?;
        if let Some(open) = request.as_ref().filter(|open| !request::goes_first(open)) {
            waiting = Box::pin(self.serve(open, Some(result.status()))).await?;
        }
        result.recheck = self.recheck.clone();
        Ok(result.led_by(waiting))
    }

    async fn converge(&mut self, baseline: Option<Baseline>) -> Result<ReconcileResult, Abort> {
        let desired = self.prepare_desired().await?;
        let basis = match baseline {
            None => Basis::NewInputs,
            Some(baseline) if desired.as_ref().is_ok_and(|desired| desired.what == baseline) => {
                Basis::Baseline
            }
            Some(baseline) => return self.move_on_from(&baseline, desired).await,
        };
        self.retire(|run| run.basis != basis).await?;
        let plan_result = self.plan(basis, desired).await?;
        // Without a baseline the way forward may undo drift too, which must not go unreported.
        if let (Basis::NewInputs, Ok(planned)) = (basis, &plan_result) {
            self.record_drift(planned).await?;
        }
        let verdict = self.evaluate_policy(basis, plan_result).await?;
        self.apply_until_stable(basis, verdict).await
    }

    /// New inputs go first if they may, since they can adopt a change that would count as drift.
    /// While they wait or are broken, the baseline is kept true.
    async fn move_on_from(
        &mut self,
        baseline: &Baseline,
        desired: Preparation,
    ) -> Result<ReconcileResult, Abort> {
        let plan_result = self.plan(Basis::NewInputs, desired).await?;
        let mut new = self.evaluate_policy(Basis::NewInputs, plan_result).await?;
        if let Verdict::Planned(planned, step) = &new
            && step.converges()
            && planned.plan.drift.is_empty()
            && self.drifted.is_empty()
        {
            return self.apply_until_stable(Basis::NewInputs, new).await;
        }

        let prepared = self.prepare(baseline.inputs.clone(), Some(baseline)).await?;
        let old = self.plan(Basis::Baseline, prepared).await?;
        if let Verdict::Planned(planned, _) = new {
            new = self.evaluate_policy(Basis::NewInputs, Ok(planned)).await?;
        }
        if matches!(&new, Verdict::Planned(_, step) if step.converges()) {
            let new = self.plan_again().await?;
            return self.apply_until_stable(Basis::NewInputs, new).await;
        }

        let old = self.evaluate_policy(Basis::Baseline, old).await?;
        let corrects = matches!(old, Verdict::Planned(_, Step::Apply { .. }));
        let of_baseline = self.apply_until_stable(Basis::Baseline, old).await?;
        if corrects {
            new = self.plan_again().await?;
        }
        let of_new = self.apply_until_stable(Basis::NewInputs, new).await?;
        Ok(if of_new.status() == StackStatus::InSync { of_new } else { of_baseline.beside(of_new) })
    }

    async fn plan_again(&mut self) -> Result<Verdict, Abort> {
        let desired = self.prepare_desired().await?;
        let plan_result = self.plan(Basis::NewInputs, desired).await?;
        self.evaluate_policy(Basis::NewInputs, plan_result).await
    }

    /// Puts the stack and the run side by side on each line of the log.
    fn span(&self, run: Option<RunId>) -> Span {
        let (stack, run) = (&self.job.stack.name, run.map(|run| run.0));
        tracing::error_span!(parent: None, "reconcile", stack, run)
    }

    async fn retire(&mut self, is_over: impl Fn(&OpenRun) -> bool) -> Result<(), StoreError> {
        let over: Vec<_> =
            self.open_runs.extract_if(.., |run| is_over(run)).map(|run| run.id).collect();
        if over.is_empty() { Ok(()) } else { self.job.lease.retire(&over).await }
    }
}
