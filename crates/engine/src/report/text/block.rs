//! Two versions of a block, compared by its schema.

use super::diff::{Diff, Place, UNKNOWN, attribute_name};
use super::pair::{Pair, Sign};
use crate::lang::HIDDEN;
use crate::lang::quoted;
use crate::provider::{Block, NestedBlock, Nesting};
use crate::report::secrets::is_secret;
use crate::value::{Step, Value};

pub struct BlockDiff {
    pub sign: Sign,
    pub forces_replacement: bool,
    /// What to say instead, when the contents cannot be shown.
    pub opaque: Option<&'static str>,
    pub attributes: Vec<(String, Diff)>,
    /// Each under its heading: the type, and the label if it has one.
    pub blocks: Vec<(String, BlockDiff)>,
}

impl BlockDiff {
    pub fn of(schema: &Block, pair: Pair<'_>, place: &Place<'_>) -> Self {
        let pair = pair.without_nulls();
        let mut diff = Self {
            sign: pair.sign(),
            forces_replacement: false,
            opaque: opaque(pair),
            attributes: Vec::new(),
            blocks: Vec::new(),
        };
        if diff.opaque.is_none() {
            for (name, attribute) in &schema.attributes {
                let step = Step::Attr(name.clone());
                let pair = pair.member(&step).without_nulls();
                if !pair.is_absent() {
                    let place =
                        Place { skip_nulls: attribute.nested.is_some(), ..place.join(step) };
                    diff.attributes.push((attribute_name(name), Diff::of(pair, &place)));
                }
            }
            for (name, nested) in &schema.blocks {
                let step = Step::Attr(name.clone());
                diff.blocks.extend(blocks(name, nested, pair.member(&step), &place.join(step)));
            }
        }
        diff.forces_replacement = place.forces_replacement(diff.holds_cause());
        diff
    }

    fn holds_cause(&self) -> bool {
        self.forces_replacement
            || self.attributes.iter().any(|(_, diff)| diff.holds_cause())
            || self.blocks.iter().any(|(_, diff)| diff.holds_cause())
    }

    pub fn matters(&self) -> bool {
        self.sign != Sign::Same || self.holds_cause()
    }
}

fn opaque(pair: Pair<'_>) -> Option<&'static str> {
    if pair.sides().any(is_secret) {
        Some(HIDDEN)
    } else {
        (!pair.sides().all(Value::is_known)).then_some(UNKNOWN)
    }
}

/// All the blocks of one type.
fn blocks(
    name: &str,
    nested: &NestedBlock,
    pair: Pair<'_>,
    place: &Place<'_>,
) -> Vec<(String, BlockDiff)> {
    let none = nested.empty_value();
    let pair = pair.without_nulls().filter(|value| !value.same_as(&none));
    if pair.is_absent() {
        return Vec::new();
    }
    let members = match nested.nesting {
        Nesting::List | Nesting::Map if opaque(pair).is_none() => pair.by_step(),
        Nesting::Set if opaque(pair).is_none() => pair.by_content(),
        _ => return vec![(name.to_owned(), BlockDiff::of(&nested.block, pair, place))],
    };
    let compare = |(step, pair): (Step, Pair<'_>)| {
        let heading = step.name().map_or(name.to_owned(), |key| format!("{name} {}", quoted(key)));
        (heading, BlockDiff::of(&nested.block, pair, &place.join(step)))
    };
    let mut diffs: Vec<_> = members.into_iter().map(compare).collect();
    if place.forces_replacement(diffs.iter().any(|(_, diff)| diff.holds_cause())) {
        for (_, diff) in &mut diffs {
            diff.forces_replacement |= diff.sign != Sign::Same;
        }
    }
    diffs
}
