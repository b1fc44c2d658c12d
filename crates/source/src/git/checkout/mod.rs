//! A stack's working folder: the part of a commit that the stack uses, and over it the files that
//! its applies left. Whatever else is there goes at the next checkout.

mod capture;
mod contents;
mod git_dir;
mod layer;
mod manifest;
mod provide;
mod records;
mod restore;
mod selection;
#[cfg(test)]
mod tests;

use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::contents::{ContentId, ContentStore};
pub use self::layer::Layer;
use self::manifest::Manifest;
use self::restore::Writer;
use self::selection::Selection;
use super::listing::Listing;
use super::{GitError, Mirror, mirror};
use crate::disk::unless_missing;
use crate::provider::sandbox;

const MANIFEST: &str = "manifest";
const SELECTION: &str = "selection";
/// It exists from the start of an apply until its files are saved, and names the layer before it.
const UNSAVED: &str = "unsaved";

/// One stack's place on disk. It takes one checkout at a time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkingFolder {
    /// Holds the records of the checkout, out of the reach of the stack's programs.
    pub home: PathBuf,
    /// The top of the repository, somewhere in `home`.
    pub root: PathBuf,
    /// Whether work on it is done without the right to any other folder.
    pub is_confined: bool,
}

pub struct CheckoutSpec<'a> {
    pub commit: &'a str,
    pub stack_path: &'a Path,
    /// More files and folders to check out whole. When they change, what earlier plans used is dropped.
    pub declared: &'a [PathBuf],
    /// Its contents must be in the folder's store.
    pub kept: &'a Layer,
}

/// A working folder at one commit. It grows as plans ask for more.
pub struct Checkout {
    folder: WorkingFolder,
    mirror_folder: PathBuf,
    listing: Arc<Listing>,
    selection: Selection,
    manifest: Manifest,
    real_root: PathBuf,
}

impl WorkingFolder {
    pub fn contents(&self) -> ContentStore {
        ContentStore::new(self.home.join("kept"))
    }

    /// Above the checkout, so that it is in no archive of that.
    pub fn git_dir(&self) -> PathBuf {
        self.home.join(".git")
    }

    /// If the commit is refused, nothing is touched.
    pub fn check_out(&self, mirror: &Mirror, spec: &CheckoutSpec) -> Result<Checkout, GitError> {
        self.try_check_out(mirror, spec).inspect_err(|error| mirror.doubt(spec.commit, error))
    }

    fn try_check_out(&self, mirror: &Mirror, spec: &CheckoutSpec) -> Result<Checkout, GitError> {
        let stack_path: PathBuf =
            spec.stack_path.components().filter(|part| *part != Component::CurDir).collect();
        let listing = mirror.listing(spec.commit)?;
        listing.require_folder(&stack_path)?;
        let open = || {
            fs::create_dir_all(&self.root)?;
            Ok(Checkout {
                folder: self.clone(),
                mirror_folder: mirror.folder.clone(),
                listing,
                selection: Selection::load(&self.home.join(SELECTION), stack_path, spec.declared)?,
                manifest: Manifest::load(&self.home.join(MANIFEST))?,
                real_root: self.root.canonicalize()?,
            })
        };
        let mut checkout = open().map_err(GitError::disk(&self.home))?;
        checkout.restore(spec.kept)?;
        checkout.save()?;
        Ok(checkout)
    }

    /// The files of an apply that began with the layer `base` and was cut short, if there was one.
    /// A folder of format 1, which has no selection, counts as such.
    pub fn unsaved(&self, base: Option<&ContentId>) -> Result<Option<Layer>, GitError> {
        let (manifest, base) = (self.home.join(MANIFEST), base.map_or("", ContentId::as_str));
        let is_unsaved = match fs::read_to_string(self.home.join(UNSAVED)) {
            Ok(noted) => noted == base,
            Err(_) => base.is_empty() && manifest.exists() && !self.home.join(SELECTION).exists(),
        };
        if !is_unsaved || !self.root.exists() {
            return Ok(None);
        }
        let manifest = Manifest::load(&manifest).map_err(GitError::disk(&manifest))?;
        self.confined(&[], || capture::capture(self, &manifest, None)).map(Some)
    }

    pub fn mark_saved(&self) -> Result<(), GitError> {
        let path = self.home.join(UNSAVED);
        unless_missing(fs::remove_file(&path)).map_err(GitError::disk(&path))
    }

    fn confined<T: Send>(
        &self,
        readable: &[&Path],
        work: impl FnOnce() -> Result<T, GitError> + Send,
    ) -> Result<T, GitError> {
        if !self.is_confined {
            return work();
        }
        sandbox::within(&self.home, readable, work).map_err(GitError::disk(&self.home))?
    }
}

impl Checkout {
    pub fn root(&self) -> &Path {
        &self.folder.root
    }

    /// Undoes all that was written since the folder held the commit and `kept`.
    pub fn restore(&mut self, kept: &Layer) -> Result<(), GitError> {
        self.write(|writer, selection| writer.restore(selection, kept))
    }

    /// Writes the files of `layer` over what is there.
    pub fn overlay(&mut self, layer: &Layer) -> Result<(), GitError> {
        self.write(|writer, _| writer.overlay(layer))
    }

    /// All that differs from the commit. The contents go into the folder's store.
    pub fn capture(&self) -> Result<Layer, GitError> {
        let Self { folder, manifest, listing, .. } = self;
        folder.confined(&[], || capture::capture(folder, manifest, Some(&listing.tree)))
    }

    /// Until [`WorkingFolder::mark_saved`], what is written counts as [`WorkingFolder::unsaved`].
    pub fn mark_unsaved(&mut self, base: Option<&ContentId>) -> Result<(), GitError> {
        self.save()?;
        let path = self.folder.home.join(UNSAVED);
        fs::write(&path, base.map_or("", ContentId::as_str)).map_err(GitError::disk(&path))
    }

    /// Lets the next checkout keep what this one has written.
    pub fn save(&mut self) -> Result<(), GitError> {
        let home = &self.folder.home;
        let mut save = || -> io::Result<()> {
            self.selection.save(&home.join(SELECTION))?;
            self.manifest.save(&home.join(MANIFEST))
        };
        save().map_err(GitError::disk(home))
    }

    fn write(
        &mut self,
        work: impl FnOnce(&mut Writer, &Selection) -> Result<(), GitError> + Send,
    ) -> Result<(), GitError> {
        let Self { folder, mirror_folder, listing, selection, manifest, .. } = self;
        // libgit2 reads the user's settings when it opens a repository.
        let (repository, folder) = (mirror::open(mirror_folder)?, &*folder);
        folder.confined(&[mirror_folder], move || {
            work(&mut Writer::new(folder, &repository, &listing.tree, manifest), selection)
        })
    }
}
