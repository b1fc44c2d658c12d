//! What a checkout has written, and how each file looked then, so that it need not be read again.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use git2::Oid;

use super::records;
use crate::disk::{look_at, replace_file};
use crate::git::tree::TrackedFile;

/// Each stamp says what the file should hold, and ends with how it looked on disk. Its first word is
/// the blob that Git has at that path, if any.
#[derive(Default)]
pub struct Manifest {
    stamps: BTreeMap<PathBuf, String>,
    saved_at: (i64, i64),
    is_saved: bool,
}

/// What a tracked file should hold.
pub fn describe(file: TrackedFile) -> String {
    format!("{} {:?} {:?}", file.blob, file.kind, file.conversion)
}

/// Any edit changes it, through the ctime.
fn look(on_disk: &Metadata) -> String {
    format!(" {} {} {}.{}", on_disk.ino(), on_disk.size(), on_disk.ctime(), on_disk.ctime_nsec())
}

impl Manifest {
    pub fn load(path: &Path) -> io::Result<Self> {
        let saved_at = look_at(path)?.map(|it| (it.mtime(), it.mtime_nsec())).unwrap_or_default();
        let bytes = records::read(path)?;
        let stamps = records::decode(&bytes).map(|(path, stamp)| (path, stamp.to_owned()));
        Ok(Self { stamps: stamps.collect(), saved_at, is_saved: true })
    }

    pub fn save(&mut self, path: &Path) -> io::Result<()> {
        if !self.is_saved {
            replace_file(path, &records::encode(self.stamps.iter()))?;
            let saved = fs::metadata(path)?;
            (self.saved_at, self.is_saved) = ((saved.mtime(), saved.mtime_nsec()), true);
        }
        Ok(())
    }

    pub fn note(&mut self, path: &Path, content: String, on_disk: Option<&Metadata>) {
        self.stamps.insert(path.to_owned(), content + &on_disk.map(look).unwrap_or_default());
        self.is_saved = false;
    }

    pub fn retain(&mut self, keep: impl Fn(&Path) -> bool) {
        let before = self.stamps.len();
        self.stamps.retain(|path, _| keep(path));
        self.is_saved &= self.stamps.len() == before;
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.stamps.keys()
    }

    pub fn has(&self, path: &Path) -> bool {
        self.stamps.contains_key(path)
    }

    pub fn blob(&self, path: &Path) -> Option<Oid> {
        self.stamps.get(path)?.split(' ').next().filter(|it| it.len() == 40)?.parse().ok()
    }

    /// The kind of the tracked file that was written at `path`, as [`describe`] names it.
    pub fn kind(&self, path: &Path) -> Option<&str> {
        self.stamps.get(path)?.split(' ').nth(1)
    }

    /// What the file holds, if it is known to be as it was written.
    ///
    /// File times are coarse. A file from the same tick as the manifest may have been edited again
    /// within that tick, so its stamp proves nothing.
    pub fn content(&self, path: &Path, on_disk: &Metadata) -> Option<&str> {
        let is_older = (on_disk.ctime(), on_disk.ctime_nsec()) < self.saved_at;
        self.stamps.get(path).filter(|_| is_older)?.strip_suffix(&look(on_disk))
    }
}
