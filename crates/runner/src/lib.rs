//! Checks out, plans and applies one stack for the daemon. It can reach neither the database nor a key.
//!
//! A [`RunSpec`] gives a [`LoadedStack`], that a [`PlanHandle`], and that an apply or a
//! [`CachedPlan`] for quick checks. Those three are handles. Whatever their methods take or give is
//! serializable data, a signal, or a callback that takes and gives such data.
//!
//! It is a part of the `aplomb` binary, and promises no stable interface.

mod canonical;
mod input_paths;
mod inputs;
mod load;
mod plan;
mod quick;
mod reads;
mod remote_state;
mod report;
mod scratch;
mod spec;
mod stack;

use std::collections::BTreeMap;
use std::sync::Arc;

use aplomb_engine::provider::pool::Pool;
use aplomb_lang::module::addr::ProviderSource;
use aplomb_source::git::Mirror;
use aplomb_source::modules::Modules;
use aplomb_source::providers::Installer;
use tokio_util::sync::CancellationToken;

pub use self::input_paths::InputPaths;
pub use self::inputs::{Inputs, PinnedInputs, Variable, Versions};
pub use self::plan::PlanHandle;
pub use self::quick::{CacheMiss, CachedPlan, CheckSpec, QuickCheckResult};
pub use self::reads::{Gone, Observation, ProviderReads};
pub use self::remote_state::{OtherStacks, SharedState};
pub use self::report::{
    ApplyEvent, ApplyReport, Coverage, Errors, LoadError, LoadReport, Note, Notes, ObjectChange,
    Omission, OmissionCause, PlanDocument, PlanReport, ReadLimits, Refresh,
};
pub use self::scratch::Scratch;
pub use self::spec::{EngineSettings, Folders, PlanSpec, RunSpec, VersionChoice};
pub use self::stack::LoadedStack;

/// What all stacks share.
pub struct Runner {
    /// By repository name.
    pub mirrors: BTreeMap<String, Arc<Mirror>>,
    pub modules: Modules,
    pub providers: Arc<Installer>,
    pub pool: Arc<Pool>,
    /// Hears of each call to a provider, by name, and whether it succeeded.
    pub on_call: Arc<CallObserver>,
}

type CallObserver = dyn Fn(&ProviderSource, &'static str, bool) + Send + Sync;

/// What the controller can tell work that is under way.
#[derive(Clone, Default)]
pub struct Signals {
    /// Once it is cancelled, reads no longer wait for their limits.
    pub urgent: CancellationToken,
    /// Once it is cancelled, nothing new starts.
    pub stop: CancellationToken,
}

/// Fails to compile if anything that crosses the boundary could not cross to another process.
const _: () = {
    const fn is_data<T: serde::Serialize + serde::de::DeserializeOwned + Send>() {}
    is_data::<(RunSpec, PlanSpec, CheckSpec, SharedState, aplomb_lang::state::Edit)>();
    is_data::<(LoadReport, LoadError, PlanReport, PlanDocument, ReadLimits, InputPaths)>();
    is_data::<(
        Observation,
        ApplyEvent,
        ApplyReport,
        QuickCheckResult,
        aplomb_engine::report::Advice,
    )>();
    is_data::<(aplomb_engine::engine::recovery::Resolution, aplomb_engine::provider::Location)>();
};
