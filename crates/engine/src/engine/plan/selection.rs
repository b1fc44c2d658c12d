//! `--target` and `--exclude`: the part of a program and of a state that a plan is about.

use std::collections::HashSet;

use petgraph::graph::NodeIndex;
use petgraph::{Incoming, Outgoing};

use super::{Action, Correction, Goal, Plan};
use crate::engine::program::{NodeKind, Program};
use crate::module::addr::{InstanceAddr, InstanceKey, ObjectAddr, ResourceAddr, Selector};
use crate::state::State;

#[derive(Clone, Debug, Default)]
pub enum Selection {
    #[default]
    Everything,
    /// These, and what they depend on.
    Only(Vec<Selector>),
    /// All but these, and what depends on them.
    Except(Vec<Selector>),
    Correction(Correction),
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        matches!(self, Self::Everything)
    }

    fn selectors(&self) -> &[Selector] {
        match self {
            Self::Everything | Self::Correction(_) => &[],
            Self::Only(selectors) | Self::Except(selectors) => selectors,
        }
    }

    pub fn names(&self, addr: &InstanceAddr) -> bool {
        self.selectors().iter().any(|selector| selector.contains(addr))
    }

    fn touches(&self, block: &ResourceAddr) -> bool {
        self.selectors().iter().any(|selector| selector.touches(block))
    }

    /// Whether an instance of a selected resource is planned. One that is selected only as a
    /// dependency is planned whole.
    pub(in crate::engine) fn admits(&self, addr: &InstanceAddr) -> bool {
        match self {
            Self::Everything | Self::Correction(_) => true,
            Self::Only(_) => self.names(addr) || !self.touches(&addr.block()),
            Self::Except(_) => !self.names(addr),
        }
    }

    pub(in crate::engine) fn nodes(&self, program: &Program) -> HashSet<NodeIndex> {
        let (graph, resources) = (&program.graph, &program.resources);
        let touched =
            resources.iter().filter(|(block, _)| self.touches(block)).map(|(_, node)| *node);
        let chosen: Vec<_> = match self {
            Self::Everything => return graph.node_indices().collect(),
            Self::Correction(correction) => return correction.nodes(program),
            Self::Only(_) => touched.collect(),
            Self::Except(selectors) => {
                let dependents =
                    program.within(touched.flat_map(|node| graph.neighbors(node)), Outgoing);
                let wholly = |block| {
                    selectors.iter().any(|selector| !selector.has_keys() && selector.touches(block))
                };
                resources
                    .iter()
                    .filter(|(block, node)| !wholly(block) && !dependents.contains(node))
                    .map(|(_, node)| *node)
                    .collect()
            }
        };
        let mut nodes = program.within(chosen, Incoming);
        // An output is brought up to date if all the resources behind it are, and there is one.
        for output in graph.node_indices().filter(|node| {
            matches!(graph[*node].kind, NodeKind::Output(_)) && graph[*node].module.path.is_root()
        }) {
            let behind = program.within([output], Incoming);
            let selected: Vec<_> = behind
                .iter()
                .filter(|node| graph[**node].as_resource().is_some())
                .map(|node| nodes.contains(node))
                .collect();
            if !selected.is_empty() && !selected.contains(&false) {
                nodes.extend(behind);
            }
        }
        nodes
    }

    /// A dependency is planned whole, but of one that the targets use only by constant keys, OpenTofu
    /// applies just those instances. These are the changes that it leaves.
    pub(in crate::engine) fn unapplied<'a>(&self, plan: &'a Plan) -> HashSet<&'a InstanceAddr> {
        let program = &plan.program;
        if !matches!(self, Self::Only(_)) || plan.options.goal != Goal::Converge {
            return HashSet::new();
        }
        let selected = self.nodes(program);
        let is_left = |addr: &&InstanceAddr| {
            let Some(&node) =
                program.resources.get(&addr.block()).filter(|_| !self.touches(&addr.block()))
            else {
                return false;
            };
            let changes = |key: &InstanceKey| {
                let named = InstanceAddr { key: Some(key.clone()), ..InstanceAddr::clone(addr) };
                plan.change(&named.current()).is_some_and(|change| change.action != Action::NoOp)
            };
            let mut users = program.graph.neighbors(node).filter(|user| selected.contains(user));
            users.all(|user| {
                program.keyed.get(&(node, user)).is_some_and(|keys| {
                    keys.iter().all(|key| Some(key) != addr.key.as_ref() && changes(key))
                })
            })
        };
        let written = plan
            .changes
            .iter()
            .filter(|change| matches!(change.action, Action::Create | Action::Update));
        written.map(|change| &change.object.instance).filter(is_left).collect()
    }

    /// For a destroy the direction turns: a target takes its dependents with it, and an excluded
    /// object keeps what it depends on.
    pub(in crate::engine) fn doomed<'a>(&self, state: &'a State) -> Vec<&'a ObjectAddr> {
        let mut marked: HashSet<_> =
            state.objects.keys().filter(|addr| self.names(&addr.instance)).collect();
        loop {
            let blocks: HashSet<_> = marked.iter().map(|addr| addr.instance.block()).collect();
            let needed: HashSet<_> = marked
                .iter()
                .filter_map(|addr| state.objects.get(addr))
                .flat_map(|object| object.dependencies.iter())
                .collect();
            let more = state.objects.iter().filter(|(addr, object)| match self {
                Self::Only(_) => object.dependencies.iter().any(|block| blocks.contains(block)),
                _ => needed.contains(&addr.instance.block()),
            });
            let before = marked.len();
            marked.extend(more.map(|(addr, _)| addr));
            if marked.len() == before {
                return state
                    .objects
                    .keys()
                    .filter(|addr| marked.contains(addr) == matches!(self, Self::Only(_)))
                    .collect();
            }
        }
    }
}
