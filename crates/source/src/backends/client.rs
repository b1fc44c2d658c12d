//! One state in any backend, for async callers. Each call is made in the stack's sandbox.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::arguments::Arguments;
use super::{
    Backend, BackendError, LockInfo, Result, azure, encryption, gcs, http, local, pg, remote, s3,
};
use crate::Environment;
use crate::provider::sandbox::Sandbox;
use crate::provider::{Location, identity_token};

/// What a stack reaches its backends with.
#[derive(Clone, Default)]
pub struct BackendAccess {
    pub environment: Environment,
    /// The root module's, where relative paths start.
    pub folder: PathBuf,
    pub sandbox: Option<Sandbox>,
    /// Those that may open an encrypted state.
    pub passphrases: Vec<String>,
}

/// It connects at its first call, and keeps its credentials until one fails.
#[derive(Clone)]
pub struct BackendClient(Arc<Inner>);

struct Inner {
    location: Location,
    access: BackendAccess,
    backend: Mutex<Option<Box<dyn Backend>>>,
}

pub struct Download {
    /// A state file in clear.
    pub bytes: Vec<u8>,
    pub was_encrypted: bool,
}

impl BackendClient {
    pub fn new(location: Location, mut access: BackendAccess) -> Self {
        if let Some(sandbox) = &access.sandbox {
            let own = [("HOME", &sandbox.home), ("TMPDIR", &sandbox.temp)];
            access.environment.extend(
                own.into_iter().filter_map(|(name, it)| Some((name.into(), it.clone()?.into()))),
            );
        }
        Self(Arc::new(Inner { location, access, backend: Mutex::default() }))
    }

    /// What aplomb cannot write, if that is so here.
    pub fn read_only(&self) -> Option<&'static str> {
        matches!(self.0.location.backend.as_str(), "remote" | "cloud").then_some(remote::READ_ONLY)
    }

    pub fn has_lock(&self) -> bool {
        let Inner { location, access, .. } = &*self.0;
        let arguments = Arguments { location, environment: &access.environment };
        match location.backend.as_str() {
            "s3" => arguments.is_true("use_lockfile") || arguments.text("dynamodb_table").is_some(),
            "http" => arguments.text("lock_address TF_HTTP_LOCK_ADDRESS").is_some(),
            _ => true,
        }
    }

    /// It changes whenever the state does. `None` if there is no state.
    pub async fn version(&self) -> Result<Option<String>> {
        self.call(|backend| backend.version()).await
    }

    pub async fn download(&self) -> Result<Download> {
        let passphrases = self.0.access.passphrases.clone();
        self.call(move |backend| {
            let bytes = backend.read()?;
            let clear = encryption::decrypt(&bytes, &passphrases)?;
            Ok(Download { was_encrypted: clear.is_some(), bytes: clear.unwrap_or(bytes) })
        })
        .await
    }

    /// Who has the lock, as far as a read can tell.
    pub async fn holder(&self) -> Result<Option<LockInfo>> {
        self.call(|backend| backend.holder()).await
    }

    /// Gives the holder instead, if that has another id.
    pub async fn lock(&self, lock: &LockInfo) -> Result<Option<LockInfo>> {
        let lock = lock.clone();
        self.call(move |backend| Ok(backend.lock(&lock)?.filter(|holder| holder.id != lock.id)))
            .await
    }

    pub async fn unlock(&self, lock: &LockInfo) -> Result<()> {
        let lock = lock.clone();
        self.call(move |backend| backend.unlock(&lock)).await
    }

    pub async fn write(&self, state: Vec<u8>, lock: &LockInfo) -> Result<()> {
        let lock = lock.clone();
        self.call(move |backend| backend.write(&state, &lock)).await
    }

    async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut dyn Backend) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let inner = Arc::clone(&self.0);
        let run = move || match &inner.access.sandbox {
            Some(sandbox) => {
                sandbox.confine(|| Ok(inner.call(call))).map_err(BackendError::failed)?
            }
            None => inner.call(call),
        };
        tokio::task::spawn_blocking(run).await.map_err(BackendError::failed)?
    }
}

impl Inner {
    fn call<T>(&self, call: impl FnOnce(&mut dyn Backend) -> Result<T>) -> Result<T> {
        let mut slot = self.backend.lock();
        let mut backend = slot.take().map_or_else(|| self.open(), Ok)?;
        let result = call(&mut *backend)?;
        *slot = Some(backend);
        Ok(result)
    }

    fn open(&self) -> Result<Box<dyn Backend>> {
        let BackendAccess { environment, folder, .. } = &self.access;
        super::check_arguments(&self.location)?;
        let environment = &identity_token::filled_in(environment).map_err(BackendError::failed)?;
        let arguments = Arguments { location: &self.location, environment };
        Ok(match self.location.backend.as_str() {
            "azurerm" => Box::new(azure::Azure::new(arguments, folder)?),
            "cloud" | "remote" => Box::new(remote::Remote::new(arguments)?),
            "gcs" => Box::new(gcs::Gcs::new(arguments, folder)?),
            "http" => Box::new(http::Http::new(arguments)?),
            "local" => Box::new(local::Local::new(arguments, folder)?),
            "pg" => Box::new(pg::Pg::new(arguments, folder)?),
            "s3" => Box::new(s3::S3::new(arguments, folder)?),
            other => return Err(BackendError::Unsupported(other.to_owned())),
        })
    }
}

impl Drop for Inner {
    /// Closing a connection to PostgreSQL blocks, which an async caller must not.
    fn drop(&mut self) {
        if let Some(backend) =
            self.backend.get_mut().take().filter(|_| self.location.backend == "pg")
        {
            std::thread::spawn(move || drop(backend));
        }
    }
}
