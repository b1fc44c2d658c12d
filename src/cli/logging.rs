//! The daemon's log, on standard error.

use std::io;

use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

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
    let no_secrets = filter_fn(|event| !quotes_password_file(event));
    match format {
        LogFormat::Text => {
            log.with_ansi(console::has_colour(&io::stderr())).finish().with(no_secrets).try_init()
        }
        LogFormat::Json => log
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .finish()
            .with(no_secrets)
            .try_init(),
    }
    .map_err(Diagnostic::error)?;
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    Ok(())
}

/// sqlx warns of a malformed line by quoting it, with any password in it.
fn quotes_password_file(event: &tracing::Metadata) -> bool {
    event.target().ends_with("::pgpass") && event.fields().field("line").is_some()
}
