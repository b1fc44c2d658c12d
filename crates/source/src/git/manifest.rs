//! The record of which files in a working folder came from Git, and how they looked when written.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::tree::{TrackedFile, is_safe_name};

/// On disk, each entry is its stamp, a tab, its path and a NUL.
#[derive(Default)]
pub struct Manifest {
    /// An empty stamp means that the file may or may not have been written.
    pub stamps: BTreeMap<PathBuf, String>,
    saved_at: (i64, i64),
}

/// Says what a file should hold and how it looks on disk. Any edit changes it, through the ctime.
pub fn stamp(file: TrackedFile, on_disk: &Metadata) -> String {
    let (inode, size, seconds, nanos) =
        (on_disk.ino(), on_disk.size(), on_disk.ctime(), on_disk.ctime_nsec());
    format!("{} {:?} {:?} {inode} {size} {seconds}.{nanos}", file.blob, file.kind, file.conversion)
}

impl Manifest {
    pub fn load(path: &Path) -> io::Result<Self> {
        let mut file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            other => other?,
        };
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let metadata = file.metadata()?;
        let stamps = bytes.split(|&byte| byte == 0).filter_map(parse_entry).collect();
        Ok(Self { stamps, saved_at: (metadata.mtime(), metadata.mtime_nsec()) })
    }

    /// Replaces the file at `path` atomically.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let mut bytes = Vec::new();
        for (path, stamp) in &self.stamps {
            bytes.extend([stamp.as_bytes(), b"\t", path.as_os_str().as_bytes(), b"\0"].concat());
        }
        let draft = path.with_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(&bytes)?;
        file.sync_all()?;
        fs::rename(draft, path)
    }

    /// Whether the file is known to be right without reading it.
    ///
    /// File times are coarse. A file from the same tick as the manifest may have been edited again
    /// within that tick, so its stamp proves nothing.
    pub fn vouches_for(&self, path: &Path, file: TrackedFile, on_disk: &Metadata) -> bool {
        (on_disk.ctime(), on_disk.ctime_nsec()) < self.saved_at
            && self.stamps.get(path) == Some(&stamp(file, on_disk))
    }
}

/// These paths get deleted, so a damaged entry is dropped.
fn parse_entry(entry: &[u8]) -> Option<(PathBuf, String)> {
    let mut fields = entry.splitn(2, |&byte| byte == b'\t');
    let (stamp, path) = (str::from_utf8(fields.next()?).ok()?, fields.next()?);
    path.split(|&byte| byte == b'/')
        .all(is_safe_name)
        .then(|| (OsStr::from_bytes(path).into(), stamp.to_owned()))
}
