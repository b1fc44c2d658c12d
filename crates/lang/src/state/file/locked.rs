//! A file that stays locked while it is read and replaced.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

pub struct LockedFile {
    /// With symbolic links resolved, so that a replacement goes through them.
    path: PathBuf,
    file: File,
    created: bool,
    /// Innermost first.
    created_folders: Vec<PathBuf>,
}

impl LockedFile {
    /// Creates the file if it is missing, because only a file can be locked. `None` when another
    /// process holds the lock.
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        let path = std::path::absolute(path)?;
        let missing = path.ancestors().skip(1).take_while(|folder| !folder.exists());
        let created_folders: Vec<_> = missing.map(Path::to_owned).collect();
        created_folders.first().into_iter().try_for_each(fs::create_dir_all)?;
        loop {
            let created = match fs::metadata(&path) {
                Ok(found) if !found.is_file() => {
                    return Err(io::Error::other("it is not a regular file"));
                }
                found => found.is_err(),
            };
            let file = File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(&path)?;
            match set_lock(&file, Lock::Exclusive) {
                Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                    return Ok(None);
                }
                other => other?,
            }
            // The last holder may have replaced or removed the file since it was opened here.
            if is_at(&file, &path)? {
                return Ok(Some(Self {
                    path: path.canonicalize()?,
                    file,
                    created,
                    created_folders,
                }));
            }
        }
    }

    pub fn read(&self) -> io::Result<Vec<u8>> {
        fs::read(&self.path)
    }

    /// The path of a file beside this one, named after it.
    pub fn sibling(&self, suffix: &str) -> PathBuf {
        self.path.with_added_extension(suffix)
    }

    /// Copies the file, unless it is empty.
    pub fn copy_to(&self, path: &Path) -> io::Result<()> {
        let bytes = self.read()?;
        if bytes.is_empty() {
            return Ok(());
        }
        install(self.draft(&bytes)?, path).map(drop)
    }

    /// The new file is locked before it gets its name, so there is no unlocked moment.
    pub fn replace(&mut self, bytes: &[u8]) -> io::Result<()> {
        let draft = self.draft(bytes)?;
        set_lock(draft.as_file(), Lock::Exclusive)?;
        self.file = install(draft, &self.path)?;
        Ok(())
    }

    fn draft(&self, bytes: &[u8]) -> io::Result<NamedTempFile> {
        let original = self.file.metadata()?;
        let draft = draft(&self.path, bytes, Some(original.permissions()))?;
        // Only root may give a file away, and only root needs to.
        let _ =
            std::os::unix::fs::fchown(draft.as_file(), Some(original.uid()), Some(original.gid()));
        Ok(draft)
    }
}

impl Drop for LockedFile {
    fn drop(&mut self) {
        // What cannot be removed is an empty file or folder, which means the same as none.
        if self.created && fs::metadata(&self.path).is_ok_and(|file| file.len() == 0) {
            let _ = fs::remove_file(&self.path);
            let _ = self.created_folders.iter().try_for_each(fs::remove_dir);
        }
        // Closing is not enough while a child that is starting still shares the descriptor.
        let _ = set_lock(&self.file, Lock::None);
    }
}

/// A file with `bytes` in the folder of `beside`. Without `permissions`, only its owner can read it.
pub fn draft(
    beside: &Path,
    bytes: &[u8],
    permissions: Option<Permissions>,
) -> io::Result<NamedTempFile> {
    let mut draft = NamedTempFile::new_in(folder_of(beside))?;
    draft.write_all(bytes)?;
    permissions.into_iter().try_for_each(|wanted| draft.as_file().set_permissions(wanted))?;
    Ok(draft)
}

/// Puts a draft in place, atomically and durably.
pub fn install(draft: NamedTempFile, path: &Path) -> io::Result<File> {
    draft.as_file().sync_all()?;
    let file = draft.persist(path)?;
    sync_folder_of(path)?;
    Ok(file)
}

pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(folder_of(path))?.sync_all()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    let ours = file.metadata()?;
    match fs::metadata(path) {
        Ok(named) => Ok((named.dev(), named.ino()) == (ours.dev(), ours.ino())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error),
    }
}

enum Lock {
    Exclusive,
    None,
}

/// An `fcntl` lock on the whole file, so it excludes OpenTofu's. This kind belongs to the open file:
/// the older kind would be lost as soon as anything in this process read the same file.
fn set_lock(file: &File, lock: Lock) -> io::Result<()> {
    // SAFETY: `flock` holds only integers. Zeros mean the whole file.
    let mut request: libc::flock = unsafe { std::mem::zeroed() };
    request.l_type = match lock {
        Lock::Exclusive => libc::F_WRLCK,
        Lock::None => libc::F_UNLCK,
    } as libc::c_short;
    // SAFETY: the descriptor is open, and `request` outlives the call.
    match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw const request) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
