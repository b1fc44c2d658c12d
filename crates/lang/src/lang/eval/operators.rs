//! Arithmetic, comparison and logic.

use std::cmp::Ordering;

use super::Evaluator;
use crate::lang::ast::{Expr, ExprKind, Operator};
use crate::lang::{Diagnostic, Diagnostics};
use crate::value::{Bound, Number, NumberError, Type, Value};

type Arithmetic = fn(&Number, &Number) -> Result<Number, NumberError>;

/// An evaluated operand, whose errors the operator may yet hide.
struct Operand<'e> {
    expr: &'e Expr,
    value: Value,
    errors: Diagnostics,
}

fn truth(answer: Option<bool>) -> Value {
    answer.map_or_else(|| Value::unknown(Type::Bool).not_null(), Value::from)
}

impl Evaluator<'_> {
    pub(super) fn not(&mut self, operand: &Expr) -> Value {
        self.unary(operand, Type::Bool, |value| Some((!value.as_bool()?).into()))
    }

    pub(super) fn negate(&mut self, operand: &Expr) -> Value {
        self.unary(operand, Type::Number, |value| Some(value.as_number()?.negated().into()))
    }

    /// As in OpenTofu, the result has the operand's marks only once that is known.
    fn unary(&mut self, operand: &Expr, ty: Type, apply: fn(&Value) -> Option<Value>) -> Value {
        let (value, errors) = self.tentatively(|inner| inner.typed(operand, &ty, "operand"));
        let result = match apply(&value) {
            _ if errors.has_errors() => Value::unknown(ty),
            Some(result) => result.with_marks(value.marks()),
            None => Value::unknown(ty).not_null(),
        };
        self.diagnostics.extend(errors);
        result
    }

    /// `a + b + c` nests to the left. A loop climbs such a chain, so its length costs no stack.
    pub(super) fn binary(&mut self, whole: &Expr) -> Value {
        let (mut first, mut operations) = (whole, Vec::new());
        while let ExprKind::Binary(left, operator, right) = &first.kind {
            operations.push((*operator, &**right, first));
            first = left;
        }
        let mut left = self.operand(first);
        for (operator, right, expr) in operations.into_iter().rev() {
            let right = self.operand(right);
            let (value, errors) =
                self.tentatively(|inner| inner.operation(left, operator, right, expr));
            // A conditional still takes the type and the marks of an arm that failed.
            let value = match errors.has_errors() {
                true => Value::unknown(value.ty()).with_marks(value.marks()),
                false => value,
            };
            left = Operand { expr, value, errors };
        }
        self.reported(left)
    }

    fn operand<'e>(&mut self, expr: &'e Expr) -> Operand<'e> {
        let (value, errors) = self.tentatively(|inner| inner.value(expr));
        Operand { expr, value, errors }
    }

    fn reported(&mut self, operand: Operand<'_>) -> Value {
        self.diagnostics.extend(operand.errors);
        operand.value
    }

    /// `None` when an operand is no number.
    fn numbers(&mut self, left: Operand<'_>, right: Operand<'_>) -> Option<[Value; 2]> {
        let operands = [left, right].map(|operand| (operand.expr, self.reported(operand)));
        let (numbers, errors) = self.tentatively(|inner| {
            operands.map(|(expr, value)| inner.converted(value, expr, &Type::Number, "operand"))
        });
        let numbers = (!errors.has_errors()).then_some(numbers);
        self.diagnostics.extend(errors);
        numbers
    }

    fn operation(
        &mut self,
        left: Operand<'_>,
        operator: Operator,
        right: Operand<'_>,
        whole: &Expr,
    ) -> Value {
        let arithmetic: Arithmetic = match operator {
            Operator::Or => return self.logic(left, right, true),
            Operator::And => return self.logic(left, right, false),
            Operator::Equal | Operator::NotEqual => {
                let (a, b) = (self.reported(left), self.reported(right));
                let answer = a.equals(&b).map(|equal| equal == (operator == Operator::Equal));
                return truth(answer).with_marks(a.deep_marks() | b.deep_marks());
            }
            Operator::Less => return self.order(left, right, Ordering::Less, false),
            Operator::LessOrEqual => return self.order(left, right, Ordering::Less, true),
            Operator::Greater => return self.order(left, right, Ordering::Greater, false),
            Operator::GreaterOrEqual => return self.order(left, right, Ordering::Greater, true),
            Operator::Add => Number::plus,
            Operator::Subtract => Number::minus,
            Operator::Multiply => Number::times,
            Operator::Divide => Number::divided_by,
            Operator::Modulo => Number::modulo,
        };
        let Some([a, b]) = self.numbers(left, right) else { return Value::unknown(Type::Number) };
        let result = match a.as_number().zip(b.as_number()).map(|(a, b)| arithmetic(a, b)) {
            Some(Ok(number)) => number.into(),
            Some(Err(error)) => {
                let is_limit = error == NumberError::OutOfRange;
                self.fail(Diagnostic { is_limit, ..whole.error(error) });
                return Value::unknown(Type::Number);
            }
            None => Value::unknown(Type::Number).not_null(),
        };
        result.with_marks(a.marks() | b.marks())
    }

    fn order(
        &mut self,
        left: Operand<'_>,
        right: Operand<'_>,
        wanted: Ordering,
        or_equal: bool,
    ) -> Value {
        let Some([a, b]) = self.numbers(left, right) else { return Value::unknown(Type::Bool) };
        let strictly = match a.as_number().zip(b.as_number()) {
            Some((a, b)) => Some(a.compare(b) == wanted),
            None => order_of_ranges(&a, &b).map(|order| order == wanted),
        };
        let answer = match (strictly, if or_equal { a.equals(&b) } else { Some(false) }) {
            (Some(strictly), Some(equal)) => Some(strictly || equal),
            (Some(true), None) => Some(true),
            _ => None,
        };
        truth(answer).with_marks(a.marks() | b.marks())
    }

    /// `decisive` is the operand that settles the result: true for `||`, false for `&&`. An operand
    /// that settles it, or may yet, hides the errors of the other one.
    fn logic(&mut self, left: Operand<'_>, right: Operand<'_>, decisive: bool) -> Value {
        let nullable = if left.value.is_null() { left.expr } else { right.expr };
        let [(a, a_errors), (b, b_errors)] =
            [left, right].map(|Operand { expr, value, errors }| {
                let converted = value.convert(&Type::Bool);
                (
                    converted.unwrap_or_else(|error| {
                        self.fail(expr.error(format!("invalid operand: {error}")))
                    }),
                    errors,
                )
            });
        // Null passes for false wherever one operand settles the result.
        let known = |value: &Value| value.is_known().then(|| value.as_bool().unwrap_or(false));
        let (answer, errors) = match (known(&a), known(&b)) {
            (Some(truth), _) if truth == decisive => (Some(decisive), [Some(a_errors), None]),
            (_, Some(truth)) if truth == decisive => (Some(decisive), [None, Some(b_errors)]),
            (None, _) if !a_errors.has_errors() => (None, [None, None]),
            (Some(_), Some(_)) => (Some(!decisive), [Some(a_errors), Some(b_errors)]),
            _ => (None, [Some(a_errors), Some(b_errors)]),
        };
        self.diagnostics.extend(errors.into_iter().flatten().flatten());
        if answer == Some(!decisive) && (a.is_null() || b.is_null()) {
            self.fail(nullable.error("invalid operand: it is null"));
            return Value::unknown(Type::Bool);
        }
        truth(answer).with_marks(a.marks() | b.marks())
    }
}

/// The order of two numbers whose possible values lie wholly apart.
fn order_of_ranges(a: &Value, b: &Value) -> Option<Ordering> {
    let (a, b) = (a.range(), b.range());
    let below = |max: &Option<Bound>, min: &Option<Bound>| {
        max.as_ref()
            .zip(min.as_ref())
            .is_some_and(|(max, min)| max.value.compare(&min.value).is_lt())
    };
    (below(&a.max, &b.min).then_some(Ordering::Less))
        .or(below(&b.max, &a.min).then_some(Ordering::Greater))
}
