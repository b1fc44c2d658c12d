//! A stack's `backend_config`, which does what `tofu init -backend-config` does.

use std::collections::BTreeMap;

use toml::de::DeValue;

use super::entry::Entry;
use super::error::Problem;
use super::secret::{Secret, SecretError, Text, TextReader};
use super::{Settings, Stack};
use crate::provider::Location;

/// By the dotted names that a [`Location`] has.
pub type Arguments = BTreeMap<String, Text>;

/// Adds the table's arguments, or a nested one's under `prefix`.
pub fn read(
    prefix: &str,
    table: &Entry<'_>,
    texts: &mut TextReader<'_>,
    all: &mut Arguments,
) -> Result<(), Problem> {
    for entry in table.entries()? {
        let (name, literal) = (format!("{prefix}{}", entry.key), |text: &dyn ToString| {
            Text::Literal(Secret(text.to_string()))
        });
        let is_secret =
            |inner: &[Entry<'_>]| matches!(inner, [only] if ["file", "env"].contains(&only.key));
        match entry.value {
            DeValue::Table(_) if !is_secret(&entry.entries()?) => {
                read(&format!("{name}."), &entry, texts, all)?
            }
            DeValue::Array(_) => {
                for (index, item) in entry.items()?.iter().enumerate() {
                    all.insert(format!("{name}.{index:03}"), texts.text(item)?);
                }
            }
            DeValue::Boolean(truth) => drop(all.insert(name, literal(truth))),
            DeValue::Integer(_) => drop(all.insert(name, literal(&entry.integer()?))),
            _ => drop(all.insert(name, texts.text(&entry)?)),
        }
    }
    Ok(())
}

impl Stack {
    pub fn has_backend_arguments(&self) -> bool {
        !self.backend_arguments.is_empty()
    }
}

impl Settings {
    /// `declared` with the stack's own arguments, whose secrets are read afresh.
    pub fn backend_of(&self, stack: &Stack, declared: &Location) -> Result<Location, SecretError> {
        let outermost = |name: &str| name.split('.').next().map(str::to_owned);
        let (mut location, own) = (declared.clone(), &stack.backend_arguments);
        location.config.retain(|name, _| own.keys().all(|it| outermost(it) != outermost(name)));
        for (name, text) in own {
            let value = text.read(&format!("backend_config.{name}"), &self.environment)?;
            location.config.insert(name.clone(), value.0);
        }
        Ok(location)
    }
}
