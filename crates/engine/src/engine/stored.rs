//! Between objects as they are stored and as the engine works with them.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::module::addr::Mode;
use crate::provider::{Identity, Remote, ResourceType};
use crate::state::{Attributes, Object, storable};
use crate::value::{PathError, Value, json};

// As Terraform names them in a state file.
const IDENTITY: &str = "identity";
const IDENTITY_VERSION: &str = "identity_schema_version";
// As OpenTofu names it.
const SKIP_DESTROY: &str = "skip_destroy";

/// What the engine reads from an [`Object`], and writes to it.
pub(super) trait StoredObject: Sized {
    /// The same record for a new value. Unknowns are stored as null.
    fn holding(&self, kind: &ResourceType, remote: &Remote) -> Result<Self, PathError>;

    /// Whether its block had `destroy = false` when it was last applied.
    fn skips_destroy(&self) -> bool;

    fn set_skip_destroy(&mut self, skip: bool);

    /// `value` with what is stored beside it for the provider.
    fn remote(&self, value: Value) -> Result<Remote, base64::DecodeError>;

    /// Reads the attributes without a provider, which works only while the schema is the same.
    fn decode(&self, kind: &ResourceType) -> Option<Value>;

    /// `value` with the marks that are stored.
    fn mark(&self, value: &Value) -> Value;
}

impl StoredObject for Object {
    fn holding(&self, kind: &ResourceType, remote: &Remote) -> Result<Self, PathError> {
        let Remote { value, private, identity } = remote;
        let mut other = self.other.clone();
        if let Some(Identity { version, data }) = identity {
            other.extend([
                (IDENTITY.into(), data.clone()),
                (IDENTITY_VERSION.into(), (*version).into()),
            ]);
        }
        let attributes = storable(value, &kind.block.ty)?.to_string();
        let mut everything = kind.block.mark_sensitive(value).sensitive_paths();
        everything.extend(kind.unmarked_secrets());
        // OpenTofu leaves a data source's own sensitive attributes out of its state.
        let sensitive =
            if kind.mode == Mode::Managed { everything.clone() } else { value.sensitive_paths() };
        Ok(Self {
            schema_version: kind.version,
            attributes: Attributes::Json(attributes),
            also_hidden: everything.into_iter().filter(|path| !sensitive.contains(path)).collect(),
            sensitive,
            hidden: value.hidden_paths(),
            private: BASE64_STANDARD.encode(private),
            other,
            ..self.clone()
        })
    }

    fn skips_destroy(&self) -> bool {
        self.other.get(SKIP_DESTROY).is_some_and(|flag| *flag == true)
    }

    fn set_skip_destroy(&mut self, skip: bool) {
        self.other.remove(SKIP_DESTROY);
        self.other.extend(skip.then(|| (SKIP_DESTROY.into(), true.into())));
    }

    fn remote(&self, value: Value) -> Result<Remote, base64::DecodeError> {
        let version =
            self.other.get(IDENTITY_VERSION).and_then(|version| version.as_u64()).unwrap_or(0);
        let identity = self
            .other
            .get(IDENTITY)
            .filter(|data| !data.is_null())
            .map(|data| Identity { version, data: data.clone() });
        Ok(Remote { value, private: BASE64_STANDARD.decode(&self.private)?, identity })
    }

    fn decode(&self, kind: &ResourceType) -> Option<Value> {
        let Attributes::Json(text) = &self.attributes else { return None };
        let value = json::decode(&serde_json::from_str(text).ok()?, &kind.block.ty).ok()?;
        Some(kind.block.mark_sensitive(&self.mark(&value)))
    }

    fn mark(&self, value: &Value) -> Value {
        value.with_sensitive_paths(&self.sensitive).with_hidden_paths(&self.hidden)
    }
}
