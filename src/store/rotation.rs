//! Seals again, with this daemon's key, what an old key has sealed.

use sqlx::AssertSqlSafe;

use super::cipher::Sealed;
use super::keys::PRESENCE;
use super::sealing::Place;
use super::{PlanFormat, Result, RunId, StackId, Store};

/// Rows that are locked and held in memory at once. A plan can be many megabytes.
const BATCH: i64 = 32;

/// A sealed column, or the rows of one that have the same kind of place.
pub(super) struct Column {
    pub table: &'static str,
    pub key_id: &'static str,
    pub sealed: &'static str,
    only: &'static str,
    /// SQL for the number and the name that `place` takes.
    parts: &'static str,
    place: fn(i64, &str) -> Place<'_>,
}

const fn table(
    table: &'static str,
    parts: &'static str,
    place: fn(i64, &str) -> Place<'_>,
) -> Column {
    Column { table, key_id: "key_id", sealed: "sealed", only: "true", parts, place }
}

/// A test compares this with the catalog.
pub(super) const SEALED: &[Column] = &[
    table("digest_key", "0::bigint, ''", |_, _| Place::DigestKey),
    table("objects", "stack_id, address", |id, name| Place::Object(StackId(id), name)),
    table("observations", "stack_id, address", |id, name| Place::Observation(StackId(id), name)),
    table("outputs", "stack_id, name", |id, name| Place::Output(StackId(id), name)),
    table("intents", "stack_id, id", |id, name| Place::Intent(StackId(id), name)),
    table("late_results", "stack_id, intent", |id, name| Place::LateResult(StackId(id), name)),
    table("drift", "stack_id, address", |id, name| Place::Drift(StackId(id), name)),
    table("memos", "stack_id, subject", |id, name| Place::Memo(StackId(id), name)),
    table("baselines", "stack_id, ''", |id, _| Place::Baseline(StackId(id))),
    table("notices", "stack_id, ''", |id, _| Place::Notice(StackId(id))),
    table("deliveries", "stack_id, ''", |id, _| Place::Notice(StackId(id))),
    table("plan_trees", "run_id, ''", |id, _| Place::PlanTree(RunId(id))),
    table("run_logs", "run_id, ''", |id, _| Place::RunLog(RunId(id))),
    table("plan_chunks", "stack_id, hash", |id, hash| Place::PlanChunk(StackId(id), hash)),
    table("kept_files", "stack_id, hash", |id, hash| Place::KeptFile(StackId(id), hash)),
    table("listings", "scope, ''", |scope, _| Place::Listing(scope)),
    table("discoveries", "stack_id, ''", |id, _| Place::Discovery(StackId(id))),
    table("unmanaged", "key, ''", |key, _| Place::Unmanaged(key)),
    table("people", "id, ''", |id, _| Place::Person(id)),
    table("signing_keys", "0::bigint, id", |_, id| Place::SigningKey(id)),
    table("previews", "id, ''", |id, _| Place::Preview(id)),
    Column {
        only: "format = 'json'",
        ..table("plans", "run_id, ''", |id, _| Place::Plan(RunId(id), PlanFormat::Json))
    },
    Column {
        only: "format <> 'json'",
        ..table("plans", "run_id, ''", |id, _| Place::Plan(RunId(id), PlanFormat::Text))
    },
    Column {
        only: "kind = 'output'",
        ..table("state_history", "stack_id, name", |id, name| Place::Output(StackId(id), name))
    },
    Column {
        only: "kind <> 'output'",
        ..table("state_history", "stack_id, name", |id, name| Place::Object(StackId(id), name))
    },
    Column {
        key_id: "reason_key_id",
        sealed: "reason",
        ..table("stacks", "id, ''", |id, _| Place::Reason(StackId(id)))
    },
    Column {
        key_id: "extras_key_id",
        sealed: "extras",
        ..table("stacks", "id, ''", |id, _| Place::Extras(StackId(id)))
    },
    Column {
        key_id: "notes_key_id",
        sealed: "notes",
        ..table("runs", "id, ''", |id, _| Place::Notes(RunId(id)))
    },
    Column {
        key_id: "causes_key_id",
        sealed: "causes",
        ..table("runs", "id, ''", |id, _| Place::Causes(RunId(id)))
    },
];

/// What one pass over the database did.
#[derive(Debug, Default)]
pub struct Rotated {
    pub sealed: usize,
    /// The places of the values that did not open.
    pub damaged: Vec<String>,
    /// Whether the database needs the old key no more.
    pub retired: bool,
}

/// Rows that somebody else has locked are left to the next pass.
pub async fn rotate_from(store: &Store, old: &str) -> Result<Rotated> {
    store.cipher.require(old)?;
    let mut rotated = Rotated::default();
    for column in SEALED {
        let mut after = Some("(0,0)".to_owned());
        while let Some(row) = after {
            after = rotate_batch(store, column, old, &row, &mut rotated).await?;
        }
    }
    // One statement, so that a value which moves between tables is seen in one of them.
    let unused = SEALED.iter().map(|Column { table, key_id, sealed, .. }| {
        format!(
            " AND NOT EXISTS (SELECT FROM {table} WHERE {key_id} = $1 AND {sealed} IS NOT NULL)"
        )
    });
    let retire = format!(
        "DELETE FROM encryption_keys WHERE id = $1
         AND NOT EXISTS (SELECT FROM key_users WHERE seals = $1 AND seen_at >= now() - $2){}",
        unused.collect::<String>()
    );
    let retire = sqlx::query(AssertSqlSafe(retire)).bind(old).bind(PRESENCE);
    rotated.retired = retire.execute(&store.pool).await?.rows_affected() > 0;
    Ok(rotated)
}

/// Goes on from a physical position, so that a pass reads a large table once. Gives the next.
async fn rotate_batch(
    store: &Store,
    Column { table, key_id, sealed, only, parts, place }: &Column,
    old: &str,
    after: &str,
    rotated: &mut Rotated,
) -> Result<Option<String>> {
    let mut transaction = store.pool.begin().await?;
    // The locks keep each row as it was read. Never waiting for one rules out a deadlock.
    let select = format!(
        "SELECT ctid::text, {parts}, {sealed} FROM {table}
         WHERE ctid > $2::text::tid AND {key_id} = $1 AND {sealed} IS NOT NULL AND {only}
         LIMIT $3 FOR NO KEY UPDATE SKIP LOCKED"
    );
    let select = sqlx::query_as(AssertSqlSafe(select)).bind(old).bind(after).bind(BATCH);
    let rows: Vec<(String, i64, String, Vec<u8>)> = select.fetch_all(&mut *transaction).await?;
    let last = rows.last().map(|(position, ..)| position.clone());
    let (mut positions, mut values) = (Vec::new(), Vec::new());
    for (position, number, name, bytes) in rows {
        let place = place(number, &name).to_string();
        match store.cipher.open(place.as_bytes(), &Sealed { key_id: old.into(), bytes }) {
            Ok(clear) => {
                positions.push(position);
                values.push(store.cipher.seal(place.as_bytes(), &clear)?.bytes);
            }
            Err(_) => rotated.damaged.push(place),
        }
    }
    rotated.sealed += positions.len();
    let update = format!(
        "UPDATE {table} SET {key_id} = $1,
             {sealed} = ($3::bytea[])[array_position($2::text[]::tid[], ctid)]
         WHERE ctid = ANY($2::text[]::tid[])"
    );
    let update = sqlx::query(AssertSqlSafe(update)).bind(store.cipher.key_id());
    update.bind(positions).bind(values).execute(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(last)
}
