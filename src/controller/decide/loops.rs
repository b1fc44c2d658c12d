//! Notices applies that lead nowhere: a difference that no apply removes, and drift or a source
//! that keeps changing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Target;
use crate::report::Difference;
use crate::runner::PlanReport;
use crate::source::Backoff;
use crate::store::Memo;

/// Some objects take a second apply. Two that undo each other would take any number.
const MAX_APPLIES_IN_A_ROW: usize = 3;

/// How far back corrections are counted.
pub const MEMORY: Duration = Duration::from_secs(6 * 3600);
/// Corrections of one object that may run before back-off starts.
const FREE_CORRECTIONS: i64 = 3;
const BACKOFF: Backoff =
    Backoff { first: Duration::from_secs(30), longest: Duration::from_secs(3600) };

/// What a plan would change, by address: the attributes, or else the action.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Differences(BTreeMap<String, BTreeSet<String>>);

/// The differences that applies of these inputs have failed to remove.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Stuck {
    pub inputs_digest: Vec<u8>,
    pub differences: Differences,
}

impl Memo for Stuck {
    const SUBJECT: &'static str = "stuck";
}

/// When changes from each followed source were applied.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Followed(BTreeMap<String, Vec<Timestamp>>);

impl Memo for Followed {
    const SUBJECT: &'static str = "followed";
}

impl Stuck {
    pub fn of(&self, target: &Target) -> &Differences {
        const NONE: &Differences = &Differences(BTreeMap::new());
        if self.inputs_digest == target.inputs_digest { &self.differences } else { NONE }
    }

    /// With those that were `found` just now, and without the objects of which nothing is `left`.
    pub fn updated(&self, target: &Target, left: &Differences, found: &Differences) -> Self {
        let old = self.of(target);
        let mut differences = old.only(|address| left.common(old).0.contains_key(address));
        differences.add(found);
        let inputs_digest =
            if differences.is_empty() { Vec::new() } else { target.inputs_digest.clone() };
        Self { inputs_digest, differences }
    }
}

impl Followed {
    pub fn with(&self, sources: Vec<String>, now: Timestamp) -> Self {
        let mut next = self.clone();
        sources.into_iter().for_each(|source| next.0.entry(source).or_default().push(now));
        next.0.values_mut().for_each(|times| times.retain(|time| *time + MEMORY > now));
        next.0.retain(|_, times| !times.is_empty());
        next
    }

    /// When the source's next change is due, if that is later, and how many it has made.
    pub fn next_change(&self, source: &str, now: Timestamp) -> Option<(Timestamp, i64)> {
        let times = self.0.get(source)?;
        let count = times.iter().filter(|time| **time + MEMORY > now).count() as i64;
        Some((*times.last()? + backoff(count), count)).filter(|(until, _)| *until > now)
    }
}

impl Differences {
    pub fn of(report: &PlanReport) -> Self {
        let places = |Difference { address, action, mut attributes }| {
            if attributes.is_empty() {
                attributes.push(format!("{action:?}").to_lowercase());
            }
            (address, attributes.into_iter().collect())
        };
        Self(report.differences.iter().cloned().map(places).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_within(&self, other: &Self) -> bool {
        !other.is_empty() && self.common(other) == *self
    }

    pub fn only(&self, is_kept: impl Fn(&String) -> bool) -> Self {
        Self(
            self.0
                .iter()
                .filter(|(address, _)| is_kept(address))
                .map(|(a, b)| (a.clone(), b.clone()))
                .collect(),
        )
    }

    /// Each as `address (attribute, …)`, or none unless `other` has them all.
    pub fn names_if_within(&self, other: &Self) -> Vec<String> {
        let name = |(address, places): (&String, &BTreeSet<String>)| {
            format!("{address} ({})", Vec::from_iter(places.iter().map(String::as_str)).join(", "))
        };
        if self.is_within(other) { self.0.iter().map(name).collect() } else { Vec::new() }
    }

    fn common(&self, other: &Self) -> Self {
        let shared = self.0.iter().filter_map(|(address, places)| {
            let shared: BTreeSet<_> = places.intersection(other.0.get(address)?).cloned().collect();
            (!shared.is_empty()).then(|| (address.clone(), shared))
        });
        Self(shared.collect())
    }

    fn add(&mut self, other: &Self) {
        for (address, places) in &other.0 {
            self.0.entry(address.clone()).or_default().extend(places.iter().cloned());
        }
    }
}

/// What no further apply is expected to remove, given the plans that were `applied` in a row and
/// what is `left` after them. If an object `has_drifted` since, someone may just have been quick, so
/// it gets a second try.
pub fn stuck(applied: &[Differences], left: &Differences, has_drifted: bool) -> Differences {
    match applied {
        _ if left.is_empty() => Differences::default(),
        [_, later @ ..] if applied.len() >= MAX_APPLIES_IN_A_ROW => {
            let mut all = left.clone();
            later.iter().for_each(|more| all.add(more));
            all
        }
        [_] if has_drifted => Differences::default(),
        [.., last] => left.common(last),
        [] => Differences::default(),
    }
}

/// How long to leave an object alone after it has been corrected so many times.
pub fn backoff(corrections: i64) -> Duration {
    if corrections > FREE_CORRECTIONS {
        BACKOFF.after(corrections - FREE_CORRECTIONS)
    } else {
        Duration::ZERO
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is an address of one letter and an attribute.
    fn differences(text: &str) -> Differences {
        let mut all = Differences::default();
        for (address, place) in text.split_whitespace().map(|word| word.split_at(1)) {
            all.0.entry(address.into()).or_default().insert(place.into());
        }
        all
    }

    #[test]
    fn only_what_applies_do_not_remove_is_stuck() {
        let cases: [(&[&str], _, _, _); 8] = [
            (&["ax"], "", false, ""),
            (&["ax by"], "ax", false, "ax"),
            (&["ax"], "ax az", false, "ax"),
            (&["acreate"], "ax", false, ""),
            (&["ax"], "ax", true, ""),
            (&["ax", "ax"], "ax", true, "ax"),
            (&["ccreate", "ax"], "by", true, ""),
            (&["ccreate", "ax", "by"], "ax", true, "ax by"),
        ];
        for (applied, left, has_drifted, expected) in cases {
            let applied: Vec<_> = applied.iter().map(|text| differences(text)).collect();
            let found = stuck(&applied, &differences(left), has_drifted);
            assert_eq!(found, differences(expected), "{left} after {applied:?}");
        }
    }

    #[test]
    fn the_wait_doubles_from_the_fourth_correction_up_to_its_cap() {
        let seconds = [0, 3, 4, 5, 10, 11, 1000].map(|corrections| backoff(corrections).as_secs());
        assert_eq!(seconds, [0, 0, 30, 60, 1920, 3600, 3600]);
    }
}
