//! A state file as a [`Journal`]: locked while it is open, with each commit appended to a file
//! beside it, and all of them folded in at the end.

mod format;
mod locked;
mod log;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{Mutex, mpsc, oneshot};
use uuid::Uuid;

use super::{Edit, Journal, JournalError, State};
pub use format::{Extras, FormatError, decode, encode};
use locked::LockedFile;
use log::{Log, Record, Replay};

#[derive(Debug, thiserror::Error)]
pub enum StateFileError {
    #[error("the state file {0} is locked: another aplomb, tofu or terraform is using it")]
    Locked(PathBuf),
    #[error("cannot {action} {path}: {source}")]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("cannot use the state file {path}: {source}")]
    Format { path: PathBuf, source: FormatError },
    #[error("line {line} of the journal {path} is damaged, so its results cannot be recovered")]
    DamagedJournal { path: PathBuf, line: usize },
    #[error(
        "the journal {journal} holds results of an interrupted apply, but {path} has been changed \
         since. Put the earlier state file back to recover them, or delete the journal to give them up"
    )]
    Conflict { path: PathBuf, journal: PathBuf },
}

impl StateFileError {
    fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action, path: path.to_owned(), source }
    }
}

/// Dropping it gives up the lock and writes nothing. [`StateFile::close`] updates the file.
pub struct StateFile {
    path: PathBuf,
    file: LockedFile,
    /// The serial in the file itself.
    saved_serial: u64,
    queue: mpsc::UnboundedSender<Commit>,
    writer: Arc<Mutex<Writer>>,
}

struct Commit {
    edits: Vec<Edit>,
    done: oneshot::Sender<Result<(), String>>,
}

struct Writer {
    state: State,
    log: Log,
    /// What must come before the first commit, unless the journal already continues the file.
    preamble: Option<Record>,
    queue: mpsc::UnboundedReceiver<Commit>,
}

impl StateFile {
    /// Takes the lock and reads the state, with whatever a crash left in the journal. It blocks.
    pub fn open(path: &Path) -> Result<Self, StateFileError> {
        let file = LockedFile::open(path).map_err(StateFileError::io("open", path))?;
        let file = file.ok_or_else(|| StateFileError::Locked(path.to_owned()))?;
        let bytes = file.read().map_err(StateFileError::io("read", path))?;
        let decoded = if bytes.is_empty() { Ok(State::default()) } else { format::decode(&bytes) };
        let path = path.to_owned();
        let mut state =
            decoded.map_err(|source| StateFileError::Format { path: path.clone(), source })?;
        if state.lineage.is_empty() {
            state.lineage = Uuid::new_v4().to_string();
        }
        state.extras.forget_last_run();
        let saved_serial = state.serial;
        let (log, records) = Log::read(file.sibling("journal"))?;
        let preamble = match log::replay(records, &bytes, &mut state) {
            Replay::Continued => None,
            Replay::Unrelated => Some(Record::snapshot(&bytes, &state)),
            Replay::Conflict => {
                return Err(StateFileError::Conflict { path, journal: log.path().to_owned() });
            }
        };
        let (sender, queue) = mpsc::unbounded_channel();
        let writer = Arc::new(Mutex::new(Writer { state, log, preamble, queue }));
        Ok(Self { path, file, saved_serial, queue: sender, writer })
    }

    /// The state with every commit so far.
    pub async fn state(&self) -> State {
        self.writer.lock().await.state.clone()
    }

    /// Folds the journal into the file, and keeps the old file as a backup. After a failure the
    /// journal is still there, and the next open replays it.
    pub async fn close(mut self) -> Result<(), StateFileError> {
        let mut writer = self.writer.clone().lock_owned().await;
        let path = self.path.clone();
        let folded = tokio::task::spawn_blocking(move || self.fold(&mut writer)).await;
        folded.unwrap_or_else(|panic| Err(panic.into())).map_err(StateFileError::io("write", &path))
    }

    fn fold(&mut self, Writer { state, log, .. }: &mut Writer) -> io::Result<()> {
        if state.serial == self.saved_serial {
            return Ok(());
        }
        let bytes = format::encode(state)?;
        // Saving the state matters more than either of these, and is safe without them: at worst
        // a crash in the next moment leaves a journal that is refused.
        let _ = log.append(&Record::snapshot(&bytes, state));
        let backup = self.file.copy_to(&self.file.sibling("backup"));
        self.file.replace(&bytes)?;
        log.restart(&bytes, state)?;
        backup.map_err(|error| {
            io::Error::other(format!("it is saved, but its backup is not: {error}"))
        })
    }
}

impl Writer {
    /// Writes all waiting commits as one record, so that they share one `fsync`.
    fn flush(&mut self) {
        let waiting: Vec<_> = std::iter::from_fn(|| self.queue.try_recv().ok()).collect();
        if waiting.is_empty() {
            return;
        }
        let serial = self.state.serial.saturating_add(waiting.len() as u64);
        let edits = waiting.iter().flat_map(|commit| commit.edits.clone()).collect();
        let written = self.write(&Record::Commit { serial, edits });
        let written = written.map_err(|error| format!("{}: {error}", self.log.path().display()));
        for Commit { edits, done } in waiting {
            // The result of a provider call cannot be had again, so the fold gets a try at it.
            if written.is_ok() || edits.iter().any(|edit| matches!(edit, Edit::Close(_))) {
                edits.into_iter().for_each(|edit| self.state.edit(edit));
                self.state.serial = serial;
            }
            let _ = done.send(written.clone());
        }
    }

    fn write(&mut self, record: &Record) -> io::Result<()> {
        self.preamble.iter().try_for_each(|preamble| self.log.append(preamble))?;
        self.preamble = None;
        self.log.append(record)
    }
}

#[async_trait]
impl Journal for StateFile {
    async fn serial(&self) -> Result<u64, JournalError> {
        Ok(self.writer.lock().await.state.serial)
    }

    async fn commit(&self, edits: Vec<Edit>) -> Result<(), JournalError> {
        let (done, mut written) = oneshot::channel();
        self.queue
            .send(Commit { edits, done })
            .map_err(|closed| JournalError(closed.to_string().into()))?;
        // One that another has written must not wait for the lock too, or each would go alone.
        let written = tokio::select! {
            biased;
            written = &mut written => written,
            mut writer = self.writer.clone().lock_owned() => {
                tokio::task::spawn_blocking(move || writer.flush());
                written.await
            }
        };
        let written = written.map_err(|lost| JournalError(lost.into()))?;
        written.map_err(|cause| JournalError(cause.into()))
    }
}
