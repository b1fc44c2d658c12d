//! What the daemon keeps: all SQL, the encryption of what goes there, and the data folder.
//!
//! Anyone reads through a [`Store`]. Only the holder of a stack's [`Lease`] writes to that stack,
//! approvals and requests aside.

mod cipher;
mod data_dir;
mod database;
mod drift;
mod history;
mod journal;
mod lease;
mod private;
mod runs;
mod stacks;
mod state;
#[cfg(test)]
mod tests;
mod words;

pub use cipher::{Cipher, CipherError, DatabaseKind, Digester};
pub use data_dir::{DataDir, DataDirError};
pub use database::{Page, RunId, StackId, Store, StoreError};
pub use drift::{DriftDetail, DriftRecord};
pub use history::{Answer, OperationRecord, Run, RunFilter};
pub use lease::{Claim, LEASE_TIME, Lease};
pub use private::{PrivateError, PrivatePostgres};
pub use runs::{Conclusion, NewRun, Note, Notes, PlanRecord, Standing};
pub use stacks::{Check, StackRecord};
pub use words::{Basis, CheckResult, PlanFormat, RunStatus, StackStatus, Trigger};
