//! Those who have signed in through the identity provider, as that last described them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::sealing::Place;
use super::time::whole_milliseconds;
use super::{Result, SessionEnd, Store};
use crate::settings::Principal;

/// What the provider says of a person.
pub struct Profile {
    pub subject: String,
    pub name: String,
    pub groups: Vec<String>,
    pub tokens: ProviderTokens,
}

/// Stored data has this form.
#[derive(Default, Serialize, Deserialize)]
pub struct ProviderTokens {
    pub access: String,
    pub refresh: Option<String>,
}

#[derive(sqlx::FromRow)]
pub struct Person {
    #[sqlx(flatten)]
    pub principal: Principal,
    pub issuer: String,
    pub subject: String,
    /// Whether the provider has described them within the time that was asked about.
    pub is_confirmed: bool,
}

/// Gives the person's id.
pub async fn save(store: &Store, issuer: &str, profile: &Profile) -> Result<i64> {
    let mut transaction = store.pool.begin().await?;
    let query = sqlx::query_scalar(
        "INSERT INTO people (issuer, subject, name, groups) VALUES ($1, $2, $3, $4)
         ON CONFLICT (issuer, subject) DO UPDATE
             SET name = $3, groups = $4, confirmed_at = now(), confirming_until = NULL
         RETURNING id",
    );
    let query = query.bind(issuer).bind(&profile.subject).bind(&profile.name).bind(&profile.groups);
    let id = query.fetch_one(&mut *transaction).await?;
    let query = sqlx::query("UPDATE people SET key_id = $2, sealed = $3 WHERE id = $1").bind(id);
    let query =
        query.bind(store.cipher.key_id()).bind(store.seal(Place::Person(id), &profile.tokens)?);
    query.execute(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(id)
}

pub async fn find(store: &Store, id: i64, max_age: Duration) -> Result<Person> {
    let query = sqlx::query_as(
        "SELECT id AS person_id, name, groups, issuer, subject, confirmed_at > now() - $2 AS is_confirmed
         FROM people WHERE id = $1",
    );
    Ok(query.bind(id).bind(whole_milliseconds(max_age)).fetch_one(&store.pool).await?)
}

/// `None` if another request is asking the provider, or has just done so.
pub async fn begin_confirming(
    store: &Store,
    id: i64,
    max_age: Duration,
    limit: Duration,
) -> Result<Option<ProviderTokens>> {
    let query = sqlx::query_as(
        "UPDATE people SET confirming_until = now() + $3
         WHERE id = $1 AND confirmed_at <= now() - $2 AND coalesce(confirming_until < now(), true)
         RETURNING key_id, sealed",
    );
    let query = query.bind(id).bind(whole_milliseconds(max_age)).bind(limit);
    let row = query.fetch_optional(&store.pool).await?;
    row.map(|(key_id, sealed)| store.unseal_or_default(Place::Person(id), key_id, sealed))
        .transpose()
}

/// The provider has not answered. It may have replaced the `tokens` all the same.
pub async fn postpone_confirming(store: &Store, id: i64, tokens: &ProviderTokens) -> Result<()> {
    let query = sqlx::query(
        "UPDATE people SET confirming_until = NULL, key_id = $2, sealed = $3 WHERE id = $1",
    );
    let query =
        query.bind(id).bind(store.cipher.key_id()).bind(store.seal(Place::Person(id), tokens)?);
    query.execute(&store.pool).await?;
    Ok(())
}

/// The provider has refused, which ends all of the person's sessions.
pub async fn sign_out_everywhere(store: &Store, id: i64) -> Result<()> {
    let query = sqlx::query(
        "WITH ended AS (
             UPDATE sessions SET ended = $2, expires_at = now() WHERE person_id = $1 AND expires_at > now())
         UPDATE people SET confirming_until = NULL, key_id = NULL, sealed = NULL WHERE id = $1",
    );
    query.bind(id).bind(SessionEnd::NotConfirmed).execute(&store.pool).await?;
    Ok(())
}
