//! `aplomb runner`, which only the daemon starts.

use std::process::ExitCode;

use tracing::Instrument;

use super::{logging, signals};
use crate::lang::{Diagnostic, Diagnostics};
use crate::provider::sandbox::hide_this_process;
use crate::settings::LogFormat;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long)]
    stack: String,
    /// In bytes
    #[arg(long)]
    memory: u64,
    #[arg(long)]
    log_format: LogFormat,
}

pub async fn run(
    Arguments { stack, memory, log_format }: Arguments,
) -> Result<ExitCode, Diagnostics> {
    let _ = std::fs::write("/proc/self/comm", "aplomb-runner");
    // When the machine runs out of memory, the kernel is to end a runner and not the daemon.
    let _ = std::fs::write("/proc/self/oom_score_adj", "500");
    if cfg!(target_os = "linux") {
        hide_this_process().map_err(Diagnostic::error)?;
    }
    logging::start(log_format)?;
    // A service manager may signal every process, but only the daemon knows when to stop.
    signals::stop_on_signal(|| {}).map_err(Diagnostic::error)?;
    let (span, runtime) =
        (tracing::error_span!("reconcile", stack), tokio::runtime::Handle::current());
    let serving = move || runtime.block_on(crate::runner::serve(memory).instrument(span));
    tokio::task::spawn_blocking(serving)
        .await
        .map_err(Diagnostic::error)?
        .map_err(Diagnostic::error)?;
    Ok(ExitCode::SUCCESS)
}
