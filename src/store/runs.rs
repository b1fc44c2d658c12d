//! A run, as the holder of its stack writes it.

use std::time::Duration;

use serde_json::json;
use sqlx::PgConnection;

use super::audit::{self, AuditEntry};
use super::plans::ChunkedPlan;
use super::run_state::RunEvent;
use super::sealing::Place;
use super::transitions::{RunSelection, advance};
use super::{
    Cause, Lease, Result, RunCause, RunId, RunKind, RunPhase, StackId, Trigger, drift, notices,
};
use crate::engine::apply::{OperationResult, Status};
use crate::runner::{Notes, PinnedInputs, PlanDocument};
use crate::source::git::Commit;

/// All of it is written, or none.
pub struct RunWrite {
    pub kind: RunKind,
    pub run: RunTarget,
    /// Open runs whose place it takes.
    pub retire: Vec<RunId>,
    /// With one, the run loses any earlier plan.
    pub origin: Option<RunOrigin>,
    /// What has caused it, besides its trigger.
    pub causes: Option<Vec<RunCause>>,
    pub change: RunChange,
}

#[derive(Clone, Copy)]
pub enum RunTarget {
    /// It starts as `planning`.
    New(Trigger),
    Existing(RunId),
    /// A new run for the request of this approved one, whose plan has changed.
    RenewalOf(RunId),
}

/// What a run plans, as far as that is known.
#[derive(Clone, Default)]
pub struct RunOrigin {
    pub commit: Option<Commit>,
    pub inputs_digest: Option<Vec<u8>>,
}

pub enum RunChange {
    None,
    BeginApply,
    /// Also pauses the stack and voids its baseline, so that not even a crash can have it built again.
    BeginDestroy,
    Conclude(Box<Conclusion>),
}

/// Where planning or applying has left a run.
pub struct Conclusion {
    pub phase: RunPhase,
    pub digest: Vec<u8>,
    pub notes: Notes,
    /// For a failed apply: how many have now failed in a row, and the wait before the next.
    pub retry: Option<(i32, Duration)>,
    /// The addresses that the run has put right.
    pub corrected: Vec<String>,
    /// See [`LiveRun::asks_again`](super::LiveRun::asks_again).
    pub asks_again: bool,
    /// Its plan left objects out.
    pub is_partial: bool,
    /// Set if it applied whole or planned empty. Then no drift is left either.
    pub baseline: Option<PinnedInputs>,
}

impl RunWrite {
    pub fn new(kind: RunKind, run: RunTarget, change: RunChange) -> Self {
        Self { kind, run, retire: Vec::new(), origin: None, causes: None, change }
    }
}

impl RunOrigin {
    pub fn of(commit: &Commit, inputs_digest: &[u8]) -> Self {
        Self { commit: Some(commit.clone()), inputs_digest: Some(inputs_digest.into()) }
    }
}

impl Conclusion {
    pub fn new(phase: RunPhase, digest: Vec<u8>, notes: Notes) -> Self {
        let (retry, corrected, asks_again, is_partial, baseline) = Default::default();
        Self { phase, digest, notes, retry, corrected, asks_again, is_partial, baseline }
    }
}

/// `None`, and nothing is written, if the run cannot begin to apply or be renewed: the stack has
/// been paused, or the run cancelled.
pub async fn write(
    lease: &Lease,
    write: &RunWrite,
    plan: Option<&PlanDocument>,
) -> Result<Option<RunId>> {
    let plan = plan.map(|plan| ChunkedPlan::new(&lease.store, plan));
    let mut transaction = lease.begin().await?;
    let connection = &mut *transaction;
    if !write.retire.is_empty() {
        retire_within(connection, lease.stack, Some(&write.retire)).await?;
    }
    let Some(run) = target(lease, connection, write).await? else { return Ok(None) };
    if let Some(plan) = plan {
        plan.write(&lease.store, connection, lease.stack, run).await?;
    }
    if let Some(causes) = write.causes.as_ref().filter(|it| !it.is_empty()) {
        let query = sqlx::query("UPDATE runs SET causes_key_id = $2, causes = $3 WHERE id = $1");
        let query = query.bind(run).bind(lease.store.cipher.key_id());
        query.bind(lease.store.seal(Place::Causes(run), causes)?).execute(&mut *connection).await?;
    }
    match &write.change {
        RunChange::None => {}
        RunChange::Conclude(end) => conclude(lease, connection, run, end).await?,
        _ if !begin_apply(lease, connection, run).await? => return Ok(None),
        RunChange::BeginApply => {}
        RunChange::BeginDestroy => begin_destroy(lease, connection, run).await?,
    }
    transaction.commit().await?;
    Ok(Some(run))
}

async fn target(
    lease: &Lease,
    connection: &mut PgConnection,
    RunWrite { kind, run, origin, .. }: &RunWrite,
) -> Result<Option<RunId>> {
    let query = match *run {
        RunTarget::Existing(run) if origin.is_none() => return Ok(Some(run)),
        RunTarget::Existing(run) => sqlx::query_scalar(
            "WITH old AS (DELETE FROM plans WHERE run_id = $1),
                 new AS (DELETE FROM plan_trees WHERE run_id = $1)
             UPDATE runs SET commit_id = $2, commit_author = $3, commit_subject = $4,
                 inputs_digest = $5, to_add = NULL, to_change = NULL, to_destroy = NULL
             WHERE id = $1 RETURNING id",
        )
        .bind(run),
        RunTarget::New(_) => sqlx::query_scalar(
            "INSERT INTO runs (stack_id, commit_id, commit_author, commit_subject, inputs_digest,
                 basis, trigger, status)
             VALUES ($1, $2, $3, $4, $5, $6, $7, 'planning') RETURNING id",
        )
        .bind(lease.stack),
        RunTarget::RenewalOf(old) => {
            if !advance(connection, RunSelection::One(old), RunEvent::Renew).await? {
                return Ok(None);
            }
            let reason = Some(Cause::PlanChanged(None).to_string());
            save_notes(lease, connection, old, &Notes { reason, diagnostics: Vec::new() }).await?;
            sqlx::query_scalar(
                "INSERT INTO runs (stack_id, commit_id, commit_author, commit_subject, inputs_digest,
                     basis, trigger, status, request_kind, request_replace, request_by, request_number,
                     request_person_id)
                 SELECT stack_id, $2, $3, $4, $5,
                     basis, trigger, 'planning', request_kind, request_replace, request_by, request_number,
                     request_person_id
                 FROM runs WHERE id = $1 RETURNING id",
            )
            .bind(old)
        }
    };
    let RunOrigin { commit, inputs_digest } = origin.clone().unwrap_or_default();
    let mut commit =
        commit.map_or([None, None, None], |it| [it.id, it.author, it.subject].map(Some));
    // The commit is only what the run plans, and its author has nothing to do with it.
    if matches!(kind, RunKind::Baseline | RunKind::Correction)
        || matches!(run, RunTarget::New(Trigger::Inputs))
    {
        commit[1..].fill(None);
    }
    let mut query = commit.into_iter().fold(query, |query, it| query.bind(it)).bind(inputs_digest);
    if let RunTarget::New(trigger) = run {
        query = query.bind(kind).bind(trigger);
    }
    Ok(Some(query.fetch_one(connection).await?))
}

async fn begin_apply(lease: &Lease, connection: &mut PgConnection, run: RunId) -> Result<bool> {
    let unless_paused = sqlx::query(
        "WITH begun AS (UPDATE runs SET apply_started_at = now() WHERE id = $2)
         UPDATE stacks SET status = 'applying', reason = NULL WHERE id = $1 AND NOT is_paused(stacks)",
    );
    Ok(unless_paused.bind(lease.stack).bind(run).execute(&mut *connection).await?.rows_affected()
        > 0
        && advance(connection, RunSelection::One(run), RunEvent::BeginApply).await?)
}

async fn begin_destroy(lease: &Lease, connection: &mut PgConnection, run: RunId) -> Result<()> {
    let reason = format!("run {run} was approved to destroy it");
    retire_within(connection, lease.stack, None).await?;
    // Without an approval this finds no row, and fails.
    let pause = sqlx::query_scalar(
        "WITH voided AS (DELETE FROM baselines WHERE stack_id = $1)
         UPDATE stacks SET destroyed_by = $2, applied_commit = NULL,
             paused_at = now(), paused_until = NULL, paused_by = approved_by, paused_reason = $3
         FROM runs WHERE stacks.id = $1 AND runs.id = $2 AND approved_by IS NOT NULL
         RETURNING paused_by",
    );
    let by: String =
        pause.bind(lease.stack).bind(run).bind(&reason).fetch_one(&mut *connection).await?;
    drift::resolve(connection, lease, run, &[], true).await?;
    let entry =
        AuditEntry { actor: &by, action: "stack.pause", detail: json!({ "reason": reason }) };
    audit::record(connection, Some(lease.stack), &entry).await
}

async fn conclude(
    lease: &Lease,
    connection: &mut PgConnection,
    run: RunId,
    end: &Conclusion,
) -> Result<()> {
    let Lease { store, stack, .. } = lease;
    if end.phase == RunPhase::AwaitingApproval {
        notices::tell_of_wait(lease, connection, run, end.notes.reason.as_deref()).await?;
    }
    if advance(connection, RunSelection::One(run), RunEvent::Conclude(end.phase)).await? {
        let (failures, wait) = end.retry.unzip();
        let query = sqlx::query(
            "UPDATE runs SET digest = $2, failures = coalesce($3, 0), retry_at = now() + $4,
                 asks_again = $5, partial = $6
             WHERE id = $1",
        );
        let query = query.bind(run).bind(&end.digest).bind(failures).bind(wait);
        query.bind(end.asks_again).bind(end.is_partial).execute(&mut *connection).await?;
        save_notes(lease, connection, run, &end.notes).await?;
    }
    drift::resolve(connection, lease, run, &end.corrected, end.baseline.is_some()).await?;
    let Some(baseline) = &end.baseline else { return Ok(()) };
    let query = sqlx::query(
        "WITH saved AS (
             INSERT INTO baselines VALUES ($1, $3, $4)
             ON CONFLICT (stack_id) DO UPDATE SET key_id = $3, sealed = $4)
         UPDATE stacks SET edited = false, moved_from = NULL, destroyed_by = NULL, applied_commit = $2,
             verified_at = now()
         WHERE id = $1",
    );
    let query = query.bind(stack).bind(&baseline.inputs.commit.id).bind(store.cipher.key_id());
    query.bind(store.seal(Place::Baseline(*stack), baseline)?).execute(connection).await?;
    Ok(())
}

async fn save_notes(
    Lease { store, .. }: &Lease,
    connection: &mut PgConnection,
    run: RunId,
    notes: &Notes,
) -> Result<()> {
    let query = sqlx::query("UPDATE runs SET notes_key_id = $2, notes = $3 WHERE id = $1");
    let query = query.bind(run).bind(store.cipher.key_id());
    query.bind(store.seal(Place::Notes(run), notes)?).execute(connection).await?;
    Ok(())
}

/// These runs are no longer open.
pub async fn retire(lease: &Lease, runs: &[RunId]) -> Result<()> {
    let mut transaction = lease.begin().await?;
    retire_within(&mut transaction, lease.stack, Some(runs)).await?;
    Ok(transaction.commit().await?)
}

/// Closes the stack's open runs, or `only` some. One that waits or is approved is superseded.
pub(super) async fn retire_within(
    connection: &mut PgConnection,
    stack: StackId,
    only: Option<&[RunId]>,
) -> Result<()> {
    advance(connection, RunSelection::Open(stack, only), RunEvent::Retire).await.map(drop)
}

/// Not fenced: what happened is worth keeping, whoever has the stack by now.
pub async fn record_operations(
    lease: &Lease,
    run: RunId,
    results: &[OperationResult],
) -> Result<()> {
    let columns = results.iter().map(|result| {
        let status = match result.status {
            Status::Done => "done",
            Status::Failed => "failed",
            Status::Skipped => "skipped",
        };
        let elapsed = i64::try_from(result.elapsed.as_millis()).unwrap_or(i64::MAX);
        (result.object.to_string(), result.operation.to_string(), status, elapsed)
    });
    let (addresses, operations, statuses, elapsed): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
        columns.collect();
    let query = sqlx::query(
        "INSERT INTO operations (run_id, address, operation, status, elapsed_ms)
         SELECT $1, * FROM unnest($2::text[], $3::text[], $4::text[], $5::bigint[])",
    );
    let query = query.bind(run).bind(addresses).bind(operations).bind(statuses).bind(elapsed);
    query.execute(&lease.store.pool).await?;
    Ok(())
}

/// Whether the run applied whole or planned empty.
pub async fn has_converged(lease: &Lease, run: RunId) -> Result<bool> {
    let query = sqlx::query_scalar(
        "SELECT EXISTS (SELECT FROM runs WHERE id = $1 AND NOT partial
             AND status IN ('applied', 'no_changes'))",
    );
    Ok(query.bind(run).fetch_one(&lease.store.pool).await?)
}
