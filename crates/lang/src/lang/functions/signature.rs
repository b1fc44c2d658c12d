//! The one wrapper around every function: arity, conversion, nulls, unknowns and marks.

use std::fmt;

use super::{Args, Environment, FunctionError, FunctionResult, fits};
use crate::lang::Release;
use crate::value::{Marks, Type, Value};

type Logic<T> = Box<dyn Fn(&Args<'_>) -> FunctionResult<T> + Send + Sync>;

pub struct Function {
    pub name: String,
    params: Vec<Param>,
    variadic: Option<Param>,
    returns: Logic<Type>,
    never_null: bool,
    body: Logic<Value>,
}

/// By default the body sees only arguments that are known, not null and unmarked. A known argument
/// may still hold unknowns.
#[derive(Clone)]
pub struct Param {
    name: String,
    ty: Type,
    nullable: bool,
    nullable_since: Option<Release>,
    sees_unknown: bool,
    sees_untyped: bool,
    sees_marks: bool,
}

impl Param {
    pub fn new(name: &str, ty: Type) -> Self {
        Self {
            name: name.to_owned(),
            ty,
            nullable: false,
            nullable_since: None,
            sees_unknown: false,
            sees_untyped: false,
            sees_marks: false,
        }
    }

    pub fn string(name: &str) -> Self {
        Self::new(name, Type::String)
    }

    pub fn number(name: &str) -> Self {
        Self::new(name, Type::Number)
    }

    pub fn any(name: &str) -> Self {
        Self::new(name, Type::Dynamic)
    }

    pub fn nullable(self) -> Self {
        Self { nullable: true, ..self }
    }

    /// A null is refused as a feature of that release.
    pub fn nullable_since(self, release: Release) -> Self {
        Self { nullable_since: Some(release), ..self }
    }

    /// Otherwise an unknown argument makes the result unknown.
    pub fn sees_unknown(self) -> Self {
        Self { sees_unknown: true, ..self }
    }

    /// Otherwise an argument of undecided type makes the result unknown, and its type too.
    pub fn sees_untyped(self) -> Self {
        Self { sees_untyped: true, ..self }
    }

    /// Otherwise every mark in the argument moves to the result.
    pub fn sees_marks(self) -> Self {
        Self { sees_marks: true, ..self }
    }

    pub fn sees_everything(self) -> Self {
        self.nullable().sees_unknown().sees_untyped().sees_marks()
    }
}

impl Function {
    /// A function whose result has the type `returns` and is never null.
    pub fn new(
        name: &str,
        params: impl IntoIterator<Item = Param>,
        returns: Type,
        body: impl Fn(&Args<'_>) -> FunctionResult + Send + Sync + 'static,
    ) -> Self {
        Self::generic(name, params, move |_| Ok(returns.clone()), body)
    }

    /// A function whose result type depends on its arguments. `returns` also sees unknown ones.
    pub fn generic(
        name: &str,
        params: impl IntoIterator<Item = Param>,
        returns: impl Fn(&Args<'_>) -> FunctionResult<Type> + Send + Sync + 'static,
        body: impl Fn(&Args<'_>) -> FunctionResult + Send + Sync + 'static,
    ) -> Self {
        let (name, params) = (name.to_owned(), params.into_iter().collect());
        Self {
            name,
            params,
            variadic: None,
            returns: Box::new(returns),
            never_null: true,
            body: Box::new(body),
        }
    }

    pub fn variadic(self, param: Param) -> Self {
        Self { variadic: Some(param), ..self }
    }

    /// An unknown result then makes no promise that it is not null.
    pub fn may_return_null(self) -> Self {
        Self { never_null: false, ..self }
    }

    pub fn call(&self, mut values: Vec<Value>, environment: &Environment) -> FunctionResult {
        self.check_arity(values.len())?;
        fits(values.iter().map(|value| value.size().bytes).fold(0, usize::saturating_add))?;
        let params = || self.params.iter().chain(self.variadic.iter().cycle());
        let (mut marks, mut hidden) = (Marks::NONE, false);
        for (position, (value, param)) in values.iter_mut().zip(params()).enumerate() {
            *value = value.convert(&param.ty).map_err(|error| self.invalid(position, error))?;
            hidden |= !value.deep_marks().is_empty();
            if !param.sees_marks {
                marks |= value.deep_marks();
                *value = value.unmarked_deep();
            }
        }
        for (position, (value, param)) in values.iter().zip(params()).enumerate() {
            if value.is_null() && !param.nullable {
                return Err(match param.nullable_since {
                    Some(release) => {
                        let feature = format!("a null `{}`", param.name);
                        FunctionError::newer(&feature, release, environment)
                    }
                    None => self.invalid(position, "it must not be null"),
                });
            }
            if param.ty.is_dynamic() && !param.sees_untyped && value.ty().is_dynamic() {
                return Ok(Value::DYNAMIC.with_marks(marks));
            }
        }
        let unknown = values
            .iter()
            .zip(params())
            .any(|(value, param)| !value.is_known() && !param.sees_unknown);
        let mut args = Args { values: &values, result_type: Type::Dynamic, environment };
        let result = (self.returns)(&args).and_then(|result_type| {
            args.result_type = result_type;
            if unknown { Ok(args.unknown()) } else { (self.body)(&args) }
        });
        let result = result.map_err(|mut error| {
            if error.is_limit || error.is_newer {
                return error;
            }
            // A function's own message may quote any of its arguments.
            if hidden {
                error.message =
                    "the reason is not shown, because an argument is sensitive".to_owned();
            }
            match error.argument {
                Some(position) => self.invalid(position, error.message),
                None => error,
            }
        })?;
        Ok(if self.never_null { result.not_null() } else { result }.with_marks(marks))
    }

    fn check_arity(&self, given: usize) -> FunctionResult<()> {
        match self.params.get(given) {
            Some(missing) => {
                Err(FunctionError::new(format!("the argument `{}` is missing", missing.name)))
            }
            None if given > self.params.len() && self.variadic.is_none() => Err(FunctionError::at(
                self.params.len(),
                format!("too many arguments: it takes {}", self.params.len()),
            )),
            None => Ok(()),
        }
    }

    fn invalid(&self, position: usize, why: impl fmt::Display) -> FunctionError {
        let name = self
            .params
            .get(position)
            .or(self.variadic.as_ref())
            .map_or("argument", |param| &param.name);
        FunctionError::at(position, format!("invalid `{name}`: {why}"))
    }
}
