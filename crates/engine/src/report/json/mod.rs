//! OpenTofu's JSON plan format, without `relevant_attributes`.

mod configuration;
mod expressions;
mod masks;
mod values;

use std::cell::RefCell;

use serde_json::{Value as Json, json};
use uuid::Uuid;

use self::expressions::Constants;
use super::listed_changes;
use super::secrets::{Secrets, output_sides, plain, secret_places, secret_places_in_drift};
use crate::engine::plan::{Action, Change, CheckResult, Drift, Goal, OutputChange, Plan};
use crate::lang::SecretSet;
use crate::module::LANGUAGE_VERSION;
use crate::module::addr::{InstanceAddr, ProviderInstance};
use crate::module::blocks::ImportBy;
use crate::value::{Path, Step, Value};

pub fn json(plan: &Plan, secrets: Secrets) -> Json {
    let constants = if secrets == Secrets::Shown { Constants::All } else { Constants::Repeated };
    with_constants(plan, secrets, constants, &|entry| entry)
}

/// Takes the entry of one object as soon as it is made, and gives what is to stand in its place.
type EntrySink<'a> = &'a dyn Fn(Json) -> Json;

fn with_constants(
    plan: &Plan,
    secrets: Secrets,
    constants: Constants<'_>,
    sink: EntrySink<'_>,
) -> Json {
    let variables = plan
        .variables
        .iter()
        .map(|(name, value)| (&**name, json!({ "value": plain(&secrets.filter(value, &[])) })));
    let drift = plan.drift.iter().filter_map(|drift| resource_drift(plan, drift, secrets));
    let places = secret_places(plan);
    let changes = listed_changes(plan).into_iter();
    // OpenTofu's refresh before a destroy has already made the moves.
    let shows_moves = plan.options.goal != Goal::Destroy || !plan.options.refresh;
    let changes =
        changes.map(|change| resource_change(change, shows_moves, secrets, &places(change)));
    let outputs = plan.outputs.iter().map(|output| (&*output.name, output_change(output, secrets)));
    let mut json = json!({
        "format_version": "1.2",
        "terraform_version": LANGUAGE_VERSION.to_string(),
        "timestamp": format!("{:.0}", plan.options.timestamp),
        "errored": false,
    });
    json["planned_values"] = values::planned(plan, secrets, sink);
    put(&mut json, "variables", Json::from_iter(variables));
    put(&mut json, "prior_state", values::prior_state(plan, secrets, sink));
    put(&mut json, "resource_drift", Json::from_iter(drift.map(sink)));
    put(&mut json, "resource_changes", Json::from_iter(changes.map(sink)));
    put(&mut json, "output_changes", Json::from_iter(outputs));
    put(&mut json, "checks", Json::from_iter(plan.checks.iter().map(check)));
    json["configuration"] = configuration::configuration(plan, secrets, constants, &json);
    json
}

/// As the daemon gives it out. `shown` comes from [`Redactor::plan`](super::Redactor::plan).
///
/// `write` turns each object's entry into text, and last of all the rest. So a large plan is never
/// one tree, which would take ten times the memory.
pub fn hidden_json(shown: &Plan, known: &SecretSet, write: impl FnMut(Json) -> String) -> String {
    let (marker, writer) = (Uuid::new_v4().simple().to_string(), RefCell::new((write, Vec::new())));
    let mut frame = with_constants(shown, Secrets::Hidden, Constants::Repeated, &|entry| {
        let (write, entries) = &mut *writer.borrow_mut();
        entries.push(write(entry));
        format!("{marker}{}", entries.len() - 1).into()
    });
    configuration::hide_in_free_text(&mut frame["configuration"], known);
    let (mut write, entries) = writer.into_inner();
    let (frame, marker) = (write(frame), format!("\"{marker}"));
    let mut parts = frame.split(&marker);
    let start = parts.next();
    let rest = parts.filter_map(|part| {
        let (index, after) = part.split_once('"')?;
        Some([entries.get(index.parse::<usize>().ok()?)?.as_str(), after])
    });
    start.into_iter().chain(rest.flatten()).collect()
}

/// As [`hidden_json`], with every constant that is no secret.
pub fn policy_json(shown: &Plan, known: &SecretSet) -> Json {
    let mut json =
        with_constants(shown, Secrets::Hidden, Constants::AllButSecrets(known), &|entry| entry);
    configuration::hide_in_free_text(&mut json["configuration"], known);
    json
}

fn check(CheckResult { module, name, status, instances }: &CheckResult) -> Json {
    let address = |module: String| {
        let mut address = json!({ "to_display": format!("{module}{}check.{name}", if module.is_empty() { "" } else { "." }) });
        put(&mut address, "module", module);
        address
    };
    let mut json = json!({ "address": address(module.to_string()), "status": status });
    json["address"]["kind"] = json!("check");
    json["address"]["name"] = json!(name);
    let instances = instances.iter().map(
        |(module, status)| json!({ "address": address(module.to_string()), "status": status }),
    );
    put(&mut json, "instances", Json::from_iter(instances));
    json
}

/// Adds a field of the kind that the format leaves out when it is empty.
fn put(object: &mut Json, key: &str, value: impl Into<Json>) {
    let value = value.into();
    let empty = match &value {
        Json::Null | Json::Bool(false) => true,
        Json::String(text) => text.is_empty(),
        Json::Array(items) => items.is_empty(),
        Json::Object(fields) => fields.is_empty(),
        Json::Bool(true) | Json::Number(_) => false,
    };
    if !empty {
        object[key] = value;
    }
}

/// The fields that say which resource an entry is about.
fn identity(instance: &InstanceAddr, provider: &ProviderInstance) -> Json {
    let mut json = json!({
        "address": instance,
        "mode": instance.resource.mode.as_str(),
        "type": instance.resource.kind,
        "name": instance.resource.name,
        "provider_name": provider.block.source,
    });
    if let Some(key) = &instance.key {
        json["index"] = plain(&key.to_value());
    }
    json
}

fn entry(
    instance: &InstanceAddr,
    previous: Option<&InstanceAddr>,
    provider: &ProviderInstance,
    change: Json,
) -> Json {
    let mut json = identity(instance, provider);
    put(&mut json, "module_address", instance.module.to_string());
    put(&mut json, "previous_address", previous.map(ToString::to_string));
    json["change"] = change;
    json
}

fn resource_change(change: &Change, shows_moves: bool, secrets: Secrets, places: &[Path]) -> Json {
    let [before, after] = [&change.before, &change.after].map(|side| secrets.filter(side, places));
    let mut detail = difference(change.action, &before, &after);
    let paths = change.replace_paths.iter().map(|path| {
        // The steps inside a secret would give away its keys.
        let outer =
            places.iter().filter(|outer| secrets == Secrets::Hidden && path.starts_with(outer));
        steps(outer.min_by_key(|outer| outer.steps().len()).unwrap_or(path))
    });
    put(
        &mut detail,
        "importing",
        change.imported.as_ref().map(|by| match by {
            ImportBy::Id(id) => json!({ "id": plain(id) }),
            ImportBy::Identity(identity) => json!({ "identity": plain(identity) }),
        }),
    );
    put(&mut detail, "replace_paths", Json::from_iter(paths));
    let mut json = entry(
        &change.object.instance,
        change.previous.as_ref().filter(|_| shows_moves),
        &change.provider,
        detail,
    );
    put(&mut json, "deposed", change.object.deposed.as_deref());
    put(&mut json, "action_reason", change.reason.map(|reason| reason.as_str()));
    json
}

fn resource_drift(plan: &Plan, drift: &Drift, secrets: Secrets) -> Option<Json> {
    let action = match &drift.actual {
        // OpenTofu plans a destroy from the state that its refresh left, so it finds no drift.
        _ if plan.options.goal == Goal::Destroy => return None,
        gone if gone.is_null() => Action::Delete,
        changed if *changed != drift.stored => Action::Update,
        _ if plan.options.goal == Goal::RefreshOnly => Action::NoOp,
        _ => return None,
    };
    let places = secret_places_in_drift(plan, drift);
    let [before, after] = [&drift.stored, &drift.actual].map(|side| secrets.filter(side, &places));
    let change = difference(action, &before, &after);
    Some(entry(&drift.instance, drift.previous.as_ref(), &drift.provider, change))
}

fn output_change(output: &OutputChange, secrets: Secrets) -> Json {
    let [before, after] = output_sides(output).map(|side| secrets.filter(&side, &[]));
    let mut json = difference(output.action, &before, &after);
    for mask in ["before_sensitive", "after_sensitive"] {
        json[mask] = Json::Bool(output.was_sensitive || output.sensitive);
    }
    if after.is_wholly_known() {
        json["after_unknown"] = Json::Bool(false);
    }
    json
}

fn difference(action: Action, before: &Value, after: &Value) -> Json {
    let mut json = json!({
        "actions": action_names(action),
        "after_unknown": if after.is_wholly_known() { json!({}) } else { masks::unknown(after) },
        "before_sensitive": masks::sensitive(before),
        "after_sensitive": masks::sensitive(after),
    });
    json["before"] = plain(before);
    if after.is_known() {
        json["after"] = plain(after);
    }
    json
}

fn action_names(action: Action) -> &'static [&'static str] {
    match action {
        Action::NoOp => &["no-op"],
        Action::Create => &["create"],
        Action::Read => &["read"],
        Action::Update => &["update"],
        Action::DeleteThenCreate => &["delete", "create"],
        Action::CreateThenDelete => &["create", "delete"],
        Action::Delete => &["delete"],
        Action::Forget => &["forget"],
        Action::ForgetThenCreate => &["forget", "create"],
        Action::Open => &["open"],
    }
}

fn steps(path: &Path) -> Json {
    let step = |step: &Step| match step {
        Step::Attr(name) | Step::Key(name) => json!(name),
        Step::Index(index) => json!(index),
    };
    path.steps().iter().map(step).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::plan::Reason;
    use crate::report::fixture::{drifted, output, path, plan_of};
    use crate::value::Marks;

    #[test]
    fn a_replacement_in_a_nested_module_has_every_field() {
        let after = json!({"id": "?", "name": "b", "list": ["x", "?"], "password": "p"});
        let mut plan = plan_of(Action::DeleteThenCreate, json!({"id": "1", "name": "a"}), after);
        let change = &mut plan.changes[0];
        change.object = r#"module.a["k"].module.b.thing.a[0]"#.parse().unwrap();
        change.previous = Some("thing.old".parse().unwrap());
        change.reason = Some(Reason::CannotUpdate);
        change.replace_paths = vec![path("name"), path("list.1")];
        let json = json(&plan, Secrets::Shown);
        let expected = json!([{
            "address": "module.a[\"k\"].module.b.thing.a[0]",
            "module_address": "module.a[\"k\"].module.b",
            "previous_address": "thing.old",
            "mode": "managed", "type": "thing", "name": "a", "index": 0,
            "provider_name": "registry.opentofu.org/example/thing",
            "action_reason": "replace_because_cannot_update",
            "change": {
                "actions": ["delete", "create"],
                "before": {
                    "id": "1", "name": "a", "list": null, "password": null,
                    "any": null, "rule": [], "size": null, "tags": null, "zones": null,
                },
                "after": {
                    "name": "b", "list": ["x", null], "password": "p",
                    "any": null, "rule": [], "size": null, "tags": null, "zones": null,
                },
                "after_unknown": {"id": true, "list": [false, true], "rule": []},
                "before_sensitive": {"password": true, "rule": []},
                "after_sensitive": {"password": true, "list": [false, false], "rule": []},
                "replace_paths": [["name"], ["list", 1]],
            },
        }]);
        assert_eq!(json["resource_changes"], expected);
        for (values, name) in
            [(&json["planned_values"], "b"), (&json["prior_state"]["values"], "a")]
        {
            let outer = &values["root_module"]["child_modules"][0];
            assert_eq!(outer["address"], "module.a[\"k\"]");
            assert_eq!(outer["child_modules"][0]["resources"][0]["values"]["name"], name);
        }
    }

    #[test]
    fn hidden_means_nowhere_not_even_in_an_unmarked_older_version() {
        let version =
            |n: u8| json!({"password": format!("hunter{n}"), "tags": {"hunter": "hunter"}});
        let after = json!({"tags": {"hunter": "?"}});
        let mut plan = drifted(version(1), plan_of(Action::DeleteThenCreate, version(2), after));
        plan.changes[0].after = plan.changes[0].after.with_sensitive_paths(&[path("tags")]);
        plan.changes[0].replace_paths = vec![path("tags.hunter")];
        plan.variables.insert("v".into(), Value::from("hunter").with_marks(Marks::SENSITIVE));
        let keyed = Value::object([("hunter", Value::from("hunter"))]);
        plan.outputs =
            vec![OutputChange { was_sensitive: true, ..output("o", keyed.clone(), keyed) }];

        assert_eq!(json(&plan, Secrets::Shown)["variables"]["v"]["value"], "hunter");
        let hidden = json(&plan, Secrets::Hidden);
        assert_eq!(
            hidden_json(&plan, &SecretSet::default(), |it| it.to_string()),
            hidden.to_string()
        );
        assert!(!hidden.to_string().contains("hunter"), "{hidden:#}");
        assert_eq!(hidden["variables"]["v"]["value"], "(sensitive value)");
        assert_eq!(hidden["resource_drift"][0]["change"]["before"]["tags"], "(sensitive value)");
        assert_eq!(hidden["resource_changes"][0]["change"]["replace_paths"], json!([["tags"]]));
    }
}
