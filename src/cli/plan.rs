//! `aplomb plan`

use std::process::ExitCode;

use clap::{ArgMatches, Args};

use super::one_shot::OneShot;
use super::options::Options;
use super::{console, paint};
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
    if arguments.json {
        console::print_json(&format!("{}\n", report::json(&plan, Secrets::Shown)))?;
    } else {
        console::print_lines(&paint::plan(&report::outline(&plan).lines()))?;
    }
    let has_changes = arguments.detailed_exitcode && !plan.is_empty();
    Ok(if has_changes { HAS_CHANGES.into() } else { ExitCode::SUCCESS })
}
