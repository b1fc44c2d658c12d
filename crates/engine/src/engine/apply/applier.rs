//! The walk of an apply. It evaluates values again, and never the shape.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use petgraph::graph::NodeIndex;

use super::{ApplyReport, Event, Observer, OperationResult, Status};
use crate::engine::order::{self, Order, Step};
use crate::engine::plan::{Action, Change, Goal};
use crate::engine::program::ResourceNode;
use crate::engine::recovery::{self, HeldCreate};
use crate::engine::run::{
    Done, Each, EvalScope, Failed, Frame, Phase, Run, all, evaluate_from_state, walk,
};
use crate::engine::stored::StoredObject;
use crate::engine::{Context, Plan};
use crate::lang::Diagnostic;
use crate::module::Reference;
use crate::module::addr::{InstanceAddr, Mode, ObjectAddr, ResourceAddr};
use crate::state::{Edit, Journal, JournalError, Operation, State};
use crate::value::Value;

/// A resource's instances within one instance of its module.
type Expansion = (Arc<Frame>, Vec<Each>);

pub struct Applier<'a> {
    pub run: Run<'a>,
    pub plan: &'a Plan,
    selected: HashSet<NodeIndex>,
    unapplied: HashSet<&'a InstanceAddr>,
    /// What is stored with each object that is written. Unchanged dependents have no say.
    pub creating_first: HashSet<ResourceAddr>,
    journal: &'a dyn Journal,
    pub observer: Observer<'a>,
    /// The state as the refresh left it, before any operation.
    pub prior: State,
    /// The instances of each resource that has been expanded, by module instance.
    expanded: Mutex<HashMap<ResourceAddr, Vec<Expansion>>>,
    places: Mutex<HashMap<InstanceAddr, (Arc<Frame>, Each)>>,
    /// The value of each instance that needs nothing more done to it.
    pub values: Mutex<HashMap<InstanceAddr, Value>>,
    /// Where the old object of a create-first replacement went.
    pub deposed: Mutex<HashMap<InstanceAddr, ObjectAddr>>,
    /// The interrupted creates that this apply may repeat.
    pub retried: Vec<HeldCreate>,
    /// See [`ApplyReport::unclear_creates`].
    pub unclear_creates: Mutex<Vec<InstanceAddr>>,
    outcomes: Mutex<HashMap<(&'a ObjectAddr, Operation), OperationResult>>,
    /// Once a write has failed, the result of a further operation would be lost too.
    journal_broken: AtomicBool,
}

impl<'a> Applier<'a> {
    pub fn new(
        plan: &'a Plan,
        journal: &'a dyn Journal,
        observer: Observer<'a>,
        context: &'a Context<'a>,
    ) -> Self {
        let mut prior = plan.base.clone();
        plan.refreshed.iter().for_each(|edit| prior.edit(edit.clone()));
        let unchanged = plan.changes.iter().filter(|change| change.action == Action::NoOp);
        let read =
            plan.readings.iter().map(|reading| (reading.instance.clone(), reading.value.clone()));
        let written = plan.changes.iter().filter(|change| {
            !matches!(change.action, Action::NoOp | Action::Delete | Action::Forget)
        });
        let written: HashSet<_> = written.map(|change| change.object.instance.block()).collect();
        let forced = plan.changes.iter().filter(|change| change.action == Action::CreateThenDelete);
        let forced = forced.map(|change| change.object.instance.block());
        let run = Run::new(&plan.program, context, Phase::Apply, Some(plan.options.timestamp));
        run.kept.lock().clone_from(&plan.kept);
        Self {
            creating_first: plan
                .program
                .creating_first(forced, |_, node| written.contains(&node.addr)),
            run,
            selected: plan.options.selection.nodes(&plan.program),
            unapplied: plan.options.selection.unapplied(plan),
            plan,
            journal,
            observer,
            prior,
            expanded: Mutex::default(),
            places: Mutex::default(),
            values: Mutex::new(
                unchanged
                    .map(|change| (change.object.instance.clone(), change.after.clone()))
                    .chain(read)
                    .chain(
                        plan.unattended
                            .omitted
                            .iter()
                            .map(|(addr, it)| (addr.clone(), it.value.clone())),
                    )
                    .collect(),
            ),
            deposed: Mutex::default(),
            retried: recovery::retried(&plan.program.root, &plan.base, &plan.held),
            unclear_creates: Mutex::default(),
            outcomes: Mutex::default(),
            journal_broken: AtomicBool::new(false),
        }
    }

    pub async fn apply(self) -> ApplyReport {
        let order = order::arrange(self.plan, &self.prior).map_err(|error| self.run.fail(error));
        let outcome = match &order {
            Ok(order) => self.carry_out(order).await,
            Err(failed) => Err(*failed),
        };
        let mut finished = std::mem::take(&mut *self.outcomes.lock());
        let planned =
            order.iter().flat_map(|order| order.node_weights()).filter_map(|step| match *step {
                Step::Operate(change, operation) => {
                    Some(finished.remove(&(&change.object, operation)).unwrap_or_else(|| {
                        OperationResult {
                            object: change.object.clone(),
                            operation,
                            status: Status::Skipped,
                            elapsed: Duration::ZERO,
                        }
                    }))
                }
                _ => None,
            });
        ApplyReport {
            outcomes: planned.collect(),
            unclear_creates: self.unclear_creates.lock().clone(),
            diagnostics: self.run.finish(outcome).tidied(),
        }
    }

    async fn carry_out(&self, order: &Order<'a>) -> Done {
        let plan = self.plan;
        if self.serial().await? != plan.base.serial {
            return Err(self.run.fail(
                Diagnostic::error("the state has changed since this plan was made")
                    .detail("plan again"),
            ));
        }
        let forgotten = plan.changes.iter().filter(|change| change.action == Action::Forget);
        let is_unattended = plan.options.unattended.is_some();
        let refresh = if is_unattended { &plan.unattended.saved_first } else { &plan.refreshed };
        let edits = refresh
            .iter()
            .cloned()
            .chain(forgotten.map(|change| Edit::Remove(change.object.clone())));
        let settled = plan.settled_intents();
        self.commit(edits.chain(settled.map(|intent| Edit::Close(intent.id))).collect()).await?;
        if plan.is_empty() || plan.options.goal == Goal::RefreshOnly {
            return self.commit(plan.unattended.saved_last.clone()).await;
        }
        let outcome = self.run.drive(async {
            match plan.options.goal {
                Goal::Destroy => self.destroy(order).await,
                _ => walk(order, |index| self.step(&order[index])).await,
            }
        });
        let outcome = outcome.await;
        let evaluated = self.run.outputs();
        let late = plan.outputs.iter().filter(|output| !output.after.is_wholly_known());
        let late = late.filter_map(|output| Some(output.edit(evaluated.get(&output.name)?)));
        let answers = plan.unattended.saved_last.iter().filter(|_| outcome.is_ok()).cloned();
        self.commit(late.chain(answers).collect()).await.and(outcome)
    }

    /// The data sources that configure providers go last, so that a retry finds them.
    async fn destroy(&self, order: &Order<'a>) -> Done {
        let objects = self.plan.changes.iter().map(|change| &change.object);
        let data = evaluate_from_state(&self.run, &self.prior, objects).await?;
        walk(order, |index| self.step(&order[index])).await?;
        let doomed = self.plan.options.selection.doomed(&self.prior).into_iter();
        let spent = doomed.filter(|addr| data.contains_key(addr));
        self.commit(spent.cloned().map(Edit::Remove).collect()).await
    }

    pub async fn commit(&self, edits: Vec<Edit>) -> Done {
        if edits.is_empty() {
            return Ok(());
        }
        self.journal.commit(edits).await.map_err(|error| self.broken(error))
    }

    /// Fails if the state is out of reach, or no longer this run's to write.
    pub async fn serial(&self) -> Done<u64> {
        self.journal.serial().await.map_err(|error| self.broken(error))
    }

    fn broken(&self, error: JournalError) -> Failed {
        self.journal_broken.store(true, Ordering::Relaxed);
        self.run.fail(Diagnostic::error(error))
    }

    async fn step(&self, step: &Step<'a>) -> Done {
        let graph = &self.run.program.graph;
        match *step {
            Step::Junction => Ok(()),
            Step::Evaluate(index) | Step::Assemble(index) if !self.selected.contains(&index) => {
                Ok(())
            }
            Step::Evaluate(index) => match graph[index].as_resource() {
                Some(resource) if resource.kind.mode == Mode::Ephemeral => {
                    Box::pin(self.run.open_all(resource)).await
                }
                Some(resource) => self.expand(resource),
                None => self.run.evaluate_node(&graph[index]),
            },
            Step::Assemble(index) => {
                graph[index].as_resource().map_or(Ok(()), |resource| self.assemble(resource))
            }
            Step::Operate(change, operation) => {
                self.run.in_turn(|| self.operate(change, operation)).await
            }
        }
    }

    async fn operate(&self, change: &'a Change, operation: Operation) -> Done {
        if self.journal_broken.load(Ordering::Relaxed) {
            return Err(Failed);
        }
        let instance = &change.object.instance;
        let object = match (operation, change.action) {
            (Operation::Delete, Action::CreateThenDelete) => {
                self.deposed.lock().remove(instance).ok_or(Failed)?
            }
            _ => change.object.clone(),
        };
        (self.observer)(Event::Started { object: &object, operation });
        let started = Instant::now();
        let result = match operation {
            Operation::Delete => self.delete(change, &object).await,
            _ => {
                let place = self.places.lock().get(instance).cloned();
                match place.zip(self.run.program.resource(&instance.block())) {
                    Some(((frame, each), node)) => {
                        self.write(change, node, EvalScope::new(&self.run, &frame).with_each(&each))
                            .await
                    }
                    None => Err(self.reshaped(instance)),
                }
            }
        };
        let status = if result.is_ok() { Status::Done } else { Status::Failed };
        let outcome = OperationResult { object, operation, status, elapsed: started.elapsed() };
        (self.observer)(Event::Finished(&outcome));
        self.outcomes.lock().insert((&change.object, operation), outcome);
        result
    }

    fn expand(&self, node: &ResourceNode) -> Done {
        let frames = self.run.frames(&node.addr.module);
        let expanded = all(frames.iter().map(|frame| {
            Ok((frame.clone(), EvalScope::new(&self.run, frame).expand(&node.block.repetition)?))
        }))?;
        let mut places = self.places.lock();
        for (frame, instances) in &expanded {
            places.extend(instances.iter().map(|each| {
                (frame.instance(&node.block.addr, each), (frame.clone(), each.clone()))
            }));
        }
        self.expanded.lock().insert(node.addr.clone(), expanded);
        Ok(())
    }

    fn assemble(&self, node: &ResourceNode) -> Done {
        let block = &node.block;
        let expanded = self.expanded.lock().remove(&node.addr).unwrap_or_default();
        for (frame, instances) in expanded {
            let values = all(instances.iter().map(|each| {
                let addr = frame.instance(&block.addr, each);
                if !self.plan.options.selection.admits(&addr) || self.unapplied.contains(&addr) {
                    let stored = self.prior.objects.get(&addr.current());
                    return Ok(
                        stored.and_then(|stored| Some((addr.key, stored.decode(&node.kind)?)))
                    );
                }
                let value = self.values.lock().remove(&addr).ok_or_else(|| self.reshaped(&addr))?;
                // An unchanged object's conditions may have been unknown at plan.
                let scope = EvalScope::new(&self.run, &frame).with_each(each);
                if self
                    .plan
                    .change(&addr.current())
                    .is_none_or(|change| change.action == Action::NoOp)
                    && !self.plan.unattended.omitted.contains_key(&addr)
                {
                    scope.require(&block.lifecycle.preconditions, &addr)?;
                    scope
                        .with_self(&block.addr, &value)
                        .require(&block.lifecycle.postconditions, &addr)?;
                }
                Ok(Some((addr.key, value)))
            }))?;
            frame.set(
                Reference::Resource(block.addr.clone()),
                Each::assemble(
                    &block.repetition,
                    values.into_iter().flatten().collect(),
                    &node.kind.block.ty,
                ),
            );
        }
        Ok(())
    }

    fn reshaped(&self, instance: &InstanceAddr) -> Failed {
        self.run.fail(
            Diagnostic::error("the instances of this resource are not those that were planned")
                .about(instance)
                .detail("plan again"),
        )
    }
}
