//! Evaluation. After an error the result is unknown, so one mistake gives one message.

mod access;
mod call;
mod conditional;
mod iteration;
mod operators;
mod template;

use std::sync::Arc;

use super::ast::{Access, AccessKind, Expr, ExprKind};
use super::budget::{self, Allowance, Budget, MAX_VALUE};
use super::functions::Environment;
use super::{Diagnostic, Diagnostics, Span, Traversal};
use crate::value::{Fields, Marks, Name, Type, Value};

/// A loop can repeat a mistake millions of times.
const MAX_ERRORS: usize = 100;
/// A message can quote a value.
const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// What names and function calls mean.
pub trait Scope {
    /// The value that the start of the traversal names, and how many of its steps that took.
    fn lookup(&self, traversal: Traversal<'_>) -> Result<(Value, usize), Diagnostic>;

    fn environment(&self) -> &Environment;
}

/// A scope of fixed names, as a template file has.
pub struct Bindings<'a> {
    pub values: &'a Fields,
    pub environment: &'a Environment,
}

impl Scope for Bindings<'_> {
    fn lookup(&self, traversal: Traversal<'_>) -> Result<(Value, usize), Diagnostic> {
        let name = traversal.root;
        let absent = || {
            traversal
                .error(format!("nothing is named `{name}` here"))
                .suggest(name, self.values.keys())
        };
        Ok((self.values.get(name).ok_or_else(absent)?.clone(), 0))
    }

    fn environment(&self) -> &Environment {
        self.environment
    }
}

/// Evaluates an expression that may use no names and no functions.
pub fn constant(expr: &Expr) -> Result<Value, Diagnostics> {
    let budget = Arc::new(Budget::new(Allowance::for_constant(&expr.span)));
    let mut evaluator = Evaluator { budget, ..Evaluator::default() };
    let value = evaluator.value(expr);
    evaluator.finish(value)
}

/// Takes steps whose indexes are constants.
pub fn follow(value: Value, steps: &[Access]) -> Result<Value, Diagnostics> {
    let mut evaluator = Evaluator::default();
    let value = evaluator.follow(value, steps);
    evaluator.finish(value)
}

#[derive(Default)]
pub struct Evaluator<'a> {
    scope: Option<&'a dyn Scope>,
    /// The variables of the enclosing loops, innermost last.
    bound: Vec<(Name, Value)>,
    diagnostics: Diagnostics,
    budget: Arc<Budget>,
}

impl<'a> Evaluator<'a> {
    pub fn new(scope: &'a dyn Scope) -> Self {
        let budget = scope.environment().budget.clone();
        Self { scope: Some(scope), bound: Vec::new(), diagnostics: Diagnostics::default(), budget }
    }

    /// Evaluates one expression.
    pub fn once(scope: &'a dyn Scope, expr: &Expr) -> Result<Value, Diagnostics> {
        let mut evaluator = Self::new(scope);
        let value = evaluator.value(expr);
        evaluator.finish(value)
    }

    pub fn finish<T>(self, result: T) -> Result<T, Diagnostics> {
        // Errors are kept until the run ends, and every instance can have its own.
        for error in self.diagnostics.iter() {
            let bytes = size_of::<Diagnostic>()
                + error.summary.len()
                + error.detail.as_ref().map_or(0, String::len);
            if let Some(span) = &error.span
                && self.budget.hold(bytes, span).is_err()
            {
                break;
            }
        }
        match self.budget.spent() {
            Some(error) => Err(error.into()),
            None => self.diagnostics.or(result),
        }
    }

    /// Records an error, and gives the value to go on with.
    pub fn fail(&mut self, mut error: Diagnostic) -> Value {
        if !self.has_given_up() {
            for text in std::iter::once(&mut error.summary).chain(&mut error.detail) {
                text.truncate(text.floor_char_boundary(MAX_MESSAGE_BYTES));
                text.shrink_to_fit();
            }
            self.diagnostics.push(error);
        }
        Value::DYNAMIC
    }

    fn has_given_up(&self) -> bool {
        self.diagnostics.iter().nth(MAX_ERRORS).is_some() || self.diagnostics.limit().is_some()
    }

    /// Runs `evaluate` as one step of the budget, and refuses a result that is too large.
    pub fn metered(&mut self, span: &Span, evaluate: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.has_given_up() {
            return Value::DYNAMIC;
        }
        let outcome = self.budget.begin(span).and_then(|step| {
            let value = evaluate(self);
            self.budget.end(step, &value, span).map(|()| value)
        });
        outcome.unwrap_or_else(|error| self.fail(error))
    }

    /// For where a null or an unknown can take on the type of a whole value, and so grow unseen.
    fn with_bounded_type(&mut self, value: Value, span: &Span) -> Value {
        if value.ty().fits(MAX_VALUE) {
            return value;
        }
        let summary = format!("by its type, {}, or {}", budget::too_large(), budget::too_deep());
        self.fail(Diagnostic::limit(summary).at(span))
    }

    /// Runs `evaluate` with more names in scope.
    pub fn binding<T>(
        &mut self,
        names: impl IntoIterator<Item = (Name, Value)>,
        evaluate: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer = self.bound.len();
        self.bound.extend(names);
        let result = evaluate(self);
        self.bound.truncate(outer);
        result
    }

    pub fn value(&mut self, expr: &Expr) -> Value {
        self.metered(&expr.span, |inner| inner.unmetered(expr))
    }

    fn unmetered(&mut self, expr: &Expr) -> Value {
        match &expr.kind {
            ExprKind::Literal(value) => value.clone(),
            ExprKind::Parenthesized(inner) => self.value(inner),
            ExprKind::Variable(root) => {
                self.reference(Traversal { root, steps: &[], span: &expr.span })
            }
            ExprKind::Access(base, steps) => match expr.traversal() {
                Some(traversal) => self.reference(traversal),
                None => {
                    let (base, errors) = self.tentatively(|inner| inner.value(base));
                    let splat = |step: &Access| matches!(step.kind, AccessKind::Splat(_));
                    let abandoned = errors.has_errors() && steps.iter().any(splat);
                    self.diagnostics.extend(errors);
                    if abandoned { Value::DYNAMIC } else { self.follow(base, steps) }
                }
            },
            ExprKind::Tuple(items) => Value::tuple(items.iter().map(|item| self.value(item))),
            ExprKind::Object(entries) => self.object(entries),
            ExprKind::Call(call) => self.call(call, expr),
            ExprKind::Not(operand) => self.not(operand),
            ExprKind::Negate(operand) => self.negate(operand),
            ExprKind::Binary(..) => self.binary(expr),
            ExprKind::Conditional(parts) => self.conditional(parts),
            ExprKind::For(parts) => self.comprehension(parts),
            ExprKind::Template(parts) => self.template(parts),
            ExprKind::JsonString(string) => match (&string.template, self.scope) {
                (_, None) => string.text.as_str().into(),
                (Ok(template), _) => self.value(template),
                (Err(error), _) => self.fail(error.clone()),
            },
        }
    }

    /// Evaluates without reporting: the caller decides whether the errors count.
    pub fn tentatively<T>(&mut self, evaluate: impl FnOnce(&mut Self) -> T) -> (T, Diagnostics) {
        let earlier = std::mem::take(&mut self.diagnostics);
        let result = evaluate(self);
        (result, std::mem::replace(&mut self.diagnostics, earlier))
    }

    /// Evaluates to a value of the given type that is not null. `role` names it in an error.
    fn typed(&mut self, expr: &Expr, ty: &Type, role: &str) -> Value {
        let value = self.value(expr);
        self.converted(value, expr, ty, role)
    }

    /// The same, but an unknown of the wrong type passes until it is known.
    fn typed_once_known(&mut self, expr: &Expr, ty: &Type, role: &str) -> Value {
        match self.value(expr) {
            value if value.is_known() => self.converted(value, expr, ty, role),
            value => Value::unknown(ty.clone()).with_marks(value.marks()),
        }
    }

    /// As `typed`, for a value that `expr` has already given.
    fn converted(&mut self, value: Value, expr: &Expr, ty: &Type, role: &str) -> Value {
        let problem = match value.convert(ty) {
            Ok(_) if value.is_null() => "it is null".to_owned(),
            Ok(converted) => return converted,
            Err(error) => error.to_string(),
        };
        self.fail(expr.error(format!("invalid {role}: {problem}")));
        Value::unknown(ty.clone())
    }

    fn reference(&mut self, traversal: Traversal<'_>) -> Value {
        let found = match (self.bound.iter().rfind(|(name, _)| name == traversal.root), self.scope)
        {
            (Some((_, value)), _) => Ok((value.clone(), 0)),
            (None, Some(scope)) => scope.lookup(traversal),
            (None, None) => Err(traversal
                .error("only a constant is allowed here")
                .detail("text goes in quotes")),
        };
        match found {
            Ok((value, used)) => {
                self.follow(value, traversal.steps.get(used..).unwrap_or_default())
            }
            Err(error) => self.fail(error),
        }
    }

    fn object(&mut self, entries: &[(Expr, Expr)]) -> Value {
        let (mut fields, mut marks, mut known) = (Fields::new(), Marks::NONE, true);
        for (key, value) in entries {
            if key.traversal().is_some() {
                return self.fail(
                    key.error("this key is ambiguous")
                        .detail("put a reference in parentheses, or a name with dots in quotes"),
                );
            }
            let name = self.typed(key, &Type::String, "key");
            let value = self.value(value);
            marks |= name.marks();
            match name.as_str() {
                // In native syntax the last one wins.
                Some(name)
                    if matches!(key.kind, ExprKind::JsonString(_)) && fields.contains_key(name) =>
                {
                    return self.fail(key.error("this key is in the JSON object twice"));
                }
                Some(name) => drop(fields.insert(name.into(), value)),
                None => known = false,
            }
        }
        if known { Value::object(fields).with_marks(marks) } else { Value::DYNAMIC }
    }
}
