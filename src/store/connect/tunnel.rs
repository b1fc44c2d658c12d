//! Carries sqlx's connections to one server over TCP and TLS.
//!
//! sqlx cannot be given a connection, and its own TLS cannot verify as libpq does: it always trusts
//! the system's authorities too, and with OpenSSL reads only the first certificate of a bundle. Nor
//! does it notice a host that has vanished. So it connects to a Unix socket of this process.

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::sync::Notify;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::tls::{Tls, TlsError};
use crate::settings::ConnectionParameters;

/// A message of 8 bytes that asks the server for TLS.
const SSL_REQUEST: [u8; 8] = (8 << 32 | 80_877_103_u64).to_be_bytes();
/// Longer than any caller waits. It only keeps attempts that were given up from piling up.
const MAX_CONNECT_TIME: Duration = Duration::from_secs(120);
/// How long one side's last words are waited for, once the other side is done.
const LINGER: Duration = Duration::from_secs(5);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Dropping it ends its connections.
pub struct Tunnel {
    folder: PathBuf,
    cut: Arc<Notify>,
    serving: JoinHandle<()>,
    _on_disk: Option<TempDir>,
}

pub struct Remote {
    /// What its certificate must name.
    pub name: String,
    pub address: Option<IpAddr>,
    pub port: u16,
    pub parameters: Arc<ConnectionParameters>,
    pub tls: Arc<Tls>,
}

#[derive(Debug, thiserror::Error)]
enum TunnelError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("the server does not offer TLS, which `sslmode` requires")]
    NoTls,
    #[error("the server answered the request for TLS with an error, or is not PostgreSQL")]
    Protocol,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl Tunnel {
    pub fn open(remote: Remote) -> io::Result<Self> {
        // Linux has sockets without a file, which nobody can delete or replace.
        let on_disk = (!cfg!(target_os = "linux")).then(TempDir::new).transpose()?;
        let folder = match &on_disk {
            Some(folder) => folder.path().to_owned(),
            None => format!("\0aplomb-{}", uuid::Uuid::new_v4()).into(),
        };
        let listener = UnixListener::bind(folder.join(format!(".s.PGSQL.{}", remote.port)))?;
        let cut = Arc::new(Notify::new());
        let serving = tokio::spawn(serve(listener, Arc::new(remote), Arc::clone(&cut)));
        Ok(Self { folder, cut, serving, _on_disk: on_disk })
    }

    /// Stands where the folder of the server's own socket would.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Ends the connections that are open now.
    pub fn cut(&self) {
        self.cut.notify_one();
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.serving.abort();
    }
}

async fn serve(listener: UnixListener, remote: Arc<Remote>, cut: Arc<Notify>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            () = cut.notified() => connections.abort_all(),
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((client, _)) if is_this_process(&client) => {
                    connections.spawn(carry(client, Arc::clone(&remote)));
                }
                Ok(_) => {}
                Err(_) => sleep(ACCEPT_RETRY).await,
            },
        }
    }
}

/// Any other could log in with the daemon's client certificate.
fn is_this_process(client: &UnixStream) -> bool {
    let pid = client.peer_cred().ok().and_then(|peer| peer.pid());
    pid == Some(std::process::id().cast_signed())
}

async fn carry(mut client: UnixStream, remote: Arc<Remote>) {
    let outcome = match timeout(MAX_CONNECT_TIME, remote.connect()).await {
        Ok(Ok(server)) => relay(&mut client, server).await.map_err(TunnelError::from),
        Ok(Err(error)) => Err(error),
        Err(elapsed) => Err(io::Error::from(elapsed).into()),
    };
    if let Err(error) = outcome {
        let _ = client.write_all(&error.as_error_response()).await;
        // Closing first could fail the client's write, which would hide the cause.
        let _ = timeout(LINGER, client.read_to_end(&mut Vec::new())).await;
    }
}

/// Fails only while the server has sent nothing, as when it refuses the client certificate.
async fn relay(client: &mut UnixStream, server: Box<dyn Stream>) -> io::Result<()> {
    let (mut from_client, mut to_client) = client.split();
    let (from_server, mut to_server) = tokio::io::split(server);
    let sending = async {
        let _ = tokio::io::copy(&mut from_client, &mut to_server).await;
        let _ = to_server.shutdown().await;
        sleep(LINGER).await;
        Ok(())
    };
    let receiving = async {
        let mut from_server = BufReader::new(from_server);
        from_server.fill_buf().await?;
        let _ = tokio::io::copy_buf(&mut from_server, &mut to_client).await;
        Ok(())
    };
    tokio::select! {
        outcome = sending => outcome,
        outcome = receiving => outcome,
    }
}

impl Remote {
    async fn connect(&self) -> Result<Box<dyn Stream>, TunnelError> {
        let mut stream = match self.address {
            Some(address) => TcpStream::connect((address, self.port)).await?,
            None => TcpStream::connect((&*self.name, self.port)).await?,
        };
        self.tune(&stream)?;
        if self.tls.is_disabled() {
            return Ok(Box::new(stream));
        }
        stream.write_all(&SSL_REQUEST).await?;
        // Exactly one byte, so that nothing sent in clear is taken for part of the encrypted stream.
        match stream.read_u8().await? {
            b'S' => Ok(Box::new(self.tls.handshake(stream, &self.name).await?)),
            b'N' if self.tls.is_required() => Err(TunnelError::NoTls),
            b'N' => Ok(Box::new(stream)),
            _ => Err(TunnelError::Protocol),
        }
    }

    /// By default, a host that has vanished is given up after 20 s.
    fn tune(&self, stream: &TcpStream) -> io::Result<()> {
        let number = |name, default| self.parameters.number(name).unwrap_or(default);
        let seconds = |name| Duration::from_secs(number(name, 5).into());
        stream.set_nodelay(true)?;
        let socket = SockRef::from(stream);
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(Some(Duration::from_millis(
            number("tcp_user_timeout", 20_000).into(),
        )))?;
        if self.parameters.get("keepalives") == Some("0") {
            return Ok(());
        }
        let keepalive = TcpKeepalive::new()
            .with_time(seconds("keepalives_idle"))
            .with_interval(seconds("keepalives_interval"))
            .with_retries(number("keepalives_count", 3));
        socket.set_tcp_keepalive(&keepalive)
    }
}

impl TunnelError {
    /// As a server would refuse a connection, so that sqlx passes the cause on.
    fn as_error_response(&self) -> Vec<u8> {
        let code = match self {
            // "Cannot connect now", at which the pool waits for a server that is restarting.
            Self::Io(error) if error.kind() == io::ErrorKind::ConnectionRefused => "57P03",
            _ => "08001",
        };
        let fields = format!("SFATAL\0VFATAL\0C{code}\0M{self}\0\0");
        let length = u32::try_from(fields.len() + 4).unwrap_or(u32::MAX);
        [b"E", &length.to_be_bytes()[..], fields.as_bytes()].concat()
    }
}
