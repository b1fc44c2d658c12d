//! The browsers and command lines that have signed in. Only the hash of a secret is kept.

use std::time::Duration;

use serde_json::json;

use super::audit::{self, AuditEntry};
use super::{Result, SessionEnd, Store};

pub const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// How long after its end a session can still say why it ended.
pub const MEMORY: Duration = Duration::from_secs(7 * 24 * 3600);

/// With neither a token nor a person, it is the admin token's.
pub struct NewSession<'a> {
    pub hash: [u8; 32],
    pub token: Option<&'a str>,
    pub person_id: Option<i64>,
    pub is_command_line: bool,
}

#[derive(sqlx::FromRow)]
pub struct Session {
    pub hash: Vec<u8>,
    pub token: Option<String>,
    pub person_id: Option<i64>,
    pub is_command_line: bool,
    #[sqlx(rename = "end")]
    pub ended: Option<SessionEnd>,
}

/// False if there has been one with that hash. Also forgets the sessions that ended long ago.
pub async fn start(store: &Store, session: &NewSession<'_>, by: &str) -> Result<bool> {
    let mut transaction = store.pool.begin().await?;
    let query = sqlx::query(
        "WITH forgotten AS (DELETE FROM sessions WHERE expires_at <= now() - $6)
         INSERT INTO sessions (hash, token, person_id, is_command_line, expires_at)
         VALUES ($1, $2, $3, $4, now() + $5) ON CONFLICT DO NOTHING",
    );
    let query = query.bind(session.hash).bind(session.token).bind(session.person_id);
    let query = query.bind(session.is_command_line).bind(LIFETIME).bind(MEMORY);
    if query.execute(&mut *transaction).await?.rows_affected() == 0 {
        return Ok(false);
    }
    let detail = if session.is_command_line { json!({ "command_line": true }) } else { json!({}) };
    let entry = AuditEntry { actor: by, action: "session.start", detail };
    audit::record(&mut transaction, None, &entry).await?;
    transaction.commit().await?;
    Ok(true)
}

/// One that has any of these hashes, even if it has ended.
pub async fn find(store: &Store, hashes: &[&[u8]]) -> Result<Option<Session>> {
    let query = sqlx::query_as(
        r#"SELECT *, coalesce(ended, CASE WHEN expires_at <= now() THEN 'expired' END) AS "end"
           FROM sessions WHERE hash = ANY($1)"#,
    );
    Ok(query.bind(hashes).fetch_optional(&store.pool).await?)
}

pub async fn end(store: &Store, hash: &[u8], why: SessionEnd) -> Result<()> {
    let query = sqlx::query(
        "UPDATE sessions SET ended = $2, expires_at = now() WHERE hash = $1 AND expires_at > now()",
    );
    query.bind(hash).bind(why).execute(&store.pool).await?;
    Ok(())
}
