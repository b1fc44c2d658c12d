//! What can be told of a repository's modules without loading them.

use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;

/// Each ending of a configuration file, with the one that hides it.
pub(super) const ENDINGS: [(&str, &str); 2] = [(".tf", ".tofu"), (".tf.json", ".tofu.json")];

pub fn is_configuration(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    !name.starts_with('.')
        && ENDINGS.iter().any(|(plain, other)| name.ends_with(plain) || name.ends_with(other))
}

/// Every relative path that the text gives as a `source`. It is searched and not parsed, so that a
/// typo in a caller cannot make a shared module look like a root module.
pub fn local_sources(text: &[u8]) -> Vec<String> {
    static SOURCE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?-u)\bsource"?\s*[=:]\s*"(\.\.?/[^"\n]*)""#).expect("the pattern is valid")
    });
    SOURCE.captures_iter(text).map(|found| String::from_utf8_lossy(&found[1]).into()).collect()
}

/// Without `.`, and with `..` only at the start.
pub fn cleaned(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for component in path.components() {
        match (component, result.components().next_back()) {
            (Component::CurDir, _) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => drop(result.pop()),
            _ => result.push(component),
        }
    }
    result
}
