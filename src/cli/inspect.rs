//! `aplomb validate` and `aplomb graph`

use std::process::ExitCode;

use clap::{ArgMatches, Args};

use super::console;
use super::one_shot::Loaded;
use super::options::ModuleOptions;
use crate::engine;
use crate::lang::Diagnostics;
use crate::state::State;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    module: ModuleOptions,
}

pub async fn validate(arguments: Arguments, matches: &ArgMatches) -> Result<ExitCode, Diagnostics> {
    let loaded = Loaded::read(&arguments.module, matches)?;
    let providers = loaded.providers(&State::default())?;
    let diagnostics = engine::validate(&loaded.configuration, &loaded.context(&providers)).await;
    console::complain(diagnostics.clone().or(diagnostics)?);
    console::print("The configuration is valid.\n")?;
    Ok(ExitCode::SUCCESS)
}

pub async fn graph(arguments: Arguments, matches: &ArgMatches) -> Result<ExitCode, Diagnostics> {
    let loaded = Loaded::read(&arguments.module, matches)?;
    let providers = loaded.providers(&State::default())?;
    console::print(&engine::graph(&loaded.configuration, &loaded.context(&providers)).await?)?;
    Ok(ExitCode::SUCCESS)
}
