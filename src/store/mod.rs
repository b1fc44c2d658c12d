//! What the daemon keeps: all SQL, the encryption of what goes there, and the data folder.
//!
//! Anyone reads through a [`Store`]. Only the holder of a stack's [`Lease`] writes to that stack,
//! approvals and requests aside. A person's [`Revision`] of the state ends that lease's right to write.

mod answers;
mod audit;
mod cause;
mod cipher;
mod client_lock;
mod conditions;
mod connect;
mod data_dir;
mod database;
mod drift;
mod events;
#[cfg(test)]
pub mod fixture;
mod history;
mod journal;
mod keys;
mod late;
mod lease;
mod memos;
mod notices;
mod outbox;
mod pause;
pub mod plans;
mod previews;
mod private;
mod producers;
mod readiness;
mod recovery;
mod replicas;
mod requests;
mod retention;
mod revision;
mod roster;
mod rotation;
pub mod run_state;
pub mod runs;
mod scope;
mod sealing;
mod sessions;
pub mod snapshot;
mod stacks;
mod state;
#[cfg(test)]
mod tests;
mod time;
mod tokens;
mod transitions;
mod under_way;
mod versions;
mod words;

pub use answers::Answer;
pub use audit::{AuditEntry, AuditFilter, AuditRecord, is_audited};
pub use cause::{Cause, CauseCode, Predecessor, ProducerState, describe, some_of};
pub use cipher::{Cipher, CipherError, DatabaseKind, Digester};
pub use client_lock::{ClientLock, Refusal};
pub use conditions::{Condition, ConditionType, Progress, derive_reason, derive_status};
pub use connect::{Servers, SetupError};
pub use data_dir::{DataDir, DataDirError};
pub use database::{Page, RunId, StackId, Store, StoreError};
pub use drift::{DriftDetail, DriftRecord};
pub use events::Event;
#[cfg(test)]
pub use fixture::TestDatabase;
pub use history::{OperationRecord, Run, RunFilter, RunSummary};
pub use lease::{Claim, LEASE_TIME, Lease};
pub use memos::{Memo, Memos};
pub use notices::{Notice, NoticedDrift, NoticedRun};
pub use outbox::{Delivery, Expired};
pub use pause::Pause;
pub use previews::{PreviewLease, PreviewRun};
pub use private::{PrivateError, PrivatePostgres};
pub use producers::Producer;
pub use replicas::Presence;
pub use requests::{Request, RequestError, Requests};
pub use revision::Revision;
pub use roster::{Member, RenameError};
pub use run_state::RunPhase;
pub use runs::{Conclusion, RunChange, RunOrigin, RunTarget, RunWrite};
pub use scope::Scope;
pub use sessions::NewSession;
pub use snapshot::{LiveRun, StoredStack};
pub use stacks::{Check, StackRecord};
pub use time::Time;
pub use tokens::{NewToken, Token};
pub use under_way::UnderWay;
pub use versions::Version;
pub use words::{
    CheckResult, PlanFormat, RequestKind, Role, RunKind, RunStatus, StackStatus, TokenStatus,
    Trigger,
};
