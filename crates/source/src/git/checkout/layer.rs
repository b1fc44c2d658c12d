//! How a working folder differs from its commit.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use git2::Oid;

use super::{ContentId, records};
use crate::git::tree::Tree;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layer(pub(super) BTreeMap<PathBuf, KeptFile>);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct KeptFile {
    /// The blob that Git had at its path. A commit with another there drops this file.
    pub over: Option<Oid>,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Content {
    /// A symlink has no mode, and its content is its target.
    File {
        mode: Option<u32>,
        id: ContentId,
        /// In nanoseconds since 1970. With a later time, `make` would take an old build for fresh.
        modified: u64,
    },
    EmptyFolder,
    Deleted,
}

impl Layer {
    pub fn decode(bytes: &[u8]) -> Self {
        let all = records::decode(bytes).filter(|(path, _)| path.file_name().is_some());
        Self(all.filter_map(|(path, text)| Some((path, KeptFile::parse(text)?))).collect())
    }

    /// Stored data has this form.
    pub fn encode(&self) -> Vec<u8> {
        records::encode(self.0.iter().map(|(path, file)| (path, file.to_string())))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contents(&self) -> BTreeSet<ContentId> {
        let id = |file: &KeptFile| match &file.content {
            Content::File { id, .. } => Some(id.clone()),
            _ => None,
        };
        self.0.values().filter_map(id).collect()
    }

    pub fn has_files_in(&self, folder: &Path) -> bool {
        self.0.keys().any(|path| path.starts_with(folder))
    }

    /// Those of its files that `base` lacks, or has otherwise.
    pub fn beyond(mut self, base: &Self) -> Self {
        self.0.retain(|path, file| base.0.get(path) != Some(file));
        self
    }

    /// With the files of `base` in place of those that are still as in `undone`.
    pub fn undoing(self, undone: &Self, base: &Self) -> Self {
        let is_undone = |path: &&PathBuf| {
            undone.0.contains_key(*path) && undone.0.get(*path) == self.0.get(*path)
        };
        let earlier = base.0.iter().filter(|(path, _)| is_undone(path));
        let earlier = Vec::from_iter(earlier.map(|(path, file)| (path.clone(), file.clone())));
        Self(self.beyond(undone).0.into_iter().chain(earlier).collect())
    }

    /// Without the files that only their owner may read, since that is how credentials are written.
    pub fn without_private_files(mut self) -> Self {
        self.0.retain(|_, it| !matches!(it.content, Content::File { mode: Some(mode), .. } if mode & 0o044 == 0));
        self
    }

    /// The files whose place `tree` has not changed.
    pub(super) fn valid_in<'a>(
        &'a self,
        tree: &'a Tree,
    ) -> impl Iterator<Item = (&'a PathBuf, &'a KeptFile)> {
        let blob = |path: &Path| tree.files.get(path).map(|file| file.blob);
        let is_free = move |above: &Path| {
            blob(above).is_none_or(|blob| self.0.get(above).is_some_and(|it| it.over == Some(blob)))
        };
        self.0.iter().filter(move |(path, file)| {
            blob(path) == file.over
                && !tree.is_folder(path)
                && path.ancestors().skip(1).all(is_free)
        })
    }
}

impl KeptFile {
    pub fn parse(text: &str) -> Option<Self> {
        let (over, rest) = text.split_once(" kept ")?;
        let content = match rest.split_once(' ') {
            None if rest == "folder" => Content::EmptyFolder,
            None if rest == "deleted" => Content::Deleted,
            None => return None,
            Some(("link", id)) => {
                Content::File { mode: None, id: ContentId::parse(id)?, modified: 0 }
            }
            Some((mode, rest)) => {
                let (mode, (id, time)) =
                    (u32::from_str_radix(mode, 8).ok()?, rest.split_once(' ')?);
                Content::File {
                    mode: Some(mode),
                    id: ContentId::parse(id)?,
                    modified: time.parse().ok()?,
                }
            }
        };
        Some(Self { over: over.parse().ok(), content })
    }
}

impl fmt::Display for KeptFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} kept ", self.over.map_or("-".into(), |blob| blob.to_string()))?;
        match &self.content {
            Content::File { mode: Some(mode), id, modified } => {
                write!(f, "{mode:o} {} {modified}", id.as_str())
            }
            Content::File { mode: None, id, .. } => write!(f, "link {}", id.as_str()),
            Content::EmptyFolder => f.write_str("folder"),
            Content::Deleted => f.write_str("deleted"),
        }
    }
}
