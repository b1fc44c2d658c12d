//! A stored object and a stored output, and the JSON that a journal keeps them as.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::module::addr::{ProviderInstance, ResourceAddr};
use crate::value::{Path, PathError, Type, Value, json};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub provider: ProviderInstance,
    pub schema_version: u64,
    pub attributes: Attributes,
    /// Where the object's values are marked sensitive.
    pub sensitive: Vec<Path>,
    /// Where they have the hidden mark. A state file leaves these out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hidden: Vec<Path>,
    /// Further places to hide when it is shown without its schema. A state file leaves these out.
    pub also_hidden: Vec<Path>,
    /// The secrets in the id or identity that imported it. Its attributes repeat them without a
    /// mark, also once the `import` block is gone. A state file leaves these out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub import_secrets: Vec<String>,
    /// Only the daemon records it, and a state file leaves it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied: Option<Arc<AppliedConfig>>,
    /// The provider's own data, in base64.
    pub private: String,
    /// Every resource that it depended on, directly or not. Deletions are ordered by these.
    pub dependencies: Arc<[ResourceAddr]>,
    pub create_before_destroy: bool,
    /// Its creation did not finish, so the next plan replaces it.
    pub tainted: bool,
    /// Fields of a state file that this engine does not use, kept so that nothing is lost.
    pub other: BTreeMap<String, Json>,
}

/// The configuration that an object was last given. It may hold secrets.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct AppliedConfig {
    /// The text of a JSON object, without the arguments that were null.
    pub json: String,
    /// The places that were write-only or unknown.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unrecorded: Vec<Path>,
    /// The places that refer to an object which a correction has changed since.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outdated: Vec<Path>,
}

/// Only a provider can say what these mean, given their schema version.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attributes {
    /// The text of a JSON object.
    Json(String),
    /// The form of Terraform 0.11, which stays in a state file until the object is next written.
    Flat(BTreeMap<String, String>),
}

/// The value is wholly known, and has no marks but hidden ones.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "StoredOutput", into = "StoredOutput")]
pub struct Output {
    pub value: Value,
    pub sensitive: bool,
}

#[derive(Serialize, Deserialize)]
pub struct StoredOutput {
    pub value: Json,
    #[serde(rename = "type")]
    pub ty: Json,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sensitive: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hidden: Vec<Path>,
}

impl Output {
    /// As a state file has it.
    pub fn unmarked(&self) -> Self {
        Self { value: self.value.unmarked_deep(), ..*self }
    }
}

impl Object {
    /// An object with nothing in it yet.
    pub fn blank(provider: &ProviderInstance) -> Self {
        Self {
            provider: provider.clone(),
            schema_version: 0,
            attributes: Attributes::Json(String::new()),
            sensitive: Vec::new(),
            hidden: Vec::new(),
            also_hidden: Vec::new(),
            import_secrets: Vec::new(),
            applied: None,
            private: String::new(),
            dependencies: Arc::default(),
            create_before_destroy: false,
            tainted: false,
            other: Default::default(),
        }
    }
}

/// The JSON reader stops at 128 levels. A type takes two for each of its own, and the state file
/// has some around it.
const MAX_DEPTH: usize = 56;

/// A value as the JSON that is stored, with null for each unknown. Refuses what could not be read back.
pub fn storable(value: &Value, constraint: &Type) -> Result<Json, PathError> {
    fn exceeds(ty: &Type, depth: usize) -> bool {
        ty.members().iter().any(|member| depth == 0 || exceeds(member, depth - 1))
    }
    if exceeds(&value.ty(), MAX_DEPTH) {
        return Err(PathError::new(format!("it is nested more than {MAX_DEPTH} levels deep")));
    }
    json::encode(&value.unknowns_as_null(), constraint)
}

impl From<Output> for StoredOutput {
    fn from(Output { value, sensitive }: Output) -> Self {
        let ty = value.ty();
        // The engine refuses an output that JSON cannot hold before it gets here.
        Self {
            value: json::encode(&value, &ty).unwrap_or_default(),
            ty: ty.to_json(),
            sensitive,
            hidden: value.hidden_paths(),
        }
    }
}

impl TryFrom<StoredOutput> for Output {
    type Error = PathError;

    fn try_from(stored: StoredOutput) -> Result<Self, PathError> {
        let StoredOutput { value, ty, sensitive, hidden } = stored;
        let ty = Type::from_json(&ty).map_err(PathError::new)?;
        Ok(Self { value: json::decode(&value, &ty)?.with_hidden_paths(&hidden), sensitive })
    }
}

/// Shows no attributes, because they may be secret.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Object").field("provider", &self.provider).finish_non_exhaustive()
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Output").field("sensitive", &self.sensitive).finish_non_exhaustive()
    }
}
