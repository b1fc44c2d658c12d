//! The backend that a stack declares: watching it, moving in from it, and writing back to it.
//! `docs/backends.md` has the rules.

mod connection;
mod migrate;
mod sync;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::connection::{Probe, place_of};
pub use self::migrate::{Migration, MigrationError, MigrationGoal, MigrationResult, migrate};
pub use self::sync::BackendSync;
use crate::runner::DeclaredBackend;
use crate::state::{self, State};
use crate::store::{self, Memo, Memos, StackId, Store, StoreError};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct BackendMemo {
    /// As the last commit that loaded has it.
    declared: Option<DeclaredBackend>,
    /// What the backend held when it was last read.
    copy: Option<RemoteCopy>,
    /// The stack's own state at the time when the copy last agreed with it.
    agreed: Option<Agreed>,
    /// The hash of what is being written, so that a crash does not make it look like another's.
    sending: Option<Vec<u8>>,
    /// Every lock of this stack has this id, so any replica can reclaim one.
    lock_id: String,
    /// Set from before the lock is taken until it is known to be free. Not every backend tells.
    may_hold_lock: bool,
    /// The backend is configured without one.
    lacks_lock: bool,
    /// Where the state was written back before, and where a stale copy still is.
    former_places: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct RemoteCopy {
    version: String,
    serial: u64,
    was_encrypted: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Agreed {
    serial: u64,
    /// A serial also rises for what no state file has.
    content: Vec<u8>,
}

/// Whether nothing would show that another program is applying the stack.
pub fn lacks_lock(memos: &Memos) -> Result<bool, StoreError> {
    Ok(memos.get::<BackendMemo>()?.is_some_and(|it| it.lacks_lock))
}

pub async fn was_at(store: &Store, stack: StackId, place: &str) -> Result<bool, StoreError> {
    let memo: Option<BackendMemo> = store::memos::load(store, stack).await?;
    Ok(memo.is_some_and(|it| it.former_places.contains(place)))
}

impl Memo for BackendMemo {
    const SUBJECT: &'static str = "backend";
}

impl Default for BackendMemo {
    fn default() -> Self {
        let lock_id = uuid::Uuid::new_v4().to_string();
        Self {
            declared: None,
            copy: None,
            agreed: None,
            sending: None,
            lock_id,
            may_hold_lock: false,
            lacks_lock: false,
            former_places: BTreeSet::new(),
        }
    }
}

impl BackendMemo {
    fn version(&self) -> Option<&str> {
        self.copy.as_ref().map(|it| it.version.as_str())
    }

    /// A migration runs beside the stack's holder, which must not take that lock for its own.
    fn migration_lock_id(&self) -> String {
        // Azure takes only a UUID.
        let hash = Sha256::digest(&self.lock_id);
        uuid::Builder::from_random_bytes(std::array::from_fn(|at| hash[at])).into_uuid().to_string()
    }

    /// Whether `own` has anything that the copy lacks.
    fn is_ahead(&self, own: &State) -> bool {
        self.agreed
            .as_ref()
            .is_none_or(|it| it.serial != own.serial && it.content != Agreed::on(own).content)
    }
}

impl Agreed {
    fn on(own: &State) -> Self {
        let content = state::encode(&State { serial: 0, ..own.clone() }).unwrap_or_default();
        Self { serial: own.serial, content: Sha256::digest(content).to_vec() }
    }
}
