//! Regular expressions in Go's dialect: `regex`, `regexall` and the patterns of `replace`.

mod class;
mod translate;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use regex::{Captures, Regex, RegexBuilder};

use super::cursor::take;
use super::{Args, Function, FunctionError, FunctionResult, Param, fits};
use crate::value::{Name, Type, VALUE_BYTES, Value};
use translate::{PatternError, translate};

/// Most patterns compile to less than this.
const SMALL_PATTERN_BYTES: usize = 1 << 20;
/// A counted Unicode class, as in `\pL{1,256}`, takes far more.
const MAX_PATTERN_BYTES: usize = 128 << 20;
const MAX_CACHED_BYTES: usize = 512 << 20;

static GROUP_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^[\pL\p{Nd}_]+").expect("the pattern is valid"));
static CACHE: Mutex<BTreeMap<String, Arc<Pattern>>> = Mutex::new(BTreeMap::new());

pub fn functions() -> Vec<Function> {
    let params = || ["pattern", "string"].map(Param::string);
    vec![
        Function::generic("regex", params(), match_type, |args| {
            let pattern = given_pattern(args)?;
            let found = pattern.regex.captures(args.text(1)?);
            let found = found.ok_or_else(|| FunctionError::new("the pattern does not match"))?;
            pattern.value(&found, &mut 0)
        }),
        Function::generic(
            "regexall",
            params(),
            |args| Ok(Type::list(match_type(args)?)),
            |args| {
                let pattern = given_pattern(args)?;
                let found = pattern.regex.captures_iter(args.text(1)?);
                let mut bytes = 0;
                let values = found.map(|found| pattern.value(&found, &mut bytes));
                Ok(Value::list(match_type(args)?, values.collect::<FunctionResult<Vec<_>>>()?))
            },
        ),
    ]
}

fn given_pattern(args: &Args<'_>) -> FunctionResult<Arc<Pattern>> {
    argument(args.text(0)?, 0)
}

/// The pattern that the argument at `position` holds.
pub fn argument(text: &str, position: usize) -> FunctionResult<Arc<Pattern>> {
    compile(text).map_err(|error| {
        let is_limit = matches!(error, PatternError::TooDeep | PatternError::TooLarge(_));
        FunctionError::at(position, error).limit_if(is_limit)
    })
}

fn match_type(args: &Args<'_>) -> FunctionResult<Type> {
    if !args.value(0)?.is_known() {
        return Ok(Type::Dynamic);
    }
    let groups = &given_pattern(args)?.groups;
    match groups.iter().flatten().count() {
        _ if groups.is_empty() => Ok(Type::String),
        0 => Ok(Type::tuple(groups.iter().map(|_| Type::String))),
        named if named == groups.len() => {
            Ok(Type::object(groups.iter().flatten().map(|name| (name.clone(), Type::String))))
        }
        _ => Err(FunctionError::at(0, "either every group has a name or none has")),
    }
}

pub struct Pattern {
    regex: Regex,
    /// The name of each capturing group. Several may share one.
    groups: Vec<Option<Name>>,
    /// The limit that it was compiled within.
    most_bytes: usize,
}

fn compile(text: &str) -> Result<Arc<Pattern>, PatternError> {
    if let Some(pattern) = CACHE.lock().get(text) {
        return Ok(pattern.clone());
    }
    let (translated, groups) = translate(text)?;
    let within = |most_bytes| build(&translated, most_bytes).map(|regex| (regex, most_bytes));
    let (regex, most_bytes) = within(SMALL_PATTERN_BYTES).or_else(|_| within(MAX_PATTERN_BYTES))?;
    let pattern = Arc::new(Pattern { regex, groups, most_bytes });
    let mut cache = CACHE.lock();
    if cache.values().map(|held| held.most_bytes).sum::<usize>() + most_bytes > MAX_CACHED_BYTES {
        cache.clear();
    }
    cache.insert(text.to_owned(), pattern.clone());
    Ok(pattern)
}

fn build(translated: &str, most_bytes: usize) -> Result<Regex, PatternError> {
    // The translation has already limited the nesting.
    let regex = RegexBuilder::new(translated).nest_limit(u32::MAX).size_limit(most_bytes).build();
    regex.map_err(|_| PatternError::TooLarge(most_bytes))
}

impl Pattern {
    pub fn replace_all(&self, text: &str, replacement: &str) -> FunctionResult<String> {
        let (mut result, mut copied) = (String::new(), 0);
        for found in self.regex.captures_iter(text) {
            let whole = found.get_match();
            result.push_str(&text[copied..whole.start()]);
            self.expand(replacement, &found, &mut result)?;
            copied = whole.end();
        }
        Ok(result + &text[copied..])
    }

    /// Fills in `$1`, `$name`, `${name}` and `$$`. Any other `$` stands for itself.
    fn expand(
        &self,
        mut replacement: &str,
        found: &Captures<'_>,
        text: &mut String,
    ) -> FunctionResult<()> {
        while let Some((literal, after)) = replacement.split_once('$') {
            let (piece, rest) = match reference(after) {
                Some((name, rest)) => (self.group(name, found).unwrap_or_default(), rest),
                None => ("$", after.strip_prefix('$').unwrap_or(after)),
            };
            fits(text.len() + piece.len())?;
            text.extend([literal, piece]);
            replacement = rest;
        }
        text.push_str(replacement);
        fits(text.len())
    }

    fn group<'a>(&self, name: &str, found: &Captures<'a>) -> Option<&'a str> {
        let group = match name.parse() {
            Ok(number) if name == "0" || !name.starts_with('0') => found.get(number),
            _ => (1..)
                .zip(&self.groups)
                .filter(|(_, group)| group.as_deref() == Some(name))
                .find_map(|(number, _)| found.get(number)),
        };
        Some(group?.as_str())
    }

    /// `bytes` counts what the matches so far come to.
    fn value(&self, found: &Captures<'_>, bytes: &mut usize) -> FunctionResult {
        *bytes +=
            found.iter().map(|part| VALUE_BYTES + part.map_or(0, |it| it.len())).sum::<usize>();
        fits(*bytes)?;
        let group = |number| {
            found.get(number).map_or(Value::null(Type::String), |part| part.as_str().into())
        };
        let groups = (1..=self.groups.len()).map(group);
        Ok(match self.groups.first() {
            None => group(0),
            Some(None) => Value::tuple(groups),
            Some(Some(_)) => Value::object(self.groups.iter().flatten().cloned().zip(groups)),
        })
    }
}

/// The group's name or number at the start of `text`, and what follows it.
fn reference(mut text: &str) -> Option<(&str, &str)> {
    let braced = take(&mut text, "{");
    let name;
    (name, text) = text.split_at(GROUP_NAME.find(text)?.end());
    (!braced || take(&mut text, "}")).then_some((name, text))
}

#[cfg(test)]
mod tests {
    use super::translate::MAX_NESTING;
    use super::*;

    #[test]
    fn nesting_has_a_limit_that_the_stack_can_bear() {
        let groups = |depth| format!("{}a{}", "(b|c".repeat(depth), ")*".repeat(depth));
        assert!(compile(&groups(MAX_NESTING / 2)).is_ok());
        for pattern in
            [groups(MAX_NESTING), "(".repeat(100_000), format!("a{}", "*(?i)".repeat(100_000))]
        {
            assert_eq!(compile(&pattern).err(), Some(PatternError::TooDeep));
        }
    }

    #[test]
    fn the_cache_does_not_grow_without_end() {
        let room = MAX_CACHED_BYTES / SMALL_PATTERN_BYTES;
        assert!((0..=room).all(|number| compile(&number.to_string()).is_ok()));
        assert!(CACHE.lock().len() <= room);
    }

    #[test]
    fn a_pattern_that_compiles_to_too_much_is_refused_by_name() {
        let refusal = build(r"\pL{100}", 1 << 20).unwrap_err().to_string();
        assert_eq!(refusal, "the pattern compiles to more than the limit of 1 MiB");
    }
}
