//! TLS to the database, with the meaning that libpq gives to each `ssl` parameter.

use std::net::IpAddr;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::{fs, io};

use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::ssl::{
    Ssl, SslContext, SslContextBuilder, SslMethod, SslMode, SslVerifyMode, SslVersion,
};
use openssl::x509::verify::{X509CheckFlags, X509VerifyFlags};
use openssl::x509::{X509, X509VerifyResult};
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use crate::settings::ConnectionParameters;

pub struct Tls {
    mode: Mode,
    roots: Roots,
    parameters: Arc<ConnectionParameters>,
    /// `~/.postgresql`, which has the files that no parameter names.
    defaults: Option<PathBuf>,
}

/// From the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// Who must vouch for the server.
#[derive(Debug, PartialEq)]
enum Roots {
    Nobody,
    System,
    File(PathBuf),
}

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error(
        "the system's authorities vouch for anyone's own host, so the database URL needs \
         `sslmode=verify-full` or a file in `sslrootcert`"
    )]
    WeakMode,
    #[error("cannot read the file of `{0}`: {1}")]
    Unreadable(&'static str, io::Error),
    #[error("cannot use the file of `{0}`: {reason}", reason = reason(.1))]
    Unusable(&'static str, ErrorStack),
    #[error(
        "cannot read a private key from the file of `sslkey`; it must be PEM, and if it is encrypted, `sslpassword` must fit"
    )]
    UnreadableKey,
    #[error("the client certificate needs an `sslkey`")]
    NoKey,
    #[error("the server's certificate is not trusted: {0}")]
    Untrusted(X509VerifyResult),
    #[error("the server's certificate is not trusted: IP address mismatch")]
    OtherAddress,
    #[error("the TLS handshake failed: {0}")]
    Handshake(openssl::ssl::Error),
    #[error("cannot set up TLS: {}", reason(.0))]
    Library(#[from] ErrorStack),
    #[error("cannot set up TLS: {0}")]
    Task(#[from] tokio::task::JoinError),
}

impl Tls {
    pub fn new(
        parameters: Arc<ConnectionParameters>,
        home: Option<PathBuf>,
    ) -> Result<Self, TlsError> {
        let named_roots = parameters.get("sslrootcert");
        let mode = match parameters.get("sslmode") {
            None if named_roots == Some("system") => Mode::VerifyFull,
            Some("disable") => Mode::Disable,
            None | Some("allow" | "prefer") => Mode::Prefer,
            Some("require") => Mode::Require,
            Some("verify-ca") => Mode::VerifyCa,
            Some(_) => Mode::VerifyFull,
        };
        let defaults = home.map(|home| home.join(".postgresql"));
        let default_roots = defaults.as_ref().map(|folder| folder.join("root.crt"));
        let roots = match (named_roots, default_roots.filter(|file| file.exists())) {
            (Some("system"), _) => Roots::System,
            (Some(file), _) => Roots::File(file.into()),
            (None, Some(file)) if mode >= Mode::Require => Roots::File(file),
            (None, _) if mode >= Mode::VerifyCa => Roots::System,
            (None, _) => Roots::Nobody,
        };
        if roots == Roots::System && mode != Mode::VerifyFull {
            return Err(TlsError::WeakMode);
        }
        Ok(Self { mode, roots, parameters, defaults })
    }

    pub fn is_disabled(&self) -> bool {
        self.mode == Mode::Disable
    }

    pub fn is_required(&self) -> bool {
        self.mode >= Mode::Require
    }

    /// Reads the files anew, so that a renewed certificate needs no restart.
    pub async fn handshake(
        self: &Arc<Self>,
        stream: TcpStream,
        host: &str,
    ) -> Result<SslStream<TcpStream>, TlsError> {
        let this = Arc::clone(self);
        let context = tokio::task::spawn_blocking(move || this.context()).await??;
        let mut ssl = Ssl::new(&context)?;
        let address = host.parse::<IpAddr>().ok();
        if address.is_none() && self.parameters.get("sslsni") != Some("0") {
            ssl.set_hostname(host)?;
        }
        if address.is_none() && self.mode == Mode::VerifyFull {
            ssl.param_mut().set_hostflags(X509CheckFlags::NO_PARTIAL_WILDCARDS);
            ssl.param_mut().set_host(host)?;
        }
        let mut stream = SslStream::new(ssl, stream)?;
        if let Err(error) = Pin::new(&mut stream).connect().await {
            let verdict = stream.ssl().verify_result();
            let is_untrusted = self.roots != Roots::Nobody && verdict != X509VerifyResult::OK;
            return Err(match is_untrusted {
                true => TlsError::Untrusted(verdict),
                false => TlsError::Handshake(error),
            });
        }
        if let Some(address) = address.filter(|_| self.mode == Mode::VerifyFull)
            && !stream.ssl().peer_certificate().is_some_and(|it| names_address(&it, address))
        {
            return Err(TlsError::OtherAddress);
        }
        Ok(stream)
    }

    fn context(&self) -> Result<SslContext, TlsError> {
        let mut context = SslContext::builder(SslMethod::tls_client())?;
        // An asynchronous write is repeated from another buffer.
        context.set_mode(SslMode::ACCEPT_MOVING_WRITE_BUFFER | SslMode::ENABLE_PARTIAL_WRITE);
        let version = |name| self.parameters.get(name).map(protocol_version);
        let oldest = version("ssl_min_protocol_version").unwrap_or(SslVersion::TLS1_2);
        context.set_min_proto_version(Some(oldest))?;
        context.set_max_proto_version(version("ssl_max_protocol_version"))?;
        self.add_roots(&mut context)?;
        self.add_client_certificate(&mut context)?;
        Ok(context.build())
    }

    fn add_roots(&self, context: &mut SslContextBuilder) -> Result<(), TlsError> {
        match &self.roots {
            Roots::Nobody => return Ok(()),
            Roots::System => context.set_default_verify_paths()?,
            Roots::File(file) => load("sslrootcert", file, |file| context.set_ca_file(file))?,
        }
        context.set_verify(SslVerifyMode::PEER);
        if let Some(file) = self.file("sslcrl", "root.crl") {
            load("sslcrl", &file, |file| context.set_ca_file(file))?;
            let flags = X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL;
            context.cert_store_mut().set_flags(flags)?;
        }
        Ok(())
    }

    fn add_client_certificate(&self, context: &mut SslContextBuilder) -> Result<(), TlsError> {
        let Some(file) = self.file("sslcert", "postgresql.crt") else { return Ok(()) };
        load("sslcert", &file, |file| context.set_certificate_chain_file(file))?;
        let key = fs::read(self.file("sslkey", "postgresql.key").ok_or(TlsError::NoKey)?);
        let key = key.map_err(|cause| TlsError::Unreadable("sslkey", cause))?;
        // With no password at all, OpenSSL would ask for one on the terminal.
        let password = self.parameters.get("sslpassword").unwrap_or_default();
        let key = PKey::private_key_from_pem_passphrase(&key, password.as_bytes());
        let key = key.or(Err(TlsError::UnreadableKey))?;
        let fits = context.set_private_key(&key).and_then(|()| context.check_private_key());
        fits.map_err(|cause| TlsError::Unusable("sslkey", cause))
    }

    /// The one that `parameter` names, or else `default` if that exists.
    fn file(&self, parameter: &str, default: &str) -> Option<PathBuf> {
        let default = || Some(self.defaults.as_ref()?.join(default)).filter(|file| file.exists());
        self.parameters.get(parameter).map(PathBuf::from).or_else(default)
    }
}

fn load(
    parameter: &'static str,
    file: &PathBuf,
    read: impl FnOnce(&PathBuf) -> Result<(), ErrorStack>,
) -> Result<(), TlsError> {
    fs::File::open(file).map_err(|cause| TlsError::Unreadable(parameter, cause))?;
    read(file).map_err(|cause| TlsError::Unusable(parameter, cause))
}

/// OpenSSL's whole message can quote a path from the URL.
fn reason(stack: &ErrorStack) -> &'static str {
    stack.errors().iter().find_map(openssl::error::Error::reason).unwrap_or("unknown cause")
}

fn protocol_version(name: &str) -> SslVersion {
    match name {
        "TLSv1" => SslVersion::TLS1,
        "TLSv1.1" => SslVersion::TLS1_1,
        "TLSv1.2" => SslVersion::TLS1_2,
        _ => SslVersion::TLS1_3,
    }
}

/// Unlike OpenSSL, libpq also finds an address in a DNS name, and in the common name of a
/// certificate that lists no address.
fn names_address(certificate: &X509, address: IpAddr) -> bool {
    let octets = match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };
    let text = address.to_string();
    let names = Vec::from_iter(certificate.subject_alt_names().into_iter().flatten());
    let common_name = certificate.subject_name().entries_by_nid(Nid::COMMONNAME).next();
    names.iter().any(|name| name.ipaddress() == Some(&octets) || name.dnsname() == Some(&text))
        || names.iter().all(|name| name.ipaddress().is_none())
            && common_name.is_some_and(|name| name.data().as_slice() == text.as_bytes())
}
