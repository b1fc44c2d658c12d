//! Sets up the stack's run environment, unless the stack must wait for its state.

use super::planning::Failure;
use super::{Abort, Job, Reconciliation};
use crate::controller::inputs::{Baseline, Inputs};
use crate::controller::remote_state::RemoteStates;
use crate::controller::run_environment::{RunEnvironment, RunEnvironmentBuilder};
use crate::controller::versions::Versions;
use crate::controller::{digest, secrets};
use crate::lang::Diagnostic;
use crate::state::State;
use crate::store::{Cause, StoreError};

pub type Preparation = Result<Prepared, Box<Failure>>;

/// Inputs that are checked out and loaded.
pub struct Prepared {
    pub what: Baseline,
    pub inputs_digest: Vec<u8>,
    pub state: State,
    pub run_environment: RunEnvironment,
}

impl Job {
    /// A stack that has a baseline and nothing remembered keeps the baseline's versions.
    pub(super) async fn versions(
        &self,
        baseline: Option<&Baseline>,
    ) -> Result<Versions, StoreError> {
        if self.claim.upgrade_requested {
            return Ok(Versions::default());
        }
        Ok(self.lease.load().await?.or(baseline.map(Versions::of)).unwrap_or_default())
    }
}

impl Reconciliation<'_> {
    pub(super) async fn prepare_desired(&mut self) -> Result<Preparation, Abort> {
        match self.desired.clone() {
            Ok(inputs) => self.prepare(inputs, None).await,
            Err(failure) => Ok(Err(failure)),
        }
    }

    /// With a `baseline`, providers and modules are exactly the ones that it had.
    pub(super) async fn prepare(
        &mut self,
        inputs: Inputs,
        baseline: Option<&Baseline>,
    ) -> Result<Preparation, Abort> {
        if self.job.stop.is_cancelled() {
            return Err(Abort::Stopped);
        }
        // Its checkout is about to be replaced.
        self.cached_plan = None;
        let state = self.job.lease.state().await?;
        let inputs_digest = digest::of_inputs(self.job.controller.store.cipher(), &inputs);
        let Job { controller, setup, stack, claim, .. } = self.job;
        let known_secrets =
            secrets::secrets_for_plan(&controller.store, &setup.settings, stack, &inputs, &state)
                .await?;
        let failure = |errors| {
            state.add_secrets_to(&known_secrets);
            Failure::new(
                Some(inputs.commit.clone()),
                Some(inputs_digest.clone()),
                known_secrets.hide_in(errors),
            )
        };
        let builder = RunEnvironmentBuilder {
            controller,
            setup,
            stack,
            inputs: &inputs,
            baseline,
            versions: &self.versions,
            readable: &stack.readable_paths,
            user_home: None,
            stop: &self.job.stop,
        };
        let home = setup.settings.home_of(&stack.name);
        let afresh = claim.retry_requested || claim.upgrade_requested;
        let (checkout, configuration, modules) = match builder.load(home, afresh) {
            Ok(loaded) => loaded,
            Err(errors) => return Ok(Err(failure(errors))),
        };
        if let Some(sign) = self.job.sign_of_other_state(&inputs, &configuration, &checkout) {
            // Its backend's copy of the state would be out of date.
            let predecessor = self.job.predecessor(&inputs, &configuration).await?;
            let cause = Cause::AwaitsState { stack: stack.name.clone(), sign, predecessor };
            return Ok(Err(Failure::waiting(&inputs.commit, Some(inputs_digest), &cause)));
        }
        let environment =
            match setup.settings.environment_of(&stack.with_plain_env(&inputs.plain_env)) {
                Ok(environment) => environment,
                Err(error) => return Ok(Err(failure(Diagnostic::error(error).into()))),
            };
        let remote_states = RemoteStates::new(controller, &environment);
        let (providers, run_environment) = match builder.build(
            &state,
            checkout,
            configuration,
            environment,
            remote_states,
            &known_secrets,
        ) {
            Ok(equipped) => equipped,
            Err(errors) => return Ok(Err(failure(errors))),
        };
        let what = Baseline { inputs, providers, modules };
        if baseline.is_none() {
            self.desired_modules = Some(what.modules.clone());
            self.save_versions(self.versions.with_first_choices(&what)).await?;
            if claim.upgrade_requested {
                self.job.lease.finish_upgrade(claim.requested).await?;
            }
        }
        let state = self.recover(state, &run_environment).await?;
        Ok(Ok(Prepared { what, inputs_digest, state, run_environment }))
    }

    pub(super) async fn save_versions(&mut self, versions: Versions) -> Result<(), StoreError> {
        if versions != self.versions {
            self.job.lease.save(&versions).await?;
            self.versions = versions;
        }
        Ok(())
    }
}
