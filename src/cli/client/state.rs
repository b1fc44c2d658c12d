//! `aplomb state` and `aplomb unlock`

use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use ureq::http::Method;

use super::output::{Column, text, time};
use super::{Api, OneStack, Output};
use crate::api::types::{
    ClientLock, Move, Moved, Removal, Removed, Resource, Rollback, RolledBack, StateVersion, Stored,
};
use crate::cli::console;
use crate::lang::Diagnostic;
use crate::module::addr::{ObjectAddr, Selector};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Command {
    /// Store a state file as a stack's state
    Push {
        /// The stack's name
        stack: String,
        /// The state file [default: standard input]
        file: Option<PathBuf>,
        /// Store it even if it has another lineage, or is not newer
        #[arg(long)]
        force: bool,
    },
    /// Print a stack's state file, secrets included
    Pull {
        /// The stack's name
        stack: String,
        /// An earlier version
        #[arg(long)]
        serial: Option<u64>,
    },
    /// List the objects in a stack's state
    List {
        /// The stack's name
        stack: String,
        /// Only what is in these resources or modules
        #[arg(value_name = "ADDRESS")]
        addresses: Vec<Selector>,
    },
    /// List the versions of a stack's state, newest first
    History {
        /// The stack's name
        stack: String,
        /// The most versions to list
        #[arg(long, value_name = "N", default_value_t = 50)]
        limit: usize,
    },
    /// Forget resources, instances or modules, and leave the real objects alone
    Rm {
        /// The stack's name
        stack: String,
        /// What to forget
        #[arg(value_name = "ADDRESS", required = true)]
        addresses: Vec<String>,
        /// Only say what would be removed
        #[arg(long)]
        dry_run: bool,
    },
    /// Give a resource, an instance or a module another address
    Mv {
        /// The stack's name
        stack: String,
        /// Its address now
        from: String,
        /// Its new address
        to: String,
        /// Only say what would be moved
        #[arg(long)]
        dry_run: bool,
    },
    /// Store an earlier version of the state as the newest, and leave the real objects alone
    Rollback {
        /// The stack's name
        stack: String,
        /// The version, as `aplomb state history` lists it
        serial: u64,
    },
}

const HISTORY: [Column<StateVersion>; 5] = [
    ("SERIAL", |version| version.serial.to_string()),
    ("TIME", |version| time(version.at)),
    ("BY", author),
    ("CHANGED", |version| version.changed.to_string()),
    ("ACTION", deed),
];

pub fn run(api: &Api, Arguments { command, output }: Arguments) -> Result<(), Diagnostic> {
    let state = |stack: &str, more: &[&str]| api.at(&[&["stacks", stack, "state"], more].concat());
    match command {
        Command::Push { stack, file, force } => {
            let call = state(&stack, &[]).with("force", force.then_some(true));
            let answer: Stored = call.post_bytes(&read(file.as_deref())?)?;
            let Stored { serial, objects, outputs, .. } = answer;
            let line = format!(
                "The state of {stack} is at serial {serial} (objects: {objects}, outputs: {outputs})."
            );
            output.lines(&answer, vec![line])
        }
        Command::Pull { stack, serial } => {
            match state(&stack, &[]).with("serial", serial).send(Method::GET, &[])?.as_str() {
                "" => Err(Diagnostic::error(format!("the stack `{stack}` has no state yet"))),
                file if io::stdout().is_terminal() => console::print_json(file),
                file => console::print(file),
            }
        }
        Command::List { stack, addresses } => {
            let mut items: Vec<Resource> = api.at(&["stacks", &stack, "resources"]).items(None)?;
            let is_chosen =
                |addr: ObjectAddr| addresses.iter().any(|it| it.contains(&addr.instance));
            items.retain(|it| addresses.is_empty() || it.address.parse().is_ok_and(is_chosen));
            let lines = Vec::from_iter(items.iter().map(|item| item.address.clone()));
            output.lines(&items, lines)
        }
        Command::History { stack, limit } => {
            output.table(&state(&stack, &["history"]).items(Some(limit))?, &HISTORY)
        }
        Command::Rm { stack, addresses, dry_run } => {
            let answer: Removed = state(&stack, &["rm"]).post(&Removal { addresses, dry_run })?;
            let verb = if dry_run { "Would remove" } else { "Removed" };
            output.lines(&answer, answer.removed.iter().map(|it| format!("{verb} {it}")).collect())
        }
        Command::Mv { stack, from, to, dry_run } => {
            let answer: Moved = state(&stack, &["mv"]).post(&Move { from, to, dry_run })?;
            let verb = if dry_run { "Would move" } else { "Moved" };
            let lines = answer.moved.iter().map(|it| format!("{verb} {} to {}", it.from, it.to));
            output.lines(&answer, lines.collect())
        }
        Command::Rollback { stack, serial } => {
            let answer: RolledBack = state(&stack, &["rollback"]).post(&Rollback { serial })?;
            let line = format!("Stored version {serial} again, as serial {}.", answer.serial);
            output.lines(&answer, vec![line])
        }
    }
}

pub fn unlock(api: &Api, OneStack { stack, output }: OneStack) -> Result<(), Diagnostic> {
    let lock: ClientLock = api.at(&["stacks", &stack, "unlock"]).post_bytes(&[])?;
    let line = format!("Freed the lock {} of {}.", lock.id, lock.who);
    output.lines(&lock, vec![line])
}

fn read(file: Option<&Path>) -> Result<Vec<u8>, Diagnostic> {
    let mut bytes = Vec::new();
    let (name, outcome) = match file.filter(|file| *file != Path::new("-")) {
        Some(file) => (file.display().to_string(), std::fs::read(file).map(|read| bytes = read)),
        None if io::stdin().is_terminal() => {
            return Err(Diagnostic::error("name a state file, or pipe one in"));
        }
        None => ("standard input".to_owned(), io::stdin().read_to_end(&mut bytes).map(drop)),
    };
    outcome.map_err(|error| Diagnostic::error(format!("cannot read {name}: {error}")))?;
    if bytes.trim_ascii().is_empty() {
        return Err(Diagnostic::error(format!("{name} is empty, so there is no state to push")));
    }
    Ok(bytes)
}

fn author(version: &StateVersion) -> String {
    match (&version.by, version.run) {
        (Some(name), _) => name.clone(),
        (None, Some(run)) => format!("run {run}"),
        (None, None) => "aplomb".to_owned(),
    }
}

/// Each action has a `detail` of its own.
fn deed(StateVersion { action, detail, .. }: &StateVersion) -> String {
    let client = detail["lock"]["who"].as_str();
    match (action.as_str(), client) {
        ("push", Some(client)) => format!("push from {client}"),
        ("push", None) if detail["forced"] == true => "push --force".to_owned(),
        ("unlock", Some(client)) => format!("unlock of {client}"),
        ("rm", _) => format!(
            "rm {}",
            Vec::from_iter(detail["addresses"].as_array().into_iter().flatten().map(text))
                .join(" ")
        ),
        ("mv", _) => format!("mv {} {}", text(&detail["from"]), text(&detail["to"])),
        ("rollback", _) => format!("rollback to {}", detail["to"]),
        _ => action.clone(),
    }
}
