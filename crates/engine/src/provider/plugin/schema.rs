//! Reads what a plugin announces about itself.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;

use prost::Message;
use tokio::sync::OnceCell;

use super::connection::Connection;
use super::identity::{self, IdentitySchemas};
use super::wire::{self, Attribute5, Attribute6, Protocol, SchemaResponse};
use crate::lang::Diagnostic;
use crate::module::addr::Mode;
use crate::provider::schema::Decoder;
use crate::provider::{
    Attribute, Block, NestedBlock, Nesting, Parameter, ProviderSchema, ResourceType, Signature,
};
use crate::value::{Name, Type};

/// The same for every process of one binary.
pub struct Announcement {
    pub schema: Arc<ProviderSchema>,
    pub(super) capabilities: wire::ServerCapabilities,
    /// By resource type. If the provider failed to give them, it is asked when an identity is met.
    pub(super) identities: OnceCell<IdentitySchemas>,
}

pub(super) type Parsed<T> = Result<T, Box<dyn Error>>;

pub(super) async fn ask(connection: &Connection) -> Result<SchemaResponse, Diagnostic> {
    let reply = connection.call(wire::SchemaRequest {}).await;
    let mut diagnostics = reply.problems.into_iter().map(|problem| problem.diagnostic);
    match (diagnostics.find(Diagnostic::is_error), reply.value) {
        (Some(error), Some(_)) => Err(unusable(connection, &error)),
        (Some(error), None) => Err(error),
        (None, response) => Ok(response.unwrap_or_default()),
    }
}

/// Asks for all that a provider announces.
pub(super) async fn record(connection: &Connection) -> Result<wire::Record, Diagnostic> {
    let schema = Some(ask(connection).await?);
    let identities = connection.call_if_served(wire::IdentitySchemasRequest {}).await.answer().ok();
    Ok(wire::Record { is_protocol_6: connection.protocol == Protocol::Six, schema, identities })
}

/// Tries each type once, so that decoding one later, from a cache too, cannot fail.
pub(super) fn checked(
    connection: &Connection,
    record: wire::Record,
) -> Result<Announcement, Diagnostic> {
    let all = record.schema.iter().flat_map(|schema| {
        schema.resources.iter().chain(&schema.data_sources).chain(&schema.ephemeral_resources)
    });
    for (name, encoded) in all {
        resource_type(connection.protocol, Mode::Managed, name, encoded)
            .map_err(|cause| unusable(connection, &format!("{name}: {cause}")))?;
    }
    Announcement::of(record).map_err(|cause| unusable(connection, &cause))
}

pub(super) fn unusable(connection: &Connection, cause: &impl ToString) -> Diagnostic {
    Diagnostic::error(format!("{} gave no usable schema", connection.name))
        .detail(cause.to_string())
}

impl Announcement {
    pub(super) fn of(record: wire::Record) -> Parsed<Self> {
        let (protocol, decode): (_, Decoder) = match record.is_protocol_6 {
            true => {
                (Protocol::Six, |mode, name, it| resource_type(Protocol::Six, mode, name, it).ok())
            }
            false => (Protocol::Five, |mode, name, it| {
                resource_type(Protocol::Five, mode, name, it).ok()
            }),
        };
        let response = record.schema.unwrap_or_default();
        let config = response.provider.ok_or("it does not describe its `provider` block")?;
        let meta = response.provider_meta.map(|meta| block(protocol, meta.block)).transpose()?;
        let mut schema = ProviderSchema::new(block(protocol, config.block)?, []);
        schema.meta = meta.map(Arc::new);
        for (mode, types) in [
            (Mode::Managed, response.resources),
            (Mode::Data, response.data_sources),
            (Mode::Ephemeral, response.ephemeral_resources),
        ] {
            for (name, encoded) in types {
                schema.add_encoded(mode, name.into(), encoded, decode);
            }
        }
        schema.lists = response.lists.into_iter().map(|(name, it)| (name.into(), it)).collect();
        for (name, function) in response.functions {
            let signature = signature(function).map_err(|cause| format!("{name}: {cause}"))?;
            schema.functions.insert(name.into(), Arc::new(signature));
        }
        let identities = record.identities.and_then(|response| identity::schemas(response).ok());
        Ok(Self {
            schema: Arc::new(schema),
            capabilities: response.capabilities.unwrap_or_default(),
            identities: OnceCell::new_with(identities),
        })
    }
}

pub(super) fn resource_type(
    protocol: Protocol,
    mode: Mode,
    name: &str,
    encoded: &[u8],
) -> Parsed<ResourceType> {
    let schema = wire::Schema::decode(encoded)?;
    Ok(ResourceType::new(mode, name, schema.version, block(protocol, schema.block)?))
}

fn signature(message: wire::Function) -> Parsed<Signature> {
    let parameter = |message: wire::Parameter| {
        let wire::Parameter { name, type_json, allows_null, allows_unknown } = message;
        Ok(Parameter { name, ty: Type::from_json_bytes(&type_json)?, allows_null, allows_unknown })
    };
    Ok(Signature {
        parameters: message.parameters.into_iter().map(parameter).collect::<Parsed<_>>()?,
        variadic: message.variadic.map(parameter).transpose()?,
        returns: Type::from_json_bytes(&message.returns.unwrap_or_default().type_json)?,
    })
}

fn block(protocol: Protocol, message: Option<wire::Block>) -> Parsed<Block> {
    let message = message.unwrap_or_default();
    let attributes = message.attributes.iter().map(|bytes| match protocol {
        Protocol::Five => attribute(Attribute5::decode(bytes.as_slice())?.into()),
        Protocol::Six => attribute(Attribute6::decode(bytes.as_slice())?),
    });
    let blocks = message.blocks.into_iter().map(|nested| {
        let block = NestedBlock {
            nesting: nesting(nested.nesting())?,
            block: Arc::new(block(protocol, nested.block)?),
            min_items: nested.min_items.try_into().unwrap_or(0),
            max_items: nested.max_items.try_into().unwrap_or(0),
        };
        Ok((nested.name.into(), block))
    });
    let block = Block::new(attributes.collect::<Parsed<_>>()?, blocks.collect::<Parsed<_>>()?);
    Ok(Block { deprecated: message.deprecated.then_some(message.deprecation_message), ..block })
}

fn attribute(message: Attribute6) -> Parsed<(Name, Attribute)> {
    let nested = message.nested.map(nested_attributes).transpose()?;
    let ty = match &nested {
        Some(nested) => nested.ty(),
        None => Type::from_json_bytes(&message.type_json)?,
    };
    let Attribute6 { required, optional, computed, sensitive, write_only, .. } = message;
    let deprecated = message.deprecated.then_some(message.deprecation_message);
    let attribute =
        Attribute { ty, nested, required, optional, computed, sensitive, write_only, deprecated };
    Ok((message.name.into(), attribute))
}

fn nested_attributes(message: wire::NestedAttributes) -> Parsed<NestedBlock> {
    let nesting = nesting(message.nesting())?;
    let attributes = message.attributes.into_iter().map(attribute).collect::<Parsed<_>>()?;
    let block = Arc::new(Block::new(attributes, BTreeMap::new()));
    Ok(NestedBlock { nesting, block, min_items: 0, max_items: 0 })
}

fn nesting(message: wire::Nesting) -> Parsed<Nesting> {
    Ok(match message {
        wire::Nesting::Single => Nesting::Single,
        wire::Nesting::Group => Nesting::Group,
        wire::Nesting::List => Nesting::List,
        wire::Nesting::Set => Nesting::Set,
        wire::Nesting::Map => Nesting::Map,
        wire::Nesting::Invalid => return Err("it has an unknown kind of nesting".into()),
    })
}

impl From<Attribute5> for Attribute6 {
    fn from(old: Attribute5) -> Self {
        Self {
            name: old.name,
            type_json: old.type_json,
            nested: None,
            required: old.required,
            optional: old.optional,
            computed: old.computed,
            sensitive: old.sensitive,
            write_only: old.write_only,
            deprecated: old.deprecated,
            deprecation_message: old.deprecation_message,
        }
    }
}
