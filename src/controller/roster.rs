//! Which stacks there are, given the settings and each repository's newest commit.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::lang::functions::hex;
use crate::settings::{Pattern, Settings, Stack};
use crate::source::git::{GitError, Lack, Mirror, Modules, Survey};
use crate::store::Member;

/// Leaves room in a name for the part that makes it unique.
const MAX_STEM_LENGTH: usize = 90;

/// What one commit of a repository has.
pub struct Layout {
    pub commit: String,
    /// The paths of the settings that it lacks.
    lacks: BTreeMap<PathBuf, Lack>,
    /// `None` if no glob asks.
    modules: Option<Modules>,
}

impl Layout {
    /// Blocks.
    pub fn read(
        settings: &Settings,
        repository: &str,
        mirror: &Mirror,
        commit: String,
        survey: &mut Survey,
    ) -> Result<Self, GitError> {
        let is_here = |stack: &&Stack| stack.repository == repository;
        let paths = settings.stacks.values().filter(is_here).map(|stack| stack.path.as_path());
        let has_glob = settings.patterns.values().any(|pattern| is_here(&&pattern.template));
        Ok(Self {
            lacks: mirror.lacks(&commit, paths)?,
            modules: has_glob.then(|| survey.modules(mirror, &commit)).transpose()?,
            commit,
        })
    }
}

/// A repository without a layout keeps the stacks that `known` has for it.
pub fn roster(
    settings: &Settings,
    layouts: &BTreeMap<String, Layout>,
    known: &[Member],
) -> Vec<(Member, Stack)> {
    let mut roster = Vec::new();
    for stack in settings.stacks.values() {
        let member = member(stack, None);
        let (gone, emptied) = match layouts.get(&stack.repository) {
            Some(layout) => {
                let lack = layout.lacks.get(&stack.path);
                (lack == Some(&Lack::Folder), lack == Some(&Lack::Module))
            }
            None => {
                let earlier =
                    known.iter().find(|it| it.name == member.name && it.path == member.path);
                earlier.map_or((false, false), |it| (it.gone, it.emptied))
            }
        };
        roster.push((Member { gone, emptied, ..member }, stack.clone()));
    }

    let mut found: Vec<_> = settings
        .patterns
        .values()
        .flat_map(|pattern| matches(pattern, layouts.get(&pattern.template.repository), known))
        .collect();
    // A stack keeps its name, and so its state, whatever folder comes later.
    found.sort_by_key(|(.., name)| name.is_none());
    let mut taken: BTreeSet<_> = settings.stacks.keys().map(|name| name.to_lowercase()).collect();
    let place = |stack: &Stack, path: &Path| {
        (stack.repository.clone(), path.to_owned(), stack.workspace.clone())
    };
    let mut places: BTreeSet<_> = settings.stacks.values().map(|it| place(it, &it.path)).collect();
    for (pattern, folder, name) in found {
        if !places.insert(place(&pattern.template, &folder)) {
            continue;
        }
        let mut name = name.map_or_else(|| pattern.name_for(&folder), str::to_owned);
        while !taken.insert(name.to_lowercase()) {
            let hash = Sha256::digest(format!("{name}/{}", folder.display()));
            name.truncate(MAX_STEM_LENGTH);
            name += &format!("-{}", hex(&hash[..3]));
        }
        let stack = pattern.stack(name, &folder);
        roster.push((member(&stack, Some(pattern)), stack));
    }
    roster
}

/// Each folder, with the name that its stack has so far.
fn matches<'a>(
    pattern: &'a Pattern,
    layout: Option<&Layout>,
    known: &'a [Member],
) -> Vec<(&'a Pattern, PathBuf, Option<&'a str>)> {
    let Stack { name, repository, .. } = &pattern.template;
    let own =
        known.iter().filter(|it| it.pattern.as_ref() == Some(name) && it.repository == *repository);
    let names: BTreeMap<_, _> = own.map(|it| (Path::new(&it.path), it.name.as_str())).collect();
    let folders: Vec<&Path> = match layout.and_then(|layout| layout.modules.as_ref()) {
        Some(Modules { all, called }) => {
            let is_root = |folder: &&Path| names.contains_key(folder) || !called.contains(*folder);
            all.iter().map(PathBuf::as_path).filter(is_root).collect()
        }
        None => names.keys().copied().collect(),
    };
    let matching = folders.into_iter().filter(|folder| pattern.matches(folder));
    matching.map(|folder| (pattern, folder.to_owned(), names.get(folder).copied())).collect()
}

fn member(stack: &Stack, pattern: Option<&Pattern>) -> Member {
    Member {
        name: stack.name.clone(),
        repository: stack.repository.clone(),
        path: stack.path.to_string_lossy().into(),
        pattern: pattern.map(|pattern| pattern.template.name.clone()),
        inherits: stack.inherits.clone(),
        ..Member::default()
    }
}
