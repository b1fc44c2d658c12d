//! The daemon's log, on standard error.

use std::io;

use tracing_subscriber::EnvFilter;

use super::console;
use crate::lang::Diagnostic;
use crate::settings::LogFormat;

const FILTER_VARIABLE: &str = "APLOMB_LOG";
/// The database's notices, such as that a table exists already, are of no use to an operator.
const DEFAULT_FILTER: &str = "info,sqlx=warn";

pub fn start(format: LogFormat) -> Result<(), Diagnostic> {
    let filter = std::env::var(FILTER_VARIABLE).unwrap_or_else(|_| DEFAULT_FILTER.into());
    let filter = EnvFilter::try_new(filter)
        .map_err(|error| Diagnostic::error(format!("{FILTER_VARIABLE} is not valid: {error}")))?;
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    match format {
        LogFormat::Text => log.with_ansi(console::has_colour(&io::stderr())).try_init(),
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).try_init(),
    }
    .map_err(Diagnostic::error)?;
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    Ok(())
}
