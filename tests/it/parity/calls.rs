//! The calls that providers received, as facts: a list for each verb and type.
//!
//! A call does not say which instance it is about, so each list is compared in any order.

use serde_json::{Map, Value as Json, json};

use super::facts::{self, Facts};
use super::recorder::{Call, Entry};

const SUBJECT: &str = "call ";

pub fn facts(log: &[Entry]) -> Facts {
    let mut facts = Facts::new();
    for entry in log {
        let Entry::Began(_, call) = entry else { continue };
        let name = call.name().map(|name| format!(" {name}")).unwrap_or_default();
        let subject = format!("{SUBJECT}{} {}{name}", call.verb, call.type_name);
        let list = facts.entry(subject).or_insert(json!([])).as_array_mut().unwrap();
        let fact = of_call(call);
        // How often an engine asks the same question is its own affair.
        if call.changes_something() || !list.contains(&fact) {
            list.push(fact);
        }
    }
    facts
}

/// To keep the answers short, each value has only the attributes in which it differs from the one
/// before it.
fn of_call(call: &Call) -> Json {
    let mut fact = json!({});
    let provider = changed(&Json::Null, &call.provider);
    if provider != json!({}) {
        fact["provider"] = provider;
    }
    if !call.private.is_empty() {
        fact["private"] = call.private.clone().into();
    }
    // The clock can show the same in two runs, and something else in the third.
    if call.type_name.starts_with("time_") {
        return fact;
    }
    let mut base = &Json::Null;
    for (key, value) in
        [("config", &call.config), ("planned", &call.planned), ("prior", &call.prior)]
    {
        if !value.is_null() {
            fact[key] = changed(base, value);
            base = value;
        }
    }
    fact
}

fn changed(base: &Json, value: &Json) -> Json {
    let Some(attributes) = value.as_object() else { return value.clone() };
    let changed = attributes.iter().filter(|(name, value)| base[name.as_str()] != **value);
    Map::from_iter(changed.map(|(name, value)| (name.clone(), value.clone()))).into()
}

impl Call {
    pub fn changes_something(&self) -> bool {
        matches!(self.verb.as_str(), "create" | "update" | "delete")
    }
}

pub fn is_subject(subject: &str) -> bool {
    facts::without_step(subject).starts_with(SUBJECT)
}

/// So that recording a case again gives the same file.
pub fn sort(facts: &mut Facts) {
    for (_, calls) in facts.iter_mut().filter(|(subject, _)| is_subject(subject)) {
        calls.as_array_mut().unwrap().sort_by_cached_key(Json::to_string);
    }
}

/// Puts each call in `got` at the position of the expected one that is most like it. A missing call
/// leaves a null, and those that are too many get a subject of their own.
pub fn align(expected: &Facts, got: &mut Facts) {
    let mut surplus = Facts::new();
    for (subject, got) in got.iter_mut().filter(|(subject, _)| is_subject(subject)) {
        if let (Some(Json::Array(expected)), Json::Array(got)) = (expected.get(subject), got) {
            *got = aligned(expected, got);
            let more = got.split_off(expected.len());
            surplus.extend((!more.is_empty()).then(|| (format!("{subject}, more"), more.into())));
        }
    }
    got.extend(surplus);
}

fn aligned(expected: &[Json], got: &[Json]) -> Vec<Json> {
    let mut pairs = Vec::new();
    for (place, wanted) in expected.iter().enumerate() {
        // A call that matches more chooses later.
        let wildcards = wanted.to_string().matches(facts::VARIES).count();
        let pair = |(index, call)| (facts::distance(wanted, call), wildcards, place, index);
        pairs.extend(got.iter().enumerate().map(pair));
    }
    pairs.sort();
    let mut unplaced: Vec<_> = got.iter().cloned().map(Some).collect();
    let mut placed = vec![None; expected.len()];
    for (_, _, place, index) in pairs {
        if placed[place].is_none() {
            placed[place] = unplaced[index].take();
        }
    }
    placed
        .into_iter()
        .map(Option::unwrap_or_default)
        .chain(unplaced.into_iter().flatten())
        .collect()
}

#[test]
fn calls_match_in_any_order_but_each_only_once() {
    let facts = |calls: Json| Facts::from([("01 call delete a".to_owned(), calls)]);
    let expected = facts(json!([{"id": facts::VARIES}, {"id": 1}]));
    let agrees = |calls| {
        let mut got = facts(calls);
        align(&expected, &mut got);
        facts::differences(&expected, &got).is_empty()
    };
    assert!(agrees(json!([{"id": 1}, {"id": 2}])));
    assert!(!agrees(json!([{"id": 2}, {"id": 3}])));
    assert!(!agrees(json!([{"id": 1}])));
    assert!(!agrees(json!([{"id": 1}, {"id": 2}, {"id": 2}])));
}
