//! One life of the PostgreSQL server process.

use std::fs;
use std::process::{Child, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::PrivateError;
use super::cluster::{Cluster, MARK, POLL, PORT, SOCKET};
use crate::source::disk::unless_missing;

/// Recovery after a crash can take minutes on a slow disk.
const START_DEADLINE: Duration = Duration::from_secs(600);
/// A fast shutdown, an immediate one, and the last resort. None loses a committed transaction.
const STOP_STEPS: [(Signal, Duration); 3] = [
    (Signal::INT, Duration::from_secs(60)),
    (Signal::QUIT, Duration::from_secs(10)),
    (Signal::KILL, Duration::from_secs(10)),
];
const SETTINGS: [&str; 5] = [
    MARK,
    "listen_addresses=",
    "unix_socket_permissions=0700",
    // Nothing rotates the log while the server runs. The daemon reports failed statements itself.
    "log_checkpoints=off",
    "log_min_messages=log",
];

/// Dropping it shuts the server down.
pub struct Server(Child);

impl Server {
    /// Returns once the server takes connections.
    pub fn start(cluster: &Cluster) -> Result<Self, PrivateError> {
        let vacancy = cluster.vacate()?;
        remove_stale_locks(cluster)?;
        let vacancy = cluster.require_password(vacancy)?;
        let child = cluster.spawn(vacancy, "postgres", |command| {
            let sockets =
                format!("\"{}\"", cluster.inner_path.display().to_string().replace('"', "\"\""));
            command.arg("-D").arg(cluster.inner_path.join("data")).args([
                "-k",
                &sockets,
                "-p",
                &PORT.to_string(),
            ]);
            command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]))
        })?;
        let mut server = Self(child);
        let pid = server.0.id().to_string();
        fs::write(cluster.lock_path(), &pid).map_err(PrivateError::disk(&cluster.lock_path()))?;

        let deadline = Instant::now() + START_DEADLINE;
        while !is_ready(cluster, &pid) {
            if let Some(status) = server.exit_status() {
                return Err(cluster.failure(format!("the server stopped ({status})")));
            }
            if Instant::now() > deadline {
                return Err(
                    cluster.failure(format!("the server was not ready after {START_DEADLINE:?}"))
                );
            }
            thread::sleep(POLL);
        }
        tracing::info!(pid = server.0.id(), folder = %cluster.path().display(), "the private PostgreSQL is ready");
        Ok(server)
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().ok().flatten()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        for (signal, patience) in STOP_STEPS {
            if self.exit_status().is_some() {
                return;
            }
            let _ = kill_process(Pid::from_child(&self.0), signal);
            let deadline = Instant::now() + patience;
            while self.exit_status().is_none() && Instant::now() < deadline {
                thread::sleep(POLL);
            }
        }
    }
}

/// The server gives its pid on the first line of this file, and its state on the eighth.
fn is_ready(cluster: &Cluster, pid: &str) -> bool {
    let text = fs::read_to_string(cluster.path().join("data/postmaster.pid")).unwrap_or_default();
    text.lines().next() == Some(pid) && text.lines().nth(7).map(str::trim) == Some("ready")
}

/// PostgreSQL refuses to start when the pid in an old lock file belongs to any living process or
/// zombie, as is common in a restarted container. A vacancy proves that our last server is gone.
fn remove_stale_locks(cluster: &Cluster) -> Result<(), PrivateError> {
    let folder = cluster.path();
    if fs::read_to_string(folder.join("data/postmaster.opts"))
        .is_ok_and(|options| options.contains(MARK))
    {
        for file in [folder.join("data/postmaster.pid"), folder.join(format!("{SOCKET}.lock"))] {
            unless_missing(fs::remove_file(&file)).map_err(PrivateError::disk(&file))?;
        }
    }
    Ok(())
}
