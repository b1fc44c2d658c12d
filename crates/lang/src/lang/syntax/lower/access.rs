//! Attributes, indexes, and how far a splat reaches.

use std::iter::Peekable;
use std::slice;

use hcl::edit::Decorated;
use hcl::edit::expr::{Traversal, TraversalOperator};

use super::Lowering;
use crate::lang::Diagnostic;
use crate::lang::ast::{Access, AccessKind, Expr, ExprKind};
use crate::value::normalized;

type Steps<'p> = Peekable<slice::Iter<'p, Decorated<TraversalOperator>>>;

impl Lowering<'_> {
    pub(super) fn access(&mut self, traversal: &Traversal) -> Result<ExprKind, Diagnostic> {
        let base = self.boxed(&traversal.expr)?;
        let steps = self.steps(&mut traversal.operators.iter().peekable(), |_| true)?;
        Ok(ExprKind::Access(base, steps))
    }

    /// `[*]` takes every step after it, and `.*` only those written with a dot.
    fn steps(
        &mut self,
        parsed: &mut Steps<'_>,
        belongs: fn(&TraversalOperator) -> bool,
    ) -> Result<Vec<Access>, Diagnostic> {
        let mut steps = Vec::new();
        while let Some(step) = parsed.next_if(|step| belongs(step)) {
            let kind = match step.value() {
                TraversalOperator::GetAttr(name) => Ok(AccessKind::Attr(normalized(name))),
                TraversalOperator::Index(key) => self.expression(key).map(AccessKind::Index),
                TraversalOperator::LegacyIndex(_) => self.dotted_index(step),
                TraversalOperator::FullSplat(_) => {
                    self.steps(parsed, |_| true).map(AccessKind::Splat)
                }
                TraversalOperator::AttrSplat(_) => {
                    self.steps(parsed, is_dotted).map(AccessKind::Splat)
                }
            };
            steps.push(Access { kind: kind?, span: self.span(step) });
        }
        Ok(steps)
    }

    fn dotted_index(
        &mut self,
        step: &Decorated<TraversalOperator>,
    ) -> Result<AccessKind, Diagnostic> {
        let step = self.range(step);
        let range = self.notes.dotted_indexes.remove(&step.start);
        let range = range.ok_or_else(|| self.misread(step))?;
        let kind = self.number(range.clone())?;
        Ok(AccessKind::Index(Expr { kind, span: self.input.span(range) }))
    }
}

fn is_dotted(step: &TraversalOperator) -> bool {
    matches!(step, TraversalOperator::GetAttr(_) | TraversalOperator::LegacyIndex(_))
}
