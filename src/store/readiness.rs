//! Whether the database takes writes.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::{Result, Store, StoreError};

const TIMEOUT: Duration = Duration::from_secs(2);

/// When the last test that succeeded began.
#[derive(Default)]
pub(super) struct LastWrite(Mutex<Option<Instant>>);

/// Commits this daemon's own row unchanged. PostgreSQL reuses the space within the row's page,
/// so nothing grows. Callers that wait at the same time share one write.
pub async fn test_write(store: &Store) -> Result<()> {
    let asked = Instant::now();
    let test = async {
        let mut last = store.last_write.0.lock().await;
        if last.is_none_or(|began| began <= asked) {
            let began = Instant::now();
            let write = sqlx::query("UPDATE key_users SET seen_at = seen_at WHERE id = $1");
            write.bind(&*store.key_user).execute(&store.pool).await?;
            *last = Some(began);
        }
        Ok(())
    };
    tokio::time::timeout(TIMEOUT, test).await.map_err(|_| StoreError::Timeout)?
}

#[cfg(test)]
mod tests {
    use super::test_write;
    use crate::store::TestDatabase;

    #[tokio::test]
    async fn each_test_is_a_committed_write_that_leaves_nothing_behind() {
        let (_database, store) = TestDatabase::with_stacks(&[]).await;
        let look = async || {
            let query = sqlx::query_as::<_, (String, String, i64)>(
                "SELECT xmin::text, key_users::text, pg_total_relation_size('key_users') FROM key_users",
            );
            query.fetch_one(&store.pool).await.unwrap()
        };
        let (mut writer, row, size) = look().await;
        // A page holds fewer versions of the row than this.
        for _ in 0..200 {
            test_write(&store).await.unwrap();
            let now = look().await;
            assert_ne!(now.0, writer);
            assert_eq!((&now.1, now.2), (&row, size));
            writer = now.0;
        }
    }
}
