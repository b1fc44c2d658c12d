//! Reads `[defaults]` and the tables of `[stacks]`.

use std::collections::{BTreeMap, BTreeSet};

use super::draft::Draft;
use super::entry::Entry;
use super::error::Problem;
use super::secret::TextReader;
use super::{Pattern, Repository, Stack};

/// Both by the name of the table.
#[derive(Default)]
pub struct Tables {
    pub stacks: BTreeMap<String, Stack>,
    pub patterns: BTreeMap<String, Pattern>,
}

impl Tables {
    pub fn read<'a>(
        defaults: Option<&Entry<'a>>,
        tables: &[Entry<'a>],
        repositories: &BTreeMap<String, Repository>,
        texts: &mut TextReader<'_>,
    ) -> Result<Self, Problem> {
        let defaults = match defaults {
            Some(table) => Draft::built_in().overlay(table, repositories, texts)?,
            None => Draft::built_in(),
        };
        let (mut read, mut globs, mut named) = (Self::default(), Vec::new(), Vec::new());
        let mut producers = BTreeMap::new();
        for table in tables {
            let draft = defaults.clone().overlay(table, repositories, texts)?;
            producers.insert(table.key, draft.producers());
            if draft.has_glob() {
                globs.push((table.key, draft.clone().finish_pattern(table)?, draft));
            } else {
                named.push((table, draft));
            }
        }
        globs.sort_by_key(|(name, ..)| *name);
        for (table, mut draft) in named {
            if let Some((name, _, glob)) = globs.iter().find(|(_, it, _)| draft.is_match_of(it)) {
                let mut inherited = glob.clone().for_one_match(name, &defaults);
                if depends_on(&producers, name, table.key) {
                    inherited = inherited.without_producers();
                }
                draft = inherited.overlay(table, repositories, texts)?;
            }
            read.stacks.insert(table.key.to_owned(), draft.finish(table)?);
        }
        read.patterns.extend(globs.into_iter().map(|(name, it, _)| (name.to_owned(), it)));
        Ok(read)
    }
}

/// Directly or not.
fn depends_on(producers: &BTreeMap<&str, Vec<String>>, consumer: &str, producer: &str) -> bool {
    let (mut seen, mut next) = (BTreeSet::new(), vec![consumer]);
    while let Some(name) = next.pop() {
        if seen.insert(name) {
            next.extend(producers.get(name).into_iter().flatten().map(String::as_str));
        }
    }
    seen.contains(producer)
}
