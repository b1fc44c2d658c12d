//! Pausing a stack: it is still checked, and nothing is applied.

use std::fmt;

use jiff::Timestamp;
use serde_json::json;

use super::audit::{self, AuditEntry};
use super::time::Time;
use super::{Result, StackId, Store};

/// While it lasts, the stack is checked and nothing is applied.
#[derive(Clone, Debug, PartialEq)]
pub struct Pause {
    pub by: String,
    pub reason: Option<String>,
    pub since: Time,
    pub until: Option<Time>,
}

#[derive(sqlx::FromRow)]
pub(super) struct PauseColumns {
    is_paused: bool,
    paused_by: Option<String>,
    paused_reason: Option<String>,
    paused_at: Option<Time>,
    paused_until: Option<Time>,
}

impl PauseColumns {
    pub fn in_force(self) -> Option<Pause> {
        let (by, since) = self.paused_by.zip(self.paused_at).filter(|_| self.is_paused)?;
        Some(Pause { by, since, reason: self.paused_reason, until: self.paused_until })
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "paused by {}", self.by)?;
        if let Some(Time(until)) = self.until {
            write!(f, " until {until:.0}")?;
        }
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}

/// Replaces any earlier pause. With `unless_paused` that stays and it gives false, unless this
/// only repeats it at once, as a double click does.
pub async fn begin(
    store: &Store,
    stack: StackId,
    by: &str,
    reason: Option<&str>,
    until: Option<Timestamp>,
    unless_paused: bool,
) -> Result<bool> {
    let mut transaction = store.pool.begin().await?;
    let query = sqlx::query(
        "UPDATE stacks SET paused_at = now(), paused_by = $2, paused_reason = $3,
             paused_until = $4, check_requested = true
         WHERE id = $1 AND NOT ($5 AND is_paused(stacks) AND NOT (
             paused_at > now() - interval '5 s' AND (paused_by, paused_reason, paused_until IS NULL)
                 IS NOT DISTINCT FROM ($2, $3, $4::timestamptz IS NULL)))",
    );
    let query = query.bind(stack).bind(by).bind(reason).bind(until.map(Time));
    if query.bind(unless_paused).execute(&mut *transaction).await?.rows_affected() == 0 {
        return Ok(false);
    }
    let detail = json!({ "reason": reason, "until": until });
    let entry = AuditEntry { actor: by, action: "stack.pause", detail };
    audit::record(&mut transaction, Some(stack), &entry).await?;
    transaction.commit().await?;
    Ok(true)
}

/// False if the stack is not paused.
pub async fn end(store: &Store, stack: StackId, by: &str) -> Result<bool> {
    let mut transaction = store.pool.begin().await?;
    let query = sqlx::query(
        "UPDATE stacks SET paused_at = NULL, check_requested = true,
             status = CASE WHEN status = 'applying' THEN status ELSE 'pending' END, reason = NULL
         WHERE id = $1 AND is_paused(stacks)",
    );
    if query.bind(stack).execute(&mut *transaction).await?.rows_affected() == 0 {
        return Ok(false);
    }
    let entry = AuditEntry { actor: by, action: "stack.resume", detail: json!({}) };
    audit::record(&mut transaction, Some(stack), &entry).await?;
    transaction.commit().await?;
    Ok(true)
}
