//! The daemons that share a database: which are there, and which reports on which stack.

use std::collections::HashSet;

use sqlx::{Executor, PgConnection};

use super::connect::takes_writes;
use super::{Result, Store};

/// Shows that this process exists, also while it is frozen.
pub struct Presence {
    holder: String,
    connection: Option<PgConnection>,
}

impl Presence {
    pub fn new(holder: &str) -> Self {
        Self { holder: holder.to_owned(), connection: None }
    }

    /// Gives how many more stacks this replica holds than its share. This is also what leads the
    /// store to the new primary after a fail-over.
    pub async fn renew(&mut self, store: &Store) -> Result<i64> {
        let mut kept = self.connection.take();
        if let Some(connection) = &mut kept
            && !takes_writes(connection).await.unwrap_or(false)
        {
            kept = None;
        }
        let mut connection = match kept {
            Some(connection) => connection,
            None => {
                let mut connection = store.connect().await?;
                // A host that loses power closes no connection, and would be waited for.
                let probes = sqlx::raw_sql(
                    "SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 5;
                     SET tcp_keepalives_count = 3; SET tcp_user_timeout = '20s'",
                );
                connection.execute(probes).await?;
                // An earlier connection that the server has not given up yet may still have the lock.
                let lock = sqlx::query("SELECT pg_advisory_lock(presence_lock($1))");
                let evict = sqlx::query(
                    "SELECT pg_terminate_backend(pid) FROM pg_locks
                     WHERE locktype = 'advisory' AND mode = 'ExclusiveLock' AND objsubid = 1
                         AND (classid::bigint << 32 | objid::bigint) = presence_lock($1)",
                );
                evict.bind(&self.holder).execute(&mut connection).await?;
                lock.bind(&self.holder).execute(&mut connection).await?;
                connection
            }
        };
        let query = sqlx::query_scalar(
            "WITH forgotten AS (
                 DELETE FROM replicas WHERE alive_until < now() - interval '1 day' AND holder <> $1),
             seen AS (
                 INSERT INTO replicas VALUES ($1, now() + $2)
                 ON CONFLICT (holder) DO UPDATE SET alive_until = excluded.alive_until)
             SELECT surplus($1)",
        );
        let surplus =
            query.bind(&self.holder).bind(store.lease_time).fetch_one(&mut connection).await?;
        self.connection = Some(connection);
        Ok(surplus)
    }
}

/// The stacks whose metrics `holder` gives: its own, and if it is the first of the replicas, those
/// that none of them holds.
pub async fn reported_by(store: &Store, holder: &str) -> Result<HashSet<String>> {
    let query = sqlx::query_scalar(
        "WITH live AS MATERIALIZED (
             SELECT holder FROM replicas
             WHERE holder = $1 OR (alive_until > now() AND is_present(holder)))
         SELECT name FROM stacks WHERE $1 = CASE
             WHEN holder = $1 OR holder IN (SELECT holder FROM live) THEN holder
             ELSE coalesce((SELECT min(holder) FROM live), $1) END",
    );
    Ok(query.bind(holder).fetch_all(&store.pool).await?.into_iter().collect())
}
