//! The tables `[pool]` and `[providers]`.

use std::num::NonZeroU32;
use std::path::Path;

use super::entry::{Entry, Section, set};
use super::error::Problem;
use crate::provider::pool::{ProviderRules, Rules};

pub const POOL_KEYS: &[&str] = &["memory", "process_memory", "max_age"];
pub const PROVIDER_KEYS: &[&str] =
    &["shared", "reads_per_second", "credential_files", "never_remember"];

pub fn read(top: &Section<'_>, base: &Path) -> Result<Rules, Problem> {
    let mut rules = Rules::default();
    if let Some(pool) = top.read("pool", |table| table.section(POOL_KEYS))? {
        set(&mut rules.limits.memory, pool.read("memory", bytes)?);
        set(&mut rules.limits.process_memory, pool.read("process_memory", bytes)?);
        set(&mut rules.limits.max_age, pool.read("max_age", Entry::duration)?);
    }
    for table in top.read("providers", Entry::entries)?.unwrap_or_default() {
        let source = table.key.parse().ok().filter(|_| table.key.contains('/'));
        let source = source.ok_or_else(|| {
            table.problem(r#"must be named by a source, such as "hashicorp/aws""#)
        })?;
        overlay(rules.of_mut(&source), &table.section(PROVIDER_KEYS)?, base)?;
    }
    Ok(rules)
}

fn overlay(rules: &mut ProviderRules, section: &Section<'_>, base: &Path) -> Result<(), Problem> {
    let file = |entry: &Entry<'_>| {
        let path = Path::new(entry.non_empty_string()?);
        Ok(if path.starts_with("~") { path.to_owned() } else { base.join(path) })
    };
    let name = |entry: &Entry<'_>| entry.non_empty_string().map(str::to_owned);
    set(&mut rules.shared, section.read("shared", Entry::boolean)?);
    set(&mut rules.reads_per_second, section.read("reads_per_second", rate)?);
    set(&mut rules.credential_files, section.read("credential_files", |list| list.each(file))?);
    set(&mut rules.never_remember, section.read("never_remember", |list| list.each(name))?);
    Ok(())
}

fn rate(entry: &Entry<'_>) -> Result<Option<NonZeroU32>, Problem> {
    let rate = u32::try_from(entry.integer()?).ok().filter(|rate| *rate <= 1_000_000);
    rate.map(NonZeroU32::new)
        .ok_or_else(|| entry.problem("must be from 1 to 1000000, or 0 for no limit"))
}

pub fn bytes(entry: &Entry<'_>) -> Result<u64, Problem> {
    const FORM: &str = r#"a whole number of MiB or GiB, such as "512MiB""#;
    let text = entry.value.as_str().ok_or_else(|| entry.expected(FORM))?;
    let read = |(unit, shift)| {
        Some(u64::from(text.strip_suffix(unit)?.trim().parse::<u32>().ok()?) << shift)
    };
    let bytes = [("MiB", 20), ("GiB", 30)].into_iter().find_map(read);
    bytes.ok_or_else(|| entry.problem(format!("must be {FORM}, not {text:?}")))
}
