//! `variable` blocks.

use super::common::{self, Condition};
use crate::lang::ast::{Block, Expr};
use crate::lang::{BodyReader, Constraint, Diagnostic, Diagnostics, Span, constant};
use crate::value::{Marks, Name, Value};

/// A module call has arguments of its own with these names.
const RESERVED: [&str; 9] = [
    "source",
    "version",
    "providers",
    "count",
    "for_each",
    "lifecycle",
    "depends_on",
    "locals",
    "provider",
];

pub struct Variable {
    pub name: Name,
    pub span: Span,
    pub constraint: Constraint,
    /// Whether text from a flag or the environment is the value itself, and not an expression.
    pub takes_plain_text: bool,
    default: Option<Value>,
    /// As it is written.
    pub default_expr: Option<Expr>,
    nullable: bool,
    /// `const`: whether its value must be known while modules load, or may not be used then.
    pub constant: Option<bool>,
    pub marks: Marks,
    pub description: Option<String>,
    pub deprecated: Option<String>,
    pub validations: Vec<Condition>,
}

impl Variable {
    pub(super) fn read(name: Name, block: Block, diagnostics: &mut Diagnostics) -> Self {
        let span = block.header();
        if RESERVED.contains(&&*name) {
            diagnostics.push(
                Diagnostic::error(format!(
                    "a variable cannot be named `{name}`, which is reserved"
                ))
                .at(&span),
            );
        }
        let mut reader = BodyReader::of(block);
        let declared =
            reader.argument("type").and_then(|expr| diagnostics.keep(Constraint::parse(&expr)));
        let takes_plain_text =
            declared.as_ref().is_none_or(|constraint| constraint.ty.is_primitive());
        let constraint = declared.unwrap_or_else(Constraint::any);
        let nullable = common::flag(&mut reader, "nullable", diagnostics).unwrap_or(true);
        let default_expr = reader.argument("default");
        let default = default_expr.as_ref().map(|expr| {
            diagnostics.keep(default_value(expr, &constraint, nullable)).unwrap_or(Value::DYNAMIC)
        });
        let constant = common::flag(&mut reader, "const", diagnostics);
        let mut marks = Marks::NONE;
        for (argument, mark) in [("sensitive", Marks::SENSITIVE), ("ephemeral", Marks::EPHEMERAL)] {
            if common::flag(&mut reader, argument, diagnostics) == Some(true) {
                marks |= mark;
            }
        }
        let description = common::text(&mut reader, "description", diagnostics);
        let deprecated = common::deprecation(&mut reader, diagnostics);
        let validations = Condition::read_all(&mut reader, "validation", diagnostics);
        reader.finish(diagnostics);
        Self {
            name,
            span,
            constraint,
            takes_plain_text,
            default,
            default_expr,
            nullable,
            constant,
            marks,
            description,
            deprecated,
            validations,
        }
    }

    pub fn is_required(&self) -> bool {
        self.default.is_none()
    }

    /// The value that the module sees, from the one it was given.
    pub fn resolve(&self, given: Option<&Value>) -> Result<Value, Diagnostic> {
        let problem = |what: &dyn std::fmt::Display| {
            Diagnostic::error(format!("the variable `{}` {what}", self.name)).at(&self.span)
        };
        let value = match (given, &self.default) {
            (Some(given), _) if given.deep_marks().is_ephemeral() && !self.marks.is_ephemeral() => {
                return Err(problem(
                    &"is given an ephemeral value, so it needs `ephemeral = true`",
                ));
            }
            (Some(given), _) if self.nullable || !given.is_null() => {
                self.constraint.apply(given).map_err(|error| {
                    let why = Constraint::explain(error, self.marks | given.deep_marks());
                    problem(&format_args!("has an unsuitable value: {why}"))
                })?
            }
            (_, Some(default)) => default.clone(),
            (Some(_), None) => return Err(problem(&"must not be null")),
            (None, None) => return Err(problem(&"has no default and was given no value")),
        };
        Ok(value.with_marks(self.marks))
    }
}

fn default_value(
    expr: &Expr,
    constraint: &Constraint,
    nullable: bool,
) -> Result<Value, Diagnostics> {
    match constraint.apply(&constant(expr)?) {
        Ok(value) if value.is_null() && !nullable => {
            Err(expr.error("the default is null, but `nullable` is false").into())
        }
        Ok(value) => Ok(value),
        Err(error) => Err(expr
            .error(format!("this default does not fit the variable's type: {error}"))
            .into()),
    }
}
