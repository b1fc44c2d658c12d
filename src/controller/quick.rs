//! The quick check: make the last full run's plan again, and say whether it comes out the same.

use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::inputs::{Baseline, Inputs};
use super::reconcile::{Job, ReconcileResult};
use super::run_environment::{LoadedStack, RunEnvironmentBuilder};
use super::setup::Setup;
use super::spec::StackSpec;
use super::versions::Versions;
use super::{Controller, digest, producers};
use crate::engine::plan::PlanOptions;
use crate::engine::{self, Context, Plan};
use crate::provider::pool::Loans;
use crate::provider::{Answers, Checking, Depth};
use crate::source::git::Commit;
use crate::source::modules::{self, SHORT_LIFETIME};
use crate::state::State;
use crate::store::{Cipher, Lease, StoreError};

/// Attributes that no plan would change, such as counters, may move all the time. This limits the
/// full runs that they cause within one `full_check_interval`.
const MOVES_PER_FULL_CHECK: u32 = 10;

/// A plan, with all that it takes to make it again.
pub struct CachedPlan {
    pub what: Baseline,
    pub loaded: Arc<LoadedStack>,
    pub state: State,
    pub options: PlanOptions,
    pub answers: Arc<Answers>,
    pub digests: PlanDigests,
}

/// What two plans must share to count as the same.
#[derive(Clone, PartialEq)]
pub struct PlanDigests {
    pub digest: Vec<u8>,
    /// What the refresh learnt that the state does not have.
    unsaved: Option<Vec<u8>>,
    is_empty: bool,
}

/// The last full run of a stack, for as long as nothing is known to have changed since.
pub struct PlanCache {
    cached_plan: CachedPlan,
    result: ReconcileResult,
    lease: Lease,
    setup: Weak<Setup>,
    /// The inputs as they were read, which a plan of the baseline may not have.
    asked: Option<Inputs>,
    /// Set if the cached plan is of what the branch has now.
    following: Option<Following>,
    /// When something that the result waits for is over.
    recheck_at: Option<Instant>,
    full_check_by: Instant,
    saw_surplus: bool,
    /// Whether a quick check has agreed with it.
    is_confirmed: bool,
    loans: Loans,
}

struct Following {
    versions: Versions,
    checked_out: String,
    loaded_at: Instant,
}

/// All that a quick check can say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuickCheckResult {
    Same,
    Miss(CacheMiss),
    /// An API has asked for fewer calls, and a full run would make more.
    Throttled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheMiss {
    Inputs,
    Error,
    Plan,
    /// Only values that no plan minds.
    Moves,
    /// Someone has acted on the stack.
    Database,
}

/// One quick check.
pub struct QuickCheck {
    pub controller: Arc<Controller>,
    pub spec: StackSpec,
    pub last_moves: Option<Instant>,
    pub urgent: CancellationToken,
    pub stop: CancellationToken,
}

impl PlanDigests {
    pub fn of(cipher: &Cipher, what: &Baseline, plan: &Plan) -> Self {
        let unsaved =
            (!plan.refreshed.is_empty()).then(|| digest::of_edits(cipher, &plan.refreshed));
        Self { digest: digest::of_plan(cipher, what, plan), unsaved, is_empty: plan.is_empty() }
    }
}

impl CachedPlan {
    /// Follows a write to the state since the plan. `None` unless that only saved the refresh.
    pub async fn caught_up(mut self, lease: &Lease) -> Result<Option<Self>, StoreError> {
        if lease.serial().await? != self.state.serial {
            if !self.digests.is_empty || !self.state.intents.is_empty() {
                return Ok(None);
            }
            (self.state, self.digests.unsaved) = (lease.state().await?, None);
        }
        Ok(Some(self))
    }
}

impl PlanCache {
    /// `versions` is set if the cached plan is of the desired inputs.
    pub fn new(
        job: &Job,
        cached_plan: CachedPlan,
        result: &ReconcileResult,
        asked: Option<Inputs>,
        versions: Option<Versions>,
    ) -> Self {
        let now = Instant::now();
        // Stacks that started together do not all need fresh processes together.
        let full_check = job.stack.full_check_interval().mul_f64(1.0 - fastrand::f64() / 4.0);
        let checked_out = cached_plan.what.inputs.commit.id.clone();
        Self {
            following: versions.map(|versions| Following { versions, checked_out, loaded_at: now }),
            cached_plan,
            result: result.clone(),
            lease: job.lease.clone(),
            setup: Arc::downgrade(&job.setup),
            asked,
            recheck_at: result.sooner().map(|wait| now + wait),
            full_check_by: now + full_check,
            saw_surplus: job.controller.leases.has_surplus(),
            is_confirmed: false,
            loans: Loans::default(),
        }
    }

    /// After a commit that left the stack's inputs alone was recorded under `lease`.
    pub fn under(mut self: Box<Self>, lease: Lease) -> Box<Self> {
        self.lease = lease;
        self
    }

    /// The wait until the result may change by itself.
    pub fn sooner(&self) -> Option<Duration> {
        self.recheck_at.map(|at| at.saturating_duration_since(Instant::now()))
    }

    /// Whether a quick check will do this time.
    pub fn is_valid(&self, controller: &Controller, spec: &StackSpec) -> bool {
        let now = Instant::now();
        self.setup.ptr_eq(&Arc::downgrade(&spec.setup))
            && now + spec.stack.check_interval() < self.full_check_by
            && self.recheck_at.is_none_or(|at| now < at)
            // Only a full run can tell whether the stack may move to another replica.
            && (self.saw_surplus || !controller.leases.has_surplus())
    }
}

impl QuickCheck {
    /// Counts the check if it finds nothing, and writes nothing else. `None` if it was stopped. Blocks at times.
    pub async fn run(
        &self,
        plan_cache: &mut PlanCache,
    ) -> Result<Option<QuickCheckResult>, StoreError> {
        if !self.has_same_inputs(plan_cache).await? {
            return Ok(Some(QuickCheckResult::Miss(CacheMiss::Inputs)));
        }
        let result = self.plan_again(plan_cache).await;
        if result != Some(QuickCheckResult::Same) {
            return Ok(result);
        }
        plan_cache.is_confirmed = true;
        let PlanCache { lease, result, cached_plan, .. } = plan_cache;
        let is_valid = lease.repeat_check(&result.check(), cached_plan.state.serial).await?;
        Ok(Some(if is_valid {
            QuickCheckResult::Same
        } else {
            QuickCheckResult::Miss(CacheMiss::Database)
        }))
    }

    /// Reads secrets and other stacks' outputs afresh.
    async fn has_same_inputs(&self, plan_cache: &mut PlanCache) -> Result<bool, StoreError> {
        let StackSpec { setup, stack, tip, .. } = &self.spec;
        let (Some(asked), Ok(tip)) = (&plan_cache.asked, tip) else { return Ok(false) };
        let outputs = producers::outputs(&self.controller.store, stack).await?;
        let Ok((inputs, environment)) = Inputs::of(&setup.settings, stack, &asked.commit, &outputs)
        else {
            return Ok(false);
        };
        let CachedPlan { what, loaded, .. } = &plan_cache.cached_plan;
        // A cached plan of the baseline has the `env` of that time.
        let environment = if what.inputs.plain_env == inputs.plain_env {
            Ok(environment)
        } else {
            setup.settings.environment_of(&stack.with_plain_env(&what.inputs.plain_env))
        };
        Ok(inputs == *asked
            && environment.is_ok_and(|now| now == *loaded.providers.environment())
            && plan_cache.following.as_mut().is_none_or(|it| self.loads_the_same(it, what, tip)))
    }

    /// A module's ref may have moved. And a commit that touches nothing which the configuration
    /// reads must still be checked out, since a provider may read it.
    fn loads_the_same(&self, following: &mut Following, what: &Baseline, tip: &Commit) -> bool {
        let is_stale =
            modules::may_move(&what.modules) && following.loaded_at.elapsed() >= SHORT_LIFETIME;
        if !is_stale && following.checked_out == tip.id {
            return true;
        }
        (following.checked_out, following.loaded_at) = (tip.id.clone(), Instant::now());
        let StackSpec { setup, stack, .. } = &self.spec;
        let mut inputs = what.inputs.clone();
        inputs.commit = tip.clone();
        let builder = RunEnvironmentBuilder {
            controller: &self.controller,
            setup,
            stack,
            inputs: &inputs,
            baseline: None,
            versions: &following.versions,
            readable: &stack.readable_paths,
            user_home: None,
            stop: &self.stop,
        };
        let loaded = builder.load(setup.settings.home_of(&stack.name), false);
        loaded.is_ok_and(|(_, _, pins)| pins == what.modules)
    }

    async fn plan_again(&self, plan_cache: &mut PlanCache) -> Option<QuickCheckResult> {
        let StackSpec { setup, stack, .. } = &self.spec;
        let CachedPlan { what, loaded, state, options, answers, digests } = &plan_cache.cached_plan;
        let providers =
            Checking::new(Depth::Quick, &loaded.providers, &setup.pool, answers, &self.urgent);
        let context = Context { providers: &providers, ..loaded.context(stack, &self.stop) };
        // As in a full run, a plan that waits keeps its `plantimestamp()`.
        let timestamp = if digests.is_empty { Timestamp::now() } else { options.timestamp };
        let options = PlanOptions { timestamp, ..options.clone() };
        let timer = self.controller.metrics.check_duration.start_timer();
        let plan = engine::plan(&loaded.configuration, state, options, &context).await;
        timer.observe_duration();
        if self.stop.is_cancelled() {
            providers.finish(true, &mut Loans::default());
            return None;
        }

        let moves_are_due = self.last_moves.is_none_or(|last| {
            last.elapsed() >= stack.full_check_interval() / MOVES_PER_FULL_CHECK
        });
        let result = match plan
            .map(|plan| PlanDigests::of(self.controller.store.cipher(), what, &plan))
        {
            Err(_) if providers.was_throttled() => QuickCheckResult::Throttled,
            Err(_) => QuickCheckResult::Miss(CacheMiss::Error),
            Ok(now) if now.digest != digests.digest => QuickCheckResult::Miss(CacheMiss::Plan),
            Ok(now) if now != *digests && moves_are_due => QuickCheckResult::Miss(CacheMiss::Moves),
            Ok(_) => QuickCheckResult::Same,
        };
        if result == QuickCheckResult::Same {
            answers.forget_unused();
        }
        // A process that contradicts the fresh ones just before it may be answering from a cache.
        let is_trusted = match result {
            QuickCheckResult::Miss(CacheMiss::Error) => false,
            QuickCheckResult::Miss(CacheMiss::Plan) => plan_cache.is_confirmed,
            _ => true,
        };
        providers.finish(is_trusted, &mut plan_cache.loans);
        Some(result)
    }
}

impl QuickCheckResult {
    pub const LABELS: [&str; 3] = ["same", "closer", "throttled"];

    pub fn label(self) -> &'static str {
        let [same, closer, throttled] = Self::LABELS;
        match self {
            Self::Same => same,
            Self::Miss(_) => closer,
            Self::Throttled => throttled,
        }
    }
}
