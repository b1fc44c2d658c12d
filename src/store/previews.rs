//! What Git hosts have asked for: fetches, and a queue of previews. No stack's lease is involved.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::plans::ChunkedPlan;
use super::sealing::Place;
use super::time::{Time, whole_milliseconds};
use super::{Conclusion, LEASE_TIME, Result, RunId, StackId, Store};
use crate::runner::PlanDocument;
use crate::source::git::Commit;

/// One attempt at one request.
#[derive(Clone, sqlx::FromRow)]
pub struct PreviewLease {
    id: i64,
    holder: String,
    pub repository: String,
    pub number: i64,
    pub branch: String,
    /// As the host told it. The branch says what is planned.
    pub commit_id: String,
    /// With this one.
    pub attempts: i32,
    key_id: Option<String>,
    sealed: Option<Vec<u8>>,
}

/// A preview of one stack that has ended.
pub struct PreviewRun<'a> {
    pub stack: StackId,
    pub pull_request: i64,
    pub commit: &'a Commit,
    pub began: Timestamp,
    pub end: &'a Conclusion,
    pub plan: Option<&'a PlanDocument>,
}

pub async fn note_push(store: &Store, repository: &str) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO pushes VALUES ($1)
         ON CONFLICT (repository) DO UPDATE SET serial = pushes.serial + 1",
    );
    query.bind(repository).execute(&store.pool).await?;
    Ok(())
}

/// How many pushes each repository has told of.
pub async fn pushes(store: &Store) -> Result<Vec<(String, i64)>> {
    Ok(sqlx::query_as("SELECT repository, serial FROM pushes").fetch_all(&store.pool).await?)
}

/// Replaces an earlier request of the same pull request.
pub async fn request(
    store: &Store,
    repository: &str,
    number: i64,
    branch: &str,
    commit: &str,
) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO previews (repository, number, branch, commit_id) VALUES ($1, $2, $3, $4)
         ON CONFLICT (repository, number) DO UPDATE SET id = DEFAULT, branch = $3,
             commit_id = $4, attempts = 0, due_at = now(), key_id = NULL, sealed = NULL",
    );
    query.bind(repository).bind(number).bind(branch).bind(commit).execute(&store.pool).await?;
    Ok(())
}

pub async fn withdraw(store: &Store, repository: &str, number: i64) -> Result<()> {
    let query = sqlx::query("DELETE FROM previews WHERE repository = $1 AND number = $2");
    query.bind(repository).bind(number).execute(&store.pool).await?;
    Ok(())
}

/// The longest-waiting request of these repositories. Working folders are on their holder's disk,
/// so `daemon` gets none of a repository whose stacks only others hold.
pub async fn take(
    store: &Store,
    daemon: &str,
    repositories: &[&str],
) -> Result<Option<PreviewLease>> {
    let query = sqlx::query_as(
        "UPDATE previews SET holder = $1, lease_until = now() + $2, attempts = attempts + 1
         WHERE id = (
             SELECT id FROM previews
             WHERE repository = ANY($3) AND due_at <= now()
                 AND (holder IS NULL OR lease_until < now())
                 AND (SELECT coalesce(bool_or(stacks.holder = $4), true) FROM stacks
                      WHERE stacks.repository = previews.repository
                          AND held_until(stacks) > now())
             ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED)
         RETURNING *",
    );
    let query = query.bind(uuid::Uuid::new_v4().to_string()).bind(LEASE_TIME);
    Ok(query.bind(repositories).bind(daemon).fetch_optional(&store.pool).await?)
}

/// False once the request is replaced, withdrawn or taken over.
pub async fn renew(store: &Store, lease: &PreviewLease) -> Result<bool> {
    let query = sqlx::query_scalar(
        "UPDATE previews SET lease_until = now() + $2 WHERE holder = $1 RETURNING id",
    );
    let id = query.bind(&lease.holder).bind(LEASE_TIME).fetch_optional(&store.pool).await?;
    Ok(id == Some(lease.id))
}

/// False, as for [`Store::renew_preview`], if the result is no longer wanted.
pub async fn keep_result(
    store: &Store,
    lease: &PreviewLease,
    result: &impl Serialize,
) -> Result<bool> {
    let sealed = store.seal(Place::Preview(lease.id), result)?;
    let query =
        sqlx::query("UPDATE previews SET key_id = $3, sealed = $4 WHERE id = $1 AND holder = $2");
    let query = query.bind(lease.id).bind(&lease.holder).bind(store.cipher.key_id());
    Ok(query.bind(sealed).execute(&store.pool).await?.rows_affected() == 1)
}

/// What an earlier attempt kept.
pub fn result<T: DeserializeOwned>(store: &Store, lease: &PreviewLease) -> Result<Option<T>> {
    let (key_id, sealed) = (lease.key_id.clone(), lease.sealed.clone());
    store.unseal_or_default(Place::Preview(lease.id), key_id, sealed)
}

/// Ends the request, or leaves it for another attempt. One that replaced it is due at once.
pub async fn give_back(
    store: &Store,
    lease: &PreviewLease,
    again_in: Option<Duration>,
) -> Result<()> {
    if again_in.is_none() {
        let query = sqlx::query("DELETE FROM previews WHERE id = $1 AND holder = $2");
        query.bind(lease.id).bind(&lease.holder).execute(&store.pool).await?;
    }
    let query = sqlx::query(
        "UPDATE previews SET holder = NULL, lease_until = NULL,
             due_at = CASE WHEN id = $1 THEN now() + $3 ELSE due_at END
         WHERE holder = $2",
    );
    let wait = whole_milliseconds(again_in.unwrap_or_default());
    query.bind(lease.id).bind(&lease.holder).bind(wait).execute(&store.pool).await?;
    Ok(())
}

/// The run appears whole and finished, so nothing can interrupt, supersede or approve it.
pub async fn record(store: &Store, run: &PreviewRun<'_>) -> Result<RunId> {
    let plan = run.plan.map(|plan| ChunkedPlan::new(store, plan));
    let mut transaction = store.pool.begin().await?;
    let id = sqlx::query_scalar(
        "INSERT INTO runs (stack_id, basis, trigger, status, pull_request, commit_id,
             commit_author, commit_subject, created_at)
         SELECT id, 'preview', 'preview', $2, $3, $4, $5, $6, $7
         FROM stacks WHERE id = $1 FOR NO KEY UPDATE RETURNING id",
    )
    .bind(run.stack)
    .bind(run.end.phase.status())
    .bind(run.pull_request)
    .bind(&run.commit.id)
    .bind(&run.commit.author)
    .bind(&run.commit.subject)
    .bind(Time(run.began))
    .fetch_one(&mut *transaction)
    .await?;
    if let Some(plan) = plan {
        plan.write(store, &mut transaction, run.stack, id).await?;
    }
    sqlx::query("UPDATE runs SET finished_at = now(), notes_key_id = $2, notes = $3 WHERE id = $1")
        .bind(id)
        .bind(store.cipher.key_id())
        .bind(store.seal(Place::Notes(id), &run.end.notes)?)
        .execute(&mut *transaction)
        .await?;
    transaction.commit().await?;
    Ok(id)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::roster;
    use crate::store::{Member, TestDatabase};

    #[tokio::test]
    async fn one_daemon_takes_a_request_and_a_newer_one_replaces_it() {
        let (_database, store) = TestDatabase::with_stacks(&[]).await;
        let member = Member { name: "app".into(), repository: "infra".into(), ..Member::default() };
        roster::register(&store, &[member]).await.unwrap();
        store.acquire("app", "here").await.unwrap().unwrap();
        let take = async |daemon| take(&store, daemon, &["infra"]).await.unwrap();

        request(&store, "infra", 7, "topic", "old").await.unwrap();
        assert!(take("elsewhere").await.is_none());
        let old = take("here").await.unwrap();
        assert!(renew(&store, &old).await.unwrap());
        request(&store, "infra", 7, "topic", "new").await.unwrap();
        assert!(take("here").await.is_none());
        assert!(!renew(&store, &old).await.unwrap());
        assert!(!keep_result(&store, &old, &"stale").await.unwrap());
        give_back(&store, &old, None).await.unwrap();

        let new = take("here").await.unwrap();
        assert_eq!((&*new.commit_id, new.attempts), ("new", 1));
        assert!(keep_result(&store, &new, &"result").await.unwrap());
        // As if its daemon had died.
        sqlx::query("UPDATE previews SET lease_until = now()").execute(&store.pool).await.unwrap();
        let again = take("here").await.unwrap();
        assert!(!renew(&store, &new).await.unwrap());
        assert_eq!(result(&store, &again).unwrap(), Some("result".to_owned()));
        // The wait until a date in `Retry-After` has nanoseconds.
        give_back(&store, &again, Some(Duration::new(3600, 1))).await.unwrap();
        assert!(take("here").await.is_none());

        request(&store, "infra", 7, "topic", "last").await.unwrap();
        let last = take("here").await.unwrap();
        withdraw(&store, "infra", 7).await.unwrap();
        assert!(!renew(&store, &last).await.unwrap());
    }
}
