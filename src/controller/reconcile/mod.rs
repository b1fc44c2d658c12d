//! Carries out the commands of one reconciliation, under the stack's lease.

mod apply;
mod commands;
mod desired;
mod exhaustion;
mod files;
mod plans;
mod progress;
mod recover;
mod unplanned;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinError;
use tracing::Span;

use self::exhaustion::Attempt;
use self::plans::Plans;
use super::backend::BackendSync;
use super::decide::PlanKind;
use super::decide::{
    self, Adopted, BackendStatus, CORRECTION_MEMORY, Command, Ending, PendingHook, Policy,
    PolicyCommandResult, ReconcileResult, Report, Reports, Snapshot, Target, Unfinished, Wakeup,
};
use super::driver::{Abort, Executor, drive};
use super::planner::{Planner, Session};
use super::quick::{CachedInputs, PlanCache};
use super::repository::Tip;
use super::secrets::secrets_of_stack;
use super::timing::MAX_RETRY_DELAY;
use crate::lang::SecretSet;
use crate::runner::{Errors, Inputs, ReadLimits, RunnerExit};
use crate::state::State;
use crate::store::{
    self, BackendMode, Cause, Claim, Conclusion, ConditionType, Lease, Memos, RunChange, RunId,
    RunPhase, RunTarget, RunWrite, StackStatus, StoreError,
};

const CANCEL_POLL: Duration = Duration::from_millis(500);

/// What stays the same throughout a reconciliation.
pub struct Job {
    pub planner: Planner,
    pub lease: Lease,
    pub claim: Claim,
    pub tip: Tip,
    pub wakeup: Wakeup,
    /// Inputs that wait and have given a plan, so that a routine check needs no process for them.
    pub planned_before: Option<Target>,
    /// It outlasts a commit that is only recorded. A load drops it, so that a large stack's state
    /// is not in memory twice.
    pub old_cache: Arc<Mutex<Option<Box<PlanCache>>>>,
}

pub struct Reconciled {
    pub ending: Ending,
    /// Set if quick checks can take over from here.
    pub plan_cache: Option<Box<PlanCache>>,
    /// Those of the last plan, even if it failed.
    pub read_limits: ReadLimits,
    /// See [`Job::planned_before`].
    pub planned: Option<Target>,
}

struct StackExecutor<'a> {
    job: &'a Job,
    policy: Arc<Policy>,
    /// What the last snapshot was made from.
    last: Option<(Snapshot, Memos)>,
    /// The desired inputs as they were read, before they were dated from an earlier commit.
    read: Option<Inputs>,
    plans: Plans<'a>,
    /// Set once the backend has been looked at.
    backend: Option<BackendSync<'a>>,
}

impl Job {
    /// Blocks at times, so it needs a thread of its own.
    pub async fn run(&self) -> Result<Reconciled, Abort> {
        let Planner { controller, setup, stack, .. } = &self.planner;
        let _token = super::identity::keep_fresh(&controller.store, &setup.settings, stack).await;
        let mut policy = Policy::of(&setup.settings, stack);
        policy.consumers.extend(store::backends::readers(&self.lease).await?);
        let policy = Arc::new(policy);
        let mut executor = StackExecutor {
            job: self,
            policy,
            last: None,
            read: None,
            plans: Plans::new(self),
            backend: None,
        };
        let (mut ending, reports) = match drive(&mut executor).await {
            Err(Abort::Runner(exit)) => return self.after_exit(exit, &executor.plans).await,
            driven => driven?,
        };
        let StackExecutor { read, mut plans, backend, last, .. } = executor;
        let (read_limits, mut plan_cache) = (std::mem::take(&mut plans.read_limits), None);
        let planned = plans.planned.take();
        if let Ending::Checked(result) = &mut ending {
            result.is_movable &= result.status() == StackStatus::InSync
                && controller.leases.has_surplus()
                && !plans.files.are_only_here()
                // It may have written anywhere on this machine.
                && plans.session().is_some_and(|it| !it.report.providers.keys().any(|it| it.ends_with("/local")));
            // What has failed may work the next time, and `policy_command` may change its mind.
            let denies = |it: &PolicyCommandResult| matches!(it, PolicyCommandResult::Deny(_));
            let is_halted =
                matches!(reports.backend, Some(BackendStatus::Busy(_) | BackendStatus::Blocked(_)));
            let is_transient =
                is_halted || result.needs_backoff() || reports.policy_commands.values().any(denies);
            if let Some(read) = read.filter(|_| !is_transient)
                && let Some((plan, planned, versions)) = plans.into_cache(&reports)
            {
                let baseline = last.and_then(|(snapshot, _)| snapshot.baseline);
                let inputs = CachedInputs {
                    is_baseline: baseline.is_some_and(|it| it.pinned.inputs.is_like(&planned)),
                    read,
                    planned,
                    versions,
                    backend: backend.and_then(|it| it.probe()),
                };
                plan_cache =
                    PlanCache::new(&self.planner, &self.lease, plan, inputs, result).await?;
            }
        }
        Ok(Reconciled { ending, plan_cache, read_limits, planned })
    }

    /// For a runner process that has ended after its plan. A kill is a crash like any other.
    async fn after_exit(&self, exit: RunnerExit, plans: &Plans<'_>) -> Result<Reconciled, Abort> {
        tracing::warn!("{exit}");
        if matches!(exit, RunnerExit::Stopped | RunnerExit::Killed) {
            return Err(Abort::Stopped);
        }
        let mut errors = Errors::from(exit);
        if let Some(Session { target, .. }) = plans.newest_session() {
            let attempt = Attempt::new(self, &target.inputs_digest, Some(&target.pinned.modules));
            attempt.note_failure(self, &mut errors).await?;
        }
        let result = ReconcileResult::failed_plan(errors.reason());
        Ok(fail_runs(&self.lease, errors.reason(), result).await?)
    }

    async fn secrets_of(&self, state: &State) -> Result<SecretSet, StoreError> {
        let Planner { controller, setup, stack, .. } = &self.planner;
        secrets_of_stack(&controller.store, &setup.settings, Some(stack), state).await
    }

    /// Returns once someone has cancelled the run, through whichever replica.
    async fn cancellation(&self, run: Option<RunId>) {
        let Some(run) = run else { return std::future::pending().await };
        loop {
            tokio::time::sleep(CANCEL_POLL).await;
            if let Ok(Some(_)) = store::answers::cancelled_by(&self.lease, run).await {
                return;
            }
        }
    }

    /// Has the stacks that depend on this one planned.
    async fn wake_consumers(&self) -> Result<(), StoreError> {
        let Planner { controller, setup, stack, .. } = &self.planner;
        let (mut tables, readers) =
            (setup.settings.consumers(stack), store::backends::readers(&self.lease).await?);
        tables.extend(readers.iter().map(String::as_str));
        if !tables.is_empty() {
            let names = store::producers::request_checks(&controller.store, &tables).await?;
            names.iter().for_each(|name| controller.wake(name));
        }
        Ok(())
    }

    /// Puts the stack and the run side by side on each line of the log.
    fn span(&self, run: Option<RunId>) -> Span {
        let (stack, run) = (&self.planner.stack.name, run.map(|run| run.0));
        tracing::error_span!(parent: None, "reconcile", stack, run)
    }
}

impl Executor for StackExecutor<'_> {
    async fn snapshot(&mut self) -> Result<Snapshot, Abort> {
        let Job { planner, lease, claim, wakeup, .. } = self.job;
        let (stored, baseline, memos) =
            store::snapshot::read(lease, claim.requested, CORRECTION_MEMORY).await?;
        let mut snapshot = Snapshot {
            policy: match stored.backend_mode {
                BackendMode::Watched => self.policy.watching().into(),
                BackendMode::WrittenBack if super::backend::lacks_lock(&memos)? => {
                    Policy { backend_lacks_lock: true, ..Policy::clone(&self.policy) }.into()
                }
                _ => Arc::clone(&self.policy),
            },
            wakeup: wakeup.clone(),
            stored,
            baseline: baseline.map(|pinned| planner.target(pinned)),
            unfinished: memos.get()?.map(|Unfinished(pinned)| planner.target(pinned)),
            stuck: memos.get()?.unwrap_or_default(),
            evidence: memos.get()?.unwrap_or_default(),
            offers: memos.get()?.unwrap_or_default(),
            followed: memos.get()?.unwrap_or_default(),
            adopted: memos.get()?.unwrap_or_default(),
            has_lost_files: self.plans.files.is_lost,
            ..Snapshot::default()
        };
        if let Some(pending) = memos.get::<PendingHook>()? {
            let has_converged = store::runs::has_converged(lease, pending.run).await?;
            snapshot.hook = Some((pending, has_converged));
        }
        if let Some(run) = snapshot.request_run() {
            snapshot.created_since_request =
                store::requests::created_since_request(lease, run.id).await?;
        }
        self.plans.files.update(&memos)?;
        self.plans.known =
            snapshot.baseline.iter().chain(&self.job.planned_before).cloned().collect();
        self.last = Some((snapshot.clone(), memos));
        Ok(snapshot)
    }

    async fn execute(&mut self, command: Command, reports: &Reports) -> Result<Report, Abort> {
        let (job, plans) = (self.job, &mut self.plans);
        let (Job { lease, planner, .. }, (snapshot, memos)) =
            (job, self.last.as_ref().expect("a snapshot comes before each command"));
        match command {
            Command::Fetch => return Err(Abort::NeedsFetch),
            Command::TakeLateResults => {
                let running =
                    store::late::take_results(lease, planner.stack.operation_timeout.of_command())
                        .await?;
                return Ok(Report::RunningCalls(running));
            }
            Command::ReadInputs => {
                planner.controller.apply_counter.check(&planner.controller.store).await?;
                let desired;
                (desired, self.read) = desired::read(job, snapshot, memos.get()?).await?;
                return Ok(Report::Desired(Box::new(desired)));
            }
            Command::Load => {
                *job.old_cache.lock() = None;
                return plans.load_desired(snapshot, memos, reports).await;
            }
            Command::SyncBackend => {
                let backend = match &mut self.backend {
                    Some(backend) => backend,
                    none => none.insert(BackendSync::new(planner, lease, &snapshot.stored, memos)?),
                };
                let status = backend.sync(&snapshot.stored, plans.desired_report()).await?;
                if backend.has_copied {
                    plans.forget_state();
                    job.wake_consumers().await?;
                }
                return Ok(Report::Backend(status));
            }
            Command::Plan(order) => {
                let report = plans.plan(&order, memos, reports).await?;
                plans.save_reads(order.kind, &snapshot.stored).await?;
                // Another program's apply, which has begun since, would pass for drift.
                let is_quiet = matches!(&report, Report::Planned(_, it) if it.as_ref().as_ref().is_ok_and(|it| it.report.is_empty));
                return match self.backend.as_ref().and_then(BackendSync::probe) {
                    Some(probe) if !is_quiet && !probe.is_unchanged().await => Err(Abort::Stopped),
                    _ => {
                        if let Report::Planned(kind, planned) = &report
                            && let Ok(planned) = &**planned
                            && planned.report.coverage.is_whole()
                            && (*kind == PlanKind::Baseline
                                || (*kind == PlanKind::NewInputs
                                    && (is_quiet || snapshot.baseline.is_none())))
                        {
                            unplanned::record(
                                lease,
                                memos,
                                &planned.report,
                                plans.handle(*kind).serial,
                            )
                            .await?;
                        }
                        Ok(report)
                    }
                };
            }
            Command::RunPolicyCheck(kind) => {
                return commands::policy_command(job, reports.planned(kind), plans.handle(kind))
                    .await;
            }
            Command::Retire(runs) => store::runs::retire(lease, &runs).await?,
            Command::RecordDrift { kind, gone } => {
                let found = Vec::from_iter(reports.planned(kind).report.found_drift().cloned());
                store::drift::record(lease, &found, &gone).await?;
                for (address, kind) in
                    found.iter().map(|it| (it.address.to_string(), it.kind.as_str()))
                {
                    if !snapshot.stored.drift.contains_key(&address) {
                        tracing::warn!(address, kind, "found drift");
                    }
                }
                return Ok(Report::DriftRecorded(kind));
            }
            Command::Remember(memory) => apply::remember(lease, &memory).await?,
            Command::Record(record) => drop(apply::record(job, plans, snapshot, &record).await?),
            Command::SaveCheck { kind, written } => {
                let report = apply::save_check(job, kind, plans.handle(kind), &written).await?;
                unplanned::note_saved_check(lease, memos, plans.handle(kind).serial).await?;
                return Ok(report);
            }
            Command::Apply(order) => {
                return apply::apply(
                    job,
                    (plans, self.backend.as_mut()),
                    snapshot,
                    memos,
                    *order,
                    reports,
                )
                .await;
            }
            Command::ListInterruptedCreates => {
                return Ok(Report::Advice(
                    recover::advice(job, plans.newest_session(), memos).await?,
                ));
            }
            Command::EndHolds => {
                store::memos::forget::<Adopted>(lease).await?;
                store::memos::forget::<Unfinished>(lease).await?;
                if snapshot.stored.restored_at.is_some() {
                    store::restore::verify(lease).await?;
                }
                store::stacks::accept_inherited(lease, planner.stack.inherits.as_deref()).await?;
            }
            Command::RunHook => return commands::after_apply(job, memos.get()?).await,
            Command::ForgetHook => store::memos::forget::<PendingHook>(lease).await?,
            Command::Finish(_) => {}
        }
        Ok(Report::Done)
    }
}

/// Fails whatever was running when a reconciliation panicked.
pub async fn after_panic(lease: &Lease, panic: &JoinError) -> Result<Reconciled, StoreError> {
    tracing::error!("{panic}");
    let result = ReconcileResult::unplanned(ConditionType::Failed, Cause::InternalError);
    fail_runs(lease, Cause::InternalError.to_string(), result).await
}

async fn fail_runs(
    lease: &Lease,
    reason: String,
    result: ReconcileResult,
) -> Result<Reconciled, StoreError> {
    for run in store::snapshot::read(lease, i64::MAX, Duration::ZERO).await?.0.runs {
        // A run that has ended or waits takes no conclusion.
        let failed = decide::conclusion(RunPhase::Failed, reason.clone());
        let failed = Conclusion { retry: Some((1, MAX_RETRY_DELAY)), ..failed };
        let write = RunWrite::new(
            run.kind,
            RunTarget::Existing(run.id),
            RunChange::Conclude(failed.into()),
        );
        store::runs::write(lease, &write, None).await?;
    }
    Ok(Reconciled {
        ending: Ending::Checked(result),
        plan_cache: None,
        read_limits: ReadLimits::new(),
        planned: None,
    })
}
