//! `[[remote_states]]`: which stack holds the state that a backend used to.

use std::collections::BTreeMap;

use toml::de::DeValue;

use super::entry::Entry;
use super::error::Problem;
use crate::provider::Location;

pub const KEYS: &[&str] = &["backend", "config", "workspace", "stack"];

#[derive(Clone)]
pub struct RemoteState {
    /// With only the settings that must match.
    location: Location,
    pub stack: String,
}

impl RemoteState {
    pub(super) fn read_all(list: &Entry<'_>) -> Result<Vec<Self>, Problem> {
        list.each(Self::read)
    }

    fn read(table: &Entry<'_>) -> Result<Self, Problem> {
        let section = table.section(KEYS)?;
        let required =
            |key| section.get(key).ok_or_else(|| table.problem(format!("needs a `{key}`")));
        let mut config = BTreeMap::new();
        for entry in required("config")?.entries()? {
            flatten(entry.key, &entry, &mut config)?;
        }
        let backend = required("backend")?.non_empty_string()?.to_owned();
        let workspace = section.read("workspace", Entry::non_empty_string)?.unwrap_or("default");
        Ok(Self {
            location: Location { backend, workspace: workspace.to_owned(), config },
            stack: required("stack")?.non_empty_string()?.to_owned(),
        })
    }

    pub fn matches(&self, wanted: &Location) -> bool {
        let Location { backend, workspace, config } = &self.location;
        (backend, workspace) == (&wanted.backend, &wanted.workspace)
            && config.iter().all(|(name, value)| wanted.config.get(name) == Some(value))
    }
}

/// Leaves out `config`, which could hold a password.
impl std::fmt::Debug for RemoteState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RemoteState").field("stack", &self.stack).finish_non_exhaustive()
    }
}

fn flatten(
    name: &str,
    entry: &Entry<'_>,
    config: &mut BTreeMap<String, String>,
) -> Result<(), Problem> {
    let text = match entry.value {
        DeValue::Table(_) => {
            let flatten =
                |inner: &Entry<'_>| flatten(&format!("{name}.{}", inner.key), inner, config);
            return entry.entries()?.iter().try_for_each(flatten);
        }
        DeValue::Boolean(truth) => truth.to_string(),
        DeValue::Integer(_) => entry.integer()?.to_string(),
        _ => entry.string()?.to_owned(),
    };
    config.insert(name.to_owned(), text);
    Ok(())
}
