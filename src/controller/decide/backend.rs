//! Nothing is planned or applied until the stack's state and its backend's are in step.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use super::{Command, Context, Ending, Flow, ReconcileResult, plans};
use crate::store::{BackendMode, Cause, ConditionType};

/// How soon a lock is looked at again.
const LOCK_POLL: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub enum BackendStatus {
    /// With the serial of the stack's state that the backend's copy agrees with.
    Ready(Option<u64>),
    /// Another program is at its ordinary work there.
    Busy(Cause),
    Blocked(Cause),
}

/// Gives an ending if the reconciliation cannot go on.
pub fn sync(cx: Context) -> Flow<Option<Ending>> {
    let Context { snapshot, reports, desired, now } = cx;
    let (stored, mode) = (&snapshot.stored, snapshot.stored.backend_mode);
    // Only a load tells whether it is to be watched, and a watched stack waits for no other.
    if !stored.owns_state() && reports.loaded.is_none() && desired.inputs.is_ok() {
        return Break(Command::Load);
    } else if mode == BackendMode::WrittenBack {
        let _ = plans::load(cx)?;
    }
    let has_backend = |loaded: &Result<super::Loaded, _>| {
        loaded.as_ref().is_ok_and(|it| it.has_backend || stored.backend_place.is_some())
    };
    let is_ahead = |agreed: Option<u64>| {
        mode == BackendMode::WrittenBack && agreed != Some(stored.serial.cast_unsigned())
    };
    let cause = match &reports.backend {
        None if matches!(mode, BackendMode::Watched | BackendMode::WrittenBack)
            || reports.loaded.as_ref().is_some_and(has_backend) =>
        {
            return Break(Command::SyncBackend);
        }
        Some(BackendStatus::Ready(agreed)) if is_ahead(*agreed) => {
            return Break(Command::SyncBackend);
        }
        None | Some(BackendStatus::Ready(_)) => return Continue(None),
        Some(BackendStatus::Busy(_))
            if !snapshot.wakeup.owes_answer && reports.applies.is_empty() =>
        {
            return Continue(Some(Ending::Skipped(LOCK_POLL)));
        }
        Some(BackendStatus::Busy(cause) | BackendStatus::Blocked(cause)) => cause.clone(),
    };
    let is_lock = matches!(cause, Cause::BackendLocked { .. });
    let (recheck_at, retry_in) =
        if is_lock { (Some(now + LOCK_POLL), None) } else { (None, Some(RETRY)) };
    let blocked = ReconcileResult::unplanned(ConditionType::Blocked, cause);
    Continue(Some(Ending::Checked(ReconcileResult { recheck_at, retry_in, ..blocked })))
}
