//! The earlier versions of a stack's state, and who wrote them.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde_json::Value as Json;

use super::sealing::Place;
use super::time::Time;
use super::{Page, Result, RunId, StackId, Store, StoreError, retention};
use crate::state::State;

/// An entry in the history of a stack's state.
#[derive(sqlx::FromRow)]
pub struct Version {
    pub serial: i64,
    pub at: Time,
    pub action: String,
    pub by: Option<String>,
    pub run: Option<RunId>,
    pub changed: i64,
    pub detail: Json,
    entry: i64,
}

/// A place in the history. An unlock has the serial of the version before it.
#[derive(Clone, Copy)]
pub struct VersionKey {
    serial: i64,
    entry: i64,
}

impl Version {
    pub fn key(&self) -> VersionKey {
        VersionKey { serial: self.serial, entry: self.entry }
    }
}

impl fmt::Display for VersionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.serial, self.entry)
    }
}

impl FromStr for VersionKey {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (serial, entry) = text.split_once('.').unwrap_or_default();
        Ok(Self { serial: serial.parse()?, entry: entry.parse()? })
    }
}

/// Newest first. A run raises the serial at each step, and is listed once, with its last.
pub async fn list(store: &Store, stack: StackId, page: &Page<VersionKey>) -> Result<Vec<Version>> {
    let query = sqlx::query_as(
        "WITH written AS (
             SELECT max(serial) AS serial, max(written_at) AS at, run_id,
                 count(DISTINCT (kind, name)) AS changed
             FROM state_history WHERE stack_id = $1
             GROUP BY run_id, CASE WHEN run_id IS NULL THEN serial END),
         deeds AS (
             SELECT *, (detail->>'serial')::bigint AS serial FROM audit_log
             WHERE stack_id = $1 AND starts_with(action, 'state.') AND action <> 'state.read')
         SELECT * FROM (
             SELECT coalesce(deeds.serial, written.serial) AS serial,
                 coalesce(deeds.id, 0) AS entry, coalesce(deeds.at, written.at) AS at,
                 coalesce(split_part(action, '.', 2),
                     CASE WHEN run_id IS NULL THEN 'refresh' ELSE 'run' END) AS action,
                 actor AS by, run_id AS run, coalesce(changed, 0) AS changed,
                 coalesce(detail - 'serial', '{}') AS detail
             FROM written FULL JOIN deeds
                 ON deeds.serial = written.serial AND action <> 'state.unlock') AS versions
         WHERE ($2::bigint IS NULL OR (serial, entry) < ($2, $3))
             AND serial >= coalesce((SELECT serial FROM history_floors WHERE stack_id = $1), 0)
         ORDER BY serial DESC, entry DESC LIMIT $4",
    );
    let (serial, entry) = page.after.map(|key| (key.serial, key.entry)).unzip();
    let query = query.bind(stack).bind(serial).bind(entry).bind(page.limit);
    Ok(query.fetch_all(&store.pool).await?)
}

/// The managed objects and the outputs as they were, under today's lineage. `None` if nothing
/// was written with that serial.
pub async fn find(store: &Store, stack: StackId, serial: u64) -> Result<Option<State>> {
    let lineage = sqlx::query_scalar(
        "SELECT lineage FROM stacks WHERE id = $1 AND (
             serial = $2 AND serial > 0
             OR EXISTS (SELECT FROM state_history WHERE stack_id = $1 AND serial = $2)
             OR EXISTS (SELECT FROM audit_log WHERE stack_id = $1
                 AND starts_with(action, 'state.') AND (detail->>'serial')::bigint = $2))",
    );
    let lineage = lineage.bind(stack).bind(serial.cast_signed()).fetch_optional(&store.pool);
    let Some(lineage) = lineage.await? else {
        return retention::check_retained(store, stack, serial).await.map(|()| None);
    };
    let rows = sqlx::query_as(
        "SELECT DISTINCT ON (kind, name) kind, name, key_id, sealed FROM state_history
         WHERE stack_id = $1 AND serial <= $2 ORDER BY kind, name, serial DESC, id DESC",
    );
    let rows: Vec<(String, String, String, Option<Vec<u8>>)> =
        rows.bind(stack).bind(serial.cast_signed()).fetch_all(&store.pool).await?;
    retention::check_retained(store, stack, serial).await?;
    let mut state = State { lineage, serial, ..State::default() };
    for (kind, name, key_id, sealed) in rows {
        let Some(sealed) = sealed else { continue };
        if kind == "output" {
            let output = store.unseal(Place::Output(stack, &name), key_id, sealed)?;
            state.outputs.insert(name.into(), output);
        } else {
            let object = store.unseal(Place::Object(stack, &name), key_id, sealed)?;
            let addr = name.parse().map_err(|_| StoreError::Malformed(name))?;
            state.objects.insert(addr, Arc::new(object));
        }
    }
    Ok(Some(state))
}
