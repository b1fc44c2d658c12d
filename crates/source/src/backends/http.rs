//! The `http` backend. Only an attempt to take its lock shows who has that.

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use openssl::pkey::PKey;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, header};
use ureq::tls::{self, Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};
use url::Url;

use super::arguments::Arguments;
use super::transport::{self, Response, Transport, succeeded};
use super::{Backend, BackendError, LockInfo, Result};
use crate::lang::functions::hex;
use crate::provider::Location;
use crate::{Environment, http};

pub const ARGUMENTS: &str = "address username password headers.* skip_cert_verification client_ca_certificate_pem
    client_certificate_pem client_private_key_pem update_method lock_address lock_method unlock_address
    unlock_method retry_max retry_wait_min retry_wait_max";

pub struct Http {
    location: Location,
    environment: Environment,
    /// The ETag and the version of the last download.
    last: Option<(HeaderValue, String)>,
    /// What finding the version has downloaded, until it is read.
    downloaded: Option<Vec<u8>>,
}

impl Http {
    pub fn new(arguments @ Arguments { location, environment }: Arguments) -> Result<Self> {
        if arguments.workspace().is_some() {
            return Err(BackendError::failed("the `http` backend has no workspaces"));
        }
        Ok(Self {
            location: location.clone(),
            environment: environment.clone(),
            last: None,
            downloaded: None,
        })
    }

    fn arguments(&self) -> Arguments<'_> {
        Arguments { location: &self.location, environment: &self.environment }
    }

    fn setting(&self, name: &str) -> Option<String> {
        self.arguments().text(&format!("{name} TF_HTTP_{}", name.to_uppercase()))
    }

    fn url(&self, name: &str) -> Result<Url> {
        let url = self.setting(name).and_then(|text| Url::parse(&text).ok());
        url.ok_or_else(|| self.arguments().invalid(name, "a URL"))
    }

    /// `None` if it is still the one with the ETag `known`.
    fn download(&self, known: Option<&HeaderValue>) -> Result<Option<(HeaderMap, Vec<u8>)>> {
        let mut headers = self.headers()?;
        headers.extend(known.map(|tag| (header::IF_NONE_MATCH, tag.clone())));
        match http::Client::for_state(&self.environment, self.tls()?, headers)
            .get(&self.url("address")?, None)
        {
            Ok(answer) => Ok(Some((answer.headers, answer.body))),
            Err(error) if error.status() == Some(304) => Ok(None),
            Err(error) if error.status() == Some(404) => Ok(Some(Default::default())),
            Err(error) => Err(BackendError::failed(error.cause)),
        }
    }

    fn send(&self, method: &str, default: &str, mut url: Url, body: &[u8]) -> Result<Response> {
        let login = http::login_in(&url).map(|it| ("authorization", it));
        let _ = (url.set_username(""), url.set_password(None));
        let own = [
            ("content-type", "application/json".into()),
            ("content-md5", BASE64_STANDARD.encode(Md5::digest(body))),
        ];
        let method = self.setting(method).unwrap_or_else(|| default.into());
        let mut request =
            transport::request(&method, &url, &Vec::from_iter(own.into_iter().chain(login)), body)?;
        request.headers_mut().extend(self.headers()?);
        request.extensions_mut().insert(transport::Once);
        Transport::with_tls(&self.environment, self.tls()?).send(&request)
    }

    fn headers(&self) -> Result<HeaderMap> {
        let basic = self.setting("username").map(|name| {
            let pair = format!("{name}:{}", self.setting("password").unwrap_or_default());
            (header::AUTHORIZATION.to_string(), format!("Basic {}", BASE64_STANDARD.encode(pair)))
        });
        let header = |(name, value): (String, String)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        };
        let headers: Option<_> =
            self.arguments().map("headers").into_iter().chain(basic).map(header).collect();
        headers.ok_or_else(|| self.arguments().invalid("headers", "valid HTTP headers"))
    }

    fn tls(&self) -> Result<TlsConfig> {
        let roots = match self.certificates("client_ca_certificate_pem")? {
            Some(roots) => RootCerts::new_with_certs(&roots),
            None => RootCerts::PlatformVerifier,
        };
        let identity = self.certificates("client_certificate_pem")?.map(|chain| {
            let key = self.setting("client_private_key_pem").and_then(|pem| private_key(&pem));
            let key = key.ok_or_else(|| {
                self.arguments().invalid("client_private_key_pem", "a key in PEM")
            })?;
            Ok(ClientCert::new_with_certs(&chain, key))
        });
        let skips = self.location.config.get("skip_cert_verification");
        Ok(TlsConfig::builder()
            .provider(tls::TlsProvider::NativeTls)
            .root_certs(roots)
            .client_cert(identity.transpose()?)
            .disable_verification(skips.is_some_and(|text| text == "true"))
            .build())
    }

    fn certificates(&self, name: &str) -> Result<Option<Vec<Certificate<'static>>>> {
        let Some(pem) = self.setting(name) else { return Ok(None) };
        let found = tls::parse_pem(pem.as_bytes()).map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        });
        let found = found.collect::<Option<Vec<_>>>().filter(|found| !found.is_empty());
        found.map(Some).ok_or_else(|| self.arguments().invalid(name, "certificates in PEM"))
    }
}

impl Backend for Http {
    fn version(&mut self) -> Result<Option<String>> {
        let Some((headers, body)) = self.download(self.last.as_ref().map(|(tag, _)| tag))? else {
            return Ok(self.last.as_ref().map(|(_, version)| version.clone()));
        };
        let version = (!body.is_empty()).then(|| hex(&sha2::Sha256::digest(&body)));
        (self.last, self.downloaded) =
            (headers.get(header::ETAG).cloned().zip(version.clone()), Some(body));
        Ok(version)
    }

    fn read(&mut self) -> Result<Vec<u8>> {
        match self.downloaded.take() {
            Some(body) => Ok(body),
            None => Ok(self.download(None)?.unwrap_or_default().1),
        }
    }

    fn holder(&mut self) -> Result<Option<LockInfo>> {
        Ok(None)
    }

    fn lock(&mut self, lock: &LockInfo) -> Result<Option<LockInfo>> {
        if self.setting("lock_address").is_none() {
            return Ok(None);
        }
        match self.send("lock_method", "LOCK", self.url("lock_address")?, &lock.encode())? {
            answer if matches!(answer.status().as_u16(), 409 | 423) => {
                Ok(Some(LockInfo::decode(answer.body())))
            }
            answer => succeeded(answer).map(|_| None),
        }
    }

    fn unlock(&mut self, lock: &LockInfo) -> Result<()> {
        if self.setting("unlock_address").is_none() {
            return Ok(());
        }
        match self.send("unlock_method", "UNLOCK", self.url("unlock_address")?, &lock.encode())? {
            // The lock is another's, or there is none.
            answer if matches!(answer.status().as_u16(), 404 | 409 | 423) => Ok(()),
            answer => succeeded(answer).map(drop),
        }
    }

    fn write(&mut self, state: &[u8], lock: &LockInfo) -> Result<()> {
        let mut url = self.url("address")?;
        if self.setting("lock_address").is_some() {
            url.query_pairs_mut().append_pair("ID", &lock.id);
        }
        succeeded(self.send("update_method", "POST", url, state)?).map(drop)
    }
}

/// The TLS library takes only PKCS #8. With a passphrase given, OpenSSL never asks for one.
fn private_key(pem: &str) -> Option<PrivateKey<'static>> {
    let key = PKey::private_key_from_pem_passphrase(pem.as_bytes(), b"").ok()?;
    PrivateKey::from_pem(&key.private_key_to_pem_pkcs8().ok()?).ok()
}
