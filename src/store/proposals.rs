//! Pull requests that keep drift. While one is open, that drift is not corrected.

use std::time::Duration;

use super::{Result, StackId, Store};

/// In place of an address.
pub const ALL_OBJECTS: &str = "*";
pub const LIFETIME: Duration = Duration::from_secs(24 * 3600);

#[derive(sqlx::FromRow)]
pub struct OpenProposal {
    pub id: i64,
    pub stack: String,
    pub branch: String,
    /// `None` if the settings named no host.
    pub number: Option<i64>,
}

/// Puts the objects' corrections off for the `time` that finding a patch may take. `None` if one is held already.
pub async fn begin(
    store: &Store,
    stack: StackId,
    (addresses, records): (&[String], &[i64]),
    by: &str,
    time: Duration,
) -> Result<Option<i64>> {
    let mut transaction = store.pool.begin().await?;
    sqlx::query("SELECT FROM stacks WHERE id = $1 FOR NO KEY UPDATE")
        .bind(stack)
        .execute(&mut *transaction)
        .await?;
    let query = sqlx::query_scalar(
        "INSERT INTO proposals (stack_id, addresses, records, created_by, expires_at) SELECT $1, $2, $3, $4, now() + $5
         WHERE NOT EXISTS (
             SELECT FROM proposals WHERE stack_id = $1 AND addresses && $2 AND expires_at > now() AND closed_request IS NULL)
         RETURNING id",
    );
    let id = query
        .bind(stack)
        .bind(addresses)
        .bind(records)
        .bind(by)
        .bind(time)
        .fetch_optional(&mut *transaction)
        .await?;
    transaction.commit().await?;
    Ok(id)
}

/// From now on it holds only the drift at `addresses`.
pub async fn publish(
    store: &Store,
    id: i64,
    addresses: &[String],
    branch: &str,
    request: Option<&(i64, String)>,
) -> Result<()> {
    let query = sqlx::query(
        "UPDATE proposals SET addresses = $2, branch = $3, number = $4, url = $5, expires_at = now() + $6, checked_at = now() WHERE id = $1",
    );
    let query = query
        .bind(id)
        .bind(addresses)
        .bind(branch)
        .bind(request.map(|it| it.0))
        .bind(request.map(|it| &it.1));
    query.bind(LIFETIME).execute(&store.pool).await?;
    Ok(())
}

pub async fn abandon(store: &Store, id: i64) -> Result<()> {
    sqlx::query("DELETE FROM proposals WHERE id = $1").bind(id).execute(&store.pool).await?;
    Ok(())
}

/// Those of a repository that nobody has asked the host about within `interval`. They count as asked about.
pub async fn take_due(
    store: &Store,
    repository: &str,
    interval: Duration,
) -> Result<Vec<OpenProposal>> {
    let query = sqlx::query_as(
        "UPDATE proposals SET checked_at = now() FROM stacks
         WHERE stacks.id = stack_id AND repository = $1 AND branch IS NOT NULL AND closed_request IS NULL
             AND expires_at > now() AND checked_at <= now() - $2
         RETURNING proposals.id, name AS stack, branch, number",
    );
    Ok(query.bind(repository).bind(interval).fetch_all(&store.pool).await?)
}

pub async fn open_repositories(store: &Store) -> Result<Vec<String>> {
    let query = sqlx::query_scalar(
        "SELECT DISTINCT repository FROM proposals JOIN stacks ON stacks.id = stack_id
         WHERE closed_request IS NULL AND expires_at > now() AND repository IS NOT NULL",
    );
    Ok(query.fetch_all(&store.pool).await?)
}

/// Its hold ends only for a reconciliation that fetches afterwards, and so sees a merge.
pub async fn close(store: &Store, id: i64) -> Result<()> {
    let query = sqlx::query(
        "WITH asked AS (
             UPDATE stacks SET check_requested = true, requested = requested + 1
             WHERE id = (SELECT stack_id FROM proposals WHERE id = $1) RETURNING requested)
         UPDATE proposals SET closed_request = requested FROM asked WHERE id = $1",
    );
    query.bind(id).execute(&store.pool).await?;
    Ok(())
}
