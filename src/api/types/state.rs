//! A stack's state: its contents, its history, its lock, and what edits to it have done.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::store::{self, RunId, Time, Version};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Resource {
    pub address: String,
    #[schemars(extend("enum" = ["managed", "data"]))]
    pub mode: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub provider: String,
    pub tainted: bool,
    /// Whether the last check did not find it.
    pub gone: bool,
    /// As they were last seen.
    pub attributes: Json,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Output {
    pub name: String,
    pub sensitive: bool,
    pub value: Json,
}

/// An entry in the history of a stack's state.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct StateVersion {
    pub serial: i64,
    pub at: Time,
    /// `run`, `refresh`, or what a person did.
    pub action: String,
    pub by: Option<String>,
    pub run: Option<RunId>,
    /// How many managed objects and outputs were written or removed.
    pub changed: i64,
    pub detail: Json,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ClientLock {
    pub id: String,
    /// As the client describes itself.
    pub who: String,
    operation: String,
    since: Time,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Stored {
    pub serial: u64,
    pub lineage: String,
    pub objects: usize,
    pub outputs: usize,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Removed {
    /// Of the new version, or null in a dry run.
    pub serial: Option<u64>,
    pub removed: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Moved {
    /// Of the new version, or null in a dry run.
    pub serial: Option<u64>,
    pub moved: Vec<MovedInstance>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct MovedInstance {
    pub from: String,
    pub to: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RolledBack {
    /// Of the new version.
    pub serial: u64,
}

impl From<Version> for StateVersion {
    fn from(Version { serial, at, action, by, run, changed, detail, .. }: Version) -> Self {
        Self { serial, at, action, by, run, changed, detail }
    }
}

impl From<store::ClientLock> for ClientLock {
    fn from(store::ClientLock { id, who, operation, since }: store::ClientLock) -> Self {
        Self { id, who, operation, since: Time(since) }
    }
}
