//! Configuring providers from what exists, for a run that writes no resource: a destroy or an adoption.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use petgraph::Incoming;

use super::{Done, Each, EvalScope, Run, all, walk};
use crate::engine::instance_context::InstanceContext;
use crate::engine::program::ResourceNode;
use crate::engine::stored::StoredObject;
use crate::lang::Evaluator;
use crate::module::Reference;
use crate::module::addr::{Mode, ObjectAddr};
use crate::module::blocks::Repetition;
use crate::provider::Remote;
use crate::state::{Object, State};
use crate::value::{Marks, Type, Value};

type Objects = BTreeMap<ObjectAddr, Arc<Object>>;

/// Evaluates the provider configurations that the managed ones among `objects` need, and what
/// `prevent_destroy` refers to. Gives the data sources that went into them.
///
/// Resources and data sources have their values from `state`. A data source that it lacks is read.
/// Any other declared instance that it lacks is unknown, never absent, so that no `try` falls back.
pub async fn evaluate_from_state<'a>(
    run: &Run<'_>,
    state: &State,
    objects: impl IntoIterator<Item = &'a ObjectAddr>,
) -> Done<Objects> {
    let (program, graph) = (run.program, &run.program.graph);
    let managed = objects.into_iter().filter(|addr| addr.instance.resource.mode == Mode::Managed);
    let providers = managed.filter_map(|addr| {
        let provider = program.provider_of(&addr.instance, state.objects.get(addr)?);
        program.providers.get(&provider.block).copied()
    });
    let guards = program.prevent_destroy_sources.iter().copied();
    let needed = &program.within(providers.chain(guards), Incoming);
    let evaluation = &Evaluation { run, state, data: Mutex::default() };
    walk(graph, |index| async move {
        match graph[index].as_resource() {
            _ if !needed.contains(&index) => Ok(()),
            Some(node) if node.kind.mode == Mode::Ephemeral => evaluation.ephemeral(node).await,
            Some(node) => evaluation.resource(node).await,
            None => run.evaluate_node(&graph[index]),
        }
    })
    .await?;
    Ok(std::mem::take(&mut *evaluation.data.lock()))
}

struct Evaluation<'a> {
    run: &'a Run<'a>,
    state: &'a State,
    /// The data sources that have been used so far.
    data: Mutex<Objects>,
}

impl Evaluation<'_> {
    async fn ephemeral(&self, node: &ResourceNode) -> Done {
        if self.run.knows_provider(&node.provider.addr) {
            return self.run.open_all(node).await;
        }
        for frame in self.run.frames(&node.addr.module).iter() {
            let unknown = Value::DYNAMIC.with_marks(Marks::EPHEMERAL);
            frame.set(Reference::Resource(node.block.addr.clone()), unknown);
        }
        Ok(())
    }

    async fn resource(&self, node: &ResourceNode) -> Done {
        let block = &node.block;
        let mut by_module: HashMap<_, BTreeMap<_, _>> = HashMap::new();
        for (addr, object) in &self.state.objects {
            if addr.deposed.is_none()
                && addr.instance.resource == block.addr
                && addr.instance.block() == node.addr
                && let Some(value) = self.stored(node, addr, object)
            {
                let instances = by_module.entry(&addr.instance.module).or_default();
                instances.insert(addr.instance.key.clone(), value);
            }
        }
        for frame in self.run.frames(&node.addr.module).iter() {
            let mut instances = by_module.remove(&frame.addr).unwrap_or_default();
            let scope = EvalScope::new(self.run, frame);
            let declared = expand_if_known(scope, &block.repetition)?;
            let mut missing: Vec<_> = declared.iter().flatten().collect();
            missing.retain(|each| !instances.contains_key(&each.key()));
            let reading = missing
                .iter()
                .map(|each| self.run.in_turn(move || self.missing(node, scope.with_each(each))));
            let values = all(join_all(reading).await)?;
            instances.extend(missing.iter().map(|each| each.key()).zip(values));
            let value = if declared.is_none() && instances.is_empty() {
                Value::DYNAMIC
            } else {
                Each::assemble(&block.repetition, Vec::from_iter(instances), &node.kind.block.ty)
            };
            frame.set(Reference::Resource(block.addr.clone()), value);
        }
        Ok(())
    }

    /// A data source that was stored with another schema counts as missing.
    fn stored(
        &self,
        node: &ResourceNode,
        addr: &ObjectAddr,
        object: &Arc<Object>,
    ) -> Option<Value> {
        let value = object.decode(&node.kind);
        if node.kind.mode == Mode::Managed {
            return value.or_else(|| Some(Value::unknown(node.kind.block.ty.clone())));
        }
        value.inspect(|_| drop(self.data.lock().insert(addr.clone(), object.clone())))
    }

    /// The value of a declared instance that the state lacks.
    async fn missing(&self, node: &ResourceNode, scope: EvalScope<'_>) -> Done<Value> {
        let unknown = Value::unknown(node.kind.block.ty.clone());
        if node.kind.mode == Mode::Managed
            || node.block.check.is_some()
            || !self.run.knows_provider(&node.provider.addr)
        {
            return Ok(unknown);
        }
        let addr = scope.frame.instance(&node.block.addr, scope.each).current();
        let lifecycle = &node.block.lifecycle;
        scope.require(&lifecycle.preconditions, &addr)?;
        let config = scope.configure(node)?;
        if !config.is_wholly_known() {
            return Ok(unknown);
        }
        let provider = scope.pick_provider(&node.provider)?;
        let subject = InstanceContext::new(self.run, &addr, &node.kind, &provider).await?;
        let Some(value) = subject.read_data(&config).await? else { return Ok(unknown) };
        let read = Remote::new(value, Vec::new());
        let object = subject.store(&Object::blank(&provider), &read)?;
        let value = node.kind.block.mark_sensitive(&read.value);
        scope.with_self(&node.block.addr, &value).require(&lifecycle.postconditions, &addr)?;
        self.data.lock().insert(addr.clone(), Arc::new(object));
        Ok(value)
    }
}

/// `None` if what exists does not decide the instances. That is an error only once it reaches a
/// provider's configuration.
fn expand_if_known(scope: EvalScope<'_>, repetition: &Repetition) -> Done<Option<Vec<Each>>> {
    let decides = |value: Value| match value.ty() {
        Type::Set(_) => value.is_wholly_known(),
        _ => value.is_known(),
    };
    let is_known =
        repetition.expr().is_none_or(|expr| Evaluator::once(&scope, expr).is_ok_and(decides));
    is_known.then(|| scope.expand(repetition)).transpose()
}
