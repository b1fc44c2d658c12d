//! The way of a notice to its targets. Any daemon may take any step of it.

use std::time::Duration;

use uuid::Uuid;

use super::sealing::Place;
use super::time::whole_milliseconds;
use super::{Notice, Result, StackId, Store};

const NOTICES_AT_ONCE: i64 = 1000;

/// One attempt to bring a notice to a target.
#[derive(sqlx::FromRow)]
pub struct Delivery {
    /// The same at each attempt.
    pub id: String,
    stack_id: StackId,
    /// `None` once a rename has given the stack's name to another, and dropped it.
    pub stack: Option<StackId>,
    /// This one included.
    pub attempts: i32,
    key_id: String,
    sealed: Vec<u8>,
}

#[derive(sqlx::FromRow)]
pub struct Expired {
    pub id: String,
    pub target: String,
    pub stack: Option<String>,
    pub attempts: i32,
}

/// Turns notices into deliveries. `targets` gives the names of those who want a notice, each with
/// the time after which it is given up.
pub async fn address_notices<'a>(
    store: &Store,
    targets: impl Fn(&Notice) -> Vec<(&'a str, Duration)>,
) -> Result<()> {
    let mut transaction = store.pool.begin().await?;
    // To skip what another daemon has locked would let a later notice overtake it.
    let notices = sqlx::query_as(
        "DELETE FROM notices WHERE id IN (SELECT id FROM notices ORDER BY id LIMIT $1 FOR UPDATE)
         RETURNING id, stack_id, key_id, sealed",
    );
    let notices: Vec<(i64, StackId, String, Vec<u8>)> =
        notices.bind(NOTICES_AT_ONCE).fetch_all(&mut *transaction).await?;
    for (id, stack, key_id, sealed) in notices {
        let notice = store.unseal(Place::Notice(stack), key_id.clone(), sealed.clone());
        // One that is damaged must not hold up all the others.
        let notice = notice.inspect_err(|error| tracing::error!("a notice is lost: {error}"));
        for (target, patience) in notice.as_ref().map(&targets).unwrap_or_default() {
            sqlx::query(
                "INSERT INTO deliveries (id, target, stack_id, notice_id, key_id, sealed, expires_at)
                 VALUES ($1, $2, $3, $4, $5, $6, now() + $7)",
            )
            .bind(Uuid::new_v4().to_string())
            .bind(target)
            .bind(stack)
            .bind(id)
            .bind(&key_id)
            .bind(&sealed)
            .bind(whole_milliseconds(patience))
            .execute(&mut *transaction)
            .await?;
        }
    }
    Ok(transaction.commit().await?)
}

/// The oldest delivery that is due and is the first of its stack. Nobody else gets it for `lease`.
pub async fn claim_delivery(
    store: &Store,
    target: &str,
    lease: Duration,
) -> Result<Option<Delivery>> {
    let query = sqlx::query_as(
        "UPDATE deliveries SET sending = true, due_at = now() + $2, attempts = attempts + 1
         WHERE id = (
             SELECT id FROM deliveries AS this
             WHERE target = $1 AND due_at <= now() AND NOT EXISTS (
                 SELECT FROM deliveries WHERE target = $1 AND stack_id = this.stack_id
                     AND notice_id < this.notice_id)
             ORDER BY notice_id LIMIT 1 FOR UPDATE SKIP LOCKED)
         RETURNING id, stack_id, attempts, key_id, sealed,
             (SELECT id FROM stacks WHERE id = stack_id) AS stack",
    );
    Ok(query.bind(target).bind(lease).fetch_optional(&store.pool).await?)
}

pub fn notice_of(store: &Store, delivery: &Delivery) -> Result<Notice> {
    let Delivery { stack_id, key_id, sealed, .. } = delivery;
    store.unseal(Place::Notice(*stack_id), key_id.clone(), sealed.clone())
}

pub async fn end_delivery(store: &Store, delivery: &Delivery) -> Result<()> {
    let query = sqlx::query("DELETE FROM deliveries WHERE id = $1");
    query.bind(&delivery.id).execute(&store.pool).await?;
    Ok(())
}

/// Does nothing if another daemon has claimed it since.
pub async fn postpone_delivery(store: &Store, delivery: &Delivery, wait: Duration) -> Result<()> {
    sqlx::query(
        "UPDATE deliveries SET sending = false, due_at = now() + $3
         WHERE id = $1 AND attempts = $2",
    )
    .bind(&delivery.id)
    .bind(delivery.attempts)
    .bind(whole_milliseconds(wait))
    .execute(&store.pool)
    .await?;
    Ok(())
}

/// Removes the deliveries whose time is up, but for those that are being sent.
pub async fn expire_deliveries(store: &Store) -> Result<Vec<Expired>> {
    let query = sqlx::query_as(
        "DELETE FROM deliveries WHERE id IN (
             SELECT id FROM deliveries WHERE expires_at < now() AND (NOT sending OR due_at < now())
             FOR UPDATE SKIP LOCKED)
         RETURNING id, target, attempts, (SELECT name FROM stacks WHERE id = stack_id) AS stack",
    );
    Ok(query.fetch_all(&store.pool).await?)
}
