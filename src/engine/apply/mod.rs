//! Applying a plan, with each result in the journal before anything that depends on it starts.

mod progress;

pub use progress::{ApplyReport, Event, Observer, Outcome, Status};

use super::{Context, Plan};
use crate::lang::Diagnostic;
use crate::state::Journal;

/// Never drop this future half-way: use [`Context::stop`]. Releases the providers before it returns.
///
/// Intents that were open when the plan was made are closed as their objects are planned anew, so
/// the caller decides first whether an interrupted create may be repeated.
pub async fn apply(
    _plan: &Plan,
    _journal: &dyn Journal,
    _observer: Observer<'_>,
    _context: &Context<'_>,
) -> ApplyReport {
    ApplyReport {
        outcomes: Vec::new(),
        diagnostics: Diagnostic::unsupported("applying").into(),
        wrote_state: false,
    }
}
