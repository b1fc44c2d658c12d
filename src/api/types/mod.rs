//! What the API takes and gives. The command line reads these too, and the store never does.

mod access;
mod drift;
mod run;
mod stack;
mod state;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::access::{AuditRecord, Token, TokenWithSecret};
pub use self::drift::{Drift, DriftFields, FleetDrift};
pub use self::run::{Operation, Run, RunInFull};
pub use self::stack::{Requested, Stack};
pub use self::state::{
    ClientLock, Moved, MovedInstance, Output, Removed, Resource, RolledBack, StateVersion, Stored,
};
pub use super::me::Me;
pub use super::migrate::{Migrate, Migrated};
pub use super::pause::Pause;
pub use super::proposals::{Import, Keep};
pub use super::reconcile::Reconcile;
pub use super::resolve::Resolve;
pub use super::run_log::RunLog;
pub use super::runs::Comment;
pub use super::search::{Found, FoundObject};
pub use super::stacks::Rename;
pub use super::surgery::{Move, Removal, Rollback};
pub use super::tokens::TokenRequest;
pub use super::unmanaged::{Acknowledge, Unmanaged, UnmanagedList};

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}List")]
pub struct List<T> {
    pub items: Vec<T>,
    /// The `cursor` of the next page, or null on the last.
    pub next: Option<String>,
}
