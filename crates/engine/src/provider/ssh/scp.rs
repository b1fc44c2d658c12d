//! Sends files to a remote `scp -t`, which is all that OpenTofu expects of a host.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ssh2::Channel;

use super::{Session, SshError, quoted};

const MAX_SCRIPT_BYTES: u64 = 64 << 20;
const MAX_MESSAGE_BYTES: u64 = 1000;
/// A symlink may lead back to a folder above it.
const MAX_DEPTH: usize = 64;

struct Sink(Channel);

pub fn send_bytes(session: &Session, bytes: &[u8], destination: &str) -> Result<(), SshError> {
    send_file(session, bytes, bytes.len() as u64, destination).map_err(failed(destination.as_ref()))
}

pub fn send_path(session: &Session, path: &Path, destination: &str) -> Result<(), SshError> {
    let send = || {
        if !path.is_dir() {
            let (file, size) = open(path)?;
            return send_file(session, file, size, destination);
        }
        let mut sink = Sink::start(session, "-rt", destination)?;
        match path.as_os_str().as_bytes() {
            [.., b'/'] | [.., b'/', b'.'] => sink.contents(path, 0),
            _ => sink.entry(path, 0),
        }?;
        sink.finish()
    };
    send().map_err(failed(path))
}

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    match open(path)? {
        (_, size) if size > MAX_SCRIPT_BYTES => {
            Err(io::Error::other("a script may have at most 64 MiB"))
        }
        _ => fs::read(path),
    }
}

pub fn failed(path: &Path) -> impl Fn(io::Error) -> SshError {
    move |cause| SshError::Upload { path: path.display().to_string(), cause: cause.to_string() }
}

/// Opening a pipe would block for ever.
fn open(path: &Path) -> io::Result<(File, u64)> {
    match fs::metadata(path)? {
        about if about.is_file() => Ok((File::open(path)?, about.len())),
        _ => Err(io::Error::other(format!("{} is not a regular file", path.display()))),
    }
}

fn send_file(
    session: &Session,
    content: impl Read,
    size: u64,
    destination: &str,
) -> io::Result<()> {
    let folder = destination
        .rsplit_once('/')
        .map_or(".", |(folder, _)| if folder.is_empty() { "/" } else { folder });
    let mut sink = Sink::start(session, "-t", folder)?;
    sink.file(content, size, destination.as_ref())?;
    sink.finish()
}

impl Sink {
    fn start(session: &Session, flags: &str, folder: &str) -> io::Result<Self> {
        let mut channel = session.channel()?;
        channel.exec(&format!("scp {flags} -- {}", quoted(folder)))?;
        let mut sink = Self(channel);
        sink.answer().map(|()| sink)
    }

    fn entry(&mut self, path: &Path, depth: usize) -> io::Result<()> {
        if !path.is_dir() {
            let (file, size) = open(path)?;
            return self.file(file, size, path);
        } else if depth > MAX_DEPTH {
            return Err(io::Error::other(format!("folders are nested more than {MAX_DEPTH} deep")));
        }
        self.announce("D0755 0", path)?;
        self.contents(path, depth + 1)?;
        self.0.write_all(b"E\n")?;
        self.answer()
    }

    fn contents(&mut self, folder: &Path, depth: usize) -> io::Result<()> {
        fs::read_dir(folder)?.try_for_each(|entry| self.entry(&entry?.path(), depth))
    }

    fn file(&mut self, content: impl Read, size: u64, path: &Path) -> io::Result<()> {
        self.announce(&format!("C0644 {size}"), path)?;
        if io::copy(&mut BufReader::with_capacity(1 << 20, content.take(size)), &mut self.0)? < size
        {
            return Err(io::Error::other("the file has shrunk meanwhile"));
        }
        self.0.write_all(&[0])?;
        self.answer()
    }

    fn announce(&mut self, head: &str, path: &Path) -> io::Result<()> {
        let name = path.file_name().map(OsStrExt::as_bytes).filter(|it| !it.contains(&b'\n'));
        let name =
            name.ok_or_else(|| io::Error::other(format!("scp cannot take the name of {path:?}")))?;
        self.0.write_all(&[head.as_bytes(), b" ", name, b"\n"].concat())?;
        self.answer()
    }

    fn answer(&mut self) -> io::Result<()> {
        let (mut status, mut message) = ([0], Vec::new());
        match (self.0.read(&mut status)?, status) {
            (0, _) => message.extend(b"the host did not start `scp`"),
            (_, [0]) => return Ok(()),
            _ => drop(
                BufReader::new((&mut self.0).take(MAX_MESSAGE_BYTES))
                    .read_until(b'\n', &mut message)?,
            ),
        }
        Err(io::Error::other(String::from_utf8_lossy(&message).trim_end().to_owned()))
    }

    fn finish(mut self) -> io::Result<()> {
        self.0.send_eof()?;
        self.0.wait_eof()?;
        Ok(self.0.wait_close()?)
    }
}
