//! Named API tokens. Only the hash of a secret is kept, and the database's clock decides expiry.

use jiff::Timestamp;
use serde_json::json;

use super::audit::{self, AuditEntry};
use super::time::Time;
use super::{Page, Result, Role, Scope, Store, TokenStatus};

/// A named token, without its secret.
#[derive(sqlx::FromRow)]
pub struct Token {
    pub name: String,
    pub role: Role,
    pub stacks: Scope,
    pub status: TokenStatus,
    pub created_at: Time,
    pub created_by: String,
    pub expires_at: Option<Time>,
    pub revoked_at: Option<Time>,
    pub revoked_by: Option<String>,
}

pub struct NewToken {
    pub name: String,
    pub hash: [u8; 32],
    pub role: Role,
    pub stacks: Scope,
    pub expires_at: Option<Timestamp>,
}

#[derive(Default)]
struct Filter<'a> {
    hash: Option<&'a [u8]>,
    name: Option<&'a str>,
    /// Keeps the tokens that it covers.
    within: Option<&'a Scope>,
}

/// Also one that has expired or is revoked.
pub async fn with_hash(store: &Store, hash: &[u8]) -> Result<Option<Token>> {
    select_token(store, Filter { hash: Some(hash), ..Filter::default() }).await
}

/// `None` also for one that `within` does not cover.
pub async fn find(store: &Store, name: &str, within: &Scope) -> Result<Option<Token>> {
    select_token(store, Filter { hash: None, name: Some(name), within: Some(within) }).await
}

/// Those that `within` covers, by name.
pub async fn list(store: &Store, within: &Scope, page: &Page<String>) -> Result<Vec<Token>> {
    select_tokens(store, Filter { within: Some(within), ..Filter::default() }, page).await
}

/// False if a token has ever had the name, in any case.
pub async fn create(store: &Store, token: &NewToken, by: &str) -> Result<bool> {
    let NewToken { name, hash, role, stacks, expires_at } = token;
    let mut transaction = store.pool.begin().await?;
    let inserted = sqlx::query(
        "INSERT INTO tokens (name, hash, role, stacks, expires_at, created_by)
         VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING",
    )
    .bind(name)
    .bind(hash.as_slice())
    .bind(role)
    .bind(stacks)
    .bind(expires_at.map(Time))
    .bind(by)
    .execute(&mut *transaction)
    .await?;
    if inserted.rows_affected() == 0 {
        return Ok(false);
    }
    let detail = json!({ "name": name, "role": role, "stacks": stacks, "expires_at": expires_at });
    let entry = AuditEntry { actor: by, action: "token.create", detail };
    audit::record(&mut transaction, None, &entry).await?;
    transaction.commit().await?;
    Ok(true)
}

/// One that is revoked already stays as it is.
pub async fn revoke(store: &Store, name: &str, by: &str) -> Result<()> {
    let mut transaction = store.pool.begin().await?;
    let update = sqlx::query(
        "UPDATE tokens SET revoked_at = now(), revoked_by = $2
         WHERE name = $1 AND revoked_at IS NULL",
    );
    if update.bind(name).bind(by).execute(&mut *transaction).await?.rows_affected() == 1 {
        let detail = json!({ "name": name });
        let entry = AuditEntry { actor: by, action: "token.revoke", detail };
        audit::record(&mut transaction, None, &entry).await?;
    }
    Ok(transaction.commit().await?)
}

async fn select_token(store: &Store, filter: Filter<'_>) -> Result<Option<Token>> {
    Ok(select_tokens(store, filter, &Page { after: None, limit: 1 }).await?.pop())
}

async fn select_tokens(
    store: &Store,
    filter: Filter<'_>,
    page: &Page<String>,
) -> Result<Vec<Token>> {
    let tokens = sqlx::query_as(
        "SELECT *, CASE WHEN revoked_at IS NOT NULL THEN 'revoked'
             WHEN expires_at <= now() THEN 'expired' ELSE 'active' END AS status
         FROM tokens
         WHERE ($1::bytea IS NULL OR hash = $1) AND ($2::text IS NULL OR name = $2)
             AND ($3::text[] IS NULL OR stacks IS NOT NULL AND NOT EXISTS (
                 SELECT FROM unnest(stacks) AS pattern WHERE NOT pattern ~ ANY($3)))
             AND ($4::text IS NULL OR name > $4)
         ORDER BY name LIMIT $5",
    )
    // A plan that is made once for all filters could use no index.
    .persistent(false)
    .bind(filter.hash)
    .bind(filter.name)
    .bind(filter.within.and_then(Scope::regexes))
    .bind(&page.after)
    .bind(page.limit);
    Ok(tokens.fetch_all(&store.pool).await?)
}
