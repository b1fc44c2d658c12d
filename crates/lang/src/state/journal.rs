//! How changes to state are made durable, one small write at a time.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Object, Output};
use crate::module::addr::ObjectAddr;
use crate::value::Name;

/// A state file or a database, locked for one run.
#[async_trait]
pub trait Journal: Send + Sync {
    /// The serial of the state as it is stored now.
    async fn serial(&self) -> Result<u64, JournalError>;

    /// Stores all of the edits or none, durably, and raises the serial. The cost must not depend
    /// on the size of the state. Calls for different objects run at the same time.
    async fn commit(&self, edits: Vec<Edit>) -> Result<(), JournalError>;
}

#[derive(Debug, thiserror::Error)]
#[error("cannot save the state: {0}")]
pub struct JournalError(pub Box<dyn std::error::Error + Send + Sync>);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    Put(ObjectAddr, Arc<Object>),
    Remove(ObjectAddr),
    SetOutput(Name, Output),
    RemoveOutput(Name),
    /// Committed before a provider is called.
    Open(Intent),
    /// Committed together with the call's result.
    Close(Uuid),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Intent {
    pub id: Uuid,
    pub object: ObjectAddr,
    pub operation: Operation,
    /// What the object was to become, with null for each unknown. It may hold secrets.
    pub planned: Option<Arc<Object>>,
}

/// One provider call on one object. A replacement is a `Delete` and a `Create`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Create,
    Read,
    Update,
    Delete,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Create => "create",
            Self::Read => "read",
            Self::Update => "update",
            Self::Delete => "delete",
        })
    }
}
