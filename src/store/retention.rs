//! Removes history that has outlived its retention. `docs/operating.md` lists what always stays.
//!
//! Each batch is one statement, so a replica that freezes holds no lock. The batch does nothing while
//! another replica's is running.

use std::time::Duration;

use super::{Result, StackId, Store, StoreError};

const BATCH: i64 = 200;
/// The key of an advisory lock.
const TURN: i64 = i64::from_be_bytes(*b"aplprune");

// In each statement, $1 is the retention, $2 the batch, $3 the turn and $4 the stack.

/// What `after_apply` and notifications refer to is sealed, so they hold all runs of their stack.
/// The last apply dates the extras of a pushed state.
const RUNS: &str = "
    DELETE FROM runs WHERE id IN (
        SELECT id FROM runs AS old
        WHERE (SELECT pg_try_advisory_xact_lock($3)) AND stack_id = $4
            AND finished_at < now() - $1 AND NOT standing
            AND NOT (status = 'rejected' AND basis = 'new_inputs')
            AND NOT EXISTS (SELECT FROM intents WHERE stack_id = $4 AND run_id = old.id)
            AND NOT EXISTS (SELECT FROM memos WHERE stack_id = $4 AND subject = 'after_apply')
            AND NOT EXISTS (SELECT FROM notices WHERE stack_id = $4)
            AND NOT EXISTS (SELECT FROM deliveries WHERE stack_id = $4)
            AND id < (SELECT max(id) FROM runs WHERE stack_id = $4)
            AND coalesce(
                apply_started_at < (SELECT max(apply_started_at) FROM runs WHERE stack_id = $4), true)
        ORDER BY id LIMIT $2 FOR UPDATE SKIP LOCKED)";

/// A writer may take a chunk up again meanwhile, which changes its `last_plan`.
const PLAN_CHUNKS: &str = "
    DELETE FROM plan_chunks WHERE stack_id = $4 AND (hash, last_plan) IN (
        SELECT hash, last_plan FROM plan_chunks
        WHERE (SELECT pg_try_advisory_xact_lock($3)) AND stack_id = $4 AND last_plan IS NOT NULL
            AND NOT EXISTS (
                SELECT FROM plan_trees WHERE stack_id = $4 AND serial BETWEEN first_plan AND last_plan)
        LIMIT $2)";

const DRIFT: &str = "
    DELETE FROM drift WHERE id IN (
        SELECT id FROM drift
        WHERE (SELECT pg_try_advisory_xact_lock($3)) AND stack_id = $4 AND resolved_at < now() - $1
        ORDER BY id LIMIT $2 FOR UPDATE SKIP LOCKED)";

const PROPOSALS: &str = "
    DELETE FROM proposals WHERE id IN (
        SELECT id FROM proposals
        WHERE (SELECT pg_try_advisory_xact_lock($3)) AND stack_id = $4 AND expires_at < now() - $1 LIMIT $2)";

/// The floor is the version that was current when the retention began.
const FLOOR: &str = "
    INSERT INTO history_floors
    SELECT stack_id, serial FROM state_history
    WHERE (SELECT pg_try_advisory_xact_lock($3)) AND stack_id = $4 AND written_at < now() - $1
        AND serial > coalesce((SELECT serial FROM history_floors WHERE stack_id = $4), 0)
    ORDER BY serial DESC LIMIT 1
    ON CONFLICT (stack_id) DO UPDATE SET serial = greatest(history_floors.serial, excluded.serial)";

/// A row goes if a later one hides it at the floor. A removal goes once it has nothing left to hide.
const VERSIONS: &str = "
    DELETE FROM state_history WHERE stack_id = $4 AND (serial, id) IN (
        SELECT old.serial, old.id
        FROM state_history AS old JOIN history_floors AS floor USING (stack_id)
        WHERE (SELECT pg_try_advisory_xact_lock($3)) AND stack_id = $4 AND old.serial < floor.serial
            AND (EXISTS (
                    SELECT FROM state_history AS new
                    WHERE new.stack_id = $4 AND hashtext(new.name) = hashtext(old.name)
                        AND (new.kind, new.name) = (old.kind, old.name)
                        AND (new.serial, new.id) > (old.serial, old.id) AND new.serial <= floor.serial)
                OR old.sealed IS NULL AND NOT EXISTS (
                    SELECT FROM state_history AS older
                    WHERE older.stack_id = $4 AND hashtext(older.name) = hashtext(old.name)
                        AND (older.kind, older.name) = (old.kind, old.name)
                        AND (older.serial, older.id) < (old.serial, old.id)))
        ORDER BY old.serial, old.id LIMIT $2)";

/// An entry that says who wrote a version of a state lasts as long as that version.
const AUDIT: &str = "
    DELETE FROM audit_log WHERE id IN (
        SELECT id FROM audit_log AS old
        WHERE (SELECT pg_try_advisory_xact_lock($3)) AND at < now() - $1
            AND CASE WHEN starts_with(action, 'state.') AND action <> 'state.read'
                THEN (detail->>'serial')::bigint
                    < (SELECT serial FROM history_floors WHERE stack_id = old.stack_id)
                ELSE true END
        ORDER BY at LIMIT $2 FOR UPDATE SKIP LOCKED)";

/// Prunes runs and their plans, resolved drift and versions of state. Gives the number of rows that went.
pub async fn prune_history(store: &Store, retention: Duration) -> Result<u64> {
    let stacks = sqlx::query_scalar("SELECT id FROM stacks").fetch_all(&store.pool).await?;
    let mut removed = 0;
    for stack in stacks {
        batch(store, FLOOR, retention, Some(stack)).await?;
        for statement in [RUNS, PLAN_CHUNKS, DRIFT, PROPOSALS, VERSIONS] {
            removed += drain(store, statement, retention, Some(stack)).await?;
        }
    }
    Ok(removed)
}

pub async fn prune_audit_log(store: &Store, retention: Duration) -> Result<u64> {
    drain(store, AUDIT, retention, None).await
}

/// Fails if the version may have lost rows. Call it after reading them.
pub(super) async fn check_retained(store: &Store, stack: StackId, serial: u64) -> Result<()> {
    let query = "SELECT serial FROM history_floors WHERE stack_id = $1";
    let floor: Option<i64> =
        sqlx::query_scalar(query).bind(stack).fetch_optional(&store.pool).await?;
    match floor.map(i64::cast_unsigned) {
        Some(oldest) if serial < oldest => Err(StoreError::Pruned { serial, oldest }),
        _ => Ok(()),
    }
}

async fn drain(
    store: &Store,
    statement: &'static str,
    retention: Duration,
    stack: Option<StackId>,
) -> Result<u64> {
    let mut removed = 0;
    loop {
        match batch(store, statement, retention, stack).await? {
            0 => return Ok(removed),
            more => removed += more,
        }
    }
}

async fn batch(
    store: &Store,
    statement: &'static str,
    retention: Duration,
    stack: Option<StackId>,
) -> Result<u64> {
    let query = sqlx::query(statement).bind(retention).bind(BATCH).bind(TURN).bind(stack);
    Ok(query.execute(&store.pool).await?.rows_affected())
}
