//! Matching the members of an old and a new value with each other.

use std::collections::{BTreeSet, HashSet};

use similar::{Algorithm, DiffTag, capture_diff_slices};

use crate::value::{Step, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Same,
    Add,
    Remove,
    Change,
}

/// A value before and after. A side that does not exist is `None`, which differs from null.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub before: Option<&'a Value>,
    pub after: Option<&'a Value>,
}

impl<'a> Pair<'a> {
    pub fn of(before: &'a Value, after: &'a Value) -> Self {
        Self { before: Some(before), after: Some(after) }
    }

    pub fn sides(self) -> impl Iterator<Item = &'a Value> {
        self.before.into_iter().chain(self.after)
    }

    pub fn is_absent(self) -> bool {
        self.before.is_none() && self.after.is_none()
    }

    pub fn filter(self, keep: impl Fn(&&Value) -> bool) -> Self {
        Self { before: self.before.filter(&keep), after: self.after.filter(&keep) }
    }

    pub fn without_nulls(self) -> Self {
        self.filter(|value| !value.is_null())
    }

    pub fn member(self, step: &Step) -> Self {
        let [before, after] = [self.before, self.after].map(|side| side?.child(step));
        Self { before, after }
    }

    pub fn sign(self) -> Sign {
        match (self.before, self.after) {
            (None, Some(_)) => Sign::Add,
            (Some(_), None) => Sign::Remove,
            (Some(before), Some(after))
                if !before.same_as(after) || before.path_marks() != after.path_marks() =>
            {
                Sign::Change
            }
            _ => Sign::Same,
        }
    }

    /// The members of both sides, matched by key or by position.
    pub fn by_step(self) -> Vec<(Step, Self)> {
        let steps = self.sides().flat_map(Value::steps).map(|(step, _)| match step {
            Step::Attr(name) => Step::Key(name),
            other => other,
        });
        let steps: BTreeSet<_> = steps.collect();
        steps.into_iter().map(|step| (step.clone(), self.member(&step))).collect()
    }

    /// The elements of two sets: those that go, those that come, and those that stay.
    pub fn by_content(self) -> Vec<(Step, Self)> {
        let [before, after] = self.elements();
        let [old_keys, new_keys] = [before, after].map(fingerprints);
        let [old, new] = [&old_keys, &new_keys].map(|keys| keys.iter().collect::<HashSet<_>>());
        let gone =
            before.iter().zip(&old_keys).enumerate().filter(|(_, (_, key))| !new.contains(key));
        let gone =
            gone.map(|(at, (item, _))| (Step::Index(at), Self { before: Some(item), after: None }));
        let present = after.iter().zip(&new_keys).enumerate().map(|(at, (item, key))| {
            (Step::Index(at), Self { before: old.contains(key).then_some(item), after: Some(item) })
        });
        let mut pairs: Vec<_> = gone.chain(present).collect();
        pairs.sort_by_key(|(_, pair)| pair.before.is_some() && pair.after.is_some());
        pairs
    }

    /// The elements of two lists, lined up so that few differ.
    pub fn by_alignment(self) -> Vec<(Step, Self)> {
        let [before, after] = self.elements();
        let mut pairs = Vec::new();
        for run in
            capture_diff_slices(Algorithm::Myers, &fingerprints(before), &fingerprints(after))
        {
            let (tag, old, new) = run.as_tag_tuple();
            let alike = |(old, new): &(usize, usize)| {
                tag == DiffTag::Equal
                    || (before[*old].fields().is_some() && after[*new].fields().is_some())
            };
            let matched = old.clone().zip(new.clone()).take_while(alike).count();
            let both = old.clone().zip(new.clone()).take(matched);
            pairs.extend(both.map(|(old, new)| (new, before.get(old), after.get(new))));
            pairs.extend(old.skip(matched).map(|at| (at, before.get(at), None)));
            pairs.extend(new.skip(matched).map(|at| (at, None, after.get(at))));
        }
        pairs
            .into_iter()
            .map(|(at, before, after)| (Step::Index(at), Self { before, after }))
            .collect()
    }

    fn elements(self) -> [&'a [Value]; 2] {
        [self.before, self.after].map(|side| side.and_then(Value::items).unwrap_or_default())
    }
}

/// Equal for equal values, as long as they hold no marks.
fn fingerprints(items: &[Value]) -> Vec<String> {
    items.iter().map(|item| format!("{item:?}")).collect()
}
