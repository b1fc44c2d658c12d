//! The commands that act on a stack as a whole.

use std::process::ExitCode;

use clap::Args;

use super::wait::Wait;
use super::{Api, Output};
use crate::api::types::{self, Requested, Stack};
use crate::lang::Diagnostic;

#[derive(Args)]
pub struct Reconcile {
    /// The stack's name
    stack: String,
    /// Choose the newest allowed versions of providers and modules
    #[arg(long, group = "goal")]
    upgrade: bool,
    /// Replace this instance, even if nothing about it has changed; repeatable
    #[arg(long, value_name = "ADDRESS", group = "goal")]
    replace: Vec<String>,
    /// Bring the state up to date with the real objects, and change none of them
    #[arg(long, group = "goal")]
    refresh_only: bool,
    /// Destroy every object. That always waits for approval, and leaves the stack paused
    #[arg(long, group = "goal")]
    destroy: bool,
    #[command(flatten)]
    wait: Wait,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct Rename {
    /// The stack that has vanished from Git or from the settings
    old: String,
    /// The stack that takes its state and history
    new: String,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct Resolve {
    /// The stack's name
    stack: String,
    /// The object whose creation was interrupted
    address: String,
    /// It exists: adopt it by this id, as an import would
    #[arg(long, required_unless_present = "retry", conflicts_with = "retry")]
    id: Option<String>,
    /// It does not exist: let it be created again
    #[arg(long)]
    retry: bool,
    #[command(flatten)]
    output: Output,
}

pub fn resolve(api: &Api, arguments: Resolve) -> Result<(), Diagnostic> {
    let Resolve { stack, address, id, retry, output } = arguments;
    let body = types::Resolve { address: address.clone(), id, retry };
    let answer: Stack = api.at(&["stacks", &stack, "resolve"]).post(&body)?;
    let what = if retry { "may be created again" } else { "will be adopted" };
    output.lines(&answer, vec![format!("{address} {what}. See `aplomb status {stack}`.")])
}

pub fn reconcile(api: &Api, arguments: Reconcile) -> Result<ExitCode, Diagnostic> {
    let Reconcile { stack, upgrade, replace, refresh_only, destroy, wait, output } = arguments;
    let replace = (!replace.is_empty()).then_some(replace);
    let body = types::Reconcile { upgrade, replace, refresh_only, destroy };
    let watch = wait.is_wanted().then(|| wait.watch(api, &stack)).transpose()?;
    let answer: Requested = api.at(&["stacks", &stack, "reconcile"]).post(&body)?;
    let line = match (watch, answer.run) {
        (Some(watch), run) => return watch.finish(run, output),
        (None, None) => format!("`{stack}` is due now."),
        (None, Some(run)) => {
            format!("Run {run} of `{stack}` is being planned. See `aplomb show {run}`.")
        }
    };
    output.lines(&answer, vec![line]).map(|()| ExitCode::SUCCESS)
}

pub fn rename(api: &Api, Rename { old, new, output }: Rename) -> Result<(), Diagnostic> {
    let answer: Stack =
        api.at(&["stacks", &old, "rename"]).post(&types::Rename { name: new.clone() })?;
    output.lines(&answer, vec![format!("`{new}` now has the state and history of `{old}`.")])
}
