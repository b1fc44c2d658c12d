//! What is compared: plans and states, reduced to one JSON value for each subject.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json};

pub type Facts = BTreeMap<String, Json>;

/// Stands for a value that differs between two runs of OpenTofu, and matches anything.
pub const VARIES: &str = "<varies>";
const BUILT_IN: &str = r#"provider["terraform.io/builtin/terraform"]"#;

pub fn of_plan(plan: &Json) -> Facts {
    let mut facts = Facts::new();
    for resource in items(&plan["resource_changes"]) {
        let mut fact = of_change(&resource["change"]);
        for key in ["action_reason", "previous_address"] {
            put(&mut fact, key, resource[key].clone());
        }
        facts.insert(label(resource), fact);
    }
    for resource in items(&plan["resource_drift"]) {
        let change = &resource["change"];
        let fact = json!({ "actions": change["actions"], "after": change["after"] });
        facts.insert(format!("drift {}", label(resource)), fact);
    }
    for (name, change) in plan["output_changes"].as_object().into_iter().flatten() {
        let mut fact = of_change(change);
        put(&mut fact, "type", output_type(plan, name));
        facts.insert(format!("output.{name}"), fact);
    }
    for check in items(&plan["checks"]).iter().filter(|check| check["address"]["kind"] == "check") {
        facts.insert(text(&check["address"]["to_display"]), check["status"].clone());
    }
    facts
}

pub fn output_type(plan: &Json, name: &str) -> Json {
    let output = &plan["planned_values"]["outputs"][name];
    if output["value"].is_null() { Json::Null } else { output["type"].clone() }
}

/// What a plan would do, in short.
pub fn actions(plan: &Json) -> Json {
    let all = items(&plan["resource_changes"]).iter();
    let changes = all.filter(|resource| resource["change"]["actions"] != json!(["no-op"]));
    let lines = changes.map(|resource| json!([label(resource), resource["change"]["actions"]]));
    sorted(&lines.collect())
}

pub fn of_state(state: &Json) -> Facts {
    let mut facts = Facts::new();
    for resource in items(&state["resources"]) {
        for instance in items(&resource["instances"]) {
            let parts = ["module", "mode", "type", "name"].map(|key| resource[key].as_str());
            let parts: Vec<_> = parts.into_iter().flatten().filter(|p| *p != "managed").collect();
            let mut subject = parts.join(".");
            if !instance["index_key"].is_null() {
                subject += &format!("[{}]", instance["index_key"]);
            }
            facts.insert(subject + deposed(instance), of_object(resource, instance));
        }
    }
    for (name, output) in state["outputs"].as_object().into_iter().flatten() {
        let mut fact = json!({ "value": output["value"], "type": output["type"] });
        put(&mut fact, "sensitive", output["sensitive"].clone());
        facts.insert(format!("output.{name}"), fact);
    }
    facts
}

fn of_object(resource: &Json, instance: &Json) -> Json {
    let mut fact = json!({});
    let provider = instance["provider"].as_str().or(resource["provider"].as_str());
    if provider != Some(BUILT_IN) {
        let hosts = ["registry.opentofu.org/", "registry.terraform.io/"];
        let provider = provider.unwrap_or_default().to_owned();
        fact["provider"] = hosts.iter().fold(provider, |all, host| all.replace(host, "")).into();
    }
    if instance["schema_version"] != 0 {
        fact["schema_version"] = instance["schema_version"].clone();
    }
    for key in ["status", "create_before_destroy"] {
        put(&mut fact, key, instance[key].clone());
    }
    for key in ["dependencies", "sensitive_attributes"] {
        put(&mut fact, key, sorted(&instance[key]));
    }
    // The clock can show the same in two runs, and something else in the third.
    if !text(&resource["type"]).starts_with("time_") {
        fact["attributes"] = instance["attributes"].clone();
    }
    fact
}

fn of_change(change: &Json) -> Json {
    let mut fact = json!({ "actions": change["actions"] });
    put(&mut fact, "replace_paths", sorted(&change["replace_paths"]));
    put(&mut fact, "importing", change["importing"]["id"].clone());
    if !change["before"].is_null() {
        fact["before"] = change["before"].clone();
    }
    if change["after"] != change["before"] {
        fact["after"] = change["after"].clone();
    }
    for mask in ["after_unknown", "before_sensitive", "after_sensitive"] {
        put(&mut fact, mask, marked(&change[mask]));
    }
    fact
}

/// The paths at which a mask is true.
pub fn marked(mask: &Json) -> Json {
    fn visit(mask: &Json, path: String, found: &mut Vec<String>) {
        match mask {
            Json::Bool(true) => found.push(path),
            Json::Array(items) => (items.iter().enumerate())
                .for_each(|(index, item)| visit(item, format!("{path}[{index}]"), found)),
            Json::Object(items) => {
                items.iter().for_each(|(key, item)| visit(item, format!("{path}.{key}"), found))
            }
            _ => {}
        }
    }
    let mut found = Vec::new();
    visit(mask, String::new(), &mut found);
    found.into()
}

/// Leaves out what is the default, which keeps the recorded answers short.
pub fn put(fact: &mut Json, key: &str, value: Json) {
    if !(value.is_null() || value == false || value == json!([])) {
        fact[key] = value;
    }
}

/// What two runs have in common.
pub fn common(first: &Json, second: &Json) -> Json {
    match (first, second) {
        _ if first == second => first.clone(),
        (Json::Array(a), Json::Array(b)) if a.len() == b.len() => {
            a.iter().zip(b).map(|(a, b)| common(a, b)).collect()
        }
        (Json::Object(a), Json::Object(b)) if a.keys().eq(b.keys()) => {
            a.iter().map(|(key, a)| (key.clone(), common(a, &b[key]))).collect()
        }
        _ => VARIES.into(),
    }
}

pub fn differences(expected: &Facts, got: &Facts) -> Vec<String> {
    let mut found = Vec::new();
    for subject in expected.keys().chain(got.keys()).collect::<BTreeSet<_>>() {
        compare(subject, expected.get(subject), got.get(subject), &mut found);
    }
    found
}

/// The number of places in which they differ.
pub fn distance(expected: &Json, got: &Json) -> usize {
    let mut found = Vec::new();
    compare("", Some(expected), Some(got), &mut found);
    found.len()
}

/// A scenario's subjects start with the number of their step.
pub fn without_step(subject: &str) -> &str {
    subject.trim_start_matches(|it: char| it.is_ascii_digit()).trim_start()
}

fn compare(path: &str, expected: Option<&Json>, got: Option<&Json>, found: &mut Vec<String>) {
    match (expected, got) {
        _ if expected == got => {}
        (Some(expected), Some(_)) if expected == VARIES => {}
        (Some(Json::Array(a)), Some(Json::Array(b))) if a.len() == b.len() => {
            for (index, (a, b)) in a.iter().zip(b).enumerate() {
                compare(&format!("{path}[{index}]"), Some(a), Some(b), found);
            }
        }
        (Some(Json::Object(a)), Some(Json::Object(b))) => {
            for key in a.keys().chain(b.keys()).collect::<BTreeSet<_>>() {
                compare(&format!("{path}.{key}"), a.get(key), b.get(key), found);
            }
        }
        _ => {
            let show = |value: Option<&Json>| value.map_or("nothing".to_owned(), Json::to_string);
            found.push(format!("{path}: expected {:.300}, got {:.300}", show(expected), show(got)));
        }
    }
}

fn label(resource: &Json) -> String {
    text(&resource["address"]) + deposed(resource)
}

fn deposed(object: &Json) -> &'static str {
    if object["deposed"].is_null() { "" } else { " (deposed)" }
}

fn items(list: &Json) -> &[Json] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(string: &Json) -> String {
    string.as_str().unwrap_or_default().to_owned()
}

fn sorted(list: &Json) -> Json {
    let mut items = items(list).to_vec();
    items.sort_by_cached_key(Json::to_string);
    items.into()
}

#[test]
fn only_what_varies_is_left_out() {
    let facts = |value: Json| Facts::from([("a".to_owned(), value)]);
    let expected = facts(common(&json!({"id": 1, "n": [null]}), &json!({"id": 2, "n": [null]})));
    assert!(differences(&expected, &facts(json!({"id": 3, "n": [null]}))).is_empty());
    for other in [json!({"n": [null]}), json!({"id": 3, "n": []}), json!({"id": 3, "n": [0]})] {
        assert_eq!(differences(&expected, &facts(other)).len(), 1);
    }
}
