//! Planning: configuration, state and providers in, a [`Plan`] out. Nothing is changed or stored.

mod data;

pub use data::{
    Action, Change, Drift, Goal, OutputChange, Plan, PlanOptions, Reading, Reason, Summary,
};

use super::Context;
use crate::lang::{Diagnostic, Diagnostics};
use crate::module::Configuration;
use crate::state::State;

/// Releases the providers before it returns.
pub async fn plan(
    _configuration: &Configuration,
    _state: &State,
    _options: PlanOptions,
    _context: &Context<'_>,
) -> Result<Plan, Diagnostics> {
    Err(Diagnostic::unsupported("planning").into())
}
