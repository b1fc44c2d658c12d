//! The `azurerm` backend. Its lock is a lease on the blob, which its metadata describes.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use reqsign_azure_storage::{Credential, RequestSigner};
use reqsign_core::Signer;
use url::Url;

use super::arguments::Arguments;
use super::azure_login::{self, Cloud};
use super::transport::{self, Response, Transport, below, error_code, header, succeeded};
use super::{Backend, BackendError, LockInfo, Result, signing};

pub const ARGUMENTS: &str = "storage_account_name container_name key snapshot timeout_seconds";
const LOCK_METADATA: &str = "x-ms-meta-terraformlockid";

pub struct Azure {
    transport: Transport,
    signer: Signer<Credential>,
    blob: Url,
    takes_snapshots: bool,
}

pub fn blob_url(arguments: Arguments) -> Result<Url> {
    let host = format!(
        "{}.blob.{}",
        arguments.required("storage_account_name")?,
        Cloud::of(arguments)?.storage
    );
    let top = Url::parse(&format!("https://{host}")).ok().filter(|it| it.host_str() == Some(&host));
    let top = top.ok_or_else(|| arguments.invalid("storage_account_name", "an account's name"))?;
    let workspace = arguments.workspace().map(|it| format!("env:{it}")).unwrap_or_default();
    Ok(below(
        &top,
        &format!(
            "{}/{}{workspace}",
            arguments.required("container_name")?,
            arguments.required("key")?
        ),
    ))
}

impl Azure {
    pub fn new(arguments: Arguments, folder: &Path) -> Result<Self> {
        let (blob, bundle) = (blob_url(arguments)?, arguments.text("SSL_CERT_FILE"));
        let transport =
            Transport::new(arguments.environment, bundle.as_ref().map(Path::new), false)?;
        let (context, credentials) = azure_login::credentials(arguments, &transport, folder)?;
        let signer = Signer::new(context, credentials, RequestSigner::new());
        Ok(Self {
            transport,
            signer,
            blob,
            takes_snapshots: arguments.is_true("snapshot ARM_SNAPSHOT"),
        })
    }

    fn call(
        &self,
        method: &str,
        query: Option<&str>,
        headers: &[(&str, String)],
        body: &[u8],
    ) -> Result<Response> {
        let mut url = self.blob.clone();
        url.set_query(query);
        let mut headers = [headers, &[("x-ms-version", "2023-11-03".into())]].concat();
        headers.extend((method == "PUT").then(|| ("content-length", body.len().to_string())));
        signing::send(
            &self.transport,
            &self.signer,
            transport::request(method, &url, &headers, body)?,
        )
    }

    fn properties(&self) -> Result<Option<Response>> {
        let answer = self.call("HEAD", None, &[], &[])?;
        let is_missing = error_code(&answer).is_some_and(|it| it == "BlobNotFound");
        (!is_missing).then(|| succeeded(answer)).transpose()
    }

    /// A write replaces all metadata, so it must repeat what is to stay.
    fn put(
        &self,
        query: Option<&str>,
        lock: &LockInfo,
        is_locked: bool,
        more: &[(&str, String)],
        body: &[u8],
    ) -> Result<()> {
        let properties = self.properties()?.unwrap_or_default();
        let metadata = properties
            .headers()
            .iter()
            .map(|(name, value)| (name.as_str(), value.to_str().unwrap_or_default().to_owned()));
        let mut headers = Vec::from_iter(
            metadata.filter(|(name, _)| name.starts_with("x-ms-meta-") && *name != LOCK_METADATA),
        );
        headers.extend(is_locked.then(|| (LOCK_METADATA, BASE64_STANDARD.encode(lock.encode()))));
        headers.push(("x-ms-lease-id", lock.id.clone()));
        succeeded(self.call("PUT", query, &[&headers, more].concat(), body)?).map(drop)
    }

    fn lease(&self, action: &str, more: &[(&str, String)]) -> Result<Response> {
        self.call(
            "PUT",
            Some("comp=lease"),
            &[more, &[("x-ms-lease-action", action.into())]].concat(),
            &[],
        )
    }
}

impl Backend for Azure {
    fn version(&mut self) -> Result<Option<String>> {
        let properties =
            self.properties()?.filter(|it| header(it, "content-length").is_none_or(|it| it != "0"));
        // Each lock changes the ETag.
        Ok(properties.map(|it| {
            header(&it, "content-md5").or_else(|| header(&it, "etag")).unwrap_or_default()
        }))
    }

    fn read(&mut self) -> Result<Vec<u8>> {
        Ok(succeeded(self.call("GET", None, &[], &[])?)?.into_body())
    }

    fn holder(&mut self) -> Result<Option<LockInfo>> {
        let locked = self
            .properties()?
            .filter(|it| header(it, "x-ms-lease-status").is_some_and(|it| it == "locked"));
        let described = |it: Response| BASE64_STANDARD.decode(header(&it, LOCK_METADATA)?).ok();
        Ok(locked.map(|it| LockInfo::decode(&described(it).unwrap_or_default())))
    }

    fn lock(&mut self, lock: &LockInfo) -> Result<Option<LockInfo>> {
        // Only a blob that exists has a lease. An empty one counts as no state.
        if self.properties()?.is_none() {
            let headers = [("x-ms-blob-type", "BlockBlob".into()), ("if-none-match", "*".into())];
            let answer = self.call("PUT", None, &headers, &[])?;
            if !matches!(answer.status().as_u16(), 409 | 412) {
                succeeded(answer)?;
            }
        }
        let terms =
            [("x-ms-lease-duration", "-1".into()), ("x-ms-proposed-lease-id", lock.id.clone())];
        match self.lease("acquire", &terms)? {
            answer if answer.status() == 409 => {
                return Ok(Some(self.holder()?.unwrap_or_default()));
            }
            answer => succeeded(answer)?,
        };
        self.put(Some("comp=metadata"), lock, true, &[], &[]).map(|()| None)
    }

    fn unlock(&mut self, lock: &LockInfo) -> Result<()> {
        match self.put(Some("comp=metadata"), lock, false, &[], &[]) {
            // The lease is another's, or there is none.
            Err(BackendError::Refused { status, .. }) if matches!(status.as_u16(), 404 | 412) => {
                return Ok(());
            }
            cleared => cleared?,
        }
        succeeded(self.lease("release", &[("x-ms-lease-id", lock.id.clone())])?).map(drop)
    }

    fn write(&mut self, state: &[u8], lock: &LockInfo) -> Result<()> {
        if self.takes_snapshots {
            succeeded(self.call(
                "PUT",
                Some("comp=snapshot"),
                &[("x-ms-lease-id", lock.id.clone())],
                &[],
            )?)?;
        }
        let headers = [
            ("x-ms-blob-type", "BlockBlob".into()),
            ("content-type", "application/json".into()),
            ("content-md5", BASE64_STANDARD.encode(Md5::digest(state))),
        ];
        self.put(None, lock, true, &headers, state)
    }
}
