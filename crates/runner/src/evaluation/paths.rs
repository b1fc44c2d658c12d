//! Finds the paths in the values that providers get and give.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use aplomb_lang::lang::Diagnostic;
use aplomb_lang::lang::functions::{Relocation, TrackedFiles, Usage};
use aplomb_lang::value::Value;
use parking_lot::Mutex;

const MAX_PATH_BYTES: usize = 4096;
/// What may stand round a path in a command, in JSON, or in an argument such as `fileb://../key`.
const SEPARATORS: &[char] =
    &[' ', '\t', '\n', '"', '\'', '=', '@', ':', ',', ';', '(', ')', '<', '>', '|', '&'];

/// For one plan or apply.
pub struct Paths {
    /// The root module's.
    folder: PathBuf,
    tracked: Arc<dyn TrackedFiles>,
    relocation: Option<Relocation>,
    provided: Mutex<HashSet<String>>,
}

impl Paths {
    pub fn new(
        folder: PathBuf,
        tracked: Arc<dyn TrackedFiles>,
        relocation: Option<Relocation>,
    ) -> Self {
        Self { folder, tracked, relocation, provided: Mutex::default() }
    }

    /// `config` as its provider must get it, once all that it names is checked out.
    pub fn given(&self, config: &Value) -> Result<Value, Diagnostic> {
        let config = self.inward(config);
        let mut texts = Vec::new();
        add_possible_paths(&config, &self.folder.to_string_lossy(), &mut texts);
        let mut provided = self.provided.lock();
        texts.retain(|text| provided.insert((*text).to_owned()));
        if !texts.is_empty() {
            let paths = texts.iter().map(|text| self.folder.join(text)).collect();
            self.tracked.provide(paths, Usage::Argument).map_err(|error| {
                provided.clear();
                Diagnostic::error(error)
            })?;
        }
        drop(provided);
        Ok(config)
    }

    /// Only a text that starts with the path moves, so that a file's content keeps its hash.
    pub fn inward(&self, value: &Value) -> Value {
        let Some(relocation) = &self.relocation else { return value.clone() };
        let moved = |text: &str| Some(relocation.to_actual(Path::new(text))?.to_str()?.to_owned());
        map_texts(value, &moved)
    }

    /// For a command, in which a path may be anywhere.
    pub fn inward_everywhere(&self, value: &Value) -> Value {
        self.relocation.as_ref().map_or(value.clone(), |it| replace(value, &it.shown, &it.actual))
    }

    pub fn outward(&self, value: Value) -> Value {
        self.relocation.as_ref().map_or(value.clone(), |it| replace(&value, &it.actual, &it.shown))
    }
}

fn add_possible_paths<'a>(value: &'a Value, folder: &str, found: &mut Vec<&'a str>) {
    value.children().for_each(|child| add_possible_paths(child, folder, found));
    let Some(text) = value.as_str() else { return };
    found.extend(
        Some(text).filter(|it| (1..=MAX_PATH_BYTES).contains(&it.len()) && !it.contains('\n')),
    );
    if text.contains("../") {
        let words = text.split(SEPARATORS).map(|word| word.strip_prefix("//").unwrap_or(word));
        let words = words.filter(|word| {
            word.contains("../") && (word.starts_with('.') || word.starts_with(folder))
        });
        // Of a pattern, the folder before its first wildcard.
        found.extend(words.filter_map(|word| match word.split_once(['*', '?', '[', '{']) {
            Some((fixed, _)) => Some(fixed.rsplit_once('/')?.0),
            None => Some(word),
        }));
    }
}

fn replace(value: &Value, from: &Path, to: &Path) -> Value {
    let (from, to) = (from.to_string_lossy(), to.to_string_lossy());
    map_texts(value, &|text| text.contains(&*from).then(|| text.replace(&*from, &to)))
}

fn map_texts(value: &Value, change: &impl Fn(&str) -> Option<String>) -> Value {
    match value.as_str().and_then(change) {
        Some(text) => Value::from(text).with_marks(value.marks()),
        None => value.map_children(|_, child| map_texts(child, change)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_found_as_a_whole_text_or_as_a_word_that_leaves_the_module() {
        for (text, words) in [
            ("../src", "../src"),
            ("fileb://../keys/a.pem", "../keys/a.pem"),
            ("sh ./../build.sh --in=/app/../lib out/../x", "./../build.sh /app/../lib"),
            ("cat '../policies/*.json'", "../policies"),
            ("https://example.com/a/../b", ""),
        ] {
            let (value, mut found) = (Value::tuple([text.into()]), Vec::new());
            add_possible_paths(&value, "/app", &mut found);
            assert_eq!((found[0], found[1..].join(" ").as_str()), (text, words));
        }
    }
}
