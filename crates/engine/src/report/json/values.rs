//! Everything that exists before or after a plan, as a tree of modules.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::{EntrySink, identity, masks, put};
use crate::engine::plan::{Action, Plan};
use crate::module::LANGUAGE_VERSION;
use crate::module::addr::{Mode, ModuleInstance, ObjectAddr, ProviderInstance};
use crate::provider::ResourceType;
use crate::report::listed_changes;
use crate::report::secrets::{Secrets, output_sides, plain, secret_places};
use crate::value::Value;

/// One version of an object, as far as it is shown.
type Version<'a> = (ObjectAddr, &'a ProviderInstance, &'a ResourceType, Value);

pub fn planned_objects(plan: &Plan, secrets: Secrets) -> impl Iterator<Item = Version<'_>> {
    let places = secret_places(plan);
    let remaining = listed_changes(plan).into_iter().filter(|change| !change.after.is_null());
    remaining.map(move |change| {
        (
            change.object.clone(),
            &change.provider,
            &*change.kind,
            secrets.filter(&change.after, &places(change)),
        )
    })
}

pub fn prior_objects(plan: &Plan, secrets: Secrets) -> impl Iterator<Item = Version<'_>> {
    let places = secret_places(plan);
    let managed = plan.changes.iter().filter(|change| change.kind.mode == Mode::Managed);
    let managed = managed.filter(|change| !change.before.is_null()).map(move |change| {
        let value = secrets.filter(&change.before, &places(change));
        (change.object.clone(), &change.provider, &*change.kind, value)
    });
    managed.chain(plan.readings.iter().map(move |reading| {
        let value = secrets.filter(&reading.value, &reading.kind.unmarked_secrets());
        (reading.instance.current(), &reading.provider, &*reading.kind, value)
    }))
}

pub fn planned(plan: &Plan, secrets: Secrets, sink: EntrySink<'_>) -> Json {
    let resources = planned_objects(plan, secrets).map(|(addr, provider, kind, value)| {
        let entry = sink(resource(&addr, provider, kind, &value));
        (addr, entry)
    });
    // The format orders these by the text of their addresses, unlike those of a state.
    let mut resources: Vec<_> = resources.collect();
    resources.sort_by_cached_key(|(addr, _)| addr.to_string());
    let outputs = plan.outputs.iter().filter(|output| output.action != Action::Delete);
    let outputs = outputs.map(|change| {
        let [_, after] = output_sides(change);
        (&*change.name, output(&after, secrets))
    });
    tree(resources, outputs.collect())
}

/// The state as the refresh left it, which includes each output whose new value is already known.
pub fn prior_state(plan: &Plan, secrets: Secrets, sink: EntrySink<'_>) -> Option<Json> {
    let mut state = plan.base.clone();
    plan.refreshed.iter().for_each(|edit| state.edit(edit.clone()));
    let resources = prior_objects(plan, secrets).map(|(addr, provider, kind, value)| {
        let mut json = resource(&addr, provider, kind, &value);
        put(&mut json, "deposed_key", addr.deposed.as_deref());
        if let Some(object) = state.objects.get(&addr) {
            put(&mut json, "depends_on", json!(object.dependencies));
            put(&mut json, "tainted", object.tainted);
        }
        (addr, sink(json))
    });
    let outputs = plan.outputs.iter().filter_map(|change| {
        let [before, after] = output_sides(change);
        let settled = change.action != Action::Delete && after.is_wholly_known();
        let value = if settled { after } else { before };
        (!value.is_null()).then(|| (&*change.name, output(&value, secrets)))
    });
    let (resources, outputs): (BTreeMap<_, _>, Vec<_>) = (resources.collect(), outputs.collect());
    (!resources.is_empty() || !outputs.is_empty()).then(|| {
        json!({
            "format_version": "1.0",
            "terraform_version": LANGUAGE_VERSION.to_string(),
            "values": tree(resources, outputs),
        })
    })
}

fn resource(
    addr: &ObjectAddr,
    provider: &ProviderInstance,
    kind: &ResourceType,
    value: &Value,
) -> Json {
    let mut json = identity(&addr.instance, provider);
    json["schema_version"] = kind.version.into();
    json["sensitive_values"] = masks::sensitive(value);
    put(&mut json, "values", plain(value));
    json
}

fn output(value: &Value, secrets: Secrets) -> Json {
    let mut json = json!({ "sensitive": value.marks().is_sensitive() });
    if value.is_wholly_known() {
        let value = secrets.filter(value, &[]);
        json["value"] = plain(&value);
        json["type"] = value.ty().to_json();
    }
    json
}

fn tree(
    resources: impl IntoIterator<Item = (ObjectAddr, Json)>,
    outputs: Vec<(&str, Json)>,
) -> Json {
    let mut root = Module::default();
    for (addr, resource) in resources {
        let calls = &addr.instance.module.0;
        let module = (1..=calls.len()).fold(&mut root, |parent, depth| {
            parent.children.entry(ModuleInstance(calls[..depth].into()).to_string()).or_default()
        });
        module.resources.push(resource);
    }
    let mut json = json!({});
    json["root_module"] = root.into_json("");
    put(&mut json, "outputs", Json::from_iter(outputs));
    json
}

#[derive(Default)]
struct Module {
    resources: Vec<Json>,
    children: BTreeMap<String, Module>,
}

impl Module {
    fn into_json(self, address: &str) -> Json {
        let children = self.children.into_iter().map(|(address, child)| child.into_json(&address));
        let mut json = json!({});
        put(&mut json, "address", address);
        put(&mut json, "resources", self.resources);
        put(&mut json, "child_modules", Json::from_iter(children));
        json
    }
}
