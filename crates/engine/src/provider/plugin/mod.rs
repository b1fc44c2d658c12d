//! Providers that run as processes and speak plugin protocol 5 or 6.

mod cache;
mod calls;
mod connection;
mod handshake;
mod identity;
mod list;
mod output;
mod process;
mod schema;
mod tls;
mod tuning;
mod values;
pub mod wire;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

pub use cache::SchemaCache;
pub use connection::CallObserver;
pub use process::Memory;
pub use schema::Announcement;
pub use values::packed;

use super::Binary;
use super::sandbox::Sandbox;
use crate::lang::Diagnostic;
use crate::module::addr::ProviderSource;
use crate::provider::OperationTimeout;
use connection::Connection;
use process::Program;

/// How to start one provider.
pub struct Launch<'a> {
    pub source: &'a ProviderSource,
    pub binary: &'a Binary,
    /// Providers resolve relative paths against it.
    pub folder: &'a Path,
    pub environment: &'a BTreeMap<OsString, OsString>,
    pub sandbox: Option<&'a Sandbox>,
    /// Whether other stacks may use the process too.
    pub is_shared: bool,
    /// Whether it only serves checks, whose reads have a limit.
    pub is_rate_limited: bool,
    pub observer: Option<CallObserver>,
    pub operation_timeout: OperationTimeout,
}

/// One running provider. Dropping it kills the process.
pub struct Plugin {
    connection: Connection,
    announcement: Arc<Announcement>,
}

impl Launch<'_> {
    async fn connect(self) -> Result<Connection, Diagnostic> {
        let name = format!("the provider {} {}", self.source, self.binary.version);
        let mut command = Command::new(&self.binary.path);
        command.current_dir(self.folder).env_clear();
        let environment =
            super::identity_token::filled_in(self.environment).map_err(Diagnostic::error)?;
        command.envs(tuning::defaults(self.source, self.is_rate_limited)).envs(environment);
        let mut sandbox = self.sandbox.cloned();
        if let Some(sandbox) = &mut sandbox {
            sandbox.readable.extend(self.binary.path.parent().map(Path::to_owned));
            // In a mirror that is unpacked, it may be a link.
            sandbox.readable.push(self.binary.path.clone());
        }
        let program = Program { command, sandbox, is_shared: self.is_shared };
        Connection::open(name, self.source, program, self.observer, self.operation_timeout).await
    }
}

impl Plugin {
    /// `known` is what an earlier process of the same binary announced.
    async fn start(
        launch: Launch<'_>,
        known: Option<Arc<Announcement>>,
    ) -> Result<Self, Diagnostic> {
        let connection = launch.connect().await?;
        let announcement = match known {
            Some(known) if known.capabilities.schema_call_is_optional => known,
            // Any other provider may do some of its set-up in this call.
            Some(known) => schema::ask(&connection).await.map(|_| known)?,
            None => Arc::new(schema::checked(&connection, schema::record(&connection).await?)?),
        };
        Ok(Self { connection, announcement })
    }

    pub fn announcement(&self) -> &Arc<Announcement> {
        &self.announcement
    }

    pub async fn interrupt(&self) {
        self.connection.interrupt().await;
    }

    /// Asks the process to end, and kills it if it does not.
    pub async fn stop(&self) {
        self.connection.close().await;
    }

    pub fn memory(&self) -> Memory {
        self.connection.memory()
    }

    pub fn kill(&self) {
        self.connection.kill();
    }
}
