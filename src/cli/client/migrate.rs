//! `aplomb migrate`.

use std::process::ExitCode;
use std::thread;

use clap::Args;
use parking_lot::Mutex;
use serde::Serialize;

use super::output::{Column, or_blank};
use super::{Api, Output};
use crate::api::types::{Migrate, Migrated, Stack};
use crate::lang::Diagnostic;
use crate::store::{BackendMode, Scope};

/// Each waits for a check of its stack, which the daemon queues.
const AT_ONCE: usize = 8;

#[derive(Args)]
pub struct Arguments {
    /// Names, or patterns with * and ?
    #[arg(required_unless_present = "label")]
    stacks: Vec<String>,
    /// Only the stacks with this label; repeatable
    #[arg(long, value_name = "NAME=VALUE")]
    label: Vec<String>,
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
    let Arguments { stacks, label, dry_run, undo, take, overwrite, force, output } = arguments;
    let (waiting, rows) = (Mutex::new(choose(api, &stacks, &label)?), Mutex::new(Vec::new()));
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

/// Each pattern must match a stack.
fn choose(api: &Api, patterns: &[String], labels: &[String]) -> Result<Vec<Stack>, Diagnostic> {
    let mut all: Vec<Stack> = api.at(&["stacks"]).with_labels(labels).items(None)?;
    let mut scopes = Vec::new();
    for pattern in patterns {
        let scope = Scope::of(vec![pattern.clone()]).map_err(Diagnostic::error)?;
        if !all.iter().any(|stack| scope.has(&stack.name)) {
            return Err(Diagnostic::error(format!("no stack matches `{pattern}`"))
                .detail("`aplomb status` lists them."));
        }
        scopes.push(scope);
    }
    all.retain(|stack| scopes.is_empty() || scopes.iter().any(|it| it.has(&stack.name)));
    if all.is_empty() { Err(Diagnostic::error("no stack has those labels")) } else { Ok(all) }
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
