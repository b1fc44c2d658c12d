//! Guesses from the names of files which environments a root module is applied for.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::inspect::missing_variables;
use crate::lang::{Source, syntax};
use crate::module::Configuration;
use crate::module::layout::is_configuration;
use crate::settings::is_safe_name;
use crate::source::git::Modules;

const MAX_DEPTH: usize = 3;
/// Words in a file's name that say what it is, and not for which environment.
const GENERIC: [&str; 22] = [
    "azurerm",
    "backend",
    "backends",
    "cfg",
    "conf",
    "config",
    "configs",
    "env",
    "environments",
    "envs",
    "gcs",
    "hcl",
    "json",
    "main",
    "s3",
    "state",
    "terraform",
    "tfbackend",
    "tfvars",
    "values",
    "variables",
    "vars",
];
const SHARED: [&str; 7] = ["all", "base", "common", "default", "defaults", "global", "shared"];
const SAMPLES: [&str; 6] = ["example", "examples", "sample", "template", "test_fixture", "tests"];

/// `local.sizes[terraform.workspace]` or `lookup(var.sizes, terraform.workspace)`.
static BY_WORKSPACE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"((?:var|local)(?:\.[\w-]+)+)\s*[\[,]\s*terraform\.workspace\b")
        .expect("it is valid")
});

/// Its paths start at the root module.
#[derive(Clone, Default)]
pub struct Environment {
    /// `None` if the module has only one.
    pub name: Option<String>,
    pub workspace: Option<String>,
    pub var_files: Vec<PathBuf>,
    pub backend_files: Vec<PathBuf>,
    /// Whether the configuration asks for its workspace.
    pub uses_workspace: bool,
}

impl Environment {
    pub fn lacks_workspace(&self) -> bool {
        self.uses_workspace && self.name.is_none()
    }
}

/// A file of variables or of backend arguments.
struct ValuesFile {
    /// From the root module.
    path: PathBuf,
    /// The words of its path that tell its environment. Empty if it is for all.
    words: Vec<String>,
    is_backend: bool,
}

/// At least one. `loose` has the repository's files that are not beside a module's own.
pub fn find(
    top: &Path,
    folder: &Path,
    modules: &Modules,
    loose: &[PathBuf],
    plain: Option<&Configuration>,
) -> Vec<Environment> {
    let is_module = |it: &Path| it.strip_prefix(top).is_ok_and(|it| modules.all.contains(it));
    let module = top.join(folder);
    let files = files_of(&module, &is_module, MAX_DEPTH);
    let own = files.iter().filter(|it| it.iter().count() == 1 && is_configuration(it));
    let text: String = own.filter_map(|it| fs::read_to_string(module.join(it)).ok()).collect();
    let mut shared = Environment {
        uses_workspace: text.contains("terraform.workspace"),
        ..Environment::default()
    };
    let has_backend = plain.is_some_and(|it| it.root.declared.backend.is_some());

    let mut found = Vec::from_iter(files.iter().filter_map(|it| classify(it, it.clone())));
    if found.is_empty() {
        found = from_elsewhere(top, folder, loose, plain);
    }
    found.retain(|it| has_backend || !it.is_backend);
    drop_common_words(&mut found);
    let mut named = BTreeMap::<String, Environment>::new();
    for ValuesFile { path, words, is_backend } in found {
        let name = Some(words.join("-")).filter(|it| is_safe_name(it));
        let environment = name.map_or(&mut shared, |name| named.entry(name).or_default());
        if is_backend { &mut environment.backend_files } else { &mut environment.var_files }
            .push(path);
    }
    let stored = files.iter().filter_map(|it| {
        Some(it.strip_prefix("terraform.tfstate.d").ok()?.iter().next()?.to_str()?.to_owned())
    });
    let mut workspaces = BTreeSet::from_iter(stored);
    if named.is_empty() {
        workspaces.extend(plain.into_iter().flat_map(|it| keys_by_workspace(it, &text)));
    }
    for name in workspaces.into_iter().filter(|it| is_safe_name(it) && it != "default") {
        named.entry(name.clone()).or_default().workspace = Some(name.clone());
    }
    let complete = |(name, own): (String, Environment)| Environment {
        name: Some(name),
        var_files: [shared.var_files.clone(), own.var_files].concat(),
        backend_files: [shared.backend_files.clone(), own.backend_files].concat(),
        uses_workspace: shared.uses_workspace,
        ..own
    };
    if named.is_empty() { vec![shared] } else { named.into_iter().map(complete).collect() }
}

/// For a module that lacks values: files that are named after it, as `vars/prod/MODULE.tfvars`, or
/// else those near it, as `../../config/prod.tfvars`.
fn from_elsewhere(
    top: &Path,
    folder: &Path,
    loose: &[PathBuf],
    plain: Option<&Configuration>,
) -> Vec<ValuesFile> {
    let missing = Vec::from_iter(missing_variables(plain).into_iter().map(|(name, _)| name));
    let sets_one = |file: &Path| {
        let text = fs::read_to_string(top.join(file)).unwrap_or_default();
        text.lines()
            .filter_map(|it| it.split_once('='))
            .any(|it| missing.contains(&it.0.trim_end()))
    };
    let stem_is = |file: &Path, name: Option<&OsStr>| file.file_stem() == name;
    let own =
        Vec::from_iter(loose.iter().filter(|it| stem_is(it, folder.file_name()) && sets_one(it)));
    let from_module = |file: &Path| {
        let common = folder.iter().zip(file).take_while(|(own, other)| own == other).count();
        let up = folder.iter().skip(common).map(|_| OsStr::new(".."));
        PathBuf::from_iter(up.chain(file.iter().skip(common)))
    };
    if !own.is_empty() {
        let is_shared = |file: &&PathBuf| {
            SHARED.iter().any(|name| stem_is(file, Some(name.as_ref())))
                && own.iter().any(|it| it.parent() == file.parent())
        };
        let all = loose.iter().filter(is_shared).chain(own.iter().copied());
        let by_folder = |it: &PathBuf| it.with_file_name("common.tfvars");
        return all.filter_map(|it| classify(&by_folder(it), from_module(it))).collect();
    }
    let near = |above: &Path| {
        let classified = loose.iter().filter_map(|file| {
            let inner = file.strip_prefix(above).ok()?;
            let is_near = inner.parent()?.iter().all(|it| is_generic(&it.to_string_lossy()));
            classify(inner, from_module(file))
                .filter(|it| is_near && (it.is_backend || sets_one(file)))
        });
        Some(Vec::from_iter(classified)).filter(|all| all.iter().any(|it| !it.is_backend))
    };
    folder.ancestors().skip(1).find_map(near).unwrap_or_default()
}

/// `projects/a.tfvars` and `projects/b.tfvars` are for `a` and `b`.
fn drop_common_words(files: &mut [ValuesFile]) {
    let mut named = Vec::from_iter(files.iter_mut().filter(|it| !it.words.is_empty()));
    while !named.is_empty()
        && named.iter().all(|it| it.words.len() > 1 && it.words[0] == named[0].words[0])
    {
        named.iter_mut().for_each(|it| drop(it.words.remove(0)));
    }
}

fn is_generic(word: &str) -> bool {
    word == "auto" || GENERIC.contains(&&*word.to_lowercase())
}

/// Judges the file at `from_module` by the name `file`.
fn classify(file: &Path, from_module: PathBuf) -> Option<ValuesFile> {
    let path = file.to_str()?.to_lowercase();
    let has_ending =
        |endings: &[&str]| endings.iter().any(|it| path.trim_end_matches(".json").ends_with(it));
    let is_automatic = !path.contains('/')
        && (has_ending(&[".auto.tfvars"]) || path.starts_with("terraform.tfvars"));
    let is_backend = has_ending(&[".tfbackend"])
        || (path.contains("backend")
            && has_ending(&[".hcl", ".conf", ".config", ".cfg", ".tfvars"]));
    if is_automatic
        || !(is_backend || has_ending(&[".tfvars"]))
        || path.split(['/', '.', '-']).any(|it| SAMPLES.contains(&it))
    {
        return None;
    }
    let trimmed = |part: &str| {
        let words = Vec::from_iter(part.split_inclusive(['-', '_']));
        let telling = words.into_iter().filter(|it| !is_generic(it.trim_end_matches(['-', '_'])));
        String::from_iter(telling).trim_end_matches(['-', '_']).to_owned()
    };
    let mut parts =
        Vec::from_iter(file.to_str()?.split(['/', '.']).map(trimmed).filter(|it| !it.is_empty()));
    parts.dedup();
    parts.retain(|it| !SHARED.contains(&&**it));
    Some(ValuesFile { path: from_module, words: parts, is_backend })
}

/// The keys of each map that the configuration looks its workspace up in.
fn keys_by_workspace(configuration: &Configuration, text: &str) -> Vec<String> {
    let keys = |found: regex::Captures<'_>| {
        let map =
            configuration.early_value(&syntax::expression(&Source::new("", &found[1])).ok()?)?;
        Some(Vec::from_iter(map.fields()?.keys().map(ToString::to_string)))
    };
    BY_WORKSPACE.captures_iter(text).filter_map(keys).flatten().collect()
}

/// The files under `folder` to this depth, sorted, but for those in the folders to skip.
pub fn files_of(folder: &Path, skips: &dyn Fn(&Path) -> bool, depth: usize) -> Vec<PathBuf> {
    let mut entries = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten());
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut files = Vec::new();
    for entry in entries.iter().filter(|it| !it.file_name().as_encoded_bytes().starts_with(b".")) {
        let name = PathBuf::from(entry.file_name());
        if !entry.file_type().is_ok_and(|it| it.is_dir()) {
            files.push(name);
        } else if depth > 1 && !skips(&entry.path()) {
            files.extend(files_of(&entry.path(), skips, depth - 1).iter().map(|it| name.join(it)));
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_of_a_file_tells_its_environment() {
        for (file, expected) in [
            ("prod.tfvars", "prod"),
            ("env/us-east-1.tfvars.json", "us-east-1"),
            ("environments/prod/terraform.tfvars", "prod"),
            ("vars/prod/eu.tfvars", "prod-eu"),
            ("common.tfvars", "(shared)"),
            ("prod.s3.tfbackend", "prod backend"),
            ("config/backend-prod.conf", "prod backend"),
            ("backends/prod.tfvars", "prod backend"),
            ("backend.hcl", "(shared) backend"),
            ("terraform.tfvars", ""),
            ("a.auto.tfvars", ""),
            ("prod.example.tfvars", ""),
            ("backend.tf", ""),
        ] {
            let describe = |ValuesFile { words, is_backend, .. }| {
                let name = if words.is_empty() { "(shared)".into() } else { words.join("-") };
                name + if is_backend { " backend" } else { "" }
            };
            assert_eq!(
                classify(file.as_ref(), file.into()).map(describe).unwrap_or_default(),
                expected,
                "{file}"
            );
        }
    }
}
