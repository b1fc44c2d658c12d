//! Has the runner load and plan, for a stack's holder and for previews, and puts the key to its reports.

use std::path::PathBuf;
use std::sync::Arc;

use super::Controller;
use super::decide::{Failure, PlanOrder, Planned, Target};
use super::digest;
use super::remote_state::RemoteStates;
use super::setup::Setup;
use crate::lang::SecretSet;
use crate::report::printable;
use crate::runner::{
    EngineSettings, Errors, Folders, Inputs, LoadError, LoadReport, LoadedStack, PinnedInputs,
    PlanDocument, PlanHandle, ReadLimits, RunSpec, Signals, VersionChoice,
};
use crate::settings::Stack;
use crate::state::State;
use crate::store::{Cipher, RunCause, RunCauseCode, RunOrigin};

pub struct Planner {
    pub controller: Arc<Controller>,
    pub setup: Arc<Setup>,
    pub stack: Arc<Stack>,
    pub signals: Signals,
    /// Set for a preview, which also gets no sensitive output of another stack.
    pub own_folders: Option<Folders>,
    /// A preview's empty home folder.
    pub scratch_home: Option<PathBuf>,
}

/// What is in the working folder.
#[derive(Clone)]
pub struct Session {
    pub target: Target,
    pub stack: LoadedStack,
    pub report: Arc<LoadReport>,
}

impl Planner {
    /// Blocks.
    pub fn load(
        &self,
        inputs: &Inputs,
        versions: VersionChoice,
        state: &State,
        secrets: SecretSet,
        refuses_other_state: bool,
    ) -> Result<Session, LoadError> {
        let Self { controller, setup, stack, signals, own_folders, .. } = self;
        let environment = setup.settings.environment_of(&stack.with_plain_env(&inputs.plain_env));
        let environment = environment.map_err(|error| LoadError::Failed(Errors::saying(error)))?;
        let mut folders = own_folders.clone().unwrap_or_else(|| Folders {
            working: setup.settings.home_of(&stack.name),
            readable: [&*stack.readable_paths, &stack.writable_paths].concat(),
            home: None,
        });
        let mut sandbox =
            setup.settings.sandbox_of(stack, &environment, &folders.working, &setup.protected);
        if let Some(sandbox) = &mut sandbox {
            // File functions are evaluated outside the sandbox.
            folders.readable = sandbox.allowed_of(&folders.readable);
            sandbox.own.extend(self.scratch_home.clone());
        }
        folders.readable.extend(self.scratch_home.clone());
        let spec = RunSpec {
            inputs: inputs.clone(),
            versions,
            folders,
            sandbox,
            settings: EngineSettings {
                parallelism: stack.parallelism,
                operation_timeout: stack.operation_timeout,
                mask: stack.mask.clone(),
                ignore_drift: stack.ignore_drift.clone(),
                retry_creates: stack.retry_creates,
            },
            environment: environment.into_iter().collect(),
            secrets,
            refuses_other_state,
        };
        let others = RemoteStates {
            controller: Arc::clone(controller),
            reader: own_folders.is_none().then(|| Arc::clone(stack)),
        };
        let (stack, report) = setup.runner.load(spec, state, Arc::new(others), &signals.stop)?;
        let (providers, modules) = (report.providers.clone(), report.modules.clone());
        let target = self.target(PinnedInputs { inputs: inputs.clone(), providers, modules });
        Ok(Session { target, stack, report: Arc::new(report) })
    }

    /// Blocks at times.
    pub async fn plan(
        &self,
        session: &Session,
        order @ PlanOrder { target, spec, .. }: &PlanOrder,
        state: &State,
    ) -> (Result<(Planned, PlanHandle), Failure>, ReadLimits) {
        let (handle, read_limits) = session.stack.plan(spec.clone(), state, &self.signals).await;
        let planned = |handle: PlanHandle| {
            let mut report = handle.report();
            let mut canonical = std::mem::take(&mut report.canonical);
            canonical.extend(order.restored_at.map(|it| format!("restored {}", it.0)));
            let digest = digest::of_plan(self.cipher(), &target.pinned, &canonical);
            (Planned::new(order, digest, report), handle)
        };
        (handle.map(planned).map_err(|errors| self.failure(target.origin(), errors)), read_limits)
    }

    pub fn target(&self, pinned: PinnedInputs) -> Target {
        Target { inputs_digest: self.digest(&pinned.inputs), pinned }
    }

    pub fn digest(&self, inputs: &Inputs) -> Vec<u8> {
        digest::of_inputs(self.cipher(), inputs)
    }

    pub fn failure(&self, origin: RunOrigin, errors: Errors) -> Failure {
        let digest = digest::of_failure(self.cipher(), origin.inputs_digest.as_deref(), &errors);
        Failure { origin, digest, errors, wait: None }
    }

    fn cipher(&self) -> &Cipher {
        self.controller.store.cipher()
    }
}

/// The plan as it is stored and shown, with the versions that are among its `causes`.
pub fn document(handle: &PlanHandle, causes: &[RunCause], is_public: bool) -> PlanDocument {
    let mut document = handle.document(is_public);
    let versions = causes.iter().filter(|it| it.code == RunCauseCode::Version);
    document.outline.versions = versions.map(|it| printable(&it.message)).collect();
    document
}
