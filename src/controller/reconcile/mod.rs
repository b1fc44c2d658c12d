//! One reconciliation: plan the stack, measure its drift, and do what policy allows.
//!
//! A stack has one working folder, and planning may write there. So a plan is applied only if it is
//! the last one that was made.

mod act;
mod after_apply;
mod apply;
mod arrival;
mod drift;
mod finding;
mod judge;
mod look;
mod prepare;
mod record;
mod recover;
mod request;
mod running;
mod settle;
mod wanted;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;
use tracing::Span;

pub use self::finding::Finding;
use self::finding::Recheck;
use self::look::{Failure, Planned};
use self::prepare::Preparation;
pub use self::record::{after_panic, notes, plan_record};
use self::recover::Adopted;
use super::Controller;
use super::footprint::Reading;
use super::inputs::{Baseline, Inputs};
use super::loops::Stuck;
use super::pace::Turn;
use super::policy::{self, Deferral, Opinion};
use super::quick::{Precedent, Sample};
use super::repository::Tip;
use super::secrets::secrets_of_stack;
use super::setup::Setup;
use super::step::Step;
use super::versions::Versions;
use crate::engine::recovery::HeldCreate;
use crate::lang::SecretSet;
use crate::provider::pool::ReadLimit;
use crate::settings::Stack;
use crate::source::modules::Pins;
use crate::store::{Basis, Claim, Lease, RunId, StackStatus, Standing, StoreError};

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
    /// Until it is cancelled, this is a routine check, and keeps to the read limits.
    pub hurry: CancellationToken,
    pub stop: CancellationToken,
}

/// How a reconciliation ended.
pub struct Ending {
    pub finding: Finding,
    /// Set if quick checks can take over from here.
    pub precedent: Option<Box<Precedent>>,
    pub read_limits: Vec<Arc<ReadLimit>>,
}

impl From<Finding> for Ending {
    fn from(finding: Finding) -> Self {
        Self { finding, precedent: None, read_limits: Vec::new() }
    }
}

/// Why a reconciliation ended without a finding.
pub enum Halt {
    Stopped,
    Store(StoreError),
}

impl From<StoreError> for Halt {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

struct Reconciliation<'a> {
    job: &'a Job,
    /// What the repository and the settings ask for.
    wanted: Result<Inputs, Box<Failure>>,
    /// Why new inputs must wait for a stack that this one depends on.
    unsettled_producer: Option<String>,
    reading: Option<Reading>,
    stuck: Stuck,
    versions: Versions,
    standing: Vec<Standing>,
    /// The addresses with open drift.
    drifted: BTreeSet<String>,
    /// Whether `drifted` was brought up to date in this reconciliation.
    measured: bool,
    /// The run that was opened for new inputs before they were planned.
    opened: Option<RunId>,
    /// What `policy_command` has said, by the digest of the plan.
    opinions: HashMap<Vec<u8>, Opinion>,
    recheck: Recheck,
    /// The interrupted creates that wait for a person.
    held: Vec<HeldCreate>,
    /// The last plan, while the working folder is as that saw it.
    sample: Option<Sample>,
    /// What the wanted inputs' remote modules resolved to.
    wanted_modules: Option<Pins>,
    /// Those of the last plan, even if it failed.
    read_limits: Vec<Arc<ReadLimit>>,
}

/// A look at the stack, with what is to be done about it.
enum Verdict {
    Failed(Box<Failure>),
    /// It cannot be planned yet, for this reason.
    Blocked(String),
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
        if self.lease.recall::<Adopted>().await?.is_some() {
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
    pub async fn run(&self) -> Result<Option<Ending>, Halt> {
        self.follow_rename().await?;
        let running = self.lease.take_late_results(self.stack.operation_timeout).await?;
        if !running.is_empty() {
            return Ok(Some(Finding::calls_running(&running).into()));
        }
        let (mut reading, mut baseline) =
            (self.lease.recall().await?, self.lease.baseline().await?);
        let wanted = self.wanted(&mut reading, &mut baseline).await?;
        if self.only_pushed && wanted.as_before {
            return Ok(None);
        }
        let drift = self.lease.open_drift().await?;
        let is_held = wanted.inputs.as_ref().is_err_and(|failure| failure.is_wait);
        // An answer must cover the outputs that a producer is about to change.
        let is_asked = self.claim.requested > self.claim.answered;
        let mut reconciliation = Reconciliation {
            job: self,
            recheck: Recheck {
                at: None,
                producers: wanted.unsettled_producer.clone().filter(|_| is_held || is_asked),
            },
            wanted: wanted.inputs,
            unsettled_producer: wanted.unsettled_producer,
            stuck: self.lease.recall().await?.unwrap_or_default(),
            opinions: HashMap::new(),
            versions: self.versions(baseline.as_ref()).await?,
            reading,
            standing: self.lease.standing().await?,
            drifted: drift.into_iter().map(|record| record.address).collect(),
            measured: false,
            opened: None,
            held: Vec::new(),
            sample: None,
            wanted_modules: None,
            read_limits: Vec::new(),
        };
        let finding = reconciliation.run(baseline).await?;
        let read_limits = reconciliation.read_limits.clone();
        let precedent = reconciliation.into_precedent(&finding, wanted.asked).await?;
        Ok(Some(Ending { finding, precedent, read_limits }))
    }
}

impl Reconciliation<'_> {
    async fn into_precedent(
        self,
        finding: &Finding,
        asked: Option<Inputs>,
    ) -> Result<Option<Box<Precedent>>, StoreError> {
        // What has failed may work the next time, and `policy_command` may change its mind.
        let may_pass = matches!(finding.turn(), Turn::Failed { .. })
            || self.opinions.values().any(|opinion| matches!(opinion, Opinion::Deny(_)));
        let Some(sample) = self.sample.filter(|_| !may_pass) else { return Ok(None) };
        let Some(sample) = sample.caught_up(&self.job.lease).await? else { return Ok(None) };
        let is_wanted = self.wanted.is_ok_and(|wanted| wanted == sample.what.inputs)
            && self.wanted_modules.as_ref() == Some(&sample.what.modules);
        let versions = is_wanted.then_some(self.versions);
        Ok(Some(Box::new(Precedent::new(self.job, sample, &finding.repeated(), asked, versions))))
    }

    async fn run(&mut self, baseline: Option<Baseline>) -> Result<Finding, Halt> {
        let request = self.job.lease.open_request(self.job.claim.requested).await?;
        let mut waiting = None;
        if let Some(open) = request.as_ref().filter(|open| request::goes_first(open)) {
            waiting = Box::pin(self.serve(open, None)).await?;
        }
        let finding = self.converge(baseline).await?;
        let finding = self.with_held(finding).await?;
        if finding.status == StackStatus::InSync {
            self.job.end_holds_until_in_sync().await?;
        }
        let mut finding = self.after_apply(finding).await?;
        if let Some(open) = request.as_ref().filter(|open| !request::goes_first(open)) {
            waiting = Box::pin(self.serve(open, Some(finding.status))).await?;
        }
        finding.recheck = self.recheck.clone();
        Ok(match waiting {
            Some(waiting) => waiting.add_to(finding),
            None => finding,
        })
    }

    async fn converge(&mut self, baseline: Option<Baseline>) -> Result<Finding, Halt> {
        let wanted = self.prepare_wanted().await?;
        let basis = match baseline {
            None => Basis::NewInputs,
            Some(baseline) if wanted.as_ref().is_ok_and(|wanted| wanted.what == baseline) => {
                Basis::Baseline
            }
            Some(baseline) => return self.move_on_from(&baseline, wanted).await,
        };
        self.retire(|run| run.basis != basis).await?;
        let look = self.look(basis, wanted).await?;
        // Without a baseline the way forward may undo drift too, which must not go unreported.
        if let (Basis::NewInputs, Ok(planned)) = (basis, &look) {
            self.measure(planned).await?;
        }
        let verdict = self.judge(basis, look).await?;
        self.settle(basis, verdict).await
    }

    /// New inputs go first if they may, since they can adopt a change that would count as drift.
    /// While they wait or are broken, the baseline is kept true.
    async fn move_on_from(
        &mut self,
        baseline: &Baseline,
        wanted: Preparation,
    ) -> Result<Finding, Halt> {
        let look = self.look(Basis::NewInputs, wanted).await?;
        let mut new = self.judge(Basis::NewInputs, look).await?;
        if let Verdict::Planned(planned, step) = &new
            && step.converges()
            && planned.plan.drift.is_empty()
            && self.drifted.is_empty()
        {
            return self.settle(Basis::NewInputs, new).await;
        }

        let prepared = self.prepare(baseline.inputs.clone(), Some(baseline)).await?;
        let old = self.look(Basis::Baseline, prepared).await?;
        if let Verdict::Planned(planned, _) = new {
            new = self.judge(Basis::NewInputs, Ok(planned)).await?;
        }
        if matches!(&new, Verdict::Planned(_, step) if step.converges()) {
            let new = self.look_again().await?;
            return self.settle(Basis::NewInputs, new).await;
        }

        let old = self.judge(Basis::Baseline, old).await?;
        let corrects = matches!(old, Verdict::Planned(_, Step::Apply { .. }));
        let of_baseline = self.settle(Basis::Baseline, old).await?;
        if corrects {
            new = self.look_again().await?;
        }
        let of_new = self.settle(Basis::NewInputs, new).await?;
        Ok(if of_new.status == StackStatus::InSync { of_new } else { of_baseline.beside(of_new) })
    }

    async fn look_again(&mut self) -> Result<Verdict, Halt> {
        let wanted = self.prepare_wanted().await?;
        let look = self.look(Basis::NewInputs, wanted).await?;
        self.judge(Basis::NewInputs, look).await
    }

    /// Puts the stack and the run side by side on each line of the log.
    fn span(&self, run: Option<RunId>) -> Span {
        let (stack, run) = (&self.job.stack.name, run.map(|run| run.0));
        tracing::error_span!(parent: None, "reconcile", stack, run)
    }

    async fn retire(&mut self, is_over: impl Fn(&Standing) -> bool) -> Result<(), StoreError> {
        let over: Vec<_> =
            self.standing.extract_if(.., |run| is_over(run)).map(|run| run.id).collect();
        if over.is_empty() { Ok(()) } else { self.job.lease.retire(&over).await }
    }
}
