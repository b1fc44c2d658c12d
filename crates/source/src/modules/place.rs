//! A package's copy under a root module.
//!
//! Providers write files into `path.module` that must survive, or each would look like drift. So a
//! record says which files came from a package, and only those are ever replaced or removed.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::package::{Package, describe, is_executable};
use super::pin::ContentId;
use crate::disk::{Confined, look_at, replace_file};
use crate::module::layout::is_configuration;
use crate::module::{PACKAGES_FOLDER, RemoteCall};

const RECORDS_FOLDER: &str = ".terraform/aplomb/modules";

/// On disk, its fields and then its files, with a NUL between any two.
#[derive(PartialEq)]
struct Record {
    /// Tells the folder from one that OpenTofu has since made in its place.
    folder: String,
    /// Empty while the copy is being changed.
    content: String,
    files: BTreeSet<PathBuf>,
}

/// Makes the call's folder hold `package`, and tells whether that changed any file.
pub fn place(package: &Package, id: &ContentId, call: &RemoteCall<'_>) -> io::Result<bool> {
    let (top, records) = (call.root.join(call.folder()), call.root.join(RECORDS_FOLDER));
    fs::create_dir_all(&records)?;
    let lock = File::open(&records)?;
    lock.lock()?;

    let record_path = records.join(&call.key);
    let found = look_at(&top)?;
    let record = Record::load(&record_path)
        .filter(|record| found.as_ref().is_some_and(|found| record.folder == identify(found)));
    // Nothing says which files of another tool's copy are stale, so it is taken whole or not at all.
    let is_usable =
        record.is_some() || (found.is_some_and(|it| it.is_dir()) && holds(&top, package)?);
    let mut disk = Confined::to(&top);
    if !is_usable {
        disk.clear(&top)?;
        fs::create_dir_all(&top)?;
    }
    let wanted = Record {
        folder: identify(&fs::symlink_metadata(&top)?),
        content: id.to_string(),
        files: package.files.keys().cloned().collect(),
    };
    let is_current = record.as_ref() == Some(&wanted);
    let mut changed = false;
    if !is_current {
        // New paths are claimed before they are written, so that a crash cannot disown them.
        let old = record.map(|record| record.files).unwrap_or_default();
        let files = &old | &wanted.files;
        Record { folder: wanted.folder.clone(), content: String::new(), files }
            .save(&record_path)?;
        for stale in old.difference(&wanted.files) {
            disk.remove(stale)?;
            changed = true;
        }
    }
    for (path, original) in &package.files {
        let place = top.join(path);
        let is_right = match disk.make_room(path)? {
            Some(copy) if is_current && is_untouched(&copy, original) => true,
            Some(copy) if is_same(package, path, original, &place, &copy)? => {
                if copy.is_file() {
                    File::open(&place)?.set_modified(original.modified()?)?;
                }
                true
            }
            _ => false,
        };
        if !is_right {
            disk.clear(&place)?;
            package.copy(path, original, &place)?;
            changed = true;
        }
    }
    if !is_current {
        wanted.save(&record_path)?;
    }
    Ok(changed)
}

/// If `folder` is a root module's `.terraform`: the files in it that came from packages, and their
/// records. All paths start at `top`.
pub fn placed_files(top: &Path, folder: &Path) -> Vec<PathBuf> {
    let Some(root) = folder.parent().filter(|_| folder.ends_with(".terraform")) else {
        return Vec::new();
    };
    let (records, mut placed) = (root.join(RECORDS_FOLDER), Vec::new());
    for entry in fs::read_dir(top.join(&records)).into_iter().flatten().flatten() {
        let is_file = entry.file_type().is_ok_and(|kind| kind.is_file());
        if let Some(record) = is_file.then(|| Record::load(&entry.path())).flatten() {
            let package = root.join(PACKAGES_FOLDER).join(entry.file_name());
            placed.extend(record.files.iter().map(|file| package.join(file)));
            placed.push(records.join(entry.file_name()));
        }
    }
    placed
}

impl Record {
    fn load(path: &Path) -> Option<Self> {
        let bytes = fs::read(path).ok()?;
        let mut fields = bytes.split(|&byte| byte == 0);
        let mut text = || String::from_utf8(fields.next()?.to_vec()).ok();
        let (folder, content) = (text()?, text()?);
        // These paths get deleted, so a damaged one is dropped.
        let is_plain = |path: &PathBuf| {
            path.file_name().is_some()
                && path.components().all(|part| matches!(part, Component::Normal(_)))
        };
        let files = fields.map(|name| PathBuf::from(OsStr::from_bytes(name))).filter(is_plain);
        Some(Self { folder, content, files: files.collect() })
    }

    fn save(&self, path: &Path) -> io::Result<()> {
        let mut fields = vec![self.folder.as_bytes(), self.content.as_bytes()];
        fields.extend(self.files.iter().map(|file| file.as_os_str().as_bytes()));
        replace_file(path, &fields.join(&0))
    }
}

fn identify(folder: &Metadata) -> String {
    format!("{} {} {:?}", folder.is_dir(), folder.ino(), folder.created().ok())
}

/// Whether `top` has all of the package, and no other configuration.
fn holds(top: &Path, package: &Package) -> io::Result<bool> {
    let found = Package::read(top)?.files;
    for (path, original) in &package.files {
        match found.get(path) {
            Some(copy) if is_same(package, path, original, &top.join(path), copy)? => {}
            _ => return Ok(false),
        }
    }
    Ok(found.keys().all(|path| package.files.contains_key(path) || !is_configuration(path)))
}

/// A copy has the modification time of its original, which any edit changes.
fn is_untouched(copy: &Metadata, original: &Metadata) -> bool {
    let look = |it: &Metadata| (it.file_type(), it.len(), is_executable(it), it.modified().ok());
    copy.is_file() && look(copy) == look(original)
}

fn is_same(
    package: &Package,
    path: &Path,
    original: &Metadata,
    place: &Path,
    copy: &Metadata,
) -> io::Result<bool> {
    Ok((copy.file_type(), copy.len()) == (original.file_type(), original.len())
        && describe(place, copy)? == describe(&package.folder.join(path), original)?)
}
