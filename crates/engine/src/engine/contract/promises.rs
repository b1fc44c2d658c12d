//! Whether a later plan, or a result, keeps to an earlier plan.

use super::{fault, inside, same_shape, within};
use crate::provider::{Block, NestedBlock, Nesting};
use crate::value::{Data, PathError, Step, Value};

const OTHER_ELEMENTS: &str = "it has other elements than were planned";

/// What was known must stay as it was, and what was unknown must fit its type and refinements.
pub fn broken_promises(block: &Block, planned: &Value, actual: &Value) -> Vec<PathError> {
    match (planned.is_null(), actual.is_null()) {
        (true, false) => return fault("the object exists, but the plan had none"),
        (false, true) => return fault("the plan had an object, but there is none"),
        _ if planned == actual => return Vec::new(),
        _ => {}
    }
    let attributes = block.attributes.iter().filter_map(|(name, attribute)| {
        let step = Step::Attr(name.clone());
        let [planned, actual] = [planned, actual].map(|side| inside(side, &step, &attribute.ty));
        Some(PathError::new(breach(&planned, &actual)?).within(step))
    });
    let blocks = block.blocks.iter().flat_map(|(name, nested)| {
        let (step, ty) = (Step::Attr(name.clone()), nested.block_type());
        let [planned, actual] = [planned, actual].map(|side| inside(side, &step, &ty));
        within(step, in_blocks(nested, &planned, &actual))
    });
    attributes.chain(blocks).collect()
}

fn in_blocks(nested: &NestedBlock, planned: &Value, actual: &Value) -> Vec<PathError> {
    let check = |planned: &Value, actual: &Value| broken_promises(&nested.block, planned, actual);
    let countable = |blocks: &Value| blocks.is_known() && !blocks.is_null();
    match nested.nesting {
        // An unknown `dynamic` block may turn into any number of blocks, or none.
        _ if !planned.is_known() => Vec::new(),
        _ if nested.holds_one() => check(planned, actual),
        _ if !countable(planned) || !countable(actual) => Vec::new(),
        Nesting::Set if set_holds(planned, actual, |a, b| check(a, b).is_empty()) => Vec::new(),
        Nesting::List | Nesting::Map if same_shape(planned, actual) => {
            let pairs = planned.steps().into_iter().zip(actual.children());
            pairs.flat_map(|((step, a), b)| within(step, check(a, b))).collect()
        }
        _ => fault(OTHER_ELEMENTS),
    }
}

/// The first way in which an attribute's value departs from the planned one.
fn breach(planned: &Value, actual: &Value) -> Option<&'static str> {
    let ty = planned.ty();
    match (planned.data(), actual.data()) {
        _ if ty.is_dynamic() => None,
        _ if !actual.ty().conforms_to(&ty) => Some("a value has another type than was planned"),
        (Data::Unknown(..), _) => (planned.range().excludes(actual))
            .then_some("a value is outside what the plan said of it"),
        (Data::Null(_), Data::Null(_)) => None,
        (Data::Null(_), _) => Some("a value was planned as null, but is set"),
        (_, Data::Null(_)) => Some("a value was planned, but is null"),
        (_, Data::Unknown(..)) => Some("a value was known in the plan, but is unknown now"),
        _ if ty.is_primitive() => {
            (!planned.same_as(actual)).then_some("a value is not the planned one")
        }
        (Data::Set(_), _) => {
            (!set_holds(planned, actual, |a, b| breach(a, b).is_none())).then_some(OTHER_ELEMENTS)
        }
        _ if !same_shape(planned, actual) => Some(OTHER_ELEMENTS),
        _ => planned.children().zip(actual.children()).find_map(|(a, b)| breach(a, b)),
    }
}

/// Elements have no identity, so each needs only some counterpart on the other side. Unknown ones
/// may turn out equal, which lets a set shrink but never grow.
fn set_holds(planned: &Value, actual: &Value, fits: impl Fn(&Value, &Value) -> bool) -> bool {
    planned == actual
        || (actual.children().count() <= planned.children().count()
            && planned.children().all(|a| actual.children().any(|b| fits(a, b)))
            && actual.children().all(|b| planned.children().any(|a| fits(a, b))))
}
