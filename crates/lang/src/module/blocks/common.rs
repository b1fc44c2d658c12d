//! Arguments and nested blocks that several kinds of block share.

use crate::lang::ast::{AccessKind, Body, Expr, ExprKind};
pub use crate::lang::syntax::is_identifier;
use crate::lang::{BodyReader, Diagnostic, Diagnostics, constant, syntax};
use crate::module::Reference;
use crate::value::{Type, Value};

/// How many instances a resource or a module call has.
#[derive(Clone)]
pub enum Repetition {
    Single,
    Count(Expr),
    ForEach(Expr),
    Enabled(Expr),
}

/// A validation, precondition, postcondition or assertion.
pub struct Condition {
    pub test: Expr,
    pub message: Expr,
}

impl Repetition {
    /// `enabled` comes from the `lifecycle` block.
    pub fn read(
        reader: &mut BodyReader<'_>,
        enabled: Option<Expr>,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        let given = [
            reader.argument("count").map(Self::Count),
            reader.argument("for_each").map(Self::ForEach),
            enabled.map(Self::Enabled),
        ];
        let mut given = given.into_iter().flatten();
        let first = given.next().unwrap_or(Self::Single);
        let conflict = |extra: Self| {
            Some(extra.expr()?.error("only one of `count`, `for_each` and `enabled` may be set"))
        };
        diagnostics.extend(given.filter_map(conflict));
        first
    }

    pub fn expr(&self) -> Option<&Expr> {
        match self {
            Self::Single => None,
            Self::Count(expr) | Self::ForEach(expr) | Self::Enabled(expr) => Some(expr),
        }
    }

    pub fn has_keys(&self) -> bool {
        matches!(self, Self::Count(_) | Self::ForEach(_))
    }
}

impl Condition {
    pub fn read_all<'a>(
        reader: &mut BodyReader<'a>,
        kind: &'a str,
        diagnostics: &mut Diagnostics,
    ) -> Vec<Self> {
        let read = |block| {
            let mut reader = BodyReader::of(block);
            let (test, message) = (reader.required("condition"), reader.required("error_message"));
            reader.finish(diagnostics);
            let (test, message) = test.zip(message)?;
            if test.uses().traversals.is_empty() {
                diagnostics
                    .push(test.error("a condition must refer to something, or it checks nothing"));
            }
            Some(Self { test, message })
        };
        reader.blocks(kind, &[]).into_iter().filter_map(read).collect()
    }

    pub fn exprs(&self) -> [&Expr; 2] {
        [&self.test, &self.message]
    }
}

/// A constant of the given type.
fn setting(expr: &Expr, ty: &Type) -> Result<Value, Diagnostics> {
    Ok(constant(expr)?.convert(ty).map_err(|error| expr.error(error))?)
}

pub fn flag<'a>(
    reader: &mut BodyReader<'a>,
    name: &'a str,
    diagnostics: &mut Diagnostics,
) -> Option<bool> {
    diagnostics.keep(setting(&reader.argument(name)?, &Type::Bool))?.as_bool()
}

pub fn text<'a>(
    reader: &mut BodyReader<'a>,
    name: &'a str,
    diagnostics: &mut Diagnostics,
) -> Option<String> {
    diagnostics.keep(text_of(&reader.argument(name)?))
}

/// The `deprecated` argument, which tells callers what to use instead.
pub fn deprecation(reader: &mut BodyReader<'_>, diagnostics: &mut Diagnostics) -> Option<String> {
    let expr = reader.argument("deprecated")?;
    let note = diagnostics.keep(text_of(&expr))?;
    if note.trim().is_empty() {
        diagnostics.push(expr.error("`deprecated` must not be empty: say what to use instead"));
    }
    Some(note)
}

pub fn text_of(expr: &Expr) -> Result<String, Diagnostics> {
    Ok(setting(expr, &Type::String)?
        .as_str()
        .ok_or_else(|| expr.error("a string is required"))?
        .to_owned())
}

/// Text that `T` can be read from.
pub fn parsed<T: std::str::FromStr<Err: ToString>>(expr: &Expr) -> Result<T, Diagnostics> {
    Ok(text_of(expr)?.parse().map_err(|error| expr.error(error))?)
}

/// An expression that is read as a reference. Old modules put those in quotes.
pub fn unquoted(expr: &Expr) -> Result<Expr, Diagnostic> {
    let mut expr = match expr.literal_text() {
        Some(text) => syntax::embedded_expression(text, &expr.span)?,
        None => expr.clone(),
    };
    // There is a provider named `null`.
    let root = match &mut expr.kind {
        ExprKind::Access(base, _) => &mut base.kind,
        whole => whole,
    };
    if matches!(root, ExprKind::Literal(value) if value.is_null()) {
        *root = ExprKind::Variable("null".into());
    }
    Ok(expr)
}

/// The references in a list such as `depends_on`. `check` looks at each.
pub fn references(
    list: Option<Expr>,
    diagnostics: &mut Diagnostics,
    check: impl Fn(&Expr) -> Result<(), Diagnostic>,
) -> Vec<Expr> {
    let items =
        list.as_ref().and_then(|list| diagnostics.keep(list.written_list())).unwrap_or_default();
    items
        .iter()
        .filter_map(|item| {
            diagnostics.keep(unquoted(item).and_then(|item| check(&item).map(|()| item)))
        })
        .collect()
}

pub fn depends_on(reader: &mut BodyReader<'_>, diagnostics: &mut Diagnostics) -> Vec<Expr> {
    references(reader.argument("depends_on"), diagnostics, |item| {
        let invalid = || {
            item.error(
                "`depends_on` takes references to whole objects, such as a resource or a module",
            )
        };
        let traversal = item.traversal().ok_or_else(invalid)?;
        let (reference, used) = Reference::parse(traversal)?;
        match (reference, &traversal.steps[used..]) {
            (_, []) => Ok(()),
            (Reference::Resource(_) | Reference::Module(_), [step])
                if matches!(
                    &step.kind,
                    AccessKind::Index(Expr { kind: ExprKind::Literal(_), .. })
                ) =>
            {
                Ok(())
            }
            _ => Err(invalid()),
        }
    })
}

/// What is left once the engine's own arguments are taken. A block named `_` holds arguments whose
/// names would clash with those.
pub fn provider_body(mut reader: BodyReader<'_>, diagnostics: &mut Diagnostics) -> Body {
    let escaped = reader.block("_").map(|block| block.body).unwrap_or_default();
    let mut body = reader.rest(diagnostics);
    body.attributes.extend(escaped.attributes);
    body.blocks.extend(escaped.blocks);
    body
}
