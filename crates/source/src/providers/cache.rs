//! Unpacked packages, and the hashes that have been computed, for all stacks.
//!
//! A package's folder is named after the hash of its zip file, so one build of a version never
//! replaces another. It appears whole, by a rename, so only writers take a lock.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use semver::Version;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use super::{hash, mirror};
use crate::archive::{self, Format};
use crate::module::addr::ProviderSource;
use crate::{disk, http, prune};

/// In an entry, the package's files and the hashes that it had when it was unpacked.
const FILES: &str = "package";
const RECEIPT: &str = "hashes.json";

pub struct Cache {
    root: Option<PathBuf>,
    /// By stamp. Each is locked while it is computed, so that stacks which start together read once.
    hashes: Mutex<HashMap<String, Arc<Mutex<Option<String>>>>>,
}

pub struct Installed {
    pub folder: PathBuf,
    pub hashes: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no cache to keep it in: set XDG_CACHE_HOME or HOME")]
    NoCache,
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("the package has the checksum {}, but {} was published", actual.join(" or "), published.join(" or "))]
    Checksum { actual: Vec<String>, published: Vec<String> },
    #[error("the package has no program named terraform-provider-{0}")]
    NoProgram(String),
    #[error(transparent)]
    Download(#[from] http::Error),
    #[error(transparent)]
    Archive(#[from] archive::Error),
}

fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    |cause| Error::Io { path: path.into(), cause }
}

impl Cache {
    pub fn new(root: Option<PathBuf>) -> Self {
        Self { root: root.and_then(|root| path::absolute(root).ok()), hashes: Mutex::default() }
    }

    /// A package of an unpacked mirror, which stays where it is.
    pub fn in_place(&self, folder: PathBuf) -> Result<Installed, Error> {
        Ok(Installed { hashes: vec![self.hash(&folder)?], folder })
    }

    /// A package of a packed mirror. It is kept apart from downloads, since a mirror inside one
    /// repository must not decide what other stacks run.
    pub fn unpacked(&self, zip: &Path, source: &ProviderSource) -> Result<Installed, Error> {
        let shelf = self.root()?.join("unpacked").join(&*source.name);
        let zip_hash = self.hash(zip)?;
        let entry = shelf.join(folder_name(&zip_hash));
        if let Some(installed) = self.intact(&entry, source) {
            return Ok(installed);
        }
        let writer = Writer::wait_for(&shelf)?;
        self.intact(&entry, source)
            .map_or_else(|| self.store(&writer, zip, zip_hash, source, &[]), Ok)
    }

    /// The earliest download that is intact and has one of the `wanted` hashes.
    pub fn find(
        &self,
        source: &ProviderSource,
        version: &Version,
        wanted: &[String],
    ) -> Option<Installed> {
        let entries = fs::read_dir(self.shelf(source, version).ok()?).ok()?.flatten();
        let entries =
            entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"zh-"));
        let mut entries: Vec<_> = entries.map(|entry| entry.path()).collect();
        entries
            .sort_by_cached_key(|entry| entry.metadata().and_then(|about| about.modified()).ok());
        let mut intact = entries.iter().filter_map(|entry| self.intact(entry, source));
        intact.find(|installed| hash::fits(&installed.hashes, wanted))
    }

    /// Downloads a package that has one of the `published` hashes, unless it is there by now.
    pub fn add(
        &self,
        source: &ProviderSource,
        version: &Version,
        published: &[String],
        download: impl FnOnce(&Path) -> Result<(), http::Error>,
    ) -> Result<Installed, Error> {
        let writer = Writer::wait_for(&self.shelf(source, version)?)?;
        if let Some(installed) = self.find(source, version, published) {
            return Ok(installed);
        }
        let zip = writer.scratch.join("download.zip");
        download(&zip)?;
        let zip_hash = hash::of(&zip).map_err(at(&zip))?;
        // Only an `h1:` is a reason to unpack what has not been verified.
        let actual = vec![zip_hash.clone()];
        if !hash::fits(&actual, published) && !published.iter().any(|hash| hash.starts_with("h1:"))
        {
            return Err(Error::Checksum { actual, published: published.into() });
        }
        self.store(&writer, &zip, zip_hash, source, published)
    }

    /// Removes the packages that nothing has used for `age`, and counts them.
    pub fn prune(&self, age: Duration) -> io::Result<usize> {
        let Some(root) = &self.root else { return Ok(0) };
        // A host, a namespace, a name, a version and a platform lead to a download.
        let mut all = prune::entries(&root.join("downloaded"), 6);
        all.extend(prune::entries(&root.join("unpacked"), 2));
        all.retain(|it| it.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"zh-")));
        for note in prune::entries(&root.join("hashes"), 1) {
            prune::remove_unused(&note, &note, age)?;
        }
        all.iter().map(|it| prune::remove_unused(it, &it.join(RECEIPT), age).map(usize::from)).sum()
    }

    fn root(&self) -> Result<&Path, Error> {
        self.root.as_deref().ok_or(Error::NoCache)
    }

    fn shelf(&self, source: &ProviderSource, version: &Version) -> Result<PathBuf, Error> {
        Ok(self.root()?.join(format!("downloaded/{source}/{version}/{}", mirror::platform())))
    }

    fn intact(&self, entry: &Path, source: &ProviderSource) -> Option<Installed> {
        let (hashes, folder): (Vec<String>, _) = (read(&entry.join(RECEIPT))?, entry.join(FILES));
        prune::mark_used(&entry.join(RECEIPT));
        let mode = mirror::program(&folder, source)?.metadata().ok()?.permissions().mode();
        let is_intact = mode & 0o100 != 0 && hashes.contains(&self.hash(&folder).ok()?);
        is_intact.then_some(Installed { folder, hashes })
    }

    fn store(
        &self,
        writer: &Writer,
        zip: &Path,
        zip_hash: String,
        source: &ProviderSource,
        published: &[String],
    ) -> Result<Installed, Error> {
        let (new, entry) = (writer.scratch.join("new"), writer.shelf.join(folder_name(&zip_hash)));
        let folder = new.join(FILES);
        archive::unpack(zip, Format::Zip, &folder)?;
        let program = mirror::program(&folder, source);
        let program = program.ok_or_else(|| Error::NoProgram(source.name.to_string()))?;
        fs::set_permissions(&program, Permissions::from_mode(0o755)).map_err(at(&program))?;
        // Otherwise a remembered hash could outlive the content in a power cut.
        for file in hash::files(&folder).map_err(at(&folder))?.values() {
            File::open(file).and_then(|file| file.sync_all()).map_err(at(file))?;
        }
        let mut hashes = vec![self.hash(&folder)?, zip_hash];
        hashes.extend(hash::of_zip_with_folders(zip).map_err(at(zip))?);
        if !hash::fits(&hashes, published) {
            return Err(Error::Checksum { actual: hashes, published: published.into() });
        }
        write(&new, RECEIPT, &hashes).map_err(at(&new))?;
        if entry.symlink_metadata().is_ok() {
            fs::rename(&entry, writer.scratch.join("damaged")).map_err(at(&entry))?;
        }
        fs::rename(&new, &entry).map_err(at(&entry))?;
        Ok(Installed { folder: entry.join(FILES), hashes })
    }

    /// Reads `path` only if it has changed since the last time.
    fn hash(&self, path: &Path) -> Result<String, Error> {
        let stamp = hash::stamp(path).map_err(at(path))?;
        let slot = self.hashes.lock().entry(stamp.clone()).or_default().clone();
        let mut slot = slot.lock();
        let notes = self.root.as_ref().map(|root| root.join("hashes"));
        if let Some(known) =
            notes.as_ref().and_then(|notes| read(&notes.join(&stamp))).or(slot.clone())
        {
            return Ok(known);
        }
        let hash = slot.insert(hash::of(path).map_err(at(path))?).clone();
        if let Some(notes) = notes {
            // With a read-only cache, the next process just hashes again.
            let _ = write(&notes, &stamp, &hash);
        }
        Ok(hash)
    }
}

/// The one thread, of all processes, that may change a folder of entries.
struct Writer {
    shelf: PathBuf,
    scratch: PathBuf,
    _lock: File,
}

impl Writer {
    fn wait_for(shelf: &Path) -> Result<Self, Error> {
        let scratch = shelf.join("scratch");
        let locked = || {
            fs::create_dir_all(shelf)?;
            let lock = disk::lock(&shelf.join("lock"))?;
            // A writer that was killed leaves it behind.
            if scratch.exists() {
                fs::remove_dir_all(&scratch)?;
            }
            fs::create_dir(&scratch).map(|()| lock)
        };
        Ok(Self { _lock: locked().map_err(at(shelf))?, shelf: shelf.into(), scratch })
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // The next writer tries again.
        let _ = fs::remove_dir_all(&self.scratch);
    }
}

fn folder_name(zip_hash: &str) -> String {
    zip_hash.replace(':', "-")
}

/// A damaged file is as good as none.
fn read<T: DeserializeOwned>(file: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

fn write(folder: &Path, name: &str, content: &impl Serialize) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let file = NamedTempFile::new_in(folder)?;
    fs::write(&file, serde_json::to_vec(content)?)?;
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    Ok(file.persist(folder.join(name)).map(drop)?)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_damaged_or_pruned_package_is_installed_again() {
        const PROGRAM: &str = "terraform-provider-thing";
        let scratch = tempfile::tempdir().unwrap();
        let zip = scratch.path().join("thing.zip");
        let mut writer = zip::ZipWriter::new(File::create(&zip).unwrap());
        writer.start_file(PROGRAM, zip::write::SimpleFileOptions::default()).unwrap();
        writer.write_all(b"whole").unwrap();
        writer.finish().unwrap();
        let cache = Cache::new(Some(scratch.path().join("cache")));
        let source = "example.com/acme/thing".parse().unwrap();
        let install = || {
            let download = |to: &Path| {
                fs::copy(&zip, to).unwrap();
                Ok(())
            };
            cache.add(&source, &Version::new(1, 0, 0), &[], download).unwrap().folder
        };
        let damages: [fn(&Path) -> io::Result<()>; 5] = [
            |folder| fs::write(folder.join(PROGRAM), "cut"),
            |folder| fs::remove_file(folder.join(PROGRAM)),
            |folder| fs::set_permissions(folder.join(PROGRAM), Permissions::from_mode(0o644)),
            |folder| fs::write(folder.with_file_name(RECEIPT), "garbage"),
            |folder| fs::remove_dir_all(folder),
        ];
        for damage in damages {
            damage(&install()).unwrap();
            assert!(cache.find(&source, &Version::new(1, 0, 0), &[]).is_none());
            assert_eq!(fs::read_to_string(install().join(PROGRAM)).unwrap(), "whole");
        }

        let (hour, receipt) = (Duration::from_secs(3600), install().with_file_name(RECEIPT));
        let age = || {
            File::open(&receipt)
                .unwrap()
                .set_modified(std::time::SystemTime::now() - 2 * hour)
                .unwrap()
        };
        age();
        install();
        assert_eq!(cache.prune(hour).unwrap(), 0);
        age();
        assert_eq!((cache.prune(hour).unwrap(), receipt.exists()), (1, false));
        assert_eq!(fs::read_to_string(install().join(PROGRAM)).unwrap(), "whole");
    }
}
