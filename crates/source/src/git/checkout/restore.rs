//! Makes a working folder hold exactly what it should.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use git2::Repository;

use super::layer::{Content, KeptFile, Layer};
use super::manifest::{Manifest, describe};
use super::selection::{Extent, Selection};
use super::{ContentId, ContentStore, WorkingFolder};
use crate::disk::{Confined, entries_of, open_unfollowed, remove_all};
use crate::git::GitError;
use crate::git::blobs::Blobs;
use crate::git::tree::{TrackedFile, Tree, below};
use crate::modules::placed_files;

pub struct Writer<'a> {
    root: &'a Path,
    disk: Confined<'a>,
    blobs: Blobs<'a>,
    contents: ContentStore,
    tree: &'a Tree,
    manifest: &'a mut Manifest,
}

#[derive(Clone, Copy)]
enum Wanted<'a> {
    Tracked(TrackedFile),
    Kept(&'a KeptFile),
    Folder,
}

type WantedFiles<'a> = BTreeMap<PathBuf, Wanted<'a>>;

impl<'a> Writer<'a> {
    pub fn new(
        folder: &'a WorkingFolder,
        repository: &'a Repository,
        tree: &'a Tree,
        manifest: &'a mut Manifest,
    ) -> Self {
        let (root, contents) = (&folder.root, folder.contents());
        Self {
            root,
            disk: Confined::to(root),
            blobs: Blobs::new(repository),
            contents,
            tree,
            manifest,
        }
    }

    pub fn restore(&mut self, selection: &Selection, kept: &Layer) -> Result<(), GitError> {
        let mut wanted = self.tracked(selection.iter());
        wanted.extend(kept.valid_in(self.tree).map(|(path, it)| (path.clone(), Wanted::Kept(it))));
        let swept = sweep(self.root, Path::new(""), &wanted, &mut BTreeSet::new());
        swept.map_err(GitError::disk(self.root))?;
        self.manifest.retain(|path| wanted.contains_key(path));
        wanted.iter().try_for_each(|(path, wanted)| self.put(path, *wanted))
    }

    pub fn overlay(&mut self, layer: &Layer) -> Result<(), GitError> {
        layer.valid_in(self.tree).try_for_each(|(path, file)| self.put(path, Wanted::Kept(file)))
    }

    /// Leaves alone what was written before, as a plan may have changed that since.
    pub fn add(&mut self, more: &[(PathBuf, Extent)]) -> Result<(), GitError> {
        let mut wanted = self.tracked(more.iter().map(|(path, extent)| (path.as_path(), *extent)));
        wanted.retain(|path, _| !self.manifest.has(path));
        wanted.iter().try_for_each(|(path, wanted)| self.put(path, *wanted))
    }

    fn tracked<'w, 'p>(&self, paths: impl Iterator<Item = (&'p Path, Extent)>) -> WantedFiles<'w> {
        let mut wanted = WantedFiles::new();
        for (path, extent) in paths {
            if self.tree.is_folder(path) {
                wanted.insert(path.to_owned(), Wanted::Folder);
            }
            let files =
                self.tree.below(path).take_while(|(it, _)| extent > Extent::Entry || *it == path);
            wanted.extend(files.map(|(path, file)| (path.clone(), Wanted::Tracked(*file))));
        }
        wanted
    }

    fn put(&mut self, path: &Path, wanted: Wanted) -> Result<(), GitError> {
        let place = self.root.join(path);
        match wanted {
            Wanted::Tracked(file) => self.put_tracked(path, file),
            Wanted::Kept(file) => self.put_kept(path, file).map_err(GitError::disk(&place)),
            Wanted::Folder => self.disk.make_folder(path).map_err(GitError::disk(&place)),
        }
    }

    fn put_tracked(&mut self, path: &Path, file: TrackedFile) -> Result<(), GitError> {
        let (place, content) = (self.root.join(path), describe(file));
        let found = self.disk.make_room(path).map_err(GitError::disk(&place))?;
        let found = found.filter(|it| mode_of(it) == Some(file.mode()));
        if found.as_ref().is_some_and(|it| self.manifest.content(path, it) == Some(&content)) {
            return Ok(());
        }
        let blob = self.blobs.read(file.blob, path)?;
        let bytes = file.conversion.apply(&blob);
        let mut write = || {
            // A file that is right already keeps its modification time.
            let id = || ContentId::of(&*bytes, io::sink()).ok();
            if found.as_ref().is_none_or(|it| content_of(&place, it).ok() != id()) {
                file.write(&mut self.disk, path, &bytes)?;
            }
            fs::symlink_metadata(&place)
        };
        let written = write().map_err(GitError::disk(&place))?;
        self.manifest.note(path, content, Some(&written));
        Ok(())
    }

    fn put_kept(&mut self, path: &Path, file: &KeptFile) -> io::Result<()> {
        let (place, content) = (self.root.join(path), file.to_string());
        let (mode, id, modified) = match &file.content {
            Content::File { mode, id, modified } => {
                (*mode, id, UNIX_EPOCH + Duration::from_nanos(*modified))
            }
            Content::EmptyFolder => return self.disk.make_folder(path),
            Content::Deleted => {
                self.manifest.note(path, content, None);
                return self.disk.remove_file(path);
            }
        };
        let found = self.disk.make_room(path)?.filter(|it| mode_of(it) == Some(mode));
        if found.as_ref().is_some_and(|it| self.manifest.content(path, it) == Some(&content)) {
            return Ok(());
        }
        let found = found.filter(|it| mode.is_none() || it.modified().ok() == Some(modified));
        if !found.is_some_and(|it| content_of(&place, &it).is_ok_and(|own| own == *id)) {
            match mode {
                Some(mode) => {
                    let written = self.disk.create(path, mode)?;
                    self.contents.copy(id, &written)?;
                    written.set_modified(modified)?;
                }
                None => self.disk.write(path, None, &self.contents.read(id)?)?,
            }
        }
        self.manifest.note(path, content, Some(&fs::symlink_metadata(&place)?));
        Ok(())
    }
}

/// A file's permissions, or `Some(None)` for a symlink.
pub fn mode_of(found: &Metadata) -> Option<Option<u32>> {
    (found.is_file() || found.is_symlink()).then(|| found.is_file().then(|| found.mode() & 0o777))
}

fn content_of(place: &Path, found: &Metadata) -> io::Result<ContentId> {
    if found.is_symlink() {
        return ContentId::of(&*fs::read_link(place)?.into_os_string().into_vec(), io::sink());
    }
    ContentId::of(open_unfollowed(place)?, io::sink())
}

/// Removes from `folder` all that is neither wanted nor a file of a remote module.
fn sweep(
    root: &Path,
    folder: &Path,
    wanted: &WantedFiles,
    placed: &mut BTreeSet<PathBuf>,
) -> io::Result<()> {
    placed.extend(placed_files(root, folder));
    for (name, found) in entries_of(&root.join(folder))? {
        let path = folder.join(name);
        let first_placed = placed.range(path.clone()..).next().filter(|it| it.starts_with(&path));
        let is_wanted = match wanted.get(&path) {
            Some(Wanted::Kept(KeptFile { content: Content::Deleted, .. })) => false,
            Some(_) => true,
            None => first_placed == Some(&path),
        };
        let holds_wanted = is_wanted
            || below(wanted, &path).any(|(inner, _)| *inner != path)
            || first_placed.is_some()
            || path.ends_with(".terraform");
        if found.is_dir() && holds_wanted {
            sweep(root, &path, wanted, placed)?;
        } else if !is_wanted || mode_of(&found).is_none() {
            remove_all(&root.join(&path))?;
        }
    }
    Ok(())
}
