//! Quick checks: while nothing is known to have changed, the runner only makes the last plan again.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::backend::Probe;
use super::decide::ReconcileResult;
use super::planner::Planner;
use super::setup::Setup;
use super::spec::StackSpec;
use super::{Controller, identity, inputs, producers};
use crate::module::addr::InstanceAddr;
use crate::report::DriftKind;
use crate::runner::{
    CacheMiss, CachedPlan, CheckSpec, Inputs, QuickCheckResult, Signals, Versions,
};
use crate::store::{self, Lease, StackStatus, StoreError};

/// The last full run of a stack.
pub struct PlanCache {
    plan: CachedPlan,
    result: ReconcileResult,
    pub lease: Lease,
    setup: Weak<Setup>,
    inputs: CachedInputs,
    /// When something that the result waits for is over.
    recheck_at: Option<Instant>,
    full_check_by: Instant,
    saw_surplus: bool,
}

pub struct CachedInputs {
    /// The desired inputs as they were read.
    pub read: Inputs,
    /// The plan's, which may be the baseline's.
    pub planned: Inputs,
    pub is_baseline: bool,
    /// The stack's, if the plan is of what the branch has now.
    pub versions: Option<Versions>,
    pub backend: Option<Probe>,
}

impl PlanCache {
    /// `None` if the state has moved since the plan, other than by saving its refresh.
    pub async fn new(
        Planner { controller, setup, stack, .. }: &Planner,
        lease: &Lease,
        mut plan: CachedPlan,
        inputs: CachedInputs,
        result: &ReconcileResult,
    ) -> Result<Option<Box<Self>>, StoreError> {
        if lease.serial().await? != plan.serial() {
            if !plan.outlasts_its_refresh() {
                return Ok(None);
            }
            plan.set_state(lease.state().await?);
        }
        // Stacks that started together do not all need fresh processes together.
        let full_check = stack.full_check_interval().mul_f64(1.0 - fastrand::f64() / 4.0);
        let (now, differed) = (Instant::now(), result.status() != StackStatus::InSync);
        Ok(Some(Box::new(Self {
            plan,
            result: ReconcileResult { differed, ..result.clone() },
            lease: lease.clone(),
            setup: Arc::downgrade(setup),
            inputs,
            recheck_at: result.expires_in(Timestamp::now()).map(|wait| now + wait),
            full_check_by: now + full_check,
            saw_surplus: controller.leases.has_surplus(),
        })))
    }

    /// The wait until the result may change by itself.
    pub fn expires_in(&self) -> Option<Duration> {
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

    /// Counts the check if it finds nothing, and writes nothing else. `None` if it was stopped. Blocks at times.
    pub async fn check(
        &mut self,
        controller: &Controller,
        spec: &StackSpec,
        minds_moves: bool,
        signals: &Signals,
    ) -> Result<Option<QuickCheckResult>, StoreError> {
        let _token =
            identity::keep_fresh(&controller.store, &spec.setup.settings, &spec.stack).await;
        if let Some(backend) = &self.inputs.backend
            && !backend.is_unchanged().await
        {
            return Ok(Some(QuickCheckResult::Miss(CacheMiss::Inputs)));
        }
        let outputs = producers::outputs(&controller.store, &spec.stack).await?;
        let Some(check) = self.check_spec(spec, &outputs, minds_moves) else {
            return Ok(Some(QuickCheckResult::Miss(CacheMiss::Inputs)));
        };
        let (timer, began) = (controller.metrics.check_duration.start_timer(), Instant::now());
        let result = self.plan.check(&spec.setup.runner, check, signals).await;
        if result == Some(QuickCheckResult::Miss(CacheMiss::Inputs)) {
            timer.stop_and_discard();
            return Ok(result);
        }
        drop(timer);
        if result == Some(QuickCheckResult::Same)
            && !store::stacks::repeat_check(
                &self.lease,
                &self.result.check(spec.stack.check_interval(), began.elapsed()),
                self.plan.serial(),
            )
            .await?
        {
            return Ok(Some(QuickCheckResult::Miss(CacheMiss::Database)));
        }
        Ok(result)
    }

    /// Reads just these objects, and records their drift. False if it has found anything new, or
    /// cannot tell. Blocks at times.
    pub async fn check_only(
        &mut self,
        controller: &Controller,
        spec: &StackSpec,
        objects: BTreeSet<InstanceAddr>,
        signals: &Signals,
    ) -> Result<bool, StoreError> {
        let _token =
            identity::keep_fresh(&controller.store, &spec.setup.settings, &spec.stack).await;
        let outputs = producers::outputs(&controller.store, &spec.stack).await?;
        if !self.setup.ptr_eq(&Arc::downgrade(&spec.setup))
            || self.check_spec(spec, &outputs, true).is_none()
            || self.lease.serial().await? != self.plan.serial()
        {
            return Ok(false);
        }
        let Some(mut check) = self.plan.check_only(objects, signals).await else {
            return Ok(false);
        };
        // Another program's apply would pass for drift.
        let is_own_state = async || match &self.inputs.backend {
            Some(backend) => backend.is_unchanged().await,
            None => true,
        };
        // Whether an object is really gone takes more evidence.
        check.drift.retain(|it| it.kind == DriftKind::Changed);
        if check.differs
            && !check.drift.is_empty()
            && (self.inputs.is_baseline || self.plan.outlasts_its_refresh())
            && is_own_state().await
        {
            store::drift::record(&self.lease, &check.drift, &[]).await?;
        }
        Ok(!check.differs)
    }

    /// Reads secrets afresh. `None` unless the inputs are the same.
    fn check_spec(
        &self,
        StackSpec { setup, stack, tip, .. }: &StackSpec,
        outputs: &producers::Outputs,
        minds_moves: bool,
    ) -> Option<CheckSpec> {
        let (CachedInputs { read, planned, versions, .. }, tip) =
            (&self.inputs, tip.as_ref().ok()?);
        let (inputs, mut environment) =
            inputs::read(&setup.settings, stack, &read.commit, outputs).ok()?;
        // A plan of the baseline has the `env` of that time.
        if planned.plain_env != inputs.plain_env {
            let stack = stack.with_plain_env(&planned.plain_env);
            environment = setup.settings.environment_of(&stack).ok()?;
        }
        let follows = versions.clone().map(|versions| (tip.clone(), versions));
        (inputs == *read).then(|| CheckSpec {
            environment: Vec::from_iter(environment),
            follows,
            minds_moves,
        })
    }
}
