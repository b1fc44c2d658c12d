//! `hashicorp/recorder`, a provider with an argument, `account`, and nothing behind it.
//!
//! `recorder_object` behaves like `terraform_data`. The data source `recorder_lookup` and the
//! ephemeral `recorder_lease` give their `defaults` back as `outputs`. Each has a `name` for the log.

use prost::Message;
use uuid::Uuid;

use super::msgpack::{self, UNKNOWN};
use super::wire::{self, Encoded};

pub const TYPE_PREFIX: &str = "recorder_";
const TRIGGER: &str = "triggers_replace";

/// `None` for a method that it lacks.
pub fn answer(method: &str, request: &[u8]) -> Option<Vec<u8>> {
    Some(match method {
        "GetProviderSchema" => schema().encode_to_vec(),
        "UpgradeResourceState" => {
            let json = wire::UpgradeRequest::decode(request).unwrap().stored?.json;
            let state = Some(Encoded { json, msgpack: Vec::new() });
            wire::UpgradeResponse { state, ..Default::default() }.encode_to_vec()
        }
        "ReadResource" => {
            let wire::ReadRequest { state, private, .. } = Message::decode(request).unwrap();
            wire::ReadResponse { state, private, ..Default::default() }.encode_to_vec()
        }
        "PlanResourceChange" => plan(Message::decode(request).unwrap()).encode_to_vec(),
        "ApplyResourceChange" => apply(Message::decode(request).unwrap()).encode_to_vec(),
        "ReadDataSource" => {
            let state = with_outputs(&wire::ReadDataRequest::decode(request).unwrap().config);
            wire::ReadDataResponse { state, ..Default::default() }.encode_to_vec()
        }
        "OpenEphemeralResource" => {
            let result = with_outputs(&wire::OpenRequest::decode(request).unwrap().config);
            wire::OpenResponse { result, ..Default::default() }.encode_to_vec()
        }
        "ConfigureProvider" | "CloseEphemeralResource" | "StopProvider" => Vec::new(),
        _ if method.starts_with("Validate") => Vec::new(),
        _ => return None,
    })
}

fn schema() -> wire::SchemaResponse {
    let block = |attributes: &[(&str, &str)]| {
        let attribute = |&(name, ty): &(&str, &str)| {
            let computed = matches!(name, "id" | "output" | "outputs");
            let (name, type_json) = (name.to_owned(), format!("\"{ty}\"").into_bytes());
            wire::Attribute6 {
                name,
                type_json,
                computed,
                optional: !computed,
                ..Default::default()
            }
        };
        let attributes = attributes.iter().map(|it| attribute(it).encode_to_vec()).collect();
        wire::Schema { version: 0, block: Some(wire::Block { attributes, ..Default::default() }) }
    };
    let only = |name: &str, schema: &wire::Schema| {
        [(format!("{TYPE_PREFIX}{name}"), schema.encode_to_vec())].into()
    };
    let (name, any) = (("name", "string"), "dynamic");
    let object = block(&[name, ("id", "string"), ("input", any), ("output", any), (TRIGGER, any)]);
    let lookup = block(&[name, ("defaults", any), ("outputs", any)]);
    wire::SchemaResponse {
        provider: Some(block(&[("account", "string")])),
        resources: only("object", &object),
        data_sources: only("lookup", &lookup),
        ephemeral_resources: only("lease", &lookup),
        capabilities: Some(wire::ServerCapabilities { plans_deletes: true, ..Default::default() }),
        ..Default::default()
    }
}

fn plan(request: wire::PlanRequest) -> wire::PlanResponse {
    let prior = msgpack::attributes(&request.prior);
    let mut response = wire::PlanResponse { private: b"planned".into(), ..Default::default() };
    let planned = msgpack::attributes(&request.proposed).map(|mut planned| {
        let changes = |name: &str| prior.as_ref().is_none_or(|prior| prior[name] != planned[name]);
        let (is_new, input_changes) = (changes(TRIGGER), changes("input"));
        planned.extend(is_new.then(|| ("id".to_owned(), UNKNOWN.to_vec())));
        planned.extend((is_new || input_changes).then(|| ("output".to_owned(), UNKNOWN.to_vec())));
        planned
    });
    let selector = Some(wire::step::Selector::Attribute(TRIGGER.to_owned()));
    if prior.is_some() && planned.is_some() {
        response.requires_replace.push(wire::Path { steps: vec![wire::Step { selector }] });
    }
    wire::PlanResponse { planned: msgpack::object(planned), ..response }
}

fn apply(request: wire::ApplyRequest) -> wire::ApplyResponse {
    let object = msgpack::attributes(&request.planned).map(|mut object| {
        if msgpack::to_json(&request.prior).is_null() {
            object.insert("id".to_owned(), msgpack::string(&Uuid::new_v4().to_string()));
        }
        object.insert("output".to_owned(), object["input"].clone());
        object
    });
    let state = msgpack::object(object);
    wire::ApplyResponse { state, private: b"applied".into(), ..Default::default() }
}

fn with_outputs(config: &Option<Encoded>) -> Option<Encoded> {
    let mut object = msgpack::attributes(config)?;
    object.insert("outputs".to_owned(), object["defaults"].clone());
    msgpack::object(Some(object))
}
