//! Values, paths and diagnostics to and from their messages.

use super::wire::{self, Encoded, step::Selector};
use crate::lang::Diagnostic;
use crate::provider::{Block, Problem};
use crate::state::Attributes;
use crate::value::{Path, PathError, Step, Type, Value, json, msgpack, normalized};

const WARNING: i32 = 2;

pub fn encode(value: &Value, ty: &Type) -> Result<Option<Encoded>, Diagnostic> {
    Ok(Some(Encoded { msgpack: packed(value, ty)?, json: Vec::new() }))
}

/// The bytes that a provider gets for `value`.
pub fn packed(value: &Value, ty: &Type) -> Result<Vec<u8>, Diagnostic> {
    msgpack::encode(value, ty).map_err(|cause| {
        Diagnostic::error("a value does not fit the provider's schema").detail(cause)
    })
}

/// A value that is left out is null.
pub fn decode(encoded: Option<Encoded>, ty: &Type) -> Result<Value, PathError> {
    match encoded.unwrap_or_default() {
        Encoded { msgpack, .. } if !msgpack.is_empty() => msgpack::decode(&msgpack, ty),
        Encoded { json, .. } if !json.is_empty() => {
            json::decode(&serde_json::from_slice(&json).map_err(PathError::new)?, ty)
        }
        _ => Ok(Value::null(ty.clone())),
    }
}

pub fn raw(attributes: Attributes) -> wire::StoredAttributes {
    let mut stored = wire::StoredAttributes::default();
    match attributes {
        Attributes::Json(text) => stored.json = text.into_bytes(),
        Attributes::Flat(flat) => stored.flat.extend(flat),
    }
    stored
}

/// Ends before the first step that names nothing, as one into a set does.
pub fn path(path: &wire::Path) -> Path {
    let step = |step: &wire::Step| match step.selector.as_ref()? {
        Selector::Attribute(name) => Some(Step::Attr(normalized(name))),
        Selector::Key(key) => Some(Step::Key(normalized(key))),
        Selector::Index(index) => usize::try_from(*index).ok().map(Step::Index),
    };
    path.steps.iter().map_while(step).collect()
}

pub fn problem(message: &wire::Diagnostic) -> Problem {
    let diagnostic = match message.severity {
        WARNING => Diagnostic::warning(&message.summary),
        _ => Diagnostic::error(&message.summary),
    };
    let attribute = message.attribute.as_ref().map(path).unwrap_or_default();
    Problem { diagnostic: diagnostic.detail(message.detail.trim()), attribute }
}

/// The write-only attributes that are not null, as all of them must be in an answer.
pub fn leaked(block: &Block, value: &Value) -> Vec<Path> {
    let mut paths = block.paths_where(value, &|attribute| attribute.write_only);
    paths.retain(|path| value.at(path).is_some_and(|value| !value.is_null()));
    paths
}

pub fn without_write_only(block: &Block, value: &Value) -> Value {
    value.map_children(|step, field| {
        let nested = match step.name().map(|name| (block.attributes.get(name), name)) {
            Some((Some(attribute), _)) if attribute.write_only => {
                return Value::null(attribute.ty.clone());
            }
            Some((Some(attribute), _)) => attribute.nested.as_ref(),
            Some((None, name)) => block.blocks.get(name),
            None => None,
        };
        match nested {
            Some(nested) if nested.holds_one() => without_write_only(&nested.block, field),
            Some(nested) => field.map_children(|_, item| without_write_only(&nested.block, item)),
            None => field.clone(),
        }
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::provider::{Attribute, NestedBlock, Nesting};

    #[test]
    fn an_answer_may_be_messagepack_json_or_left_out() {
        let json = Encoded { msgpack: Vec::new(), json: b"\"a\"".into() };
        let table = [
            (encode(&"a".into(), &Type::String).unwrap(), "a".into()),
            (Some(json), "a".into()),
            (None, Value::null(Type::String)),
        ];
        for (encoded, expected) in table {
            assert_eq!(decode(encoded, &Type::String), Ok(expected));
        }
    }

    #[test]
    fn a_write_only_value_in_an_answer_is_found_and_taken_out() {
        let password = Attribute { write_only: true, ..Attribute::optional(Type::String) };
        let user = Block::of([("password", password)]).into();
        let users = NestedBlock { nesting: Nesting::List, block: user, min_items: 0, max_items: 0 };
        let with = |password: Value| {
            let user = Value::object([("password", password)]);
            Value::object([("user", Value::list(user.ty(), [user]))])
        };
        let block = Block::new(BTreeMap::new(), [("user".into(), users)].into());
        let (set, null) = (with("secret".into()), with(Value::null(Type::String)));
        assert_eq!(leaked(&block, &set)[0].to_string(), "user[0].password");
        assert_eq!(leaked(&block, &null), []);
        assert_eq!(without_write_only(&block, &set), null);
    }
}
