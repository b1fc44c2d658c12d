//! Stores what [`transition`] makes of an event. Nothing else changes the status of a run.

use sqlx::PgConnection;

use super::run_state::{RunContext, RunEvent, RunState, transition};
use super::{Result, RunId, RunStatus, StackId};

/// The column `phase`, for a [`RunPhase`](super::RunPhase).
macro_rules! phase_column {
    () => {
        "CASE WHEN status = 'planning' AND approved_at IS NOT NULL THEN 'approved' ELSE status END
             AS phase"
    };
}
pub(super) use phase_column;

macro_rules! lock_runs {
    ($condition:literal) => {
        concat!(
            "SELECT id, standing, basis, request_kind AS request,
                 cancelled_by IS NOT NULL AS is_cancel_requested,
                 EXISTS (SELECT FROM baselines WHERE stack_id = runs.stack_id) AS stack_has_baseline, ",
            phase_column!(),
            " FROM runs WHERE ",
            $condition,
            " ORDER BY id FOR NO KEY UPDATE",
        )
    };
}

pub(super) enum RunSelection<'a> {
    One(RunId),
    /// Those of these stacks that are being planned or applied.
    Active(&'a [StackId]),
    /// The stack's open runs, or only the given ones among them.
    Open(StackId, Option<&'a [RunId]>),
}

#[derive(sqlx::FromRow)]
struct Row {
    id: RunId,
    #[sqlx(flatten)]
    state: RunState,
    #[sqlx(flatten)]
    context: RunContext,
}

/// False if the event applies to none of the runs. The transaction must have locked their stacks.
pub(super) async fn advance(
    connection: &mut PgConnection,
    selection: RunSelection<'_>,
    event: RunEvent,
) -> Result<bool> {
    let query = match selection {
        RunSelection::One(run) => sqlx::query_as(lock_runs!("id = $1")).bind(run),
        RunSelection::Active(stacks) => {
            sqlx::query_as(lock_runs!("stack_id = ANY($1) AND status IN ('planning', 'applying')"))
                .bind(stacks)
        }
        RunSelection::Open(stack, only) => sqlx::query_as(lock_runs!(
            "stack_id = $1 AND standing AND coalesce(id = ANY($2), true)"
        ))
        .bind(stack)
        .bind(only),
    };
    let rows: Vec<Row> = query.fetch_all(&mut *connection).await?;
    let mut has_applied = false;
    for Row { id, state, context } in rows {
        let Some(next) = transition(state, event, context) else { continue };
        let status = next.phase.status();
        sqlx::query(
            "UPDATE runs SET status = $2, standing = $3, basis = $4,
                 finished_at = CASE WHEN $5 THEN coalesce(finished_at, now()) END
             WHERE id = $1",
        )
        .bind(id)
        .bind(status)
        .bind(next.is_open)
        .bind(next.kind)
        .bind(RunStatus::FINAL.contains(&status))
        .execute(&mut *connection)
        .await?;
        has_applied = true;
    }
    Ok(has_applied)
}
