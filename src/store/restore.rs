//! Notices that the database was restored or has gone back in time, and so may lack what was applied.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::{Lease, Result, Store};

/// The highest count of applies that this replica has seen, kept in its data folder.
pub struct ApplyCounter {
    file: PathBuf,
    highest: Mutex<i64>,
}

impl ApplyCounter {
    pub fn open(data_dir: &Path) -> io::Result<Self> {
        let file = data_dir.join("apply-counter");
        let highest = match std::fs::read_to_string(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => 0,
            // A power cut may leave it empty.
            text => text?.trim().parse().unwrap_or(0),
        };
        Ok(Self { file, highest: Mutex::new(highest) })
    }

    /// Call it before a stack's state is trusted.
    pub async fn check(&self, store: &Store) -> Result<()> {
        let query = sqlx::query_as(
            "WITH noticed AS (
                 UPDATE database_identity SET restored_at = now(),
                     fingerprint = database_fingerprint(), counter = greatest(counter, $1)
                 WHERE counter < $1 OR fingerprint <> database_fingerprint() RETURNING true)
             SELECT counter, EXISTS (TABLE noticed) FROM database_identity",
        );
        let highest = *self.highest.lock();
        let (counter, is_news) = query.bind(highest).fetch_one(&store.pool).await?;
        if is_news {
            tracing::warn!(
                "the database was restored, or has gone back in time; each stack's plans wait for \
                 approval until it has converged"
            );
        }
        self.note(counter);
        Ok(())
    }

    /// Call it as an apply begins, and when it has ended.
    pub async fn advance(&self, store: &Store) -> Result<()> {
        let query = sqlx::query_scalar(
            "UPDATE database_identity SET counter = greatest(counter, $1) + 1,
                 restored_at = CASE WHEN counter < $1 THEN now() ELSE restored_at END
             RETURNING counter",
        );
        let highest = *self.highest.lock();
        self.note(query.bind(highest).fetch_one(&store.pool).await?);
        Ok(())
    }

    fn note(&self, counter: i64) {
        let mut highest = self.highest.lock();
        if counter > *highest {
            *highest = counter;
            if let Err(error) = self.write(counter) {
                tracing::warn!("cannot write {}: {error}", self.file.display());
            }
        }
    }

    fn write(&self, counter: i64) -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(self.file.parent().unwrap_or(&self.file))?;
        writeln!(draft, "{counter}")?;
        Ok(draft.persist(&self.file).map(drop)?)
    }
}

/// Says that the stack's state agrees with what exists, whatever was restored before.
pub async fn verify(lease: &Lease) -> Result<()> {
    let query = sqlx::query("UPDATE stacks SET verified_at = now() WHERE id = $1 AND fence = $2");
    query.bind(lease.stack).bind(lease.fence).execute(&lease.store.pool).await?;
    Ok(())
}
