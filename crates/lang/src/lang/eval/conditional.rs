//! `condition ? then : otherwise`

use std::cmp::Ordering;

use super::Evaluator;
use crate::lang::Diagnostic;
use crate::lang::ast::Conditional;
use crate::value::{Bound, Refinement, Type, Value, unify};

impl Evaluator<'_> {
    /// Both arms decide the type and the marks, but only the chosen one may fail.
    pub(super) fn conditional(&mut self, parts: &Conditional) -> Value {
        let (then, then_errors) = self.tentatively(|inner| inner.value(&parts.then));
        let (otherwise, otherwise_errors) = self.tentatively(|inner| inner.value(&parts.otherwise));
        let then = self.with_bounded_type(then, &parts.then.span);
        let otherwise = self.with_bounded_type(otherwise, &parts.otherwise.span);
        let inconsistent = |why: String| {
            Diagnostic::error("the two results of this conditional have no type in common")
                .at(&parts.then.span.to(&parts.otherwise.span))
                .detail(why)
        };
        let Some(ty) = result_type(&then, &otherwise) else {
            return self.fail(inconsistent(format!(
                "one is {}, and the other is {}",
                then.ty(),
                otherwise.ty()
            )));
        };
        let condition = self.typed_once_known(&parts.condition, &Type::Bool, "condition");
        // The hidden mark follows data, and not choices: a constant is no secret for being chosen by one.
        let marks = (condition.marks() | then.marks() | otherwise.marks()).declared();
        let (chosen, errors) = match condition.as_bool() {
            Some(true) => (then, then_errors),
            Some(false) => (otherwise, otherwise_errors),
            None => return either(&then, &otherwise, ty).with_marks(marks),
        };
        self.diagnostics.extend(errors);
        chosen
            .convert(&ty)
            .unwrap_or_else(|error| self.fail(inconsistent(error.to_string())))
            .with_marks(marks)
    }
}

fn result_type(a: &Value, b: &Value) -> Option<Type> {
    match (a.ty(), b.ty()) {
        (_, other) if *a == Value::NULL => Some(other),
        (other, _) if *b == Value::NULL => Some(other),
        (Type::Dynamic, _) | (_, Type::Dynamic) => Some(Type::Dynamic),
        (a, b) => unify(&[a, b]),
    }
}

/// A value that will be one of the two, with whatever is certain of both.
pub(super) fn either(a: &Value, b: &Value, ty: Type) -> Value {
    if a.is_null() && b.is_null() {
        return Value::null(ty);
    }
    let (first, second) = (a.range(), b.range());
    let mut both =
        Refinement { not_null: first.not_null && second.not_null, ..Refinement::default() };
    if a.ty() == b.ty() && ty == Type::Number {
        both.min = wider(first.min, second.min, Ordering::Less);
        both.max = wider(first.max, second.max, Ordering::Greater);
    } else if a.ty() == b.ty() && ty.element().is_some() {
        let longest = first.max_length.zip(second.max_length).map(|(a, b)| a.max(b));
        both = both.with_length(first.min_length.min(second.min_length), longest);
    }
    Value::refined(ty, both)
}

fn wider(a: Option<Bound>, b: Option<Bound>, outward: Ordering) -> Option<Bound> {
    let (a, b) = a.zip(b)?;
    Some(match a.value.compare(&b.value) {
        Ordering::Equal => Bound { inclusive: a.inclusive || b.inclusive, ..a },
        order if order == outward => a,
        _ => b,
    })
}
