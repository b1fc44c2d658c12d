//! The version 4 state file, with its fields in the order in which OpenTofu writes them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::module::LANGUAGE_VERSION;
use crate::module::addr::{
    InstanceAddr, InstanceKey, Mode, ModuleInstance, ObjectAddr, ProviderInstance, Resource,
    ResourceAddr,
};
use crate::state::{Attributes, Object, Output, State};
use crate::value::{Name, Path, Step};

const VERSION: u64 = 4;

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("it is encrypted, and aplomb does not support encrypted state files yet")]
    Encrypted,
    #[error("it has format version {0}, and aplomb reads only version {VERSION}")]
    Version(u64),
    #[error("it is damaged: {0}")]
    Json(#[from] serde_json::Error),
    #[error("it is damaged: {0}")]
    Content(String),
}

/// Enough to tell what kind of file this is.
#[derive(Deserialize)]
struct Envelope {
    version: Option<u64>,
    encryption_version: Option<IgnoredAny>,
}

#[derive(Serialize, Deserialize)]
struct Document {
    version: u64,
    #[serde(default)]
    terraform_version: String,
    #[serde(default)]
    serial: u64,
    #[serde(default)]
    lineage: String,
    #[serde(default)]
    outputs: BTreeMap<Name, Output>,
    #[serde(default)]
    resources: Vec<ResourceEntry>,
    /// Every plan works these out again.
    #[serde(skip_deserializing)]
    check_results: (),
}

#[derive(Serialize, Deserialize)]
struct ResourceEntry {
    #[serde(default, skip_serializing_if = "ModuleInstance::is_root")]
    module: ModuleInstance,
    mode: String,
    #[serde(rename = "type")]
    kind: Name,
    name: Name,
    /// Absent when each instance names its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    provider: Option<ProviderInstance>,
    instances: Vec<InstanceEntry>,
}

#[derive(Serialize, Deserialize)]
struct InstanceEntry {
    #[serde(skip_serializing_if = "Option::is_none")]
    index_key: Option<Json>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    status: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    deposed: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    provider: Option<ProviderInstance>,
    #[serde(default)]
    schema_version: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    attributes: Option<serde_json::Map<String, Json>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    attributes_flat: Option<BTreeMap<String, String>>,
    sensitive_attributes: Option<Vec<Vec<StepEntry>>>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    private: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    dependencies: Vec<ResourceAddr>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    create_before_destroy: bool,
    #[serde(flatten)]
    other: BTreeMap<String, Json>,
}

#[derive(Serialize, Deserialize)]
struct StepEntry {
    #[serde(rename = "type")]
    kind: String,
    value: Json,
}

pub fn decode(bytes: &[u8]) -> Result<State, FormatError> {
    match serde_json::from_slice(bytes)? {
        Envelope { encryption_version: Some(_), .. } => return Err(FormatError::Encrypted),
        Envelope { version: Some(other), .. } if other != VERSION => {
            return Err(FormatError::Version(other));
        }
        _ => {}
    }
    let Document { serial, lineage, outputs, resources, .. } = serde_json::from_slice(bytes)?;
    let mut state = State { lineage, serial, outputs, ..State::default() };
    for ResourceEntry { module, mode, kind, name, provider, instances } in resources {
        let known = [Mode::Managed, Mode::Data].into_iter().find(|known| known.as_str() == mode);
        let mode = known.ok_or_else(|| {
            FormatError::Content(format!("{kind}.{name} has the unknown mode {mode:?}"))
        })?;
        let block = InstanceAddr { module, resource: Resource { mode, kind, name }, key: None };
        for entry in instances {
            let (addr, object) = entry
                .read(&block, provider.as_ref())
                .map_err(|fault| FormatError::Content(format!("an instance of {block} {fault}")))?;
            if state.objects.insert(addr.clone(), Arc::new(object)).is_some() {
                return Err(FormatError::Content(format!("{addr} is in it twice")));
            }
        }
    }
    Ok(state)
}

pub fn encode(state: &State) -> Result<Vec<u8>, serde_json::Error> {
    let mut blocks: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (addr, object) in &state.objects {
        let InstanceAddr { module, resource, .. } = &addr.instance;
        blocks.entry((module.to_string(), resource, module)).or_default().push((addr, &**object));
    }
    let resources = blocks.into_iter().map(|((_, resource, module), objects)| {
        let shared = objects.first().map(|(_, first)| &first.provider).filter(|first| {
            first.key.is_none() && objects.iter().all(|(_, object)| object.provider == **first)
        });
        let instances =
            objects.iter().map(|(addr, object)| InstanceEntry::of(addr, object, shared.is_none()));
        Ok(ResourceEntry {
            module: module.clone(),
            mode: resource.mode.as_str().to_owned(),
            kind: resource.kind.clone(),
            name: resource.name.clone(),
            provider: shared.cloned(),
            instances: instances.collect::<Result<_, _>>()?,
        })
    });
    let mut bytes = serde_json::to_vec(&Document {
        version: VERSION,
        terraform_version: LANGUAGE_VERSION.to_string(),
        serial: state.serial,
        lineage: state.lineage.clone(),
        outputs: state.outputs.clone(),
        resources: resources.collect::<Result<_, serde_json::Error>>()?,
        check_results: (),
    })?;
    bytes.push(b'\n');
    Ok(bytes)
}

impl InstanceEntry {
    fn of(
        addr: &ObjectAddr,
        object: &Object,
        with_provider: bool,
    ) -> Result<Self, serde_json::Error> {
        let (attributes, attributes_flat) = match &object.attributes {
            Attributes::Json(text) => (Some(serde_json::from_str(text)?), None),
            Attributes::Flat(flat) => (None, Some(flat.clone())),
        };
        let steps = |path: &Path| path.steps().iter().map(StepEntry::of).collect();
        Ok(Self {
            index_key: addr.instance.key.as_ref().map(|key| match key {
                InstanceKey::Index(index) => json!(index),
                InstanceKey::Name(name) => json!(name),
            }),
            status: if object.tainted { "tainted" } else { "" }.to_owned(),
            deposed: addr.deposed.as_deref().unwrap_or_default().to_owned(),
            provider: with_provider.then(|| object.provider.clone()),
            schema_version: object.schema_version,
            attributes,
            attributes_flat,
            sensitive_attributes: Some(object.sensitive.iter().map(steps).collect()),
            private: object.private.clone(),
            dependencies: object.dependencies.to_vec(),
            create_before_destroy: object.create_before_destroy,
            other: object.other.clone(),
        })
    }

    /// The error is the end of a sentence about the instance.
    fn read(
        self,
        block: &InstanceAddr,
        shared: Option<&ProviderInstance>,
    ) -> Result<(ObjectAddr, Object), String> {
        let key = self
            .index_key
            .map(|key| instance_key(&key).ok_or(format!("has the invalid key {key}")));
        let addr = ObjectAddr {
            instance: InstanceAddr { key: key.transpose()?, ..block.clone() },
            deposed: (!self.deposed.is_empty()).then(|| self.deposed.into()),
        };
        // A step into a set has no counterpart here. The path ends before it, which hides more.
        let path = |steps: &Vec<StepEntry>| steps.iter().map_while(StepEntry::read).collect();
        let object = Object {
            provider: self.provider.or_else(|| shared.cloned()).ok_or("has no provider")?,
            schema_version: self.schema_version,
            attributes: match (self.attributes, self.attributes_flat) {
                (None, Some(flat)) => Attributes::Flat(flat),
                (fields, _) => {
                    Attributes::Json(Json::Object(fields.unwrap_or_default()).to_string())
                }
            },
            sensitive: self.sensitive_attributes.iter().flatten().map(path).collect(),
            also_hidden: Vec::new(),
            private: self.private,
            dependencies: self.dependencies.into(),
            create_before_destroy: self.create_before_destroy,
            tainted: match self.status.as_str() {
                "" => false,
                "tainted" => true,
                other => return Err(format!("has the unknown status {other:?}")),
            },
            other: self.other,
        };
        Ok((addr, object))
    }
}

fn instance_key(json: &Json) -> Option<InstanceKey> {
    match json.as_str() {
        Some(name) => Some(InstanceKey::Name(name.into())),
        None => json.as_u64()?.try_into().ok().map(InstanceKey::Index),
    }
}

impl StepEntry {
    fn of(step: &Step) -> Self {
        let (kind, value) = match step {
            Step::Attr(name) => ("get_attr", json!(name)),
            Step::Key(key) => ("index", json!({ "value": key, "type": "string" })),
            Step::Index(index) => ("index", json!({ "value": index, "type": "number" })),
        };
        Self { kind: kind.to_owned(), value }
    }

    fn read(&self) -> Option<Step> {
        if self.kind == "get_attr" {
            return Some(Step::Attr(self.value.as_str()?.into()));
        }
        Some(match instance_key(self.value.get("value")?)? {
            InstanceKey::Index(index) => Step::Index(index),
            InstanceKey::Name(key) => Step::Key(key),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EVERYTHING: &str = r#"{"version":4,"terraform_version":"1.11.5","serial":7,"lineage":"l",
        "outputs":{"n":{"value":[12345678901234567890123.5],"type":["set","number"],"sensitive":true}},
        "resources":[
        {"mode":"data","type":"t","name":"d","provider":"provider[\"h.io/n/p\"]","instances":[
            {"schema_version":0,"attributes_flat":{"a.#":"0"},"sensitive_attributes":[]}]},
        {"mode":"managed","type":"t","name":"a","instances":[
            {"index_key":2,"provider":"provider[\"h.io/n/p\"].by[\"eu\"]","schema_version":1,
             "attributes":{"n":0.10000000000000000000001},"sensitive_attributes":[]},
            {"index_key":10,"provider":"provider[\"h.io/n/p\"].by[\"us\"]","schema_version":1,
             "attributes":{},"sensitive_attributes":[]}]},
        {"module":"module.m[\"k\"]","mode":"managed","type":"t","name":"b",
         "provider":"module.m.provider[\"h.io/n/p\"].other","instances":[
            {"index_key":"x","status":"tainted","schema_version":0,"attributes":{"id":"new"},
             "sensitive_attributes":[[{"type":"get_attr","value":"a"},
                {"type":"index","value":{"type":"number","value":0}},
                {"type":"index","value":{"type":"string","value":"k"}}]],
             "private":"bnVsbA==","dependencies":["data.t.d","module.m.t.c"],"create_before_destroy":true,
             "identity":{"n":123456789012345678901234567890123456789012},"identity_schema_version":3},
            {"index_key":"x","deposed":"0a1b2c3d","schema_version":0,"attributes":{"id":"old"},
             "sensitive_attributes":[]}]}],
        "check_results":null}"#;

    #[test]
    fn a_file_is_written_back_as_it_was_read() {
        let state = decode(EVERYTHING.as_bytes()).unwrap();
        let written = String::from_utf8(encode(&state).unwrap()).unwrap();
        assert_eq!(written, EVERYTHING.split_whitespace().collect::<String>() + "\n");
        let object = &state.objects[&r#"module.m["k"].t.b["x"]"#.parse().unwrap()];
        assert!(object.tainted && object.create_before_destroy);
        assert_eq!(object.sensitive[0].to_string(), r#"a[0]["k"]"#);
    }

    #[test]
    fn anything_else_is_refused_with_its_cause() {
        let edited = |from: &str, to: &str| EVERYTHING.replacen(from, to, 1);
        let table = [
            (r#"{"version":3,"modules":[]}"#.to_owned(), "format version 3"),
            (r#"{"encryption_version":"v0","encrypted_data":"x"}"#.to_owned(), "encrypted"),
            (" \n".to_owned(), "damaged: EOF"),
            ("{}".to_owned(), "missing field `version`"),
            (EVERYTHING[..300].to_owned(), "damaged: EOF"),
            (edited(r#""data""#, r#""odd""#), r#"t.d has the unknown mode "odd""#),
            (edited("tainted", "odd"), r#"module.m["k"].t.b has the unknown status "odd""#),
            (edited(r#""index_key":2"#, r#""index_key":-1"#), "t.a has the invalid key -1"),
            (edited(r#""index_key":2"#, r#""index_key":10"#), "t.a[10] is in it twice"),
            (edited(r#""provider":"provider[\"h.io/n/p\"]","#, ""), "data.t.d has no provider"),
            (edited(r#"provider[\"h.io/n/p\"]"#, "provider.p"), "provider.p"),
        ];
        for (text, cause) in table {
            let error = decode(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause), "{cause} is not in: {error}");
        }
    }
}
