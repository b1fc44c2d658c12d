//! What follows from the shape of the graph: stored dependencies, inherited
//! `create_before_destroy`, and what a data source waits for.

use std::collections::{BTreeSet, HashSet};
use std::mem;
use std::sync::Arc;

use petgraph::Direction;
use petgraph::algo::toposort;
use petgraph::graph::NodeIndex;

use super::build::Builder;
use super::{Node, NodeKind, Program, ProviderNode, ResourceNode};
use crate::module::addr::{Mode, ResourceAddr};

/// For each node, the resource nodes that come before it, in the order of their addresses.
type Ancestry = Vec<Vec<NodeIndex>>;

impl Program {
    /// The given nodes, and all that can be reached from them in one direction.
    pub fn within(
        &self,
        from: impl IntoIterator<Item = NodeIndex>,
        direction: Direction,
    ) -> HashSet<NodeIndex> {
        let (mut reached, mut next) = (HashSet::new(), Vec::from_iter(from));
        while let Some(node) = next.pop() {
            if reached.insert(node) {
                next.extend(self.graph.neighbors_directed(node, direction));
            }
        }
        reached
    }

    /// The resources that have `create_before_destroy`, or inherit it from a dependent that has it
    /// or is among `forced`. Only the setting of a resource that takes part counts.
    pub fn creating_first(
        &self,
        forced: impl IntoIterator<Item = ResourceAddr>,
        takes_part: impl Fn(NodeIndex, &ResourceNode) -> bool,
    ) -> HashSet<ResourceAddr> {
        let resource = |node: NodeIndex| self.graph[node].as_resource();
        let mut pending: Vec<_> = self.resources.values().copied().collect();
        pending.retain(|&node| {
            resource(node)
                .is_some_and(|it| it.block.lifecycle.create_before_destroy && takes_part(node, it))
        });
        for node in forced.into_iter().filter_map(|addr| self.resources.get(&addr)) {
            pending.extend(self.graph.neighbors_directed(*node, petgraph::Incoming));
        }
        let reached = self.within(pending, petgraph::Incoming);
        let managed = reached.into_iter().filter_map(resource);
        managed.filter(|it| it.kind.mode == Mode::Managed).map(|it| it.addr.clone()).collect()
    }
}

impl Builder {
    /// The graph has no cycle.
    pub fn trace_ancestry(&mut self) {
        let graph = &self.program.graph;
        let mut rank = vec![0; graph.node_count()];
        for (place, node) in self.program.resources.values().enumerate() {
            rank[node.index()] = place;
        }
        let mut ancestry: Ancestry = vec![Vec::new(); graph.node_count()];
        let mut seen_by = vec![NodeIndex::end(); graph.node_count()];
        for node in toposort(graph, None).unwrap_or_default() {
            let sources = graph.neighbors_directed(node, petgraph::Incoming);
            let earlier = sources.flat_map(|source| {
                let itself = graph[source].resource_addr().map(|_| source);
                ancestry[source.index()].iter().copied().chain(itself)
            });
            let mut earlier: Vec<_> =
                earlier.filter(|it| mem::replace(&mut seen_by[it.index()], node) != node).collect();
            earlier.sort_by_key(|it| rank[it.index()]);
            ancestry[node.index()] = earlier;
        }

        let is_going = |node: &Node| match &node.kind {
            NodeKind::Orphans(addr) => self.program.removal(addr).is_none_or(|it| it.destroy),
            _ => false,
        };
        let going: Vec<_> = graph.node_weights().map(is_going).collect();
        for node in graph.node_indices() {
            let Some(resource) = self.program.graph[node].as_resource() else { continue };
            let waits_for = match resource.kind.mode {
                Mode::Managed => Vec::new(),
                _ => self.addresses(&self.awaited(node, resource, &ancestry)),
            };
            let earlier = &ancestry[node.index()];
            let all: Arc<[_]> = self.addresses(earlier).into();
            let lasting = match earlier.iter().any(|it| going[it.index()]) {
                true => self.addresses(earlier.iter().filter(|it| !going[it.index()])).into(),
                false => all.clone(),
            };
            if let NodeKind::Resource(resource) = &mut self.program.graph[node].kind {
                (resource.dependencies, resource.lasting_dependencies) = (all, lasting);
                resource.waits_for = waits_for;
            }
        }
    }

    /// Finds the resources behind each argument of each provider.
    pub fn trace_providers(&mut self) {
        for (addr, index) in self.program.providers.clone() {
            let Node { module, kind: NodeKind::Provider(ProviderNode { form: Ok(form), .. }) } =
                &self.program.graph[index]
            else {
                continue;
            };
            let (mut all, mut looked_up) = (Vec::new(), Vec::new());
            for (name, uses) in form.uses_by_name() {
                let named =
                    uses.traversals.iter().filter_map(|it| self.resolve(module, *it).ok()?);
                let behind = self.addresses(&self.program.within(named, petgraph::Incoming));
                if behind.iter().any(|it| it.resource.mode != Mode::Managed) {
                    looked_up.push(name.clone());
                }
                all.extend(behind);
            }
            self.program.configuring_providers.extend(all);
            self.program.looked_up.insert(addr, looked_up);
        }
    }

    fn addresses<'a>(&self, nodes: impl IntoIterator<Item = &'a NodeIndex>) -> Vec<ResourceAddr> {
        nodes
            .into_iter()
            .filter_map(|it| self.program.graph[*it].resource_addr().cloned())
            .collect()
    }

    /// A data source waits for the resources that it names itself, and for all that its own or its
    /// modules' `depends_on` covers. With a condition, it waits for everything before it.
    fn awaited(
        &self,
        node: NodeIndex,
        resource: &ResourceNode,
        ancestry: &Ancestry,
    ) -> BTreeSet<NodeIndex> {
        if resource.block.lifecycle.has_conditions() {
            return ancestry[node.index()].iter().copied().collect();
        }
        let graph = &self.program.graph;
        let module = &graph[node].module;
        let mut awaited: BTreeSet<_> = graph.neighbors_directed(node, petgraph::Incoming).collect();
        let explicit = self.named_by(module, &resource.block.depends_on);
        let mut with_ancestors: Vec<_> =
            explicit.into_iter().filter(|named| graph[*named].as_resource().is_none()).collect();
        for (depth, name) in module.path.0.iter().enumerate() {
            if let Some(caller) = self.program.root.descendant(&module.path.0[..depth])
                && let Some(call) = caller.declared.calls.get(name)
            {
                with_ancestors.extend(self.named_by(caller, &call.depends_on));
            }
        }
        awaited.extend(
            with_ancestors.iter().flat_map(|named| ancestry[named.index()].iter().chain([named])),
        );
        awaited
    }
}
