//! The `remote-exec` and `file` provisioners, over SSH.

mod scp;
mod session;
mod target;
mod task;
mod tunnel;

use std::io;
use std::sync::Arc;

use tokio::sync::mpsc;

use self::session::{Abort, Session};
pub use self::target::Target;
pub use self::task::Task;
use super::sandbox::Sandbox;

/// How many lines may wait to be shown before the remote side has to.
const BACKLOG: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum SshError {
    #[error("{0}")]
    Invalid(String),
    #[error("aplomb does not support {0}")]
    Unsupported(&'static str),
    #[error("cannot connect to {target} within the `timeout`: {cause}")]
    Connect { target: String, cause: String },
    #[error("cannot upload {path}: {cause}")]
    Upload { path: String, cause: String },
    #[error("the provisioner's script failed with {0}")]
    Script(String),
    #[error("the provisioner's connection was lost: {0}")]
    Lost(#[from] io::Error),
    #[error("the provisioner's connection was closed: {0}")]
    Aborted(String),
}

/// `on_line` gets what the scripts print. Dropping the future closes the connection too.
pub async fn run(
    target: Target,
    task: Task,
    sandbox: Option<Sandbox>,
    mut on_line: impl FnMut(&[u8]),
    out_of_time: impl Future<Output = String>,
) -> Result<(), SshError> {
    let (abort, (sender, mut lines)) =
        (AbortOnDrop(Arc::default()), mpsc::channel::<Vec<u8>>(BACKLOG));
    let signal = Arc::clone(&abort.0);
    let working = tokio::task::spawn_blocking(move || {
        let work = || task.perform(&target, &signal, &|line| drop(sender.blocking_send(line)));
        // The files that it sends are read with the stack's rights.
        sandbox.map_or_else(|| Ok(work()), |it| it.confine(|| Ok(work())))?
    });
    let talking = async {
        while let Some(line) = lines.recv().await {
            on_line(&line);
        }
        working.await.map_err(io::Error::other)?
    };
    tokio::select! {
        result = talking => result,
        why = out_of_time => Err(SshError::Aborted(why)),
    }
}

struct AbortOnDrop(Arc<Abort>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.trigger();
    }
}

impl SshError {
    /// For settings that hold a secret.
    pub fn without_details(&self) -> String {
        match self {
            Self::Connect { .. } => "cannot connect within the `timeout`".into(),
            Self::Upload { .. } => "cannot upload the provisioner's file".into(),
            other => other.to_string(),
        }
    }
}

impl From<ssh2::Error> for SshError {
    fn from(error: ssh2::Error) -> Self {
        Self::Lost(error.into())
    }
}

/// For the remote shell.
fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
