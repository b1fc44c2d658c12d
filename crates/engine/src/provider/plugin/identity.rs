//! Resource identities between their stored form and their messages.

use std::collections::BTreeMap;

use super::wire::{self, StoredAttributes};
use super::{Plugin, schema, values};
use crate::lang::Diagnostic;
use crate::provider::{Attribute, Block, Identity, ResourceType, stored};
use crate::value::{Type, Value, json};

pub type IdentitySchemas = BTreeMap<String, IdentitySchema>;

pub struct IdentitySchema {
    version: u64,
    /// An attribute is required if an import must give it.
    block: Block,
}

impl Plugin {
    /// `identity` in the provider's current version. A type that has no identity is sent none.
    pub(super) async fn identity_message(
        &self,
        kind: &ResourceType,
        identity: Option<&Identity>,
    ) -> Result<Option<wire::Identity>, Diagnostic> {
        let Some(identity) = identity else { return Ok(None) };
        let Some(schema) = self.identity_schema(kind).await? else { return Ok(None) };
        if identity.version > schema.version {
            let advice = format!(
                "it is stored with identity version {} of `{}`, and this provider has version {}: \
                 use a newer provider",
                identity.version, kind.name, schema.version
            );
            return Err(Diagnostic::error("a newer provider wrote this object").detail(advice));
        }
        if identity.version < schema.version {
            let request = wire::UpgradeIdentityRequest {
                type_name: kind.name.to_string(),
                version: identity.version,
                stored: Some(raw(identity)),
            };
            return Ok(self.connection.call(request).await.answer()?.identity);
        }
        let (mut data, ty) = (identity.data.clone(), &schema.block.ty);
        stored::prune(&mut data, ty);
        let value = json::decode(&data, ty).map_err(stored::unreadable)?;
        Ok(Some(wire::Identity { data: values::encode(&value, ty)? }))
    }

    /// An identity that a plan leaves partly unknown counts as none.
    pub(super) async fn stored_identity(
        &self,
        kind: &ResourceType,
        message: Option<wire::Identity>,
    ) -> Result<Option<Identity>, Diagnostic> {
        let Some(message) = message else { return Ok(None) };
        let Some(schema) = self.identity_schema(kind).await? else { return Ok(None) };
        let misfit = |cause| {
            let name = &self.connection.name;
            Diagnostic::error(format!(
                "{name} answered with an identity that does not fit its schema"
            ))
            .detail(cause)
        };
        let value = values::decode(message.data, &schema.block.ty).map_err(misfit)?;
        if value.is_null() || !value.is_wholly_known() {
            return Ok(None);
        }
        let data = json::encode(&value, &schema.block.ty).map_err(misfit)?;
        Ok(Some(Identity { version: schema.version, data }))
    }

    /// The identity that an `import` block gives.
    pub(super) async fn written_identity(
        &self,
        kind: &ResourceType,
        written: &Value,
    ) -> Result<wire::Identity, Diagnostic> {
        let schema = self.identity_schema(kind).await?.ok_or_else(|| {
            Diagnostic::error(format!("`{}` cannot be imported by identity", kind.name))
                .detail("its provider gives it none: import it by `id`")
        })?;
        let value = completed(&schema.block, written).map_err(|cause| {
            Diagnostic::error(format!("this is no identity of a `{}`", kind.name)).detail(cause)
        })?;
        Ok(wire::Identity { data: values::encode(&value, &schema.block.ty)? })
    }

    async fn identity_schema(
        &self,
        kind: &ResourceType,
    ) -> Result<Option<&IdentitySchema>, Diagnostic> {
        let fetch = async || {
            let reply = self.connection.call_if_served(wire::IdentitySchemasRequest {}).await;
            schemas(reply.answer()?).map_err(|cause| schema::unusable(&self.connection, &cause))
        };
        Ok(self.announcement.identities.get_or_try_init(fetch).await?.get(&*kind.name))
    }
}

pub(super) fn schemas(response: wire::IdentitySchemasResponse) -> schema::Parsed<IdentitySchemas> {
    let read = |(name, message): (String, wire::IdentitySchema)| {
        let attributes = message.attributes.into_iter().map(|attribute| {
            let required = attribute.required_for_import;
            let read = if required { Attribute::required } else { Attribute::optional };
            Ok((attribute.name.into(), read(Type::from_json_bytes(&attribute.type_json)?)))
        });
        let block = Block::new(attributes.collect::<schema::Parsed<_>>()?, BTreeMap::new());
        Ok((name, IdentitySchema { version: message.version, block }))
    };
    response.schemas.into_iter().map(read).collect()
}

pub fn raw(identity: &Identity) -> StoredAttributes {
    StoredAttributes { json: identity.data.to_string().into_bytes(), ..Default::default() }
}

/// `written` with the types of `block`, and null for what it may leave out.
fn completed(block: &Block, written: &Value) -> Result<Value, String> {
    let given = written.fields().ok_or("an object is required")?;
    if let Some(extra) = given.keys().find(|name| !block.attributes.contains_key(*name)) {
        return Err(format!("it has no attribute `{extra}`"));
    }
    let fields = block.attributes.iter().map(|(name, attribute)| {
        let value = given.get(name).cloned().unwrap_or(Value::NULL);
        if attribute.required && value.is_null() {
            return Err(format!("the attribute `{name}` is required"));
        }
        let value = value.convert(&attribute.ty).map_err(|cause| format!("`{name}`: {cause}"))?;
        Ok((name.clone(), value))
    });
    Ok(Value::object(fields.collect::<Result<Vec<_>, _>>()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_written_identity_is_converted_and_its_faults_are_named() {
        let block = Block::of([
            ("name", Attribute::required(Type::String)),
            ("region", Attribute::optional(Type::String)),
        ]);
        let whole = Value::object([("name", "1".into()), ("region", Value::null(Type::String))]);
        let table = [
            (Value::object([("name", 1_i64.into())]), Ok(whole)),
            (Value::object([("region", "a".into())]), Err("the attribute `name` is required")),
            (Value::object([("zone", "a".into())]), Err("it has no attribute `zone`")),
            ("a".into(), Err("an object is required")),
        ];
        for (written, expected) in table {
            assert_eq!(completed(&block, &written), expected.map_err(str::to_owned));
        }
    }
}
