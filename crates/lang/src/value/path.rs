//! Paths to the values inside a value.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Data, Name, Value};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Path(Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// An attribute of an object.
    Attr(Name),
    /// A key of a map.
    Key(Name),
    /// A position in a list, a tuple, or a set's iteration order.
    Index(usize),
}

/// A fault at some place inside a value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct PathError {
    pub path: Path,
    pub message: String,
}

impl Step {
    pub fn name(&self) -> Option<&Name> {
        match self {
            Self::Attr(name) | Self::Key(name) => Some(name),
            Self::Index(_) => None,
        }
    }

    /// `a.b` and `a["b"]` reach the same member.
    pub fn selects_same(&self, other: &Self) -> bool {
        self == other || (self.name().is_some() && self.name() == other.name())
    }
}

impl Path {
    pub fn attr(name: impl Into<Name>) -> Self {
        Self(vec![Step::Attr(name.into())])
    }

    pub fn steps(&self) -> &[Step] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn join(&self, step: Step) -> Self {
        self.0.iter().cloned().chain([step]).collect()
    }

    pub fn starts_with(&self, prefix: &Self) -> bool {
        self.0.len() >= prefix.0.len()
            && self.0.iter().zip(&prefix.0).all(|(a, b)| a.selects_same(b))
    }
}

impl FromIterator<Step> for Path {
    fn from_iter<I: IntoIterator<Item = Step>>(steps: I) -> Self {
        Self(steps.into_iter().collect())
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, step)| match step {
            Step::Attr(name) if position == 0 => f.write_str(name),
            Step::Attr(name) => write!(f, ".{name}"),
            Step::Key(key) => write!(f, "[{key:?}]"),
            Step::Index(index) => write!(f, "[{index}]"),
        })
    }
}

impl PathError {
    pub fn new(message: impl ToString) -> Self {
        Self { path: Path::default(), message: message.to_string() }
    }

    /// The same fault, seen from the container one step further out.
    pub fn within(mut self, step: Step) -> Self {
        self.path.0.insert(0, step);
        self
    }
}

impl fmt::Display for PathError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            write!(f, "at {}: ", self.path)?;
        }
        f.write_str(&self.message)
    }
}

impl Value {
    pub fn child(&self, step: &Step) -> Option<&Self> {
        match step {
            Step::Attr(name) | Step::Key(name) => self.field(name),
            Step::Index(index) => self.items()?.get(*index),
        }
    }

    /// The value at `path`, without the marks of the containers on the way.
    pub fn at(&self, path: &Path) -> Option<&Self> {
        path.0.iter().try_fold(self, Self::child)
    }

    /// The values directly inside this one, each with the step that reaches it.
    pub fn steps(&self) -> Vec<(Step, &Self)> {
        match &self.data {
            Data::Object(fields) => {
                fields.iter().map(|(k, v)| (Step::Attr(k.clone()), v)).collect()
            }
            Data::Map(fields) => fields.iter().map(|(k, v)| (Step::Key(k.clone()), v)).collect(),
            _ => self.children().enumerate().map(|(at, item)| (Step::Index(at), item)).collect(),
        }
    }

    /// Visits values from the outside in. `visit` says whether to look inside the one it was given.
    pub fn walk(&self, path: &mut Path, visit: &mut impl FnMut(&Path, &Self) -> bool) {
        if visit(path, self) {
            for (step, child) in self.steps() {
                path.0.push(step);
                child.walk(path, visit);
                path.0.pop();
            }
        }
    }
}
