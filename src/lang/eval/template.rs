//! Strings with interpolations and directives.

use super::Evaluator;
use super::conditional::either;
use crate::lang::ast::{Expr, Loop, TemplatePart};
use crate::value::{Marks, Refinement, Type, Value};

/// How much of the text before the first unknown is remembered as its prefix.
const MAX_PREFIX_BYTES: usize = 128;

impl Evaluator<'_> {
    pub(super) fn template(&mut self, parts: &[TemplatePart]) -> Value {
        let (mut text, mut marks, mut known) = (String::new(), Marks::NONE, true);
        for part in parts {
            let piece = match part {
                TemplatePart::Text(literal) => {
                    text.push_str(if known { literal } else { "" });
                    continue;
                }
                TemplatePart::Interpolation(expr) => self.interpolation(expr),
                TemplatePart::If { condition, then, otherwise } => {
                    self.choice(condition, then, otherwise)
                }
                TemplatePart::For { over, body } => self.repetition(over, body),
            };
            marks |= piece.marks();
            match piece.as_str() {
                Some(piece) if known => text.push_str(piece),
                _ => known = false,
            }
        }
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
        let marks = condition.marks() | then.0.marks() | otherwise.0.marks();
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
        let pieces: Vec<_> = entries
            .into_iter()
            .map(|entry| self.iteration(over, entry, |inner| inner.template(body)))
            .collect();
        let joined = match pieces.iter().map(Value::as_str).collect::<Option<String>>() {
            Some(text) => {
                pieces.iter().fold(Value::from(text), |text, piece| text.with_marks(piece.marks()))
            }
            None => Value::unknown(Type::String),
        };
        joined.with_marks(collection.marks())
    }
}
