//! Checks out, plans and applies one stack for the daemon. It can reach neither the database nor a key.
//!
//! A [`RunSpec`] gives a [`LoadedStack`], that a [`PlanHandle`], and that an apply or a
//! [`CachedPlan`] for quick checks. `evaluation/` runs in the daemon or in a process of its own, as
//! the spec says. The working folder, Git and the installers always stay in the daemon.
//!
//! It is a part of the `aplomb` binary, and promises no stable interface.

mod evaluation;
mod input_paths;
mod inputs;
mod load;
mod process;
mod quick;
mod report;
mod scratch;
pub mod shared_values;
mod spec;
mod stack;
mod workspace;

use std::collections::BTreeMap;
use std::sync::Arc;

use aplomb_engine::provider::pool::Pool;
use aplomb_lang::module::addr::ProviderSource;
use aplomb_source::git::Mirror;
use aplomb_source::modules::Modules;
use aplomb_source::providers::Installer;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::evaluation::{
    DeclaredBackend, Gone, KeepSpec, ListedObject, Listing, Observation, OtherStacks, PatchReport,
    ProviderReads, SharedState,
};
pub use self::input_paths::InputPaths;
pub use self::inputs::{Inputs, PinnedInputs, Variable, Versions};
pub use self::process::{ApplyCallbacks, RunnerExit, RunnerProgram, serve};
pub use self::quick::{CacheMiss, CachedPlan, CheckSpec, NarrowCheck, QuickCheckResult};
pub use self::report::{
    ApplyEvent, ApplyReport, Coverage, Errors, LoadError, LoadReport, Note, Notes, ObjectChange,
    Omission, OmissionCause, PlanDocument, PlanReport, ReadLimits, Refresh,
};
pub use self::scratch::Scratch;
pub use self::spec::{
    ApplyCredentials, EngineSettings, Folders, OwnProcess, PlanSpec, RunSpec, VersionChoice,
};
pub use self::stack::{LoadedStack, PlanHandle, PlanResult};
pub use self::workspace::{FolderError, Workspace};

/// What all stacks share.
pub struct Runner {
    /// By repository name.
    pub mirrors: BTreeMap<String, Arc<Mirror>>,
    pub modules: Modules,
    pub providers: Arc<Installer>,
    pub pool: Arc<Pool>,
    pub program: RunnerProgram,
    /// Hears of each call to a provider, by name, and whether it succeeded.
    pub on_call: Arc<CallObserver>,
}

type CallObserver = dyn Fn(&ProviderSource, &str, bool) + Send + Sync;

/// What the controller can tell work that is under way.
#[derive(Clone, Default)]
pub struct Signals {
    /// Once it is cancelled, reads no longer wait for their limits.
    pub urgent: CancellationToken,
    /// Once it is cancelled, nothing new starts.
    pub stop: CancellationToken,
    /// The newest commit. One that changes a stack's inputs ends the evaluation of older ones.
    pub tip: Option<watch::Receiver<String>>,
}
