//! The nodes that only compute a value: variables, locals, outputs and module calls.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Done, Each, EvalScope, Frame, Phase, Run, all};
use crate::engine::program::{Node, NodeKind};
use crate::lang::ast::Attribute;
use crate::lang::{Constraint, Diagnostic, Severity};
use crate::module::addr::{ModuleInstance, ModulePath};
use crate::module::blocks::{ModuleCall, Output, Repetition, Variable};
use crate::module::{Module, Reference};
use crate::state::storable;
use crate::value::{Marks, Type, Value};

impl Run<'_> {
    /// Does the work of any node but a resource's.
    pub fn evaluate_node(&self, node: &Node) -> Done {
        let in_each_instance = |work: &dyn Fn(EvalScope<'_>) -> Done| {
            all(self
                .frames(&node.module.path)
                .iter()
                .map(|frame| work(EvalScope::new(self, frame))))
            .map(drop)
        };
        match &node.kind {
            NodeKind::Variable(variable, argument) => {
                in_each_instance(&|scope| set_variable(scope, variable, argument.as_ref()))
            }
            NodeKind::Local(local) => in_each_instance(&|scope| {
                scope
                    .frame
                    .set(Reference::Local(local.name.name.clone()), scope.evaluate(&local.value)?);
                Ok(())
            }),
            NodeKind::Output(output) => in_each_instance(&|scope| set_output(scope, output)),
            NodeKind::Expand(call) => self.expand_module(&node.module, call),
            NodeKind::Close(call) => {
                self.close_module(&node.module, call);
                Ok(())
            }
            NodeKind::Provider(provider) => self.prepare_provider(&node.module, provider),
            NodeKind::Check(check) => in_each_instance(&|scope| scope.run_check(check)),
            NodeKind::Resource(_) | NodeKind::Orphans(_) | NodeKind::Import(_) => Ok(()),
        }
    }

    fn callers(&self, module: &Module) -> Arc<[Arc<Frame>]> {
        self.frames(&ModulePath(
            module.path.0.split_last().map(|(_, above)| above.into()).unwrap_or_default(),
        ))
    }

    fn expand_module(&self, module: &Arc<Module>, call: &ModuleCall) -> Done {
        let instances = all(self.callers(module).iter().map(|caller| {
            let frame = |each: Each| {
                Frame::new(
                    module,
                    caller.addr.child(&call.name, each.key()),
                    Some((caller.clone(), each)),
                )
            };
            Ok(EvalScope::new(self, caller)
                .expand(&call.repetition)?
                .into_iter()
                .map(frame)
                .collect::<Vec<_>>())
        }))?;
        self.frames.lock().insert(module.path.clone(), instances.into_iter().flatten().collect());
        Ok(())
    }

    fn close_module(&self, module: &Module, call: &ModuleCall) {
        let mut by_caller: HashMap<ModuleInstance, Vec<_>> = HashMap::new();
        // To OpenTofu, a module without outputs looks as if it had no instances.
        let visible =
            !module.declared.outputs.is_empty() || matches!(call.repetition, Repetition::Single);
        for (caller, each) in self
            .frames(&module.path)
            .iter()
            .filter_map(|frame| frame.caller.as_ref().filter(|_| visible))
        {
            let outputs = module.declared.outputs.keys().map(|name| {
                let reference = Reference::ModuleOutput {
                    call: call.name.clone(),
                    key: each.key(),
                    output: name.clone(),
                };
                (name.clone(), caller.get(&reference).unwrap_or(Value::DYNAMIC))
            });
            by_caller
                .entry(caller.addr.clone())
                .or_default()
                .push((each.key(), Value::object(outputs)));
        }
        for caller in self.callers(module).iter() {
            let instances = by_caller.remove(&caller.addr).unwrap_or_default();
            caller.set(
                Reference::Module(call.name.clone()),
                Each::assemble(&call.repetition, instances, &Type::Dynamic),
            );
        }
    }
}

fn set_variable(scope: EvalScope<'_>, variable: &Variable, argument: Option<&Attribute>) -> Done {
    let run = scope.run;
    let given = match scope.caller() {
        Some(caller) => argument.map(|argument| caller.evaluate(&argument.value)).transpose()?,
        None if run.phase == Phase::Validate => Some(Value::DYNAMIC),
        None => run.program.variables.get(&variable.name).cloned(),
    };
    let at_argument = |error: Diagnostic| {
        argument.into_iter().fold(error, |error, argument| error.at(&argument.value.span))
    };
    let mut value =
        variable.resolve(given.as_ref()).map_err(|error| run.fail(at_argument(error)))?;
    if run.phase == Phase::Validate {
        value = Value::unknown(variable.constraint.ty.required()).with_marks(variable.marks);
    }
    scope.hold(size_of::<(Reference, Value)>() + value.unshared_bytes(), &variable.span)?;
    run.context.secrets.add_marked(&value);
    scope.frame.set(Reference::Variable(variable.name.clone()), value);
    scope
        .assert(&variable.validations, &scope.frame.qualify("var", &variable.name), Severity::Error)
        .map(drop)
}

fn set_output(scope: EvalScope<'_>, output: &Output) -> Done {
    scope.require(&output.preconditions, &scope.frame.qualify("output", &output.name))?;
    let mut value = scope.evaluate(&output.value)?;
    let mark = |wanted, mark| if wanted { mark } else { Marks::NONE };
    let declared_marks =
        mark(output.sensitive, Marks::SENSITIVE) | mark(output.ephemeral, Marks::EPHEMERAL);
    if let Some(constraint) = &output.constraint {
        value = constraint.apply(&value).map_err(|error| {
            let why = Constraint::explain(error, declared_marks | value.deep_marks());
            let summary = format!("the output `{}` does not fit its type: {why}", output.name);
            scope.run.fail(scope.in_module(output.value.error(summary)))
        })?;
        scope.hold(value.unshared_bytes(), &output.span)?;
        scope.run.context.secrets.add_marked(&value);
    }
    // Nothing refers to a root output, so no evaluation would meet it marked.
    if output.sensitive && scope.frame.caller.is_none() {
        scope.run.context.secrets.add_all(&value);
    }
    let refuse = |problem: &str| {
        Err(scope.run.fail(
            Diagnostic::error(format!("the output `{}` {problem}", output.name)).at(&output.span),
        ))
    };
    match (&scope.frame.caller, scope.frame.addr.0.last()) {
        (None, _) if output.ephemeral => {
            return refuse("is in the root module, so it is stored and cannot be ephemeral");
        }
        _ if value.deep_marks().is_ephemeral() && !output.ephemeral => {
            return refuse(
                "holds an ephemeral value, which only an ephemeral output of a child module may",
            );
        }
        (Some((caller, _)), Some((call, key))) => {
            let reference = Reference::ModuleOutput {
                call: call.clone(),
                key: key.clone(),
                output: output.name.clone(),
            };
            caller.set(reference, value.with_marks(declared_marks));
        }
        _ if value.deep_marks().is_sensitive() && !output.sensitive => {
            return refuse("holds a sensitive value, so it needs `sensitive = true`");
        }
        _ if let Err(error) = storable(&value, &value.ty()) => {
            return refuse(&format!("cannot be stored: {}", error.message));
        }
        _ => {
            scope.hold(value.size().bytes, &output.span)?;
            scope.run.outputs.lock().insert(output.name.clone(), value);
        }
    }
    Ok(())
}
