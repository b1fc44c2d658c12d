//! One object as a state file has it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::Unused;
use crate::module::addr::{InstanceAddr, InstanceKey, ObjectAddr, ProviderInstance, ResourceAddr};
use crate::state::{Attributes, Object};
use crate::value::{Path, Step};

#[derive(Serialize, Deserialize)]
pub struct InstanceEntry {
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
    other: Unused,
}

#[derive(Serialize, Deserialize)]
struct StepEntry {
    #[serde(rename = "type")]
    kind: String,
    value: Json,
}

impl InstanceEntry {
    pub fn of(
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
    pub fn read(
        self,
        block: &InstanceAddr,
        shared: Option<&ProviderInstance>,
    ) -> Result<(ObjectAddr, Object), &'static str> {
        let key = self.index_key.map(|key| instance_key(&key).ok_or("has an invalid key"));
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
            hidden: Vec::new(),
            also_hidden: Vec::new(),
            import_secrets: Vec::new(),
            applied: None,
            private: self.private,
            dependencies: self.dependencies.into(),
            create_before_destroy: self.create_before_destroy,
            tainted: match self.status.as_str() {
                "" => false,
                "tainted" => true,
                _ => return Err("has an unknown status"),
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
