//! The commands.

mod apply;
mod client;
mod console;
mod daemon;
mod demo;
mod help;
mod inspect;
mod logging;
mod one_shot;
mod options;
mod paint;
mod plan;
mod progress;
mod providers;
mod reload;
mod runner;
mod scan;
mod serve;
mod server;
mod signals;
mod tls;
mod values;

use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::lang::{Diagnostic, Diagnostics};

/// Parsing and evaluation recurse as deeply as a configuration nests.
const STACK_BYTES: usize = 16 << 20;

/// Each check has a thread, and the work queue admits about 50 for each core. So this must never
/// be what limits them, or fetches and TLS handshakes would wait behind hung checks.
const MAX_BLOCKING_THREADS: usize = 1 << 16;

#[derive(Parser)]
#[command(name = "aplomb", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon
    Serve(serve::Arguments),
    /// Print a settings file for a repository, and what needs a person's attention
    Scan(scan::Arguments),
    /// Check a settings file
    CheckConfig(serve::Check),
    /// Serve a sample repository, and print what to try
    Demo(demo::Arguments),
    /// Show what an apply would change
    Plan(plan::Arguments),
    /// Plan, ask, and make the changes
    Apply(apply::Arguments),
    /// Check a module, without state, variables or credentials
    Validate(inspect::Arguments),
    /// Print a module's dependencies in Graphviz's DOT
    Graph(inspect::Arguments),
    /// Work with provider packages
    #[command(subcommand)]
    Providers(providers::Command),
    #[command(flatten)]
    Client(client::Command),
    /// Print a script with which a shell completes commands and options
    Completions(help::Completions),
    /// Evaluate one stack for the daemon
    #[command(hide = true)]
    Runner(runner::Arguments),
}

fn command() -> clap::Command {
    help::with_examples(Cli::command(), "")
}

pub fn main() -> ExitCode {
    let parsed = command().try_get_matches();
    match parsed.and_then(|matches| Ok((Cli::from_arg_matches(&matches)?, matches))) {
        Ok((cli, matches)) => on_a_worker(run(cli.command, matches)).unwrap_or_else(|errors| {
            console::complain(errors);
            ExitCode::FAILURE
        }),
        // Not clap's own status, 2, which here means that a plan has changes.
        Err(usage) if usage.print().is_err() || usage.use_stderr() => ExitCode::FAILURE,
        Err(_help) => ExitCode::SUCCESS,
    }
}

async fn run(command: Command, matches: ArgMatches) -> Result<ExitCode, Diagnostics> {
    let matches = matches.subcommand().map_or(&matches, |(_, matches)| matches);
    match command {
        Command::Serve(arguments) => serve::run(arguments).await,
        Command::Scan(arguments) => scan::run(arguments).await,
        Command::CheckConfig(arguments) => serve::check(&arguments),
        Command::Validate(arguments) => inspect::validate(arguments, matches).await,
        Command::Graph(arguments) => inspect::graph(arguments, matches).await,
        Command::Client(command) => client::run(command).await,
        Command::Providers(command) => providers::run(command),
        Command::Completions(arguments) => help::completions(&arguments),
        Command::Runner(arguments) => runner::run(arguments).await,
        Command::Demo(arguments) => demo::run(arguments).await,
        Command::Plan(arguments) => plan::run(arguments, matches).await,
        Command::Apply(arguments) => apply::run(arguments, matches).await,
    }
}

/// The size of the main thread's stack is not ours to choose, so no command runs there.
fn on_a_worker(
    command: impl Future<Output = Result<ExitCode, Diagnostics>> + Send + 'static,
) -> Result<ExitCode, Diagnostics> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .build()
        .map_err(|error| Diagnostic::error(format!("cannot start threads: {error}")))?;
    let ended = runtime.block_on(runtime.spawn(command));
    // A fetch from a silent server cannot be cancelled, and is not worth waiting for.
    runtime.shutdown_background();
    ended.unwrap_or_else(|failure| std::panic::resume_unwind(failure.into_panic()))
}
