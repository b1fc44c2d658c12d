//! Events that name objects. Each is only a reason to read those, and says who may have changed them.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::object_keys::ObjectKey;
use super::{Result, Scope, StackId, Store, Time, object_index};

const MAX_MATCHES: i64 = 10_000;

/// As the last event that named the object has it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema, sqlx::FromRow)]
#[serde(default)]
pub struct Attribution {
    pub changed_by: Option<String>,
    pub changed_at: Option<Time>,
    /// The call, such as `AuthorizeSecurityGroupIngress`.
    pub changed_with: Option<String>,
}

#[derive(Debug)]
pub struct Hint {
    pub ids: Vec<String>,
    pub attribution: Attribution,
}

impl Attribution {
    /// Such as `by root, with patch configmaps`. Empty if neither is known.
    pub fn phrase(&self) -> String {
        let parts = [("by", &self.changed_by), ("with", &self.changed_with)].into_iter();
        Vec::from_iter(parts.filter_map(|(word, it)| Some(format!("{word} {}", it.as_ref()?))))
            .join(", ")
    }
}

/// Gives the stack of each object that is now to be read.
pub async fn add(store: &Store, scope: &Scope, hints: &[Hint]) -> Result<Vec<String>> {
    let hash = |id: &String| {
        [ObjectKey::Name(id.clone()), ObjectKey::Parent(id.clone())]
            .map(|it| it.hash(&store.cipher))
    };
    let mut by_key = BTreeMap::<_, BTreeSet<_>>::new();
    for (number, hint) in hints.iter().enumerate() {
        hint.ids
            .iter()
            .flat_map(hash)
            .for_each(|key| _ = by_key.entry(key).or_default().insert(number));
    }
    let matches = object_index::find(
        store,
        scope,
        &Vec::from_iter(by_key.keys().copied()),
        None,
        MAX_MATCHES,
    )
    .await?;
    let mut rows = Vec::new();
    for found in &matches {
        let numbers =
            BTreeSet::from_iter(found.keys.iter().filter_map(|key| by_key.get(key)).flatten());
        // Only the last few can be the latest that is not aplomb's own.
        rows.extend(numbers.into_iter().rev().take(3).map(|number| {
            let Attribution { changed_by, changed_at, changed_with } = &hints[*number].attribution;
            serde_json::json!({
                "event": number, "stack_id": found.stack_id.0, "address": found.address,
                "changed_by": changed_by, "at": changed_at, "changed_with": changed_with,
            })
        }));
    }
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    // CloudTrail cuts its times to the second. A check follows each apply anyway.
    let query = sqlx::query_scalar(
        "WITH given AS (
             SELECT *, least(at, now()) AS changed_at FROM json_to_recordset($1::text::json) AS given
                 (event int, stack_id bigint, address text, changed_by text, at timestamptz, changed_with text)),
         own AS (
             SELECT event, stack_id FROM given WHERE EXISTS (
                 SELECT FROM (SELECT * FROM runs WHERE stack_id = given.stack_id ORDER BY id DESC LIMIT 20) AS recent
                 WHERE changed_at BETWEEN date_trunc('second', apply_started_at) AND coalesce(finished_at, now())
                     AND address = ANY(addresses))),
         latest AS (
             SELECT DISTINCT ON (stack_id, address) * FROM given WHERE (event, stack_id) NOT IN (TABLE own)
             ORDER BY stack_id, address, changed_at DESC, event DESC),
         found_before AS (
             UPDATE drift SET changed_by = latest.changed_by, changed_at = latest.changed_at, changed_with = latest.changed_with
             FROM latest WHERE drift.id IN (
                     SELECT min(id) FROM drift WHERE stack_id = latest.stack_id AND address = latest.address
                         AND detected_at BETWEEN latest.changed_at AND latest.changed_at + interval '1 hour')
                 AND coalesce(drift.changed_at < latest.changed_at, true)),
         added AS (
             INSERT INTO hints
             SELECT stack_id, sha256(convert_to(address, 'UTF8')), address, changed_by, changed_at, changed_with FROM latest
             ON CONFLICT (stack_id, address_hash) DO UPDATE
             SET changed_by = excluded.changed_by, changed_at = excluded.changed_at, changed_with = excluded.changed_with,
                 is_taken = false
             WHERE hints.changed_at <= excluded.changed_at)
         SELECT name FROM latest JOIN stacks ON stacks.id = stack_id",
    );
    Ok(query.bind(serde_json::Value::from(rows).to_string()).fetch_all(&store.pool).await?)
}

/// Their addresses, if `holder` has the stack.
pub async fn take(store: &Store, stack: &str, holder: &str) -> Result<Vec<(StackId, String)>> {
    let query = sqlx::query_as(
        "UPDATE hints SET is_taken = true WHERE stack_id = (SELECT id FROM stacks WHERE name = $1 AND holder = $2)
         RETURNING stack_id, address",
    );
    Ok(query.bind(stack).bind(holder).fetch_all(&store.pool).await?)
}

pub async fn forget_taken(store: &Store, stack: StackId) -> Result<()> {
    sqlx::query("DELETE FROM hints WHERE stack_id = $1 AND is_taken")
        .bind(stack)
        .execute(&store.pool)
        .await?;
    Ok(())
}
