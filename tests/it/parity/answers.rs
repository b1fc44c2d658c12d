//! The files that hold OpenTofu's answers.
//!
//! `=== KEY` starts an answer and `|` continues its key. Each other line is a subject, a tab and
//! a JSON value.

use std::collections::HashMap;
use std::fmt::Write;
use std::fs;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::facts::Facts;
use crate::daemon::support::hex;

pub fn read(path: &Path) -> HashMap<String, Facts> {
    let mut answers: Vec<(String, Facts)> = Vec::new();
    let text = if path.exists() { fs::read_to_string(path).unwrap() } else { String::new() };
    for line in text.split_terminator('\n') {
        match (line.strip_prefix("=== "), line.strip_prefix('|'), answers.last_mut()) {
            (Some(key), _, _) => answers.push((key.to_owned(), Facts::new())),
            (_, Some(more), Some((key, _))) => write!(key, "\n{more}").unwrap(),
            (_, _, Some((_, facts))) if let Some((subject, value)) = line.rsplit_once('\t') => {
                facts.insert(subject.to_owned(), serde_json::from_str(value).unwrap());
            }
            _ => panic!("{} is damaged at `{line}`; delete it and record again", path.display()),
        }
    }
    answers.into_iter().collect()
}

/// Writes the answers to `keys`, in that order, and forgets all others.
pub fn write(path: &Path, keys: impl Iterator<Item = String>, answers: &HashMap<String, Facts>) {
    let mut text = String::new();
    for key in keys {
        let Some(facts) = answers.get(&key) else { continue };
        writeln!(text, "=== {}", key.replace('\n', "\n|")).unwrap();
        for (subject, value) in facts {
            writeln!(text, "{subject}\t{value}").unwrap();
        }
    }
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// The key of a case that is too long to be its own.
pub fn digest(text: &str) -> String {
    hex(&Sha256::digest(text)[..8])
}
