//! A place on disk for a plan that is never applied. It is removed afterwards.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use aplomb_source::disk::remove_all;
use aplomb_source::git::WorkingFolder;
use tempfile::TempDir;

const PARENT: &str = "previews";

pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new(data_dir: &Path) -> io::Result<Self> {
        let parent = data_dir.join(PARENT);
        fs::create_dir_all(&parent)?;
        let scratch = Self(TempDir::new_in(parent)?.keep());
        fs::create_dir(scratch.home()).map(|()| scratch)
    }

    /// The top of its checkout has the same name as that of `real`.
    pub fn working_folder(&self, real: &WorkingFolder) -> WorkingFolder {
        let home = self.0.join("stack");
        let root = home.join(real.root.strip_prefix(&real.home).unwrap_or("files".as_ref()));
        WorkingFolder { home, root, ..*real }
    }

    /// Empty.
    pub fn home(&self) -> PathBuf {
        self.0.join("home")
    }

    /// Those of a daemon that was killed.
    pub fn remove_leftovers(data_dir: &Path) -> io::Result<()> {
        remove_all(&data_dir.join(PARENT))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // What stays goes at the next start.
        let _ = remove_all(&self.0);
    }
}
