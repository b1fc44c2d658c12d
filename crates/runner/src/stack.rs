//! The handles of a loaded stack and of its plan, wherever they are evaluated.

use std::collections::BTreeSet;
use std::sync::Arc;

use aplomb_engine::engine::recovery::Resolution;
use aplomb_engine::report::Advice;
use aplomb_lang::lang::SecretSet;
use aplomb_lang::module::addr::ObjectAddr;
use aplomb_lang::state::{Edit, Intent, State};
use aplomb_source::modules::Pins;
use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use crate::evaluation::{EvaluatedPlan, Evaluation};
use crate::process::protocol::Request;
use crate::process::{Callbacks, RunnerProcess};
use crate::{
    ApplyCallbacks, ApplyCredentials, ApplyReport, CachedPlan, Errors, Folders, Inputs,
    Observation, PlanDocument, PlanReport, PlanSpec, ReadLimits, RunnerExit, Signals, Workspace,
};
use crate::{KeepSpec, ListedObject, Listing, PatchReport};
use aplomb_engine::engine::discovery::Generated;
use aplomb_engine::engine::discovery::ToImport;
use aplomb_engine::engine::keep::Patch;
use aplomb_engine::report::{self, Claim, Effects, Proof};
use aplomb_lang::value::Name;

/// It can be planned, and its plan applied, until its working folder is given to another load.
#[derive(Clone)]
pub struct LoadedStack {
    pub(crate) evaluation: Place<Arc<Evaluation>>,
    pub(crate) from: Arc<LoadedFrom>,
    pub workspace: Arc<Workspace>,
}

pub(crate) struct LoadedFrom {
    pub inputs: Inputs,
    pub modules: Pins,
    pub folders: Folders,
}

#[derive(Clone)]
pub(crate) enum Place<T> {
    Daemon(T),
    Process(Arc<RunnerProcess>),
}

/// In a runner process, it stands for the last plan of its stack.
pub struct PlanHandle {
    plan: Place<Box<EvaluatedPlan>>,
    pub stack: LoadedStack,
    /// Of the state that it was made from.
    pub serial: u64,
}

/// The inner error is the configuration's. The read limits are given even then.
pub type PlanResult = Result<(Result<(PlanHandle, PlanReport), Errors>, ReadLimits), RunnerExit>;

impl LoadedStack {
    pub fn has_own_process(&self) -> bool {
        matches!(self.evaluation, Place::Process(_))
    }

    /// Blocks at times.
    pub async fn plan(&self, spec: PlanSpec, state: &State, signals: &Signals) -> PlanResult {
        let (planned, read_limits) = match &self.evaluation {
            Place::Daemon(evaluation) => {
                let (plan, read_limits) = evaluation.plan(spec, state, signals).boxed().await;
                (plan.map(|plan| (plan.report(), Place::Daemon(Box::new(plan)))), read_limits)
            }
            Place::Process(process) => {
                process.set_state(state).await?;
                let report: Result<_, _> = process.call(Request::Plan(spec.into())).await?;
                (report.map(|it| (it, Place::Process(Arc::clone(process)))), ReadLimits::new())
            }
        };
        let with_handle = |(report, plan)| {
            self.workspace.save().map_err(Errors::saying)?;
            let reads_untracked_files = self.workspace.reads_untracked_files();
            let handle = PlanHandle { plan, stack: self.clone(), serial: state.serial };
            Ok((handle, PlanReport { reads_untracked_files, ..report }))
        };
        Ok((planned.and_then(with_handle), read_limits))
    }

    /// After a plan was dropped half-way. True if its evaluation had to be killed.
    pub async fn abandon(&self) -> bool {
        match &self.evaluation {
            Place::Daemon(_) => false,
            Place::Process(process) => process.abandon().await,
        }
    }

    /// The edits that settle the interrupted create of `object`.
    pub async fn resolve(
        &self,
        state: &State,
        object: &ObjectAddr,
        resolution: &Resolution,
        stop: &CancellationToken,
    ) -> Result<Result<Vec<Edit>, Errors>, RunnerExit> {
        match &self.evaluation {
            Place::Daemon(it) => Ok(it.resolve(state, object, resolution, stop).boxed().await),
            Place::Process(process) => {
                process.call_on(state, Request::Resolve(object.clone(), resolution.clone())).await
            }
        }
    }

    /// The interrupted creates that wait for a person.
    pub async fn interrupted_creates(
        &self,
        state: &State,
        secrets: SecretSet,
    ) -> Result<Vec<(Intent, Advice)>, RunnerExit> {
        match &self.evaluation {
            Place::Daemon(it) => Ok(it.interrupted_creates(state, &secrets)),
            Place::Process(process) => {
                process.call_on(state, Request::InterruptedCreates(secrets)).await
            }
        }
    }

    /// What could be listed of `kinds`, or else of the types that the state has.
    pub async fn listings(
        &self,
        state: &State,
        kinds: Option<Vec<Name>>,
        signals: &Signals,
    ) -> Result<Vec<Listing>, Errors> {
        match &self.evaluation {
            Place::Daemon(it) => it.listings(state, kinds, signals).boxed().await,
            Place::Process(process) => process.call_on(state, Request::Listings(kinds)).await?,
        }
    }

    /// One answer for each.
    pub async fn list(
        &self,
        state: &State,
        wanted: Vec<Listing>,
        signals: &Signals,
    ) -> Result<Vec<Result<Vec<ListedObject>, String>>, Errors> {
        match &self.evaluation {
            Place::Daemon(it) => it.list(state, wanted, signals).boxed().await,
            Place::Process(process) => process.call_on(state, Request::List(wanted)).await?,
        }
    }

    /// For each object the blocks that import it, or why there are none.
    pub async fn generate(
        &self,
        state: &State,
        objects: Vec<ToImport>,
        signals: &Signals,
    ) -> Result<Vec<Result<Generated, String>>, Errors> {
        match &self.evaluation {
            Place::Daemon(it) => it.generate(state, objects, signals).boxed().await,
            Place::Process(process) => process.call_on(state, Request::Generate(objects)).await?,
        }
    }

    /// `text` without any secret that its plans and applies have seen.
    pub async fn hide(&self, text: String) -> Result<String, RunnerExit> {
        match &self.evaluation {
            Place::Daemon(it) => Ok(it.hide(&text)),
            Place::Process(process) => process.call(Request::Hide(text)).await,
        }
    }
}

impl PlanHandle {
    /// One that `is_public` leaves the daemon, so all its text is searched for secrets once more.
    pub async fn document(&self, is_public: bool) -> Result<PlanDocument, RunnerExit> {
        match &self.plan {
            Place::Daemon(plan) => Ok(plan.document(is_public)),
            Place::Process(process) => process.call(Request::Document { is_public }).await,
        }
    }

    /// The JSON plan that `policy_command` reads.
    pub async fn policy_input(&self) -> Result<String, RunnerExit> {
        match &self.plan {
            Place::Daemon(plan) => Ok(plan.policy_input()),
            Place::Process(process) => process.call(Request::PolicyInput).await,
        }
    }

    /// What a check leaves: the few edits that it may make to the state, and what it has seen of
    /// the other objects. `written` are those that a run has just written.
    pub async fn findings(
        &self,
        written: &BTreeSet<ObjectAddr>,
    ) -> Result<(Vec<Edit>, Vec<Observation>), RunnerExit> {
        match &self.plan {
            Place::Daemon(plan) => Ok(plan.findings(written)),
            Place::Process(process) => process.call(Request::Findings(written.clone())).await,
        }
    }

    pub async fn effects(&self) -> Result<Effects, RunnerExit> {
        match &self.plan {
            Place::Daemon(it) => Ok(report::effects(&it.plan)),
            Place::Process(process) => process.call(Request::Effects).await,
        }
    }

    pub async fn find_patch(
        &self,
        spec: KeepSpec,
        stop: &CancellationToken,
    ) -> Result<PatchReport, Errors> {
        match &self.plan {
            Place::Daemon(plan) => plan.find_patch(spec, stop).boxed().await,
            Place::Process(process) => process.call(Request::FindPatch(spec)).await?,
        }
    }

    /// Whether the patch changes the configuration of any object or provider. No provider is given it.
    pub async fn is_reached_by(
        &self,
        patch: Patch,
        stop: &CancellationToken,
    ) -> Result<bool, Errors> {
        match &self.plan {
            Place::Daemon(plan) => plan.is_reached_by(patch, stop).boxed().await,
            Place::Process(process) => process.call(Request::IsReachedBy(patch)).await?,
        }
    }

    pub async fn prove(&self, claim: Claim) -> Result<Proof, RunnerExit> {
        match &self.plan {
            Place::Daemon(it) => Ok(report::prove(&it.plan, &claim)),
            Place::Process(process) => process.call(Request::Prove(claim)).await,
        }
    }

    /// Never drop this future half-way.
    pub async fn apply(
        &self,
        credentials: Option<ApplyCredentials>,
        callbacks: ApplyCallbacks<'_>,
    ) -> Result<ApplyReport, RunnerExit> {
        match &self.plan {
            Place::Daemon(plan) => Ok(plan.apply(credentials, callbacks).boxed().await),
            Place::Process(process) => {
                let callbacks = Callbacks { packages: None, apply: Some(callbacks) };
                process.call_with(Request::Apply(credentials), callbacks).await
            }
        }
    }

    /// `None` for a plan in a runner process.
    pub fn into_cache(self) -> Option<CachedPlan> {
        let Place::Daemon(plan) = self.plan else { return None };
        self.stack.workspace.close();
        Some(CachedPlan::new(*plan, self.stack.from))
    }
}
