//! Evaluates a configuration against the objects as a plan has read them. No provider is configured.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::engine::Context;
use crate::engine::plan::Plan;
use crate::engine::program::{Node, NodeKind, Program, ResourceNode};
use crate::engine::run::{Done, Each, EvalScope, Phase, Run, walk};
use crate::module::Reference;
use crate::module::addr::InstanceAddr;
use crate::value::Value;

/// The configuration of each instance and provider, by address. It lacks what cannot be evaluated.
pub type Configs = BTreeMap<String, Value>;

pub async fn evaluate<'a>(
    program: &'a Program,
    plan: &Plan,
    context: &'a Context<'a>,
) -> (Run<'a>, Configs) {
    let run = Run::new(program, context, Phase::Refresh, Some(plan.options.timestamp));
    let configs = Mutex::<Configs>::default();
    let visit = |index| {
        let node: &Node = &program.graph[index];
        std::future::ready(match &node.kind {
            NodeKind::Resource(resource) => instances(&run, resource, plan, &configs),
            NodeKind::Check(_) => Ok(()),
            NodeKind::Provider(provider) => run.evaluate_node(node).map(|()| {
                let own = run.provider_configs(&provider.addr).into_iter();
                configs.lock().extend(own.map(|(instance, config)| (instance.to_string(), config)));
            }),
            _ => run.evaluate_node(node),
        })
    };
    if run.find_functions().await.is_ok() {
        let _ = walk(&program.graph, visit).await;
    }
    let configs = std::mem::take(&mut *configs.lock());
    (run, configs)
}

/// The addresses that only one has, or whose configurations differ.
pub fn differing<'a>(old: &'a Configs, new: &'a Configs) -> Vec<&'a String> {
    let changed =
        old.iter().filter(|(address, config)| new.get(*address) != Some(config)).map(|(it, _)| it);
    changed.chain(new.keys().filter(|it| !old.contains_key(*it))).collect()
}

fn instances(run: &Run<'_>, node: &ResourceNode, plan: &Plan, configs: &Mutex<Configs>) -> Done {
    let (block, ty) = (&node.block, &node.kind.block.ty);
    for frame in run.frames(&node.addr.module).iter() {
        let (scope, mut values) = (EvalScope::new(run, frame), Vec::new());
        for each in scope.expand(&block.repetition)? {
            let addr = frame.instance(&block.addr, &each);
            let config = scope.with_each(&each).fill(&node.form)?;
            configs.lock().insert(addr.to_string(), config.unmarked_deep());
            values.push((
                each.key(),
                as_read(plan, &addr).unwrap_or_else(|| Value::unknown(ty.clone())),
            ));
        }
        frame.set(
            Reference::Resource(block.addr.clone()),
            Each::assemble(&block.repetition, values, ty),
        );
    }
    Ok(())
}

fn as_read(plan: &Plan, addr: &InstanceAddr) -> Option<Value> {
    if let Ok(at) = plan.readings.binary_search_by(|it| it.instance.cmp(addr)) {
        return Some(plan.readings[at].value.clone());
    }
    let change = plan.change(&addr.current())?;
    [&change.before, &change.after].into_iter().find(|it| !it.is_null()).cloned()
}
