//! The places in a value that differ from one run to the next by themselves, and what stays there.
//!
//! They are found by comparing a value with its *shadow evaluation*: the same expression at another time, with
//! `timestamp()`, `uuid()` and `bcrypt()` known. What is unknown in the shadow evaluation too waits for a real input.

use super::last_applied::LastApplied;
use crate::value::{Data, Path, Step, Value};

/// The earlier values that stand in for volatile ones, in a plan and again in its apply.
#[derive(Clone, Default)]
pub struct Kept(pub Vec<(Path, Value)>);

/// Each volatile place, with its value, in which exactly the volatile parts are unknown. Only a set
/// has other parts, since its elements have no paths that last.
pub fn places(value: &Value, shadow: &Value) -> Vec<(Path, Value)> {
    let mut found = Vec::new();
    value.walk(&mut Path::default(), &mut |path, here| {
        let Some(shadow) = shadow.at(path).filter(|shadow| !shadow.same_as(here)) else {
            return false;
        };
        let goes_on = same_shape(here, shadow);
        if !goes_on && shadow.is_wholly_known() {
            found.push((path.clone(), blurred(here, shadow)));
        }
        goes_on
    });
    found
}

/// The places in which two known values differ. A set, or a collection of another shape, counts whole.
pub fn differing(one: &Value, other: &Value) -> Vec<Path> {
    places(one, other).into_iter().map(|(path, _)| path).collect()
}

/// `value`, with an unknown wherever `other` is not the same.
pub fn blurred(value: &Value, other: &Value) -> Value {
    match (value.data(), other.data()) {
        _ if value.same_as(other) => value.clone(),
        (Data::Set(ours), Data::Set(theirs)) if ours.len() == theirs.len() => {
            let mut twins = Twins::new(value, other);
            value.map_children(|_, item| match twins.claim(item) {
                Some(twin) => blurred(item, twin),
                None => item.clone(),
            })
        }
        _ if same_shape(value, other) => value.map_children(|step, child| {
            other.child(&step).map_or_else(|| child.clone(), |other| blurred(child, other))
        }),
        _ => Value::unknown(value.ty()).with_marks(value.deep_marks()),
    }
}

/// `value`, with what `prior` has in place of each unknown, where it has anything.
fn filled(value: &Value, prior: &Value) -> Value {
    match value.data() {
        _ if value.is_wholly_known() => value.clone(),
        Data::Unknown(..) => prior.clone().with_marks(value.marks()),
        Data::Set(_) => {
            let mut twins = Twins::new(value, prior);
            // A known element may have gained computed values, and must not lose its twin for that.
            for known in value.children().filter(|item| item.fields().is_some()) {
                if known.is_wholly_known() {
                    twins.claim(known);
                }
            }
            value.map_children(|_, item| {
                let twin = if item.is_wholly_known() { None } else { twins.claim(item) };
                twin.map_or_else(|| item.clone(), |twin| filled(item, twin))
            })
        }
        _ => value.map_children(|step, child| {
            prior.child(&step).map_or_else(|| child.clone(), |prior| filled(child, prior))
        }),
    }
}

/// Pairs the elements that only one set has with those that only the other has.
struct Twins<'a> {
    other: &'a Value,
    unclaimed: Vec<&'a Value>,
}

impl<'a> Twins<'a> {
    fn new(own: &Value, other: &'a Value) -> Self {
        Self { other, unclaimed: other.children().filter(|item| !holds(own, item)).collect() }
    }

    fn claim(&mut self, item: &Value) -> Option<&'a Value> {
        if holds(self.other, item) {
            return None;
        }
        let nearest = self.unclaimed.iter().enumerate().max_by_key(|(_, it)| likeness(item, it))?.0;
        Some(self.unclaimed.remove(nearest))
    }
}

fn holds(set: &Value, item: &Value) -> bool {
    set.children().any(|own| own.same_as(item))
}

/// How many leaves are the same.
fn likeness(a: &Value, b: &Value) -> usize {
    let inside = a.steps().into_iter().filter_map(|(step, a)| Some(likeness(a, b.child(&step)?)));
    inside.sum::<usize>().max(a.same_as(b).into())
}

pub fn same_shape(a: &Value, b: &Value) -> bool {
    match (a.data(), b.data()) {
        (Data::Map(a) | Data::Object(a), Data::Map(b) | Data::Object(b)) => a.keys().eq(b.keys()),
        (Data::List(a) | Data::Tuple(a), Data::List(b) | Data::Tuple(b)) => a.len() == b.len(),
        _ => false,
    }
}

impl Kept {
    /// A place that `prior` has lost gets a fresh value.
    pub fn from_prior(places: &[(Path, Value)], prior: &Value) -> Self {
        let keep = |(path, value): &(Path, Value)| {
            let kept = filled(value, prior.at(path)?);
            kept.is_wholly_known().then(|| (path.clone(), kept))
        };
        Self(places.iter().filter_map(keep).collect())
    }

    /// For an object that has moved from `stored` to `actual`. A place gets what was last `applied`
    /// there, so that a change by hand shows. Without a record of that, one that has moved is fresh.
    pub fn for_object(
        places: &[(Path, Value)],
        applied: Option<&LastApplied>,
        [stored, actual]: [&Value; 2],
    ) -> Self {
        let keep = |(path, value): &(Path, Value)| {
            let unmoved =
                || actual.at(path).filter(|it| stored.at(path).is_some_and(|old| old.same_as(it)));
            let kept = filled(value, applied.and_then(|it| it.at(path)).or_else(unmoved)?);
            (kept.is_wholly_known() && !actual.is_null()).then(|| (path.clone(), kept))
        };
        Self(places.iter().filter_map(keep).collect())
    }

    /// Those that are exactly as in `prior`, which has no marks.
    pub fn unchanged_from(&self, prior: &Value) -> Self {
        let same = |(path, kept): &(Path, Value)| {
            Some((path.clone(), prior.at(path).filter(|it| it.same_as(kept))?.clone()))
        };
        Self(self.0.iter().filter_map(same).collect())
    }

    pub fn put_into(&self, target: &Value) -> Value {
        self.0.iter().fold(target.clone(), |target, (path, kept)| put(&target, path.steps(), kept))
    }
}

fn put(target: &Value, steps: &[Step], kept: &Value) -> Value {
    let Some((first, rest)) = steps.split_first() else { return kept.clone() };
    target.map_children(|step, child| {
        if step.selects_same(first) { put(child, rest, kept) } else { child.clone() }
    })
}
