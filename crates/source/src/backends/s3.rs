//! The `s3` backend. Its lock is a file beside the state, an item in DynamoDB, or both.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use ureq::http::StatusCode;
use url::Url;

use super::arguments::Arguments;
use super::aws::Aws;
use super::dynamodb::LockTable;
use super::transport::{self, Headers, Response, below, escape, found, succeeded};
use super::{Backend, LockInfo, Result};

pub const ENDPOINT: &str =
    "endpoints.s3 endpoint AWS_ENDPOINT_URL_S3 AWS_S3_ENDPOINT AWS_ENDPOINT_URL";
pub const ARGUMENTS: &str =
    "bucket key workspace_key_prefix endpoints.s3 endpoint use_path_style force_path_style
    encrypt kms_key_id sse_customer_key acl state_tags.* lock_tags.* use_lockfile skip_s3_checksum";

pub struct S3 {
    aws: Aws,
    state: Url,
    lock_file: Option<Url>,
    table: Option<LockTable>,
    /// For reading an object, for writing the state, and for writing the lock.
    read_headers: Headers,
    state_headers: Headers,
    lock_headers: Headers,
    /// The ETag that `version` last found.
    seen: Option<String>,
    /// Not every other maker's store takes a write with a condition.
    takes_conditions: bool,
}

pub fn key(arguments: Arguments) -> Result<String> {
    let key = arguments.required("key")?;
    let Some(workspace) = arguments.workspace() else { return Ok(key) };
    let prefix =
        arguments.location.config.get("workspace_key_prefix").map_or("env:", String::as_str);
    let parts = [prefix, workspace, &key].into_iter().flat_map(|it| it.split('/'));
    Ok(Vec::from_iter(parts.filter(|it| !it.is_empty())).join("/"))
}

impl S3 {
    pub fn new(arguments: Arguments, folder: &Path) -> Result<Self> {
        let (bucket, key) = (arguments.required("bucket")?, key(arguments)?);
        let aws = Aws::new(arguments, folder)?;
        let mut top = aws.endpoint(arguments, "s3", ENDPOINT)?;
        // No certificate covers a bucket whose name has a dot.
        let is_host =
            !bucket.contains(['.', '_']) && !arguments.is_true("use_path_style force_path_style");
        match top
            .domain()
            .filter(|it| is_host && *it != "localhost")
            .map(|it| format!("{bucket}.{it}"))
        {
            Some(host) => top
                .set_host(Some(&host))
                .map_err(|_| arguments.invalid("bucket", "a bucket's name"))?,
            None => top = below(&top, &bucket),
        }
        let (read_headers, mut headers) = encryption(arguments)?;
        headers.push(("content-type", "application/json".into()));
        headers.extend(arguments.text("acl").map(|it| ("x-amz-acl", it)));
        let tagged = |name| {
            let tags = arguments
                .map(name)
                .into_iter()
                .map(|(key, value)| format!("{}={}", escape(&key), escape(&value)));
            let tags = Some(Vec::from_iter(tags).join("&")).filter(|it| !it.is_empty());
            headers.iter().cloned().chain(tags.map(|it| ("x-amz-tagging", it))).collect()
        };
        Ok(Self {
            state: below(&top, &key),
            lock_file: arguments
                .is_true("use_lockfile")
                .then(|| below(&top, &format!("{key}.tflock"))),
            table: LockTable::new(arguments, &aws, format!("{bucket}/{key}"))?,
            state_headers: tagged("state_tags"),
            lock_headers: tagged("lock_tags"),
            read_headers,
            seen: None,
            takes_conditions: arguments.is_true("use_lockfile")
                || top.domain().is_some_and(|it| it.ends_with(".amazonaws.com")),
            aws,
        })
    }

    fn get(&self, method: &str, url: &Url) -> Result<Response> {
        self.aws.send("s3", method, url, self.read_headers.clone(), &[])
    }

    /// A bucket with Object Lock demands the checksum.
    fn put(&self, url: &Url, mut headers: Headers, body: &[u8]) -> Result<Response> {
        headers.push(("content-md5", BASE64_STANDARD.encode(Md5::digest(body))));
        self.aws.send("s3", "PUT", url, headers, body)
    }

    fn file_holder(&self) -> Result<Option<LockInfo>> {
        let Some(url) = &self.lock_file else { return Ok(None) };
        // Without the right to list the bucket, that is also the answer for a file that is not there.
        let answer = Some(self.get("GET", url)?).filter(|it| it.status() != StatusCode::FORBIDDEN);
        Ok(answer.map(found).transpose()?.flatten().map(|it| LockInfo::decode(it.body())))
    }

    fn lock_file(&self, lock: &LockInfo) -> Result<Option<LockInfo>> {
        let Some(url) = &self.lock_file else { return Ok(None) };
        let headers = [self.lock_headers.clone(), vec![("if-none-match", "*".into())]].concat();
        match self.put(url, headers, &lock.encode())? {
            answer if matches!(answer.status().as_u16(), 409 | 412) => {
                Ok(Some(self.file_holder()?.unwrap_or_default()))
            }
            answer => succeeded(answer).map(|_| None),
        }
    }

    fn unlock_file(&self, lock: &LockInfo) -> Result<()> {
        match (&self.lock_file, self.file_holder()?) {
            (Some(url), Some(holder)) if holder.id == lock.id => {
                succeeded(self.aws.send("s3", "DELETE", url, Headers::new(), &[])?).map(drop)
            }
            _ => Ok(()),
        }
    }
}

impl Backend for S3 {
    fn version(&mut self) -> Result<Option<String>> {
        let mut answer = self.get("HEAD", &self.state)?;
        // Only an answer with a body tells a missing state from a missing bucket.
        if !answer.status().is_success() {
            answer = self.get("GET", &self.state)?;
        }
        self.seen = match transport::error_code(&answer).is_some_and(|it| it == "NoSuchKey") {
            true => None,
            false => Some(transport::header(&succeeded(answer)?, "etag").unwrap_or_default()),
        };
        Ok(self.seen.clone())
    }

    fn read(&mut self) -> Result<Vec<u8>> {
        Ok(succeeded(self.get("GET", &self.state)?)?.into_body())
    }

    fn holder(&mut self) -> Result<Option<LockInfo>> {
        match (self.file_holder()?, &self.table) {
            (None, Some(table)) => table.holder(&self.aws),
            (holder, _) => Ok(holder),
        }
    }

    fn lock(&mut self, lock: &LockInfo) -> Result<Option<LockInfo>> {
        let is_other = |holder: &LockInfo| holder.id != lock.id;
        if let Some(holder) = self.lock_file(lock)?.filter(is_other) {
            return Ok(Some(holder));
        }
        let Some(table) = &self.table else { return Ok(None) };
        let holder = table.lock(&self.aws, lock).map(|it| it.filter(is_other));
        if !matches!(holder, Ok(None)) {
            self.unlock_file(lock)?;
        }
        holder
    }

    fn unlock(&mut self, lock: &LockInfo) -> Result<()> {
        self.table.iter().try_for_each(|table| table.unlock(&self.aws, lock))?;
        self.unlock_file(lock)
    }

    fn write(&mut self, state: &[u8], _: &LockInfo) -> Result<()> {
        let mut headers = self.state_headers.clone();
        headers
            .extend(self.seen.clone().filter(|_| self.takes_conditions).map(|it| ("if-match", it)));
        succeeded(self.put(&self.state, headers, state)?)?;
        self.table.iter().try_for_each(|table| table.set_digest(&self.aws, &Md5::digest(state)))
    }
}

/// The headers for a read, and those for a write.
fn encryption(arguments: Arguments) -> Result<(Headers, Headers)> {
    const METHOD: &str = "x-amz-server-side-encryption";
    if !arguments.is_true("encrypt") {
        return Ok(Default::default());
    } else if let Some(key) = arguments.text("kms_key_id") {
        let headers =
            vec![(METHOD, "aws:kms".into()), ("x-amz-server-side-encryption-aws-kms-key-id", key)];
        return Ok((Headers::new(), headers));
    }
    let Some(key) = arguments.text("sse_customer_key AWS_SSE_CUSTOMER_KEY") else {
        return Ok((Headers::new(), vec![(METHOD, "AES256".into())]));
    };
    let bytes = BASE64_STANDARD
        .decode(&key)
        .map_err(|_| arguments.invalid("sse_customer_key", "base64"))?;
    let headers = vec![
        ("x-amz-server-side-encryption-customer-algorithm", "AES256".into()),
        ("x-amz-server-side-encryption-customer-key", key),
        (
            "x-amz-server-side-encryption-customer-key-md5",
            BASE64_STANDARD.encode(Md5::digest(bytes)),
        ),
    ];
    Ok((headers.clone(), headers))
}
