//! Strings with interpolations and directives.

use super::Evaluator;
use super::conditional::either;
use crate::lang::Diagnostic;
use crate::lang::ast::{Expr, Loop, TemplatePart};
use crate::lang::budget::{MAX_VALUE, too_large};
use crate::value::{Marks, Refinement, Type, Value};

/// How much of the text before the first unknown is remembered as its prefix.
const MAX_PREFIX_BYTES: usize = 128;

enum Piece<'a> {
    Literal(&'a str),
    Computed(Value),
}

impl Piece<'_> {
    fn text(&self) -> &str {
        match self {
            Self::Literal(text) => text,
            Self::Computed(value) => value.as_str().unwrap_or_default(),
        }
    }
}

impl Evaluator<'_> {
    pub(super) fn template(&mut self, parts: &[TemplatePart]) -> Value {
        let (mut marks, mut known) = (Marks::NONE, true);
        // Joined only at the end, so that nothing is copied for a result that is too large.
        let (mut pieces, mut bytes) = (Vec::new(), 0_usize);
        for part in parts {
            let (piece, expr) = match part {
                TemplatePart::Text(literal) => {
                    pieces.extend(known.then_some(Piece::Literal(literal)));
                    continue;
                }
                TemplatePart::Interpolation(expr) => (self.interpolation(expr), expr),
                TemplatePart::If { condition, then, otherwise } => {
                    let choose = |inner: &mut Self| inner.choice(condition, then, otherwise);
                    (self.metered(&condition.span, choose), condition)
                }
                TemplatePart::For { over, body } => {
                    let repeat = |inner: &mut Self| inner.repetition(over, body);
                    (self.metered(&over.collection.span, repeat), &over.collection)
                }
            };
            marks |= piece.marks();
            known &= piece.as_str().is_some();
            bytes += piece.size().bytes;
            if bytes > MAX_VALUE.bytes {
                return self.fail(Diagnostic::limit(too_large()).at(&expr.span));
            }
            pieces.extend(known.then_some(Piece::Computed(piece)));
        }
        let text: String = pieces.iter().map(Piece::text).collect();
        if known {
            return Value::from(text).with_marks(marks);
        }
        let prefix = &text[..text.floor_char_boundary(MAX_PREFIX_BYTES)];
        Value::refined(Type::String, Refinement::starting_with(prefix)).with_marks(marks)
    }

    fn interpolation(&mut self, expr: &Expr) -> Value {
        let value = self.value(expr);
        match value.convert(&Type::String) {
            _ if value.is_null() => self.fail(expr.error("null cannot be part of a string")),
            Ok(text) => text,
            Err(_) if !value.is_known() => value,
            Err(_) => self
                .fail(expr.error(format!("a {} cannot be part of a string", value.ty())))
                .with_marks(value.marks()),
        }
    }

    fn choice(
        &mut self,
        condition: &Expr,
        then: &[TemplatePart],
        otherwise: &[TemplatePart],
    ) -> Value {
        let [then, otherwise] =
            [then, otherwise].map(|parts| self.tentatively(|inner| inner.template(parts)));
        let condition = self.typed_once_known(condition, &Type::Bool, "condition");
        let marks = (condition.marks() | then.0.marks() | otherwise.0.marks()).declared();
        let (text, errors) = match condition.as_bool() {
            Some(true) => then,
            Some(false) => otherwise,
            None => return either(&then.0, &otherwise.0, Type::String).with_marks(marks),
        };
        self.diagnostics.extend(errors);
        text.with_marks(marks)
    }

    fn repetition(&mut self, over: &Loop, body: &[TemplatePart]) -> Value {
        let collection = self.collection(over);
        let Some(entries) = collection.entries() else { return Value::unknown(Type::String) };
        let (mut pieces, mut bytes, span) = (Vec::new(), 0, &over.collection.span);
        for entry in entries {
            let piece = self
                .iteration(over, entry, |inner| inner.metered(span, |inner| inner.template(body)));
            bytes += piece.size().bytes;
            if bytes > MAX_VALUE.bytes {
                return self.fail(Diagnostic::limit(too_large()).at(span));
            }
            pieces.push(piece);
        }
        let joined = match pieces.iter().map(Value::as_str).collect::<Option<String>>() {
            Some(text) => {
                pieces.iter().fold(Value::from(text), |text, piece| text.with_marks(piece.marks()))
            }
            None => Value::unknown(Type::String),
        };
        joined.with_marks(collection.marks())
    }
}
