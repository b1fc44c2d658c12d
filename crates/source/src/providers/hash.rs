//! The hashes of a lock file: `zh:` of a zip file, and `h1:` of the files in a package.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use crate::lang::functions::hex;

/// Whether a package with the hashes `actual` has one of those `wanted`, if any are.
pub fn fits(actual: &[String], wanted: &[String]) -> bool {
    wanted.is_empty() || actual.iter().any(|hash| wanted.contains(hash))
}

/// `h1:` for a folder, and `zh:` for a file.
pub fn of(path: &Path) -> io::Result<String> {
    if !path.is_dir() {
        return Ok(format!("zh:{}", sha256(File::open(path)?)?));
    }
    let sums = files(path)?.into_iter().map(|(name, file)| Ok((name, sha256(File::open(file)?)?)));
    Ok(h1(sums.collect::<io::Result<_>>()?))
}

/// OpenTofu counts a zip file's entries for folders, so one that has any has a second `h1:`.
pub fn of_zip_with_folders(path: &Path) -> io::Result<Option<String>> {
    let mut archive = zip::ZipArchive::new(BufReader::new(File::open(path)?))?;
    if !(0..archive.len()).any(|index| archive.by_index(index).is_ok_and(|entry| entry.is_dir())) {
        return Ok(None);
    }
    let sums = (0..archive.len()).map(|index| {
        let entry = archive.by_index(index)?;
        let name = entry.name()?.into_owned();
        Ok((name, sha256(entry)?))
    });
    Ok(Some(h1(sums.collect::<io::Result<_>>()?)))
}

/// Changes whenever the hash of `path` may have, and reads no file.
pub fn stamp(path: &Path) -> io::Result<String> {
    let files = if path.is_dir() { files(path)? } else { [(String::new(), path.into())].into() };
    let mut text = String::new();
    for (name, file) in files {
        let about = fs::metadata(file)?;
        let times = [about.mtime(), about.mtime_nsec(), about.ctime(), about.ctime_nsec()];
        text += &format!("{:?}", (name, about.dev(), about.ino(), about.size(), times));
    }
    sha256(text.as_bytes())
}

/// By their names relative to `root`.
pub fn files(root: &Path) -> io::Result<BTreeMap<String, PathBuf>> {
    let (mut files, mut folders) = (BTreeMap::new(), vec![(String::new(), root.to_owned())]);
    while let Some((prefix, folder)) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
            if entry.file_type()?.is_dir() {
                folders.push((name + "/", entry.path()));
            } else if entry.path().is_file() {
                files.insert(name, entry.path());
            } else {
                return Err(io::Error::other(format!("{name} is neither a file nor a folder")));
            }
        }
    }
    Ok(files)
}

fn h1(sums: BTreeMap<String, String>) -> String {
    let lines: String = sums.iter().map(|(name, sum)| format!("{sum}  {name}\n")).collect();
    format!("h1:{}", BASE64_STANDARD.encode(Sha256::digest(lines)))
}

fn sha256(mut content: impl Read) -> io::Result<String> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
    loop {
        match content.read(&mut buffer)? {
            0 => return Ok(hex(&hasher.finalize())),
            count => hasher.update(&buffer[..count]),
        }
    }
}
