//! Between objects as they are stored and as the engine works with them.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::module::addr::{Mode, ProviderInstance};
use crate::provider::ResourceType;
use crate::state::{Attributes, Object, storable};
use crate::value::{PathError, Value, json};

impl Object {
    /// An object with nothing in it yet.
    pub(super) fn blank(provider: &ProviderInstance) -> Self {
        Self {
            provider: provider.clone(),
            schema_version: 0,
            attributes: Attributes::Json(String::new()),
            sensitive: Vec::new(),
            also_hidden: Vec::new(),
            private: String::new(),
            dependencies: Arc::default(),
            create_before_destroy: false,
            tainted: false,
            other: Default::default(),
        }
    }

    /// The same record for a new value. Unknowns are stored as null.
    pub(super) fn holding(
        &self,
        kind: &ResourceType,
        value: &Value,
        private: &[u8],
    ) -> Result<Self, PathError> {
        let attributes = storable(value, &kind.block.ty)?.to_string();
        let everything = kind.block.mark_sensitive(value).sensitive_paths();
        // OpenTofu leaves a data source's own sensitive attributes out of its state.
        let sensitive =
            if kind.mode == Mode::Managed { everything.clone() } else { value.sensitive_paths() };
        Ok(Self {
            schema_version: kind.version,
            attributes: Attributes::Json(attributes),
            also_hidden: everything.into_iter().filter(|path| !sensitive.contains(path)).collect(),
            sensitive,
            private: BASE64_STANDARD.encode(private),
            ..self.clone()
        })
    }

    pub(super) fn private_bytes(&self) -> Result<Vec<u8>, base64::DecodeError> {
        BASE64_STANDARD.decode(&self.private)
    }

    /// Reads the attributes without a provider, which works only while the schema is the same.
    pub(super) fn decode(&self, kind: &ResourceType) -> Option<Value> {
        let Attributes::Json(text) = &self.attributes else { return None };
        let value = json::decode(&serde_json::from_str(text).ok()?, &kind.block.ty).ok()?;
        Some(kind.block.mark_sensitive(&value.with_sensitive_paths(&self.sensitive)))
    }
}
