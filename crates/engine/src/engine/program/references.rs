//! The node that a reference leads to. One that can never work is refused, even where it is not
//! evaluated.

use petgraph::graph::NodeIndex;

use super::ResourceNode;
use super::build::Builder;
use crate::lang::ast::{Access, AccessKind, Expr};
use crate::lang::{Diagnostic, Diagnostics, Traversal, follow};
use crate::module::{Module, Reference};
use crate::value::{Name, Path, Step, Type, Value};

impl Builder {
    pub fn resolve(
        &self,
        module: &Module,
        traversal: Traversal<'_>,
    ) -> Result<Option<NodeIndex>, Diagnostics> {
        let declared = &module.declared;
        let (reference, used) = declared.reference(traversal)?;
        if let Some(&node) = self.named.get(&(module.path.clone(), reference.clone())) {
            self.program.graph[node]
                .as_resource()
                .map(|resource| check_steps(resource, traversal, used))
                .transpose()?;
            return Ok(Some(node));
        }
        let undeclared = |what: &str, name: &str| {
            traversal.error(format!("no {what} named `{name}` is declared in this module"))
        };
        let error = match &reference {
            Reference::Variable(name) => {
                undeclared("variable", name).suggest(name, declared.variables.keys())
            }
            Reference::Local(name) => {
                undeclared("local", name).suggest(name, declared.locals.keys())
            }
            Reference::Module(name) => {
                undeclared("module", name).suggest(name, declared.calls.keys())
            }
            // A resource whose type or provider is wrong has no node, and has its own error.
            Reference::Resource(resource) if !declared.resources.contains_key(resource) => {
                let name = resource.to_string();
                undeclared("resource", &name)
                    .suggest(&name, declared.resources.keys().map(ToString::to_string))
            }
            // A missing output fails only when it is evaluated, so that `try` can ask for it.
            Reference::ModuleOutput { call, output, .. } => {
                let path = module.path.child(call);
                return Ok(self
                    .outputs
                    .get(&(path.clone(), output.clone()))
                    .or(self.expands.get(&path))
                    .copied());
            }
            _ => return Ok(None),
        };
        Err(error.into())
    }

    /// In `depends_on`, `module.a.id` names that output of every instance, whatever keys they have.
    pub fn resolve_dependency(
        &self,
        module: &Module,
        traversal: Traversal<'_>,
    ) -> Result<Option<NodeIndex>, Diagnostics> {
        if let (Reference::ModuleOutput { call, output, .. }, _) = Reference::parse(traversal)?
            && let Some(&node) = self.outputs.get(&(module.path.child(&call), output))
        {
            return Ok(Some(node));
        }
        self.resolve(module, traversal)
    }

    /// An item of `replace_triggered_by` is never evaluated, so modules are in use in which it names
    /// an attribute that does not exist. That gives a warning.
    pub fn resolve_trigger(
        &self,
        module: &Module,
        traversal: Traversal<'_>,
        warnings: &mut Diagnostics,
    ) -> Result<Option<NodeIndex>, Diagnostics> {
        let (_, used) = Reference::parse(traversal)?;
        let (name, steps) = traversal.steps.split_at(used);
        let node = self.resolve(module, Traversal { steps: name, ..traversal })?;
        if let Some(resource) = node.and_then(|node| self.program.graph[node].as_resource()) {
            let keyed = steps.first().is_some_and(|it| matches!(it.kind, AccessKind::Index(_)));
            let faults = follow_constants(resource, traversal, used + usize::from(keyed)).err();
            let warn = |fault: Diagnostic| fault.tolerated("so this never triggers a replacement");
            warnings.extend(faults.into_iter().flatten().map(warn));
        }
        Ok(node)
    }

    /// The nodes that the items of a `depends_on` list name.
    pub fn named_by(&self, module: &Module, list: &[Expr]) -> Vec<NodeIndex> {
        let traversals = list.iter().filter_map(Expr::traversal);
        traversals.filter_map(|it| self.resolve_dependency(module, it).ok()?).collect()
    }

    /// The nodes that `expr` refers to.
    pub fn sources_of(&self, module: &Module, expr: &Expr) -> Vec<NodeIndex> {
        expr.uses().traversals.into_iter().filter_map(|it| self.resolve(module, it).ok()?).collect()
    }
}

pub fn deprecation(module: &Module, traversal: Traversal<'_>) -> Option<Diagnostic> {
    let (Reference::ModuleOutput { call, output, .. }, _) =
        module.declared.reference(traversal).ok()?
    else {
        return None;
    };
    let note = module.children.get(&call)?.declared.outputs.get(&output)?.deprecated.as_ref()?;
    Some(
        Diagnostic::warning(format!("the output `{output}` is deprecated"))
            .at(traversal.span)
            .detail(note),
    )
}

/// A warning if the reference leads to a part of `resource` that its provider has deprecated.
pub fn deprecated_attribute(
    resource: &ResourceNode,
    traversal: Traversal<'_>,
) -> Option<Diagnostic> {
    let (_, used) = Reference::parse(traversal).ok()?;
    let mut block = &resource.kind.block;
    for name in attribute_names(&traversal.steps[used..]) {
        let (note, nested) = match block.attributes.get(name) {
            Some(attribute) => (&attribute.deprecated, attribute.nested.as_ref()),
            None => block.blocks.get(name).map(|it| (&it.block.deprecated, Some(it)))?,
        };
        if let Some(note) = note {
            let summary = format!("`{name}` of `{}` is deprecated", resource.kind.name);
            return Some(Diagnostic::warning(summary).at(traversal.span).detail(note));
        }
        block = &nested?.block;
    }
    None
}

fn attribute_names(steps: &[Access]) -> Vec<&Name> {
    let names = steps.iter().flat_map(|step| match &step.kind {
        AccessKind::Attr(name) => vec![name],
        AccessKind::Index(_) => Vec::new(),
        AccessKind::Splat(each) => attribute_names(each),
    });
    names.collect()
}

/// What is wrong with a path in `ignore_changes`.
pub fn check_ignored(mut ty: &Type, path: &Path) -> Option<Diagnostic> {
    for step in path.steps() {
        ty = match (ty, step, ty.member(step)) {
            (Type::Dynamic, ..) => return None,
            (Type::Map(_), Step::Attr(key), _) => {
                let warning = Diagnostic::warning("this ignores nothing, as in OpenTofu");
                return Some(warning.detail(format!("write a map's key in brackets: `[{key:?}]`")));
            }
            (Type::Set(_), ..) => {
                return Some(Diagnostic::error("a set can only be ignored as a whole"));
            }
            (Type::List(_), Step::Attr(_), _) | (.., None) => {
                return Some(Diagnostic::error(format!("this resource has no attribute `{path}`")));
            }
            (.., Some(member)) => member,
        };
    }
    None
}

/// Checks the constant steps after a resource's name against its repetition and its schema.
fn check_steps(
    resource: &ResourceNode,
    traversal: Traversal<'_>,
    used: usize,
) -> Result<Value, Diagnostics> {
    let (name, has_keys) = (&resource.block.addr, resource.block.repetition.has_keys());
    let keyed = traversal.literal_index(used).is_some();
    if has_keys && traversal.attr(used).is_some() {
        return Err(traversal
            .error(format!("`{name}` has several instances"))
            .detail("pick one by its key, or all with `[*]`")
            .into());
    } else if keyed && !has_keys {
        return Err(traversal
            .error(format!("`{name}` has neither `count` nor `for_each`, so it takes no key"))
            .into());
    }
    follow_constants(resource, traversal, used + usize::from(keyed))
}

/// Follows the steps from `start` on into an instance, as far as they are constant.
fn follow_constants(
    resource: &ResourceNode,
    traversal: Traversal<'_>,
    start: usize,
) -> Result<Value, Diagnostics> {
    let constant = |position: &usize| {
        traversal.attr(*position).is_some() || traversal.literal_index(*position).is_some()
    };
    let end = start + (start..).take_while(constant).count();
    follow(Value::unknown(resource.kind.block.ty.clone()), &traversal.steps[start..end])
}
