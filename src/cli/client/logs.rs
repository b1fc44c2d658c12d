//! `aplomb logs`.

use std::time::Duration;

use clap::Args;

use super::{Api, Output};
use crate::api::types::RunLog;
use crate::lang::Diagnostic;
use crate::report::printable;

const POLL: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct Arguments {
    /// Its number, as `aplomb runs` lists it
    run: u64,
    /// Go on until the run has finished
    #[arg(long, short, conflicts_with = "json")]
    follow: bool,
    #[command(flatten)]
    output: Output,
}

pub fn print(api: &Api, Arguments { run, follow, output }: Arguments) -> Result<(), Diagnostic> {
    let mut after = None;
    loop {
        match api.at(&["runs", &run.to_string(), "log"]).with("after", after).get::<RunLog>() {
            Ok(log) => {
                output
                    .lines(&log, log.lines.iter().map(|it| printable(&it.to_string())).collect())?;
                if log.finished || !follow {
                    return Ok(());
                }
                after = Some(log.next);
            }
            // The daemon may be restarting.
            Err(trouble) if trouble.is_transient && after.is_some() => {}
            Err(trouble) => return Err(trouble.into()),
        }
        std::thread::sleep(POLL);
    }
}
