//! Making the edges, and refusing references that can never work, even where they are not evaluated.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::NodeIndex;

use super::build::Builder;
use super::{Node, NodeKind, ProviderKey, ResourceNode};
use crate::lang::ast::Expr;
use crate::lang::functions::Environment;
use crate::lang::{Diagnostic, Diagnostics, Traversal, Uses, follow};
use crate::module::blocks::{Condition, IgnoreChanges};
use crate::module::{Module, Reference};
use crate::value::Value;

/// What one node refers to.
#[derive(Default)]
struct Links {
    sources: Vec<NodeIndex>,
    diagnostics: Diagnostics,
}

impl Builder {
    pub fn link(&mut self) {
        for index in self.program.graph.node_indices() {
            let Links { mut sources, diagnostics } = self.links_of(index);
            self.diagnostics.extend(diagnostics);
            sources.sort();
            sources.dedup();
            for source in sources {
                self.program.graph.add_edge(source, index, ());
            }
        }
    }

    pub fn connect(&mut self, before: NodeIndex, after: NodeIndex) {
        let graph = &mut self.program.graph;
        // A provider has many dependents, so it is the other end that is searched.
        if !graph.neighbors_directed(after, petgraph::Incoming).any(|earlier| earlier == before) {
            graph.add_edge(before, after, ());
        }
    }

    fn links_of(&self, index: NodeIndex) -> Links {
        let Node { module, kind } = &self.program.graph[index];
        let caller = module
            .path
            .0
            .split_last()
            .and_then(|(_, above)| self.program.root.descendant(above))
            .unwrap_or(module);
        let mut links = Links::default();
        // `own` is evaluated in the module and may name the node itself; `outer` in its caller.
        let (mut inner, mut own, mut outer) = (Uses::default(), Uses::default(), Uses::default());
        match kind {
            NodeKind::Variable(variable, argument) => {
                outer.add_all(argument.iter().map(|argument| &argument.value));
                own.add_all(variable.validations.iter().flat_map(Condition::exprs));
            }
            NodeKind::Local(local) => inner.add(&local.value),
            NodeKind::Output(output) => {
                inner.add_all([&output.value].into_iter().chain(&output.depends_on));
                inner.add_all(output.preconditions.iter().flat_map(Condition::exprs));
            }
            NodeKind::Expand(call) => {
                outer.add_all(call.repetition.expr().into_iter().chain(&call.depends_on));
                inner.calls.extend(call.source.iter().flat_map(|source| source.uses().calls));
                outer.add_all(call.providers.values().filter_map(|choice| choice.key.as_ref()));
            }
            NodeKind::Provider(provider) => {
                inner.add_all(provider.block.iter().filter_map(|block| block.for_each.as_ref()));
                provider.form.iter().for_each(|form| form.add_uses(&mut inner));
            }
            NodeKind::Resource(resource) => {
                resource_uses(resource, &mut inner, &mut own, &mut links.diagnostics)
            }
            NodeKind::Close(_) | NodeKind::Orphans(_) => {}
        }
        self.resolve_all(module, &own, &mut links);
        links.sources.retain(|source| *source != index);
        self.resolve_all(module, &inner, &mut links);
        self.resolve_all(caller, &outer, &mut links);
        links
    }

    fn resolve_all(&self, module: &Module, uses: &Uses<'_>, links: &mut Links) {
        // Otherwise `try` would take a function that aplomb lacks for a failure, and go on.
        let environment = Environment::default();
        for call in uses
            .calls
            .iter()
            .filter(|call| !["try", "can"].contains(&call.name.trim_start_matches("core::")))
        {
            links
                .diagnostics
                .keep(environment.function(&call.name).map_err(|error| error.at(&call.span)));
        }
        for traversal in &uses.traversals {
            links
                .sources
                .extend(links.diagnostics.keep(self.resolve(module, *traversal)).flatten());
        }
    }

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

    pub fn refuse_cycles(&mut self) {
        let graph = &self.program.graph;
        for mut cycle in kosaraju_scc(graph) {
            cycle.sort();
            let error = match cycle[..] {
                [only]
                    if !graph
                        .neighbors_directed(only, petgraph::Incoming)
                        .any(|earlier| earlier == only) =>
                {
                    continue;
                }
                [only] => Diagnostic::error(format!("`{}` refers to itself", graph[only])),
                _ => {
                    let names: Vec<_> = cycle.iter().map(|node| graph[*node].to_string()).collect();
                    Diagnostic::error("these depend on each other in a cycle")
                        .detail(names.join(", "))
                }
            };
            let span = cycle.iter().find_map(|node| graph[*node].span());
            self.diagnostics.push(Diagnostic { span: span.cloned(), ..error });
        }
    }
}

fn resource_uses<'a>(
    resource: &'a ResourceNode,
    inner: &mut Uses<'a>,
    own: &mut Uses<'a>,
    diagnostics: &mut Diagnostics,
) {
    let block = &resource.block;
    resource.form.add_uses(inner);
    inner.add_all(
        block
            .repetition
            .expr()
            .into_iter()
            .chain(&block.depends_on)
            .chain(&block.lifecycle.replace_triggered_by),
    );
    inner.add_all(block.lifecycle.preconditions.iter().flat_map(Condition::exprs));
    own.add_all(block.lifecycle.postconditions.iter().flat_map(Condition::exprs));
    if let Some(ProviderKey::Own(key)) = &resource.provider.key {
        inner.add(key);
    }
    for (provisioner, form) in block.provisioners.iter().zip(&resource.provisioners) {
        if provisioner.on_destroy {
            diagnostics.extend(form.uses().traversals.into_iter().filter_map(refuse_at_destroy));
        } else {
            form.add_uses(own);
        }
    }
    if let IgnoreChanges::Paths(paths) = &block.lifecycle.ignore_changes {
        for (path, span) in paths {
            let mut ty = &resource.kind.block.ty;
            for step in path.steps() {
                match ty.member(step) {
                    Some(member) => ty = member,
                    None if ty.is_dynamic() => {}
                    None => diagnostics.push(
                        Diagnostic::error(format!(
                            "`{}` has no attribute `{path}`",
                            block.addr.kind
                        ))
                        .at(span),
                    ),
                }
            }
        }
    }
}

/// By the time an object is deleted, anything else may be gone.
fn refuse_at_destroy(traversal: Traversal<'_>) -> Option<Diagnostic> {
    use Reference::{CountIndex, EachKey, PathCwd, PathModule, PathRoot, SelfObject, Workspace};
    match Reference::parse(traversal) {
        Ok((
            SelfObject | CountIndex | EachKey | PathModule | PathRoot | PathCwd | Workspace,
            _,
        )) => None,
        _ => Some(traversal.error(
            "a destroy-time provisioner may refer only to `self`, `count.index` and `each.key`",
        )),
    }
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

impl Builder {
    /// The nodes that the items of a `depends_on` list name.
    pub fn named_by(&self, module: &Module, list: &[Expr]) -> Vec<NodeIndex> {
        list.iter().filter_map(|item| self.resolve(module, item.traversal()?).ok()?).collect()
    }
}
