//! A stack's `discover`, and what goes with it.

use std::time::Duration;

use globset::Glob;

use super::entry::{Entry, Section, set};
use super::error::Problem;
use crate::lang::syntax::is_identifier;
use crate::value::Name;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(6 * 3600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Discovery {
    /// `None` for each type that the stack uses.
    pub kinds: Option<Vec<Name>>,
    pub interval: Duration,
    ignored: Vec<Glob>,
}

impl Default for Discovery {
    fn default() -> Self {
        Self { kinds: Some(Vec::new()), interval: DEFAULT_INTERVAL, ignored: Vec::new() }
    }
}

impl Discovery {
    pub(super) fn overlay(&mut self, section: &Section<'_>) -> Result<(), Problem> {
        let kind = |entry: &Entry<'_>| match entry.string()? {
            name if is_identifier(name) => Ok(name.into()),
            name => Err(entry.problem(format!("must be a resource type, not {name:?}"))),
        };
        let kinds = |entry: &Entry<'_>| match entry.value.as_bool() {
            Some(all) => Ok((!all).then(Vec::new)),
            None if entry.value.is_array() => entry.each(kind).map(Some),
            None => Err(entry.expected("true, false or a list of resource types")),
        };
        let pattern =
            |entry: &Entry<'_>| match entry.string()? {
                text if !text.contains('.') => Err(entry
                    .problem(r#"must be a type, a dot, and an id or a name, as in "aws_vpc.*""#)),
                text => Glob::new(text)
                    .map_err(|error| entry.problem(format!("has a mistake: {}", error.kind()))),
            };
        set(&mut self.kinds, section.read("discover", kinds)?);
        set(&mut self.interval, section.read("discover_interval", Entry::duration)?);
        set(&mut self.ignored, section.read("ignore_unmanaged", |list| list.each(pattern))?);
        Ok(())
    }

    pub fn is_on(&self) -> bool {
        self.kinds.as_ref().is_none_or(|it| !it.is_empty())
    }

    /// Changes whenever the settings do.
    pub fn fingerprint(&self) -> String {
        let patterns = Vec::from_iter(self.ignored.iter().map(Glob::glob));
        serde_json::json!([self.kinds, self.interval, patterns]).to_string()
    }

    /// The test takes a type, and an id or a name.
    pub fn ignores(&self) -> impl Fn(&str, &str) -> bool + use<> {
        let matchers = Vec::from_iter(self.ignored.iter().map(Glob::compile_matcher));
        move |kind, name| matchers.iter().any(|it| it.is_match(format!("{kind}.{name}")))
    }
}
