//! The life of a run, as the holder of its stack writes it.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;

use super::run_state::RunEvent;
use super::sealing::Place;
use super::time::Time;
use super::transitions::{RunSelection, advance, phase_column};
use super::{
    Basis, Lease, PlanFormat, RunId, RunPhase, StackId, Store, StoreError, Trigger, drift,
};
use crate::engine::apply::{OperationResult, Status};
use crate::engine::plan::Summary;
use crate::source::git::Commit;

pub struct NewRun<'a> {
    pub basis: Basis,
    pub trigger: Trigger,
    pub commit: Option<&'a Commit>,
    pub inputs_digest: Option<&'a [u8]>,
}

/// A plan as it is shown, with secrets hidden.
pub struct PlanRecord {
    pub timestamp: Timestamp,
    pub summary: Summary,
    pub addresses: Vec<String>,
    pub json: String,
    pub text: String,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Notes {
    /// Why the run waits, failed or was not applied.
    pub reason: Option<String>,
    pub diagnostics: Vec<Note>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Diagnostic")]
pub struct Note {
    #[schemars(extend("enum" = ["error", "warning"]))]
    pub severity: String,
    pub summary: String,
    pub detail: Option<String>,
    pub address: Option<String>,
    pub file: Option<String>,
    pub line: Option<usize>,
    /// The whole message, with its source snippet.
    pub text: String,
}

/// Where planning or applying has left a run.
pub struct Conclusion<'a> {
    pub phase: RunPhase,
    pub digest: &'a [u8],
    pub notes: &'a Notes,
    /// For a failed apply: how many have now failed in a row, and the wait before the next.
    pub retry: Option<(i32, Duration)>,
    /// The addresses that the run has put right.
    pub corrected: &'a [String],
    /// See [`OpenRun::asks_again`].
    pub asks_again: bool,
}

/// A run that is still the last word on its stack: it waits, was rejected or shown, or failed.
#[derive(Clone, Debug, sqlx::FromRow)]
pub struct OpenRun {
    pub id: RunId,
    pub basis: Basis,
    pub phase: RunPhase,
    pub commit_id: Option<String>,
    pub inputs_digest: Option<Vec<u8>>,
    pub digest: Vec<u8>,
    pub plan_timestamp: Option<Time>,
    /// Zero unless its apply failed.
    pub failures: i32,
    /// Zero once the retry is due.
    pub retry_in_ms: i64,
    /// It takes the place of an approved plan that had changed, and so waits whatever policy says.
    pub asks_again: bool,
    #[sqlx(skip)]
    pub reason: Option<String>,
}

#[derive(sqlx::FromRow)]
struct OpenRunRow {
    #[sqlx(flatten)]
    run: OpenRun,
    notes_key_id: Option<String>,
    notes: Option<Vec<u8>>,
}

impl Lease {
    pub async fn open_runs(&self) -> Result<Vec<OpenRun>, StoreError> {
        let query = sqlx::query_as(concat!(
            "SELECT id, basis, commit_id, inputs_digest, digest, plan_timestamp, failures,
                 greatest(ceil(extract(epoch FROM retry_at - now()) * 1000), 0)::bigint AS retry_in_ms,
                 asks_again, notes_key_id, notes, ",
            phase_column!(),
            " FROM runs WHERE stack_id = $1 AND standing ORDER BY id DESC",
        ));
        let open_runs = |OpenRunRow { run, notes_key_id, notes }| {
            let notes = self.store.notes(run.id, notes_key_id, notes);
            Ok(OpenRun { reason: notes.reason, ..run })
        };
        query
            .bind(self.stack)
            .fetch_all(&self.store.pool)
            .await?
            .into_iter()
            .map(open_runs)
            .collect()
    }

    /// Whether a person has ever rejected a plan of these new inputs.
    pub async fn was_rejected(&self, inputs_digest: &[u8]) -> Result<bool, StoreError> {
        let query = sqlx::query_scalar(
            "SELECT EXISTS (SELECT FROM runs WHERE stack_id = $1 AND inputs_digest = $2
                 AND status = 'rejected' AND basis = 'new_inputs')",
        );
        Ok(query.bind(self.stack).bind(inputs_digest).fetch_one(&self.store.pool).await?)
    }

    /// These runs are no longer open.
    pub async fn retire(&self, runs: &[RunId]) -> Result<(), StoreError> {
        let mut transaction = self.begin().await?;
        retire(&mut transaction, self.stack, Some(runs)).await?;
        Ok(transaction.commit().await?)
    }

    /// The run starts as `planning`.
    pub async fn create_run(&self, run: &NewRun<'_>) -> Result<RunId, StoreError> {
        let mut transaction = self.begin().await?;
        let id = sqlx::query_scalar(
            "INSERT INTO runs (stack_id, basis, trigger, status, commit_id, commit_author,
                 commit_subject, inputs_digest)
             VALUES ($1, $2, $3, 'planning', $4, $5, $6, $7) RETURNING id",
        )
        .bind(self.stack)
        .bind(run.basis)
        .bind(run.trigger)
        .bind(run.commit.map(|commit| &commit.id))
        .bind(run.commit.map(|commit| &commit.author))
        .bind(run.commit.map(|commit| &commit.subject))
        .bind(run.inputs_digest)
        .fetch_one(&mut *transaction)
        .await?;
        transaction.commit().await?;
        Ok(id)
    }

    pub async fn save_plan(&self, run: RunId, plan: &PlanRecord) -> Result<(), StoreError> {
        let mut transaction = self.begin().await?;
        self.store.write_plan(&mut transaction, run, plan).await?;
        Ok(transaction.commit().await?)
    }

    /// False if the stack has been paused, or the run cancelled.
    pub async fn begin_apply(&self, run: RunId) -> Result<bool, StoreError> {
        let mut transaction = self.begin().await?;
        let has_begun = self.mark_applying(&mut transaction, run).await?;
        transaction.commit().await?;
        Ok(has_begun)
    }

    pub(super) async fn mark_applying(
        &self,
        connection: &mut PgConnection,
        run: RunId,
    ) -> Result<bool, StoreError> {
        let is_paused = sqlx::query_scalar("SELECT is_paused(stacks) FROM stacks WHERE id = $1");
        if is_paused.bind(self.stack).fetch_one(&mut *connection).await?
            || !advance(connection, RunSelection::One(run), RunEvent::BeginApply).await?
        {
            return Ok(false);
        }
        sqlx::query(
            "WITH busy AS (UPDATE stacks SET status = 'applying', reason = NULL WHERE id = $1)
             UPDATE runs SET apply_started_at = now() WHERE id = $2",
        )
        .bind(self.stack)
        .bind(run)
        .execute(connection)
        .await?;
        Ok(true)
    }

    /// Not fenced: what happened is worth keeping, whoever has the stack by now.
    pub async fn record_outcomes(
        &self,
        run: RunId,
        outcomes: &[OperationResult],
    ) -> Result<(), StoreError> {
        let columns = outcomes.iter().map(|outcome| {
            let status = match outcome.status {
                Status::Done => "done",
                Status::Failed => "failed",
                Status::Skipped => "skipped",
            };
            let elapsed = i64::try_from(outcome.elapsed.as_millis()).unwrap_or(i64::MAX);
            (outcome.object.to_string(), outcome.operation.to_string(), status, elapsed)
        });
        let (addresses, operations, statuses, elapsed): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            columns.collect();
        sqlx::query(
            "INSERT INTO operations (run_id, address, operation, status, elapsed_ms)
             SELECT $1, * FROM unnest($2::text[], $3::text[], $4::text[], $5::bigint[])",
        )
        .bind(run)
        .bind(addresses)
        .bind(operations)
        .bind(statuses)
        .bind(elapsed)
        .execute(&self.store.pool)
        .await?;
        Ok(())
    }

    /// Ends a run that did not converge, or leaves it waiting.
    pub async fn conclude(&self, run: RunId, end: &Conclusion<'_>) -> Result<(), StoreError> {
        let mut transaction = self.begin().await?;
        self.update_run(&mut transaction, run, end).await?;
        drift::resolve(&mut transaction, self, run, end.corrected, false).await?;
        Ok(transaction.commit().await?)
    }

    /// Ends a run that applied whole or planned empty. Its inputs become the baseline, and no drift
    /// from that is left.
    pub async fn converge(
        &self,
        run: RunId,
        end: &Conclusion<'_>,
        inputs: &impl Serialize,
        commit: &str,
    ) -> Result<(), StoreError> {
        let baseline = self.store.seal(Place::Baseline(self.stack), inputs)?;
        let mut transaction = self.begin().await?;
        self.update_run(&mut transaction, run, end).await?;
        drift::resolve(&mut transaction, self, run, end.corrected, true).await?;
        sqlx::query(
            "WITH saved AS (
                 INSERT INTO baselines VALUES ($1, $3, $4)
                 ON CONFLICT (stack_id) DO UPDATE SET key_id = $3, sealed = $4)
             UPDATE stacks SET edited = false, moved_from = NULL, destroyed_by = NULL,
                 applied_commit = $2
             WHERE id = $1",
        )
        .bind(self.stack)
        .bind(commit)
        .bind(self.store.cipher.key_id())
        .bind(baseline)
        .execute(&mut *transaction)
        .await?;
        Ok(transaction.commit().await?)
    }

    /// Whether the run applied whole or planned empty.
    pub async fn has_converged(&self, run: RunId) -> Result<bool, StoreError> {
        let query = sqlx::query_scalar(
            "SELECT EXISTS (SELECT FROM runs WHERE id = $1 AND NOT partial
                 AND status IN ('applied', 'no_changes'))",
        );
        Ok(query.bind(run).fetch_one(&self.store.pool).await?)
    }

    /// The runs that are being planned or applied.
    pub async fn active_runs(&self) -> Result<Vec<RunId>, StoreError> {
        let query = sqlx::query_scalar(
            "SELECT id FROM runs WHERE stack_id = $1 AND status IN ('planning', 'applying')",
        );
        Ok(query.bind(self.stack).fetch_all(&self.store.pool).await?)
    }

    async fn update_run(
        &self,
        connection: &mut PgConnection,
        run: RunId,
        end: &Conclusion<'_>,
    ) -> Result<(), StoreError> {
        if end.phase == RunPhase::AwaitingApproval {
            self.tell_of_wait(connection, run, end.notes.reason.as_deref()).await?;
        }
        if !advance(connection, RunSelection::One(run), RunEvent::Conclude(end.phase)).await? {
            return Ok(());
        }
        sqlx::query(
            "UPDATE runs SET digest = $2, notes_key_id = $3, notes = $4, failures = $5,
                 retry_at = now() + $6, asks_again = $7
             WHERE id = $1",
        )
        .bind(run)
        .bind(end.digest)
        .bind(self.store.cipher.key_id())
        .bind(self.store.seal(Place::Notes(run), end.notes)?)
        .bind(end.retry.map_or(0, |(failures, _)| failures))
        .bind(end.retry.map(|(_, wait)| wait))
        .bind(end.asks_again)
        .execute(connection)
        .await?;
        Ok(())
    }
}

impl Store {
    pub(super) fn notes(
        &self,
        run: RunId,
        key_id: Option<String>,
        sealed: Option<Vec<u8>>,
    ) -> Notes {
        let damaged = |reason| Notes { reason: Some(reason), diagnostics: Vec::new() };
        self.unseal_for_display(Place::Notes(run), key_id, sealed, damaged)
    }

    pub(super) async fn write_plan(
        &self,
        connection: &mut PgConnection,
        run: RunId,
        plan: &PlanRecord,
    ) -> Result<(), StoreError> {
        let count = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
        let json = self.seal(Place::Plan(run, PlanFormat::Json), &plan.json)?;
        let text = self.seal(Place::Plan(run, PlanFormat::Text), &plan.text)?;
        sqlx::query(
            "WITH saved AS (INSERT INTO plans VALUES ($1, 'json', $2, $3), ($1, 'text', $2, $4))
             UPDATE runs SET plan_timestamp = $5, addresses = $6,
                 to_add = $7, to_change = $8, to_destroy = $9,
                 to_forget = $10, to_import = $11, to_move = $12
             WHERE id = $1",
        )
        .bind(run)
        .bind(self.cipher.key_id())
        .bind(json)
        .bind(text)
        .bind(Time(plan.timestamp))
        .bind(&plan.addresses)
        .bind(count(plan.summary.add))
        .bind(count(plan.summary.change))
        .bind(count(plan.summary.destroy))
        .bind(count(plan.summary.forget))
        .bind(count(plan.summary.import))
        .bind(count(plan.summary.moves))
        .execute(connection)
        .await?;
        Ok(())
    }
}

/// Closes the stack's open runs, or `only` some. One that waits or is approved is superseded.
pub(super) async fn retire(
    connection: &mut PgConnection,
    stack: StackId,
    only: Option<&[RunId]>,
) -> Result<(), StoreError> {
    advance(connection, RunSelection::Open(stack, only), RunEvent::Retire).await.map(drop)
}
