//! Making the edges, and refusing cycles.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::NodeIndex;

use super::build::Builder;
use super::references::{check_ignored, deprecated_attribute, deprecation};
use super::remote_outputs::{self, RemoteUse};
use super::{Node, NodeKind, ProvidedFunction, ProviderKey, ResourceNode};
use crate::lang::ast::Expr;
use crate::lang::{Diagnostic, Diagnostics, Span, Traversal, Uses};
use crate::module::addr::{InstanceKey, ModulePath};
use crate::module::blocks::{Condition, IgnoreChanges};
use crate::module::{Module, Reference};
use crate::value::{Name, Path};

const MAYBE_VOLATILE: [&str; 6] =
    ["timestamp", "plantimestamp", "uuid", "bcrypt", "templatefile", "templatestring"];

/// What one node refers to.
#[derive(Default)]
struct Links {
    /// Each with the constant key that picks one instance of it, if there is one.
    sources: Vec<(NodeIndex, Option<InstanceKey>)>,
    functions: Vec<(ModulePath, Name, ProvidedFunction)>,
    may_be_volatile: bool,
    remote_outputs: Vec<RemoteUse>,
    diagnostics: Diagnostics,
}

impl Links {
    fn add(&mut self, traversal: Traversal<'_>, source: Result<Option<NodeIndex>, Diagnostics>) {
        let key = Reference::parse(traversal)
            .ok()
            .and_then(|(_, used)| InstanceKey::from_value(&traversal.literal_index(used)?));
        let source = self.diagnostics.keep(source).flatten();
        self.sources.extend(source.map(|source| (source, key)));
    }
}

impl Builder {
    pub fn link(&mut self) {
        for index in self.program.graph.node_indices() {
            let Links { mut sources, functions, may_be_volatile, remote_outputs, diagnostics } =
                self.links_of(index);
            self.program.may_be_volatile |= may_be_volatile;
            self.program.remote_outputs.add(remote_outputs);
            let Node { module, kind } = &self.program.graph[index];
            if let NodeKind::Resource(resource) = kind
                && let Some(expr) = &resource.block.lifecycle.prevent_destroy
            {
                let needed = self.sources_of(module, expr);
                self.program.prevent_destroy_sources.extend(needed);
            }
            for (module, name, function) in functions {
                self.program.functions.entry(module).or_default().insert(name, function);
            }
            let mut form = self.program.graph[index].form_mut();
            self.diagnostics.extend(diagnostics.into_iter().filter_map(|found| match &mut form {
                Some(form) if found.is_error() => form.defer(found),
                _ => Some(found),
            }));
            sources.sort();
            for references in sources.chunk_by(|a, b| a.0 == b.0) {
                let source = references[0].0;
                self.program.graph.add_edge(source, index, ());
                let keys: Option<Vec<_>> = references.iter().map(|(_, key)| key.clone()).collect();
                self.program.keyed.extend(keys.map(|keys| ((source, index), keys)));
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
                inner.add(&output.value);
                self.link_depends_on(module, &output.depends_on, &mut links);
                inner.add_all(output.preconditions.iter().flat_map(Condition::exprs));
            }
            NodeKind::Expand(call) => {
                outer.add_all(call.repetition.expr());
                self.link_depends_on(caller, &call.depends_on, &mut links);
                outer.add_all(call.providers.values().filter_map(|choice| choice.key.as_ref()));
            }
            NodeKind::Provider(provider) => {
                inner.add_all(provider.block.iter().filter_map(|block| block.for_each.as_ref()));
                provider.form.iter().for_each(|form| form.add_uses(&mut inner));
            }
            NodeKind::Resource(resource) => {
                resource_uses(resource, &mut inner, &mut own, &mut links.diagnostics);
                self.link_depends_on(module, &resource.block.depends_on, &mut links);
                self.link_triggers(
                    module,
                    &resource.block.lifecycle.replace_triggered_by,
                    &mut links,
                );
            }
            NodeKind::Check(check) => {
                inner.add_all(check.assertions.iter().flat_map(Condition::exprs));
                let data =
                    check.data.clone().map(|data| (module.path.clone(), Reference::Resource(data)));
                links.sources.extend(data.and_then(|data| Some((*self.named.get(&data)?, None))));
            }
            NodeKind::Import(import) => inner.add_all(import.exprs()),
            NodeKind::Close(_) | NodeKind::Orphans(_) => {}
        }
        let explicit = std::mem::take(&mut links.sources);
        self.resolve_all(module, &own, &mut links);
        links.sources.retain(|(source, _)| *source != index);
        links.sources.extend(explicit);
        self.resolve_all(module, &inner, &mut links);
        self.resolve_all(caller, &outer, &mut links);
        let own_check = if let NodeKind::Check(check) = kind { Some(&check.name) } else { None };
        for data in
            links.sources.iter().filter_map(|(source, _)| self.program.graph[*source].as_resource())
        {
            if data.block.check.is_some() && data.block.check.as_ref() != own_check {
                let error = Diagnostic::error(format!(
                    "`{}` can be used only inside its check",
                    data.block.addr
                ));
                links
                    .diagnostics
                    .push(Diagnostic { span: self.program.graph[index].span().cloned(), ..error });
            }
        }
        links
    }

    fn resolve_all(&self, module: &Module, uses: &Uses<'_>, links: &mut Links) {
        for call in &uses.calls {
            links.may_be_volatile |=
                MAYBE_VOLATILE.contains(&call.name.trim_start_matches("core::"));
            let function = links.diagnostics.keep(self.provided_function(module, call)).flatten();
            links.functions.extend(
                function.map(|function| (module.path.clone(), call.name.clone(), function)),
            );
        }
        for traversal in &uses.traversals {
            links.diagnostics.extend(deprecation(module, *traversal));
            let source = self.resolve(module, *traversal);
            if let Ok(Some(node)) = source
                && let Some(resource) = self.program.graph[node].as_resource()
            {
                links.diagnostics.extend(deprecated_attribute(resource, *traversal));
                links.remote_outputs.extend(remote_outputs::use_in(resource, *traversal));
            }
            links.add(*traversal, source);
        }
    }

    fn link_depends_on(&self, module: &Module, list: &[Expr], links: &mut Links) {
        for traversal in list.iter().filter_map(Expr::traversal) {
            links.diagnostics.extend(deprecation(module, traversal));
            links.add(traversal, self.resolve_dependency(module, traversal));
        }
    }

    fn link_triggers(&self, module: &Module, list: &[Expr], links: &mut Links) {
        for traversal in list.iter().filter_map(Expr::traversal) {
            let source = self.resolve_trigger(module, traversal, &mut links.diagnostics);
            links.add(traversal, source);
        }
    }

    /// Whether there was one.
    pub fn refuse_cycles(&mut self) -> bool {
        let (graph, mut found) = (&self.program.graph, false);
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
            found = true;
        }
        found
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
    inner.add_all(block.repetition.expr().into_iter().chain(&block.lifecycle.prevent_destroy));
    inner.add_all(block.lifecycle.preconditions.iter().flat_map(Condition::exprs));
    own.add_all(block.lifecycle.postconditions.iter().flat_map(Condition::exprs));
    if let Some(ProviderKey::Own(key)) = &resource.provider.key {
        inner.add(key);
    }
    own.add_all(
        block
            .provisioners
            .iter()
            .filter(|it| !it.on_destroy)
            .flat_map(|it| &it.connection)
            .map(|it| &it.value),
    );
    resource.provisioners.iter().filter(|it| !it.on_destroy).for_each(|it| it.form.add_uses(own));
    if let IgnoreChanges::Paths(paths) = &block.lifecycle.ignore_changes {
        let check = |(path, span): &(Path, Span)| {
            Some(check_ignored(&resource.kind.block.ty, path)?.at(span))
        };
        diagnostics.extend(paths.iter().filter_map(check));
    }
}
