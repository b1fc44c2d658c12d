//! A stack's `labels`, and the filters that choose stacks by them.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::entry::{Entry, is_safe_name};
use super::error::Problem;

pub type Labels = BTreeMap<String, String>;

/// `team=payments,env=prod`: a stack must have each. The default lets every stack through.
#[derive(Clone, Debug, Default)]
pub struct LabelFilter(Labels);

#[derive(Debug, thiserror::Error)]
#[error("a filter of labels looks like `team=payments` or `team=payments,env=prod`")]
pub struct LabelFilterError;

pub fn read(table: &Entry<'_>) -> Result<Labels, Problem> {
    let label = |entry: Entry<'_>| match is_label_name(entry.key) {
        true => Ok((entry.key.to_owned(), entry.name()?)),
        false => Err(entry.problem("has an unusable name: use letters, digits and `_`")),
    };
    table.entries()?.into_iter().map(label).collect()
}

/// Prometheus takes these.
fn is_label_name(name: &str) -> bool {
    is_safe_name(name) && !name.contains(['-', '.'])
}

impl LabelFilter {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|(name, value)| labels.get(name) == Some(value))
    }

    pub(super) fn read(table: &Entry<'_>) -> Result<Self, Problem> {
        read(table).map(Self)
    }
}

impl FromStr for LabelFilter {
    type Err = LabelFilterError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut labels = Labels::new();
        for pair in text.split(',').filter(|it| !it.is_empty()) {
            let (name, value) = pair.split_once('=').ok_or(LabelFilterError)?;
            if labels.insert(name.into(), value.into()).is_some() {
                return Err(LabelFilterError);
            }
        }
        Ok(Self(labels))
    }
}
