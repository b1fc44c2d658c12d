//! Writes runs, and has the runner apply their plans.

use std::collections::BTreeSet;

use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::files::{FileKeepingJournal, Files, errors_of};
use super::plans::Plans;
use super::{Job, progress};
use crate::controller::backend::BackendSync;
use crate::controller::decide::{
    Applied, ApplyOrder, BackendStatus, HookChange, Memory, PendingHook, PlanKind, Record, Report,
    Reports, Snapshot,
};
use crate::controller::driver::Abort;
use crate::controller::planner::{Planner, document, widen_for};
use crate::controller::tasks::alongside;
use crate::controller::timing::backoff;
use crate::module::addr::ObjectAddr;
use crate::runner::{
    ApplyCallbacks, ApplyCredentials, ApplyReport, Errors, PlanHandle, RunnerExit,
};
use crate::state::{Edit, Journal};
use crate::store::{
    self, Conclusion, Lease, Memos, RunChange, RunId, RunKind, RunPhase, StoreError,
};

/// Stops the reconciliation if the store refuses.
pub async fn record(
    job: &Job,
    plans: &mut Plans<'_>,
    snapshot: &Snapshot,
    Record { write, saves_plan, memories, wakes_consumers }: &Record,
) -> Result<RunId, Abort> {
    let end = if let RunChange::Conclude(end) = &write.change { Some(end) } else { None };
    match end.map(|end| &end.baseline) {
        Some(Some(baseline)) if write.kind == RunKind::NewInputs => {
            plans.save_versions(baseline.versions()).await?;
        }
        // A run is being planned or applied, which is no routine.
        None => job.planner.signals.urgent.cancel(),
        Some(_) => {}
    }
    for memory in memories {
        remember(&job.lease, memory).await?;
    }
    let causes = write.causes.as_deref().unwrap_or_default();
    let plan = match saves_plan {
        Some(kind) => Some(document(plans.handle(*kind), causes, false).await?),
        None => None,
    };
    let run = store::runs::write(&job.lease, write, plan.as_ref()).await?.ok_or(Abort::Stopped)?;
    if let Some(end) = end {
        let had_begun =
            snapshot.stored.runs.iter().any(|it| (it.id, it.phase) == (run, RunPhase::Applying));
        job.span(Some(run)).in_scope(|| log(end, had_begun));
    }
    if *wakes_consumers {
        job.wake_consumers().await?;
    }
    Ok(run)
}

pub async fn remember(lease: &Lease, memory: &Memory) -> Result<(), StoreError> {
    match memory {
        Memory::Stuck(memo) => store::memos::save(lease, memo).await,
        Memory::Evidence(memo) => store::memos::save(lease, memo).await,
        Memory::Offers(memo) => store::memos::save(lease, memo).await,
        Memory::Followed(memo) => store::memos::save(lease, memo).await,
        Memory::Unfinished(memo) => store::memos::save(lease, memo).await,
    }
}

fn log(end: &Conclusion, had_begun: bool) {
    let (status, reason) = (end.phase.status(), &end.notes.reason);
    match (end.phase, &end.baseline) {
        (_, Some(it)) => tracing::info!(commit = it.inputs.commit.id, %status, "converged"),
        (RunPhase::Applied, _) => tracing::info!(reason, "applied"),
        (RunPhase::Failed, _) if had_begun => tracing::error!(reason, "the apply failed"),
        (RunPhase::Failed, _) => tracing::error!(reason, "cannot plan"),
        _ if had_begun => tracing::warn!(reason, "{status}; what was done is saved"),
        _ => tracing::info!(%status, reason, "not applying"),
    }
}

/// Under the backend's lock, if the state is written back.
pub async fn apply(
    job: &Job,
    (plans, backend): (&mut Plans<'_>, Option<&mut BackendSync<'_>>),
    snapshot: &Snapshot,
    memos: &Memos,
    order: ApplyOrder,
    reports: &Reports,
) -> Result<Report, Abort> {
    let changes = !matches!(order.begin.write.change, RunChange::None);
    let Some(backend) = backend.filter(|_| changes) else {
        return apply_now(job, (plans, None), snapshot, memos, order, reports).await;
    };
    match backend.before_apply().await? {
        BackendStatus::Ready(_) => {}
        halted => return Ok(Report::Backend(halted)),
    }
    let applied = apply_now(job, (plans, Some(backend)), snapshot, memos, order, reports).await;
    backend.after_apply().await?;
    applied
}

async fn apply_now(
    job: &Job,
    (plans, backend): (&mut Plans<'_>, Option<&mut BackendSync<'_>>),
    snapshot: &Snapshot,
    memos: &Memos,
    ApplyOrder { kind, begin, failures, hook, left_waiting }: ApplyOrder,
    reports: &Reports,
) -> Result<Report, Abort> {
    let Job { planner: Planner { controller, setup, stack, signals, .. }, lease, .. } = job;
    let changes = !matches!(begin.write.change, RunChange::None);
    let (planned, name, glob) = (reports.planned(kind).clone(), &stack.name, stack.glob.as_deref());
    // A reload may have changed the stack's guards.
    if changes
        && controller.setup().settings.table_of(name, glob) != setup.settings.table_of(name, glob)
    {
        return Err(Abort::Stopped);
    }
    // An apply evaluates what its plan did not know, so new inputs are planned again in a process.
    let (loaded, is_applied) =
        (plans.handle(kind).stack.clone(), snapshot.baseline.as_ref() == Some(&planned.target));
    if !planned.report.is_empty && !is_applied && !loaded.has_own_process() {
        return Err(Abort::Stopped);
    }
    let run = record(job, plans, snapshot, &begin).await?;
    if let Some(backend) = backend {
        backend.note_apply_began().await?;
    }
    let commit = planned.target.pinned.inputs.commit.id.clone();
    if changes {
        let count = planned.report.changes.len();
        job.span(Some(run)).in_scope(|| tracing::info!(commit, objects = count, "applying"));
    }
    match hook {
        HookChange::Keep => {}
        HookChange::Cancel => store::memos::forget::<PendingHook>(lease).await?,
        HookChange::Schedule(last_failure) => {
            store::memos::save(lease, &PendingHook { run, commit, last_failure }).await?
        }
    }

    let timer = changes.then(|| controller.metrics.apply_duration.start_timer());
    let count = async || match changes {
        true => controller.apply_counter.advance(&controller.store).await,
        false => Ok(()),
    };
    count().await?;
    let (handle, files) = plans.handle_and_files(kind);
    let credentials = match planned.report.is_empty {
        true => Ok((None, None)),
        false => job.planner.apply_credentials(&planned.target.pinned.inputs).await,
    };
    let failed = |Errors { notes, .. }| ApplyReport { notes, ..ApplyReport::default() };
    let report = match (files.before_apply(kind, &planned, &loaded.workspace).await, credentials) {
        (Ok(()), Ok((credentials, _token))) => {
            run_engine(job, (kind, run), handle, files, credentials)
                .instrument(job.span(Some(run)))
                .await?
        }
        (Err(error), _) => failed(errors_of(error)?),
        (_, Err(error)) => failed(Errors::saying(error)),
    };
    drop(timer);
    if let Err(error) = files.after_apply(kind, &planned, &report, &loaded.workspace).await {
        // The next load tries again.
        tracing::error!("{}", errors_of(error)?.reason());
    }
    widen_for(&report.notes, &loaded);
    count().await?;
    let mut cancelled_by = None;
    match report.notes.reason {
        Some(_) => cancelled_by = store::answers::cancelled_by(lease, run).await?,
        None if !matches!(kind, PlanKind::NewInputs | PlanKind::Baseline) => {}
        // An apply may read more files than its plan.
        None => plans.save_fingerprint(&planned.target, memos, reports).await?,
    }
    if changes {
        plans.forget_plans();
    }
    let (failures, was_stopped) = (failures.saturating_add(1), signals.stop.is_cancelled());
    let retry = (failures, backoff(failures));
    Ok(Report::Applied(Box::new(Applied {
        kind,
        run,
        planned,
        report,
        left_waiting,
        cancelled_by,
        was_stopped,
        retry,
    })))
}

pub async fn save_check(
    job: &Job,
    kind: PlanKind,
    handle: &PlanHandle,
    written: &BTreeSet<ObjectAddr>,
) -> Result<Report, Abort> {
    let (lease, (edits, observations)) = (&job.lease, handle.findings(written).await?);
    // A person's answer about an interrupted create may have been stored since the plan.
    if !edits.is_empty() && lease.serial().await? == handle.serial {
        // Only an output's hidden marks can have changed.
        let sets_outputs = edits.iter().any(|it| matches!(it, Edit::SetOutput(..)));
        if let Err(error) = lease.journal(None, false).commit(edits).await {
            tracing::warn!("the refresh was not saved: {error}");
            return Ok(Report::CheckSaved(kind, Some(error.to_string())));
        } else if sets_outputs {
            job.wake_consumers().await?;
        }
    }
    store::observations::replace(lease, &observations).await?;
    Ok(Report::CheckSaved(kind, None))
}

async fn run_engine(
    job: &Job,
    (kind, run): (PlanKind, RunId),
    handle: &PlanHandle,
    files: &mut Files<'_>,
    credentials: Option<ApplyCredentials>,
) -> Result<ApplyReport, RunnerExit> {
    let lease = &job.lease;
    let journal = lease.journal(Some(run), kind == PlanKind::NewInputs);
    let journal = &FileKeepingJournal::new(&journal, &handle.stack.workspace, files);
    let (stop, interrupt) = (job.planner.signals.stop.child_token(), CancellationToken::new());
    let cancelling = async {
        job.cancellation(Some(run)).await;
        stop.cancel();
        interrupt.cancel();
    };
    let applying = progress::recorded(lease, run, async |observer| {
        let observer = &|event| observer.observe(event);
        handle
            .apply(
                credentials,
                ApplyCallbacks { journal, observer, stop: &stop, interrupt: &interrupt },
            )
            .await
    });
    alongside(applying, cancelling).await
}
