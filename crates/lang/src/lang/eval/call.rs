//! Function calls, and the forms that look like calls but take expressions: `try`, `can` and
//! `convert`.

use super::Evaluator;
use crate::lang::ast::{Call, Expr, ExprKind};
use crate::lang::functions::FunctionError;
use crate::lang::{Constraint, Diagnostic, Diagnostics};
use crate::value::{Type, Value};

impl Evaluator<'_> {
    pub(super) fn call(&mut self, call: &Call, whole: &Expr) -> Value {
        let Some(scope) = self.scope else {
            return self.fail(
                whole.error("only a constant is allowed here, so no function can be called"),
            );
        };
        let name = &*call.name.name;
        match (name.strip_prefix("core::").unwrap_or(name), call.arguments.as_slice()) {
            ("try", [_, ..]) if !call.expand_last => {
                return self.first_success(&call.arguments, whole);
            }
            ("can", [expr]) if !call.expand_last => return self.succeeds(expr),
            ("try" | "can", [plain @ .., last]) if call.expand_last => {
                return self.expanded_form(call, plain, last, whole);
            }
            ("try" | "can", _) => {
                return self
                    .fail(whole.error(format!("`{name}` does not take this many arguments")));
            }
            ("convert", [value, ty]) if !call.expand_last => return self.convert(value, ty),
            ("convert", _) => {
                return self.fail(whole.error(format!("`{name}` takes a value and a type")));
            }
            _ => {}
        }
        let function = match scope.environment().function(name) {
            Ok(function) => function,
            Err(error) => return self.fail(error.at(&call.name.span)),
        };
        let (arguments, errors) = self.tentatively(|inner| inner.arguments(call));
        let failed = errors.has_errors();
        self.diagnostics.extend(errors);
        let Some(arguments) = arguments.filter(|_| !failed) else { return Value::DYNAMIC };
        match function.call(arguments, scope.environment()) {
            Ok(value) => self.with_bounded_type(value, &whole.span),
            Err(FunctionError { argument, message, is_limit, .. }) => {
                let culprit = argument
                    .and_then(|position| call.arguments.get(position).or(call.arguments.last()));
                let error =
                    culprit.unwrap_or(whole).error(format!("in the call to `{name}`: {message}"));
                self.fail(Diagnostic { is_limit, ..error })
            }
        }
    }

    fn convert(&mut self, expr: &Expr, ty: &Expr) -> Value {
        let value = self.value(expr);
        let Some(constraint) = self.diagnostics.keep(Constraint::parse_strictly(ty)) else {
            return Value::DYNAMIC;
        };
        match constraint.apply(&value) {
            Ok(converted) => self.with_bounded_type(converted, &ty.span),
            Err(error) => {
                let why = Constraint::explain(error, value.deep_marks());
                let error = expr.error(format!("in the call to `convert`: {why}"));
                self.fail(Diagnostic { is_limit: !constraint.has_room_for(&value), ..error })
            }
        }
    }

    /// `None` when it is not known how many there are.
    fn arguments(&mut self, call: &Call) -> Option<Vec<Value>> {
        let (expanded, plain) = match call.arguments.split_last() {
            Some((last, plain)) if call.expand_last => (Some(last), plain),
            _ => (None, call.arguments.as_slice()),
        };
        let mut tail = Vec::new();
        if let Some(expr) = expanded {
            let sequence = self.value(expr);
            if sequence.is_null() || !(sequence.ty().is_sequence() || sequence.ty().is_dynamic()) {
                self.fail(expr.error("only a list, set or tuple can be expanded with `...`"));
            }
            tail.extend(
                sequence.items()?.iter().map(|item| item.clone().with_marks(sequence.marks())),
            );
        }
        Some(plain.iter().map(|expr| self.value(expr)).chain(tail).collect())
    }

    /// `try` or `can` with `...`: the expanded values count as expressions that cannot fail.
    fn expanded_form(&mut self, call: &Call, plain: &[Expr], last: &Expr, whole: &Expr) -> Value {
        let only_last = Call { arguments: vec![last.clone()], ..call.clone() };
        let Some(values) = self.arguments(&only_last) else { return Value::DYNAMIC };
        let literals = values
            .into_iter()
            .map(|value| Expr { kind: ExprKind::Literal(value), span: last.span.clone() });
        let arguments = plain.iter().cloned().chain(literals).collect();
        self.call(&Call { name: call.name.clone(), arguments, expand_last: false }, whole)
    }

    fn first_success(&mut self, candidates: &[Expr], whole: &Expr) -> Value {
        let mut failures = Diagnostics::default();
        for candidate in candidates {
            match self.attempt(candidate) {
                // An unknown part may still fail once it is known.
                Ok(value) => return if value.is_wholly_known() { value } else { Value::DYNAMIC },
                Err(errors) => failures.extend(errors),
            }
        }
        let reasons: Vec<_> = failures.iter().map(Diagnostic::to_string).collect();
        self.fail(whole.error("every argument of `try` failed").detail(reasons.join("\n")))
    }

    fn succeeds(&mut self, expr: &Expr) -> Value {
        match self.attempt(expr) {
            Ok(value) if !value.is_wholly_known() => Value::unknown(Type::Bool),
            outcome => outcome.is_ok().into(),
        }
    }

    fn attempt(&mut self, expr: &Expr) -> Result<Value, Diagnostics> {
        let (value, errors) = self.tentatively(|inner| inner.value(expr));
        // OpenTofu has a value there, so to fall back would silently give another.
        if let Some(limit) = errors.limit() {
            return Ok(self.fail(limit.clone()));
        }
        errors.or(value)
    }
}
