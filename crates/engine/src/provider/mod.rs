//! Providers: their schemas, the calls that the engine makes, and the processes that answer them.

mod builtin;
mod checking;
pub mod command;
pub mod credentials;
mod guard;
pub mod identity_token;
mod plugin;
pub mod pool;
mod processes;
pub mod sandbox;
mod schema;
pub mod ssh;
mod stored;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;

pub use builtin::{Backends, Location};
pub use checking::{Answers, Checking, Depth};
pub use plugin::{SchemaCache, wire};
pub use processes::{Binary, Processes};
pub use schema::{
    Attribute, Block, NestedBlock, Nesting, Parameter, ProviderSchema, ResourceType, Signature,
};

use crate::lang::functions::FunctionError;
use crate::lang::{Diagnostic, Severity};
use crate::module::addr::ProviderSource;
use crate::state::Attributes;
use crate::value::{Path, Value};

/// How long one create, update, delete or provisioner may take, if the user has said so.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct OperationTimeout(pub Option<Duration>);

impl OperationTimeout {
    /// By default a provider's own time-out comes first, and some of those are a day or two.
    pub fn of_apply(self) -> Duration {
        self.0.unwrap_or(Duration::from_secs(7 * 24 * 3600))
    }

    /// For what has no time-out of its own, such as a provisioner.
    pub fn of_command(self) -> Duration {
        self.0.unwrap_or(Duration::from_secs(2 * 3600))
    }
}

/// Where one run gets its providers.
#[async_trait]
pub trait Providers: Send + Sync {
    async fn schema(&self, source: &ProviderSource) -> Result<Arc<ProviderSchema>, Diagnostic>;

    /// A provider for the calls that need no configuration.
    async fn unconfigured(&self, source: &ProviderSource) -> Result<Arc<dyn Provider>, Diagnostic>;

    /// A provider that has validated `config` and been configured with it, and with nothing else.
    async fn configured(&self, source: &ProviderSource, config: &Value)
    -> Reply<Arc<dyn Provider>>;

    /// Asks every running provider to cut its calls short. They still answer them.
    async fn interrupt(&self) {}

    /// Ends the use of every provider handed out so far. Later calls get fresh ones.
    async fn release(&self);
}

/// Values go in and come out unmarked, with the type that the schema gives.
#[async_trait]
pub trait Provider: Send + Sync {
    /// Checks the body of a `provider` block.
    async fn validate_config(&self, config: &Value) -> Reply<()>;

    /// Checks the body of a resource, data or ephemeral block.
    async fn validate(&self, kind: &ResourceType, config: &Value) -> Reply<()>;

    /// Reads stored attributes, which an older schema may have written.
    async fn upgrade(&self, kind: &ResourceType, version: u64, stored: &Attributes)
    -> Reply<Value>;

    /// The object as it is now, or null if it is gone.
    async fn read(&self, kind: &ResourceType, current: &Remote) -> Reply<Remote>;

    async fn plan(&self, kind: &ResourceType, request: PlanRequest<'_>) -> Reply<Planned>;

    /// A reply with errors still has a value if the provider answered. Without one, nobody knows
    /// what happened to the object.
    async fn apply(&self, kind: &ResourceType, request: ApplyRequest<'_>) -> Reply<Applied>;

    async fn read_data(&self, kind: &ResourceType, config: &Value) -> Reply<Value>;

    /// All objects of the type that it can see.
    async fn list(&self, _: &ResourceType, _: &Pace<'_>) -> Reply<Vec<Listed>> {
        Reply::failed(Listed::unsupported())
    }

    /// The one object that `id` names, with just enough in it for a read.
    async fn import(&self, kind: &ResourceType, id: &str) -> Reply<Remote>;

    /// As `import`. `identity` is converted to the provider's schema for it.
    async fn import_by_identity(&self, kind: &ResourceType, identity: &Value) -> Reply<Remote>;

    /// Turns a stored object of another resource type into one of `kind`.
    async fn move_state(&self, kind: &ResourceType, source: MoveSource<'_>) -> Reply<Remote>;

    /// Opens an ephemeral resource, which must be closed again.
    async fn open(&self, kind: &ResourceType, config: &Value) -> Reply<(Value, KeepAlive)>;

    async fn renew(&self, kind: &ResourceType, private: &[u8]) -> Reply<KeepAlive>;

    async fn close(&self, kind: &ResourceType, private: &[u8]) -> Reply<()>;

    /// Calls a function with arguments that already fit its signature.
    async fn call(
        &self,
        name: &str,
        signature: &Signature,
        arguments: &[Value],
    ) -> Result<Value, FunctionError>;
}

pub struct Reply<T> {
    /// `None` only together with an error.
    pub value: Option<T>,
    pub problems: Vec<Problem>,
}

/// An error or a warning from a provider.
#[derive(Clone, Debug)]
pub struct Problem {
    pub diagnostic: Diagnostic,
    /// The place in the configuration that it is about. Empty for the whole block.
    pub attribute: Path,
}

/// An object with the data that only its provider reads.
#[derive(Clone)]
pub struct Remote {
    pub value: Value,
    pub private: Vec<u8>,
    /// A call upgrades one of an older version, and refuses one of a newer.
    pub identity: Option<Identity>,
}

/// What names an object in its API, in the form that a state file keeps.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub version: u64,
    pub data: serde_json::Value,
}

/// Returns when the next object may be read.
pub type Pace<'a> = dyn Fn() -> futures_util::future::BoxFuture<'a, ()> + Sync + 'a;

pub struct Listed {
    pub identity: Identity,
    /// For people.
    pub name: String,
    /// Null if the provider has not given it.
    pub value: Value,
}

impl Listed {
    pub fn unsupported() -> Diagnostic {
        Diagnostic::error("its provider cannot list it")
    }
}

/// A stored object as its old resource type wrote it.
#[derive(Clone, Copy)]
pub struct MoveSource<'a> {
    pub provider: &'a ProviderSource,
    pub kind: &'a str,
    pub version: u64,
    pub attributes: &'a Attributes,
    pub private: &'a [u8],
    pub identity: Option<&'a Identity>,
}

/// What keeps an ephemeral resource open.
#[derive(Clone)]
pub struct KeepAlive {
    pub private: Vec<u8>,
    pub renew_at: Option<Timestamp>,
}

#[derive(Clone, Copy)]
pub struct PlanRequest<'a> {
    /// Null for a create.
    pub prior: &'a Remote,
    /// Null for a delete, as `config` is.
    pub proposed: &'a Value,
    pub config: &'a Value,
}

#[derive(Clone)]
pub struct Planned {
    pub object: Remote,
    pub requires_replace: Vec<Path>,
    /// The provider is built on the old SDK, which cannot keep every rule.
    pub legacy: bool,
}

#[derive(Clone, Copy)]
pub struct ApplyRequest<'a> {
    pub prior: &'a Value,
    pub planned: &'a Remote,
    pub config: &'a Value,
}

pub struct Applied {
    pub object: Remote,
    pub legacy: bool,
}

impl Remote {
    pub fn unmarked(&self) -> Self {
        Self { value: self.value.unmarked_deep(), ..self.clone() }
    }

    pub fn new(value: Value, private: Vec<u8>) -> Self {
        Self { value, private, identity: None }
    }
}

impl From<Diagnostic> for Problem {
    fn from(diagnostic: Diagnostic) -> Self {
        Self { diagnostic, attribute: Path::default() }
    }
}

impl<T> Reply<T> {
    pub fn ok(value: T) -> Self {
        Self { value: Some(value), problems: Vec::new() }
    }

    pub fn failed(diagnostic: Diagnostic) -> Self {
        Self { value: None, problems: vec![diagnostic.into()] }
    }

    /// Reads the value, if there is one. A failure joins the problems.
    pub fn and_then<U>(self, read: impl FnOnce(T) -> Result<U, Diagnostic>) -> Reply<U> {
        let Self { value, mut problems } = self;
        let value = value.and_then(|value| read(value).map_err(|e| problems.push(e.into())).ok());
        Reply { value, problems }
    }

    pub fn has_errors(&self) -> bool {
        self.problems.iter().any(|problem| problem.diagnostic.severity == Severity::Error)
    }
}
