//! The stacks that a token or a grant reaches.

use std::fmt;

use regex::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const MAX_PATTERNS: usize = 32;
const MAX_PATTERN_LENGTH: usize = 200;
const PATTERNS_PER_REGEX: usize = 64;
const MAX_REGEXES: usize = 24;

/// Globs over the names of stacks, with `*` and `?`. The default has none, and is no limit.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema, sqlx::Type)]
#[sqlx(transparent, no_pg_array)]
#[schemars(description = "Globs over the names of stacks, or null for all stacks.")]
pub struct Scope(Option<Vec<String>>);

#[derive(Debug, thiserror::Error)]
pub enum ScopeError {
    #[error("`stacks` must have 1 to {MAX_PATTERNS} patterns; leave it out for all stacks")]
    Count,
    #[error(
        "{0:?} is not a pattern of stack names: use 1 to {MAX_PATTERN_LENGTH} letters, digits, \
         `-`, `_`, `.`, `*` and `?`"
    )]
    Pattern(String),
}

impl Scope {
    pub const ALL: Self = Self(None);

    /// What [`Scope::of`] takes, or null.
    pub fn patterns_schema(_: &mut SchemaGenerator) -> Schema {
        let pattern = format!("^[A-Za-z0-9_.*?-]{{1,{MAX_PATTERN_LENGTH}}}$");
        json_schema!({
            "type": ["array", "null"],
            "items": { "type": "string", "pattern": pattern },
            "minItems": 1,
            "maxItems": MAX_PATTERNS,
        })
    }

    /// `None` for all stacks.
    pub fn patterns(&self) -> Option<&[String]> {
        self.0.as_deref()
    }

    pub fn of(patterns: Vec<String>) -> Result<Self, ScopeError> {
        let is_valid = |pattern: &str| {
            (1..=MAX_PATTERN_LENGTH).contains(&pattern.len())
                && pattern.chars().all(|c| c.is_ascii_alphanumeric() || "-_.*?".contains(c))
        };
        match patterns.iter().find(|pattern| !is_valid(pattern)) {
            Some(pattern) => Err(ScopeError::Pattern(pattern.clone())),
            None if (1..=MAX_PATTERNS).contains(&patterns.len()) => Ok(Self(Some(patterns))),
            None => Err(ScopeError::Count),
        }
    }

    /// Just these stacks, however many.
    pub fn only(names: Vec<String>) -> Self {
        Self(Some(names))
    }

    pub fn union<'a>(all: impl Iterator<Item = &'a Self>) -> Self {
        Self(all.map(|it| it.0.clone()).collect::<Option<Vec<_>>>().map(|it| it.concat()))
    }

    pub fn is_limited(&self) -> bool {
        self.0.is_some()
    }

    pub fn has(&self, stack: &str) -> bool {
        let matches = |regex: &String| Regex::new(regex).is_ok_and(|it| it.is_match(stack));
        self.regexes().is_none_or(|regexes| regexes.iter().any(matches))
    }

    /// Whether each pattern of `other` lies within one of these.
    pub fn covers(&self, other: &Self) -> bool {
        match &other.0 {
            Some(patterns) => patterns.iter().all(|pattern| self.has(pattern)),
            None => !self.is_limited(),
        }
    }

    /// PostgreSQL reads them as Rust does. Since `?` does not match a `*`, a pattern that one matches
    /// as text stands only for names that it matches too.
    pub fn regexes(&self) -> Option<Vec<String>> {
        let translate = |pattern: &String| {
            format!("^{}$", pattern.replace('.', "[.]").replace('*', ".*").replace('?', "[^*]"))
        };
        // PostgreSQL remembers few compiled expressions, so many are joined.
        let joined = |some: &[String]| Vec::from_iter(some.iter().map(translate)).join("|");
        let all = self.0.as_ref()?;
        Some(
            all.chunks(PATTERNS_PER_REGEX.max(all.len().div_ceil(MAX_REGEXES)))
                .map(joined)
                .collect(),
        )
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.as_ref().map_or("*".into(), |patterns| patterns.join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scope(patterns: &str) -> Scope {
        Scope::of(patterns.split(' ').map(Into::into).collect()).unwrap()
    }

    #[test]
    fn a_pattern_matches_whole_names() {
        let cases = [
            ("app", "app", true),
            ("app", "app-2", false),
            ("app db", "my-db", false),
            ("app db", "db", true),
            ("app-*", "app-", true),
            ("app-?", "app-12", false),
            ("a.b", "a-b", false),
            ("a_b", "a-b", false),
            ("app", "App", false),
        ];
        for (patterns, name, expected) in cases {
            assert_eq!(scope(patterns).has(name), expected, "{patterns} and {name}");
        }
    }

    #[test]
    fn a_scope_covers_only_what_is_no_wider() {
        let cases = [
            ("app-*", "app-* app-eu-* app-?", true),
            ("app-*", "app*", false),
            ("app-*", "app-1 db", false),
            ("app-?", "app-*", false),
            ("app-1", "app-?", false),
            ("*-prod", "*", false),
            ("*-prod db", "eu-*-prod db", true),
        ];
        for (own, other, expected) in cases {
            assert_eq!(scope(own).covers(&scope(other)), expected, "{own} and {other}");
        }
        assert!(Scope::ALL.covers(&scope("*")) && !scope("*").covers(&Scope::ALL));
    }

    #[test]
    fn other_glob_syntax_and_no_pattern_at_all_are_refused() {
        for patterns in [&[][..], &[""], &["[ab]"], &["{a,b}"], &["a|b"], &["a"; 33]] {
            assert!(Scope::of(patterns.iter().map(|it| (*it).into()).collect()).is_err());
        }
    }
}
