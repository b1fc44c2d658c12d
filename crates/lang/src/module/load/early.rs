//! Evaluation while the tree is still loading, for a module's `source` and a `const` variable. Only
//! variables, locals and paths can be known that early.

use std::cell::RefCell;
use std::collections::HashMap;

use crate::lang::ast::{Attribute, Expr};
use crate::lang::functions::Environment;
use crate::lang::{Diagnostic, Diagnostics, Evaluator, Scope, Traversal};
use crate::module::blocks::{Declarations, ModuleCall};
use crate::module::{Reference, VersionConstraint};
use crate::value::{Fields, Name, Type, Value};

/// Each local in a chain takes a few frames of the stack.
const MAX_CHAIN: usize = 64;

/// Where a module's variables get their values.
pub enum Given<'a> {
    Root(&'a Fields),
    Call(&'a ModuleCall, &'a dyn Scope),
}

pub struct EarlyScope<'a> {
    declared: &'a Declarations,
    pub folder: &'a str,
    given: Given<'a>,
    pub environment: Environment,
    pub workspace: &'a str,
    /// `None` while a local is being evaluated.
    locals: RefCell<HashMap<Name, Option<Value>>>,
}

impl<'a> EarlyScope<'a> {
    pub fn new(
        declared: &'a Declarations,
        folder: &'a str,
        given: Given<'a>,
        outer: &Environment,
        workspace: &'a str,
    ) -> Self {
        let expects_newer = outer.expects_newer || declared.expects_newer;
        let environment = Environment { expects_newer, ..outer.clone() };
        Self { declared, folder, given, environment, workspace, locals: RefCell::default() }
    }

    pub fn text(&self, expr: &Expr) -> Result<String, Diagnostics> {
        let value = Evaluator::once(self, expr)?
            .convert(&Type::String)
            .map_err(|error| expr.error(error))?;
        let text = value.as_str().filter(|_| value.marks().declared().is_empty());
        Ok(text
            .ok_or_else(|| {
                expr.error(
                    "a string is required that is known before planning and is not sensitive",
                )
            })?
            .to_owned())
    }

    /// A null is the same as no constraint.
    pub fn constraint(&self, expr: &Expr) -> Result<Option<VersionConstraint>, Diagnostics> {
        if Evaluator::once(self, expr)?.is_null() {
            return Ok(None);
        }
        Ok(Some(self.text(expr)?.parse().map_err(|error| expr.error(error))?))
    }

    /// An error for each `const` variable whose argument cannot be evaluated yet.
    pub fn check_constants(&self) -> Diagnostics {
        let Given::Call(call, caller) = &self.given else { return Diagnostics::default() };
        let constants = self.declared.variables.values().filter(|it| it.constant == Some(true));
        let check = |argument: &Attribute| {
            let why = Evaluator::once(*caller, &argument.value).err()?;
            let name = &argument.name.name;
            let summary = format!("`{name}` is `const`, so it must be known before planning");
            Some(argument.value.error(summary).detail(why))
        };
        constants.filter_map(|variable| check(call.arguments.get(&variable.name)?)).collect()
    }

    fn variable(&self, name: &Name) -> Option<Result<Value, Diagnostics>> {
        let variable = self.declared.variables.get(name)?;
        let given = match &self.given {
            Given::Root(values) => Ok(values.get(name).cloned()),
            Given::Call(call, caller) => call
                .arguments
                .get(name)
                .map(|argument| Evaluator::once(*caller, &argument.value))
                .transpose(),
        };
        Some(given.and_then(|given| Ok(variable.resolve(given.as_ref())?)))
    }

    fn local(&self, name: &Name) -> Option<Result<Value, Diagnostics>> {
        let expr = &self.declared.locals.get(name)?.value;
        let pending = self.locals.borrow().values().filter(|value| value.is_none()).count();
        match self.locals.borrow().get(name) {
            Some(Some(value)) => return Some(Ok(value.clone())),
            None if pending < MAX_CHAIN => {}
            _ => {
                let summary = format!(
                    "`local.{name}` depends on itself, or on a chain of over {MAX_CHAIN} locals"
                );
                return Some(Err(Diagnostic::limit(summary).at(&expr.span).into()));
            }
        }
        self.locals.borrow_mut().insert(name.clone(), None);
        let result = Evaluator::once(self, expr);
        let mut locals = self.locals.borrow_mut();
        match &result {
            // An arm that is not taken may have hidden it, so the next use must meet it again.
            Err(errors) if errors.limit().is_some() => locals.remove(name),
            _ => locals.insert(name.clone(), Some(result.clone().unwrap_or(Value::DYNAMIC))),
        };
        Some(result)
    }
}

impl Scope for EarlyScope<'_> {
    fn lookup(&self, traversal: Traversal<'_>) -> Result<(Value, usize), Diagnostic> {
        let (reference, used) = Reference::parse(traversal)?;
        // It has a value later, so `try` must not fall back now.
        let too_early = |why: &str| Diagnostic::limit(why).at(traversal.span);
        let is_barred =
            |name| self.declared.variables.get(name).is_some_and(|it| it.constant == Some(false));
        let value = match &reference {
            Reference::Variable(name) if is_barred(name) => {
                return Err(too_early("this is needed before planning, but has `const = false`"));
            }
            Reference::Variable(name) => self.variable(name),
            Reference::Local(name) => self.local(name),
            Reference::PathModule => Some(Ok(self.folder.into())),
            Reference::PathRoot => Some(Ok(".".into())),
            Reference::PathCwd => {
                Some(Ok(self.environment.file_access.shown(&self.environment.folder).into()))
            }
            Reference::Workspace => Some(Ok(self.workspace.into())),
            _ => return Err(too_early("only variables, locals and paths are known this early")),
        };
        let value = value.ok_or_else(|| traversal.error("nothing of this name is declared"))?;
        Ok((
            value.map_err(|why| {
                let unknown = || {
                    traversal.error("this is needed before planning, but has no value").detail(&why)
                };
                why.limit().cloned().unwrap_or_else(unknown)
            })?,
            used,
        ))
    }

    fn environment(&self) -> &Environment {
        &self.environment
    }
}
