//! `templatefile` and `templatestring`.

use std::cell::Cell;
use std::sync::Arc;

use super::{Args, Environment, Function, FunctionError, FunctionResult, Param, file_access};
use crate::lang::{Bindings, Diagnostics, Evaluator, Release, Scope, Source, syntax};
use crate::value::{Fields, Type, Value};

/// Templates inside one another. OpenTofu allows more, but takes twice as long for each.
const MAX_DEPTH: usize = 32;
/// How often a conditional may swallow the refusal to go deeper. Recursion that branches
/// would otherwise take exponential time.
const MAX_OVERRUNS: usize = 100;

pub fn functions() -> Vec<Function> {
    let from_file = [Param::string("path").sees_marks(), Param::any("vars")];
    let from_string = [Param::string("template").sees_marks(), Param::any("vars").sees_marks()];
    vec![
        Function::new("templatefile", from_file, Type::Dynamic, |args| {
            let source = Source::from_bytes(args.text(0)?, file_access::read(args, 0)?, false);
            render(&source.map_err(FunctionError::new)?, args)
        })
        .may_return_null(),
        Function::new("templatestring", from_string, Type::Dynamic, |args| {
            render(&Source::new("template", args.text(0)?), args)
        })
        .may_return_null(),
    ]
}

fn render(source: &Arc<Source>, args: &Args<'_>) -> FunctionResult {
    let values = args.fields(1)?;
    if !args.value(1)?.marks().declared().is_empty() {
        let feature = "a `vars` that is sensitive or ephemeral as a whole";
        return Err(FunctionError::newer(feature, Release::OpenTofu1_13, args.environment));
    }
    if let Some(name) = values.keys().find(|name| !syntax::is_identifier(name)) {
        return Err(FunctionError::at(1, format!("{name:?} cannot be the name of a variable")));
    }
    let nesting = Nesting::enter()?;
    let result = evaluate(source, values, args.environment);
    nesting.check()?;
    let value = result.map_err(|errors| {
        // Said once, and not again by every level on the way out.
        let endless = errors.iter().any(|error| error.summary.ends_with(&too_deep()));
        match errors.limit() {
            _ if endless => FunctionError::limit(too_deep()),
            Some(limit) => FunctionError::limit(innermost(&limit.summary)),
            None => FunctionError::new(errors),
        }
    })?;
    Ok(value.with_marks(args.marks()))
}

fn evaluate(
    source: &Arc<Source>,
    values: &Fields,
    outer: &Environment,
) -> Result<Value, Diagnostics> {
    let template = syntax::template(source)?;
    let environment = &Environment { provided: Arc::default(), ..outer.clone() };
    let scope = Bindings { values, environment };
    // A name must exist even in a branch that is not taken, or inside `try`.
    for traversal in template.uses().traversals {
        scope.lookup(traversal)?;
    }
    Evaluator::once(&scope, &template)
}

/// Without the calls of templates that it has passed through.
fn innermost(summary: &str) -> &str {
    let calls = ["in the call to `templatefile`: ", "in the call to `templatestring`: "];
    calls.iter().find_map(|call| summary.strip_prefix(call)).unwrap_or(summary)
}

fn too_deep() -> String {
    format!("templates include one another beyond the limit of {MAX_DEPTH} levels")
}

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    /// Since the outermost template began.
    static OVERRUNS: Cell<usize> = const { Cell::new(0) };
}

/// Held while a template is rendered.
struct Nesting {
    outer_depth: usize,
}

impl Nesting {
    fn enter() -> FunctionResult<Self> {
        let nesting = Self { outer_depth: DEPTH.replace(DEPTH.get() + 1) };
        let overrun = usize::from(nesting.outer_depth == MAX_DEPTH);
        OVERRUNS.set(if nesting.outer_depth == 0 { 0 } else { OVERRUNS.get() + overrun });
        nesting.check().map(|()| nesting)
    }

    fn check(&self) -> FunctionResult<()> {
        let within = self.outer_depth < MAX_DEPTH && OVERRUNS.get() <= MAX_OVERRUNS;
        within.then_some(()).ok_or_else(|| FunctionError::limit(too_deep()))
    }
}

impl Drop for Nesting {
    fn drop(&mut self) {
        DEPTH.set(self.outer_depth);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Renders a template that has its own text in `t`.
    fn render_self(text: &str) -> Result<Value, String> {
        let environment = Environment::default();
        let function = environment.function("templatestring").map_err(|error| error.to_string())?;
        let arguments = vec![text.into(), Value::object([("t", text.into())])];
        function.call(arguments, &environment).map_err(|error| error.message)
    }

    #[test]
    fn endless_recursion_is_refused_once_and_leaves_nothing_behind() {
        assert_eq!(render_self("${templatestring(t, { t = t })}"), Err(too_deep()));
        assert_eq!(render_self("${1}"), Ok(1_i64.into()));
    }

    #[test]
    fn recursion_that_branches_is_refused_even_when_its_errors_are_swallowed() {
        let refusal = render_self(&"${can(templatestring(t, { t = t }))}".repeat(2));
        assert_eq!(refusal, Err(too_deep()));
    }
}
