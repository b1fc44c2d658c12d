//! One walk over a program: the values so far, the providers in use, and what went wrong.
//!
//! Validation, plan and apply differ only in what they do at a resource.

mod checks;
mod conditions;
mod ephemeral;
mod expansion;
mod from_state;
mod functions;
mod named;
mod providers;
mod scope;
mod walk;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub use expansion::Each;
pub use from_state::evaluate_from_state;
pub use providers::place;
pub use scope::{EvalScope, Frame};
pub use walk::walk;

use super::Context;
use super::plan::CheckStatus;
use super::program::Program;
use super::volatile::Kept;
use crate::lang::functions::Environment;
use crate::lang::{Budget, Diagnostic, Diagnostics};
use crate::module::addr::{ModuleInstance, ModulePath, ProviderInstance};
use crate::value::{Fields, Name};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Each block once, with every variable, resource and repetition unknown.
    Validate,
    Plan,
    /// A plan whose changes will not be made, so that a resource's failed condition only warns.
    Refresh,
    Apply,
}

/// The reason is already among the run's diagnostics.
#[derive(Clone, Copy, Debug)]
pub struct Failed;

pub type Done<T = ()> = Result<T, Failed>;

pub struct Run<'a> {
    pub program: &'a Program,
    pub context: &'a Context<'a>,
    pub phase: Phase,
    /// Only a plan that looks ahead may ask a provider whose configuration is not wholly known.
    needs_known_providers: bool,
    environment: Environment,
    /// For the modules that have more functions than those.
    environments: OnceLock<HashMap<ModulePath, Environment>>,
    opened: Mutex<Vec<ephemeral::Opened>>,
    pub checks: Mutex<BTreeMap<(ModuleInstance, Name), CheckStatus>>,
    frames: Mutex<HashMap<ModulePath, Arc<[Arc<Frame>]>>>,
    providers: Mutex<HashMap<ProviderInstance, Arc<providers::Slot>>>,
    /// What stands in for the volatile values in providers' configurations.
    pub kept: Mutex<BTreeMap<ProviderInstance, Kept>>,
    outputs: Mutex<Fields>,
    diagnostics: Mutex<Diagnostics>,
    permits: Semaphore,
    /// Of every block that has been expanded.
    instances: AtomicUsize,
}

impl<'a> Run<'a> {
    pub fn new(
        program: &'a Program,
        context: &'a Context<'a>,
        phase: Phase,
        plan_time: Option<Timestamp>,
    ) -> Self {
        let root: Arc<[_]> = Arc::new([Frame::detached(&program.root, Default::default())]);
        let stop = context.stop.clone();
        Self {
            program,
            context,
            phase,
            needs_known_providers: phase == Phase::Apply,
            environment: Environment {
                plan_time,
                applying: phase == Phase::Apply,
                file_access: program.file_access.clone(),
                budget: Arc::new(Budget::until(move || stop.is_cancelled())),
                ..Environment::new(program.folder.clone())
            },
            environments: OnceLock::new(),
            opened: Mutex::default(),
            checks: Mutex::default(),
            frames: Mutex::new([(ModulePath::default(), root)].into()),
            providers: Mutex::default(),
            kept: Mutex::default(),
            outputs: Mutex::default(),
            instances: AtomicUsize::new(0),
            diagnostics: Mutex::default(),
            permits: Semaphore::new(context.parallelism.get().min(Semaphore::MAX_PERMITS)),
        }
    }

    /// A plan's evaluation at another time, in which every volatile function has a value.
    pub fn shadow(program: &'a Program, context: &'a Context<'a>, plan_time: Timestamp) -> Self {
        // Far enough for every field of a date and a time to differ.
        const EARLIER: SignedDuration =
            SignedDuration::from_secs(((400 * 24 + 12) * 60 + 1) * 60 + 1);
        let mut run = Self::new(program, context, Phase::Plan, plan_time.checked_sub(EARLIER).ok());
        (run.environment.applying, run.environment.skips_hashing) = (true, true);
        run
    }

    /// A run for [`evaluate_from_state`]. Every volatile function has a value in it, so what is
    /// unknown here would be unknown in an apply too.
    pub fn on_state(program: &'a Program, context: &'a Context<'a>, plan_time: Timestamp) -> Self {
        let mut run = Self::new(program, context, Phase::Plan, Some(plan_time));
        (run.environment.applying, run.needs_known_providers) = (true, true);
        run
    }

    pub async fn find_functions(&self) -> Done {
        let environments = self.module_environments().await?;
        self.environments.get_or_init(|| environments);
        Ok(())
    }

    /// Does the run's work with providers' functions at hand and ephemeral resources kept alive. A
    /// stop cuts it short, unless it is an apply.
    pub async fn drive(&self, work: impl Future<Output = Done>) -> Done {
        let work = async {
            self.find_functions().await?;
            work.await
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            () = self.context.stop.cancelled(), if self.phase != Phase::Apply => Err(Failed),
            never = self.keep_renewing() => match never {},
        };
        outcome.and(self.close_all().await)
    }

    pub fn report(&self, diagnostics: impl Into<Diagnostics>) {
        self.diagnostics.lock().extend(diagnostics.into());
    }

    pub fn fail(&self, error: impl Into<Diagnostics>) -> Failed {
        self.report(error);
        Failed
    }

    /// Reports all, and fails if one is an error.
    pub fn check(&self, diagnostics: Diagnostics) -> Done {
        let outcome = if diagnostics.has_errors() { Err(Failed) } else { Ok(()) };
        self.report(diagnostics);
        outcome
    }

    /// The instances of a module, once its `Expand` node has run.
    pub fn frames(&self, path: &ModulePath) -> Arc<[Arc<Frame>]> {
        self.frames.lock().get(path).cloned().unwrap_or_default()
    }

    /// The root outputs that have been evaluated.
    pub fn outputs(&self) -> Fields {
        self.outputs.lock().clone()
    }

    /// Does the work for one object when there is room for it, unless the run was stopped.
    pub async fn in_turn<T, F: Future<Output = Done<T>>>(
        &self,
        work: impl FnOnce() -> F,
    ) -> Done<T> {
        let _permit = self.permits.acquire().await;
        if self.context.stop.is_cancelled() {
            return Err(Failed);
        }
        // Boxed late, so that ten thousand waiting objects stay small.
        Box::pin(work()).await
    }

    /// Everything reported. There is an error among it if `outcome` is one.
    pub fn finish(&self, outcome: Done) -> Diagnostics {
        let mut diagnostics = std::mem::take(&mut *self.diagnostics.lock());
        if outcome.is_err() && (self.context.stop.is_cancelled() || !diagnostics.has_errors()) {
            diagnostics.push(Diagnostic::error("the run was stopped before it was complete"));
        }
        diagnostics
    }
}

/// Fails if any did, but only after all have had their say.
pub fn all<T>(outcomes: impl IntoIterator<Item = Done<T>>) -> Done<Vec<T>> {
    outcomes.into_iter().collect::<Vec<_>>().into_iter().collect()
}
