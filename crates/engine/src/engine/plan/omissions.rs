//! The instances that a plan leaves as they are: those outside its selection or its correction, and
//! in an unattended plan those whose provider is not known yet.

use petgraph::Outgoing;

use super::correction::Part;
use super::planner::{Findings, Planner};
use super::{Goal, Omitted, OmittedBecause, Selection};
use crate::engine::program::{NodeKind, Program, ResourceNode};
use crate::engine::run::{Done, EvalScope};
use crate::engine::volatile::Kept;
use crate::module::addr::{InstanceAddr, Mode, ObjectAddr, ProviderInstance};
use crate::value::Value;

/// Gives the value that expressions see, if it has one.
pub async fn plan_unless_omitted(
    planner: &Planner<'_>,
    (node, scope): (&ResourceNode, EvalScope<'_>),
    addr: &InstanceAddr,
    shadow: Option<Value>,
) -> Done<Option<Value>> {
    let (options, object) = (planner.options, addr.current());
    let mut held = Kept::default();
    if !options.selection.admits(addr) {
        return Ok(planner.stored_value(node, addr));
    } else if options.unattended.is_none() || options.goal == Goal::Destroy {
        return planner.instance(node, scope, addr, shadow, held).await;
    } else if let Selection::Correction(correction) = &options.selection {
        match correction.part_of(planner, (node, scope), addr, shadow.as_ref()).await? {
            Part::None(value) => {
                return Ok(omit(planner, addr, OmittedBecause::NotCorrected, value));
            }
            Part::Planned(values) => held = values,
        }
    }
    let record = planner.state.objects.get(&object);
    let stored = || planner.stored_value(node, addr);
    let provider = scope.pick_provider(&node.provider)?;
    if record.is_some() && !planner.run.knows_instance(&provider) {
        // An import block that names it has nothing left to do.
        planner.imports.lock().remove(addr);
        let value = stored().unwrap_or_else(|| Value::unknown(node.kind.block.ty.clone()));
        return Ok(omit(planner, addr, OmittedBecause::ProviderUnknown(provider), value));
    }

    let value = planner.instance(node, scope, addr, shadow, held).await?;
    let mut findings = planner.findings.lock();
    if findings.incomplete.is_empty()
        || matches!(options.selection, Selection::Correction(_))
        || !node.dependencies.iter().any(|it| findings.incomplete.contains(it))
        || !findings.changes.get(&object).is_some_and(|it| it.has_effect())
    {
        return Ok(value);
    }
    // It may need what the omitted instance was to become.
    findings.changes.remove(&object);
    findings.drift.retain(|it| it.instance != *addr);
    findings.state.objects.remove(&object);
    findings.state.objects.extend(record.map(|it| (object, it.clone())));
    drop(findings);
    let value = stored().or(value);
    Ok(value.and_then(|value| omit(planner, addr, OmittedBecause::DependencyOmitted, value)))
}

/// For an object that is deposed or no longer declared.
pub fn omits_leftover(
    planner: &Planner<'_>,
    addr: &ObjectAddr,
    provider: &ProviderInstance,
) -> bool {
    let omits = planner.options.unattended.is_some()
        && planner.options.goal != Goal::Destroy
        && !planner.run.knows_instance(provider);
    if omits {
        let omitted = Omitted {
            reason: OmittedBecause::ProviderUnknown(provider.clone()),
            value: Value::DYNAMIC,
        };
        planner.findings.lock().unattended.omitted.entry(addr.instance.clone()).or_insert(omitted);
    }
    omits
}

fn omit(
    planner: &Planner<'_>,
    addr: &InstanceAddr,
    reason: OmittedBecause,
    value: Value,
) -> Option<Value> {
    let mut findings = planner.findings.lock();
    if reason != OmittedBecause::NotCorrected
        || !planner.state.objects.contains_key(&addr.current())
    {
        findings.incomplete.insert(addr.block());
    }
    if addr.resource.mode != Mode::Ephemeral {
        findings.unattended.omitted.insert(addr.clone(), Omitted { reason, value: value.clone() });
    }
    Some(value)
}

/// Gives its stored value to each output that lacks an instance. In a correction, an output moves
/// only with a value that the correction makes anew.
pub fn hold_outputs(program: &Program, selection: &Selection, findings: &mut Findings) {
    let incomplete = findings.incomplete.iter().filter_map(|it| program.resources.get(it).copied());
    let after = program.within(incomplete, Outgoing).into_iter().map(|it| &program.graph[it]);
    let mut held = Vec::from_iter(after.filter_map(|node| match &node.kind {
        NodeKind::Output(output) if node.module.path.is_root() => Some(output.name.clone()),
        _ => None,
    }));
    let is_correction = matches!(selection, Selection::Correction(_));
    let known =
        findings.outputs.iter().filter(|(_, value)| is_correction && value.is_wholly_known());
    held.extend(known.map(|(name, _)| name.clone()));
    for name in held {
        findings.outputs.remove(&name);
        let stored = findings.state.outputs.get(&name).filter(|_| selection.is_everything());
        findings.outputs.extend(stored.map(|it| (name, it.value.clone())));
    }
}
