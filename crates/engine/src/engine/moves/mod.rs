//! `moved` blocks, and the moves that a change of `count` implies. They rewrite the state before
//! anything is planned.

mod statement;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use petgraph::algo::toposort;
use petgraph::graph::DiGraph;

use crate::lang::{Diagnostic, Diagnostics};
use crate::module::Module;
use crate::module::addr::{InstanceAddr, InstanceKey, ModuleInstance, ObjectAddr};
use crate::module::blocks::Repetition;
use crate::state::State;
use statement::{Label, Statement, Steps, instance, module_steps, steps};

#[derive(Default)]
pub struct Moves {
    written: Vec<Statement>,
    /// The address that each moved instance had in the stored state.
    pub previous: HashMap<InstanceAddr, InstanceAddr>,
    /// The new addresses that a `moved` block led to, and not only a change of `count`.
    pub explicit: HashSet<InstanceAddr>,
}

impl Moves {
    pub fn apply(root: &Arc<Module>, state: &mut State, diagnostics: &mut Diagnostics) -> Self {
        let in_module = |module: Arc<Module>| {
            let blocks = module.declared.moves.iter();
            blocks
                .map(|moved| {
                    Statement::written(&module.path, [&moved.from, &moved.to], &moved.span)
                })
                .collect::<Vec<_>>()
        };
        let written: Vec<_> = root.with_descendants().into_iter().flat_map(in_module).collect();
        diagnostics.extend(ambiguities(&written));
        let implied = implied(root, state, &written);
        let (mut previous, mut explicit) = (HashMap::new(), HashSet::new());
        for statement in
            diagnostics.keep(in_order(written.iter().chain(&implied).collect())).unwrap_or_default()
        {
            carry_out(statement, state, &mut previous, &mut explicit, diagnostics);
        }
        Self { written, previous, explicit }
    }

    /// A move from something that is still declared would make two claims on one object. This can be
    /// told only once the module and resource instances are known.
    pub fn check_sources<'a>(
        &self,
        modules: impl Iterator<Item = (&'a ModuleInstance, &'a Module)>,
        instances: impl Iterator<Item = &'a InstanceAddr>,
    ) -> Diagnostics {
        if self.written.is_empty() {
            return Diagnostics::default();
        }
        let (mut singles, mut wholes): (Vec<_>, Vec<_>) =
            (instances.map(steps).collect(), Vec::new());
        for (addr, module) in modules {
            let calls = module.declared.calls.keys().cloned().map(Label::Module);
            let labels =
                calls.chain(module.declared.resources.keys().cloned().map(Label::Resource));
            wholes.extend(labels.map(|label| [module_steps(addr), vec![(label, None)]].concat()));
            singles.push(module_steps(addr));
        }
        let is_declared = |Statement { from, .. }: &&Statement| {
            if from.is_whole() { &wholes } else { &singles }
                .iter()
                .any(|steps| steps.len() == from.len() && from.matches(steps))
        };
        self.written
            .iter()
            .filter(is_declared)
            .map(|statement| problem(statement, "what this moves from is still declared"))
            .collect()
    }
}

fn problem(statement: &Statement, summary: &str) -> Diagnostic {
    Diagnostic { span: statement.span.clone(), ..Diagnostic::error(summary) }
}

fn ambiguities(written: &[Statement]) -> Vec<Diagnostic> {
    let (mut destinations, mut sources) = (HashMap::new(), HashMap::new());
    let check = |statement: &Statement| {
        let (from, to) = (statement.from.clone(), statement.to.clone());
        if *destinations.entry(from.clone()).or_insert_with(|| to.clone()) != to {
            return Some(problem(statement, "another `moved` block has the same `from`"));
        }
        (*sources.entry(to).or_insert_with(|| from.clone()) != from)
            .then(|| problem(statement, "another `moved` block has the same `to`"))
    };
    written.iter().filter_map(check).collect()
}

/// Adding `count` moves the one instance to index 0, and taking it away moves it back, unless a
/// `moved` block has something to say about that resource or call.
fn implied(root: &Arc<Module>, state: &State, written: &[Statement]) -> Vec<Statement> {
    let (mut found, mut seen) = (Vec::new(), HashSet::<Steps>::new());
    for addr in state.objects.keys() {
        let (whole, mut module) = (steps(&addr.instance), Some(root));
        for (depth, (label, key)) in whole.iter().enumerate() {
            let Some(current) = module else { break };
            let repetition = match label {
                Label::Module(call) => {
                    module = current.children.get(call);
                    current.declared.calls.get(call).map(|call| &call.repetition)
                }
                Label::Resource(resource) => {
                    current.declared.resources.get(resource).map(|block| &block.repetition)
                }
            };
            let wanted = match (repetition, key) {
                (Some(Repetition::Count(_)), None) => Some(InstanceKey::Index(0)),
                (
                    Some(Repetition::Single | Repetition::Enabled(_)),
                    Some(InstanceKey::Index(0)),
                ) => None,
                _ => continue,
            };
            // OpenTofu moves a module instance only if it has resources of its own.
            if depth + 2 < whole.len() {
                continue;
            }
            let from = &whole[..=depth];
            if !written.iter().any(|it| it.from.mentions(from) || it.to.mentions(from))
                && seen.insert(from.to_vec())
            {
                found.push(Statement::implied(from.to_vec(), wanted));
            }
        }
    }
    found
}

fn in_order(statements: Vec<&Statement>) -> Result<Vec<&Statement>, Diagnostic> {
    let mut graph = DiGraph::<&Statement, ()>::new();
    // Reversed, so that moves with nothing between them come out in the order written.
    let nodes: Vec<_> =
        statements.into_iter().rev().map(|statement| graph.add_node(statement)).collect();
    for &later in &nodes {
        for &earlier in nodes.iter().filter(|earlier| **earlier != later) {
            if graph[later].follows(graph[earlier]) {
                graph.add_edge(earlier, later, ());
            }
        }
    }
    let order = toposort(&graph, None).map_err(|cycle| {
        problem(graph[cycle.node_id()], "this `moved` block is part of a cycle of moves")
    })?;
    Ok(order.into_iter().map(|node| graph[node]).collect())
}

fn carry_out(
    statement: &Statement,
    state: &mut State,
    previous: &mut HashMap<InstanceAddr, InstanceAddr>,
    explicit: &mut HashSet<InstanceAddr>,
    diagnostics: &mut Diagnostics,
) {
    let destination = |addr: &ObjectAddr| {
        Some((addr.clone(), instance(&statement.destination(&steps(&addr.instance))?)?))
    };
    let moving: BTreeMap<_, _> = state.objects.keys().filter_map(destination).collect();
    if moving.is_empty() {
        return;
    }
    // What is already at the destination wins, and what moves as one is held back as one.
    let unit = |addr: &InstanceAddr| match (statement.to.is_module(), statement.to.is_whole()) {
        (true, _) => module_steps(&addr.module),
        (false, true) => steps(&InstanceAddr { key: None, ..addr.clone() }),
        (false, false) => steps(addr),
    };
    let occupied: HashSet<_> = state.objects.keys().map(|addr| unit(&addr.instance)).collect();
    for (from, to) in moving {
        if occupied.contains(&unit(&to)) {
            let warning = Diagnostic::warning(format!(
                "it cannot move to {to}, because the state already has something there"
            ));
            diagnostics.push(Diagnostic { span: statement.span.clone(), ..warning }.about(&from));
        } else if let Some(object) = state.objects.remove(&from) {
            let first = previous.remove(&from.instance).unwrap_or_else(|| from.instance.clone());
            if explicit.remove(&from.instance) || statement.span.is_some() {
                explicit.insert(to.clone());
            }
            previous.entry(to.clone()).or_insert(first);
            state.objects.insert(ObjectAddr { instance: to, deposed: from.deposed }, object);
        }
    }
}
