//! `aplomb plan`

use std::process::ExitCode;

use clap::{ArgMatches, Args};

use super::console;
use super::one_shot::OneShot;
use super::options::Options;
use crate::lang::Diagnostics;
use crate::report::{self, Secrets};

const HAS_CHANGES: u8 = 2;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    options: Options,
    /// Print OpenTofu's JSON plan format, which includes secrets
    #[arg(long)]
    json: bool,
    /// Exit with status 2 if the plan has changes
    #[arg(long)]
    detailed_exitcode: bool,
}

pub async fn run(arguments: Arguments, matches: &ArgMatches) -> Result<ExitCode, Diagnostics> {
    let (run, file) = OneShot::prepare(arguments.options, matches).await?;
    let plan = run.plan().await?;
    // A pager that keeps the output waiting must not keep the lock.
    drop(file);
    console::print(&if arguments.json {
        format!("{}\n", report::json(&plan, Secrets::Shown))
    } else {
        report::text(&plan, console::has_colour(&std::io::stdout()))
    })?;
    let has_changes = arguments.detailed_exitcode && !plan.is_empty();
    Ok(if has_changes { HAS_CHANGES.into() } else { ExitCode::SUCCESS })
}
