//! Visiting a graph in parallel, each node after those with an edge to it.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use petgraph::Incoming;
use petgraph::graph::{DiGraph, NodeIndex};

use super::{Done, Failed};

/// What comes after a failed node is skipped, and everything else goes on.
pub async fn walk<N, E, F: Future<Output = Done>>(
    graph: &DiGraph<N, E>,
    visit: impl Fn(NodeIndex) -> F,
) -> Done {
    let mut waiting: Vec<usize> =
        graph.node_indices().map(|node| graph.neighbors_directed(node, Incoming).count()).collect();
    let start = |node| {
        let visiting = visit(node);
        async move { (node, visiting.await) }
    };
    let mut running: FuturesUnordered<_> =
        graph.node_indices().filter(|node| waiting[node.index()] == 0).map(start).collect();
    let mut left = graph.node_count();
    while let Some((node, outcome)) = running.next().await {
        if outcome.is_err() {
            continue;
        }
        left -= 1;
        for next in graph.neighbors(node) {
            waiting[next.index()] -= 1;
            if waiting[next.index()] == 0 {
                running.push(start(next));
            }
        }
    }
    if left == 0 { Ok(()) } else { Err(Failed) }
}
