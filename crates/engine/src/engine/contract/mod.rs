//! What the engine and a provider owe each other: the value proposed to it, and the rules that its
//! plans and results must keep.
//!
//! Most functions take unmarked values, so any of them may be secret. No fault quotes a value, or
//! a key inside an attribute.

mod normalize;
mod promises;
mod proposal;
#[cfg(test)]
mod tests;
mod validity;

pub use normalize::normalize;
pub use promises::broken_promises;
pub use proposal::{proposed_new, unread};
pub use validity::plan_faults;

use crate::provider::Block;
use crate::value::{PathError, Step, Type, Value};

/// What `step` leads to. Everything inside an unknown is unknown, and what is missing is null.
fn inside(container: &Value, step: &Step, ty: &Type) -> Value {
    match container.child(step) {
        Some(child) => child.clone(),
        None if container.is_known() => Value::null(ty.clone()),
        None => Value::unknown(ty.clone()),
    }
}

/// Equal in structure, with unknowns in the same places, whatever is known about those.
fn alike(a: &Value, b: &Value) -> bool {
    fn blurred(value: &Value) -> Value {
        match value {
            _ if value.is_wholly_known() => value.clone(),
            _ if value.is_known() => value.map_children(|_, child| blurred(child)),
            _ => Value::unknown(value.ty()),
        }
    }
    blurred(a) == blurred(b)
}

/// Whether two evaluations have come out the same. Marks do not count.
pub fn is_alike(a: &Value, b: &Value) -> bool {
    a.same_as(b) || (!a.is_wholly_known() && alike(&a.unmarked_deep(), &b.unmarked_deep()))
}

/// [`unread`], for a configuration with marks.
pub fn unread_marked(block: &Block, config: &Value) -> Value {
    block.mark_sensitive(
        &unread(block, &config.unmarked_deep()).with_path_marks(&config.path_marks()),
    )
}

/// Whether two containers have the same keys, or the same length.
fn same_shape(a: &Value, b: &Value) -> bool {
    match (a.fields(), b.fields()) {
        (Some(a), Some(b)) => a.keys().eq(b.keys()),
        _ => a.items().zip(b.items()).is_some_and(|(a, b)| a.len() == b.len()),
    }
}

fn fault(message: &str) -> Vec<PathError> {
    vec![PathError::new(message)]
}

fn within(step: Step, faults: Vec<PathError>) -> impl Iterator<Item = PathError> {
    faults.into_iter().map(move |fault| fault.within(step.clone()))
}
