//! Checking every block once, whatever the variables, the state and the number of instances.

use super::Context;
use super::program::{NodeKind, Program, ResourceNode};
use super::run::{Done, Frame, Phase, Run, Site, walk};
use crate::lang::Diagnostics;
use crate::module::Reference;
use crate::value::Value;

pub async fn check(program: &Program, context: &Context<'_>) -> Diagnostics {
    let run = &Run::new(program, context, Phase::Validate);
    let outcome = walk(&program.graph, |index| async move {
        let node = &program.graph[index];
        run.evaluate_node(node)?;
        match (&node.kind, run.frames(&node.module.path).first()) {
            (NodeKind::Provider(provider), _) => run.validate_provider(provider).await,
            (NodeKind::Resource(resource), Some(frame)) => {
                run.in_turn(|| check_resource(run, frame, resource)).await
            }
            _ => Ok(()),
        }
    });
    run.finish(outcome.await)
}

async fn check_resource(run: &Run<'_>, frame: &Frame, resource: &ResourceNode) -> Done {
    let (block, kind) = (&resource.block, &resource.kind);
    frame.set(Reference::Resource(block.addr.clone()), Value::DYNAMIC);
    let this = Value::unknown(kind.block.ty.clone());
    for each in Site::new(run, frame).expand(&block.repetition)? {
        let site = Site::new(run, frame).with_each(&each);
        let config = site.fill(&resource.form)?.unmarked_deep();
        site.require(&block.lifecycle.preconditions, &resource.addr)?;
        let site = site.with_self(&block.addr, &this);
        site.require(&block.lifecycle.postconditions, &resource.addr)?;
        resource.provisioners.iter().try_for_each(|form| site.fill(form).map(drop))?;
        let provider = run.context.providers.unconfigured(&resource.provider.addr.source).await;
        let reply = provider.map_err(|error| run.fail(error))?.validate(kind, &config).await;
        run.answer(reply, Some(&resource.form), &resource.addr)?;
    }
    Ok(())
}
