//! The journal beside a state file: one line of JSON for each write.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::StateFileError;
use super::locked::{draft, install, sync_folder_of};
use crate::state::{Edit, State};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// The state file with this digest holds the objects and outputs of all earlier records. It is
    /// written before that file is, so a crash between the two replays nothing twice.
    Snapshot {
        digest: String,
        lineage: String,
    },
    Commit {
        serial: u64,
        edits: Vec<Edit>,
    },
}

impl Record {
    pub fn snapshot(file: &[u8], state: &State) -> Self {
        Self::Snapshot { digest: digest(file), lineage: state.lineage.clone() }
    }

    fn line(&self) -> io::Result<Vec<u8>> {
        let mut line = serde_json::to_vec(self)?;
        line.push(b'\n');
        Ok(line)
    }
}

fn digest(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(Sha256::digest(bytes))
}

pub struct Log {
    path: PathBuf,
    /// Opened by the first write.
    file: Option<File>,
    /// The bytes that hold whole records. Anything after them is a write that did not finish.
    length: u64,
}

impl Log {
    /// Reads what an earlier run left, if anything, and writes nothing.
    pub fn read(path: PathBuf) -> Result<(Self, Vec<Record>), StateFileError> {
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            other => other.map_err(StateFileError::io("read", &path))?,
        };
        let (mut records, mut length) = (Vec::new(), 0);
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            let is_last = length + line.len() == bytes.len();
            match serde_json::from_slice(line) {
                Ok(record) if line.ends_with(b"\n") => records.push(record),
                _ if is_last => break,
                _ => return Err(StateFileError::DamagedJournal { path, line: records.len() + 1 }),
            }
            length += line.len();
        }
        Ok((Self { path, file: None, length: length as u64 }, records))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn append(&mut self, record: &Record) -> io::Result<()> {
        let line = record.line()?;
        // After a failure the file is opened again, which cuts off what that write left.
        let mut file = self.file.take().map_or_else(|| self.open(), Ok)?;
        file.write_all(&line)?;
        file.sync_data()?;
        self.length += line.len() as u64;
        self.file = Some(file);
        Ok(())
    }

    fn open(&self) -> io::Result<File> {
        let file = File::options().append(true).create(true).mode(0o600).open(&self.path)?;
        file.set_len(self.length)?;
        sync_folder_of(&self.path)?;
        Ok(file)
    }

    /// Starts again from the state file that now holds `state`, keeping only the open intents.
    pub fn restart(&self, file: &[u8], state: &State) -> io::Result<()> {
        if state.intents.is_empty() {
            return match fs::remove_file(&self.path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                other => other,
            };
        }
        let edits = state.intents.values().cloned().map(Edit::Open).collect();
        let open = Record::Commit { serial: state.serial, edits };
        let bytes = [open.line()?, Record::snapshot(file, state).line()?].concat();
        install(draft(&self.path, &bytes, None)?, &self.path).map(drop)
    }
}

/// How a journal relates to the state file beside it.
pub enum Replay {
    /// It continues that file.
    Continued,
    /// It does not, and holds nothing but intents, which are true whatever the file says.
    Unrelated,
    /// It does not, and holds results that the file may lack.
    Conflict,
}

/// Brings `state`, as read from `file`, up to date with the records.
pub fn replay(records: Vec<Record>, file: &[u8], state: &mut State) -> Replay {
    let wanted = digest(file);
    let base = records
        .iter()
        .rposition(|record| matches!(record, Record::Snapshot { digest, .. } if *digest == wanted));
    for (position, record) in records.into_iter().enumerate() {
        let unsaved = base.is_some_and(|base| position >= base);
        match record {
            Record::Snapshot { lineage, .. } if unsaved => state.lineage = lineage,
            Record::Snapshot { .. } => {}
            Record::Commit { serial, edits } => {
                for edit in edits {
                    if unsaved || matches!(edit, Edit::Open(_) | Edit::Close(_)) {
                        state.edit(edit);
                    } else if base.is_none() {
                        return Replay::Conflict;
                    }
                }
                if unsaved {
                    state.serial = serial;
                }
            }
        }
    }
    if base.is_some() { Replay::Continued } else { Replay::Unrelated }
}
