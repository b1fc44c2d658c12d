//! The daemons that share a database: which are there, and which reports on which stack.

use std::collections::HashSet;

use sqlx::{Executor, PgConnection};

use super::{Result, StackId, Store};

/// Shows that this process exists, also while it is frozen.
pub struct Presence {
    holder: String,
    connection: Option<PgConnection>,
}

/// What a replica learns as it renews its leases. An idle one asks for little else.
#[derive(Default, sqlx::FromRow)]
pub struct Heartbeat {
    /// How many more stacks it holds than its share. 0 if it is alone.
    pub surplus: i64,
    /// Those of the stacks that it works on which it still holds.
    pub held: Vec<StackId>,
    /// The names of its stacks that someone wants reconciled.
    pub requested: Vec<String>,
    /// The names of its stacks whose objects an event has named.
    pub hinted: Vec<String>,
    /// Whether any notification is still to be sent.
    pub has_notifications: bool,
    /// The names of the stacks that no live replica holds. Empty unless it has asked.
    pub free: Vec<String>,
}

impl Presence {
    pub fn new(holder: &str) -> Self {
        Self { holder: holder.to_owned(), connection: None }
    }

    /// Extends all of its leases by writing one row, on a connection of its own, so that no locked
    /// stack and no busy pool can hold it up. This also leads the store to a new primary.
    pub async fn renew(
        &mut self,
        store: &Store,
        working: &[StackId],
        lists_free: bool,
    ) -> Result<Heartbeat> {
        let holder = &self.holder;
        // After a fail-over, the connection is broken or takes no writes.
        if let Some(mut kept) = self.connection.take()
            && let Ok(heartbeat) = beat(&mut kept, store, holder, working, lists_free).await
        {
            self.connection = Some(kept);
            return Ok(heartbeat);
        }
        let mut connection = connect_as(store, holder).await?;
        let heartbeat = beat(&mut connection, store, holder, working, lists_free).await?;
        self.connection = Some(connection);
        Ok(heartbeat)
    }
}

/// A connection that holds the lock by which `holder` is present.
async fn connect_as(store: &Store, holder: &str) -> Result<PgConnection> {
    let mut connection = store.connect().await?;
    // A host that loses power closes no connection, and would be waited for. And planning a
    // heartbeat anew would cost more than running it.
    let settings = sqlx::raw_sql(
        "SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 5;
         SET tcp_keepalives_count = 3; SET tcp_user_timeout = '20s';
         SET plan_cache_mode = force_generic_plan; SET jit = off",
    );
    connection.execute(settings).await?;
    // An earlier connection that the server has not given up yet may still have the lock.
    let lock = sqlx::query("SELECT pg_advisory_lock(presence_lock($1))");
    let evict = sqlx::query(
        "SELECT pg_terminate_backend(pid) FROM pg_locks
         WHERE locktype = 'advisory' AND mode = 'ExclusiveLock' AND objsubid = 1
             AND (classid::bigint << 32 | objid::bigint) = presence_lock($1)",
    );
    evict.bind(holder).execute(&mut connection).await?;
    lock.bind(holder).execute(&mut connection).await?;
    Ok(connection)
}

async fn beat(
    connection: &mut PgConnection,
    store: &Store,
    holder: &str,
    working: &[StackId],
    lists_free: bool,
) -> Result<Heartbeat> {
    let query = sqlx::query_as(
        "WITH forgotten AS (
             DELETE FROM replicas WHERE alive_until < now() - interval '1 day' AND holder <> $1),
         seen AS (
             INSERT INTO replicas VALUES ($1, now() + $2)
             ON CONFLICT (holder) DO UPDATE SET alive_until = excluded.alive_until),
         live AS (SELECT holder FROM replicas WHERE alive_until > now() AND holder <> $1)
         SELECT CASE WHEN EXISTS (SELECT FROM live) THEN surplus($1) ELSE 0 END AS surplus,
             ARRAY(SELECT id FROM stacks WHERE id = ANY($3) AND holder = $1) AS held,
             ARRAY(SELECT name FROM stacks WHERE check_requested AND holder = $1) AS requested,
             ARRAY(SELECT name FROM stacks
                   WHERE holder = $1 AND id IN (SELECT stack_id FROM hints WHERE NOT is_taken)) AS hinted,
             EXISTS (SELECT FROM notices) OR EXISTS (SELECT FROM deliveries) AS has_notifications,
             ARRAY(SELECT name FROM stacks
                   WHERE $4 AND configured AND NOT gone AND client_lock IS NULL
                       AND (holder IS NULL OR holder <> $1 AND lease_until < now()
                           AND holder NOT IN (SELECT holder FROM live))) AS free",
    );
    let query = query.bind(holder).bind(store.lease_time).bind(working).bind(lists_free);
    Ok(query.fetch_one(connection).await?)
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
