//! Checking every block once, whatever the variables, the state and the number of instances.

use super::Context;
use super::program::{NodeKind, Program, ResourceNode};
use super::run::{Done, EvalScope, Frame, Phase, Run, all, walk};
use crate::lang::{Diagnostic, Diagnostics};
use crate::module::Reference;
use crate::module::addr::Mode;
use crate::value::{Marks, Value};

/// Includes what compiling found. A node that fails leaves an unknown, so the walk goes on.
pub async fn check(program: &Program, context: &Context<'_>) -> Diagnostics {
    let run = &Run::new(program, context, Phase::Validate, None);
    let outcome = run.drive(walk(&program.graph, |index| async move {
        let node = &program.graph[index];
        let _reported =
            match (run.evaluate_node(node), &node.kind, run.frames(&node.module.path).first()) {
                (Ok(()), NodeKind::Provider(provider), _) => run.validate_provider(provider).await,
                (_, NodeKind::Resource(resource), Some(frame)) => {
                    run.in_turn(|| check_resource(run, frame, resource)).await
                }
                (outcome, ..) => outcome,
            };
        Ok(())
    }));
    let known = &program.diagnostics;
    let is_new = |found: &Diagnostic| {
        !known.iter().any(|it| it.is_error() && it.span.is_some() && it.span == found.span)
    };
    run.finish(outcome.await).into_iter().filter(is_new).chain(known.clone()).collect()
}

async fn check_resource(run: &Run<'_>, frame: &Frame, resource: &ResourceNode) -> Done {
    let (block, kind) = (&resource.block, &resource.kind);
    let marks = if kind.mode == Mode::Ephemeral { Marks::EPHEMERAL } else { Marks::NONE };
    frame.set(Reference::Resource(block.addr.clone()), Value::DYNAMIC.with_marks(marks));
    let this = Value::unknown(kind.block.ty.clone());
    for each in EvalScope::new(run, frame).expand(&block.repetition)? {
        let scope = EvalScope::new(run, frame).with_each(&each);
        let after = scope.with_self(&block.addr, &this);
        let conditions = [
            scope.require(&block.lifecycle.preconditions, &resource.addr),
            after.require(&block.lifecycle.postconditions, &resource.addr),
            all(block.lifecycle.prevent_destroy.iter().map(|it| scope.prevent_destroy(it)))
                .map(drop),
        ];
        let rest = all(resource
            .provisioners
            .iter()
            .map(|it| {
                it.connection.iter().try_for_each(|it| after.fill(it).map(drop))?;
                run.check(it.check(&after.fill(&it.form)?))
            })
            .chain(conditions));
        let config = scope.configure(resource)?.unmarked_deep();
        // The provider would only repeat what is wrong with the body.
        if resource.well_formed {
            let provider = run.context.providers.unconfigured(&resource.provider.addr.source).await;
            let reply = provider.map_err(|error| run.fail(error))?.validate(kind, &config).await;
            run.answer(reply, Some(&resource.form), &resource.addr)?;
        }
        rest?;
    }
    Ok(())
}
