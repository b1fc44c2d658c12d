//! The record of what people did.

use std::cell::Cell;

use jiff::Timestamp;
use serde_json::Value as Json;
use sqlx::PgConnection;

use super::time::Time;
use super::{Page, Result, Scope, StackId, Store};

tokio::task_local! {
    static RECORDED: Cell<bool>;
}

pub struct AuditEntry<'a> {
    /// The name of a token or a person.
    pub actor: &'a str,
    /// A subject and a verb, such as `state.push`.
    pub action: &'static str,
    /// A small object. It is stored in clear.
    pub detail: Json,
}

/// Something that a person did, or was refused.
#[derive(sqlx::FromRow)]
pub struct AuditRecord {
    pub id: i64,
    pub at: Time,
    pub actor: String,
    pub action: String,
    pub stack: Option<String>,
    pub detail: Json,
}

pub struct AuditFilter {
    /// Of the entries that concern no stack, a reader with a limited scope sees only its own.
    pub reader: String,
    pub scope: Scope,
    pub stack: Option<StackId>,
    pub actor: Option<String>,
    /// A whole action, or its subject.
    pub action: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

/// Runs `work`, and says whether it recorded an entry.
pub async fn is_audited<T>(work: impl Future<Output = T>) -> (T, bool) {
    RECORDED.scope(Cell::new(false), async { (work.await, RECORDED.with(Cell::get)) }).await
}

/// For work that has recorded its entry on another task.
pub fn note_recorded() {
    let _ = RECORDED.try_with(|recorded| recorded.set(true));
}

/// For what has no transaction of its own, such as a read or a refusal.
pub async fn add(store: &Store, stack: Option<StackId>, entry: &AuditEntry<'_>) -> Result<()> {
    record(&mut *store.pool.acquire().await?, stack, entry).await
}

/// Newest first.
pub async fn list(
    store: &Store,
    filter: &AuditFilter,
    page: &Page<i64>,
) -> Result<Vec<AuditRecord>> {
    let bound = |time: Option<Timestamp>| time.map(|it| Time(it.max(Timestamp::UNIX_EPOCH)));
    let records = sqlx::query_as(
        "SELECT audit_log.*, stacks.name AS stack
         FROM audit_log LEFT JOIN stacks ON stacks.id = stack_id
         WHERE ($1::text[] IS NULL OR stacks.name ~ ANY($1) OR stack_id IS NULL AND actor = $2)
             AND ($3::bigint IS NULL OR stack_id = $3)
             AND ($4::text IS NULL OR actor = $4)
             AND ($5::text IS NULL OR $5 IN (action, split_part(action, '.', 1)))
             AND ($6::timestamptz IS NULL OR at >= $6)
             AND ($7::timestamptz IS NULL OR at < $7)
             AND ($8::bigint IS NULL OR audit_log.id < $8)
         ORDER BY audit_log.id DESC LIMIT $9",
    )
    // A plan that is made once for all filters could use no index.
    .persistent(false)
    .bind(filter.scope.regexes())
    .bind(&filter.reader)
    .bind(filter.stack)
    .bind(&filter.actor)
    .bind(&filter.action)
    .bind(bound(filter.since))
    .bind(bound(filter.until))
    .bind(page.after)
    .bind(page.limit)
    .fetch_all(&store.pool)
    .await?;
    Ok(records)
}

/// Call it in the transaction that does the deed, so that neither is stored without the other.
pub(super) async fn record(
    connection: &mut PgConnection,
    stack: Option<StackId>,
    entry: &AuditEntry<'_>,
) -> Result<()> {
    sqlx::query("INSERT INTO audit_log (actor, action, stack_id, detail) VALUES ($1, $2, $3, $4)")
        .bind(entry.actor)
        .bind(entry.action)
        .bind(stack)
        .bind(&entry.detail)
        .execute(connection)
        .await?;
    // Outside `is_audited`, nobody asks.
    let _ = RECORDED.try_with(|recorded| recorded.set(true));
    Ok(())
}
