//! `include`: more files with tables of `[stacks]`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::entry::Entry;
use super::error::Problem;
use super::pattern;

#[derive(Clone, Debug, PartialEq)]
pub struct Included {
    pub path: PathBuf,
    pub text: String,
}

/// Absolute paths, any part of which may have wildcards.
#[derive(Clone, Debug, Default)]
pub struct Includes(Vec<PathBuf>);

impl Includes {
    pub fn read(list: &Entry<'_>, base: &Path) -> Result<Self, Problem> {
        let path = |entry: &Entry<'_>| match Path::new(entry.non_empty_string()?) {
            path if path.iter().any(|it| it == "**") => {
                Err(entry.problem("cannot use `**`: give a `*` for each folder"))
            }
            path => pattern::glob(entry, path).map(|_| base.join(path)),
        };
        list.each(path).map(Self)
    }

    /// Sorted. A file that is named outright must exist.
    pub fn files(&self) -> Result<Vec<Included>, (PathBuf, io::Error)> {
        let mut paths = Vec::new();
        for pattern in &self.0 {
            paths.extend(expand(pattern, &mut Vec::new())?);
        }
        paths.sort();
        paths.dedup();
        let read = |path: PathBuf| match fs::read_to_string(&path) {
            Ok(text) => Ok(Included { path, text }),
            Err(cause) => Err((path, cause)),
        };
        paths.into_iter().map(read).collect()
    }

    /// Those in which a file may appear or change.
    pub fn folders(&self) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        for pattern in &self.0 {
            let files = expand(pattern, &mut folders).unwrap_or_default();
            folders.extend(
                files.iter().filter_map(|it| Some(it.canonicalize().ok()?.parent()?.to_owned())),
            );
            folders.extend(files.iter().filter_map(|it| Some(it.parent()?.to_owned())));
        }
        folders
    }
}

/// A wildcard never stands for a hidden name, such as an editor's draft or a volume's `..data`.
fn expand(pattern: &Path, listed: &mut Vec<PathBuf>) -> Result<Vec<PathBuf>, (PathBuf, io::Error)> {
    let (mut paths, mut has_wildcard) = (vec![PathBuf::new()], false);
    for part in pattern {
        let glob = globset::Glob::new(&part.to_string_lossy())
            .ok()
            .filter(|_| pattern::is_glob(part.as_ref()));
        let Some(glob) = glob.map(|it| it.compile_matcher()) else {
            paths.iter_mut().for_each(|path| path.push(part));
            paths.retain(|path| !has_wildcard || path.exists());
            continue;
        };
        for folder in
            std::mem::take(&mut paths).into_iter().filter(|it| !has_wildcard || it.is_dir())
        {
            let names = fs::read_dir(&folder)
                .and_then(|all| all.map(|it| Ok(it?.file_name())).collect::<io::Result<Vec<_>>>());
            let names = names.map_err(|cause| (folder.clone(), cause))?.into_iter();
            paths.extend(
                names
                    .filter(|it| glob.is_match(it) && !it.as_encoded_bytes().starts_with(b"."))
                    .map(|it| folder.join(it)),
            );
            listed.push(folder);
        }
        has_wildcard = true;
    }
    Ok(paths)
}
