//! Every look that a function takes at the file system.

use std::collections::BTreeSet;
use std::fs::{self, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::confinement::{Confinement, Outside};
use super::paths::{clean, expand_home};
use super::{Args, Environment, FunctionError, FunctionResult};

const MAX_FILE_MIB: u64 = 256;

/// Says what one configuration may read, and notes what its functions look at.
#[derive(Default)]
pub struct FileAccess {
    seen: Mutex<BTreeSet<PathBuf>>,
    home: Option<PathBuf>,
    confinement: Option<Confinement>,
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

    /// Whether the file may be read, or the folder listed.
    pub fn admit(&self, path: &Path) -> Result<(), Outside> {
        self.confinement.as_ref().map_or(Ok(()), |confinement| confinement.admit(path))
    }

    /// The contents of a regular file. One that is too large gives [`ErrorKind::FileTooLarge`].
    pub fn read(&self, path: &Path, most_mib: u64) -> Result<io::Result<Vec<u8>>, Outside> {
        self.admit(path).map(|()| read_regular(path, most_mib))
    }

    /// The files that were asked for, whether or not they exist, and the folders that were listed.
    pub fn seen(&self) -> BTreeSet<PathBuf> {
        self.seen.lock().clone()
    }

    pub(super) fn home(&self) -> Option<PathBuf> {
        self.home.clone().or_else(std::env::home_dir)
    }

    fn note(&self, path: &Path) {
        self.seen.lock().insert(path.to_owned());
    }
}

impl From<Outside> for FunctionError {
    fn from(refusal: Outside) -> Self {
        Self::limit(refusal)
    }
}

/// The contents of the regular file that the argument at `position` names.
pub fn read(args: &Args<'_>, position: usize) -> FunctionResult<Vec<u8>> {
    let written = args.text(position)?;
    let path = locate(args.environment, &expand_home(args.environment, written)?);
    let read = args.environment.file_access.read(&path, MAX_FILE_MIB)?;
    args.environment.file_access.note(&path);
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
pub fn metadata(environment: &Environment, path: &str) -> Result<io::Result<Metadata>, Outside> {
    let path = locate(environment, path);
    if let Some(confinement) = &environment.file_access.confinement {
        confinement.pass(&path)?;
    }
    let metadata = fs::metadata(&path);
    // That a folder exists says nothing of what it holds.
    if !metadata.as_ref().is_ok_and(Metadata::is_dir) {
        environment.file_access.note(&path);
    }
    Ok(metadata)
}

/// The names in a folder, in no order. A folder that cannot be read counts as empty.
pub fn names(environment: &Environment, folder: &str) -> Result<Vec<String>, Outside> {
    let folder = locate(environment, folder);
    environment.file_access.admit(&folder)?;
    environment.file_access.note(&folder);
    let name =
        |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    Ok(fs::read_dir(folder).and_then(|entries| entries.map(name).collect()).unwrap_or_default())
}

fn read_regular(path: &Path, most_mib: u64) -> io::Result<Vec<u8>> {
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
    environment.folder.join(clean(path))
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
            let refusal = read_regular(path, 1).map_err(|error| error.to_string());
            assert_eq!(refusal, Err("it is not a regular file".to_owned()));
        }
        Ok(())
    }
}
