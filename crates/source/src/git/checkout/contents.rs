//! The contents of a stack's kept files, each under its hash.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::disk::unless_missing;
use crate::lang::functions::hex;

/// `SHA256-SIZE`. Stored data has this form.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ContentId(String);

pub struct ContentStore {
    folder: PathBuf,
}

impl ContentId {
    /// Also writes all that it reads to `copy`.
    pub(super) fn of(content: impl Read, mut copy: impl Write) -> io::Result<Self> {
        let (mut content, mut hash, mut size) =
            (BufReader::with_capacity(64 << 10, content), Sha256::new(), 0);
        while let part @ [_, ..] = content.fill_buf()? {
            hash.update(part);
            copy.write_all(part)?;
            let length = part.len();
            content.consume(length);
            size += length;
        }
        Ok(Self(format!("{}-{size}", hex(&hash.finalize()))))
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        text.bytes().all(|it| it.is_ascii_hexdigit() || it == b'-').then(|| Self(text.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn size(&self) -> u64 {
        self.0.split_once('-').and_then(|(_, size)| size.parse().ok()).unwrap_or(0)
    }
}

impl ContentStore {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// A power cut may have left a file short.
    pub fn has(&self, id: &ContentId) -> bool {
        fs::metadata(self.path(id)).is_ok_and(|it| it.len() == id.size())
    }

    pub fn open(&self, id: &ContentId) -> io::Result<File> {
        File::open(self.path(id))
    }

    pub fn read(&self, id: &ContentId) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.copy(id, &mut bytes).map(|()| bytes)
    }

    /// A damaged content is removed, so that it is fetched again.
    pub(super) fn copy(&self, id: &ContentId, to: impl Write) -> io::Result<()> {
        if ContentId::of(self.open(id)?, to)? == *id {
            return Ok(());
        }
        fs::remove_file(self.path(id))?;
        Err(io::Error::new(ErrorKind::InvalidData, "the saved copy of a file was damaged"))
    }

    pub fn add(&self, content: impl Read) -> io::Result<ContentId> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let mut draft = NamedTempFile::new_in(&self.folder)?;
        let id = ContentId::of(content, &mut draft)?;
        if !self.has(&id) {
            draft.persist(self.path(&id))?;
        }
        Ok(id)
    }

    pub fn retain(&self, used: &BTreeSet<ContentId>) -> io::Result<()> {
        unless_missing(fs::read_dir(&self.folder).and_then(|mut entries| {
            entries.try_for_each(|entry| {
                let entry = entry?;
                let id = ContentId(entry.file_name().to_string_lossy().into_owned());
                if used.contains(&id) { Ok(()) } else { fs::remove_file(entry.path()) }
            })
        }))
    }

    pub(super) fn path(&self, id: &ContentId) -> PathBuf {
        self.folder.join(&id.0)
    }
}
