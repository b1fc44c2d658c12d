//! Work on files that checkouts, packages and caches have in common.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use tempfile::NamedTempFile;

use crate::lang::Diagnostic;

/// Changes files under a root without ever following a symlink, which could lead out of it.
/// No mode depends on the umask.
pub struct Confined<'a> {
    root: &'a Path,
    /// Known to be folders, as is everything above them.
    real_folders: HashSet<PathBuf>,
}

impl<'a> Confined<'a> {
    pub fn to(root: &'a Path) -> Self {
        Self { root, real_folders: HashSet::new() }
    }

    /// Replaces whatever is in the way.
    pub fn make_folder(&mut self, folder: &Path) -> io::Result<()> {
        if self.real_folders.contains(folder) {
            return Ok(());
        }
        for step in self.steps_to(folder) {
            if !is_folder(&step)? {
                unless_missing(fs::remove_file(&step))?;
                fs::create_dir(&step)?;
                fs::set_permissions(&step, Permissions::from_mode(0o755))?;
            }
        }
        self.real_folders.insert(folder.to_owned());
        Ok(())
    }

    /// Makes the folders above `path`, and tells what is at it now.
    pub fn make_room(&mut self, path: &Path) -> io::Result<Option<Metadata>> {
        self.make_folder(path.parent().unwrap_or(Path::new("")))?;
        look_at(&self.root.join(path))
    }

    /// Removes whatever is at `place`. That is the root, or the root joined with a path that has its room.
    pub fn clear(&mut self, place: &Path) -> io::Result<()> {
        if !is_folder(place)? {
            return unless_missing(fs::remove_file(place));
        }
        // Where names ignore case, this may be a folder that was just made under another name.
        self.real_folders.clear();
        remove_all(place)
    }

    /// Replaces whatever is at `path`.
    pub fn create(&mut self, path: &Path, mode: u32) -> io::Result<File> {
        let place = self.vacate(path)?;
        create(&place, mode)
    }

    /// Likewise. Without a `mode` it makes a symlink.
    pub fn write(&mut self, path: &Path, mode: Option<u32>, content: &[u8]) -> io::Result<()> {
        match mode {
            Some(mode) => self.create(path, mode)?.write_all(content),
            None => symlink(OsStr::from_bytes(content), self.vacate(path)?),
        }
    }

    fn vacate(&mut self, path: &Path) -> io::Result<PathBuf> {
        let place = self.root.join(path);
        if self.make_room(path)?.is_some() {
            self.clear(&place)?;
        }
        Ok(place)
    }

    /// Leaves a folder alone.
    pub fn remove_file(&self, path: &Path) -> io::Result<()> {
        for folder in self.steps_to(path.parent().unwrap_or(Path::new(""))) {
            if !is_folder(&folder)? {
                return Ok(());
            }
        }
        let place = self.root.join(path);
        match look_at(&place)? {
            Some(found) if !found.is_dir() => fs::remove_file(place),
            _ => Ok(()),
        }
    }

    /// Removes a file, and the folders that this leaves empty. Call it before any folder is made.
    pub fn remove(&self, path: &Path) -> io::Result<()> {
        let folders = self.steps_to(path.parent().unwrap_or(Path::new("")));
        if folders.iter().all(|folder| is_folder(folder).unwrap_or(false)) {
            self.remove_file(path)?;
            // The first that is not empty ends it.
            let _ = folders.iter().skip(1).rev().try_for_each(fs::remove_dir);
        }
        Ok(())
    }

    /// The root, and each folder from there down to `folder`.
    fn steps_to(&self, folder: &Path) -> Vec<PathBuf> {
        // Collecting drops a final slash, which would make the system follow a symlink.
        let mut steps: Vec<_> =
            folder.ancestors().map(|step| self.root.join(step).components().collect()).collect();
        steps.reverse();
        steps
    }
}

/// Follows no symlink at the end of `place`.
pub fn look_at(place: &Path) -> io::Result<Option<Metadata>> {
    match fs::symlink_metadata(place) {
        // Nothing is at a name that is too long, so the commit that drops it can be checked out.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidFilename) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// Nothing may be at `place`.
pub fn create(place: &Path, mode: u32) -> io::Result<File> {
    let file = File::options().write(true).create_new(true).mode(mode).open(place)?;
    file.set_permissions(Permissions::from_mode(mode)).map(|()| file)
}

/// Neither follows a symlink nor waits for a FIFO's writer, should one have taken the file's place.
pub fn open_unfollowed(place: &Path) -> io::Result<File> {
    allow_owner(place, &fs::symlink_metadata(place)?, 0o400)?;
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(place, flags, Mode::empty())?.into())
}

/// Whatever vanishes meanwhile is left out. Afterwards the folder can be changed.
pub fn entries_of(folder: &Path) -> io::Result<Vec<(OsString, Metadata)>> {
    let mut entries = Vec::new();
    unless_missing(fs::symlink_metadata(folder).and_then(|found| {
        allow_owner(folder, &found, 0o700)?;
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            unless_missing(entry.metadata().map(|it| entries.push((entry.file_name(), it))))?;
        }
        Ok(())
    }))?;
    Ok(entries)
}

/// Also from folders that were made read-only, as Go's modules are.
pub fn remove_all(place: &Path) -> io::Result<()> {
    if !is_folder(place)? {
        return unless_missing(fs::remove_file(place));
    } else if fs::remove_dir_all(place).is_ok() {
        return Ok(());
    }
    entries_of(place)?.iter().try_for_each(|(name, _)| remove_all(&place.join(name)))?;
    unless_missing(fs::remove_dir(place))
}

fn allow_owner(place: &Path, found: &Metadata, bits: u32) -> io::Result<()> {
    if found.mode() & bits == bits {
        return Ok(());
    }
    fs::set_permissions(place, Permissions::from_mode(found.mode() | bits))
}

/// A symlink to a folder is none.
pub fn is_folder(place: &Path) -> io::Result<bool> {
    Ok(look_at(place)?.is_some_and(|found| found.is_dir()))
}

pub fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// Waits until no other thread or process has the lock, and keeps it until the file is dropped.
pub fn lock(path: &Path) -> io::Result<File> {
    let file = File::create(path)?;
    file.lock().map(|()| file)
}

/// A reader finds the old bytes or the new, and never a part.
pub fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    draft.write_all(bytes)?;
    draft.persist(path)?;
    Ok(())
}

/// In order. A folder that does not exist is empty.
pub fn names_in(folder: &Path) -> Result<Vec<String>, Diagnostic> {
    let names = fs::read_dir(folder).and_then(|entries| {
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    });
    let mut names: Vec<_> = match names {
        Ok(names) => names,
        Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
        Err(cause) => {
            return Err(Diagnostic::error(format!("cannot read {}: {cause}", folder.display())));
        }
    };
    names.sort();
    Ok(names)
}
