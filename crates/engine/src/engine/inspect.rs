//! What can be said of a configuration without state, variables or credentials.

use std::collections::BTreeSet;

use petgraph::Incoming;
use petgraph::graph::NodeIndex;

use super::Context;
use super::program::Program;
use super::validate::check;
use crate::lang::{Diagnostics, quoted};
use crate::module::Configuration;
use crate::state::State;

/// Every error and warning. Releases the providers before it returns.
pub async fn validate(configuration: &Configuration, context: &Context<'_>) -> Diagnostics {
    let diagnostics = match Program::compile(configuration, &mut State::default(), context).await {
        Ok(program) => Box::pin(check(&program, context)).await,
        Err(errors) => errors,
    };
    context.providers.release().await;
    diagnostics.tidied()
}

/// The declarations in Graphviz's DOT, with an arrow from each to what it needs.
pub async fn graph(
    configuration: &Configuration,
    context: &Context<'_>,
) -> Result<String, Diagnostics> {
    let program = Program::compile(configuration, &mut State::default(), context).await;
    context.providers.release().await;
    let program = program
        .and_then(|program| program.diagnostics.clone().or(program))
        .map_err(Diagnostics::tidied)?;
    let graph = &program.graph;
    let name = |node: NodeIndex| quoted(&graph[node].to_string());
    let nodes = graph.node_indices().map(|node| {
        let shape = if graph[node].as_resource().is_some() { "box" } else { "ellipse" };
        format!("  {} [shape = {shape}]\n", name(node))
    });
    let edges = graph.node_indices().flat_map(|node| {
        graph.neighbors_directed(node, Incoming).map(move |needed| (node, needed))
    });
    let edges = edges.map(|(node, needed)| format!("  {} -> {}\n", name(node), name(needed)));
    let [nodes, edges] =
        [nodes.collect(), edges.collect()].map(|lines: BTreeSet<_>| String::from_iter(lines));
    Ok(format!("digraph {{\n  rankdir = RL\n{nodes}{edges}}}\n"))
}
