//! The engine: plan, the order of operations, and apply. It knows nothing of Git, SQL or HTTP.

pub mod apply;
mod contract;
pub mod discovery;
mod form;
mod ignore;
mod ignored_drift;
mod inspect;
mod instance_context;
pub mod keep;
mod last_applied;
mod moves;
mod order;
pub mod plan;
mod program;
mod proposal;
pub mod recovery;
mod run;
mod stored;
#[cfg(test)]
mod tests;
mod validate;
mod volatile;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::num::NonZeroUsize;

use tokio_util::sync::CancellationToken;

pub use apply::apply;
pub(crate) use ignored_drift::MERGED;
pub use inspect::{graph, validate};
pub use plan::{Plan, plan};

use crate::lang::SecretSet;
use crate::module::addr::{AttributePattern, InstanceAddr};
use crate::provider::OperationTimeout;
use crate::provider::Providers;
use crate::provider::sandbox::Sandbox;

#[derive(Clone, Copy)]
pub enum Visit {
    Began,
    Ended,
}

/// What a plan and its apply need from their caller.
pub struct Context<'a> {
    pub providers: &'a dyn Providers,
    /// The most objects to work on at once.
    pub parallelism: NonZeroUsize,
    /// The whole environment of a provisioner.
    pub environment: &'a BTreeMap<OsString, OsString>,
    /// Where provisioners run.
    pub sandbox: Option<&'a Sandbox>,
    /// Gathers the secrets that a run sees, to keep them out of all that it says.
    pub secrets: &'a SecretSet,
    /// Attributes that join the `secrets` as soon as a provider gives them.
    pub masked: &'a [AttributePattern],
    /// Whether secrets keep a hidden mark where OpenTofu drops its own. No state file stores that.
    pub hides_copies: bool,
    /// Once cancelled, nothing new starts. Operations that are running finish and are saved.
    pub stop: CancellationToken,
    /// Cancelled together with `stop`, it also asks providers to cut their operations short.
    pub interrupt: CancellationToken,
    /// How long one provisioner may take.
    pub operation_timeout: OperationTimeout,
    /// Hears of each object as it is planned. It must not block.
    pub on_visit: Option<&'a OnVisit<'a>>,
}

type OnVisit<'a> = dyn Fn(&InstanceAddr, Visit) + Send + Sync + 'a;
