//! A private PostgreSQL in the data folder, run from the programs that the machine has.

mod account;
mod cluster;
mod error;
mod programs;
mod server;
#[cfg(test)]
mod tests;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use sqlx::postgres::PgConnectOptions;
use tokio::sync::oneshot;

use self::cluster::Cluster;
pub use self::error::PrivateError;
use self::server::Server;
use super::DataDir;

const CHECK_INTERVAL: Duration = Duration::from_millis(200);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);

/// A running server, restarted whenever it dies. Dropping it stops it, and blocks until it has.
pub struct PrivatePostgres {
    options: PgConnectOptions,
    /// Closing the channel tells the supervisor to stop.
    supervisor: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl PrivatePostgres {
    /// Makes the database if there is none, starts the server, and waits until it takes connections.
    pub async fn start(data_dir: &DataDir) -> Result<Self, PrivateError> {
        let (report, started) = oneshot::channel();
        let (stop, stopped) = mpsc::channel();
        let data_dir = data_dir.clone();
        // Linux ties a child's life to the thread that started it, so that thread must be our own.
        let thread = thread::Builder::new().name("postgres".into()).spawn(move || {
            match Cluster::open(&data_dir)
                .and_then(|cluster| Ok((Server::start(&cluster)?, cluster)))
            {
                Ok((server, cluster)) => {
                    let _ = report.send(Ok(cluster.connect_options()));
                    supervise(&cluster, server, &stopped);
                }
                Err(error) => {
                    drop(data_dir);
                    let _ = report.send(Err(error));
                }
            }
        });
        let thread = thread.map_err(PrivateError::Thread)?;
        let options =
            started.await.map_err(|error| PrivateError::Thread(std::io::Error::other(error)))??;
        Ok(Self { options, supervisor: Some((stop, thread)) })
    }

    /// These hold through restarts of the server, but only in this process and while `self` lives.
    pub fn connect_options(&self) -> PgConnectOptions {
        self.options.clone()
    }

    /// Ends open sessions, and waits until the server has shut down.
    pub async fn stop(self) {
        let _ = tokio::task::spawn_blocking(move || drop(self)).await;
    }
}

impl Drop for PrivatePostgres {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.supervisor.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

fn supervise(cluster: &Cluster, mut server: Server, stopped: &mpsc::Receiver<()>) {
    let mut pause = CHECK_INTERVAL;
    while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
        let Some(status) = server.exit_status() else { continue };
        tracing::warn!(%status, "the private PostgreSQL has stopped; starting it again");
        match Server::start(cluster) {
            Ok(restarted) => (server, pause) = (restarted, CHECK_INTERVAL),
            Err(error) => {
                tracing::error!("{error}");
                pause = MAX_RETRY_DELAY.min(pause * 2);
            }
        }
    }
}
