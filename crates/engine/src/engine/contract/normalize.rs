//! Repairs the nested blocks that the legacy SDK leaves null or unknown.

use crate::provider::{Block, NestedBlock, Nesting};
use crate::value::Value;

/// Null blocks become absent ones, and unknown blocks become one block of unknown attributes.
/// Attributes stay as they are.
pub fn normalize(block: &Block, value: &Value) -> Value {
    if value.is_null() {
        return Value::null(block.ty.clone());
    }
    if !value.is_known() {
        return placeholder(block);
    }
    if block.blocks.is_empty() {
        return value.clone();
    }
    value.map_children(|step, field| match step.name().and_then(|name| block.blocks.get(name)) {
        // The legacy SDK has neither maps of blocks nor dynamic types.
        Some(nested) if nested.nesting != Nesting::Map && !nested.block.ty.has_dynamic() => {
            normalize_blocks(nested, field)
        }
        _ => field.clone(),
    })
}

fn normalize_blocks(nested: &NestedBlock, blocks: &Value) -> Value {
    match nested.nesting {
        _ if blocks.is_null() => nested.empty_value(),
        _ if !blocks.is_known() => placeholders(nested),
        Nesting::Single | Nesting::Group => normalize(&nested.block, blocks),
        _ => blocks.map_children(|_, element| normalize(&nested.block, element)),
    }
}

fn placeholder(block: &Block) -> Value {
    let attributes = (block.attributes.iter())
        .map(|(name, attribute)| (name.clone(), Value::unknown(attribute.ty.clone())));
    let blocks = block.blocks.iter().map(|(name, nested)| (name.clone(), placeholders(nested)));
    Value::object(attributes.chain(blocks))
}

fn placeholders(nested: &NestedBlock) -> Value {
    let one = placeholder(&nested.block);
    match nested.nesting {
        Nesting::Single | Nesting::Group => one,
        Nesting::List => Value::list(one.ty(), [one]),
        Nesting::Set => Value::set(one.ty(), [one]),
        Nesting::Map => nested.empty_value(),
    }
}
