//! The version 4 state file, with its fields in the order in which OpenTofu writes them.

mod instance;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::module::LANGUAGE_VERSION;
use crate::module::addr::{
    InstanceAddr, Mode, ModuleInstance, ProviderInstance, ProviderSource, Resource,
};
use crate::state::object::StoredOutput;
use crate::state::{Output, State};
use crate::value::Name;
use instance::InstanceEntry;

const VERSION: u64 = 4;

/// The fields that aplomb does not use, and writes back as they were.
type Unused = BTreeMap<String, Json>;

/// It names places in the file, and never quotes a value, since any may be a secret.
#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error(
        "it is encrypted. Run `tofu state pull > state.json` in the root module's folder, with its \
         keys at hand, and use that decrypted copy"
    )]
    Encrypted,
    #[error(
        "it has format version {0}, and aplomb reads only version {VERSION}, to which \
         `tofu state pull` converts older ones"
    )]
    Version(u64),
    #[error(
        "it is in {0}, which PowerShell may write for `>`. Save it as UTF-8 without a byte order mark"
    )]
    Encoding(&'static str),
    #[error("it is damaged: {0}")]
    Content(String),
}

impl From<serde_json::Error> for FormatError {
    fn from(error: serde_json::Error) -> Self {
        let (message, line, column) = (error.to_string(), error.line(), error.column());
        Self::Content(if error.is_data() && !message.starts_with("missing field") {
            format!("what ends at line {line} column {column} does not belong there")
        } else {
            message
        })
    }
}

/// What a file holds beside its objects and outputs. The engine uses none of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Extras {
    terraform_version: Option<String>,
    check_results: Json,
    top: Unused,
    resources: BTreeMap<String, Unused>,
    outputs: BTreeMap<Name, Unused>,
}

impl Extras {
    /// Drops what describes the run that wrote the file, once another has followed it.
    pub fn forget_last_run(&mut self) {
        (self.terraform_version, self.check_results) = (None, Json::Null);
    }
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
    terraform_version: Option<String>,
    #[serde(default)]
    serial: u64,
    #[serde(default)]
    lineage: String,
    #[serde(default)]
    outputs: BTreeMap<Name, OutputEntry>,
    #[serde(default)]
    resources: Vec<ResourceEntry>,
    #[serde(default)]
    check_results: Json,
    #[serde(flatten)]
    other: Unused,
}

#[derive(Serialize, Deserialize)]
struct OutputEntry {
    value: Json,
    #[serde(rename = "type")]
    ty: Json,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    sensitive: bool,
    #[serde(flatten)]
    other: Unused,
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
    provider: Option<String>,
    instances: Vec<InstanceEntry>,
    #[serde(flatten)]
    other: Unused,
}

pub fn decode(bytes: &[u8]) -> Result<State, FormatError> {
    match bytes {
        [0xef, 0xbb, 0xbf, ..] => {
            return Err(FormatError::Encoding("UTF-8 with a byte order mark"));
        }
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
            return Err(FormatError::Encoding("UTF-32"));
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{', 0, _, 0, ..] | [0, b'{', ..] => {
            return Err(FormatError::Encoding("UTF-16"));
        }
        _ => {}
    }
    match serde_json::from_slice(bytes)? {
        Envelope { encryption_version: Some(_), .. } => return Err(FormatError::Encrypted),
        Envelope { version: Some(other), .. } if other != VERSION => {
            return Err(FormatError::Version(other));
        }
        _ => {}
    }
    let Document {
        terraform_version,
        serial,
        lineage,
        outputs,
        resources,
        check_results,
        other,
        ..
    } = serde_json::from_slice(bytes)?;
    let extras = Extras { terraform_version, check_results, top: other, ..Extras::default() };
    let mut state = State { lineage, serial, extras, ..State::default() };
    for (name, OutputEntry { value, ty, sensitive, other }) in outputs {
        let output = Output::try_from(StoredOutput { value, ty, sensitive, hidden: Vec::new() })
            .map_err(|_| {
                FormatError::Content(format!(
                    "the output {name:?} does not have the type that it states"
                ))
            })?;
        state.extras.outputs.extend((!other.is_empty()).then(|| (name.clone(), other)));
        state.outputs.insert(name, output);
    }
    for ResourceEntry { module, mode, kind, name, provider, instances, other } in resources {
        let known = [Mode::Managed, Mode::Data].into_iter().find(|known| known.as_str() == mode);
        let mode = known
            .ok_or_else(|| FormatError::Content(format!("{kind}.{name} has an unknown mode")))?;
        let block = InstanceAddr { module, resource: Resource { mode, kind, name }, key: None };
        let invalid = || FormatError::Content(format!("{block} has an invalid provider address"));
        let provider = provider.map(|text| provider_of(&text).ok_or_else(invalid)).transpose()?;
        state.extras.resources.extend((!other.is_empty()).then(|| (block.to_string(), other)));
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

/// Before 0.13, Terraform wrote `provider.NAME`. That means what the name implies today.
fn provider_of(text: &str) -> Option<ProviderInstance> {
    text.parse().ok().or_else(|| {
        let (module, rest) = text.rsplit_once("provider.")?;
        let (name, alias) = rest.split_at(rest.find('.').unwrap_or(rest.len()));
        let source = ProviderSource::implied(name).ok()?;
        format!("{module}provider[\"{source}\"]{alias}").parse().ok()
    })
}

pub fn encode(state: &State) -> Result<Vec<u8>, serde_json::Error> {
    let extras = &state.extras;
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
        let block = InstanceAddr { module: module.clone(), resource: resource.clone(), key: None };
        Ok(ResourceEntry {
            other: extras.resources.get(&block.to_string()).cloned().unwrap_or_default(),
            module: module.clone(),
            mode: resource.mode.as_str().to_owned(),
            kind: resource.kind.clone(),
            name: resource.name.clone(),
            provider: shared.map(ToString::to_string),
            instances: instances.collect::<Result<_, _>>()?,
        })
    });
    let outputs = state.outputs.iter().map(|(name, output)| {
        let StoredOutput { value, ty, sensitive, .. } = output.clone().into();
        let other = extras.outputs.get(name).cloned().unwrap_or_default();
        (name.clone(), OutputEntry { value, ty, sensitive, other })
    });
    let mut bytes = serde_json::to_vec(&Document {
        version: VERSION,
        terraform_version: extras.terraform_version.clone().or(Some(LANGUAGE_VERSION.to_string())),
        serial: state.serial,
        lineage: state.lineage.clone(),
        outputs: outputs.collect(),
        resources: resources.collect::<Result<_, serde_json::Error>>()?,
        check_results: extras.check_results.clone(),
        other: extras.top.clone(),
    })?;
    bytes.push(b'\n');
    Ok(bytes)
}
