//! Planning: configuration, state and providers in, a [`Plan`] out. Nothing is changed or stored.

mod answers;
mod correction;
mod data_source;
mod destroy;
mod imports;
mod influence;
mod instance;
mod leftovers;
mod model;
mod omissions;
mod outputs;
mod planner;
mod refresh;
mod saving;
mod selection;
mod shadow_eval;
mod summary;
mod triggers;
mod unattended;

use std::sync::Arc;

pub use correction::Correction;
pub use influence::Influences;
pub use model::{
    Action, Change, CheckResult, CheckStatus, Config, DataRead, Drift, Goal, OutputChange, Plan,
    PlanOptions, Reason, Volatile,
};
pub use selection::Selection;
pub use summary::Summary;
pub use unattended::{Omitted, OmittedBecause, Pinned, Subject, Unattended, UnattendedFindings};

use super::program::Program;
use super::run::Phase;
use super::{Context, ignored_drift, order, recovery, validate};
use crate::lang::{Diagnostic, Diagnostics};
use crate::module::Configuration;
use crate::module::addr::InstanceAddr;
use crate::state::State;
use crate::value::{Fields, Value};
use planner::{Findings, Planner};

/// Releases the providers before it returns.
pub async fn plan(
    configuration: &Configuration,
    state: &State,
    options: PlanOptions,
    context: &Context<'_>,
) -> Result<Plan, Diagnostics> {
    state.add_secrets_to(context.secrets);
    let plan = Box::pin(make(configuration, state, options, context)).await;
    context.providers.release().await;
    let plan = plan.map_err(|errors| context.secrets.hide_in(errors.tidied()))?;
    Ok(Plan { warnings: context.secrets.hide_in(plan.warnings), ..plan })
}

async fn make(
    configuration: &Configuration,
    state: &State,
    mut options: PlanOptions,
    context: &Context<'_>,
) -> Result<Plan, Diagnostics> {
    if !configuration.root.declared.has_files && options.goal != Goal::Destroy {
        return Err(Diagnostic::error("the root module's folder has no .tf files").into());
    }
    let mut moved = state.clone();
    let program = context
        .stop
        .run_until_cancelled(Program::compile(configuration, &mut moved, context))
        .await;
    let program = Arc::new(program.ok_or_else(|| Diagnostic::error("the plan was stopped"))??);
    let mut warnings = moves_left_out(&program, &options.selection);
    let held = recovery::held(&configuration.root, state, options.retry_creates);
    options.selection = recovery::spare(&held, &options, &program, &moved);
    let mut go_on = |more: Diagnostics| {
        warnings.extend(more);
        if warnings.has_errors() { Err(warnings.clone()) } else { Ok(()) }
    };
    let variables = root_variables(&program);
    variables.iter().flatten().for_each(|(_, value)| context.secrets.add_marked(value));
    go_on(
        variables
            .clone()
            .err()
            .unwrap_or_default()
            .into_iter()
            .chain(validate::check(&program, context).await)
            .collect(),
    )?;

    let mut findings = Findings::new(&moved);
    let walks = options.goal != Goal::Destroy || (options.refresh && !state.objects.is_empty());
    if walks {
        let phase = if options.goal == Goal::Converge { Phase::Plan } else { Phase::Refresh };
        let (found, diagnostics) =
            Planner::new(&program, context, phase, &moved, &options).walk().await;
        go_on(diagnostics)?;
        findings = found;
    }
    if options.goal == Goal::Destroy {
        context.providers.release().await;
        if walks {
            outputs::changes(&program, &options.selection, &mut findings);
        }
        let unread = findings.discard_doubtful_reads(&program, &moved);
        let refreshed = findings.state.clone();
        let planner = Planner::new(&program, context, Phase::Plan, &refreshed, &options);
        let (mut found, diagnostics) = planner.destroy(walks, unread.clone()).await;
        go_on(diagnostics)?;
        found.drift.retain(|drift| unread.contains(&drift.instance.current()));
        found.drift.append(&mut findings.drift);
        findings = found;
    }
    omissions::hold_outputs(&program, &options.selection, &mut findings);
    let outputs = outputs::changes(&program, &options.selection, &mut findings);
    findings.drift.sort_by(|a, b| a.instance.cmp(&b.instance));
    findings.readings.sort_by(|a, b| a.instance.cmp(&b.instance));

    // Targets, which cannot be narrowed, may lead to one.
    let is_created = |it: &&recovery::HeldCreate| {
        findings.changes.get(&it.instance.current()).is_some_and(|change| change.action.creates())
    };
    let refuse = |it: &recovery::HeldCreate| {
        Diagnostic::error("its creation was interrupted, and must be resolved first")
            .about(&it.instance)
    };
    go_on(held.iter().filter(is_created).map(refuse).collect())?;

    let unwanted = recovery::retried(&configuration.root, state, &held);
    warnings.extend(unwanted.iter().filter(|it| !is_created(it)).map(|it| {
        Diagnostic::warning("its creation was interrupted, and this plan does not repeat it")
            .about(&it.instance)
            .detail("it may exist, so it stays uncertain until it is resolved")
    }));

    let changes: Vec<_> = findings.changes.into_values().collect();
    warnings.extend(ignored_drift::idle_patterns(&options.ignored, &changes));
    let mut plan = Plan {
        options,
        variables: variables
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.marks().is_ephemeral())
            .collect(),
        changes,
        drift: findings.drift,
        readings: findings.readings,
        outputs,
        checks: findings.checks,
        warnings: warnings.tidied(),
        base: state.clone(),
        held,
        refreshed: state.edits_to(&findings.state),
        kept: findings.kept,
        unattended: findings.unattended,
        program,
    };
    order::arrange(&plan, &findings.state)?;
    if plan.options.records_config() {
        saving::divide(&mut plan, &moved, &findings.state);
        let is_correction = matches!(plan.options.selection, Selection::Correction(_));
        if plan.options.goal == Goal::Converge
            && !is_correction
            && !plan.is_empty()
            && !state.is_empty()
        {
            let outputs = &findings.evaluated_outputs;
            let actual = influence::Actual { plan: &plan, state: &moved, outputs, context };
            plan.unattended.influences = influence::find(&actual).await;
        }
    }
    Ok(plan)
}

/// The state is rewritten as a whole, so a plan that leaves out one end of a move would hide it.
fn moves_left_out(program: &Program, selection: &Selection) -> Diagnostics {
    if matches!(selection, Selection::Everything | Selection::Correction(_)) {
        return Diagnostics::default();
    }
    let is_left_out = |addr| selection.names(addr) == matches!(selection, Selection::Except(_));
    let selected = selection.nodes(program);
    let is_skipped = |to: &InstanceAddr| {
        program.resources.get(&to.block()).is_some_and(|node| !selected.contains(node))
    };
    let moves = program
        .moves
        .previous
        .iter()
        .filter(|(to, from)| is_left_out(to) || is_left_out(from) || is_skipped(to));
    moves
        .map(|(to, from)| {
            Diagnostic::error(format!(
                "{from} moves to {to}, so the plan must include both addresses"
            ))
        })
        .collect()
}

fn root_variables(program: &Program) -> Result<Fields, Diagnostics> {
    let mut diagnostics = Diagnostics::default();
    let resolved = program.root.declared.variables.iter().map(|(name, variable)| {
        (
            name.clone(),
            diagnostics
                .keep(variable.resolve(program.variables.get(name)))
                .unwrap_or(Value::DYNAMIC),
        )
    });
    let resolved = resolved.collect();
    diagnostics.or(resolved)
}
