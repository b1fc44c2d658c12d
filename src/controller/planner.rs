//! Has the runner load and plan, for a stack's holder and for previews, and puts the key to its reports.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Controller;
use super::decide::{Failure, PlanOrder, Planned, Target};
use super::digest;
use super::identity::{self, FreshToken};
use super::remote_state::RemoteStates;
use super::setup::Setup;
use crate::lang::SecretSet;
use crate::report::printable;
use crate::runner::{
    ApplyCredentials, EngineSettings, Errors, Folders, Inputs, LoadError, LoadReport, LoadedStack,
    Notes, OwnProcess, PinnedInputs, PlanDocument, PlanHandle, PlanReport, ReadLimits, RunSpec,
    RunnerExit, Signals, VersionChoice,
};
use crate::settings::{SecretError, Stack};
use crate::source::git::{ContentId, WorkingFolder};
use crate::state::State;
use crate::store::{Cipher, RunCause, RunCauseCode, RunOrigin};

pub struct Planner {
    pub controller: Arc<Controller>,
    pub setup: Arc<Setup>,
    pub stack: Arc<Stack>,
    pub signals: Signals,
    pub folder: WorkingFolder,
    /// The top of the stack's own checkout, if `folder` is a scratch folder.
    pub shown_root: Option<PathBuf>,
    /// Set for a preview, which also gets no sensitive output of another stack. It is empty.
    pub preview_home: Option<PathBuf>,
}

pub struct LoadOrder<'a> {
    pub inputs: &'a Inputs,
    pub versions: VersionChoice,
    /// See the fields of the same names in [`RunSpec`] and [`Folders`].
    pub secrets: SecretSet,
    pub refuses_other_state: bool,
    pub kept: Option<ContentId>,
    pub has_lost_files: bool,
    pub needs_own_process: bool,
}

/// What is in the working folder.
#[derive(Clone)]
pub struct Session {
    pub target: Target,
    pub stack: LoadedStack,
    pub report: Arc<LoadReport>,
    /// The places of the states that its plans have read.
    pub reads: Arc<Mutex<BTreeSet<String>>>,
    has_lost_files: bool,
}

impl Planner {
    /// Blocks at times.
    pub async fn load(&self, order: LoadOrder<'_>, state: &State) -> Result<Session, LoadError> {
        let Self { controller, setup, stack, signals, folder, shown_root, preview_home } = self;
        let LoadOrder { inputs, versions, secrets, refuses_other_state, has_lost_files, .. } =
            order;
        let environment = setup.settings.environment_of(&stack.with_plain_env(&inputs.plain_env));
        let environment = environment.map_err(|error| LoadError::Failed(Errors::saying(error)))?;
        let mut readable = [&*stack.readable_paths, &stack.writable_paths].concat();
        let scratch_home = preview_home.clone();
        let mut sandbox = setup.settings.sandbox_of(stack, &environment, folder, &setup.protected);
        if let Some(sandbox) = &mut sandbox {
            // File functions are evaluated outside the sandbox.
            readable = sandbox.allowed_of(&readable);
            sandbox.own.extend(scratch_home.clone());
        }
        readable.extend(scratch_home);
        let folders = Folders {
            working: folder.clone(),
            paths: stack.paths.clone(),
            kept: order.kept,
            shown_root: shown_root.clone(),
            readable,
            home: preview_home.as_ref().and(environment.get(OsStr::new("HOME"))).map(Into::into),
        };
        let own_process =
            OwnProcess { stack: stack.name.clone(), memory: setup.settings.runner_memory };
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
            environment: environment.clone().into_iter().collect(),
            backend_files: stack.backend_files.clone(),
            has_backend_arguments: stack.has_backend_arguments(),
            secrets,
            refuses_other_state,
            own_process: order.needs_own_process.then_some(own_process),
        };
        let others = RemoteStates {
            controller: Arc::clone(controller),
            reader: Arc::clone(stack),
            is_preview: preview_home.is_some(),
            environment,
            folder: folder.clone(),
            reads: Arc::default(),
        };
        let reads = Arc::clone(&others.reads);
        let (stack, report) = setup.runner.load(spec, state, Arc::new(others), signals).await?;
        let (providers, modules) = (report.providers.clone(), report.modules.clone());
        let target = self.target(PinnedInputs { inputs: inputs.clone(), providers, modules });
        Ok(Session { target, stack, report: Arc::new(report), reads, has_lost_files })
    }

    /// Blocks at times. Gives the read limits even if it fails.
    pub async fn plan(
        &self,
        Session { stack, has_lost_files, .. }: &Session,
        order @ PlanOrder { target, spec, .. }: &PlanOrder,
        state: &State,
    ) -> Result<(Result<(Planned, PlanHandle), Failure>, ReadLimits), RunnerExit> {
        let (mut planned, mut read_limits) = stack.plan(spec.clone(), state, &self.signals).await?;
        if planned.as_ref().is_err_and(|errors| widen_for(&errors.notes, stack)) {
            (planned, read_limits) = stack.plan(spec.clone(), state, &self.signals).await?;
        }
        let with_digest = |(handle, mut report): (PlanHandle, PlanReport)| {
            let mut canonical = std::mem::take(&mut report.canonical);
            // No approval from before either holds.
            canonical.extend(order.restored_at.map(|it| format!("restored {}", it.0)));
            canonical.extend(has_lost_files.then(|| "files lost".to_owned()));
            let digest = digest::of_plan(self.cipher(), &target.pinned, &canonical);
            (Planned::new(order, digest, report), handle)
        };
        Ok((planned.map(with_digest).map_err(|it| self.failure(target.origin(), it)), read_limits))
    }

    /// `None` if the plan's will do. The token is there for as long as its guard is kept.
    pub async fn apply_credentials(
        &self,
        inputs: &Inputs,
    ) -> Result<(Option<ApplyCredentials>, Option<FreshToken>), SecretError> {
        let Self { controller, setup, stack, folder, .. } = self;
        if !stack.phases.differ() {
            return Ok((None, None));
        }
        let stack = stack.with_plain_env(&inputs.plain_env).for_apply();
        let environment = setup.settings.environment_of(&stack)?;
        let token = identity::keep_fresh(&controller.store, &setup.settings, &stack).await;
        let sandbox = setup.settings.sandbox_of(&stack, &environment, folder, &setup.protected);
        Ok((
            Some(ApplyCredentials { environment: environment.into_iter().collect(), sandbox }),
            token,
        ))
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

/// Checks the whole repository out if an error may come from that it was not, and says whether it did.
pub fn widen_for(notes: &Notes, stack: &LoadedStack) -> bool {
    notes.may_lack_file()
        && stack.workspace.widen().inspect_err(|error| tracing::warn!("{error}")).unwrap_or(false)
}

/// The plan as it is stored and shown, with the versions that are among its `causes`.
pub async fn document(
    handle: &PlanHandle,
    causes: &[RunCause],
    is_public: bool,
) -> Result<PlanDocument, RunnerExit> {
    let mut document = handle.document(is_public).await?;
    let versions = causes.iter().filter(|it| it.code == RunCauseCode::Version);
    document.outline.versions = versions.map(|it| printable(&it.message)).collect();
    Ok(document)
}
