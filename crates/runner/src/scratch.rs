//! A preview's own place on disk, which is removed afterwards.

use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use aplomb_source::disk::unless_missing;
use tempfile::TempDir;

const PARENT: &str = "previews";

pub struct Scratch(TempDir);

impl Scratch {
    /// What providers wrote in the stack's working folder would look deleted without a copy of it.
    pub fn new(data_dir: &Path, working_folder: &Path) -> io::Result<Self> {
        let parent = data_dir.join(PARENT);
        fs::create_dir_all(&parent)?;
        let scratch = Self(TempDir::new_in(parent)?);
        fs::create_dir(scratch.home())?;
        fs::create_dir(scratch.working_folder())?;
        // The stack's home and temporary folders, which are beside these, may hold credentials.
        for (name, in_checkout) in [("manifest", false), ("files", true)] {
            copy(&working_folder.join(name), &scratch.working_folder().join(name), in_checkout)?;
        }
        Ok(scratch)
    }

    pub fn working_folder(&self) -> PathBuf {
        self.0.path().join("stack")
    }

    /// Empty.
    pub fn home(&self) -> PathBuf {
        self.0.path().join("home")
    }

    /// Those of a daemon that was killed.
    pub fn remove_leftovers(data_dir: &Path) -> io::Result<()> {
        unless_missing(fs::remove_dir_all(data_dir.join(PARENT)))
    }
}

/// A reconciliation may be at work in `from`, so anything may vanish. Sockets and pipes are left out.
/// So is a file `in_checkout` that only its owner may read, since that is how credentials are written.
fn copy(from: &Path, to: &Path, in_checkout: bool) -> io::Result<()> {
    unless_missing(from.symlink_metadata().and_then(|found| {
        if found.is_dir() {
            fs::create_dir(to)?;
            for entry in fs::read_dir(from)? {
                let name = entry?.file_name();
                copy(&from.join(&name), &to.join(&name), in_checkout)?;
            }
        } else if found.is_symlink() {
            symlink(fs::read_link(from)?, to)?;
        } else if found.is_file() && !(in_checkout && found.mode() & 0o044 == 0) {
            fs::copy(from, to)?;
        }
        Ok(())
    }))
}
