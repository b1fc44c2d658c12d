//! Writes tracked files to disk.

use std::fs;
use std::io;
use std::path::Path;

use super::blobs::Blobs;
use super::tree::{Kind, TrackedFile};
use super::{GitError, Mirror};
use crate::disk::Confined;

impl Mirror {
    /// Writes the files of `commit` and of its submodules into `folder`, which is new or empty.
    pub fn export(&self, commit: &str, folder: &Path) -> Result<(), GitError> {
        let (repository, listing) = (self.open_for(commit)?, self.listing(commit)?);
        listing.require_folder(Path::new(""))?;
        fs::create_dir_all(folder).map_err(GitError::disk(folder))?;
        let (mut disk, blobs) = (Confined::to(folder), Blobs::new(&repository));
        for (path, file) in &listing.tree.files {
            let blob = blobs.read(file.blob, path)?;
            let written = file.write(&mut disk, path, &file.conversion.apply(&blob));
            written.map_err(GitError::disk(&folder.join(path)))?;
        }
        Ok(())
    }
}

impl TrackedFile {
    /// `None` for a symlink.
    pub fn mode(&self) -> Option<u32> {
        match self.kind {
            Kind::Plain => Some(0o644),
            Kind::Executable => Some(0o755),
            Kind::Symlink => None,
        }
    }

    pub fn write(&self, disk: &mut Confined<'_>, path: &Path, content: &[u8]) -> io::Result<()> {
        disk.write(path, self.mode(), content)
    }
}
