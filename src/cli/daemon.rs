//! Starts the daemon's parts, and stops them in the opposite order.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::server;
use super::signals::{self, SignalError};
use super::tls::{Identity, TlsError, TlsListener};
use crate::api::{AdminToken, App};
use crate::controller::{self, Controller};
use crate::provider::sandbox::{Protection, hide_this_process};
use crate::settings::{ConnectionParameters, DatabaseUrlError, Secret, Settings};
use crate::store::{
    Cipher, CipherError, DataDir, DatabaseKind, PrivateError, PrivatePostgres, Servers, SetupError,
    Store, StoreError,
};
use crate::web::{self, Invitation};

/// How long requests and queries may go on once all else has stopped.
const LINGER: Duration = Duration::from_secs(5);

pub struct Daemon {
    pub address: SocketAddr,
    pub store: Store,
    /// Cancelled by SIGTERM or SIGINT.
    pub shutdown: CancellationToken,
    pub controller: Arc<Controller>,
    reconciling: JoinHandle<()>,
    api: JoinHandle<()>,
    close_api: CancellationToken,
    postgres: Option<PrivatePostgres>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {address}: {cause}; choose another address with `--listen`")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error(
        "this kernel does not offer Landlock, which keeps stacks from each other and from the daemon; \
         use Linux 5.13 or later with Landlock enabled, or set `sandbox = false`"
    )]
    NoLandlock,
    #[error("cannot hide the daemon's memory from stacks: {0}")]
    Hide(io::Error),
    #[error(transparent)]
    Signals(#[from] SignalError),
    #[error(transparent)]
    DatabaseUrl(#[from] DatabaseUrlError),
    #[error(transparent)]
    DatabaseSetup(#[from] SetupError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Cipher(#[from] CipherError),
    #[error(transparent)]
    Private(#[from] PrivateError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Controller(#[from] controller::StartError),
}

impl Daemon {
    /// With no `database_url`, it runs a private PostgreSQL.
    pub async fn start(
        settings: Settings,
        data_dir: &DataDir,
        database_url: Option<Secret>,
        token: AdminToken,
        invitation: Option<Invitation>,
    ) -> Result<Self, StartError> {
        let shutdown = signals::stop_on_signal(|| tracing::info!("{}", signals::STOPPING))?;
        let cannot_listen = |cause| StartError::Listen { address: settings.listen, cause };
        let listener = server::listen(settings.listen).map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let identity = settings.tls.as_ref().map(Identity::load).transpose()?;
        check_sandbox(settings.sandbox)?;
        allow_more_open_files();
        let (store, postgres) = open_store(data_dir, database_url).await?;
        let stacks = settings.stacks.len();
        let controller = Controller::new(settings, store.clone()).await?;

        let close_api = CancellationToken::new();
        let app = App::new(store.clone(), Arc::clone(&controller), token, close_api.clone());
        let router = web::router(app, invitation);
        let (scheme, api) = match identity {
            Some(identity) => (
                "https",
                tokio::spawn(server::serve(
                    TlsListener::new(listener, identity),
                    router,
                    close_api.clone(),
                )),
            ),
            None => ("http", tokio::spawn(server::serve(listener, router, close_api.clone()))),
        };
        let data_dir = data_dir.path().display();
        tracing::info!(url = %format_args!("{scheme}://{address}"), stacks, %data_dir, "listening");
        Ok(Self {
            api,
            reconciling: tokio::spawn(Arc::clone(&controller).run(shutdown.clone())),
            controller,
            address,
            store,
            shutdown,
            close_api,
            postgres,
        })
    }

    /// Waits for `shutdown`. The API answers until running operations are saved, and PostgreSQL goes last.
    pub async fn wait(self) {
        self.shutdown.cancelled().await;
        let _ = self.reconciling.await;
        self.close_api.cancel();
        let _ = tokio::time::timeout(LINGER, self.api).await;
        let _ = tokio::time::timeout(LINGER, self.store.close()).await;
        if let Some(postgres) = self.postgres {
            postgres.stop().await;
        }
        tracing::info!("stopped");
    }
}

/// Mirrors, providers and clients each take some, and the usual soft limit is 1,024.
fn allow_more_open_files() {
    /// Children inherit it, and some close every descriptor up to the limit.
    const WANTED: u64 = 65_536;
    let limit = getrlimit(Resource::Nofile);
    let current =
        limit.current.map(|it| it.max(limit.maximum.map_or(WANTED, |most| most.min(WANTED))));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, ..limit }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

fn check_sandbox(is_on: bool) -> Result<(), StartError> {
    if !is_on {
        tracing::warn!("`sandbox = false`: whoever can push can read the daemon's secrets");
        return Ok(());
    }
    let (enforced, missing): (Vec<_>, Vec<_>) =
        Protection::ALL.into_iter().partition(|it| it.is_available());
    let names = |all: &[Protection]| Vec::from_iter(all.iter().map(|it| it.name())).join(", ");
    if missing.contains(&Protection::Files) {
        return Err(StartError::NoLandlock);
    } else if !missing.is_empty() {
        tracing::warn!(missing = names(&missing), "this kernel cannot enforce all of the sandbox");
    }
    tracing::info!(enforced = names(&enforced), "stacks run in a sandbox");
    hide_this_process().map_err(StartError::Hide)
}

async fn open_store(
    data_dir: &DataDir,
    database_url: Option<Secret>,
) -> Result<(Store, Option<PrivatePostgres>), StartError> {
    if let Some(url) = database_url {
        let cipher = Cipher::load(data_dir, DatabaseKind::External)?;
        let variable = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        let servers = Servers::named_by(ConnectionParameters::read(url.expose(), variable)?)?;
        return Ok((Store::open(servers, cipher).await?, None));
    }
    let cipher = Cipher::load(data_dir, DatabaseKind::Private)?;
    let postgres = PrivatePostgres::start(data_dir).await?;
    let store = Store::open(postgres.connect_options(), cipher).await?;
    // The data folder is ours alone, so whoever holds a lease here is dead.
    store.release(None).await?;
    Ok((store, Some(postgres)))
}
