//! Patterns over addresses, and over the attributes of the objects there.

use std::fmt;
use std::str::FromStr;

use super::parse::{Segment, key_length, read_key};
use super::{InstanceAddr, InstanceKey, Mode};
use crate::value::{Name, Step, normalized};

/// `*` stands for any part of a name or a key, and `**` for any modules or none. A name without a
/// key covers every instance, and a module covers all that is in it, at any depth.
///
/// A pattern that names no module matches in every module, since a guard must not miss an object
/// for having been moved into one. A pattern that starts with `module.` starts at the root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddressPattern {
    text: String,
    modules: Vec<Modules>,
    /// The mode, the type and the name.
    resource: Option<(Mode, Glob, Part)>,
}

/// An [`AddressPattern`], and then the way to an attribute. `.name` and `["name"]` are the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttributePattern {
    pub address: AddressPattern,
    /// Empty for all attributes.
    pub steps: Vec<KeyPattern>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyPattern {
    Any,
    Index(usize),
    Name(Glob),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glob(Name);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Modules {
    Any,
    Call(Part),
}

/// A name, and the keys that follow it.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Part {
    name: Glob,
    keys: Vec<KeyPattern>,
}

#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not a valid pattern: {problem}")]
pub struct PatternError {
    text: String,
    problem: &'static str,
}

impl AddressPattern {
    pub fn matches(&self, addr: &InstanceAddr) -> bool {
        let own = &addr.resource;
        self.resource.as_ref().is_none_or(|(mode, kind, name)| {
            *mode == own.mode && kind.matches(&own.kind) && name.matches(&own.name, &addr.key)
        }) && modules_match(&self.modules, &addr.module.0)
    }
}

fn modules_match(pattern: &[Modules], calls: &[Segment]) -> bool {
    match pattern.split_first() {
        None => calls.is_empty(),
        Some((Modules::Any, rest)) => (0..=calls.len()).any(|at| modules_match(rest, &calls[at..])),
        Some((Modules::Call(part), rest)) => {
            calls.split_first().is_some_and(|((name, key), below)| {
                part.matches(name, key) && modules_match(rest, below)
            })
        }
    }
}

impl Part {
    fn matches(&self, name: &str, key: &Option<InstanceKey>) -> bool {
        let fits = |pattern: &KeyPattern| match key {
            None => *pattern == KeyPattern::Any,
            Some(InstanceKey::Index(index)) => pattern.matches(&Step::Index(*index)),
            Some(InstanceKey::Name(name)) => pattern.matches(&Step::Key(name.clone())),
        };
        self.name.matches(name) && self.keys.iter().all(fits)
    }

    fn is(&self, word: &str) -> bool {
        *self.name.0 == *word && self.keys.is_empty()
    }
}

impl AttributePattern {
    /// The ways to the attributes that `patterns` name in the object at `addr`.
    pub fn ways<'a>(patterns: &'a [Self], addr: &InstanceAddr) -> Vec<&'a [KeyPattern]> {
        const EVERY_ATTRIBUTE: &[KeyPattern] = &[KeyPattern::Any];
        let matching = patterns.iter().filter(|pattern| pattern.address.matches(addr));
        matching.map(|it| if it.steps.is_empty() { EVERY_ATTRIBUTE } else { &it.steps }).collect()
    }
}

impl KeyPattern {
    /// Whether it is `[*]` or `.*`.
    pub fn is_wildcard(&self) -> bool {
        match self {
            Self::Any => true,
            Self::Index(_) => false,
            Self::Name(glob) => &*glob.0 == "*",
        }
    }

    /// Whether it names an attribute or a key, and so no element of a list or a set.
    pub fn is_name(&self) -> bool {
        matches!(self, Self::Name(_)) && !self.is_wildcard()
    }

    pub fn matches(&self, step: &Step) -> bool {
        match self {
            Self::Any => true,
            Self::Index(index) => *step == Step::Index(*index),
            Self::Name(glob) => step.name().is_some_and(|name| glob.matches(name)),
        }
    }
}

impl Glob {
    fn matches(&self, name: &str) -> bool {
        let mut pieces = self.0.split('*');
        let Some(rest) = name.strip_prefix(pieces.next().unwrap_or_default()) else { return false };
        let Some(last) = pieces.next_back() else { return rest.is_empty() };
        let rest = pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1));
        rest.is_some_and(|rest| rest.ends_with(last))
    }
}

fn parts(mut text: &str) -> Result<Vec<Part>, &'static str> {
    const BAD_KEY: &str = "a key is written as [0], [\"name\"] or [*]";
    let mut found = Vec::new();
    loop {
        let (name, mut rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
        if name.is_empty() {
            return Err("a name is missing");
        } else if name
            .contains(|c: char| c.is_ascii() && !c.is_alphanumeric() && !"_-*".contains(c))
        {
            return Err("a name can hold only letters, digits, `_`, `-` and `*`");
        }
        let mut keys = Vec::new();
        while let Some(inside) = rest.strip_prefix('[') {
            let (written, after) = inside.split_at(key_length(inside).ok_or(BAD_KEY)?);
            keys.push(match read_key(written) {
                Some(InstanceKey::Index(index)) => KeyPattern::Index(index),
                Some(InstanceKey::Name(name)) => KeyPattern::Name(Glob(name)),
                None if written == "*" => KeyPattern::Any,
                None => return Err(BAD_KEY),
            });
            rest = after.strip_prefix(']').ok_or(BAD_KEY)?;
        }
        found.push(Part { name: Glob(normalized(name)), keys });
        if rest.is_empty() {
            return Ok(found);
        }
        text = rest.strip_prefix('.').ok_or("a `.` must follow a key")?;
    }
}

fn read(text: &str) -> Result<AttributePattern, &'static str> {
    let parts = parts(text)?;
    let (mut modules, mut rest) = (Vec::new(), parts.as_slice());
    loop {
        let (next, after) = match rest {
            [first, after @ ..] if first.is("**") => (Modules::Any, after),
            [first, call, after @ ..] if first.is("module") => (Modules::Call(call.clone()), after),
            _ => break,
        };
        modules.push(next);
        rest = after;
    }
    let (address, attribute) = rest.split_at(rest.len().min(match rest.first() {
        Some(first) if first.is("data") || first.is("ephemeral") => 3,
        _ => 2,
    }));
    let (mode, address) = match address {
        [first, after @ ..] if first.is("data") => (Mode::Data, after),
        [first, after @ ..] if first.is("ephemeral") => (Mode::Ephemeral, after),
        _ => (Mode::Managed, address),
    };
    let resource = match address {
        [] if mode == Mode::Managed => None,
        [kind, name] if kind.keys.is_empty() => Some((mode, kind.name.clone(), name.clone())),
        [_, _] => return Err("a key follows a resource's name, not its type"),
        _ => return Err("a resource needs a type and a name, as in `aws_db_instance.*`"),
    };
    let calls = modules.iter().filter_map(|modules| match modules {
        Modules::Call(call) => Some(call),
        Modules::Any => None,
    });
    for part in calls.chain(rest) {
        if part.name.0.contains("**") {
            return Err("`**` stands for modules, so it comes by itself and before the resource");
        } else if part.keys.len() > 1 && !attribute.contains(part) {
            return Err("an instance has only one key");
        }
    }
    if modules.is_empty() || resource.is_none() {
        modules.push(Modules::Any);
    }
    modules.dedup_by(|a, b| *a == Modules::Any && *b == Modules::Any);
    let steps = attribute.iter().flat_map(|part| {
        [KeyPattern::Name(part.name.clone())].into_iter().chain(part.keys.clone())
    });
    Ok(AttributePattern {
        address: AddressPattern { text: text.to_owned(), modules, resource },
        steps: steps.collect(),
    })
}

impl FromStr for AttributePattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        let managed = read(text).and_then(|pattern| match pattern.address.resource {
            Some((Mode::Data | Mode::Ephemeral, ..)) => Err("only a managed resource can drift"),
            _ => Ok(pattern),
        });
        managed.map_err(|problem| PatternError { text: text.to_owned(), problem })
    }
}

impl FromStr for AddressPattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        let error = |problem| PatternError { text: text.to_owned(), problem };
        let AttributePattern { address, steps } = read(text).map_err(error)?;
        let problem = "it must end at a resource or a module, not at an attribute";
        if steps.is_empty() { Ok(address) } else { Err(error(problem)) }
    }
}

impl fmt::Display for AddressPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Display for AttributePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_by_segment() {
        let table = [
            ("db.main", "db.main[3]", true),
            ("db.main", "module.a[0].module.b.db.main", true),
            ("db.main", "db.main2", false),
            ("db.main", "data.db.main", false),
            ("data.db.*", "data.db.main", true),
            ("aws_*_instance.p*d", "aws_db_instance.prod", true),
            ("a*a.b", "a.b", false),
            ("db.main[*]", "db.main", true),
            ("db.main[0]", "db.main[\"0\"]", false),
            ("db.main[\"eu.*\"]", "db.main[\"eu.west\"]", true),
            ("db.*", "other.a[\"db.main\"]", false),
            ("module.db", "module.db[1].module.inner.a.b", true),
            ("module.db", "module.db2.a.b", false),
            ("module.db", "module.app.module.db.a.b", false),
            ("**.module.db", "module.app.module.db.a.b", true),
            ("module.db[0]", "module.db[1].a.b", false),
            ("module.*.a.b", "module.db.module.inner.a.b", false),
            ("module.db.**.a.b", "module.db.module.inner.a.b", true),
            ("**.a.*", "a.b", true),
            ("**", "module.db.a.b", true),
        ];
        for (pattern, addr, expected) in table {
            let parsed: AddressPattern = pattern.parse().unwrap();
            assert_eq!(parsed.matches(&addr.parse().unwrap()), expected, "{pattern} on {addr}");
            assert_eq!(parsed.to_string(), pattern);
        }
    }

    #[test]
    fn mistakes_are_named() {
        let table = [
            ("", "a name is missing"),
            ("aws_db_instance", "a type and a name"),
            ("module", "a type and a name"),
            ("data.a", "a type and a name"),
            ("a.b c", "only letters"),
            ("a.b[eu]", "a key is written"),
            ("a.b[\"", "a key is written"),
            ("a[0].b", "not its type"),
            ("a.b[0][1]", "only one key"),
            ("a.**", "stands for modules"),
            ("a.b.tags", "not at an attribute"),
        ];
        for (pattern, expected) in table {
            let message = pattern.parse::<AddressPattern>().unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
