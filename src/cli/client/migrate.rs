//! `aplomb migrate`.

use std::process::ExitCode;
use std::thread;

use clap::Args;
use parking_lot::Mutex;
use serde::Serialize;

use super::output::{Column, or_blank};
use super::selection::{self, Selection};
use super::{Api, Output};
use crate::api::types::{Migrate, Migrated, Stack};
use crate::lang::Diagnostic;
use crate::store::BackendMode;

/// Each waits for a check of its stack, which the daemon queues.
const AT_ONCE: usize = 8;

#[derive(Args)]
#[command(mut_arg("stacks", selection::required))]
pub struct Arguments {
    #[command(flatten)]
    stacks: Selection,
    /// Only check
    #[arg(long)]
    dry_run: bool,
    /// Go back to watching
    #[arg(long, group = "goal")]
    undo: bool,
    /// After another program has written the backend: take its state
    #[arg(long, group = "goal")]
    take: bool,
    /// After another program has written the backend: replace its state with aplomb's
    #[arg(long, group = "goal")]
    overwrite: bool,
    /// Go ahead although the plan is not empty, or the backend lacks what aplomb has stored
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Row {
    stack: String,
    result: &'static str,
    backend: Option<String>,
    reason: Option<String>,
}

const ROWS: [Column<Row>; 4] = [
    ("STACK", |row| row.stack.clone()),
    ("RESULT", |row| row.result.into()),
    ("BACKEND", |row| or_blank(row.backend.as_ref())),
    ("REASON", |row| or_blank(row.reason.as_ref().and_then(|it| it.lines().next()))),
];

pub fn run(api: &Api, arguments: Arguments) -> Result<ExitCode, Diagnostic> {
    let Arguments { stacks, dry_run, undo, take, overwrite, force, output } = arguments;
    let (waiting, rows) = (Mutex::new(stacks.at_least_one(api)?), Mutex::new(Vec::new()));
    let body = Migrate { dry_run, undo, take, overwrite, force };
    let work = || {
        while let Some(stack) = { waiting.lock().pop() } {
            let row = migrate(api, stack, &body);
            rows.lock().push(row);
        }
    };
    thread::scope(|scope| (0..AT_ONCE).for_each(|_| drop(scope.spawn(work))));
    let mut rows = rows.into_inner();
    rows.sort_by_key(|row| (row.reason.is_some(), row.stack.clone()));
    output.table(&rows, &ROWS)?;
    Ok(if rows.iter().all(|row| row.reason.is_none()) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn migrate(api: &Api, Stack { name, backend, .. }: Stack, body: &Migrate) -> Row {
    let (result, backend, reason) = match api.at(&["stacks", &name, "migrate"]).post(body) {
        Err(trouble) => ("not_moved", backend.map(|it| it.place), Some(trouble.error.summary)),
        Ok(Migrated { place, mode, changed, .. }) => {
            let result = match mode {
                _ if !changed => "unchanged",
                _ if body.dry_run => "ready",
                _ if body.take => "taken",
                _ if body.overwrite => "overwritten",
                BackendMode::Watched => "watched",
                _ => "moved",
            };
            (result, Some(place), None)
        }
    };
    Row { stack: name, result, backend, reason }
}
