//! Removes what has not been used for a while from the caches of providers and modules.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::disk;

/// With a read-only cache, nothing is pruned either.
pub(crate) fn mark_used(marker: &Path) {
    let _ = File::open(marker).and_then(|it| it.set_modified(SystemTime::now()));
}

/// All that lies exactly `depth` levels below `folder`.
pub(crate) fn entries(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let children =
        |it: &PathBuf| fs::read_dir(it).into_iter().flatten().flatten().map(|it| it.path());
    (0..depth).fold(vec![folder.to_owned()], |level, _| level.iter().flat_map(children).collect())
}

/// Whether it has removed `entry`, because `marker` was last touched more than `age` ago. The entry
/// goes by a rename, so that nobody finds half of it.
pub(crate) fn remove_unused(entry: &Path, marker: &Path, age: Duration) -> io::Result<bool> {
    let used = marker.symlink_metadata().or_else(|_| entry.symlink_metadata())?.modified()?;
    if !used.elapsed().is_ok_and(|unused| unused >= age) {
        return Ok(false);
    }
    let bin = tempfile::tempdir_in(entry.parent().unwrap_or(entry))?;
    fs::rename(entry, bin.path().join("unused"))?;
    disk::remove_all(bin.path()).map(|()| true)
}
