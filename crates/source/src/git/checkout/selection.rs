//! The part of a repository that is checked out. It lasts, so that plans do not write it anew.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use strum::{EnumString, IntoStaticStr};

use super::records;
use crate::disk::replace_file;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Extent {
    /// A file, or a folder without what it holds.
    Entry,
    Whole,
    /// Whole, because the stack's settings name it.
    Declared,
}

pub struct Selection {
    paths: BTreeMap<PathBuf, Extent>,
    is_saved: bool,
}

impl Selection {
    /// It starts afresh if the stack's path or its `declared` paths have changed.
    pub fn load(file: &Path, stack_path: PathBuf, declared: &[PathBuf]) -> io::Result<Self> {
        let declared = declared.iter().cloned().chain([stack_path]);
        let fresh = BTreeMap::from_iter(declared.map(|path| (path, Extent::Declared)));
        let bytes = records::read(file)?;
        let read = |(path, extent)| Some((path, Extent::from_str(extent).ok()?));
        let stored = BTreeMap::from_iter(records::decode(&bytes).filter_map(read));
        let is_saved = stored.iter().filter(|(_, it)| **it == Extent::Declared).eq(&fresh);
        Ok(Self { paths: if is_saved { stored } else { fresh }, is_saved })
    }

    pub fn save(&mut self, file: &Path) -> io::Result<()> {
        if !self.is_saved {
            let all = self.paths.iter().map(|(path, extent)| (path, <&str>::from(extent)));
            replace_file(file, &records::encode(all))?;
            self.is_saved = true;
        }
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Path, Extent)> {
        self.paths.iter().map(|(path, extent)| (path.as_path(), *extent))
    }

    pub fn covers(&self, path: &Path, extent: Extent) -> bool {
        let is_whole = |above| self.paths.get(above).is_some_and(|it| *it >= Extent::Whole);
        self.paths.get(path).is_some_and(|it| *it >= extent) || path.ancestors().any(is_whole)
    }

    pub fn add(&mut self, path: PathBuf, extent: Extent) {
        if !self.covers(&path, extent) {
            self.paths.insert(path, extent);
            self.is_saved = false;
        }
    }
}
