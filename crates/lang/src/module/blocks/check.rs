//! `check` blocks.

use super::{Condition, Repetition, ResourceBlock};
use crate::lang::ast::Block;
use crate::lang::{BodyReader, Diagnostic, Diagnostics, Span};
use crate::module::addr::{Mode, Resource};
use crate::value::Name;

pub struct Check {
    pub name: Name,
    pub span: Span,
    /// The data source that only this check can see.
    pub data: Option<Resource>,
    pub assertions: Vec<Condition>,
}

impl Check {
    pub(super) fn read(
        name: Name,
        block: Block,
        diagnostics: &mut Diagnostics,
    ) -> (Self, Option<ResourceBlock>) {
        let span = block.header();
        let mut reader = BodyReader::of(block);
        let assertions = Condition::read_all(&mut reader, "assert", diagnostics);
        let mut sources = reader.blocks("data", &["type", "name"]);
        reader.finish(diagnostics);
        let mut refuse = |problem: &str| diagnostics.push(Diagnostic::error(problem).at(&span));
        if assertions.is_empty() {
            refuse("a check needs at least one `assert` block");
        }
        if sources.len() > 1 {
            refuse("a check may have only one data source");
        }
        let data = sources.pop().map(|block| ResourceBlock {
            check: Some(name.clone()),
            ..ResourceBlock::read(Mode::Data, block, diagnostics)
        });
        for data in data.iter().filter(|data| {
            !matches!(data.repetition, Repetition::Single) || data.lifecycle.has_conditions()
        }) {
            diagnostics.push(
                Diagnostic::error(
                    "a check's data source takes no `count`, `for_each` or `lifecycle`",
                )
                .at(&data.span),
            );
        }
        (Self { name, span, data: data.as_ref().map(|data| data.addr.clone()), assertions }, data)
    }
}
