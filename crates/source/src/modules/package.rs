//! The files of a package on disk.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use globset::GlobBuilder;

use super::checksum::{sha256, sha256_of_file};
use super::error::{ModuleError, invalid};
use super::pin::ContentId;
use crate::disk;

/// What tools keep in a checkout, which is no part of a module.
const FOREIGN: [&str; 2] = [".git", ".terraform"];

pub struct Package {
    pub folder: PathBuf,
    /// Files and symlinks, from `folder`.
    pub files: BTreeMap<PathBuf, Metadata>,
}

impl Package {
    pub fn read(folder: &Path) -> io::Result<Self> {
        let mut files = BTreeMap::new();
        let mut pending = vec![PathBuf::new()];
        while let Some(inner) = pending.pop() {
            for entry in fs::read_dir(folder.join(&inner))? {
                let entry = entry?;
                let (name, metadata) = (entry.file_name(), entry.metadata()?);
                if FOREIGN.iter().any(|foreign| name == *foreign) {
                    continue;
                }
                if metadata.is_dir() {
                    pending.push(inner.join(name));
                } else if metadata.is_file() || metadata.is_symlink() {
                    files.insert(inner.join(name), metadata);
                }
            }
        }
        Ok(Self { folder: folder.to_owned(), files })
    }

    /// Covers each path, its kind and its content.
    pub fn id(&self) -> io::Result<ContentId> {
        let mut listing = Vec::new();
        for (path, metadata) in &self.files {
            let description = describe(&self.folder.join(path), metadata)?;
            listing.extend([description.as_bytes(), path.as_os_str().as_bytes(), b"\0"].concat());
        }
        Ok(ContentId::Files(sha256(listing)))
    }

    /// Changes whenever [`id`](Self::id) may have, and reads no file.
    pub fn stamp(&self) -> String {
        let files = self.files.iter();
        let files =
            files.map(|(path, it)| (path, it.ino(), it.size(), it.ctime(), it.ctime_nsec()));
        sha256(format!("{:?}", files.collect::<Vec<_>>()))
    }

    /// Copies one of its files to `to`, which must not exist, with the same modification time.
    pub fn copy(&self, path: &Path, metadata: &Metadata, to: &Path) -> io::Result<()> {
        let from = self.folder.join(path);
        if metadata.is_symlink() {
            return symlink(fs::read_link(from)?, to);
        }
        let mut copy = disk::create(to, if is_executable(metadata) { 0o755 } else { 0o644 })?;
        io::copy(&mut File::open(from)?, &mut copy)?;
        copy.set_modified(metadata.modified()?)
    }

    /// `subdir` itself, unless it is a pattern such as `*`.
    pub fn expand(&self, subdir: &str) -> Result<String, ModuleError> {
        if subdir.contains(['*', '[']) { self.real_folder(subdir) } else { Ok(subdir.to_owned()) }
    }

    /// The one folder that matches, which is never reached through a symlink.
    pub fn real_folder(&self, subdir: &str) -> Result<String, ModuleError> {
        let glob = GlobBuilder::new(subdir).literal_separator(true).build();
        let matcher = glob.map_err(invalid)?.compile_matcher();
        let depth = subdir.split('/').count();
        let folders = self.files.keys().flat_map(|path| path.ancestors().skip(1));
        let mut found: Vec<_> = folders
            .filter(|folder| folder.iter().count() == depth && matcher.is_match(folder))
            .collect();
        found.dedup();
        match found[..] {
            [folder] => Ok(folder.to_string_lossy().into_owned()),
            _ => Err(ModuleError::Pattern { pattern: subdir.to_owned(), matches: found.len() }),
        }
    }
}

pub fn is_executable(metadata: &Metadata) -> bool {
    metadata.mode() & 0o100 != 0
}

/// The same for two files or symlinks only if one can stand for the other.
pub fn describe(path: &Path, metadata: &Metadata) -> io::Result<String> {
    Ok(if metadata.is_symlink() {
        format!("link {} ", sha256(fs::read_link(path)?.as_os_str().as_bytes()))
    } else {
        let kind = if is_executable(metadata) { "program" } else { "file" };
        format!("{kind} {} ", sha256_of_file(path)?)
    })
}
