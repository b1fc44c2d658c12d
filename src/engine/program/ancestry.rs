//! What follows from the shape of the graph: stored dependencies, inherited
//! `create_before_destroy`, and what a data source waits for.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use petgraph::algo::toposort;
use petgraph::graph::NodeIndex;

use super::build::Builder;
use super::{NodeKind, Program, ResourceNode};
use crate::module::addr::{Mode, ResourceAddr};

/// For each node, the resource nodes that come before it.
type Ancestry = Vec<BTreeSet<NodeIndex>>;

impl Program {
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
        let mut reached = HashSet::new();
        while let Some(node) = pending.pop() {
            if reached.insert(node) {
                pending.extend(self.graph.neighbors_directed(node, petgraph::Incoming));
            }
        }
        let managed = reached.into_iter().filter_map(resource);
        managed.filter(|it| it.kind.mode == Mode::Managed).map(|it| it.addr.clone()).collect()
    }
}

impl Builder {
    /// The graph has no cycle.
    pub fn trace_ancestry(&mut self) {
        let graph = &self.program.graph;
        let mut ancestry: Ancestry = vec![BTreeSet::new(); graph.node_count()];
        for node in toposort(graph, None).unwrap_or_default() {
            let mut earlier = BTreeSet::new();
            for source in graph.neighbors_directed(node, petgraph::Incoming) {
                earlier.extend(&ancestry[source.index()]);
                earlier.extend(graph[source].resource_addr().map(|_| source));
            }
            ancestry[node.index()] = earlier;
        }

        for node in graph.node_indices() {
            let Some(resource) = self.program.graph[node].as_resource() else { continue };
            let waits_for = match resource.kind.mode {
                Mode::Managed => Vec::new(),
                _ => self.addresses(&self.awaited(node, resource, &ancestry)),
            };
            let dependencies = self.addresses(&ancestry[node.index()]);
            if let NodeKind::Resource(resource) = &mut self.program.graph[node].kind {
                (resource.dependencies, resource.waits_for) = (Arc::from(dependencies), waits_for);
            }
        }
    }

    fn addresses(&self, nodes: &BTreeSet<NodeIndex>) -> Vec<ResourceAddr> {
        let mut found: Vec<_> = nodes
            .iter()
            .filter_map(|node| self.program.graph[*node].resource_addr().cloned())
            .collect();
        found.sort();
        found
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
            return ancestry[node.index()].clone();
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
