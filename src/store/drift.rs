//! Drift records. One is open from the check that finds the drift until the drift is gone.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;

use super::notices::NoticedObject;
use super::sealing::Place;
use super::time::Time;
use super::{Lease, Page, Result, RunId, StackId, Store, notices};
use crate::report::{DriftKind, DriftedAttribute, DriftedObject};
use crate::settings::Event;

/// With secrets hidden. Stored data has this form.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DriftDetail {
    pub kind: DriftKind,
    pub attributes: Vec<DriftedAttribute>,
}

/// An object that was changed or deleted outside aplomb.
#[derive(sqlx::FromRow)]
pub struct DriftRecord {
    pub id: i64,
    pub address: String,
    #[sqlx(skip)]
    pub detail: DriftDetail,
    pub detected_at: Time,
    pub resolved_at: Option<Time>,
    /// The run that undid it.
    pub corrected_by: Option<RunId>,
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
    stack: StackId,
    resolved_too: bool,
    page: &Page<i64>,
) -> Result<Vec<DriftRecord>> {
    let query = sqlx::query_as(
        "SELECT * FROM drift WHERE stack_id = $1 AND ($2 OR resolved_at IS NULL)
             AND ($3::bigint IS NULL OR id < $3)
         ORDER BY id DESC LIMIT $4",
    );
    let query = query.bind(stack).bind(resolved_too).bind(page.after).bind(page.limit);
    let record = |Row { mut record, key_id, sealed }| {
        let damaged = |why: String| {
            tracing::warn!("{why}");
            DriftDetail::default()
        };
        let place = Place::Drift(stack, &record.address);
        record.detail = store.unseal_for_display(place, Some(key_id), Some(sealed), damaged);
        Ok(record)
    };
    query.fetch_all(&store.pool).await?.into_iter().map(record).collect()
}

/// Opens or updates a record for each of `found`, and resolves those of `gone` as not corrected.
pub async fn record(lease: &Lease, found: &[DriftedObject], gone: &[String]) -> Result<()> {
    let seal = |DriftedObject { address, kind, attributes }: &DriftedObject| {
        let (address, detail) =
            (address.to_string(), DriftDetail { kind: *kind, attributes: attributes.clone() });
        Ok((address.clone(), lease.store.seal(Place::Drift(lease.stack, &address), &detail)?))
    };
    let (addresses, sealed): (Vec<_>, Vec<_>) = found.iter().map(seal).collect::<Result<_>>()?;
    let mut transaction = lease.begin().await?;
    let (opened, resolved): (Vec<String>, Vec<String>) = sqlx::query_as(
        "WITH found AS (SELECT * FROM unnest($3::text[], $4::bytea[]) AS found (address, sealed)),
         updated AS (
             UPDATE drift SET key_id = $2, sealed = found.sealed FROM found
             WHERE stack_id = $1 AND resolved_at IS NULL AND drift.address = found.address
             RETURNING drift.address),
         opened AS (
             INSERT INTO drift (stack_id, address, key_id, sealed)
             SELECT $1, address, $2, sealed FROM found
             WHERE address NOT IN (SELECT address FROM updated) RETURNING address),
         resolved AS (
             UPDATE drift SET resolved_at = now()
             WHERE stack_id = $1 AND resolved_at IS NULL AND address = ANY($5) RETURNING address)
         UPDATE stacks SET drift_detected = drift_detected + (SELECT count(*) FROM opened)
         WHERE id = $1 RETURNING ARRAY(TABLE opened), ARRAY(TABLE resolved)",
    )
    .bind(lease.stack)
    .bind(lease.store.cipher.key_id())
    .bind(addresses)
    .bind(sealed)
    .bind(gone)
    .fetch_one(&mut *transaction)
    .await?;

    let gone = resolved.into_iter().map(|address| NoticedObject::gone(address, false));
    notices::tell_of_drift(lease, &mut transaction, Event::DriftGone, gone.collect(), None).await?;
    let opened = BTreeSet::from_iter(opened);
    let new = found.iter().filter(|it| opened.contains(&it.address.to_string()));
    let new = new.map(NoticedObject::found).collect();
    notices::tell_of_drift(lease, &mut transaction, Event::DriftFound, new, None).await?;
    Ok(transaction.commit().await?)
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
             WHERE stack_id = $1 AND resolved_at IS NULL AND ($4 OR address = ANY($3))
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
