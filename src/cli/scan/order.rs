//! Gives each stack the stacks whose state it reads as its `depends_on`.

use std::collections::BTreeMap;

use petgraph::algo::tarjan_scc;
use petgraph::graph::DiGraph;

use super::ScannedStack;

pub fn link(stacks: &mut [ScannedStack]) {
    let mut owners = BTreeMap::<String, Vec<usize>>::new();
    for (index, stack) in stacks.iter().enumerate() {
        // Without its workspace, its place is not known.
        let place = stack.place.iter().filter(|_| !stack.environment.lacks_workspace());
        place.for_each(|place| owners.entry(place.clone()).or_default().push(index));
    }
    let mut graph = DiGraph::<(), ()>::new();
    let nodes = Vec::from_iter(stacks.iter().map(|_| graph.add_node(())));
    for (index, stack) in stacks.iter().enumerate() {
        for owner in stack
            .reads
            .iter()
            .filter_map(|place| owners.get(place))
            .flatten()
            .filter(|it| **it != index)
        {
            graph.update_edge(nodes[index], nodes[*owner], ());
        }
    }
    for group in tarjan_scc(&graph) {
        for (reader, owner) in
            group.iter().flat_map(|it| graph.neighbors(*it).map(|owner| (*it, owner)))
        {
            let (name, reader) = (stacks[owner.index()].name.clone(), reader.index());
            match group.contains(&owner) {
                true => stacks[reader].notes.push(format!(
                    "it and `{name}` read each other's state, so neither waits for the other"
                )),
                false => drop(stacks[reader].depends_on.insert(name)),
            }
        }
    }
    for twins in owners.values() {
        for twin in &twins[1..] {
            let note = format!(
                "`{}` has the same state, and only one of them can be migrated",
                stacks[twins[0]].name
            );
            stacks[*twin].notes.push(note);
        }
    }
}
