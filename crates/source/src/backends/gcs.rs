//! The `gcs` backend, through the JSON API. Its lock is a file that is made only if it is not there.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqsign_core::{ProvideCredentialChain, Signer};
use reqsign_google::{
    Credential, DefaultCredentialProvider, RequestSigner,
    ServiceAccountImpersonationCredentialProvider, ServiceAccountImpersonationGrant,
    StaticCredentialProvider, TokenCredentialProvider,
};
use serde_json::Value as Json;
use sha2::{Digest, Sha256};
use url::Url;

use super::arguments::Arguments;
use super::transport::{self, Headers, Response, Transport, below, escape, found, succeeded};
use super::{Backend, BackendError, LockInfo, Result, signing};

pub const ENDPOINT: &str =
    "storage_custom_endpoint GOOGLE_BACKEND_STORAGE_CUSTOM_ENDPOINT GOOGLE_STORAGE_CUSTOM_ENDPOINT";
pub const ARGUMENTS: &str = "bucket prefix credentials access_token impersonate_service_account
    impersonate_service_account_delegates.* encryption_key kms_encryption_key storage_custom_endpoint";
const SCOPE: &str = "https://www.googleapis.com/auth/devstorage.read_write";

pub struct Gcs {
    transport: Transport,
    signer: Signer<Credential>,
    /// Those of the bucket's objects, for reading and for uploading.
    objects: Url,
    uploads: Url,
    state: String,
    lock_file: String,
    /// For a key that the user supplies.
    key_headers: Headers,
    kms_key: Option<String>,
    /// The generation that `version` last found.
    seen: Option<String>,
}

/// The name of the state and of its lock, without their endings.
pub fn stem(arguments: Arguments) -> String {
    let prefix = arguments.text("prefix").unwrap_or_default();
    let parts = prefix.split('/').chain([arguments.location.workspace.as_str()]);
    Vec::from_iter(parts.filter(|it| !matches!(*it, "" | "."))).join("/")
}

impl Gcs {
    pub fn new(arguments: Arguments, folder: &Path) -> Result<Self> {
        let (bucket, stem) = (arguments.required("bucket")?, stem(arguments));
        let api = arguments
            .url(ENDPOINT)?
            .or_else(|| Url::parse("https://storage.googleapis.com/storage/v1").ok());
        let objects = below(
            &api.ok_or_else(|| arguments.invalid(ENDPOINT, "a URL"))?,
            &format!("b/{bucket}/o"),
        );
        let mut uploads = objects.clone();
        uploads.set_path(&format!("/upload/storage/v1/b/{}/o", escape(&bucket)));
        let bundle = arguments.text("SSL_CERT_FILE");
        let transport =
            Transport::new(arguments.environment, bundle.as_ref().map(Path::new), false)?;
        let context = signing::context(&transport, arguments.environment, folder);
        let key = arguments
            .text("encryption_key GOOGLE_ENCRYPTION_KEY")
            .map(|it| text_or_file(arguments, folder, it));
        let key = key.transpose()?.map(|it| BASE64_STANDARD.decode(it.trim()));
        let key = key.transpose().map_err(|_| arguments.invalid("encryption_key", "base64"))?;
        let key_headers = key.into_iter().flat_map(|key| {
            [
                ("x-goog-encryption-algorithm", "AES256".into()),
                ("x-goog-encryption-key", BASE64_STANDARD.encode(&key)),
                ("x-goog-encryption-key-sha256", BASE64_STANDARD.encode(Sha256::digest(&key))),
            ]
        });
        Ok(Self {
            signer: Signer::new(
                context,
                credentials(arguments, folder)?,
                RequestSigner::new("storage").with_scope(SCOPE),
            ),
            transport,
            objects,
            uploads,
            state: format!("{stem}.tfstate"),
            lock_file: format!("{stem}.tflock"),
            key_headers: key_headers.collect(),
            seen: None,
            kms_key: arguments.text("kms_encryption_key GOOGLE_KMS_ENCRYPTION_KEY"),
        })
    }

    fn call(&self, method: &str, name: &str, query: &str) -> Result<Response> {
        let mut url = self.objects.clone();
        url.set_path(&format!("{}/{}", self.objects.path(), escape(name)));
        url.set_query(Some(query));
        let headers = if name == self.state { &self.key_headers[..] } else { &[] };
        signing::send(
            &self.transport,
            &self.signer,
            transport::request(method, &url, headers, &[])?,
        )
    }

    fn upload(
        &self,
        name: &str,
        more: &[(&str, &str)],
        headers: &[(&str, String)],
        body: &[u8],
    ) -> Result<Response> {
        let mut url = self.uploads.clone();
        url.query_pairs_mut()
            .extend_pairs([("uploadType", "media"), ("name", name)])
            .extend_pairs(more);
        let headers = [headers, &[("content-type", "text/plain; charset=utf-8".into())]].concat();
        signing::send(
            &self.transport,
            &self.signer,
            transport::request("POST", &url, &headers, body)?,
        )
    }

    fn generation(&self, name: &str) -> Result<Option<String>> {
        let answer = self.call("GET", name, "alt=json")?;
        if String::from_utf8_lossy(answer.body()).contains("bucket does not exist") {
            return Err(BackendError::failed("the bucket does not exist"));
        }
        let Some(answer) = found(answer)? else { return Ok(None) };
        let about: Json = serde_json::from_slice(answer.body()).map_err(BackendError::failed)?;
        Ok(Some(about["generation"].to_string().replace('"', "")))
    }
}

impl Backend for Gcs {
    fn version(&mut self) -> Result<Option<String>> {
        self.seen = self.generation(&self.state)?;
        Ok(self.seen.clone())
    }

    fn read(&mut self) -> Result<Vec<u8>> {
        Ok(succeeded(self.call("GET", &self.state, "alt=media")?)?.into_body())
    }

    fn holder(&mut self) -> Result<Option<LockInfo>> {
        Ok(found(self.call("GET", &self.lock_file, "alt=media")?)?
            .map(|it| LockInfo::decode(it.body())))
    }

    fn lock(&mut self, lock: &LockInfo) -> Result<Option<LockInfo>> {
        match self.upload(&self.lock_file, &[("ifGenerationMatch", "0")], &[], &lock.encode())? {
            answer if answer.status() == 412 => Ok(Some(self.holder()?.unwrap_or_default())),
            answer => succeeded(answer).map(|_| None),
        }
    }

    fn unlock(&mut self, lock: &LockInfo) -> Result<()> {
        match (self.generation(&self.lock_file)?, self.holder()?) {
            (Some(generation), Some(holder)) if holder.id == lock.id => succeeded(self.call(
                "DELETE",
                &self.lock_file,
                &format!("ifGenerationMatch={generation}"),
            )?)
            .map(drop),
            _ => Ok(()),
        }
    }

    fn write(&mut self, state: &[u8], _: &LockInfo) -> Result<()> {
        let mut query = vec![("ifGenerationMatch", self.seen.as_deref().unwrap_or("0"))];
        query.extend(self.kms_key.as_deref().map(|it| ("kmsKeyName", it)));
        succeeded(self.upload(&self.state, &query, &self.key_headers, state)?).map(drop)
    }
}

fn credentials(arguments: Arguments, folder: &Path) -> Result<ProvideCredentialChain<Credential>> {
    let (chain, token) =
        (ProvideCredentialChain::new(), arguments.text("access_token GOOGLE_OAUTH_ACCESS_TOKEN"));
    let first = match (
        token,
        arguments.text("credentials GOOGLE_BACKEND_CREDENTIALS GOOGLE_CREDENTIALS"),
    ) {
        (Some(token), _) => chain.push(TokenCredentialProvider::new(token)),
        (None, Some(given)) => {
            chain.push(StaticCredentialProvider::new(text_or_file(arguments, folder, given)?))
        }
        (None, None) => chain.push(DefaultCredentialProvider::new()),
    };
    let sources = "impersonate_service_account GOOGLE_BACKEND_IMPERSONATE_SERVICE_ACCOUNT GOOGLE_IMPERSONATE_SERVICE_ACCOUNT";
    let Some(account) = arguments.text(sources) else { return Ok(first) };
    let grant = ServiceAccountImpersonationGrant::new(account, [SCOPE]);
    let grant = grant.with_delegates(arguments.list("impersonate_service_account_delegates"));
    Ok(ProvideCredentialChain::new()
        .push(ServiceAccountImpersonationCredentialProvider::new(first, grant)))
}

fn text_or_file(arguments: Arguments, folder: &Path, given: String) -> Result<String> {
    let file = folder.join(arguments.expand(&given));
    if !file.is_file() {
        return Ok(given);
    }
    Ok(String::from_utf8_lossy(&signing::read(&file).map_err(BackendError::failed)?).into_owned())
}
