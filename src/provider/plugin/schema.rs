//! Reads what a plugin announces about itself.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;

use prost::Message;
use tokio::sync::OnceCell;

use super::connection::Connection;
use super::identity::IdentitySchemas;
use super::wire::{self, Attribute5, Attribute6, Protocol, SchemaResponse};
use crate::lang::Diagnostic;
use crate::module::addr::Mode;
use crate::provider::{
    Attribute, Block, NestedBlock, Nesting, Parameter, ProviderSchema, ResourceType, Signature,
};
use crate::value::{Name, Type};

/// The same for every process of one binary.
pub struct Announcement {
    pub schema: Arc<ProviderSchema>,
    pub(super) capabilities: wire::ServerCapabilities,
    /// By resource type. Asked for when an identity is first met, since most providers have none.
    pub(super) identities: OnceCell<IdentitySchemas>,
}

type Parsed<T> = Result<T, Box<dyn Error>>;

pub(super) async fn ask(connection: &Connection) -> Result<SchemaResponse, Diagnostic> {
    let reply = connection.call(wire::SchemaRequest {}).await;
    let mut diagnostics = reply.problems.into_iter().map(|problem| problem.diagnostic);
    match (diagnostics.find(Diagnostic::is_error), reply.value) {
        (Some(error), Some(_)) => Err(unusable(connection, &error)),
        (Some(error), None) => Err(error),
        (None, response) => Ok(response.unwrap_or_default()),
    }
}

pub(super) fn read(
    connection: &Connection,
    response: SchemaResponse,
) -> Result<Announcement, Diagnostic> {
    announcement(connection.protocol, response).map_err(|cause| unusable(connection, &cause))
}

pub(super) fn unusable(connection: &Connection, cause: &impl ToString) -> Diagnostic {
    Diagnostic::error(format!("{} gave no usable schema", connection.name))
        .detail(cause.to_string())
}

fn announcement(protocol: Protocol, response: SchemaResponse) -> Parsed<Announcement> {
    let managed = response.resources.into_iter().map(|entry| (Mode::Managed, entry));
    let data = response.data_sources.into_iter().map(|entry| (Mode::Data, entry));
    let ephemeral = response.ephemeral_resources.into_iter().map(|entry| (Mode::Ephemeral, entry));
    let types = managed.chain(data).chain(ephemeral).map(|(mode, (name, schema))| {
        let block = block(protocol, schema.block).map_err(|cause| format!("{name}: {cause}"))?;
        Ok(ResourceType::new(mode, &name, schema.version, block))
    });
    let types = types.collect::<Parsed<Vec<_>>>()?;
    let config = response.provider.ok_or("it does not describe its `provider` block")?;
    let meta = response.provider_meta.map(|meta| block(protocol, meta.block)).transpose()?;
    let mut schema = ProviderSchema::new(block(protocol, config.block)?, types);
    schema.meta = meta.map(Arc::new);
    for (name, function) in response.functions {
        let signature = signature(function).map_err(|cause| format!("{name}: {cause}"))?;
        schema.functions.insert(name.into(), Arc::new(signature));
    }
    Ok(Announcement {
        schema: Arc::new(schema),
        capabilities: response.capabilities.unwrap_or_default(),
        identities: OnceCell::new(),
    })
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
    Ok(Block::new(attributes.collect::<Parsed<_>>()?, blocks.collect::<Parsed<_>>()?))
}

fn attribute(message: Attribute6) -> Parsed<(Name, Attribute)> {
    let nested = message.nested.map(nested_attributes).transpose()?;
    let ty = match &nested {
        Some(nested) => nested.ty(),
        None => Type::from_json_bytes(&message.type_json)?,
    };
    let Attribute6 { required, optional, computed, sensitive, write_only, .. } = message;
    let attribute = Attribute { ty, nested, required, optional, computed, sensitive, write_only };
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
            deprecated: old.deprecated,
            write_only: old.write_only,
        }
    }
}
