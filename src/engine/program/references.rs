//! The node that a reference leads to. One that can never work is refused, even where it is not
//! evaluated.

use petgraph::graph::NodeIndex;

use super::ResourceNode;
use super::build::Builder;
use crate::lang::ast::Expr;
use crate::lang::{Diagnostic, Diagnostics, Traversal, follow};
use crate::module::{Module, Reference};
use crate::value::{Path, Step, Type, Value};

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

    /// The nodes that the items of a `depends_on` list name.
    pub fn named_by(&self, module: &Module, list: &[Expr]) -> Vec<NodeIndex> {
        list.iter().filter_map(|item| self.resolve(module, item.traversal()?).ok()?).collect()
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
    let start = used + usize::from(keyed);
    let constant = |position: &usize| {
        traversal.attr(*position).is_some() || traversal.literal_index(*position).is_some()
    };
    let end = start + (start..).take_while(constant).count();
    follow(Value::unknown(resource.kind.block.ty.clone()), &traversal.steps[start..end])
}
