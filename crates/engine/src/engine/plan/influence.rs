//! Finds what has changed the configuration of each object and output that a plan changes.
//!
//! The configuration is evaluated again with some resources at their stored values. What then
//! comes out otherwise depends on how those have moved. No object is read or planned for this.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use petgraph::Incoming;

use super::{Action, Change, Plan, Subject, Volatile};
use crate::engine::last_applied::unknown_places;
use crate::engine::program::{Node, NodeKind, ResourceNode};
use crate::engine::run::{Done, Each, EvalScope, Phase, Run, walk};
use crate::engine::stored::StoredObject;
use crate::engine::{Context, contract};
use crate::module::Reference;
use crate::module::addr::{InstanceAddr, Mode, ResourceAddr};
use crate::state::State;
use crate::value::{Fields, Name, Step, Value};

/// Any further sources share one evaluation, and are told apart only by what depends on them.
const MAX_EVALUATIONS: usize = 16;

#[derive(Clone, Default)]
pub struct Influences {
    /// The data sources with a new answer, and the resources with a moved attribute, that it takes.
    pub sources: BTreeSet<ResourceAddr>,
    /// Whether it takes anything of a resource that is not as the state has it.
    pub upstream: bool,
    /// Whether it would differ from what was applied even if it took nothing like that.
    pub inputs: bool,
    /// The arguments that any of this changes.
    pub arguments: BTreeSet<Name>,
}

/// What the plan has evaluated, and the state after its moves.
pub struct Actual<'a> {
    pub plan: &'a Plan,
    pub state: &'a State,
    pub outputs: &'a Fields,
    pub context: &'a Context<'a>,
}

/// The resources that an evaluation takes as they are stored.
#[derive(Clone, Copy)]
enum Reverted<'a> {
    Everything,
    These(&'a [ResourceAddr]),
}

/// The configuration of each instance, and the outputs. It lacks what could not be evaluated.
#[derive(Default)]
struct Evaluation {
    values: BTreeMap<Subject, Value>,
    blocks: BTreeSet<ResourceAddr>,
}

pub async fn find(actual: &Actual<'_>) -> BTreeMap<Subject, Influences> {
    let (plan, as_stored) = (actual.plan, evaluate(actual, Reverted::Everything).await);
    let changes = plan.changes.iter().filter(|it| {
        it.kind.mode == Mode::Managed && it.action != Action::NoOp && it.object.deposed.is_none()
    });
    let outputs = plan.outputs.iter().filter(|it| it.action != Action::NoOp);
    let mut found = BTreeMap::new();
    for change in changes {
        let subject = Subject::Object(change.object.instance.clone());
        let upstream = changed_arguments(actual, &subject, &as_stored);
        let inputs = unapplied_arguments(actual, change, &as_stored);
        let (is_upstream, is_input) = (upstream.is_some(), inputs.is_some());
        let arguments = upstream.into_iter().chain(inputs).flatten().collect();
        let sources = BTreeSet::new();
        found.insert(
            subject,
            Influences { sources, upstream: is_upstream, inputs: is_input, arguments },
        );
    }
    for subject in outputs.map(|it| Subject::Output(it.name.clone())) {
        let upstream = changed_arguments(actual, &subject, &as_stored).is_some();
        found.insert(subject, Influences { upstream, inputs: !upstream, ..Influences::default() });
    }

    let takers = found.iter().filter(|(_, it)| it.upstream);
    let ancestors = BTreeMap::from_iter(takers.map(|(it, _)| (it.clone(), ancestors(plan, it))));
    let mut sources = sources(actual, &as_stored);
    sources.retain(|source| ancestors.values().any(|all| all.contains(source)));
    let (alone, together) = sources.split_at(sources.len().min(MAX_EVALUATIONS));
    for group in alone.chunks(1).chain([together]).filter(|group| !group.is_empty()) {
        let without = evaluate(actual, Reverted::These(group)).await;
        for (subject, ancestors) in &ancestors {
            if changed_arguments(actual, subject, &without).is_some() {
                let taken = group.iter().filter(|it| ancestors.contains(*it)).cloned();
                found.entry(subject.clone()).or_default().sources.extend(taken);
            }
        }
    }
    found
}

/// Those that have moved by themselves. With new inputs, a new question needs no explanation.
fn sources(Actual { plan, .. }: &Actual<'_>, as_stored: &Evaluation) -> Vec<ResourceAddr> {
    let answered = plan.readings.iter().filter(|it| {
        let question = as_stored.values.get(&Subject::Object(it.instance.clone()));
        it.is_new
            && (it.earlier.is_some() || plan.options.volatile == Volatile::Keep)
            && question.is_some_and(|question| contract::is_alike(question, &it.config))
    });
    let moved =
        plan.drift.iter().filter(|it| !it.actual.is_null() && !it.stored.same_as(&it.actual));
    let all = answered.map(|it| it.instance.block()).chain(moved.map(|it| it.instance.block()));
    BTreeSet::from_iter(all).into_iter().collect()
}

fn ancestors(plan: &Plan, subject: &Subject) -> BTreeSet<ResourceAddr> {
    let graph = &plan.program.graph;
    let name = match subject {
        Subject::Output(name) => name,
        Subject::Object(addr) => {
            let node = plan.program.resource(&addr.block());
            return node.iter().flat_map(|node| node.dependencies.iter().cloned()).collect();
        }
    };
    let is_it = |node: &Node| {
        node.module.path.is_root() && matches!(&node.kind, NodeKind::Output(it) if it.name == *name)
    };
    let earlier =
        plan.program.within(graph.node_indices().filter(|it| is_it(&graph[*it])), Incoming);
    earlier.into_iter().filter_map(|it| Some(graph[it].as_resource()?.addr.clone())).collect()
}

/// `None` if the `other` evaluation would change the subject just as the plan does. No argument is
/// named for an output, or for an instance that only one of the two declares.
fn changed_arguments(
    actual: &Actual<'_>,
    subject: &Subject,
    other: &Evaluation,
) -> Option<BTreeSet<Name>> {
    let (change, real) = match subject {
        Subject::Output(name) => (None, actual.outputs.get(name)),
        Subject::Object(addr) => {
            let change = actual.plan.change(&addr.current())?;
            (Some(change), Some(&change.config.now).filter(|it| !it.is_null()))
        }
    };
    match (change, real, other.values.get(subject)) {
        (_, None, None) => None,
        (None, Some(real), Some(other)) if contract::is_alike(real, other) => None,
        (Some(change), Some(real), Some(other)) => {
            let differs = |name: &&Name| {
                !real
                    .field(name)
                    .zip(other.field(name))
                    .is_some_and(|(a, b)| contract::is_alike(a, b))
            };
            that_matter(change, real.fields()?.keys().filter(differs))
        }
        _ => Some(BTreeSet::new()),
    }
}

/// Likewise, between what was last applied and an evaluation of the state alone.
fn unapplied_arguments(
    actual: &Actual<'_>,
    change: &Change,
    as_stored: &Evaluation,
) -> Option<BTreeSet<Name>> {
    let instance = &change.object.instance;
    let is_orphan = actual.plan.program.resource(&instance.block()).is_none();
    if !is_orphan && !as_stored.blocks.contains(&instance.block()) {
        return None;
    }
    let config = as_stored.values.get(&Subject::Object(instance.clone()));
    if config.is_some() != actual.state.objects.contains_key(&change.object) {
        return Some(BTreeSet::new());
    }
    let config = change.kept.put_into(config?);
    let differences =
        change.config.applied.as_ref()?.differences(&config, &unknown_places(&config));
    let names =
        differences.0.iter().filter_map(|(path, _)| path.steps().first().and_then(Step::name));
    that_matter(change, names)
}

/// Those of the `arguments` that the change acts on, unless there is none.
fn that_matter<'a>(
    change: &Change,
    arguments: impl Iterator<Item = &'a Name>,
) -> Option<BTreeSet<Name>> {
    let matters = |name: &&Name| {
        !change.before.field(name).zip(change.after.field(name)).is_some_and(|(a, b)| a.same_as(b))
    };
    Some(BTreeSet::from_iter(arguments.filter(matters).cloned())).filter(|all| !all.is_empty())
}

async fn evaluate(actual: &Actual<'_>, reverted: Reverted<'_>) -> Evaluation {
    let (program, options) = (&*actual.plan.program, &actual.plan.options);
    let run = Run::new(program, actual.context, Phase::Refresh, Some(options.timestamp));
    let (selected, found) = (options.selection.nodes(program), Mutex::<Evaluation>::default());
    let visit = |index| {
        let node: &Node = &program.graph[index];
        std::future::ready(match &node.kind {
            _ if !selected.contains(&index) => Ok(()),
            NodeKind::Resource(resource) => instances(actual, reverted, &run, resource, &found),
            NodeKind::Check(_) | NodeKind::Provider(_) => Ok(()),
            _ => run.evaluate_node(node),
        })
    };
    if run.find_functions().await.is_ok() {
        let _ = walk(&program.graph, visit).await;
    }
    let mut found = std::mem::take(&mut *found.lock());
    found.values.extend(run.outputs().into_iter().map(|(name, it)| (Subject::Output(name), it)));
    found
}

fn instances(
    actual: &Actual<'_>,
    reverted: Reverted<'_>,
    run: &Run<'_>,
    node: &ResourceNode,
    found: &Mutex<Evaluation>,
) -> Done {
    let block = &node.block;
    for frame in run.frames(&node.addr.module).iter() {
        let (scope, mut values) = (EvalScope::new(run, frame), Vec::new());
        for each in scope.expand(&block.repetition)? {
            let (addr, config) =
                (frame.instance(&block.addr, &each), scope.with_each(&each).fill(&node.form)?);
            values.push((each.key(), value_of(actual, reverted, node, &addr, &config)));
            found.lock().values.insert(Subject::Object(addr), config);
        }
        let value = Each::assemble(&block.repetition, values, &node.kind.block.ty);
        frame.set(Reference::Resource(block.addr.clone()), value);
    }
    found.lock().blocks.insert(node.addr.clone());
    Ok(())
}

/// What expressions see of an instance whose configuration has come out as `config`.
fn value_of(
    Actual { plan, state, .. }: &Actual<'_>,
    reverted: Reverted<'_>,
    node: &ResourceNode,
    addr: &InstanceAddr,
    config: &Value,
) -> Value {
    let drift = plan.drift_of(addr);
    let change = plan.change(&addr.current());
    let as_stored = || {
        let unmoved = change.map(|it| it.before.clone()).filter(|it| !it.is_null());
        let stored = drift.map(|it| it.stored.clone()).or(unmoved);
        let stored = stored.or_else(|| state.objects.get(&addr.current())?.decode(&node.kind));
        stored.unwrap_or_else(|| contract::unread_marked(&node.kind.block, config))
    };
    let reading = plan
        .readings
        .binary_search_by(|it| it.instance.cmp(addr))
        .ok()
        .map(|at| &plan.readings[at]);
    let (planned, question) = match (reverted, change, reading) {
        (Reverted::These(_), Some(change), _) if !change.after.is_null() => {
            (&change.after, &change.config.now)
        }
        (Reverted::These(_), _, Some(reading)) => (&reading.value, &reading.config),
        _ => return as_stored(),
    };
    let is_reverted = matches!(reverted, Reverted::These(blocks) if blocks.contains(&node.addr));
    match drift.filter(|_| is_reverted) {
        _ if !question.is_null() && !contract::is_alike(question, config) => as_stored(),
        None if is_reverted && reading.is_some() => as_stored(),
        None => planned.clone(),
        // Only the moves that the plan leaves alone are taken back.
        Some(drift) => planned.map_children(|step, value| match drift.stored.child(&step) {
            Some(stored) if drift.actual.child(&step).is_some_and(|it| it.same_as(value)) => {
                stored.clone()
            }
            _ => value.clone(),
        }),
    }
}
