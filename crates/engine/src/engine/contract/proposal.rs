//! The configuration, with what a provider computed earlier filled in.

use super::{alike, inside};
use crate::provider::{Attribute, Block, NestedBlock, Nesting};
use crate::value::{Name, Step, Type, Value};

/// What a provider is asked to plan: the configuration, in which each computed attribute that is
/// not set keeps its prior value. Null if the configuration is.
pub fn proposed_new(block: &Block, prior: &Value, config: &Value) -> Value {
    if config.is_null() {
        return config.clone();
    }
    let sides = |name: &Name, ty: &Type| {
        let step = Step::Attr(name.clone());
        [prior, config].map(|side| inside(side, &step, ty))
    };
    let attributes = block.attributes.iter().map(|(name, attribute)| {
        let [prior, config] = sides(name, &attribute.ty);
        let value = match &attribute.nested {
            _ if attribute.computed && config.is_null() && !was_removed(attribute, &prior) => prior,
            Some(nested) => proposed_nested(nested, &prior, &config),
            None => config,
        };
        (name.clone(), value)
    });
    let blocks = block.blocks.iter().map(|(name, nested)| {
        let [prior, config] = sides(name, &nested.block_type());
        (name.clone(), proposed_nested(nested, &prior, &config))
    });
    Value::object(attributes.chain(blocks))
}

/// The planned value of a data source that is read during apply. As in OpenTofu, the elements of
/// nested sets and maps stay as they are written.
pub fn unread(block: &Block, config: &Value) -> Value {
    proposed_new(block, &Value::unknown(block.ty.clone()), config)
}

fn proposed_nested(nested: &NestedBlock, prior: &Value, config: &Value) -> Value {
    let block = &nested.block;
    match nested.nesting {
        _ if !config.is_known() => config.clone(),
        Nesting::Single | Nesting::Group => proposed_new(block, prior, config),
        Nesting::List if !prior.is_known() => config.map_children(|_, item| unread(block, item)),
        Nesting::List | Nesting::Map => {
            config.map_children(|step, item| match prior.child(&step) {
                Some(before) => proposed_new(block, before, item),
                None => item.clone(),
            })
        }
        Nesting::Set => {
            let mut unclaimed: Vec<_> = prior.children().collect();
            config.map_children(|_, item| {
                let position = unclaimed.iter().position(|before| grew_from(block, before, item));
                proposed_new(block, position.map_or(&Value::NULL, |at| unclaimed.remove(at)), item)
            })
        }
    }
}

/// Whether an unset attribute used to be set: its prior value holds something that no provider
/// could have computed.
fn was_removed(attribute: &Attribute, prior: &Value) -> bool {
    attribute.optional && holds_written(attribute, prior)
}

fn holds_written(attribute: &Attribute, value: &Value) -> bool {
    let Some(nested) = &attribute.nested else { return false };
    let written_in = |object: &Value| {
        nested.block.attributes.iter().any(|(name, inner)| {
            let field = object.field(name).filter(|field| !field.is_null());
            field.is_some_and(|field| !inner.computed || holds_written(inner, field))
        })
    };
    if nested.holds_one() { written_in(value) } else { value.children().any(written_in) }
}

/// Whether a prior element of a set is this configured element plus computed values.
fn grew_from(block: &Block, prior: &Value, config: &Value) -> bool {
    if prior.is_null() || config.is_null() {
        return prior.is_null();
    }
    prior.fields().into_iter().flatten().all(|(name, before)| {
        let written = inside(config, &Step::Attr(name.clone()), &before.ty());
        let attribute = block.attributes.get(name);
        match attribute.map_or(block.blocks.get(name), |attribute| attribute.nested.as_ref()) {
            _ if alike(before, &written) => true,
            // The elements of an inner set cannot be paired in turn.
            _ if matches!(written.ty(), Type::Set(_)) => false,
            Some(nested) if nested.holds_one() => grew_from(&nested.block, before, &written),
            Some(nested) => before.steps().into_iter().all(|(step, element)| {
                grew_from(&nested.block, element, &inside(&written, &step, &nested.block.ty))
            }),
            None => attribute.is_some_and(|attribute| attribute.computed) && written.is_null(),
        }
    })
}
