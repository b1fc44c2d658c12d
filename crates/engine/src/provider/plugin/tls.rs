//! Mutual TLS to a plugin. Landlock does not keep other stacks from its socket, so it must know
//! its client.

use std::io;
use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use hyper_util::rt::TokioIo;
use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::ssl::{Ssl, SslContext, SslMethod};
use openssl::x509::extension::BasicConstraints;
use openssl::x509::{X509, X509Name};
use tokio::net::UnixStream;
use tokio_openssl::SslStream;
use tonic::codegen::Service;
use tonic::codegen::http::Uri;

/// This process's key and certificate, which it makes once.
pub struct Identity {
    pub certificate_pem: String,
    context: SslContext,
}

/// Connects to one plugin, which must show the certificate that it has announced.
#[derive(Clone)]
pub struct Connector {
    pub socket: String,
    /// In DER.
    pub certificate: Vec<u8>,
}

impl Identity {
    pub fn get() -> io::Result<&'static Self> {
        static IDENTITY: OnceLock<Result<Identity, ErrorStack>> = OnceLock::new();
        IDENTITY.get_or_init(Self::generate).as_ref().map_err(|error| error.clone().into())
    }

    fn generate() -> Result<Self, ErrorStack> {
        let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
        let key = PKey::from_ec_key(EcKey::generate(&curve)?)?;
        let mut name = X509Name::builder()?;
        name.append_entry_by_nid(Nid::COMMONNAME, "aplomb")?;
        let (name, mut certificate) = (name.build(), X509::builder()?);
        certificate.set_version(2)?;
        certificate.set_subject_name(&name)?;
        certificate.set_issuer_name(&name)?;
        // The key ends with the process, and the clock may be set meanwhile.
        certificate.set_not_before(&*Asn1Time::from_unix(0)?)?;
        certificate.set_not_after(&*Asn1Time::days_from_now(36500)?)?;
        certificate.append_extension(BasicConstraints::new().ca().build()?)?;
        certificate.set_pubkey(&key)?;
        certificate.sign(&key, MessageDigest::sha256())?;
        let (certificate, mut context) =
            (certificate.build(), SslContext::builder(SslMethod::tls_client())?);
        context.set_certificate(&certificate)?;
        context.set_private_key(&key)?;
        context.set_alpn_protos(b"\x02h2")?;
        context.set_read_ahead(true);
        let certificate_pem = String::from_utf8_lossy(&certificate.to_pem()?).into();
        Ok(Self { certificate_pem, context: context.build() })
    }
}

impl Connector {
    async fn connect(self) -> io::Result<TokioIo<SslStream<UnixStream>>> {
        let socket = UnixStream::connect(&self.socket).await?;
        let mut stream = SslStream::new(Ssl::new(&Identity::get()?.context)?, socket)?;
        Pin::new(&mut stream).connect().await.map_err(io::Error::other)?;
        match stream.ssl().peer_certificate() {
            Some(shown) if shown.to_der()? == self.certificate => Ok(TokioIo::new(stream)),
            _ => Err(io::Error::other("another program answers there")),
        }
    }
}

impl Service<Uri> for Connector {
    type Response = TokioIo<SslStream<UnixStream>>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        Box::pin(self.clone().connect())
    }
}
