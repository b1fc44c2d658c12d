//! What the signing crates may use to find credentials: the stack's variables, and never the daemon's.

use std::collections::HashMap;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, fs, io, thread};

use bytes::Bytes;
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Padding;
use openssl::sign::RsaPssSaltlen;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, Signer, SigningCredential,
    Sleep, StaticEnv,
};
use ureq::http;

use super::transport::{Request, Response, Transport};
use super::{BackendError, Result};
use crate::Environment;

const MAX_COMMAND_TIME: Duration = Duration::from_secs(60);
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Each of its futures blocks until it is done.
#[derive(Clone)]
struct Host {
    transport: Transport,
    environment: Environment,
    /// Where relative paths start.
    folder: PathBuf,
}

#[derive(Debug)]
struct OpenSsl;

pub fn context(transport: &Transport, environment: &Environment, folder: &Path) -> Context {
    let text = |(name, value): (&std::ffi::OsString, &std::ffi::OsString)| {
        Some((name.to_str()?.to_owned(), value.to_str().filter(|it| !it.is_empty())?.to_owned()))
    };
    let envs: HashMap<_, _> = environment.iter().filter_map(text).collect();
    let host = Host {
        transport: transport.clone(),
        environment: environment.clone(),
        folder: folder.into(),
    };
    Context::new()
        .with_env(StaticEnv { home_dir: envs.get("HOME").map(Into::into), envs })
        .with_crypto(OpenSsl)
        .with_file_read(host.clone())
        .with_http_send(host.clone())
        .with_command_execute(host.clone())
        .with_sleep(host)
}

pub fn wait<T>(work: impl Future<Output = reqsign_core::Result<T>>) -> Result<T> {
    futures_executor::block_on(work).map_err(|error| BackendError::Credentials(error.to_string()))
}

pub fn send<K: SigningCredential>(
    transport: &Transport,
    signer: &Signer<K>,
    request: Request,
) -> Result<Response> {
    let (mut head, body) = request.into_parts();
    wait(signer.sign(&mut head, None))?;
    transport.send(&Request::from_parts(head, body))
}

/// A file of credentials.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let named =
        |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
    if !fs::metadata(path).map_err(named)?.is_file() {
        return Err(named(io::ErrorKind::InvalidInput.into()));
    }
    fs::File::open(path)
        .and_then(|it| it.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
        .map_err(named)?;
    Ok(bytes)
}

fn unexpected(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::unexpected(cause.to_string()).with_source(cause)
}

impl Host {
    fn run(&self, program: &str, arguments: &[&str]) -> io::Result<CommandOutput> {
        let mut output = tempfile::tempfile_in(
            crate::under(&self.environment, "TMPDIR", "").unwrap_or_else(std::env::temp_dir),
        )?;
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(&self.environment).stdin(Stdio::null());
        let folder = Some(&*self.folder).filter(|it| it.is_dir()).unwrap_or("/".as_ref());
        let mut child = command
            .current_dir(folder)
            .stdout(output.try_clone()?)
            .stderr(Stdio::null())
            .spawn()?;
        let deadline = Instant::now() + MAX_COMMAND_TIME;
        while child.try_wait()?.is_none() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(10));
        }
        child.kill()?;
        let (status, mut stdout) = (child.wait()?.code().unwrap_or(-1), Vec::new());
        output.rewind()?;
        output.take(MAX_FILE_BYTES).read_to_end(&mut stdout)?;
        Ok(CommandOutput { status, stdout, stderr: Vec::new() })
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Host")
    }
}

impl FileRead for Host {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        read(&self.folder.join(path)).map_err(unexpected)
    }
}

impl HttpSend for Host {
    async fn http_send(
        &self,
        request: http::Request<Bytes>,
    ) -> reqsign_core::Result<http::Response<Bytes>> {
        Ok(self.transport.send(&request.map(Vec::from)).map_err(unexpected)?.map(Bytes::from))
    }
}

impl CommandExecute for Host {
    async fn command_execute<'a>(
        &'a self,
        program: &'a str,
        arguments: &'a [&'a str],
    ) -> reqsign_core::Result<CommandOutput> {
        self.run(program, arguments)
            .map_err(|error| Error::command_unavailable(format!("cannot run {program}: {error}")))
    }
}

impl Sleep for Host {
    async fn sleep(&self, duration: Duration) -> reqsign_core::Result<()> {
        thread::sleep(duration);
        Ok(())
    }
}

impl CryptoProvider for OpenSsl {
    fn sha1(&self, input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        Ok(openssl::sha::sha1(input))
    }

    fn sha256(&self, input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        Ok(openssl::sha::sha256(input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        hmac(MessageDigest::sha1(), key, input)
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        hmac(MessageDigest::sha256(), key, input)
    }

    fn rsa_pkcs1v15_sha256_sign(
        &self,
        pem: &[u8],
        message: &[u8],
    ) -> reqsign_core::Result<Vec<u8>> {
        let key = private_key(pem)?;
        let signer = openssl::sign::Signer::new(MessageDigest::sha256(), &key);
        signer.and_then(|mut it| it.sign_oneshot_to_vec(message)).map_err(unexpected)
    }

    fn rsa_pss_sha256_sign(&self, pem: &[u8], message: &[u8]) -> reqsign_core::Result<Vec<u8>> {
        let key = private_key(pem)?;
        let sign = |mut signer: openssl::sign::Signer| {
            signer.set_rsa_padding(Padding::PKCS1_PSS)?;
            signer.set_rsa_pss_saltlen(RsaPssSaltlen::DIGEST_LENGTH)?;
            signer.sign_oneshot_to_vec(message)
        };
        openssl::sign::Signer::new(MessageDigest::sha256(), &key).and_then(sign).map_err(unexpected)
    }
}

/// With a passphrase given, OpenSSL never asks for one.
fn private_key(pem: &[u8]) -> reqsign_core::Result<PKey<Private>> {
    PKey::private_key_from_pem_passphrase(pem, b"").map_err(unexpected)
}

fn hmac<const N: usize>(
    digest: MessageDigest,
    key: &[u8],
    input: &[u8],
) -> reqsign_core::Result<[u8; N]> {
    let mut code = [0; N];
    let sign = |key: PKey<Private>| {
        openssl::sign::Signer::new(digest, &key)?.sign_oneshot(&mut code, input)
    };
    PKey::hmac(key).and_then(sign).map_err(unexpected)?;
    Ok(code)
}
