//! What the daemon keeps: all SQL, the encryption of what goes there, and the data folder.
//!
//! Anyone reads through a [`Store`]. Only the holder of a stack's [`Lease`] writes to that stack,
//! approvals and requests aside. A person's [`Revision`] of the state ends that lease's right to write.

pub mod answers;
pub mod approvals;
pub mod audit;
pub mod backends;
mod cause;
mod cipher;
pub mod client_lock;
mod conditions;
mod connect;
mod data_dir;
mod database;
pub mod discoveries;
pub mod drift;
pub mod events;
#[cfg(test)]
pub mod fixture;
pub mod fleet;
pub mod folders;
pub mod hints;
pub mod history;
mod journal;
pub mod keys;
pub mod late;
mod lease;
pub mod memos;
mod notices;
pub mod object_index;
pub mod object_keys;
pub mod observations;
pub mod outbox;
pub mod pause;
pub mod people;
pub mod plans;
pub mod previews;
mod private;
pub mod producers;
pub mod proposals;
pub mod readiness;
pub mod recovery;
pub mod replicas;
pub mod requests;
pub mod restore;
pub mod retention;
pub mod revision;
pub mod roster;
pub mod rotation;
mod run_cause;
pub mod run_logs;
pub mod run_state;
pub mod runs;
mod sealing;
pub mod sessions;
pub mod signing_keys;
pub mod snapshot;
pub mod stacks;
pub mod state;
#[cfg(test)]
mod tests;
mod time;
pub mod tokens;
mod transitions;
pub mod under_way;
pub mod unmanaged;
pub mod versions;
mod words;

pub use audit::{AuditEntry, AuditFilter, AuditRecord, is_audited};
pub use cause::{Cause, CauseCode, Predecessor, ProducerState, describe, some_of};
pub use cipher::{Cipher, CipherError, DatabaseKind, Digester};
pub use client_lock::{ClientLock, Refusal};
pub use conditions::{Condition, ConditionType, Progress, derive_reason, derive_status};
pub use connect::{Servers, SetupError};
pub use data_dir::{DataDir, DataDirError};
pub use database::{Page, Result, RunId, StackId, Store, StoreError};
pub use drift::{DriftDetail, DriftFilter, DriftRecord};
pub use events::Event;
#[cfg(test)]
pub use fixture::TestDatabase;
pub use folders::FolderNames;
pub use history::{OperationRecord, Run, RunFilter, RunSummary};
pub use lease::{Claim, LEASE_TIME, Lease};
pub use memos::{Memo, Memos};
pub use notices::{Notice, NoticedDrift, NoticedRun, NoticedUnmanaged};
pub use outbox::{Delivery, Expired};
pub use pause::Pause;
pub use previews::{PreviewLease, PreviewRun};
pub use private::{PrivateError, PrivatePostgres};
pub use producers::Producer;
pub use replicas::{Heartbeat, Presence};
pub use requests::{Request, RequestError, Requests};
pub use revision::Revision;
pub use roster::{Member, RenameError};
pub use run_cause::{ChangedValue, RunCause, RunCauseCode};
pub use run_state::RunPhase;
pub use runs::{Conclusion, RunChange, RunOrigin, RunTarget, RunWrite};
pub use sessions::NewSession;
pub use snapshot::{LiveRun, StoredStack};
pub use stacks::{Check, StackRecord};
pub use time::Time;
pub use tokens::{NewToken, Token};
pub use under_way::UnderWay;
pub use versions::Version;
pub use words::{
    BackendMode, CheckResult, PlanFormat, RequestKind, RunKind, RunStatus, SessionEnd, StackStatus,
    TokenStatus, Trigger,
};

pub use crate::settings::{Role, Scope};
