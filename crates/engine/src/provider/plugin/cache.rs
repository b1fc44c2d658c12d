//! What each binary has announced, in memory for all runs of this process and on disk for later ones.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use parking_lot::Mutex;
use prost::Message;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::{Announcement, Launch, Plugin, schema, wire};
use crate::lang::Diagnostic;
use crate::lang::functions::hex;

/// Changes with the meaning of a file's content.
const FORMAT: &str = concat!("2 ", env!("CARGO_PKG_VERSION"));
/// The oldest files go when there are more. The largest providers take about 10 MB each.
const MAX_FILES: usize = 200;
const IDLE_LIFETIME: Duration = Duration::from_secs(3600);
const LOCK_POLL: Duration = Duration::from_millis(20);
const MAX_LOCK_WAIT: Duration = Duration::from_secs(20);

/// Any number of them, in any number of processes, may share a folder.
#[derive(Default)]
pub struct SchemaCache {
    folder: Option<PathBuf>,
    slots: Mutex<HashMap<String, (Instant, Arc<Slot>)>>,
}

/// Locked while it is being filled, so that runs which start together ask once.
type Slot = tokio::sync::Mutex<Option<Arc<Announcement>>>;

impl SchemaCache {
    /// Without a `folder`, or with one that cannot be written, it remembers only in memory.
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self { folder, slots: Mutex::default() }
    }

    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// What `program` announces, if that is known without starting it.
    pub async fn known(
        &self,
        program: &Path,
        environment: &BTreeMap<OsString, OsString>,
    ) -> Option<Arc<Announcement>> {
        let key = key(program, environment)?;
        self.recall(&key, &mut *self.slot(&key).lock().await)
    }

    /// Starts a provider with what is known of it, or else learns that.
    pub async fn start(&self, launch: Launch<'_>) -> Result<Plugin, Diagnostic> {
        let (program, environment) = (&launch.binary.path, launch.environment);
        let Some(before) = key(program, environment) else {
            return Plugin::start(launch, None).await;
        };
        let slot = self.slot(&before);
        let mut slot = slot.lock().await;
        let lock = match self.recall(&before, &mut slot) {
            None if self.folder.is_some() => lock_across_processes(program).await,
            _ => None,
        };
        if let Some(known) = self.recall(&before, &mut slot) {
            drop((slot, lock));
            return Plugin::start(launch, Some(known)).await;
        }
        let connection = launch.connect().await?;
        let record = schema::record(&connection).await?;
        let content = record.encode_to_vec();
        let announcement = Arc::new(schema::checked(&connection, record)?);
        // Otherwise nobody knows which of two programs has answered.
        if key(program, environment).as_ref() == Some(&before) {
            *slot = Some(announcement.clone());
            if let Some(folder) = &self.folder
                && let Err(cause) = write(folder, &before, &content)
            {
                tracing::warn!("cannot keep a provider's schema in {}: {cause}", folder.display());
            }
        }
        Ok(Plugin { connection, announcement })
    }

    fn slot(&self, key: &str) -> Arc<Slot> {
        let mut slots = self.slots.lock();
        if !slots.contains_key(key) {
            slots.retain(|_, (used, _)| used.elapsed() < IDLE_LIFETIME);
        }
        let now = Instant::now();
        let (used, slot) = slots.entry(key.into()).or_insert_with(|| (now, Arc::default()));
        *used = now;
        slot.clone()
    }

    fn recall(&self, key: &str, slot: &mut Option<Arc<Announcement>>) -> Option<Arc<Announcement>> {
        if slot.is_none() {
            *slot = read(self.folder.as_ref()?, key).map(Arc::new);
        }
        slot.clone()
    }
}

/// A large provider takes hundreds of megabytes to give its schema, so runner processes that start
/// together let one of them ask. `None` if it takes too long, or the file cannot be locked.
async fn lock_across_processes(program: &Path) -> Option<fs::File> {
    let file = fs::File::open(program).ok()?;
    let locking = async {
        while let Err(fs::TryLockError::WouldBlock) = file.try_lock() {
            tokio::time::sleep(LOCK_POLL).await;
        }
    };
    tokio::time::timeout(MAX_LOCK_WAIT, locking).await.ok().map(|()| file)
}

/// Changes whenever the program may have, and reads none of it: no write leaves a file's `ctime`
/// as it was.
///
/// The environment counts as far as schemas are known to depend on it. The old SDK makes a required
/// argument optional when the variable with its default is set, and switches turn on beta schemas.
fn key(program: &Path, environment: &BTreeMap<OsString, OsString>) -> Option<String> {
    let about = fs::metadata(program).ok()?;
    let times = [about.mtime(), about.mtime_nsec(), about.ctime(), about.ctime_nsec()];
    let file = (FORMAT, program, about.dev(), about.ino(), about.size(), times);
    let mut digest = Sha256::new_with_prefix(format!("{file:?}"));
    for (name, value) in environment {
        let name = name.as_encoded_bytes();
        if !value.is_empty() && !name.starts_with(b"TF_VAR_") && name != b"OLDPWD" {
            digest.update(name);
            digest.update([0, u8::from(value.eq_ignore_ascii_case("false") || value == "0")]);
        }
    }
    Some(hex(&digest.finalize()))
}

/// Covers the key, so that a file under another's name counts as damaged.
fn checksum(key: &str, content: &[u8]) -> [u8; 4] {
    let mut sum = flate2::Crc::new();
    sum.update(key.as_bytes());
    sum.update(content);
    sum.sum().to_le_bytes()
}

/// A damaged file is as good as none, and is replaced once the provider has answered.
fn read(folder: &Path, key: &str) -> Option<Announcement> {
    let bytes = fs::read(folder.join(key)).ok()?;
    let (content, _) =
        bytes.split_last_chunk().filter(|(content, sum)| checksum(key, content) == **sum)?;
    Announcement::of(wire::Record::decode(content).ok()?).ok()
}

fn write(folder: &Path, key: &str, content: &[u8]) -> io::Result<()> {
    use io::Write;
    fs::create_dir_all(folder)?;
    let files = fs::read_dir(folder)?.flatten();
    let mut files: Vec<_> = files
        .filter_map(|file| Some((file.metadata().ok()?.modified().ok()?, file.path())))
        .collect();
    files.sort();
    for (_, old) in files.iter().rev().skip(MAX_FILES - 1) {
        // Another process may have been faster.
        let _ = fs::remove_file(old);
    }
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.write_all(&checksum(key, content))?;
    Ok(file.persist(folder.join(key)).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_follows_which_variables_are_set_and_not_their_values() {
        let key = |variables: &[(&str, &str)]| {
            let variables = variables.iter().map(|(name, value)| (name.into(), value.into()));
            key("/bin/sh".as_ref(), &variables.collect()).unwrap()
        };
        assert_eq!(key(&[("TOKEN", "a")]), key(&[("TOKEN", "b"), ("TF_VAR_x", "1"), ("NO", "")]));
        assert_ne!(key(&[("TOKEN", "a")]), key(&[]));
        assert_ne!(key(&[("BETA", "true")]), key(&[("BETA", "false")]));
    }

    #[test]
    fn the_folder_does_not_grow_without_end() {
        let folder = tempfile::tempdir().unwrap();
        for key in 0..MAX_FILES + 5 {
            write(folder.path(), &key.to_string(), b"").unwrap();
        }
        assert_eq!(fs::read_dir(&folder).unwrap().count(), MAX_FILES);
    }
}
