//! Drift records. One is open from the check that finds the drift until the drift is gone.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;

use super::hints::Attribution;
use super::notices::NoticedObject;
use super::sealing::Place;
use super::time::Time;
use super::{Lease, Page, Result, RunId, StackId, Store, notices};
use super::{Memo, Scope, memos};
use crate::report::{DriftKind, DriftedAttribute, DriftedObject};
use crate::settings::Event;

/// With secrets hidden. Stored data has this form.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DriftDetail {
    /// The provider's.
    #[serde(default)]
    pub id: Option<String>,
    pub kind: DriftKind,
    pub attributes: Vec<DriftedAttribute>,
}

/// An object that was changed or deleted outside aplomb.
#[derive(sqlx::FromRow)]
pub struct DriftRecord {
    pub id: i64,
    pub stack_id: StackId,
    pub stack: String,
    pub address: String,
    #[sqlx(skip)]
    pub detail: DriftDetail,
    pub detected_at: Time,
    pub resolved_at: Option<Time>,
    /// The run that undid it.
    pub corrected_by: Option<RunId>,
    #[sqlx(flatten)]
    pub attribution: Attribution,
    /// Those of the proposal that keeps it, while that is open.
    pub branch: Option<String>,
    pub pull_request: Option<String>,
}

#[derive(Default)]
pub struct DriftFilter {
    pub scope: Scope,
    pub stack: Option<StackId>,
    pub id: Option<i64>,
    pub address: Option<String>,
    pub resolved_too: bool,
    /// `None` for both drift and unplanned changes.
    pub is_unplanned: Option<bool>,
}

impl DriftFilter {
    pub fn open_in(stack: StackId) -> Self {
        Self { stack: Some(stack), is_unplanned: Some(false), ..Self::default() }
    }
}

#[derive(sqlx::FromRow)]
struct Row {
    #[sqlx(flatten)]
    record: DriftRecord,
    key_id: String,
    sealed: Vec<u8>,
}

/// Newest first.
pub async fn list(
    store: &Store,
    filter: &DriftFilter,
    page: &Page<i64>,
) -> Result<Vec<DriftRecord>> {
    let query = sqlx::query_as(
        "SELECT drift.*, name AS stack, branch, url AS pull_request FROM drift JOIN stacks ON stacks.id = stack_id
         LEFT JOIN LATERAL (
             SELECT branch, url FROM proposals WHERE stack_id = drift.stack_id AND closed_request IS NULL AND expires_at > now()
                 AND address = ANY(addresses) AND (resolved_at IS NULL OR drift.id = ANY(records)) LIMIT 1) AS proposal ON true
         WHERE ($1::bigint IS NULL OR drift.stack_id = $1) AND ($2 OR resolved_at IS NULL)
             AND ($3::bigint IS NULL OR drift.id < $3) AND ($5::text[] IS NULL OR name ~ ANY($5))
             AND ($6::bigint IS NULL OR drift.id = $6) AND ($7::text IS NULL OR address = $7)
             AND is_unplanned = coalesce($8, is_unplanned)
         ORDER BY drift.id DESC LIMIT $4",
    );
    // A plan that is made once for all filters could use no index.
    let query = query
        .persistent(false)
        .bind(filter.stack)
        .bind(filter.resolved_too)
        .bind(page.after)
        .bind(page.limit);
    let query = query
        .bind(filter.scope.regexes())
        .bind(filter.id)
        .bind(&filter.address)
        .bind(filter.is_unplanned);
    let record = |Row { mut record, key_id, sealed }| {
        let damaged = |why: String| {
            tracing::warn!("{why}");
            DriftDetail::default()
        };
        let place = Place::Drift(record.stack_id, &record.address);
        record.detail = store.unseal_for_display(place, Some(key_id), Some(sealed), damaged);
        Ok(record)
    };
    query.fetch_all(&store.pool).await?.into_iter().map(record).collect()
}

/// For each stack that has any open.
pub async fn count_unplanned(store: &Store) -> Result<Vec<(String, i64)>> {
    let query = sqlx::query_as(
        "SELECT name, count(*) FROM drift JOIN stacks ON stacks.id = stack_id WHERE resolved_at IS NULL AND is_unplanned GROUP BY name",
    );
    Ok(query.fetch_all(&store.pool).await?)
}

/// Opens or updates a record for each of `found`, and resolves those of `gone` as not corrected.
pub async fn record(lease: &Lease, found: &[DriftedObject], gone: &[String]) -> Result<()> {
    let mut transaction = lease.begin().await?;
    let (new, resolved) = write(lease, &mut transaction, false, found, gone).await?;
    let gone = resolved.into_iter().map(|address| NoticedObject::gone(address, false));
    notices::tell_of_drift(lease, &mut transaction, Event::DriftGone, gone.collect(), None).await?;
    notices::tell_of_drift(lease, &mut transaction, Event::DriftFound, new, None).await?;
    Ok(transaction.commit().await?)
}

/// Likewise for changes that no plan would undo, together with the `memo` that tells them.
pub async fn record_unplanned(
    lease: &Lease,
    found: &[DriftedObject],
    gone: &[String],
    memo: &impl Memo,
) -> Result<()> {
    let mut transaction = lease.begin().await?;
    if !found.is_empty() || !gone.is_empty() {
        let (new, _) = write(lease, &mut transaction, true, found, gone).await?;
        notices::tell_of_drift(lease, &mut transaction, Event::UnplannedChange, new, None).await?;
    }
    memos::save_within(lease, &mut transaction, memo).await?;
    Ok(transaction.commit().await?)
}

/// Gives the objects whose records it has opened, and the addresses that it has resolved.
async fn write(
    lease: &Lease,
    connection: &mut PgConnection,
    is_unplanned: bool,
    found: &[DriftedObject],
    gone: &[String],
) -> Result<(Vec<NoticedObject>, Vec<String>)> {
    let seal = |DriftedObject { address, id, kind, attributes }: &DriftedObject| {
        let (address, detail) = (
            address.to_string(),
            DriftDetail { id: id.clone(), kind: *kind, attributes: attributes.clone() },
        );
        Ok((address.clone(), lease.store.seal(Place::Drift(lease.stack, &address), &detail)?))
    };
    let (addresses, sealed): (Vec<_>, Vec<_>) = found.iter().map(seal).collect::<Result<_>>()?;
    let (opened, resolved): (Vec<(String, _, _, _)>, Vec<String>) = sqlx::query_as(
        "WITH found AS (
             SELECT found.*, changed_by, changed_at, changed_with FROM unnest($3::text[], $4::bytea[]) AS found (address, sealed)
             LEFT JOIN hints ON stack_id = $1 AND hints.address = found.address),
         updated AS (
             UPDATE drift SET key_id = $2, sealed = found.sealed, changed_at = coalesce(found.changed_at, drift.changed_at),
                 changed_by = CASE WHEN found.changed_at IS NULL THEN drift.changed_by ELSE found.changed_by END,
                 changed_with = CASE WHEN found.changed_at IS NULL THEN drift.changed_with ELSE found.changed_with END
             FROM found WHERE stack_id = $1 AND resolved_at IS NULL AND is_unplanned = $6 AND drift.address = found.address
             RETURNING drift.address),
         opened AS (
             INSERT INTO drift (stack_id, address, key_id, sealed, is_unplanned, changed_by, changed_at, changed_with)
             SELECT $1, address, $2, sealed, $6, changed_by, changed_at, changed_with FROM found
             WHERE address NOT IN (SELECT address FROM updated) RETURNING address, changed_by, changed_at, changed_with),
         resolved AS (
             UPDATE drift SET resolved_at = now()
             WHERE stack_id = $1 AND resolved_at IS NULL AND is_unplanned = $6 AND address = ANY($5) RETURNING address)
         UPDATE stacks SET drift_detected = drift_detected + (SELECT count(*) FROM opened WHERE NOT $6)
         WHERE id = $1 RETURNING ARRAY(SELECT (address, changed_by, changed_at, changed_with) FROM opened), ARRAY(TABLE resolved)",
    )
    .bind(lease.stack)
    .bind(lease.store.cipher.key_id())
    .bind(addresses)
    .bind(sealed)
    .bind(gone)
    .bind(is_unplanned)
    .fetch_one(connection)
    .await?;
    let attributed = |(address, changed_by, changed_at, changed_with)| {
        (address, Attribution { changed_by, changed_at, changed_with })
    };
    let mut opened = BTreeMap::from_iter(opened.into_iter().map(attributed));
    let new = found
        .iter()
        .filter_map(|it| Some(NoticedObject::found(it, opened.remove(&it.address.to_string())?)));
    Ok((new.collect(), resolved))
}

/// Resolves the drift that `run` corrected, and with `the_rest_too` all other drift as well.
pub(super) async fn resolve(
    connection: &mut PgConnection,
    lease: &Lease,
    run: RunId,
    corrected: &[String],
    the_rest_too: bool,
) -> Result<()> {
    let resolved: Vec<(String, bool)> = sqlx::query_as(
        "WITH resolved AS (
             UPDATE drift SET resolved_at = now(),
                 corrected_by = CASE WHEN address = ANY($3) THEN $2 END
             WHERE stack_id = $1 AND resolved_at IS NULL AND NOT is_unplanned AND ($4 OR address = ANY($3))
             RETURNING address, corrected_by),
         counted AS (
             UPDATE stacks
             SET drift_corrected = drift_corrected + (SELECT count(corrected_by) FROM resolved)
             WHERE id = $1)
         SELECT address, corrected_by IS NOT NULL FROM resolved",
    )
    .bind(lease.stack)
    .bind(run)
    .bind(corrected)
    .bind(the_rest_too)
    .fetch_all(&mut *connection)
    .await?;
    let gone = resolved.into_iter().map(|(address, fixed)| NoticedObject::gone(address, fixed));
    notices::tell_of_drift(lease, connection, Event::DriftGone, gone.collect(), Some(run)).await
}
