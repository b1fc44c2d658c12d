//! Which of the differences that are no drift may go through `apply`, and which must wait.

use std::collections::BTreeSet;

use super::loops::Differences;
use super::{Applied, Context, PlanKind, Planned, applies};
use crate::engine::plan::Action;
use crate::module::addr::{InstanceAddr, ResourceAddr};
use crate::report::{Origin, OriginKind};
use crate::runner::PlanReport;
use crate::settings::ApplyMode;
use crate::store::{Cause, RunKind};

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    /// The settings count its changes as new input.
    Followed,
    /// It is new input, or what an apply has left to do.
    Input,
    /// Applying has not removed its difference.
    Stuck,
    Waits,
}

pub type Judged = Vec<(Origin, Standing)>;

/// For a plan of the baseline.
pub fn judge(cx: Context, planned: &Planned) -> Judged {
    let (policy, report) = (&cx.snapshot.policy, &planned.report);
    let (differences, stuck) = (Differences::of(report), cx.snapshot.stuck.of(&planned.target));
    let standing = |origin: &Origin| {
        let is_followed =
            |address: &InstanceAddr| policy.follow.iter().any(|it| it.matches(address));
        let objects = Vec::from_iter(origin.affected.iter().filter(|it| !is_output(it)));
        let is_followed = match &origin.source {
            Some(source) => is_followed(source),
            None => {
                !objects.is_empty()
                    && objects.iter().all(|it| it.parse().is_ok_and(|it| is_followed(&it)))
            }
        };
        let has_no_source = matches!(
            origin.kind,
            OriginKind::Provider | OriginKind::Inputs | OriginKind::Attribute
        );
        match origin.kind {
            OriginKind::RemoteState => Standing::Input,
            _ if has_no_source
                && differences.only(|it| origin.affected.contains(it)).is_within(stuck) =>
            {
                Standing::Stuck
            }
            _ if cx.reports.applies.iter().any(|it| follows_up(it, report, origin)) => {
                Standing::Input
            }
            OriginKind::Attribute if objects.is_empty() => Standing::Followed,
            _ if is_followed || policy.apply == ApplyMode::Auto => Standing::Followed,
            _ => Standing::Waits,
        }
    };
    let mut judged =
        Vec::from_iter(besides_open_drift(cx, report).into_iter().map(|it| (standing(&it), it)));
    // A run that failed halfway has left the dependents of what it did.
    let failed = cx.snapshot.open_runs(RunKind::Baseline).find(|run| run.failures > 0);
    if let Some(run) = failed.filter(|_| judged.iter().any(|(it, _)| *it != Standing::Waits)) {
        for (standing, origin) in judged.iter_mut().filter(|(_, it)| it.kind == OriginKind::Inputs)
        {
            if origin.affected.iter().all(|it| is_output(it) || run.left.contains(it)) {
                *standing = Standing::Input;
            }
        }
    }
    judged.into_iter().map(|(standing, origin)| (origin, standing)).collect()
}

/// The origins that a plan of `new` inputs takes along, and that wait. All else is the inputs' doing.
pub fn waiting_in_new_inputs(cx: Context, new: &Planned) -> Vec<Cause> {
    let own = all_of(cx, &new.report);
    let judged = match (&cx.snapshot.baseline, cx.reports.plan(PlanKind::Baseline)) {
        (Some(_), Some(Ok(baseline))) => judge(cx, baseline),
        _ if cx.snapshot.applied().is_none() => Vec::new(),
        // Without a plan to compare with, only an answer can be told from the inputs.
        _ => judge(cx, new).into_iter().filter(|(it, _)| it.kind == OriginKind::Answer).collect(),
    };
    let taken_along = judged.into_iter().filter_map(|(mut origin, standing)| {
        let is_shared = |address: &&String| {
            let moved = new.report.changes.iter().find(|it| it.object.to_string() == **address);
            let previous = moved.and_then(|it| it.previous.as_ref()).map(ToString::to_string);
            origin.affected.contains(*address)
                || previous.is_some_and(|it| origin.affected.contains(&it))
        };
        let taken = |same: &Origin| -> Vec<String> {
            let [ours, theirs] =
                [&origin.source, &same.source].map(|it| it.as_ref().map(|it| &it.resource));
            let all = same.affected.iter().filter(|_| same.kind == origin.kind && ours == theirs);
            // Whatever takes an answer that waits must wait too. The source may have moved with its module.
            let is_same_answer = origin.kind == OriginKind::Answer && same.source == origin.source;
            all.filter(|it| is_same_answer || is_shared(it)).cloned().collect()
        };
        origin.affected = own.iter().flat_map(taken).collect();
        (!origin.affected.is_empty()).then_some((origin, standing))
    });
    waits(&taken_along.collect())
}

/// One cause for each kind of origin that waits.
pub fn waits(judged: &Judged) -> Vec<Cause> {
    use OriginKind::{Answer, Attribute, Expiry, Inputs, Provider};
    let cause = |kind| {
        let all =
            judged.iter().filter(|(it, standing)| it.kind == kind && *standing == Standing::Waits);
        let sources =
            Vec::from_iter(all.clone().filter_map(|(it, _)| Some(it.source.as_ref()?.to_string())));
        let affected = BTreeSet::from_iter(all.flat_map(|(it, _)| it.affected.iter().cloned()));
        let affected = Some(Vec::from_iter(affected)).filter(|it| !it.is_empty())?;
        Some(match kind {
            Answer => Cause::NewAnswer { sources, affected },
            Attribute => Cause::AttributeMoved { sources, affected },
            Expiry => Cause::Expired(sources),
            Provider => Cause::ChangedByProvider(affected),
            _ => Cause::ConfigurationChanged(affected),
        })
    };
    [Answer, Expiry, Attribute, Inputs, Provider].into_iter().filter_map(cause).collect()
}

/// What the back-off of followed sources counts it under.
pub fn name(origin: &Origin) -> String {
    let source = origin.source.as_ref().map(ToString::to_string);
    source.or_else(|| origin.affected.first().cloned()).unwrap_or_default()
}

/// A failed correction, or a refresh that a person asked for, may have put drift into the state.
/// The plan then cannot tell where that difference came from, but its open record can.
fn besides_open_drift(cx: Context, report: &PlanReport) -> Vec<Origin> {
    let is_open = |address: &String| {
        cx.snapshot.stored.drift.contains_key(address)
            && report.drift.iter().all(|it| it.address.to_string() != *address)
    };
    let is_created = |address: &String| {
        report
            .changes
            .iter()
            .any(|it| it.action == Action::Create && it.object.to_string() == *address)
    };
    let without = |origin: &Origin| {
        let mut origin = origin.clone();
        match origin.kind {
            OriginKind::Provider => origin.affected.retain(|it| !is_open(it)),
            OriginKind::Inputs => origin.affected.retain(|it| !(is_open(it) && is_created(it))),
            _ => {}
        }
        (!origin.affected.is_empty()).then_some(origin)
    };
    all_of(cx, report).iter().filter_map(without).collect()
}

pub fn all_of(cx: Context, report: &PlanReport) -> Vec<Origin> {
    [report.origins.clone(), cx.snapshot.evidence.hidden_answers(report)].concat()
}

/// Whether the difference has come from `applied` itself. Some objects take a second apply.
fn follows_up(applied: &Applied, report: &PlanReport, origin: &Origin) -> bool {
    let written = BTreeSet::from_iter(applies::written(applied).map(|it| it.instance.block()));
    let reaches =
        |dependencies: &[ResourceAddr]| dependencies.iter().any(|it| written.contains(it));
    if applied.report.notes.reason.is_some()
        || written.is_empty()
        || origin.affected.iter().any(|it| applied.left_waiting.contains(it))
    {
        return false;
    }
    match (origin.kind, &origin.source) {
        (OriginKind::Expiry, _) => false,
        // It has only put back what gave the old answer.
        (OriginKind::Answer, _) if applied.kind.is_correction() => false,
        // A program that builds something answers otherwise once that is built.
        (OriginKind::Answer, Some(source)) => {
            let before = &applied.planned.report;
            (before.pinned.volatile.contains_key(source) && before.new_answers.contains_key(source))
                || report.new_answers.get(source).is_some_and(|it| reaches(it))
        }
        (OriginKind::Attribute, Some(source)) => written.contains(&source.block()),
        _ => {
            let mut changes =
                report.changes.iter().filter(|it| origin.affected.contains(&it.object.to_string()));
            changes.all(|it| {
                written.contains(&it.object.instance.block()) || reaches(&it.dependencies)
            })
        }
    }
}

fn is_output(address: &str) -> bool {
    address.starts_with("output.")
}
