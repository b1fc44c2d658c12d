//! Sources that stand in for others: a local folder or a mirror.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use semver::Version;

use super::address::{Address, RegistryModule, Written, join_subdirs};
use super::error::{ModuleError, invalid};
use super::registry::parse_version;
use crate::http;
use crate::module::addr::DEFAULT_HOST;
use crate::module::layout::is_configuration;

#[derive(Clone, Default)]
pub struct ModuleSources(Vec<Rule>);

#[derive(Clone)]
struct Rule {
    /// Its base ends in `/` if it is a prefix.
    from: Written,
    version: Option<Version>,
    to: Target,
}

#[derive(Clone)]
pub enum Target {
    Folder(PathBuf),
    Source(Written),
}

impl ModuleSources {
    /// A relative folder starts at `base`.
    pub fn add(&mut self, from: &str, to: &str, base: &Path) -> Result<(), ModuleError> {
        let versioned = from.rsplit_once('@').and_then(|(module, version)| {
            RegistryModule::parse(module).map(|_| (module, parse_version(version)))
        });
        let (from, version) = match versioned {
            Some((_, None)) => return Err(invalid("what follows its `@` is not a version")),
            Some(versioned) => versioned,
            None => (from, None),
        };
        let is_prefix = from.ends_with('/');
        let from = match is_prefix {
            true => Written { base: from.to_owned(), subdir: String::new(), query: String::new() },
            false => Written::split(from)?,
        };
        if !from.subdir.is_empty() {
            return Err(invalid("a mapping is for a whole package, so leave out the `//` part"));
        }
        if from.base.starts_with('.') {
            return Err(invalid("only a remote source can be mapped"));
        }
        if !is_prefix && let Err(error @ ModuleError::Invalid(_)) = from.address() {
            return Err(error);
        }
        let to = if Path::new(to).is_absolute() || matches!(to.split('/').next(), Some("." | ".."))
        {
            Target::Folder(base.join(to).components().collect())
        } else if is_prefix {
            if !to.ends_with('/') {
                return Err(invalid("a prefix maps to a folder, or to a prefix that ends in `/`"));
            }
            Target::Source(Written { base: to.to_owned(), ..from.clone() })
        } else {
            let to = Written::split(to)?;
            to.address()?;
            Target::Source(to)
        };
        self.0.push(Rule { from, version, to });
        Ok(())
    }

    /// What stands for `source`: an exact rule before a prefix, and a longer one before a shorter.
    pub fn target(&self, source: &Written) -> Option<Target> {
        let spellings = spellings(source);
        let rules = self.0.iter().filter(|rule| rule.version.is_none());
        let matches = rules.filter_map(|rule| Some((rule, rule.rest(source, &spellings)?)));
        let (rule, rest) =
            matches.max_by_key(|(rule, rest)| (usize::MAX - rest.len(), rule.from.query.len()))?;
        Some(match &rule.to {
            Target::Folder(folder) => Target::Folder(folder.join(join_subdirs("", rest).ok()?)),
            Target::Source(to) => {
                let inherits = rule.from.query.is_empty() && to.query.is_empty();
                let to = Written { base: format!("{}{rest}", to.base), ..to.clone() };
                // A `ref` means something to Git alone.
                let is_git = |it: &Written| {
                    matches!(
                        Written { query: String::new(), ..it.clone() }.address(),
                        Ok(Address::Git(_))
                    )
                };
                match inherits && is_git(&to) == is_git(source) {
                    true => Target::Source(Written { query: source.query.clone(), ..to }),
                    false => Target::Source(to),
                }
            }
        })
    }

    pub fn covers(&self, source: &Written) -> bool {
        let spellings = spellings(source);
        self.0.iter().any(|rule| rule.rest(source, &spellings).is_some())
    }

    /// The versions that rules and version folders give a registry module. Often there are none.
    pub fn versions(&self, source: &Written) -> Result<BTreeMap<Version, Target>, ModuleError> {
        let mut versions = match self.target(source) {
            Some(Target::Folder(folder)) if RegistryModule::parse(&source.base).is_some() => {
                version_folders(&folder)?
            }
            _ => BTreeMap::new(),
        };
        let spellings = spellings(source);
        let rules = self.0.iter().filter(|rule| rule.rest(source, &spellings).is_some());
        versions.extend(rules.filter_map(|rule| Some((rule.version.clone()?, rule.to.clone()))));
        Ok(versions)
    }
}

impl Rule {
    /// What of the source is left after the part that this rule matches.
    fn rest<'a>(&self, source: &Written, spelled: &'a [String]) -> Option<&'a str> {
        if self.from.base.ends_with('/') {
            return spelled.iter().find_map(|text| text.strip_prefix(&self.from.base));
        }
        let mut wanted = self.from.query.split('&').filter(|pair| !pair.is_empty());
        (wanted.all(|pair| source.query.split('&').any(|has| has == pair))
            && spellings(&self.from).iter().any(|text| spelled.contains(text)))
        .then_some("")
    }
}

impl Target {
    /// With the subdirectory that comes before the call's own.
    pub fn address(&self) -> Result<(Address, &str), ModuleError> {
        match self {
            Self::Folder(folder) => Ok((Address::Folder(folder.clone()), "")),
            Self::Source(source) => Ok((source.address()?, &source.subdir)),
        }
    }
}

/// The ways to write the package, none with a login.
fn spellings(source: &Written) -> Vec<String> {
    let mut spellings = vec![source.public_base()];
    match (Written { query: String::new(), ..source.clone() }).address() {
        Ok(Address::Registry(module)) => {
            spellings.push(module.to_string());
            spellings.extend((module.host == DEFAULT_HOST).then_some(module.path));
        }
        Ok(Address::Git(git)) => {
            let url = format!("git::{}", http::shown(&git.url));
            spellings.extend([url.clone(), url.trim_end_matches(".git").to_owned()]);
        }
        _ => {}
    }
    spellings
}

/// A folder that has configuration of its own is a module, whatever its subfolders are called.
fn version_folders(folder: &Path) -> Result<BTreeMap<Version, Target>, ModuleError> {
    let paths: Result<Vec<_>, _> =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let paths = paths.map_err(ModuleError::disk(folder))?;
    if paths.iter().any(|path| is_configuration(path)) {
        return Ok(BTreeMap::new());
    }
    let versions = paths.into_iter().filter(|path| path.is_dir()).filter_map(|path| {
        Some((parse_version(path.file_name()?.to_str()?)?, Target::Folder(path)))
    });
    Ok(versions.collect())
}

impl fmt::Debug for ModuleSources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|rule| rule.from.to_string())).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_closest_rule_wins_however_the_source_is_spelled() {
        let mut sources = ModuleSources::default();
        for (from, to) in [
            ("acme/", "./all"),
            ("acme/vpc/aws", "/vpc"),
            ("acme/db/aws", "git::https://mirror/db.git//db?ref=v1"),
            ("other.example/", "mirror.example/"),
            ("git::https://github.com/", "git::https://mirror/"),
            ("github.com/o/pinned?ref=v1", "../pinned"),
            ("git::https://h/zipped.git", "https://mirror/zipped.zip"),
            ("s3::https://s3.example/b/m.zip", "/from-s3"),
        ] {
            sources.add(from, to, Path::new("/base")).unwrap();
        }
        for (source, expected) in [
            ("acme/dns/aws//sub", "/base/all/dns/aws"),
            ("registry.opentofu.org/acme/vpc/aws", "/vpc/"),
            ("acme/db/aws", "git::https://mirror/db.git?ref=v1"),
            ("other.example/a/b/c", "mirror.example/a/b/c"),
            ("github.com/o/r//x?ref=v2", "git::https://mirror/o/r.git?ref=v2"),
            ("git::https://me:pw@github.com/o/pinned?depth=1&ref=v1", "/base/../pinned/"),
            ("github.com/o/pinned?ref=v2", "git::https://mirror/o/pinned.git?ref=v2"),
            ("git::https://h/zipped.git?ref=v1", "https://mirror/zipped.zip"),
            ("s3::https://s3.example/b/m.zip?version=3", "/from-s3/"),
            ("acme-labs/dns/aws", ""),
        ] {
            let shown = match sources.target(&Written::split(source).unwrap()) {
                Some(Target::Folder(folder)) => folder.display().to_string(),
                Some(Target::Source(source)) => source.to_string(),
                None => String::new(),
            };
            assert_eq!(shown, expected, "{source}");
        }
    }

    #[test]
    fn a_rule_that_could_never_work_is_refused() {
        for (from, to, expected) in [
            ("a/b/c//x", "/m", "whole package"),
            ("a/b/c@latest", "/m", "not a version"),
            ("./m", "/m", "only a remote source"),
            ("a/b", "/m", "no registry address"),
            ("a/b/c", "vendor", "starts with ./"),
            ("a/", "mirror.example", "ends in `/`"),
        ] {
            let error = ModuleSources::default().add(from, to, Path::new("/")).unwrap_err();
            assert!(error.to_string().contains(expected), "{from}: {error}");
        }
    }
}
