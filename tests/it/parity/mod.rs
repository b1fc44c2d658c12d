//! Compares the binary with OpenTofu, whose answers are recorded. See docs/testing.md.

mod answers;
mod calls;
mod engine;
mod expression;
mod facts;
mod order;
mod random;
mod recorder;
mod scenario;
mod suite;

use std::fs;
use std::path::{Path, PathBuf};

use expression::Expression;
use scenario::Scenario;
use suite::{Group, Options};

fn cases_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/parity")
}

/// One group for each `folder/*.extension`. `read` gets the file's name and its text.
fn written<C>(folder: &str, extension: &str, read: fn(&str, &str) -> Vec<C>) -> Vec<Group<C>> {
    let entries = fs::read_dir(cases_folder().join(folder)).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    assert!(!paths.is_empty(), "there are no {folder}");
    let group = |path: PathBuf| {
        let name = format!("{folder}/{}", path.file_stem().unwrap().display());
        let cases = read(&name, &fs::read_to_string(&path).unwrap());
        Group { answers: path.with_extension("answers"), cases }
    };
    paths.into_iter().map(group).collect()
}

#[test]
fn written_expressions_agree() {
    suite::check(&written("expressions", "txt", Expression::read), &Options::from_environment());
}

#[test]
fn written_scenarios_agree() {
    let read = |name: &str, text: &str| vec![Scenario::read(name, text)];
    suite::check(&written("scenarios", "case", read), &Options::from_environment());
}
