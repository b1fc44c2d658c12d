//! Loads and plans a stack in a scratch folder, with the credentials of its checks. It takes no
//! lease, and stores nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use aplomb_runner::{
    Errors, Inputs, LoadError, PlanHandle, PlanReport, PlanSpec, RunnerExit, Scratch, Signals,
    VersionChoice, Versions,
};
use jiff::Timestamp;

use super::identity::{self, FreshToken};
use super::kept_files::{FilesError, KeptFiles};
use super::planner::{LoadOrder, Planner, Session, widen_for};
use super::secrets::secrets_for_plan;
use super::{Controller, Setup, inputs, producers, roster};
use crate::engine::plan::{Goal, Pinned, Volatile};
use crate::settings::Stack;
use crate::source::git::Commit;
use crate::state::State;
use crate::store::{self, FolderNames, Scope, StackId, StoreError};

/// A stack as it is at one moment, so that several runs start from the same.
pub struct ScratchStack {
    pub controller: Arc<Controller>,
    pub setup: Arc<Setup>,
    pub stack: Arc<Stack>,
    pub id: StackId,
    pub state: State,
    pub signals: Signals,
    began: Timestamp,
}

/// The fields are dropped in this order, since programs may be writing in the folder.
pub struct ScratchRun {
    pub session: Session,
    _token: Option<FreshToken>,
    _scratch: Scratch,
}

#[derive(Debug, thiserror::Error)]
pub enum ScratchError {
    #[error(transparent)]
    Store(#[from] StoreError),
    /// It has no secret.
    #[error("{0}")]
    Evaluation(String),
}

/// Those that have not vanished.
pub async fn present_stacks(
    controller: &Controller,
    setup: &Setup,
) -> Result<Vec<Stack>, StoreError> {
    let all = roster::roster(
        &setup.settings,
        &BTreeMap::new(),
        &store::roster::members(&controller.store).await?,
    );
    Ok(all.into_iter().filter(|(member, _)| !member.gone).map(|(_, stack)| stack).collect())
}

impl ScratchStack {
    pub async fn read(
        controller: &Arc<Controller>,
        setup: &Arc<Setup>,
        stack: &Stack,
        signals: &Signals,
    ) -> Result<Self, ScratchError> {
        let record = store::stacks::find(&controller.store, &stack.name).await?;
        let id = record.ok_or_else(|| failed("the stack has vanished"))?.id;
        let state = store::revision::snapshot(&controller.store, id).await?.state;
        let (controller, setup, stack) =
            (Arc::clone(controller), Arc::clone(setup), Arc::new(stack.clone()));
        Ok(Self {
            controller,
            setup,
            stack,
            id,
            state,
            signals: signals.clone(),
            began: Timestamp::now(),
        })
    }

    /// With today's settings, in a process of its own. Blocks at times.
    pub async fn load(&self, commit: &Commit) -> Result<ScratchRun, ScratchError> {
        let store = &self.controller.store;
        let outputs = producers::outputs(store, &self.stack).await?;
        let (inputs, _) =
            inputs::read(&self.setup.settings, &self.stack, commit, &outputs).map_err(failed)?;
        let versions: Versions = store::memos::load(store, self.id).await?.unwrap_or_default();
        self.load_inputs(&inputs, VersionChoice::Remembered { versions, afresh: false }, true).await
    }

    /// What was last applied, or else the newest commit. Blocks at times.
    pub async fn load_applied(&self) -> Result<ScratchRun, ScratchError> {
        let own = Scope::only([self.stack.name.clone()].into());
        if let Some((_, it)) = store::snapshot::baselines(&self.controller.store, &own).await?.pop()
        {
            return self.load_inputs(&it.inputs, VersionChoice::Exact(it.versions()), false).await;
        }
        let tip =
            self.setup.sources.get(&self.stack.repository).and_then(|it| it.tip().borrow().clone());
        self.load(
            &tip.ok_or_else(|| failed("the repository has not been fetched yet"))?
                .map_err(failed)?,
        )
        .await
    }

    /// With the `pinned` of an earlier plan, it takes that plan's volatile answers.
    pub async fn plan(
        &self,
        run: &ScratchRun,
        pinned: Pinned,
    ) -> Result<(PlanHandle, PlanReport), ScratchError> {
        let spec = PlanSpec {
            goal: Goal::Converge,
            destroys_if_emptied: false,
            replace: Vec::new(),
            timestamp: self.began,
            volatile: Volatile::Keep,
            correction: None,
            pinned,
        };
        let stack = &run.session.stack;
        let (mut planned, _) = stack.plan(spec.clone(), &self.state, &self.signals).await?;
        if planned.as_ref().is_err_and(|errors| widen_for(&errors.notes, stack)) {
            (planned, _) = stack.plan(spec, &self.state, &self.signals).await?;
        }
        Ok(planned?)
    }

    async fn load_inputs(
        &self,
        inputs: &Inputs,
        versions: VersionChoice,
        needs_own_process: bool,
    ) -> Result<ScratchRun, ScratchError> {
        let Self { controller, setup, stack, id, state, signals, .. } = self;
        let (store, settings) = (&controller.store, &setup.settings);
        let names = store::folders::find(store, *id).await?;
        let FolderNames { folder, checkout } =
            names.unwrap_or_else(|| setup.usual_folder_names(stack));
        let scratch = Scratch::new(&settings.data_dir)
            .map_err(|error| failed(format!("cannot make a scratch folder: {error}")))?;
        let own = settings.working_folder(&folder, &checkout);
        let folder = scratch.working_folder(&own);
        let kept = match store::memos::load(store, *id).await? {
            Some(KeptFiles { applied: Some(layer), .. }) => {
                layer.copy_for_preview(store, *id, &own.contents(), &folder.contents()).await?
            }
            _ => None,
        };
        let secrets = secrets_for_plan(store, settings, stack, inputs, state).await?;
        let token = identity::keep_fresh(store, settings, stack).await;
        let planner = Planner {
            controller: Arc::clone(controller),
            setup: Arc::clone(setup),
            stack: Arc::clone(stack),
            signals: signals.clone(),
            folder,
            shown_root: Some(own.root),
            preview_home: None,
        };
        let order = LoadOrder {
            inputs,
            versions,
            secrets,
            refuses_other_state: false,
            kept,
            has_lost_files: false,
            needs_own_process,
        };
        match planner.load(order, state).await {
            Ok(session) => Ok(ScratchRun { session, _token: token, _scratch: scratch }),
            Err(LoadError::Failed(errors)) => Err(errors.into()),
            Err(LoadError::Exited(exit)) => Err(exit.into()),
            Err(LoadError::OtherState { sign, .. }) => Err(failed(sign)),
        }
    }
}

fn failed(cause: impl ToString) -> ScratchError {
    ScratchError::Evaluation(cause.to_string())
}

impl From<Errors> for ScratchError {
    fn from(errors: Errors) -> Self {
        failed(errors.reason())
    }
}

impl From<RunnerExit> for ScratchError {
    fn from(exit: RunnerExit) -> Self {
        failed(exit)
    }
}

impl From<FilesError> for ScratchError {
    fn from(error: FilesError) -> Self {
        match error {
            FilesError::Store(error) => error.into(),
            other => failed(other),
        }
    }
}
