//! Sorts the drift in a plan of the baseline by what may be done about it now.

use std::collections::BTreeSet;
use std::time::Duration;

use super::PlanKind;
use super::evidence::{Doubt, names};
use super::loops::{self, Differences};
use super::origins::Judged;
use super::policy::{self, Deferral, Facts};
use super::{Context, Planned, attribution, verdict};
use crate::engine::plan::Action;
use crate::module::addr::InstanceAddr;
use crate::report::OriginKind;
use crate::runner::ObjectChange;
use crate::store::{Cause, LiveRun, RunKind, RunPhase};

type Objects = BTreeSet<InstanceAddr>;

#[derive(Default)]
pub struct Groups {
    /// Policy lets these be corrected unasked.
    pub free: Objects,
    /// These need approval, or are only shown.
    pub held: Objects,
    /// These are not even planned just now.
    pub deferred: Objects,
    pub deferrals: Vec<Deferral>,
    /// The errors of a correction that is not to be tried again yet, and the wait until then.
    pub failure: Option<(String, Duration)>,
    /// No correction may change these, since it would carry another cause along.
    pub entangled: Objects,
}

/// In the order in which they outweigh each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Free,
    Held,
    Deferred,
}

pub fn sort(cx: Context, planned: &Planned, judged: &Judged, doubts: &[Doubt]) -> Groups {
    let (report, mut groups) = (&planned.report, Groups::default());
    let own = judged
        .iter()
        .filter(|(it, _)| matches!(it.kind, OriginKind::Expiry | OriginKind::Provider));
    groups.entangled = own.filter_map(|(it, _)| it.source.clone()).collect();
    let drifted = attribution::drifted(cx, report, true);
    let candidates = Vec::from_iter(report.changes.iter().filter(|it| {
        // A deletion that waits leaves its object to be corrected.
        let has_own_drift =
            || report.drift.iter().any(|drift| drift.address.current() == it.object);
        (it.action == Action::Update || it.action.creates() || has_own_drift())
            && attribution::has_drifted(it, &drifted)
            && !groups.entangled.contains(&it.object.instance)
    }));
    let is_affected = |it: &ObjectChange| {
        judged.iter().any(|(origin, _)| origin.affected.contains(&it.object.to_string()))
    };
    let replaced = Vec::from_iter(report.changes.iter().filter(|it| {
        it.action.creates()
            && it.exists
            && (it.is_replaced_for_more || !attribution::has_drifted(it, &drifted))
            && !is_affected(it)
    }));
    let (unconfirmed, confirmation) = cx.snapshot.evidence.unconfirmed(planned).unzip();
    groups.deferrals.extend(confirmation);

    let (differences, mut contested) = (Differences::of(report), Vec::new());
    let mut sorted = Vec::new();
    for change in candidates {
        let (instance, address) = (&change.object.instance, change.object.to_string());
        let mut runs =
            cx.snapshot.open_runs(RunKind::Correction).filter(|run| run.left.contains(&address));
        let failed = runs.clone().find(|run| run.failures > 0);
        let has_just_failed =
            failed.is_some_and(|run| cx.reports.applies.iter().any(|it| it.run == run.id));
        let followers = replaced.iter().filter(|it| needs(it, instance));
        let alone = ObjectChange {
            action: if change.is_replaced_for_more || change.action == Action::Delete {
                Action::Update
            } else {
                change.action
            },
            ..change.clone()
        };
        let own = differences.only(|it| *it == address);
        let facts = Facts {
            stuck: own.names_if_within(cx.snapshot.stuck.of(&planned.target)),
            ..verdict::of_correction(
                cx,
                report,
                &Vec::from_iter([&alone].into_iter().chain(followers.copied())),
                doubts,
            )
        };
        let is_held = policy::holds_back(&facts, &cx.snapshot.policy)
            || runs.any(|run| is_for_people(cx, run));
        let backs_off = !is_held && !cx.snapshot.wakeup.skips_backoff;
        let proposal = cx.snapshot.stored.proposals.get(&address);
        let group = if let Some(kept) =
            proposal.filter(|it| !it.is_closed || may_await_merged_value(cx, instance))
        {
            let cause = Cause::BeingKept {
                address: address.clone(),
                place: kept.place.clone(),
                until: kept.until,
            };
            groups.deferrals.push(Deferral { cause, until: Some(kept.until) });
            Group::Deferred
        } else if unconfirmed.as_ref().is_some_and(|all| all.contains(instance)) {
            Group::Deferred
        } else if let Some(run) =
            failed.filter(|run| has_just_failed || (backs_off && run.retry_in_ms > 0))
        {
            let wait = Duration::from_millis(run.retry_in_ms.cast_unsigned());
            groups.failure = Some((run.reason.clone().unwrap_or_default(), wait));
            Group::Deferred
        } else if let Some(end) = contest(cx, &address).filter(|_| backs_off) {
            contested.push((end, instance.clone()));
            Group::Deferred
        } else if is_held {
            Group::Held
        } else {
            Group::Free
        };
        sorted.push((change, group));
    }
    if let Some(((until, count), _)) = contested.iter().min().cloned() {
        let addresses = names(&contested.into_iter().map(|(_, it)| it).collect());
        let cause =
            Cause::Contested { addresses, count, hours: loops::MEMORY.as_secs() / 3600, until };
        groups.deferrals.push(Deferral { cause, until: Some(until) });
    }

    // An object waits while one that it depends on is gone and waiting.
    let missing =
        Vec::from_iter(sorted.iter().filter(|(it, group)| !it.exists && *group != Group::Free));
    for (change, own) in &sorted {
        let awaited = missing.iter().filter(|(gone, _)| needs(change, &gone.object.instance));
        let objects = match awaited.map(|(_, group)| *group).fold(*own, Group::max) {
            Group::Free => &mut groups.free,
            Group::Held => &mut groups.held,
            Group::Deferred => &mut groups.deferred,
        };
        objects.insert(change.object.instance.clone());
    }
    groups
}

/// Whether what a person or `policy_command` has said of the run must not be passed by.
fn is_for_people(cx: Context, run: &LiveRun) -> bool {
    match run.phase {
        RunPhase::Approved | RunPhase::Rejected | RunPhase::Cancelled => true,
        RunPhase::AwaitingApproval => run.asks_again || cx.snapshot.policy.has_policy_command,
        RunPhase::Planned => cx.snapshot.policy.has_policy_command,
        _ => false,
    }
}

/// When the object's next correction is due, if that is later, and how many it has had.
fn contest(cx: Context, address: &str) -> Option<(jiff::Timestamp, i64)> {
    let corrections = cx.snapshot.stored.drift.get(address)?.as_ref()?;
    let until = corrections.last.checked_add(loops::backoff(corrections.count)).ok()?;
    (until > cx.now).then_some((until, corrections.count))
}

/// Dependencies are known by block. One instance of a block with keys is taken to need only those of
/// another that it takes a changed value of, or that have its own key.
fn needs(change: &ObjectChange, other: &InstanceAddr) -> bool {
    let own = &change.object.instance;
    let is_keyed = own.key.is_some() && other.key.is_some();
    change.dependencies.contains(&other.block())
        && own.module.is_compatible_with(&other.module)
        && (!is_keyed || own.key == other.key || change.follows_upstream)
}

/// A merge may wait with other changes. Unless the plan of the commit that waits would undo the
/// drift too, a correction would put back a value that Git no longer has.
fn may_await_merged_value(cx: Context, instance: &InstanceAddr) -> bool {
    let undoes = |it: &Planned| it.report.drift.iter().any(|drift| drift.address == *instance);
    cx.snapshot.stored.commit_id != cx.snapshot.stored.applied_commit
        && !matches!(cx.reports.plan(PlanKind::NewInputs), Some(Ok(planned)) if undoes(planned))
}
