//! The data folder: one daemon at a time, and the secrets that are generated into it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

/// A data folder that no other daemon can open while a clone of this exists.
#[derive(Clone, Debug)]
pub struct DataDir {
    path: PathBuf,
    _lock: Arc<Lock>,
}

#[derive(Debug, thiserror::Error)]
pub enum DataDirError {
    #[error("another aplomb daemon is using {0}; stop it, or set a different `data_dir`")]
    InUse(PathBuf),
    #[error("cannot use {path}: {cause}")]
    Disk { path: PathBuf, cause: io::Error },
    #[error("{0} is empty, but should hold a secret")]
    EmptySecret(PathBuf),
}

#[derive(Debug)]
struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child, between fork and exec, has a copy of the file.
        let _ = self.0.unlock();
    }
}

impl DataDir {
    /// Locks the folder. A missing one is made with mode 0700, and an existing one keeps its mode.
    pub fn open(path: &Path) -> Result<Self, DataDirError> {
        let path = std::path::absolute(path).map_err(disk(path))?;
        DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(disk(&path))?;
        let lock_path = path.join("lock");
        let lock = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&lock_path)
            .map_err(disk(&lock_path))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, _lock: Arc::new(Lock(lock)) }),
            Err(TryLockError::WouldBlock) => Err(DataDirError::InUse(path)),
            Err(TryLockError::Error(cause)) => Err(disk(&lock_path)(cause)),
        }
    }

    /// Always absolute.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads the secret file `name`. A missing one is first made, with mode 0600, from 32 random
    /// bytes in base64.
    pub fn secret(&self, name: &str) -> Result<String, DataDirError> {
        let path = self.path.join(name);
        if !path.try_exists().map_err(disk(&path))? {
            self.generate(&path).map_err(disk(&path))?;
        }
        match fs::read_to_string(&path).map_err(disk(&path))?.trim() {
            "" => Err(DataDirError::EmptySecret(path)),
            secret => Ok(secret.to_owned()),
        }
    }

    /// The secret is whole and durable before anything can depend on it.
    fn generate(&self, path: &Path) -> io::Result<()> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).map_err(io::Error::other)?;
        // A temporary file has mode 0600 from the start.
        let mut draft = tempfile::NamedTempFile::new_in(&self.path)?;
        writeln!(draft, "{}", STANDARD.encode(bytes))?;
        draft.as_file().sync_all()?;
        draft.persist_noclobber(path)?;
        File::open(&self.path)?.sync_all()
    }
}

fn disk(path: &Path) -> impl FnOnce(io::Error) -> DataDirError {
    move |cause| DataDirError::Disk { path: path.to_owned(), cause }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_folder_serves_one_daemon_at_a_time() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("new/data");
        let first = DataDir::open(&path).unwrap();
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o700);
        assert!(matches!(DataDir::open(&path), Err(DataDirError::InUse(_))));
        drop(first);
        DataDir::open(&path).unwrap();
    }

    #[test]
    fn a_secret_is_generated_once_for_its_owner_alone() {
        let scratch = tempfile::tempdir().unwrap();
        let data_dir = DataDir::open(scratch.path()).unwrap();
        let secret = data_dir.secret("a").unwrap();
        assert_eq!(STANDARD.decode(&secret).unwrap().len(), 32);
        assert_eq!(fs::metadata(scratch.path().join("a")).unwrap().mode() & 0o777, 0o600);
        assert_eq!(data_dir.secret("a").unwrap(), secret);
        assert_ne!(data_dir.secret("b").unwrap(), secret);

        fs::write(scratch.path().join("a"), "\n").unwrap();
        assert!(matches!(data_dir.secret("a"), Err(DataDirError::EmptySecret(_))));
    }
}
