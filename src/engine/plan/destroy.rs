//! Planning to delete everything.

use std::collections::HashMap;

use futures_util::future::join_all;

use super::planner::{Findings, Planner};
use crate::engine::program::{NodeKind, ResourceNode};
use crate::engine::run::{Done, Each, Run, all, walk};
use crate::lang::Diagnostics;
use crate::module::Reference;
use crate::module::addr::Mode;
use crate::state::State;
use crate::value::Value;

impl Planner<'_> {
    /// `refreshed` says that the state has been through a plan's walk already.
    pub async fn destroy(mut self, refreshed: bool) -> (Findings, Diagnostics) {
        self.refreshed = refreshed;
        let planner = &self;
        let outcome = self.run.drive(async {
            evaluate_from_state(&self.run, self.state).await?;
            let doomed = self.options.selection.doomed(self.state).into_iter();
            let planning = doomed.map(|addr| {
                self.visit(&addr.instance, move || planner.leftover(addr, None, false))
            });
            all(join_all(planning).await).map(drop)
        });
        self.finish(outcome.await)
    }
}

/// Evaluates the provider configurations that the state's objects need, and nothing else. Resources
/// have the values that they have in the state.
pub async fn evaluate_from_state(run: &Run<'_>, state: &State) -> Done {
    let graph = &run.program.graph;
    let blocks =
        state.objects.keys().filter_map(|addr| run.program.resources.get(&addr.instance.block()));
    let direct = blocks.flat_map(|node| graph.neighbors_directed(*node, petgraph::Incoming));
    let providers = direct.filter(|node| matches!(graph[*node].kind, NodeKind::Provider(_)));
    let needed = &run.program.within(providers, petgraph::Incoming);
    walk(graph, |index| async move {
        match graph[index].as_resource() {
            _ if !needed.contains(&index) => Ok(()),
            Some(resource) if resource.kind.mode == Mode::Ephemeral => run.open_all(resource).await,
            Some(resource) => {
                set_from_state(run, resource, state);
                Ok(())
            }
            None => run.evaluate_node(&graph[index]),
        }
    })
    .await
}

fn set_from_state(run: &Run<'_>, node: &ResourceNode, state: &State) {
    let (block, ty) = (&node.block, &node.kind.block.ty);
    let mut by_module: HashMap<_, Vec<_>> = HashMap::new();
    for (addr, object) in state
        .objects
        .iter()
        .filter(|(addr, _)| addr.deposed.is_none() && addr.instance.resource == block.addr)
    {
        let value = object.decode(&node.kind).unwrap_or_else(|| Value::unknown(ty.clone()));
        by_module
            .entry(&addr.instance.module)
            .or_default()
            .push((addr.instance.key.clone(), value));
    }
    for frame in run.frames(&node.addr.module).iter() {
        let instances = by_module.get(&frame.addr).cloned().unwrap_or_default();
        frame.set(
            Reference::Resource(block.addr.clone()),
            Each::assemble(&block.repetition, instances, ty),
        );
    }
}
