//! The commands that are clients of a daemon's API.
//!
//! A command is a variant of [`Command`], and a function that calls the [`Api`] and hands the answer
//! to an [`Output`].

mod access;
mod api;
mod drift;
mod find;
mod login;
mod logins;
mod logs;
mod migrate;
mod output;
mod pause;
mod proposals;
mod runs;
mod selection;
mod stacks;
mod state;
mod status;
mod unmanaged;
mod wait;

use std::process::ExitCode;

use clap::{Args, Subcommand};

use self::api::Api;
use self::output::Output;
use crate::lang::{Diagnostic, Diagnostics};

#[derive(Args)]
pub struct OneStack {
    /// The stack's name
    stack: String,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show how a daemon's stacks stand, or one of them
    Status(status::Status),
    /// List runs, newest first
    Runs(runs::Search),
    /// Show a run and its plan
    Show(runs::One),
    /// Print what a run's provisioners and providers said
    Logs(logs::Arguments),
    /// Let a run that waits be applied
    #[command(after_help = wait::EXIT_STATUSES)]
    Approve(runs::Approve),
    /// Turn down a run that waits
    Reject(runs::Answer),
    /// Have the plan of a rejected run offered again
    Reopen(runs::One),
    /// Stop a run, and save what it has done
    Cancel(runs::One),
    /// Adopt the object of an interrupted create, or let it be created again
    Resolve(stacks::Resolve),
    /// Show what was changed by hand
    Drift(drift::Arguments),
    /// Turn drift into a pull request, so that the change stays
    #[command(after_help = proposals::EXIT_STATUSES)]
    Keep(proposals::Keep),
    /// List objects that no stack manages
    Unmanaged(unmanaged::Arguments),
    /// Turn unmanaged objects into a pull request that imports them
    #[command(after_help = proposals::EXIT_STATUSES)]
    Import(proposals::Import),
    /// Find which stack has an object, or uses a module or a provider
    Find(find::Arguments),
    /// List a stack's outputs, with secrets hidden
    Outputs(OneStack),
    /// Have a daemon fetch and look at a stack now, or replace, refresh or destroy
    #[command(after_help = wait::EXIT_STATUSES)]
    Reconcile(stacks::Reconcile),
    /// Keep a daemon from changing stacks
    Pause(pause::Pause),
    /// End a pause
    Resume(pause::Stacks),
    /// Take watched stacks over from their backends, or hand them back
    Migrate(migrate::Arguments),
    /// Give a vanished stack's state and history to a new name
    Rename(stacks::Rename),
    /// Read, move in or edit the state of a daemon's stack
    State(state::Arguments),
    /// Free the lock that a client such as tofu has left on a stack's state
    Unlock(OneStack),
    /// Sign in to a daemon through its single sign-on
    Login(Output),
    /// End that sign-in
    Logout(Output),
    /// Make, list or revoke a daemon's tokens
    Token(access::TokenArguments),
    /// List what people did, newest first
    Audit(access::AuditArguments),
}

pub async fn run(command: Command) -> Result<ExitCode, Diagnostics> {
    let blocking = tokio::task::spawn_blocking(|| call(command));
    Ok(blocking.await.map_err(Diagnostic::error)??)
}

fn call(command: Command) -> Result<ExitCode, Diagnostic> {
    let api = Api::from_environment;
    match command {
        Command::Reconcile(arguments) => return stacks::reconcile(&api()?, arguments),
        Command::Approve(arguments) => return runs::approve(&api()?, arguments),
        Command::Migrate(arguments) => return migrate::run(&api()?, arguments),
        Command::Keep(arguments) => return proposals::keep(&api()?, arguments),
        Command::Import(arguments) => return proposals::import(&api()?, arguments),
        Command::Status(arguments) => status::status(&api()?, arguments),
        Command::Runs(arguments) => runs::list(&api()?, arguments),
        Command::Show(arguments) => runs::show(&api()?, arguments),
        Command::Logs(arguments) => logs::print(&api()?, arguments),
        Command::Reject(arguments) => runs::reject(&api()?, arguments),
        Command::Reopen(arguments) => runs::reopen(&api()?, arguments),
        Command::Cancel(arguments) => runs::cancel(&api()?, arguments),
        Command::Resolve(arguments) => stacks::resolve(&api()?, arguments),
        Command::Drift(arguments) => drift::list(&api()?, arguments),
        Command::Unmanaged(arguments) => unmanaged::list(&api()?, arguments),
        Command::Find(arguments) => find::find(&api()?, arguments),
        Command::Outputs(arguments) => status::outputs(&api()?, arguments),
        Command::Pause(arguments) => pause::pause(&api()?, arguments),
        Command::Resume(arguments) => pause::resume(&api()?, arguments),
        Command::Rename(arguments) => stacks::rename(&api()?, arguments),
        Command::State(arguments) => state::run(&api()?, arguments),
        Command::Unlock(arguments) => state::unlock(&api()?, arguments),
        Command::Login(output) => login::login(output),
        Command::Logout(output) => login::logout(output),
        Command::Token(arguments) => access::token(&api()?, arguments),
        Command::Audit(arguments) => access::audit(&api()?, arguments),
    }
    .map(|()| ExitCode::SUCCESS)
}
