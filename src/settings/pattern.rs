//! A table of `[stacks]` whose `path` is a glob, and the stacks that it makes.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};

use super::Stack;
use super::draft::joined;
use super::entry::{Entry, nearest_safe_name};
use super::error::Problem;

#[derive(Clone, Debug)]
pub struct Pattern {
    /// Its `name` is the table's, and its `path` the glob.
    pub template: Stack,
    glob: GlobMatcher,
    exclude: Vec<GlobMatcher>,
    /// As written, since they start at each stack's own folder.
    files: RepositoryPaths<PathBuf>,
}

/// A table's `var_files`, its `paths`, and the files of its `backend_config`.
pub(super) type RepositoryPaths<T> = [Vec<T>; 3];

pub fn is_glob(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?', '[', '{'])
}

pub fn glob(entry: &Entry<'_>, path: &Path) -> Result<GlobMatcher, Problem> {
    let glob = GlobBuilder::new(&path.to_string_lossy()).literal_separator(true).build();
    glob.map(|glob| glob.compile_matcher())
        .map_err(|error| entry.problem(format!("is not a valid glob: {}", error.kind())))
}

impl Pattern {
    pub(super) fn new(
        template: Stack,
        glob: GlobMatcher,
        exclude: Vec<GlobMatcher>,
        files: RepositoryPaths<PathBuf>,
    ) -> Self {
        Self { template, glob, exclude, files }
    }

    /// A wildcard never stands for a hidden folder, nor for one named `modules`.
    pub fn matches(&self, folder: &Path) -> bool {
        let is_shunned = |name: &String| name.starts_with('.') || name == "modules";
        let is_excluded = |above| self.exclude.iter().any(|glob| glob.is_match(above));
        self.glob.is_match(folder)
            && !self.variable_part(folder).iter().any(is_shunned)
            && !folder.ancestors().any(is_excluded)
    }

    /// The table's name, followed by the part of `folder` that differs from match to match.
    pub fn name_for(&self, folder: &Path) -> String {
        let parts = std::iter::once(self.template.name.clone()).chain(self.variable_part(folder));
        nearest_safe_name(&parts.collect::<Vec<_>>().join("-"))
    }

    pub fn stack(&self, name: String, folder: &Path) -> Stack {
        // One that leaves the repository is found in no commit, and is reported as such.
        let in_folder = |files: &[PathBuf]| {
            files.iter().map(|file| joined(folder, file).unwrap_or_else(|| file.clone())).collect()
        };
        let [var_files, paths, backend_files] = &self.files;
        Stack {
            name,
            path: folder.to_owned(),
            var_files: in_folder(var_files),
            backend_files: in_folder(backend_files),
            paths: paths.iter().filter_map(|path| joined(folder, path)).collect(),
            ..self.template.clone()
        }
    }

    /// `folder` without the names that stand before the first wildcard and after the last.
    pub fn variable_part(&self, folder: &Path) -> Vec<String> {
        let is_plain = |part: &&std::ffi::OsStr| !is_glob(Path::new(part));
        let before = self.template.path.iter().take_while(is_plain).count();
        let after = self.template.path.iter().rev().take_while(is_plain).count();
        let until = folder.iter().count().saturating_sub(after);
        folder.iter().take(until).skip(before).map(|part| part.to_string_lossy().into()).collect()
    }
}
