//! What `deploy/` ships, in the hands of the programs that it is for.

mod build;
pub mod chart;
mod compose;
mod launch;
mod monitoring;
mod systemd;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value as Json;

/// A file of the project.
pub fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

pub fn read(name: &str) -> String {
    fs::read_to_string(shipped(name)).unwrap()
}

/// Empty if there is none.
fn list(json: &Json) -> &[Json] {
    json.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
fn text(json: &Json) -> &str {
    json.as_str().unwrap()
}

/// The text of a file of the project, with each part, which must be there, replaced.
#[track_caller]
fn edited(name: &str, replacements: &[(&str, &str)]) -> String {
    replacements.iter().fold(read(name), |text, (old, new)| {
        assert!(text.contains(old), "{old:?} is not in {name}");
        text.replace(old, new)
    })
}

/// The files at or under `path`.
pub fn files_under(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.to_owned()];
    }
    fs::read_dir(path).unwrap().flat_map(|entry| files_under(&entry.unwrap().path())).collect()
}

/// Copies a file or a folder of the project.
pub fn copy(name: &str, to: &Path) {
    for file in files_under(&shipped(name)) {
        let mut target = to.to_owned();
        target.extend(file.strip_prefix(shipped(name)).unwrap());
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::copy(&file, target).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    }
}
