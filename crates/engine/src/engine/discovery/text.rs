//! An object as the text of a block.

use crate::engine::form::as_blocks;
use crate::engine::keep::is_blank;
use crate::lang::edit::{arguments, indented, source_text};
use crate::lang::quoted;
use crate::provider::{Block, NestedBlock, Nesting};
use crate::value::{Name, Value};

/// A nested block as a provider has read it, without what it gives for arguments that are not set.
pub fn block_text(header: &str, block: &Block, value: &Value) -> String {
    let is_set = |name: &Name, it: &Value| match block.attributes.get(name) {
        Some(attribute) if attribute.required => true,
        Some(attribute) if !attribute.optional => false,
        // Blocks of the old SDK do not tell which arguments are required, and 0 is a port.
        _ => !is_blank(it) || it.as_number().is_some(),
    };
    let set = value.fields().into_iter().flatten().filter(|(name, it)| is_set(name, it));
    braced(header, body(block, set))
}

/// The arguments as one paragraph, and then each nested block.
pub fn body<'a>(block: &Block, set: impl Iterator<Item = (&'a Name, &'a Value)>) -> Vec<String> {
    let (mut plain, mut nested) = (Vec::new(), Vec::new());
    for (name, value) in set {
        let schema = block
            .blocks
            .get(name)
            .cloned()
            .or_else(|| block.attributes.get(name).and_then(as_blocks));
        match schema {
            Some(NestedBlock { nesting: Nesting::Single | Nesting::Group, block, .. }) => {
                nested.push(block_text(name, &block, value))
            }
            Some(NestedBlock { nesting: Nesting::Map, block, .. }) => {
                let labelled = |(key, it): (&Name, _)| {
                    block_text(&format!("{name} {}", quoted(key)), &block, it)
                };
                nested.extend(value.fields().into_iter().flatten().map(labelled));
            }
            Some(NestedBlock { block, .. }) => {
                nested.extend(value.children().map(|it| block_text(name, &block, it)))
            }
            None => plain.push((name.to_string(), source_text(value))),
        }
    }
    [arguments(plain)].into_iter().chain(nested).collect()
}

pub fn braced(header: &str, mut paragraphs: Vec<String>) -> String {
    paragraphs.retain(|it| !it.is_empty());
    match paragraphs.is_empty() {
        true => format!("{header} {{}}"),
        false => format!("{header} {{\n  {}\n}}", indented(&paragraphs.join("\n\n"), "  ")),
    }
}
