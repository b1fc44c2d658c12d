//! The quick check: make the last full run's plan again, and say whether it comes out the same.

use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::inputs::{Baseline, Inputs};
use super::orders::Orders;
use super::reconcile::{Finding, Job};
use super::setup::Setup;
use super::versions::Versions;
use super::workshop::{Recipe, Tools};
use super::{Controller, digest, producers};
use crate::engine::plan::PlanOptions;
use crate::engine::{self, Context, Plan};
use crate::provider::pool::Loans;
use crate::provider::{Answers, Checking, Depth};
use crate::source::git::Commit;
use crate::source::modules::{self, SHORT_LIFETIME};
use crate::state::State;
use crate::store::{Cipher, Lease, StoreError};

/// Values that no plan minds may move all the time. They cause at most so many full runs for each periodic one.
const MOVES_PER_FULL_CHECK: u32 = 10;

/// A plan, with all that it takes to make it again.
pub struct Sample {
    pub what: Baseline,
    pub tools: Arc<Tools>,
    pub state: State,
    pub options: PlanOptions,
    pub answers: Arc<Answers>,
    pub outcome: Outcome,
}

/// What two plans must share to count as the same.
#[derive(Clone, PartialEq)]
pub struct Outcome {
    pub digest: Vec<u8>,
    /// What the refresh learnt that the state does not have.
    unsaved: Option<Vec<u8>>,
    is_empty: bool,
}

/// The last full run of a stack, for as long as nothing is known to have changed since.
pub struct Precedent {
    sample: Sample,
    finding: Finding,
    lease: Lease,
    setup: Weak<Setup>,
    /// The inputs as they were read, which a plan of the baseline may not have.
    asked: Option<Inputs>,
    /// Set if the sample is of what the branch has now.
    following: Option<Following>,
    /// When something that the finding waits for is over.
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
pub enum Glance {
    Same,
    Closer(Surprise),
    /// An API has asked for fewer calls, and a full run would make more.
    Throttled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Surprise {
    Inputs,
    Error,
    Plan,
    /// Only values that no plan minds.
    Moves,
    /// Someone has acted on the stack.
    Database,
}

/// One quick check.
pub struct Quick {
    pub controller: Arc<Controller>,
    pub orders: Orders,
    pub last_moves: Option<Instant>,
    pub hurry: CancellationToken,
    pub stop: CancellationToken,
}

impl Outcome {
    pub fn of(cipher: &Cipher, what: &Baseline, plan: &Plan) -> Self {
        let unsaved =
            (!plan.refreshed.is_empty()).then(|| digest::of_edits(cipher, &plan.refreshed));
        Self { digest: digest::of_plan(cipher, what, plan), unsaved, is_empty: plan.is_empty() }
    }
}

impl Sample {
    /// Follows a write to the state since the plan. `None` unless that only saved the refresh.
    pub async fn caught_up(mut self, lease: &Lease) -> Result<Option<Self>, StoreError> {
        if lease.serial().await? != self.state.serial {
            if !self.outcome.is_empty || !self.state.intents.is_empty() {
                return Ok(None);
            }
            (self.state, self.outcome.unsaved) = (lease.state().await?, None);
        }
        Ok(Some(self))
    }
}

impl Precedent {
    /// `versions` is set if the sample is of the wanted inputs.
    pub fn new(
        job: &Job,
        sample: Sample,
        finding: &Finding,
        asked: Option<Inputs>,
        versions: Option<Versions>,
    ) -> Self {
        let now = Instant::now();
        // Stacks that started together do not all need fresh processes together.
        let full_check = job.stack.full_check_interval().mul_f64(1.0 - fastrand::f64() / 4.0);
        let checked_out = sample.what.inputs.commit.id.clone();
        Self {
            following: versions.map(|versions| Following { versions, checked_out, loaded_at: now }),
            sample,
            finding: finding.clone(),
            lease: job.lease.clone(),
            setup: Arc::downgrade(&job.setup),
            asked,
            recheck_at: finding.sooner().map(|wait| now + wait),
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

    /// The wait until the finding may change by itself.
    pub fn sooner(&self) -> Option<Duration> {
        self.recheck_at.map(|at| at.saturating_duration_since(Instant::now()))
    }

    /// Whether a quick check will do this time.
    pub fn stands(&self, controller: &Controller, orders: &Orders) -> bool {
        let now = Instant::now();
        self.setup.ptr_eq(&Arc::downgrade(&orders.setup))
            && now + orders.stack.check_interval() < self.full_check_by
            && self.recheck_at.is_none_or(|at| now < at)
            // Only a full run can tell whether the stack may move to another replica.
            && (self.saw_surplus || !controller.leases.has_surplus())
    }
}

impl Quick {
    /// Counts the check if it finds nothing, and writes nothing else. `None` if it was stopped. Blocks at times.
    pub async fn run(&self, precedent: &mut Precedent) -> Result<Option<Glance>, StoreError> {
        if !self.has_same_inputs(precedent).await? {
            return Ok(Some(Glance::Closer(Surprise::Inputs)));
        }
        let glance = self.plan_again(precedent).await;
        if glance != Some(Glance::Same) {
            return Ok(glance);
        }
        precedent.is_confirmed = true;
        let Precedent { lease, finding, sample, .. } = precedent;
        let stands = lease.repeat_check(&finding.check(), sample.state.serial).await?;
        Ok(Some(if stands { Glance::Same } else { Glance::Closer(Surprise::Database) }))
    }

    /// Reads secrets and other stacks' outputs afresh.
    async fn has_same_inputs(&self, precedent: &mut Precedent) -> Result<bool, StoreError> {
        let Orders { setup, stack, tip, .. } = &self.orders;
        let (Some(asked), Ok(tip)) = (&precedent.asked, tip) else { return Ok(false) };
        let outputs = producers::outputs(&self.controller.store, stack).await?;
        let Ok((inputs, environment)) = Inputs::of(&setup.settings, stack, &asked.commit, &outputs)
        else {
            return Ok(false);
        };
        let Sample { what, tools, .. } = &precedent.sample;
        // A sample of the baseline has the `env` of that time.
        let environment = if what.inputs.plain_env == inputs.plain_env {
            Ok(environment)
        } else {
            setup.settings.environment_of(&stack.with_plain_env(&what.inputs.plain_env))
        };
        Ok(inputs == *asked
            && environment.is_ok_and(|now| now == *tools.providers.environment())
            && precedent.following.as_mut().is_none_or(|it| self.loads_the_same(it, what, tip)))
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
        let Orders { setup, stack, .. } = &self.orders;
        let mut inputs = what.inputs.clone();
        inputs.commit = tip.clone();
        let recipe = Recipe {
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
        let loaded = recipe.load(setup.settings.home_of(&stack.name), false);
        loaded.is_ok_and(|(_, _, pins)| pins == what.modules)
    }

    async fn plan_again(&self, precedent: &mut Precedent) -> Option<Glance> {
        let Orders { setup, stack, .. } = &self.orders;
        let Sample { what, tools, state, options, answers, outcome } = &precedent.sample;
        let providers =
            Checking::new(Depth::Quick, &tools.providers, &setup.pool, answers, &self.hurry);
        let context = Context { providers: &providers, ..tools.context(stack, &self.stop) };
        // As in a full run, a plan that waits keeps its `plantimestamp()`.
        let timestamp = if outcome.is_empty { Timestamp::now() } else { options.timestamp };
        let options = PlanOptions { timestamp, ..options.clone() };
        let timer = self.controller.metrics.check_duration.start_timer();
        let plan = engine::plan(&tools.configuration, state, options, &context).await;
        timer.observe_duration();
        if self.stop.is_cancelled() {
            providers.finish(true, &mut Loans::default());
            return None;
        }

        let moves_are_due = self.last_moves.is_none_or(|last| {
            last.elapsed() >= stack.full_check_interval() / MOVES_PER_FULL_CHECK
        });
        let glance = match plan.map(|plan| Outcome::of(self.controller.store.cipher(), what, &plan))
        {
            Err(_) if providers.was_throttled() => Glance::Throttled,
            Err(_) => Glance::Closer(Surprise::Error),
            Ok(now) if now.digest != outcome.digest => Glance::Closer(Surprise::Plan),
            Ok(now) if now != *outcome && moves_are_due => Glance::Closer(Surprise::Moves),
            Ok(_) => Glance::Same,
        };
        if glance == Glance::Same {
            answers.forget_unused();
        }
        // A process that contradicts the fresh ones just before it may be answering from a cache.
        let is_trusted = match glance {
            Glance::Closer(Surprise::Error) => false,
            Glance::Closer(Surprise::Plan) => precedent.is_confirmed,
            _ => true,
        };
        providers.finish(is_trusted, &mut precedent.loans);
        Some(glance)
    }
}

impl Glance {
    pub const LABELS: [&str; 3] = ["same", "closer", "throttled"];

    pub fn label(self) -> &'static str {
        let [same, closer, throttled] = Self::LABELS;
        match self {
            Self::Same => same,
            Self::Closer(_) => closer,
            Self::Throttled => throttled,
        }
    }
}
