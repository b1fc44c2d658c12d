//! The walk of a plan: each block becomes its instances, and whatever else the state has under
//! that block is on its way out.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use petgraph::graph::NodeIndex;

use super::imports::PendingImport;
use super::{
    Action, Change, CheckResult, CheckStatus, DataRead, Drift, Goal, PlanOptions, Selection,
    UnattendedFindings, Volatile, omissions,
};
use crate::engine::program::{NodeKind, Program, ResourceNode};
use crate::engine::run::{Done, Each, EvalScope, Frame, Phase, Run, all, walk};
use crate::engine::volatile::Kept;
use crate::engine::{Context, Visit};
use crate::lang::{Diagnostic, Diagnostics};
use crate::module::Reference;
use crate::module::addr::{
    InstanceAddr, ModuleInstance, ObjectAddr, ProviderAddr, ProviderInstance, ResourceAddr,
};
use crate::state::State;
use crate::value::{Fields, Name};

pub struct Planner<'a> {
    pub run: Run<'a>,
    /// Only where volatile values are looked for, and may occur.
    pub shadow: Option<Run<'a>>,
    selected: HashSet<NodeIndex>,
    /// The resources whose replacements create before they delete.
    pub creating_first: HashSet<ResourceAddr>,
    pub state: &'a State,
    pub options: &'a PlanOptions,
    pub stored: HashMap<ResourceAddr, Vec<&'a ObjectAddr>>,
    /// Whether moves to another resource type have been made already.
    pub refreshed: bool,
    /// The objects that are as they were stored, even if the others are `refreshed`.
    pub unread: HashSet<ObjectAddr>,
    pub imports: Mutex<BTreeMap<InstanceAddr, PendingImport>>,
    pub findings: Mutex<Findings>,
}

#[derive(Default)]
pub struct Findings {
    /// The state as the refresh leaves it.
    pub state: State,
    pub changes: BTreeMap<ObjectAddr, Change>,
    pub drift: Vec<Drift>,
    pub readings: Vec<DataRead>,
    pub outputs: Fields,
    pub checks: Vec<CheckResult>,
    pub kept: BTreeMap<ProviderInstance, Kept>,
    pub unknown_providers: Vec<ProviderAddr>,
    pub declared: Vec<InstanceAddr>,
    /// For each managed resource, the module instances in which it has something to do.
    pub pending: HashMap<ResourceAddr, HashSet<ModuleInstance>>,
    /// The resources of which it creates an instance.
    pub created: HashSet<ResourceAddr>,
    /// The resources of which it lacks an instance, or has not read one.
    pub incomplete: HashSet<ResourceAddr>,
    /// The outputs before any volatile place was kept.
    pub evaluated_outputs: Fields,
    pub unattended: UnattendedFindings,
}

impl Findings {
    pub fn new(state: &State) -> Self {
        Self { state: state.clone(), ..Self::default() }
    }
}

impl<'a> Planner<'a> {
    pub fn new(
        program: &'a Program,
        context: &'a Context<'a>,
        phase: Phase,
        state: &'a State,
        options: &'a PlanOptions,
    ) -> Self {
        let mut stored: HashMap<_, Vec<_>> = HashMap::new();
        state
            .objects
            .keys()
            .for_each(|addr| stored.entry(addr.instance.block()).or_default().push(addr));
        let selected = options.selection.nodes(program);
        let has_shadow_eval = options.volatile != Volatile::Fresh
            && options.goal != Goal::Destroy
            && program.may_be_volatile;
        Self {
            shadow: has_shadow_eval.then(|| Run::shadow(program, context, options.timestamp)),
            creating_first: program.creating_first([], |node, _| selected.contains(&node)),
            run: Run::new(program, context, phase, Some(options.timestamp)),
            selected,
            refreshed: false,
            unread: HashSet::new(),
            imports: Mutex::default(),
            state,
            options,
            stored,
            findings: Mutex::new(Findings::new(state)),
        }
    }

    pub async fn walk(self) -> (Findings, Diagnostics) {
        let (planner, graph, goal) = (&self, &self.run.program.graph, self.options.goal);
        let is_correction = matches!(self.options.selection, Selection::Correction(_));
        let work = walk(graph, |index| async move {
            match &graph[index].kind {
                _ if !planner.selected.contains(&index) => Ok(()),
                NodeKind::Import(_) | NodeKind::Check(_) if is_correction => Ok(()),
                NodeKind::Resource(resource) => planner.resource(resource).await,
                NodeKind::Orphans(addr) => planner.leftovers(addr, &HashSet::new()).await,
                NodeKind::Import(import) if goal == Goal::Converge => planner.note_imports(import),
                NodeKind::Check(_) if goal == Goal::Destroy => Ok(()),
                _ => planner
                    .run
                    .evaluate_node(&graph[index])
                    .map(|()| planner.shadow_node(&graph[index])),
            }
        });
        let outcome = self.run.drive(async {
            if let Some(shadow) = &self.shadow {
                shadow.find_functions().await?;
            }
            work.await
        });
        self.finish(outcome.await.and_then(|()| self.check_refactoring()))
    }

    fn check_refactoring(&self) -> Done {
        let program = self.run.program;
        let frames: Vec<_> = program
            .root
            .with_descendants()
            .iter()
            .flat_map(|module| self.run.frames(&module.path).to_vec())
            .collect();
        let modules = frames.iter().map(|frame| (&frame.addr, &*frame.module));
        let mut problems =
            program.moves.check_sources(modules, self.findings.lock().declared.iter());
        problems.extend(self.stray_imports());
        self.run.check(problems)
    }

    pub fn finish(&self, outcome: Done) -> (Findings, Diagnostics) {
        let mut findings = std::mem::take(&mut *self.findings.lock());
        findings.evaluated_outputs = self.run.outputs();
        if self.options.unattended.is_some() {
            findings.unattended.logins = self.run.logins();
            findings.unattended.pinned.answers.get_or_insert_default();
        }
        let checks = self.check_results();
        let (outputs, kept) = (self.steady_outputs(), self.run.kept.lock().clone());
        let unknown_providers = self.run.unknown_providers();
        (
            Findings { outputs, checks, kept, unknown_providers, ..findings },
            self.run.finish(outcome),
        )
    }

    fn check_results(&self) -> Vec<CheckResult> {
        let statuses = self.run.checks.lock();
        let is_whole = self.options.goal != Goal::Destroy && self.options.selection.is_everything();
        let mut results = Vec::new();
        for module in self.run.program.root.with_descendants() {
            results.extend(module.declared.checks.keys().map(|name: &Name| {
                let of_instance = |frame: &Arc<Frame>| {
                    Some((frame.addr.clone(), *statuses.get(&(frame.addr.clone(), name.clone()))?))
                };
                let instances: Vec<_> =
                    self.run.frames(&module.path).iter().filter_map(of_instance).collect();
                let without_any = if is_whole { CheckStatus::Pass } else { CheckStatus::Unknown };
                let status =
                    instances.iter().map(|(_, status)| *status).max().unwrap_or(without_any);
                CheckResult { module: module.path.clone(), name: name.clone(), status, instances }
            }));
        }
        results
    }

    /// Plans one object in its turn, and tells whoever is watching.
    pub fn visit<T, F: Future<Output = Done<T>>>(
        &self,
        addr: &InstanceAddr,
        work: impl FnOnce() -> F,
    ) -> impl Future<Output = Done<T>> {
        self.run.in_turn(move || async move {
            let tell = |visit| self.run.context.on_visit.iter().for_each(|hear| hear(addr, visit));
            tell(Visit::Began);
            let done = work().await;
            tell(Visit::Ended);
            done
        })
    }

    pub fn record(&self, change: Change) {
        let mut findings = self.findings.lock();
        if !matches!(change.action, Action::NoOp | Action::Read | Action::Open) {
            let instance = &change.object.instance;
            findings.pending.entry(instance.block()).or_default().insert(instance.module.clone());
            findings.created.extend(change.action.creates().then(|| instance.block()));
        }
        findings.changes.insert(change.object.clone(), change);
    }

    async fn resource(&self, node: &ResourceNode) -> Done {
        let frames = self.run.frames(&node.addr.module);
        let declared = all(join_all(frames.iter().map(|frame| self.instances(node, frame))).await)?;
        self.leftovers(&node.addr, &declared.into_iter().flatten().collect()).await
    }

    async fn instances(&self, node: &ResourceNode, frame: &Frame) -> Done<Vec<InstanceAddr>> {
        let (block, scope) = (&node.block, EvalScope::new(&self.run, frame));
        let instances = scope.expand(&block.repetition)?;
        if let Some(span) = node.self_reference().filter(|_| instances.len() > 1) {
            let error = Diagnostic::error("the instances of a block cannot refer to each other");
            return Err(self.run.fail(error.at(span).detail("use `self`")));
        }
        let addresses: Vec<_> =
            instances.iter().map(|each| frame.instance(&block.addr, each)).collect();
        let shadows = &self.shadows(node, frame);
        let planning = instances.iter().zip(&addresses).map(|(each, addr)| {
            self.visit(addr, move || {
                let shadow =
                    shadows.as_ref().and_then(|shadows| self.shadow_config(node, shadows, each));
                omissions::plan_unless_omitted(self, (node, scope.with_each(each)), addr, shadow)
            })
        });
        let values = all(join_all(planning).await)?;
        let present: Vec<_> =
            addresses.iter().zip(values).filter_map(|(addr, value)| Some((addr, value?))).collect();
        shadows.iter().for_each(|shadows| self.shadow_values(node, shadows, &present));
        let present = present.into_iter().map(|(addr, value)| (addr.key.clone(), value));
        let value = Each::assemble(&block.repetition, present.collect(), &node.kind.block.ty);
        frame.set(Reference::Resource(block.addr.clone()), value);
        self.findings.lock().declared.extend(addresses.iter().cloned());
        Ok(addresses)
    }
}
