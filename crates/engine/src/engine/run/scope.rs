//! What names mean at one place in one instance of a module.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Done, Each, Phase, Run};
use crate::engine::form::DecodedBody;
use crate::engine::program::ResourceNode;
use crate::lang::ast::Expr;
use crate::lang::functions::Environment;
use crate::lang::{Diagnostic, Diagnostics, Evaluator, Scope, Span, Traversal};
use crate::module::addr::{InstanceAddr, Mode, ModuleInstance, Resource};
use crate::module::blocks::Repetition;
use crate::module::{Module, Reference};
use crate::value::{Marks, Type, Value};

/// One instance of a module.
pub struct Frame {
    pub addr: ModuleInstance,
    pub module: Arc<Module>,
    /// The instance that called it, and this one's place among that call's instances.
    pub caller: Option<(Arc<Frame>, Each)>,
    values: Mutex<HashMap<Reference, Value>>,
}

#[derive(Clone, Copy)]
pub struct EvalScope<'a> {
    pub run: &'a Run<'a>,
    pub frame: &'a Frame,
    pub each: &'a Each,
    /// The object that `self` names, and its block.
    pub this: Option<(&'a Resource, &'a Value)>,
}

impl Frame {
    pub fn new(
        module: &Arc<Module>,
        addr: ModuleInstance,
        caller: Option<(Arc<Self>, Each)>,
    ) -> Arc<Self> {
        Arc::new(Self { addr, module: module.clone(), caller, values: Mutex::default() })
    }

    /// The root, or an instance that may no longer exist and has no values.
    pub fn detached(module: &Arc<Module>, addr: ModuleInstance) -> Arc<Self> {
        Self::new(module, addr, None)
    }

    pub fn instance(&self, resource: &Resource, each: &Each) -> InstanceAddr {
        InstanceAddr { module: self.addr.clone(), resource: resource.clone(), key: each.key() }
    }

    /// The address of one of its declarations, for a message.
    pub fn qualify(&self, kind: &str, name: &str) -> String {
        format!("{}{}{kind}.{name}", self.addr, self.addr.dot())
    }

    pub fn set(&self, reference: Reference, value: Value) {
        self.values.lock().insert(reference, value);
    }

    pub fn get(&self, reference: &Reference) -> Option<Value> {
        self.values.lock().get(reference).cloned()
    }
}

impl<'a> EvalScope<'a> {
    pub fn new(run: &'a Run<'a>, frame: &'a Frame) -> Self {
        Self { run, frame, each: &Each::Single, this: None }
    }

    pub fn with_each(self, each: &'a Each) -> Self {
        Self { each, ..self }
    }

    pub fn with_self(self, resource: &'a Resource, value: &'a Value) -> Self {
        Self { this: Some((resource, value)), ..self }
    }

    /// Where the arguments of this instance's module call are evaluated.
    pub fn caller(self) -> Option<Self> {
        self.frame.caller.as_ref().map(|(frame, each)| Self::new(self.run, frame).with_each(each))
    }

    pub fn evaluate(&self, expr: &Expr) -> Done<Value> {
        Evaluator::once(self, expr)
            .inspect(|value| self.run.context.secrets.add_marked(value))
            .map_err(|errors| self.run.fail(self.in_module(errors)))
    }

    /// Counts memory that is kept until the run ends.
    pub fn hold(&self, bytes: usize, span: &Span) -> Done {
        self.environment().budget.hold(bytes, span).map_err(|error| self.run.fail(error))
    }

    pub fn fill(&self, form: &DecodedBody) -> Done<Value> {
        let (value, warnings) = match self.run.phase {
            Phase::Validate => form.validate(self),
            _ => (form.evaluate(self), Diagnostics::default()),
        };
        self.run.report(self.in_module(warnings));
        value
            .inspect(|value| self.run.context.secrets.add_marked(&form.marked(value)))
            .map_err(|errors| self.run.fail(self.in_module(errors)))
    }

    /// The configuration of something that is stored, where only a write-only argument may be ephemeral.
    pub fn configure(&self, node: &ResourceNode) -> Done<Value> {
        let config = self.fill(&node.form)?;
        if node.kind.mode == Mode::Ephemeral || !config.deep_marks().is_ephemeral() {
            return Ok(config);
        }
        let write_only = node.kind.block.paths_where(&config, &|attribute| attribute.write_only);
        let ephemeral = config.path_marks().into_iter().filter(|(_, marks)| marks.is_ephemeral());
        let stored = ephemeral
            .filter(|(path, _)| !write_only.iter().any(|outer| path.starts_with(outer)))
            .map(|(path, _)| {
                Diagnostic::error("this value is ephemeral, but the argument is stored")
                    .at(node.form.locate(&path))
                    .detail("only a write-only argument can take it")
            });
        self.run.check(stored.collect())?;
        Ok(config.without_marks(Marks::EPHEMERAL))
    }

    /// A module's source is shared by its calls, so a message has to say which one it is about.
    pub fn in_module(&self, diagnostics: impl Into<Diagnostics>) -> Diagnostics {
        let place = |diagnostic: Diagnostic| {
            if self.frame.addr.is_root() { diagnostic } else { diagnostic.about(&self.frame.addr) }
        };
        diagnostics.into().into_iter().map(place).collect()
    }

    fn declared_value(
        &self,
        reference: &Reference,
        traversal: Traversal<'_>,
    ) -> Result<Value, Diagnostic> {
        if let Reference::ModuleOutput { call, output, .. } = reference
            && let Some(outputs) =
                self.frame.module.children.get(call).map(|child| &child.declared.outputs)
            && !outputs.contains_key(output)
        {
            return Err(traversal
                .error(format!("the module `{call}` has no output `{output}`"))
                .suggest(output, outputs.keys()));
        }
        match (self.frame.get(reference), reference, self.this) {
            // What is missing has had its error, and a module's instances are not known.
            (None, ..) | (_, Reference::Module(_) | Reference::ModuleOutput { .. }, _)
                if self.run.phase == Phase::Validate =>
            {
                Ok(Value::DYNAMIC)
            }
            (Some(value), ..) => Ok(value),
            // The plan has made sure that this is the only instance.
            (_, Reference::Resource(named), Some((own, value))) if named == own => {
                let repetition = self
                    .frame
                    .module
                    .declared
                    .resources
                    .get(own)
                    .map_or(&Repetition::Single, |block| &block.repetition);
                Ok(Each::assemble(repetition, vec![(self.each.key(), value.clone())], &value.ty()))
            }
            (_, Reference::ModuleOutput { call, .. }, _) => {
                Err(traversal.error(format!("the module `{call}` has no such instance")))
            }
            _ => Err(traversal
                .error("a block cannot refer to its own instances")
                .detail("use `self`")),
        }
    }
}

impl Scope for EvalScope<'_> {
    fn lookup(&self, traversal: Traversal<'_>) -> Result<(Value, usize), Diagnostic> {
        let (reference, used) = self.frame.module.declared.reference(traversal)?;
        let misplaced = |place: &str| {
            traversal.error(format!("`{}` has a meaning only in {place}", traversal.root))
        };
        let value = match (&reference, self.each) {
            (Reference::CountIndex, Each::Index(index)) => index.clone(),
            (Reference::CountIndex, _) => return Err(misplaced("a block that has `count`")),
            (Reference::EachKey, Each::Entry { key, .. }) => key.clone(),
            (Reference::EachValue, Each::Entry { value, .. }) => value.clone(),
            (Reference::EachKey | Reference::EachValue, _) => {
                return Err(misplaced("a block that has `for_each`"));
            }
            (Reference::SelfObject, _) => {
                self.this.ok_or_else(|| misplaced("a provisioner or a postcondition"))?.1.clone()
            }
            (Reference::PathModule, _) => self.frame.module.folder.as_str().into(),
            (Reference::PathRoot, _) => ".".into(),
            (Reference::PathCwd, _) => {
                self.run.program.file_access.shown(&self.run.program.folder).into()
            }
            (Reference::Applying, _) if self.run.phase == Phase::Validate => {
                Value::unknown(Type::Bool).with_marks(Marks::EPHEMERAL)
            }
            (Reference::Applying, _) => {
                Value::from(self.run.phase == Phase::Apply).with_marks(Marks::EPHEMERAL)
            }
            (Reference::Workspace, _) => self.run.program.workspace.as_str().into(),
            _ => self.declared_value(&reference, traversal)?,
        };
        Ok((value, used))
    }

    fn environment(&self) -> &Environment {
        let own = self.run.environments.get().and_then(|all| all.get(&self.frame.module.path));
        own.unwrap_or(&self.run.environment)
    }
}
