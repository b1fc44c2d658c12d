//! The `local` backend: a file, which is locked with `fcntl` and described by a file beside it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, OFlags, fcntl_lock};
use sha2::{Digest, Sha256};

use super::arguments::Arguments;
use super::{Backend, BackendError, LockInfo, Result};
use crate::disk::unless_missing;
use crate::lang::functions::hex;
use crate::module::{layout, local_state_path};
use crate::provider::Location;
use crate::state::MAX_FILE_BYTES;

pub struct Local {
    path: PathBuf,
    /// Closing any other handle of the file would end the lock.
    locked: Option<File>,
}

/// The file of a `local` backend, for a root module in `folder`.
pub fn state_file(
    Location { backend, workspace, config }: &Location,
    folder: &Path,
) -> Option<PathBuf> {
    let [path, workspaces] =
        ["path", "workspace_dir"].map(|name| config.get(name).map(String::as_str));
    (backend == "local")
        .then(|| layout::cleaned(&folder.join(local_state_path(workspace, path, workspaces))))
}

impl Local {
    pub fn new(arguments: Arguments, folder: &Path) -> Result<Self> {
        Ok(Self { path: state_file(arguments.location, folder).unwrap_or_default(), locked: None })
    }

    fn info_file(&self) -> PathBuf {
        self.path.with_file_name(format!(
            ".{}.lock.info",
            self.path.file_name().unwrap_or_default().display()
        ))
    }

    fn failed(&self, error: io::Error) -> BackendError {
        BackendError::Failed(format!("{}: {error}", self.path.display()))
    }
}

/// A file that is missing counts as empty.
fn contents(open: Option<&File>, path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut read = |mut file: &File| {
        file.rewind()
            .and_then(|()| file.take(MAX_FILE_BYTES as u64).read_to_end(&mut bytes))
            .map(drop)
    };
    unless_missing(match open {
        Some(file) => read(file),
        None => File::options()
            .read(true)
            .custom_flags(OFlags::NONBLOCK.bits().cast_signed())
            .open(path)
            .and_then(|it| read(&it)),
    })?;
    Ok(bytes)
}

impl Backend for Local {
    fn version(&mut self) -> Result<Option<String>> {
        let bytes = self.read()?;
        Ok((!bytes.is_empty()).then(|| hex(&Sha256::digest(bytes))))
    }

    fn read(&mut self) -> Result<Vec<u8>> {
        contents(self.locked.as_ref(), &self.path).map_err(|it| self.failed(it))
    }

    fn holder(&mut self) -> Result<Option<LockInfo>> {
        let info = contents(None, &self.info_file()).unwrap_or_default();
        Ok((!info.is_empty()).then(|| LockInfo::decode(&info)))
    }

    fn lock(&mut self, lock: &LockInfo) -> Result<Option<LockInfo>> {
        self.locked = None;
        let take = || {
            self.path.parent().map(fs::create_dir_all).transpose()?;
            let file = File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(&self.path)?;
            fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive)?;
            fs::write(self.info_file(), lock.encode()).map(|()| file)
        };
        match take() {
            Ok(file) => self.locked = Some(file),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return Ok(Some(self.holder()?.unwrap_or_default()));
            }
            Err(error) => return Err(self.failed(error)),
        }
        Ok(None)
    }

    fn unlock(&mut self, _: &LockInfo) -> Result<()> {
        let Some(_file) = self.locked.take() else { return Ok(()) };
        unless_missing(fs::remove_file(self.info_file())).map_err(|it| self.failed(it))
    }

    /// In place, since the lock is on this very file.
    fn write(&mut self, state: &[u8], _: &LockInfo) -> Result<()> {
        let mut file =
            self.locked.as_ref().ok_or_else(|| BackendError::failed("the lock was lost"))?;
        let mut write = || {
            file.rewind()?;
            file.write_all(state)?;
            file.set_len(state.len() as u64)?;
            file.sync_all()
        };
        write().map_err(|it| self.failed(it))
    }
}
