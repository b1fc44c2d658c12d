//! What has caused a run. Stored data has this form, and so has the API.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

/// One of the things that a run's changes come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunCause {
    pub code: RunCauseCode,
    pub message: String,
    /// The object, data source, provider or module that it is about.
    pub source: Option<String>,
    /// What has changed in the source, with secrets hidden.
    pub values: Vec<ChangedValue>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunCauseCode {
    Version,
    Drift,
    Deletion,
    Answer,
    RemoteState,
    Attribute,
    Expiry,
    Provider,
    Configuration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangedValue {
    pub path: String,
    pub old: Json,
    pub new: Json,
}

impl std::fmt::Display for ChangedValue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {} -> {}", self.path, self.old, self.new)
    }
}
