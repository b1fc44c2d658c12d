//! `output` blocks.

use super::common::{self, Condition};
use crate::lang::ast::{Block, Expr, ExprKind};
use crate::lang::{BodyReader, Constraint, Diagnostics, Span};
use crate::value::{Name, Value};

pub struct Output {
    pub name: Name,
    pub span: Span,
    pub value: Expr,
    /// Its `type`, which the value is converted to.
    pub constraint: Option<Constraint>,
    pub sensitive: bool,
    pub ephemeral: bool,
    pub description: Option<String>,
    pub deprecated: Option<String>,
    pub depends_on: Vec<Expr>,
    pub preconditions: Vec<Condition>,
}

impl Output {
    pub(super) fn read(name: Name, block: Block, diagnostics: &mut Diagnostics) -> Self {
        let span = block.header();
        let mut reader = BodyReader::of(block);
        let value = reader.required("value").unwrap_or_else(|| Expr {
            kind: ExprKind::Literal(Value::DYNAMIC),
            span: span.clone(),
        });
        let constraint = reader
            .argument("type")
            .and_then(|expr| diagnostics.keep(Constraint::parse_strictly(&expr)));
        let sensitive = common::flag(&mut reader, "sensitive", diagnostics).unwrap_or(false);
        let ephemeral = common::flag(&mut reader, "ephemeral", diagnostics).unwrap_or(false);
        let description = common::text(&mut reader, "description", diagnostics);
        let deprecated = common::deprecation(&mut reader, diagnostics);
        let depends_on = common::depends_on(&mut reader, diagnostics);
        let preconditions = Condition::read_all(&mut reader, "precondition", diagnostics);
        reader.finish(diagnostics);
        Self {
            name,
            span,
            value,
            constraint,
            sensitive,
            ephemeral,
            description,
            deprecated,
            depends_on,
            preconditions,
        }
    }
}
