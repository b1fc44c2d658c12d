//! Clients of the backends in which OpenTofu and Terraform keep state. Each keeps its backend's own
//! conventions for locks, so that all three programs can share a state.

mod arguments;
mod aws;
mod azure;
mod azure_login;
mod client;
mod dynamodb;
mod encryption;
mod gcs;
mod http;
mod local;
mod pg;
mod place;
mod reader;
mod remote;
mod s3;
mod signing;
mod transport;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::arguments::Arguments;
pub use self::client::{BackendAccess, BackendClient, Download};
pub use self::local::state_file;
pub use self::place::place;
pub use self::reader::BackendReader;
use crate::provider::Location;

const READABLE: [&str; 8] = ["azurerm", "cloud", "gcs", "http", "local", "pg", "remote", "s3"];

/// No message quotes a credential.
#[derive(Debug, thiserror::Error)]
pub enum BackendError {
    #[error("aplomb cannot read the `{0}` backend")]
    Unsupported(String),
    #[error("aplomb cannot write {0}")]
    ReadOnly(&'static str),
    #[error("aplomb does not honour the argument `{name}` of the `{backend}` backend{}", nearest.as_ref().map(|it| format!("; did you mean `{it}`?")).unwrap_or_default())]
    Argument { backend: String, name: String, nearest: Option<String> },
    #[error("the `{backend}` backend needs {wanted} as its `{name}`")]
    Invalid { backend: String, name: String, wanted: &'static str },
    #[error("cannot get credentials: {0}")]
    Credentials(String),
    #[error("the server answered {status}{detail}")]
    Refused { status: ureq::http::StatusCode, detail: String },
    #[error("{0}")]
    Failed(String),
}

type Result<T, E = BackendError> = std::result::Result<T, E>;

/// As OpenTofu stores it, and shows it to whoever finds the state locked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct LockInfo {
    #[serde(rename = "ID")]
    pub id: String,
    pub operation: String,
    pub info: String,
    pub who: String,
    pub version: String,
    pub created: Option<Timestamp>,
    pub path: String,
}

/// One state in one backend. Everything blocks.
trait Backend: Send {
    /// It changes whenever the state does, and takes no download. `None` if there is no state.
    fn version(&mut self) -> Result<Option<String>>;

    fn read(&mut self) -> Result<Vec<u8>>;

    /// Who has the lock, as far as a read can tell.
    fn holder(&mut self) -> Result<Option<LockInfo>>;

    /// Gives the holder instead if there is one. That may be the caller, from before a crash.
    fn lock(&mut self, lock: &LockInfo) -> Result<Option<LockInfo>>;

    /// Leaves another's lock alone.
    fn unlock(&mut self, lock: &LockInfo) -> Result<()>;

    /// Call `version` first. A backend that can, refuses to replace any other version than that.
    fn write(&mut self, state: &[u8], lock: &LockInfo) -> Result<()>;
}

pub fn is_readable(backend: &str) -> bool {
    READABLE.contains(&backend)
}

/// Refuses an argument that aplomb would not honour. It sends nothing.
pub fn check_arguments(location: &Location) -> Result<()> {
    let known: &[&str] = match location.backend.as_str() {
        "azurerm" => &[azure::ARGUMENTS, azure_login::ARGUMENTS],
        "cloud" | "remote" => &[remote::ARGUMENTS],
        "gcs" => &[gcs::ARGUMENTS],
        "http" => &[http::ARGUMENTS],
        "local" => &["path workspace_dir"],
        "pg" => &[pg::ARGUMENTS],
        "s3" => &[s3::ARGUMENTS, aws::ARGUMENTS, aws::WITHOUT_EFFECT, dynamodb::ARGUMENTS],
        other => return Err(BackendError::Unsupported(other.to_owned())),
    };
    Arguments { location, environment: &Default::default() }.refuse_others(&known.join(" "))
}

impl LockInfo {
    /// A lock that cannot be understood is a lock all the same.
    fn decode(bytes: &[u8]) -> Self {
        serde_json::from_slice(bytes).unwrap_or_default()
    }

    /// OpenTofu frees a lock in DynamoDB only if its own spelling of it is the stored one.
    fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }
}

impl BackendError {
    /// Whether the request is known to have had no effect.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::Refused { status, .. } => status.is_client_error(),
            Self::Failed(_) => false,
            _ => true,
        }
    }

    fn failed(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }
}
