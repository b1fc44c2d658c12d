//! The API's listener when it serves TLS.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use axum::serve::Listener;
use futures_util::future::BoxFuture;
use openssl::error::ErrorStack;
use openssl::pkey::PKey;
use openssl::ssl::{SslAcceptor, SslMethod};
use openssl::x509::X509;
use parking_lot::Mutex;
use tls_listener::AsyncTls;
use tokio::net::{TcpListener, TcpStream};
use tokio_openssl::SslStream;

use crate::settings::Tls;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read {file}, which `tls` names: {cause}")]
    Unreadable { file: PathBuf, cause: io::Error },
    #[error("`tls.cert` holds no certificate in PEM")]
    Certificate,
    #[error("`tls.key` holds no private key in PEM, or one with a passphrase")]
    Key,
    #[error("`tls.key` is not the key of the first certificate in `tls.cert`")]
    Mismatch,
    #[error("cannot serve TLS with this certificate: {0}")]
    Refused(#[from] ErrorStack),
}

/// The certificate and key, as their files last had a usable pair.
pub struct Identity {
    files: Tls,
    /// `None` while they cannot be read.
    contents: Option<[Vec<u8>; 2]>,
    acceptor: SslAcceptor,
}

impl Identity {
    pub fn load(files: &Tls) -> Result<Self, TlsError> {
        let contents = read(files)?;
        Ok(Self { files: files.clone(), acceptor: acceptor(&contents)?, contents: Some(contents) })
    }

    /// Half of a renewal is no usable pair, so the old one serves until the other half has come.
    fn renewed(&mut self) -> SslAcceptor {
        let contents = read(&self.files);
        if contents.as_ref().ok() != self.contents.as_ref() {
            self.contents = contents.as_ref().ok().cloned();
            match contents.and_then(|contents| acceptor(&contents)) {
                Ok(acceptor) => {
                    self.acceptor = acceptor;
                    tracing::info!("serving the new TLS certificate");
                }
                Err(error) => tracing::warn!("the old TLS certificate stays: {error}"),
            }
        }
        self.acceptor.clone()
    }
}

fn read(Tls { cert, key }: &Tls) -> Result<[Vec<u8>; 2], TlsError> {
    let read = |file: &Path| {
        fs::read(file).map_err(|cause| TlsError::Unreadable { file: file.into(), cause })
    };
    Ok([read(cert)?, read(key)?])
}

fn acceptor([chain, key]: &[Vec<u8>; 2]) -> Result<SslAcceptor, TlsError> {
    let mut chain = X509::stack_from_pem(chain).unwrap_or_default().into_iter();
    let own = chain.next().ok_or(TlsError::Certificate)?;
    // Without a passphrase, OpenSSL would ask the terminal for one.
    let key = PKey::private_key_from_pem_passphrase(key, b"").map_err(|_| TlsError::Key)?;
    if !own.public_key()?.public_eq(&key) {
        return Err(TlsError::Mismatch);
    }
    let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
    acceptor.set_certificate(&own)?;
    acceptor.set_private_key(&key)?;
    chain.try_for_each(|issuer| acceptor.add_extra_chain_cert(issuer))?;
    Ok(acceptor.build())
}

/// Shakes hands with the certificate that the files have by now.
#[derive(Clone)]
struct Renewing(Arc<Mutex<Identity>>);

impl AsyncTls<TcpStream> for Renewing {
    type Stream = SslStream<TcpStream>;
    type Error = io::Error;
    type AcceptFuture = BoxFuture<'static, io::Result<Self::Stream>>;

    fn accept(&self, tcp: TcpStream) -> Self::AcceptFuture {
        let identity = Arc::clone(&self.0);
        Box::pin(async move {
            let acceptor = tokio::task::spawn_blocking(move || identity.lock().renewed()).await?;
            acceptor.into_context().accept(tcp).await.map_err(io::Error::other)
        })
    }
}

/// The crate's own listener for axum would log each port scan and each TCP probe as an error.
pub struct TlsListener(tls_listener::TlsListener<TcpListener, Renewing>);

impl TlsListener {
    pub fn new(tcp: TcpListener, identity: Identity) -> Self {
        Self(tls_listener::TlsListener::new(Renewing(Arc::new(Mutex::new(identity))), tcp))
    }
}

impl Listener for TlsListener {
    type Io = SslStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            match self.0.accept().await {
                Ok(connection) => return connection,
                // Most likely no file can be opened just now.
                Err(tls_listener::Error::ListenerError(error)) => {
                    tracing::error!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                Err(error) => {
                    tracing::debug!(peer = ?error.peer_addr(), "no TLS handshake: {error}")
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        self.0.local_addr()
    }
}
