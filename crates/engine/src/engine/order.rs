//! The order of an apply. Every ordering rule is here, and nothing else is.
//!
//! Where B depends on A:
//! - B is written after A, through the program's own edges.
//! - B is deleted before A is deleted or written, and A is deleted before B is written.
//! - A *late* deletion (`create_before_destroy`, or a deposed object) turns the second rule around
//!   for writes: it waits for them.

use std::collections::{HashMap, HashSet};
use std::fmt;

use petgraph::algo::{has_path_connecting, kosaraju_scc};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;

use super::plan::{Action, Change, Goal, Plan};
use crate::lang::Diagnostic;
use crate::module::addr::{InstanceAddr, ProviderAddr, ResourceAddr};
use crate::state::{Operation, State};

pub type Order<'a> = DiGraph<Step<'a>, Firmness>;

pub enum Step<'a> {
    /// A node of the program. For a resource, that means expanding it.
    Evaluate(NodeIndex),
    /// A resource's instances have all been written, so it has its value.
    Assemble(NodeIndex),
    Operate(&'a Change, Operation),
    /// Does nothing. It keeps the edges between two resources linear in their instances.
    Junction,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Firmness {
    Required,
    /// Dropped if it would close a cycle.
    Preferred,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Class {
    Write,
    EarlyDelete,
    LateDelete,
}

/// The junctions before and after the operations of one class on one resource.
struct Group<'a> {
    before: NodeIndex,
    after: NodeIndex,
    provider: &'a ProviderAddr,
}

struct Builder<'a> {
    graph: Order<'a>,
    groups: HashMap<(ResourceAddr, Class), Group<'a>>,
    operations: Vec<(NodeIndex, &'a Change, Class)>,
}

/// `state` is the refreshed one, which knows what each object has depended on.
pub fn arrange<'a>(plan: &'a Plan, state: &State) -> Result<Order<'a>, Diagnostic> {
    let mut builder =
        Builder { graph: Order::new(), groups: HashMap::new(), operations: Vec::new() };
    let unapplied = plan.options.selection.unapplied(plan);
    for change in plan.changes.iter().filter(|change| !unapplied.contains(&change.object.instance))
    {
        builder.add_operations(change, state);
    }
    // A destroy evaluates its providers beforehand, from the state.
    if plan.options.goal == Goal::Converge {
        builder.add_program(plan);
    }
    builder.order_replacements();
    builder.order_checks(plan);
    builder.order_by_dependencies(&plan.base);
    untangle(builder.graph)
}

impl<'a> Builder<'a> {
    fn require(&mut self, first: NodeIndex, then: NodeIndex) {
        self.graph.add_edge(first, then, Firmness::Required);
    }

    fn add_operations(&mut self, change: &'a Change, state: &State) {
        let late = change.object.deposed.is_some()
            || state.objects.get(&change.object).is_some_and(|object| object.create_before_destroy);
        let operations: &[_] = match change.action {
            Action::NoOp | Action::Forget | Action::Open => &[],
            Action::Create | Action::ForgetThenCreate => &[(Operation::Create, Class::Write)],
            Action::Read => &[(Operation::Read, Class::Write)],
            Action::Update => &[(Operation::Update, Class::Write)],
            Action::DeleteThenCreate => {
                &[(Operation::Delete, Class::EarlyDelete), (Operation::Create, Class::Write)]
            }
            Action::CreateThenDelete => {
                &[(Operation::Create, Class::Write), (Operation::Delete, Class::LateDelete)]
            }
            Action::Delete if late => &[(Operation::Delete, Class::LateDelete)],
            Action::Delete => &[(Operation::Delete, Class::EarlyDelete)],
        };
        for &(operation, class) in operations {
            let node = self.graph.add_node(Step::Operate(change, operation));
            let group =
                self.groups.entry((change.object.instance.block(), class)).or_insert_with(|| {
                    Group {
                        before: self.graph.add_node(Step::Junction),
                        after: self.graph.add_node(Step::Junction),
                        provider: &change.provider.block,
                    }
                });
            let (before, after) = (group.before, group.after);
            self.require(before, node);
            self.require(node, after);
            self.operations.push((node, change, class));
        }
    }

    fn add_program(&mut self, plan: &Plan) {
        let program = &plan.program;
        let mut ends = Vec::new();
        for index in program.graph.node_indices() {
            let start = self.graph.add_node(Step::Evaluate(index));
            let mut end = start;
            if let Some(resource) = program.graph[index].as_resource() {
                end = self.graph.add_node(Step::Assemble(index));
                self.require(start, end);
                if let Some(&Group { before, after, .. }) =
                    self.groups.get(&(resource.addr.clone(), Class::Write))
                {
                    self.require(start, before);
                    self.require(after, end);
                }
            }
            ends.push((start, end));
        }
        for edge in program.graph.edge_references() {
            self.require(ends[edge.source().index()].1, ends[edge.target().index()].0);
        }
        for (node, change, _) in self.operations.clone() {
            if let Some(provider) = program.providers.get(&change.provider.block) {
                self.require(ends[provider.index()].1, node);
            }
        }
    }

    /// Orders the write of an instance against the deletion of its other objects.
    fn order_replacements(&mut self) {
        let writes = self.operations.iter().filter(|(.., class)| *class == Class::Write);
        let writes: HashMap<&InstanceAddr, NodeIndex> =
            writes.map(|(node, change, _)| (&change.object.instance, *node)).collect();
        for (node, change, class) in self.operations.clone() {
            match (class, writes.get(&change.object.instance)) {
                (Class::EarlyDelete, Some(&write)) => self.require(node, write),
                (Class::LateDelete, Some(&write)) => self.require(write, node),
                _ => {}
            }
        }
    }

    /// A check looks at the finished work, so its data source is read last.
    fn order_checks(&mut self, plan: &Plan) {
        let in_check = |change: &Change| {
            plan.program
                .resource(&change.object.instance.block())
                .is_some_and(|node| node.block.check.is_some())
        };
        let (reads, others): (Vec<&_>, Vec<&_>) =
            self.operations.iter().partition(|(_, change, _)| in_check(change));
        if !reads.is_empty() {
            let finished = self.graph.add_node(Step::Junction);
            let edges = others
                .iter()
                .map(|&&(node, ..)| (node, finished))
                .chain(reads.iter().map(|&&(node, ..)| (finished, node)));
            for (first, then) in edges {
                self.graph.add_edge(first, then, Firmness::Preferred);
            }
        }
    }

    fn order_by_dependencies(&mut self, base: &State) {
        // Writes are ordered among themselves by the program's edges.
        if self.groups.keys().all(|(_, class)| *class == Class::Write) {
            return;
        }
        for &(node, change, class) in &self.operations {
            let stored = base
                .objects
                .get(&change.stored_as())
                .map_or(&change.dependencies, |object| &object.dependencies);
            // What an old object is only now said to depend on may contradict what it did depend on.
            let known: HashSet<_> = stored.iter().collect();
            let new = change.dependencies.iter().filter(|dependency| !known.contains(dependency));
            let dependencies = stored
                .iter()
                .map(|it| (it, Firmness::Required))
                .chain(new.map(|it| (it, Firmness::Preferred)));
            for (dependency, firmness) in dependencies {
                for other in [Class::Write, Class::EarlyDelete, Class::LateDelete] {
                    let Some(group) = self.groups.get(&(dependency.clone(), other)) else {
                        continue;
                    };
                    let (first, then) = match (class, other) {
                        (Class::Write, Class::Write) => continue,
                        (Class::Write, Class::EarlyDelete) | (Class::LateDelete, Class::Write) => {
                            (group.after, node)
                        }
                        _ => (node, group.before),
                    };
                    // A provider that is configured from the other resource needs it until the end.
                    let across = class != Class::Write && *group.provider != change.provider.block;
                    self.graph.add_edge(
                        first,
                        then,
                        if across { Firmness::Preferred } else { firmness },
                    );
                }
            }
        }
    }
}

/// Drops the preferred edges that close a cycle, and refuses any cycle that is left.
fn untangle(mut graph: Order<'_>) -> Result<Order<'_>, Diagnostic> {
    let cycles = |graph: &Order<'_>| {
        kosaraju_scc(graph).into_iter().filter(|nodes| nodes.len() > 1).collect::<Vec<_>>()
    };
    let cycle_of: HashMap<_, _> = cycles(&graph)
        .into_iter()
        .enumerate()
        .flat_map(|(id, nodes)| nodes.into_iter().map(move |node| (node, id)))
        .collect();
    if cycle_of.is_empty() {
        return Ok(graph);
    }
    let mut doubtful = Vec::new();
    graph.retain_edges(|graph, edge| {
        let inside = graph
            .edge_endpoints(edge)
            .filter(|(a, b)| cycle_of.get(a).is_some_and(|id| cycle_of.get(b) == Some(id)));
        let dropped = inside.filter(|_| graph[edge] == Firmness::Preferred);
        doubtful.extend(dropped);
        dropped.is_none()
    });
    if let Some(cycle) = cycles(&graph).first() {
        let names: Vec<_> = cycle
            .iter()
            .map(|node| graph[*node].to_string())
            .filter(|name| !name.is_empty())
            .collect();
        return Err(Diagnostic::error("these operations would each have to wait for the others")
            .detail(names.join(", ")));
    }
    for (first, then) in doubtful {
        if !has_path_connecting(&graph, then, first, None) {
            graph.add_edge(first, then, Firmness::Preferred);
        }
    }
    Ok(graph)
}

/// Only operations have a name.
impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operate(change, operation) => write!(f, "{operation} {}", change.object),
            _ => Ok(()),
        }
    }
}
