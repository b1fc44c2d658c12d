//! The browsers that have signed in. Only the hash of a cookie is kept.

use std::time::Duration;

use serde_json::json;

use super::audit::{self, AuditEntry};
use super::{Result, Store};

pub struct NewSession<'a> {
    pub hash: [u8; 32],
    /// `None` for the admin token.
    pub token: Option<&'a str>,
    pub lifetime: Duration,
}

#[derive(sqlx::FromRow)]
pub struct Session {
    pub hash: Vec<u8>,
    /// `None` for the admin token.
    pub token: Option<String>,
}

/// Also forgets the sessions that have expired.
pub async fn start(store: &Store, session: &NewSession<'_>, by: &str) -> Result<()> {
    let mut transaction = store.pool.begin().await?;
    let query = sqlx::query(
        "WITH forgotten AS (DELETE FROM sessions WHERE expires_at <= now())
         INSERT INTO sessions VALUES ($1, $2, now() + $3)",
    );
    let query = query.bind(session.hash).bind(session.token).bind(session.lifetime);
    query.execute(&mut *transaction).await?;
    let entry = AuditEntry { actor: by, action: "session.start", detail: json!({}) };
    audit::record(&mut transaction, None, &entry).await?;
    Ok(transaction.commit().await?)
}

/// One that has any of these hashes, and has not expired.
pub async fn find(store: &Store, hashes: &[&[u8]]) -> Result<Option<Session>> {
    let query =
        sqlx::query_as("SELECT * FROM sessions WHERE hash = ANY($1) AND expires_at > now()");
    Ok(query.bind(hashes).fetch_optional(&store.pool).await?)
}

pub async fn end(store: &Store, hash: &[u8]) -> Result<()> {
    sqlx::query("DELETE FROM sessions WHERE hash = $1").bind(hash).execute(&store.pool).await?;
    Ok(())
}
