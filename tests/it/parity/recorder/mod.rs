//! The program that both engines start in place of each provider. It logs their calls, and passes
//! them on to the real provider, or for `hashicorp/recorder` answers them itself.
//!
//! That program is this test binary, which a script starts at [`serve`].

mod grpc;
mod log;
mod msgpack;
mod provider;

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, LazyLock};
use std::{env, fs};

use aplomb_engine::provider::wire;
use tempfile::{NamedTempFile, TempDir};
use tokio::net::{UnixListener, UnixStream};

use log::Log;
pub use log::{Call, Entry};

const LOG: &str = "RECORDER_LOG";
const REAL_PROVIDER: &str = "RECORDER_REAL_PROVIDER";
const SHUTDOWN: &str = "/plugin.GRPCController/Shutdown";

/// Has the engine that `command` starts log its provider calls to `log`.
pub fn intercept(command: &mut Command, log: &Path) {
    static CLI_CONFIG: LazyLock<PathBuf> = LazyLock::new(install);
    command.env("TF_CLI_CONFIG_FILE", &*CLI_CONFIG).env("TF_DISABLE_PLUGIN_TLS", "1").env(LOG, log);
}

/// Makes a mirror with a script in place of each provider, and gives its CLI configuration.
fn install() -> PathBuf {
    let real_config = fs::read_to_string(crate::registry::mirror_only_config()).unwrap();
    let real = Path::new(real_config.split('"').nth(1).expect("the path of a mirror"));
    let tests = env::current_exe().unwrap();
    let mirror =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("parity").join(tests.file_name().unwrap());
    // The test harness prints to standard output, where an engine expects only the handshake.
    let script = |provider: &Path| {
        format!(
            "#!/bin/sh\n{REAL_PROVIDER}='{}' exec '{}' --ignored --exact parity::recorder::serve \
             --nocapture 2>&1 >/dev/null\n",
            provider.display(),
            tests.display(),
        )
    };
    for program in crate::deploy::files_under(real) {
        if program.file_name().unwrap().as_encoded_bytes().starts_with(b"terraform-provider-") {
            let place = program.strip_prefix(real).unwrap();
            put(&mirror.join(place), &script(&program));
            // HOST/NAMESPACE/NAME/VERSION/PLATFORM/PROGRAM
            let parts: Vec<_> = place.iter().collect();
            if parts[2] == "null" {
                let own = mirror.join(parts[0]).join("hashicorp/recorder/1.0.0").join(parts[4]);
                put(&own.join("terraform-provider-recorder_v1.0.0"), &script(Path::new("")));
            }
        }
    }
    let config = mirror.with_extension("tfrc");
    put(&config, &real_config.replace(real.to_str().unwrap(), mirror.to_str().unwrap()));
    config
}

/// Whole, since another run of the tests may be using the file.
fn put(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let file = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap().into_temp_path();
    fs::write(&file, text).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o755)).unwrap();
    file.persist(path).unwrap();
}

#[tokio::test]
#[ignore = "not a test: the parity cases run this as their providers"]
async fn serve() {
    let real = env::var_os(REAL_PROVIDER).expect("only an engine may start this");
    let log = Arc::new(Log::open(env::var_os(LOG).unwrap().as_ref()));
    let (mut protocol, mut upstream, mut child) = ("6".to_owned(), None, None);
    if !real.is_empty() {
        let mut command = Command::new(real);
        let mut started = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut handshake = String::new();
        BufReader::new(started.stdout.as_mut().unwrap()).read_line(&mut handshake).unwrap();
        let fields: Vec<_> = handshake.split('|').collect();
        let stream = UnixStream::connect(fields[3]).await.unwrap();
        (protocol, upstream) = (fields[1].to_owned(), Some(grpc::Client::new(stream).await));
        child = Some(started);
    }

    let folder = TempDir::new().unwrap();
    let socket = folder.path().join("socket");
    let listener = UnixListener::bind(&socket).unwrap();
    let handshake = format!("1|{protocol}|unix|{}|grpc|\n", socket.display());
    io::stderr().write_all(handshake.as_bytes()).unwrap();
    let (stream, _) = listener.accept().await.unwrap();
    drop((listener, folder));

    let real = upstream.clone();
    let answer = move |path: String, request: Vec<u8>| {
        let (log, upstream) = (log.clone(), real.clone());
        async move {
            let method = path.rsplit('/').next().unwrap();
            let call = log.begin(method, &request);
            let response = match &upstream {
                Some(upstream) => upstream.call(&path, &request).await,
                None => provider::answer(method, &request),
            };
            call.inspect(|call| log.end(call, method, response.as_deref()));
            response
        }
    };
    grpc::serve(stream, "/tfplugin", SHUTDOWN, answer).await;
    if let Some((upstream, mut child)) = upstream.zip(child) {
        upstream.call(SHUTDOWN, &[]).await;
        child.kill().unwrap();
        child.wait().unwrap();
    }
}
