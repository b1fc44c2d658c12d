//! Every look that a function takes at the file system.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::confinement::{Confinement, Outside};
use super::paths::{clean, expand_home};
use super::{Args, Environment, FunctionError, FunctionResult, Relocation, TrackedFiles, Usage};

const MAX_FILE_MIB: u64 = 256;

/// Says what one configuration may read, and has that checked out in time.
#[derive(Default)]
pub struct FileAccess {
    home: Option<PathBuf>,
    confinement: Option<Confinement>,
    tracked: Option<Arc<dyn TrackedFiles>>,
    provided: Mutex<BTreeSet<(Usage, PathBuf)>>,
    pub relocation: Option<Relocation>,
    /// Text that the loader takes in place of a file's own, by that file's real path.
    pub edited: std::collections::BTreeMap<PathBuf, String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Outside(#[from] Outside),
    #[error("{0}")]
    NotCheckedOut(String),
}

impl FileAccess {
    /// Only these files and folders can be read, wherever links lead.
    pub fn confined(allowed: impl IntoIterator<Item = PathBuf>) -> Self {
        Self { confinement: Some(Confinement::new(allowed)), ..Self::default() }
    }

    /// `~` stands for `home`.
    pub fn with_home(self, home: PathBuf) -> Self {
        Self { home: Some(home), ..self }
    }

    /// Only what `tracked` has then counts as configuration.
    pub fn in_checkout(self, tracked: Arc<dyn TrackedFiles>) -> Self {
        Self { tracked: Some(tracked), ..self }
    }

    /// Whether the file may be read, or the folder listed.
    pub fn admit(&self, path: &Path) -> Result<(), Outside> {
        self.confinement.as_ref().map_or(Ok(()), |confinement| confinement.admit(path))
    }

    /// Whether an open file may be read. A stack's program may have swapped a link since `admit`.
    pub fn admit_open(&self, file: &File) -> Result<(), Outside> {
        let Some(confinement) = &self.confinement else { return Ok(()) };
        let real = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
        if real.is_ok_and(|real| !confinement.holds(&real)) { Err(Outside) } else { Ok(()) }
    }

    /// See [`TrackedFiles::provide`], which hears of each path once.
    pub fn provide(&self, mut paths: Vec<PathBuf>, usage: Usage) -> Result<(), Refusal> {
        let Some(tracked) = &self.tracked else { return Ok(()) };
        let mut provided = self.provided.lock();
        paths.retain(|path| !provided.contains(&(usage, path.clone())));
        if !paths.is_empty() {
            tracked.provide(paths.clone(), usage).map_err(Refusal::NotCheckedOut)?;
            provided.extend(paths.into_iter().map(|path| (usage, path)));
        }
        Ok(())
    }

    /// `None` outside a checkout.
    pub fn is_tracked(&self, path: &Path) -> Option<bool> {
        Some(self.tracked.as_ref()?.is_tracked(path))
    }

    /// The contents of a regular file. One that is too large gives [`ErrorKind::FileTooLarge`].
    pub fn read(&self, path: &Path, most_mib: u64) -> Result<io::Result<Vec<u8>>, Refusal> {
        self.provide(vec![path.to_owned()], Usage::Entry)?;
        self.admit(path)?;
        match open_regular(path) {
            Ok(file) => Ok(self.admit_open(&file).map(|()| read_at_most(file, most_mib))?),
            Err(error) => Ok(Err(error)),
        }
    }

    /// As `path.cwd` and `abspath` give it.
    pub fn shown(&self, path: &Path) -> String {
        let shown = self.relocation.as_ref().and_then(|it| it.to_shown(path));
        shown.as_deref().unwrap_or(path).to_string_lossy().into_owned()
    }

    pub(super) fn home(&self) -> Option<PathBuf> {
        self.home.clone().or_else(std::env::home_dir)
    }
}

impl From<Refusal> for FunctionError {
    fn from(refusal: Refusal) -> Self {
        Self::limit(refusal)
    }
}

/// The contents of the regular file that the argument at `position` names.
pub fn read(args: &Args<'_>, position: usize) -> FunctionResult<Vec<u8>> {
    let written = args.text(position)?;
    let path = locate(args.environment, &expand_home(args.environment, written)?);
    let read = args.environment.file_access.read(&path, MAX_FILE_MIB)?;
    read.map_err(|error| {
        let reason = match error.kind() {
            // OpenTofu reads these.
            ErrorKind::FileTooLarge | ErrorKind::Unsupported => return FunctionError::limit(error),
            ErrorKind::NotFound => "there is no such file; a function reads only files that exist \
                                    when it is evaluated, such as those kept with the configuration"
                .to_owned(),
            _ => error.to_string(),
        };
        FunctionError::at(position, format!("cannot read `{written}`: {reason}"))
    })
}

/// What is at `path`, with links followed.
pub fn metadata(environment: &Environment, path: &str) -> Result<io::Result<Metadata>, Refusal> {
    let (path, access) = (locate(environment, path), &environment.file_access);
    access.provide(vec![path.clone()], Usage::Entry)?;
    if let Some(confinement) = &access.confinement {
        confinement.pass(&path)?;
    }
    Ok(fs::metadata(&path))
}

/// The names in a folder, in no order. A folder that cannot be read counts as empty.
pub fn names(environment: &Environment, folder: &str) -> Result<Vec<String>, Refusal> {
    let (folder, access) = (locate(environment, folder), &environment.file_access);
    access.provide(vec![folder.clone()], Usage::Names)?;
    access.admit(&folder)?;
    let name =
        |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    Ok(fs::read_dir(folder).and_then(|entries| entries.map(name).collect()).unwrap_or_default())
}

fn open_regular(path: &Path) -> io::Result<File> {
    let regular = |metadata: Metadata| {
        let kind = if metadata.is_dir() { ErrorKind::IsADirectory } else { ErrorKind::Unsupported };
        metadata
            .is_file()
            .then_some(())
            .ok_or_else(|| io::Error::new(kind, "it is not a regular file"))
    };
    // Merely opening a device can have an effect, and opening a FIFO waits for a writer. The flag
    // and the second check cover a file that is swapped in between.
    regular(fs::metadata(path)?)?;
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    regular(file.metadata()?)?;
    Ok(file)
}

fn read_at_most(file: File, most_mib: u64) -> io::Result<Vec<u8>> {
    let (mut bytes, most) = (Vec::new(), most_mib << 20);
    // Some files, as in /proc, hold more than they say.
    if file.metadata()?.len() > most || file.take(most + 1).read_to_end(&mut bytes)? as u64 > most {
        let refusal = format!("the file is larger than the limit of {most_mib} MiB");
        return Err(io::Error::new(ErrorKind::FileTooLarge, refusal));
    }
    Ok(bytes)
}

/// `..` is resolved in the text, before any link is followed.
fn locate(environment: &Environment, path: &str) -> PathBuf {
    let path = environment.folder.join(clean(path));
    let relocation = environment.file_access.relocation.as_ref();
    relocation.and_then(|it| it.to_actual(&path)).unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use rustix::fs::{CWD, Mode, mkfifoat};

    use super::*;

    #[test]
    fn only_a_regular_file_is_read() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let fifo = folder.path().join("fifo");
        mkfifoat(CWD, &fifo, Mode::RWXU)?;
        for path in [&fifo, folder.path(), Path::new("/dev/null")] {
            let refusal = open_regular(path).map(drop).map_err(|error| error.to_string());
            assert_eq!(refusal, Err("it is not a regular file".to_owned()));
        }
        Ok(())
    }

    #[test]
    fn a_file_is_refused_by_where_it_really_is_once_it_is_open() -> io::Result<()> {
        let (allowed, outside) = (tempfile::tempdir()?, tempfile::NamedTempFile::new()?);
        let access = FileAccess::confined([allowed.path().to_owned()]);
        assert_eq!(access.admit_open(&File::create(allowed.path().join("own"))?), Ok(()));
        assert_eq!(access.admit_open(outside.as_file()), Err(Outside));
        Ok(())
    }
}
