//! The order of the operations that providers received, as facts: for each, those that had ended
//! before it began.
//!
//! Most of an order is chance. So an answer keeps only what OpenTofu's graph of the apply enforces,
//! and any order that includes this much agrees with it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value as Json;

use super::facts::{self, Facts};
use super::recorder::Entry;

const SUBJECT: &str = "order of ";

/// Operations are named like `write local_file.a` and `delete local_file.a`. Only its `id` leads to
/// an object's address, so one that shares that with another is left out, as is a failed create.
pub fn facts(log: &[Entry], plan: &Json, state: &Facts) -> Facts {
    let mut addresses: HashMap<_, Vec<_>> = HashMap::new();
    let mut note = |verb, address: &str, id: &Json| {
        let key = (verb, type_of(address).to_owned(), id.clone());
        addresses.entry(key).or_default().push(format!("{verb} {address}"));
    };
    for change in plan["resource_changes"].as_array().into_iter().flatten() {
        note("delete", change["address"].as_str().unwrap(), &change["change"]["before"]["id"]);
    }
    for (address, object) in state.iter().filter(|(address, _)| !address.ends_with(" (deposed)")) {
        note("write", address, &object["attributes"]["id"]);
    }

    let mut running = HashMap::new();
    let mut operations = Vec::new();
    for (position, entry) in log.iter().enumerate() {
        match entry {
            Entry::Began(key, call) if call.changes_something() => {
                running.insert(key, (position, call));
            }
            Entry::Ended(key, id) if let Some((began, call)) = running.remove(key) => {
                let (verb, id) = if call.verb == "delete" {
                    ("delete", &call.prior["id"])
                } else {
                    ("write", id)
                };
                let found = addresses.get(&(verb, call.type_name.clone(), id.clone()));
                if let Some([name]) = found.filter(|_| !id.is_null()).map(Vec::as_slice) {
                    operations.push((name, began, position));
                }
            }
            _ => {}
        }
    }
    // An instance may lose its current object and a deposed one in the same apply.
    let is_unique = |name| operations.iter().filter(|(other, ..)| *other == name).count() == 1;
    let unique: Vec<_> = operations.iter().filter(|(name, ..)| is_unique(*name)).collect();
    let fact = |&&(name, began, _): &&(&String, usize, usize)| {
        let earlier = unique.iter().filter(|(.., ended)| *ended < began);
        let earlier = BTreeSet::from_iter(earlier.map(|(name, ..)| name.as_str()));
        (format!("{SUBJECT}{name}"), Json::from_iter(earlier))
    };
    unique.iter().map(fact).collect()
}

fn type_of(address: &str) -> &str {
    static TYPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^(?:module\.[^.\[]+(?:\[.*?\])?\.)*([^.]+)").unwrap());
    TYPE.captures(address).unwrap().get(1).unwrap().as_str()
}

/// For each `observed` operation, the nearest others that it waits for in `graph`, which is the
/// output of `tofu graph -plan`.
pub fn enforced(observed: &Facts, graph: &str) -> Facts {
    let mut waits_for: HashMap<_, Vec<_>> = HashMap::new();
    for (node, other) in graph.lines().filter_map(|line| line.trim().split_once("\" -> \"")) {
        let node_of =
            |text: &str| text.trim_matches('"').replace("\\\"", "\"").replace("[root] ", "");
        waits_for.entry(node_of(node)).or_default().push(node_of(other));
    }
    let operation = |node: &str| {
        let name = match node.split_once(" (destroy") {
            Some((address, _)) => format!("delete {address}"),
            None => format!("write {node}"),
        };
        observed.contains_key(&format!("{SUBJECT}{name}")).then_some(name)
    };
    let mut facts = Facts::new();
    for (node, direct) in &waits_for {
        let Some(name) = operation(node) else { continue };
        let (mut earlier, mut seen, mut next) = (BTreeSet::new(), HashSet::new(), direct.clone());
        while let Some(node) = next.pop() {
            match operation(&node) {
                Some(name) => drop(earlier.insert(name)),
                None if seen.insert(node.clone()) => {
                    next.extend(waits_for.get(&node).into_iter().flatten().cloned());
                }
                None => {}
            }
        }
        if !earlier.is_empty() {
            facts.insert(format!("{SUBJECT}{name}"), Json::from_iter(earlier));
        }
    }
    facts
}

pub fn is_subject(subject: &str) -> bool {
    facts::without_step(subject).starts_with(SUBJECT)
}

/// Drops from `got` all the order that `expected` does not ask for.
pub fn restrict(expected: &Facts, got: &mut Facts) {
    got.retain(|subject, earlier| match (is_subject(subject), expected.get(subject), earlier) {
        (true, Some(Json::Array(required)), Json::Array(earlier)) => {
            earlier.retain(|name| required.contains(name));
            true
        }
        (is_order, ..) => !is_order,
    });
}

#[test]
fn an_operation_must_end_before_one_that_waits_for_it_begins() {
    use super::recorder::Call;
    use serde_json::json;

    let graph = r#"
        "[root] t.b[\"k\"]" -> "[root] local.between (expand)"
        "[root] local.between (expand)" -> "[root] t.a"
        "[root] root" -> "[root] t.c""#;
    let object = |id| json!({ "attributes": { "id": id } });
    let state = [("t.a", "a"), ("t.b[\"k\"]", "b"), ("t.c", "c")];
    let state = Facts::from_iter(state.map(|(address, id)| (address.to_owned(), object(id))));
    // A letter begins the create of that object, and the same letter ends it.
    let observe = |events: &str| {
        let entry = |(position, letter): (usize, char)| {
            let key = uuid::Uuid::from_u128(letter.into());
            let call = Call { verb: "create".into(), type_name: "t".into(), ..Call::default() };
            match events.find(letter) == Some(position) {
                true => Entry::Began(key, call),
                false => Entry::Ended(key, letter.to_string().into()),
            }
        };
        facts(&Vec::from_iter(events.char_indices().map(entry)), &Json::Null, &state)
    };
    let expected = enforced(&observe("ccaabb"), graph);
    for (events, agrees) in
        [("aabbcc", true), ("acabcb", true), ("ababcc", false), ("bbaacc", false)]
    {
        let mut got = observe(events);
        restrict(&expected, &mut got);
        assert_eq!(got == expected, agrees, "{events}");
    }
}
