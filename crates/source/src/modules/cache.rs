//! The downloads that all stacks and processes share. Each thing appears whole, by a rename.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

use super::checksum::sha256;
use super::error::ModuleError;
use super::package::Package;
use super::pin::{Content, ContentId};
use crate::disk::{self, replace_file};
use crate::prune;

pub struct Cache(pub PathBuf);

impl Cache {
    pub fn package(&self, id: &ContentId) -> PathBuf {
        // A cache may hold `commit-` folders, whose files ignore `.gitattributes` and must not be used.
        let name = id.to_string().replace("commit:", "checkout:");
        self.0.join("packages").join(name.replace(':', "-"))
    }

    /// A damaged package is as good as none.
    pub fn has(&self, id: &ContentId) -> bool {
        prune::mark_used(&self.usage_marker(&self.package(id)));
        self.is_intact(id).unwrap_or(false)
    }

    /// Beside the package, whose own times tell whether it was changed.
    fn usage_marker(&self, package: &Path) -> PathBuf {
        self.0.join("used").join(package.file_name().unwrap_or_default())
    }

    /// Removes the packages and mirrors that nothing has used for `age`, and counts them.
    pub fn prune(&self, age: Duration) -> io::Result<usize> {
        let mut removed = 0;
        fs::create_dir_all(self.0.join("used"))?;
        for entry in
            ["packages", "git", "drafts"].iter().flat_map(|it| prune::entries(&self.0.join(it), 1))
        {
            let marker = self.usage_marker(&entry);
            // Its age counts from the first time that it is seen here.
            File::options().append(true).create(true).open(&marker)?;
            if prune::remove_unused(&entry, &marker, age)? {
                fs::remove_file(marker)?;
                removed += 1;
            }
        }
        Ok(removed)
    }

    /// Reads the files only if they have been touched since the last time.
    fn is_intact(&self, id: &ContentId) -> io::Result<bool> {
        let package = Package::read(&self.package(id))?;
        let receipt = match fs::read(self.receipt(id)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            bytes => Some(String::from_utf8_lossy(&bytes?).into_owned()),
        };
        let noted = receipt.as_deref().and_then(|text| text.split_once(' '));
        if noted.is_some_and(|(_, stamp)| stamp == package.stamp()) {
            return Ok(true);
        }
        let hash = package.id()?;
        let is_intact = match id {
            ContentId::Files(_) => hash == *id,
            // Without a receipt, there is nothing to compare its files with.
            ContentId::Commit(_) => {
                receipt.is_none() || noted.is_some_and(|(noted, _)| noted == hash.to_string())
            }
        };
        if is_intact {
            // With a read-only cache, the next load just hashes again.
            let _ = self.write_receipt(id, &hash, &package);
        }
        Ok(is_intact)
    }

    /// Holds the hash of a package's files, and their stamp.
    fn receipt(&self, id: &ContentId) -> PathBuf {
        self.0.join("receipts").join(sha256(id.to_string()))
    }

    fn write_receipt(&self, id: &ContentId, hash: &ContentId, package: &Package) -> io::Result<()> {
        fs::create_dir_all(self.0.join("receipts"))?;
        replace_file(&self.receipt(id), format!("{hash} {}", package.stamp()).as_bytes())
    }

    pub fn mirror(&self, public_url: &str) -> PathBuf {
        let mirror = self.0.join("git").join(sha256(public_url));
        prune::mark_used(&self.usage_marker(&mirror));
        mirror
    }

    /// Keeps other threads and processes from the work called `name`, until it is dropped.
    pub fn lock(&self, name: &str) -> Result<File, ModuleError> {
        let path = self.folder("locks")?.join(sha256(name));
        disk::lock(&path).map_err(ModuleError::disk(&path))
    }

    pub fn draft(&self) -> Result<TempDir, ModuleError> {
        let drafts = self.folder("drafts")?;
        tempfile::tempdir_in(&drafts).map_err(ModuleError::disk(&drafts))
    }

    /// Moves in a folder from a draft.
    pub fn admit(&self, folder: &Path, id: &ContentId) -> Result<(), ModuleError> {
        self.folder("packages")?;
        let _turn = self.lock(&format!("admit {id}"))?;
        if self.has(id) {
            return Ok(());
        }
        let (place, bin) = (self.package(id), self.draft()?);
        let move_in = || {
            // Otherwise a power cut could leave empty files, which would read as an empty module.
            let package = Package::read(folder)?;
            let mut files = package.files.iter().filter(|(_, metadata)| metadata.is_file());
            files.try_for_each(|(path, _)| File::open(folder.join(path))?.sync_data())?;
            if place.symlink_metadata().is_ok() {
                fs::rename(&place, bin.path().join("damaged"))?;
            }
            self.write_receipt(id, &package.id()?, &package)?;
            fs::rename(folder, &place)
        };
        move_in().map_err(ModuleError::disk(&place))
    }

    /// Takes a copy of a local folder as it is now.
    pub fn snapshot(&self, folder: &Path) -> Result<ContentId, ModuleError> {
        let package = Package::read(folder).map_err(ModuleError::disk(folder))?;
        let id = package.id().map_err(ModuleError::disk(folder))?;
        if self.has(&id) {
            return Ok(id);
        }
        let draft = self.draft()?;
        let copy = draft.path().join("files");
        fs::create_dir(&copy).map_err(ModuleError::disk(&copy))?;
        for (path, metadata) in &package.files {
            let to = copy.join(path);
            fs::create_dir_all(to.parent().unwrap_or(&copy))
                .and_then(|()| package.copy(path, metadata, &to))
                .map_err(ModuleError::disk(&folder.join(path)))?;
        }
        // The folder may have changed meanwhile, so the copy is hashed again.
        self.admit_by_hash(&copy)
    }

    pub fn admit_by_hash(&self, folder: &Path) -> Result<ContentId, ModuleError> {
        let id = Package::read(folder).and_then(|package| package.id());
        let id = id.map_err(ModuleError::disk(folder))?;
        self.admit(folder, &id)?;
        Ok(id)
    }

    /// What the unchanging thing called `name` was found to be, if that is still here.
    pub fn recall(&self, name: &str) -> Option<Content> {
        let text = fs::read_to_string(self.0.join("releases").join(sha256(name))).ok()?;
        Content::parse(&text).filter(|content| self.has(&content.id))
    }

    pub fn record(&self, name: &str, content: &Content) -> Result<(), ModuleError> {
        let path = self.folder("releases")?.join(sha256(name));
        replace_file(&path, content.to_string().as_bytes()).map_err(ModuleError::disk(&path))
    }

    fn folder(&self, name: &str) -> Result<PathBuf, ModuleError> {
        let path = self.0.join(name);
        fs::create_dir_all(&path).map_err(ModuleError::disk(&path))?;
        Ok(path)
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn only_a_package_that_nothing_has_asked_for_is_pruned() {
        let (root, hour) = (tempfile::tempdir().unwrap(), Duration::from_secs(3600));
        let cache = Cache(root.path().join("cache"));
        let [used, unused] = ["used", "unused"].map(|name| {
            fs::create_dir(root.path().join(name)).unwrap();
            fs::write(root.path().join(name).join("main.tf"), name).unwrap();
            cache.snapshot(&root.path().join(name)).unwrap()
        });
        assert_eq!(cache.prune(hour).unwrap(), 0);
        for marker in prune::entries(&cache.0.join("used"), 1) {
            File::open(marker).unwrap().set_modified(SystemTime::now() - 2 * hour).unwrap();
        }
        assert!(cache.has(&used));
        assert_eq!(
            (cache.prune(hour).unwrap(), cache.has(&used), cache.has(&unused)),
            (1, true, false)
        );
    }
}
