//! Unpacking an archive, such that nothing lands outside its folder or points out of it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use flate2::bufread::GzDecoder;
use tar::EntryType;

const LIMITS: Limits = Limits { bytes: 4 << 30, entries: 100_000 };
const MAX_LINK_BYTES: u64 = 4096;
/// What a tar file may spend on an entry beside its content.
const TAR_OVERHEAD_BYTES: u64 = 2048;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Zip,
    TarGz,
}

impl Format {
    pub fn of_content(archive: &Path) -> Result<Self, Error> {
        let mut start = Vec::new();
        File::open(archive)?.take(2).read_to_end(&mut start)?;
        match &start[..] {
            b"PK" => Ok(Self::Zip),
            b"\x1f\x8b" => Ok(Self::TarGz),
            _ => Err(Error::UnknownFormat),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the package is neither a zip nor a tar.gz archive")]
    UnknownFormat,
    #[error("the archive's entry {0:?} leads out of its folder")]
    Outside(PathBuf),
    #[error("the archive's entry {0:?} is not a file, a folder or a link")]
    Special(PathBuf),
    #[error("the archive unpacks to more than the limit of {} MiB", .0 >> 20)]
    TooLarge(u64),
    #[error("the archive has more than the limit of {0} entries")]
    TooMany(u64),
    #[error("cannot unpack the archive: {0}")]
    Zip(#[from] zip::result::ZipError),
    #[error("cannot unpack the archive: {0}")]
    Io(#[from] io::Error),
}

#[derive(Clone, Copy)]
struct Limits {
    bytes: u64,
    entries: u64,
}

/// `folder` must be empty or missing. After an error it may hold a part, and must not be used.
pub fn unpack(archive: &Path, format: Format, folder: &Path) -> Result<(), Error> {
    unpack_within(LIMITS, archive, format, folder)
}

fn unpack_within(limits: Limits, file: &Path, format: Format, folder: &Path) -> Result<(), Error> {
    let file = BufReader::new(File::open(file)?);
    fs::create_dir_all(folder)?;
    let root = folder.canonicalize()?;
    let mut target = Target { root, limits, bytes: 0, entries: 0, links: Vec::new() };
    match format {
        Format::Zip => target.zip(file),
        Format::TarGz => target.tar(GzipMembers(Some(GzDecoder::new(file)))),
    }?;
    target.make_links()
}

/// Unlike `MultiGzDecoder`, it ends at the zeros with which `tar` fills its last block.
struct GzipMembers(Option<GzDecoder<BufReader<File>>>);

impl Read for GzipMembers {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let length = member.read(buffer)?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            let has_more = member.get_mut().fill_buf()?.first().is_some_and(|byte| *byte != 0);
            self.0 = self.0.take().filter(|_| has_more).map(|it| GzDecoder::new(it.into_inner()));
        }
        Ok(0)
    }
}

struct Target {
    root: PathBuf,
    limits: Limits,
    bytes: u64,
    entries: u64,
    /// Names and targets. Symbolic links are made last, so that nothing is written through one.
    links: Vec<(PathBuf, PathBuf)>,
}

impl Target {
    fn zip(&mut self, file: BufReader<File>) -> Result<(), Error> {
        let mut archive = zip::ZipArchive::new(file)?;
        for index in 0..archive.len() {
            let entry = archive.by_index(index)?;
            let name = PathBuf::from(&*entry.name()?);
            // Some tools list the top itself.
            if name == Path::new("/") {
                continue;
            }
            let path = self.admit(&name)?;
            if entry.is_dir() {
                fs::create_dir_all(path)?;
            } else if entry.is_symlink() {
                self.links.push((name, io::read_to_string(entry.take(MAX_LINK_BYTES))?.into()));
            } else {
                self.write(&path, entry.unix_mode().unwrap_or(0), entry)?;
            }
        }
        Ok(())
    }

    fn tar(&mut self, stream: impl Read) -> Result<(), Error> {
        let most = self.limits.bytes + self.limits.entries * TAR_OVERHEAD_BYTES;
        let mut archive = tar::Archive::new(stream.take(most));
        for entry in archive.entries()? {
            let entry = entry?;
            let name = entry.path()?.into_owned();
            let path = self.admit(&name)?;
            let linked = entry.link_name()?.unwrap_or_default().into_owned();
            match entry.header().entry_type() {
                EntryType::XGlobalHeader => {}
                EntryType::Directory => fs::create_dir_all(path)?,
                EntryType::Symlink => self.links.push((name, linked)),
                EntryType::Link => {
                    let original = self.inside(&linked).ok_or(Error::Outside(name))?;
                    create_parent(&path)?;
                    fs::hard_link(original, path)?;
                }
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    self.write(&path, entry.header().mode()?, entry)?;
                }
                _ => return Err(Error::Special(name)),
            }
        }
        // Gzip's checksum comes after the last entry.
        let mut rest = archive.into_inner();
        io::copy(&mut rest, &mut io::sink())?;
        if rest.limit() == 0 { Err(Error::TooLarge(self.limits.bytes)) } else { Ok(()) }
    }

    fn inside(&self, name: &Path) -> Option<PathBuf> {
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        name.components().all(descends).then(|| self.root.join(name))
    }

    /// Counts an entry, and says where it goes.
    fn admit(&mut self, name: &Path) -> Result<PathBuf, Error> {
        self.entries += 1;
        if self.entries > self.limits.entries {
            return Err(Error::TooMany(self.limits.entries));
        }
        self.inside(name).ok_or_else(|| Error::Outside(name.into()))
    }

    fn write(&mut self, path: &Path, mode: u32, content: impl Read) -> Result<(), Error> {
        create_parent(path)?;
        let mode = if mode & 0o111 == 0 { 0o644 } else { 0o755 };
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(mode).open(path)?;
        self.bytes += io::copy(&mut content.take(self.limits.bytes - self.bytes + 1), &mut file)?;
        if self.bytes > self.limits.bytes {
            Err(Error::TooLarge(self.limits.bytes))
        } else {
            Ok(())
        }
    }

    fn make_links(&self) -> Result<(), Error> {
        for (name, linked) in &self.links {
            let through_link = name.ancestors().any(|above| self.root.join(above).is_symlink());
            if through_link || linked.is_absolute() {
                return Err(Error::Outside(name.clone()));
            }
            let path = self.root.join(name);
            create_parent(&path)?;
            symlink(linked, path)?;
        }
        // Only now is it known where each leads, since one may go through another.
        for (name, _) in &self.links {
            let path = self.root.join(name);
            match path.canonicalize() {
                Ok(real) if real.starts_with(&self.root) => {}
                Ok(_) => return Err(Error::Outside(name.clone())),
                // It leads nowhere today, but might lead outside later.
                Err(_) => fs::remove_file(path)?,
            }
        }
        Ok(())
    }
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

#[cfg(test)]
mod tests;
