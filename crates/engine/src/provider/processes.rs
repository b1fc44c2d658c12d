//! Providers as fresh processes, for one run.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::builtin::BuiltIn;
use super::plugin::{CallObserver, Launch, Plugin, SchemaCache};
use super::sandbox::Sandbox;
use super::{Backends, OperationTimeout, Provider, ProviderSchema, Providers, Reply};
use crate::lang::functions::FileAccess;
use crate::lang::{Diagnostic, SecretSet};
use crate::module::addr::ProviderSource;
use crate::value::Value;

/// An installed provider.
#[derive(Clone, Debug, PartialEq)]
pub struct Binary {
    /// Absolute, because the program runs in another folder.
    pub path: PathBuf,
    pub version: semver::Version,
}

/// Starts each provider when it is first needed. Dropping it kills those that still run.
pub struct Processes {
    installed: BTreeMap<ProviderSource, Installed>,
    folder: PathBuf,
    environment: BTreeMap<OsString, OsString>,
    sandbox: Option<Sandbox>,
    observer: Option<CallObserver>,
    operation_timeout: OperationTimeout,
    schemas: Arc<SchemaCache>,
    built_in: BuiltIn,
    running: Mutex<Vec<Arc<Plugin>>>,
}

struct Installed {
    binary: Binary,
    first: tokio::sync::Mutex<Option<First>>,
}

/// The process that answers every call that needs no configuration, and takes the first one.
struct First {
    /// A failure is kept too, so that each caller does not wait for it again.
    plugin: Result<Arc<Plugin>, Diagnostic>,
    claimed: bool,
}

impl Processes {
    /// `folder` is the root module's, and `environment` is all that a provider inherits.
    pub fn new(
        binaries: BTreeMap<ProviderSource, Binary>,
        folder: PathBuf,
        environment: BTreeMap<OsString, OsString>,
    ) -> Self {
        let installed = binaries
            .into_iter()
            .map(|(source, binary)| (source, Installed { binary, first: Default::default() }));
        let installed = installed.collect();
        let built_in = BuiltIn { folder: folder.clone(), ..BuiltIn::default() };
        Self {
            installed,
            folder,
            environment,
            sandbox: None,
            observer: None,
            operation_timeout: OperationTimeout::default(),
            schemas: Arc::default(),
            built_in,
            running: Mutex::default(),
        }
    }

    /// Tells `observer` of each call to a process: its name in protocol 6, and whether it went
    /// without an error.
    pub fn on_call(
        mut self,
        observer: impl Fn(&ProviderSource, &'static str, bool) + Send + Sync + 'static,
    ) -> Self {
        self.observer = Some(Arc::new(observer));
        self
    }

    /// Takes schemas from `schemas`, and adds those that it lacks.
    pub fn sharing(mut self, schemas: Arc<SchemaCache>) -> Self {
        self.schemas = schemas;
        self
    }

    /// The deadline of each apply call. Those of other calls follow from it.
    pub fn within(mut self, operation_timeout: OperationTimeout) -> Self {
        self.operation_timeout = operation_timeout;
        self
    }

    /// Where `terraform_remote_state` looks before it looks for a file.
    pub fn reading(mut self, backends: impl Backends + 'static) -> Self {
        self.built_in.backends = Some(Arc::new(backends));
        self
    }

    /// The secrets of the run that these providers serve.
    pub fn secrets(&self) -> &SecretSet {
        &self.built_in.secrets
    }

    /// Which files `terraform_remote_state` may read.
    pub fn confined_to(mut self, access: Arc<FileAccess>) -> Self {
        self.built_in.file_access = access;
        self
    }

    /// Where the processes run.
    pub fn in_sandbox(mut self, sandbox: Option<Sandbox>) -> Self {
        self.sandbox = sandbox;
        self
    }

    /// The same providers, for processes that get other credentials.
    pub fn with_credentials(
        &self,
        environment: BTreeMap<OsString, OsString>,
        sandbox: Option<Sandbox>,
    ) -> Self {
        let binaries =
            self.installed.iter().map(|(source, it)| (source.clone(), it.binary.clone()));
        let mut other = Self::new(binaries.collect(), self.folder.clone(), environment);
        (other.observer, other.built_in) = (self.observer.clone(), self.built_in.clone());
        other.in_sandbox(sandbox).within(self.operation_timeout).sharing(Arc::clone(&self.schemas))
    }

    pub fn sandbox(&self) -> Option<&Sandbox> {
        self.sandbox.as_ref()
    }

    pub fn environment(&self) -> &BTreeMap<OsString, OsString> {
        &self.environment
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(super) fn operation_timeout(&self) -> OperationTimeout {
        self.operation_timeout
    }

    pub(super) fn binary(&self, source: &ProviderSource) -> Result<&Binary, Diagnostic> {
        self.installed(source).map(|installed| &installed.binary)
    }

    fn installed(&self, source: &ProviderSource) -> Result<&Installed, Diagnostic> {
        let missing = || Diagnostic::error(format!("the provider {source} is not installed"));
        self.installed.get(source).ok_or_else(missing)
    }

    async fn start(&self, source: &ProviderSource) -> Result<Arc<Plugin>, Diagnostic> {
        let plugin = Arc::new(self.launch(source, None, false).await?);
        self.running.lock().push(plugin.clone());
        Ok(plugin)
    }

    /// A process that is the caller's to keep. With a `shared_folder` it runs there, and other
    /// stacks may use it.
    pub(super) async fn launch(
        &self,
        source: &ProviderSource,
        shared_folder: Option<&Path>,
        is_rate_limited: bool,
    ) -> Result<Plugin, Diagnostic> {
        let Installed { binary, .. } = self.installed(source)?;
        let environment = &self.environment;
        let launch = Launch {
            source,
            binary,
            folder: shared_folder.unwrap_or(&self.folder),
            sandbox: self.sandbox.as_ref(),
            is_shared: shared_folder.is_some(),
            is_rate_limited,
            environment,
            observer: self.observer.clone(),
            operation_timeout: self.operation_timeout,
        };
        self.schemas.start(launch).await
    }

    async fn with_first<T>(
        &self,
        source: &ProviderSource,
        take: impl FnOnce(&mut First) -> Result<T, Diagnostic>,
    ) -> Result<T, Diagnostic> {
        let mut slot = self.installed(source)?.first.lock().await;
        match &mut *slot {
            Some(first) => take(first),
            None => take(slot.insert(First { plugin: self.start(source).await, claimed: false })),
        }
    }

    /// A process that nobody has configured, and that nobody else will.
    async fn claim(&self, source: &ProviderSource) -> Result<Arc<Plugin>, Diagnostic> {
        let claim = |first: &mut First| {
            let plugin = first.plugin.clone()?;
            Ok((!mem::replace(&mut first.claimed, true)).then_some(plugin))
        };
        match self.with_first(source, claim).await? {
            Some(plugin) => Ok(plugin),
            None => self.start(source).await,
        }
    }
}

#[async_trait]
impl Providers for Processes {
    async fn schema(&self, source: &ProviderSource) -> Result<Arc<ProviderSchema>, Diagnostic> {
        if source.is_built_in() {
            return Ok(BuiltIn::schema());
        }
        let program = &self.installed(source)?.binary.path;
        if let Some(known) = self.schemas.known(program, &self.environment).await {
            return Ok(known.schema.clone());
        }
        let plugin = self.with_first(source, |first| first.plugin.clone()).await?;
        Ok(plugin.announcement().schema.clone())
    }

    async fn unconfigured(&self, source: &ProviderSource) -> Result<Arc<dyn Provider>, Diagnostic> {
        if source.is_built_in() {
            return Ok(Arc::new(self.built_in.clone()));
        }
        Ok(self.with_first(source, |first| first.plugin.clone()).await?)
    }

    async fn configured(
        &self,
        source: &ProviderSource,
        config: &Value,
    ) -> Reply<Arc<dyn Provider>> {
        if source.is_built_in() {
            return Reply::ok(Arc::new(self.built_in.clone()));
        }
        match self.claim(source).await {
            Ok(plugin) => plugin.configure(config).await.and_then(|()| Ok(plugin as _)),
            Err(failure) => Reply::failed(failure),
        }
    }

    async fn interrupt(&self) {
        let running = self.running.lock().clone();
        join_all(running.iter().map(|plugin| plugin.interrupt())).await;
    }

    async fn release(&self) {
        for installed in self.installed.values() {
            *installed.first.lock().await = None;
        }
        // They stay listed until they have stopped, in case this future is dropped.
        let stopping = self.running.lock().clone();
        join_all(stopping.iter().map(|plugin| plugin.stop())).await;
        self.running
            .lock()
            .retain(|plugin| !stopping.iter().any(|other| Arc::ptr_eq(plugin, other)));
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        self.running.lock().iter().for_each(|plugin| plugin.kill());
    }
}
