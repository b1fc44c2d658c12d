//! Applying a plan, with each result in the journal before anything that depends on it starts.

mod applier;
mod create_failure;
mod operation;
mod progress;
mod provisioner;

use std::time::Duration;

pub use progress::{ApplyReport, Event, Observer, OperationResult, Status};

use super::{Context, Plan};
use crate::state::Journal;
use applier::Applier;

/// A provider stops only the calls that it has received, and one may still have been on its way.
const INTERRUPT_AGAIN: Duration = Duration::from_secs(1);

/// Never drop this future half-way: use [`Context::stop`]. Releases the providers before it returns.
pub async fn apply(
    plan: &Plan,
    journal: &dyn Journal,
    observer: Observer<'_>,
    context: &Context<'_>,
) -> ApplyReport {
    let interrupting = async {
        context.interrupt.cancelled().await;
        loop {
            context.providers.interrupt().await;
            tokio::time::sleep(INTERRUPT_AGAIN).await;
        }
    };
    let report = tokio::select! {
        report = Box::pin(Applier::new(plan, journal, observer, context).apply()) => report,
        never = interrupting => never,
    };
    context.providers.release().await;
    ApplyReport { diagnostics: context.secrets.hide_in(report.diagnostics), ..report }
}
