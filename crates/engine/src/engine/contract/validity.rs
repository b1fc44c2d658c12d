//! Whether a provider's plan is one that the configuration allows.

use super::{alike, fault, inside, same_shape, within};
use crate::provider::{Attribute, Block, NestedBlock, Nesting};
use crate::value::{PathError, Step, Type, Value};

const OTHER_ELEMENTS: &str = "the plan has other elements than the configuration";

/// A provider may fill in computed attributes that are not set, and may keep a prior value in
/// place of a configured one that means the same. Any other departure is a fault.
pub fn plan_faults(
    block: &Block,
    prior: &Value,
    config: &Value,
    planned: &Value,
) -> Vec<PathError> {
    Sides { prior: prior.clone(), config: config.clone(), planned: planned.clone() }.object(block)
}

/// The three values at one place.
struct Sides {
    prior: Value,
    config: Value,
    planned: Value,
}

impl Sides {
    fn at(&self, step: &Step, ty: &Type) -> Self {
        let [prior, config, planned] =
            [&self.prior, &self.config, &self.planned].map(|side| inside(side, step, ty));
        Self { prior, config, planned }
    }

    fn object(&self, block: &Block) -> Vec<PathError> {
        match (self.config.is_null(), self.planned.is_null()) {
            (true, true) => return Vec::new(),
            (true, false) => return fault("it is planned, but not configured"),
            (false, true) => return fault("it is configured, but not planned"),
            (false, false) => {}
        }
        let attributes = block.attributes.iter().flat_map(|(name, attribute)| {
            let step = Step::Attr(name.clone());
            within(step.clone(), self.at(&step, &attribute.ty).attribute(attribute))
        });
        let blocks = block.blocks.iter().flat_map(|(name, nested)| {
            let step = Step::Attr(name.clone());
            within(step.clone(), self.at(&step, &nested.block_type()).blocks(nested))
        });
        attributes.chain(blocks).collect()
    }

    fn attribute(&self, attribute: &Attribute) -> Vec<PathError> {
        let Self { prior, config, planned } = self;
        let providers_choice = attribute.computed && (config.is_null() || !attribute.optional);
        let prior_kept = !config.is_null() && !prior.is_null() && alike(planned, prior);
        let withheld = attribute.write_only && planned.is_null();
        if providers_choice || withheld || alike(planned, config) || prior_kept {
            return Vec::new();
        }
        match &attribute.nested {
            _ if config.is_null() => fault("a value is planned, but none is set or computed"),
            Some(nested) if planned.is_known() && !planned.is_null() => self.objects(nested),
            _ => fault("the planned value is neither the configured one nor the prior one"),
        }
    }

    /// The objects of a nested attribute.
    fn objects(&self, nested: &NestedBlock) -> Vec<PathError> {
        match nested.nesting {
            Nesting::Single | Nesting::Group => self.object(&nested.block),
            Nesting::Set if lengths_can_agree(&self.config, &self.planned) => Vec::new(),
            Nesting::List if same_shape(&self.config, &self.planned) => self.elements(nested),
            // The keys may be secret, so they stay out of the path.
            Nesting::Map if same_shape(&self.config, &self.planned) => {
                let keyless = |PathError { path, message }| {
                    let path = path.steps().iter().skip(1).cloned().collect();
                    PathError::new(format!("in one element, {}", PathError { path, message }))
                };
                self.elements(nested).into_iter().map(keyless).collect()
            }
            _ => fault(OTHER_ELEMENTS),
        }
    }

    fn blocks(&self, nested: &NestedBlock) -> Vec<PathError> {
        let Self { config, planned, .. } = self;
        let has_unknown_block = || planned.children().any(|block| !block.is_known());
        match nested.nesting {
            _ if alike(planned, config) => Vec::new(),
            _ if !config.is_known() => fault("blocks are planned for an unknown `dynamic` block"),
            _ if !planned.is_known() || (!nested.holds_one() && has_unknown_block()) => {
                fault("a whole block is planned as unknown, which only its attributes may be")
            }
            Nesting::Single | Nesting::Group => self.object(&nested.block),
            _ if planned.is_null() => fault("the blocks are planned as null instead of empty"),
            // Nothing says which planned element answers which configured one.
            Nesting::Set => Vec::new(),
            // `ignore_changes` can copy a null here from the state of a legacy provider.
            _ if config.is_null() && planned.children().next().is_none() => Vec::new(),
            _ if same_shape(config, planned) => self.elements(nested),
            _ => fault(OTHER_ELEMENTS),
        }
    }

    fn elements(&self, NestedBlock { block, .. }: &NestedBlock) -> Vec<PathError> {
        let check =
            |(step, _): (Step, _)| within(step.clone(), self.at(&step, &block.ty).object(block));
        self.planned.steps().into_iter().flat_map(check).collect()
    }
}

fn lengths_can_agree(a: &Value, b: &Value) -> bool {
    let (a, b) = (a.range(), b.range());
    a.max_length.is_none_or(|max| b.min_length <= max)
        && b.max_length.is_none_or(|max| a.min_length <= max)
}
