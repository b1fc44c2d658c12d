//! Which keys a database needs, and which the daemons on it have.

use std::time::Duration;

use sqlx::{Connection, PgConnection};

use super::cipher::{self, Sealed};
use super::sealing::Place;
use super::{Cipher, CipherError, Result, Store};

/// A daemon that has not been heard of for this long is taken for dead.
pub(super) const PRESENCE: Duration = Duration::from_secs(30);

const ANNOUNCE: &str = "
    WITH needed AS (INSERT INTO encryption_keys (id) VALUES ($2) ON CONFLICT DO NOTHING),
        dead AS (DELETE FROM key_users WHERE id IN (
            SELECT id FROM key_users WHERE id <> $1 AND seen_at < now() - $4 FOR UPDATE SKIP LOCKED))
    INSERT INTO key_users (id, seals, reads) VALUES ($1, $2, $3)
    ON CONFLICT (id) DO UPDATE SET seen_at = now()";

/// Refuses keys that cannot read all that is stored, and a key that a running daemon could not
/// read. Gives `cipher` the database's key for digests.
pub(super) async fn admit(
    connection: &mut PgConnection,
    user: &str,
    mut cipher: Cipher,
) -> Result<Cipher> {
    let mut transaction = connection.begin().await?;
    sqlx::query("LOCK TABLE encryption_keys").execute(&mut *transaction).await?;
    let needed: Vec<String> =
        sqlx::query_scalar("SELECT id FROM encryption_keys").fetch_all(&mut *transaction).await?;
    needed.iter().try_for_each(|id| cipher.require(id))?;
    let is_strange = sqlx::query_scalar(
        "SELECT EXISTS (SELECT FROM key_users WHERE seen_at >= now() - $2 AND $1 <> ALL(reads))",
    );
    if is_strange.bind(cipher.key_id()).bind(PRESENCE).fetch_one(&mut *transaction).await? {
        return Err(CipherError::Unshared(cipher.key_id().to_owned(), PRESENCE.as_secs()).into());
    }

    let place = Place::DigestKey.to_string();
    let stored = sqlx::query_as("SELECT key_id, sealed FROM digest_key");
    let digest_key = match stored.fetch_optional(&mut *transaction).await? {
        Some((key_id, bytes)) => cipher.open(place.as_bytes(), &Sealed { key_id, bytes })?,
        None => {
            let digest_key = cipher::random::<64>()?.to_vec();
            let Sealed { key_id, bytes } = cipher.seal(place.as_bytes(), &digest_key)?;
            let insert = sqlx::query("INSERT INTO digest_key (key_id, sealed) VALUES ($1, $2)");
            insert.bind(key_id).bind(bytes).execute(&mut *transaction).await?;
            digest_key
        }
    };
    cipher.digest_with(&digest_key)?;
    announce(&mut transaction, user, &cipher).await?;
    transaction.commit().await?;
    Ok(cipher)
}

async fn announce(connection: &mut PgConnection, user: &str, cipher: &Cipher) -> Result<()> {
    let query = sqlx::query(ANNOUNCE).bind(user).bind(cipher.key_id()).bind(cipher.key_ids());
    query.bind(PRESENCE).execute(connection).await?;
    Ok(())
}

/// Says that this daemon still seals with its key. It must be repeated well within [`PRESENCE`].
pub async fn announce_own(store: &Store) -> Result<()> {
    announce(&mut *store.pool.acquire().await?, &store.key_user, &store.cipher).await
}

pub(super) async fn withdraw_own(store: &Store) -> Result<()> {
    let query = sqlx::query("DELETE FROM key_users WHERE id = $1").bind(&*store.key_user);
    query.execute(&store.pool).await?;
    Ok(())
}

/// The keys that the database needs besides this daemon's own, each with whether a running
/// daemon still seals with it.
pub async fn others(store: &Store) -> Result<Vec<(String, bool)>> {
    let query = sqlx::query_as(
        "SELECT id, id IN (SELECT seals FROM key_users WHERE seen_at >= now() - $2)
         FROM encryption_keys WHERE id <> $1",
    );
    Ok(query.bind(store.cipher.key_id()).bind(PRESENCE).fetch_all(&store.pool).await?)
}
