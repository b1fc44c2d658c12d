//! `aplomb unmanaged`.

use clap::Args;
use serde_json::json;

use super::output::{Column, time};
use super::{Api, Output};
use crate::api::types::{Acknowledge, Unmanaged, UnmanagedList};
use crate::cli::console;
use crate::lang::Diagnostic;

#[derive(Args)]
pub struct Arguments {
    /// Only what this stack has found
    stack: Option<String>,
    /// Also what is ignored or acknowledged
    #[arg(long)]
    all: bool,
    /// Have the stack list objects now
    #[arg(long, requires = "stack")]
    refresh: bool,
    /// Say that this object is expected, so that it is no longer reported; repeatable
    #[arg(long, value_name = "ID", requires = "stack")]
    acknowledge: Vec<String>,
    /// Take that back
    #[arg(long, requires = "acknowledge")]
    undo: bool,
    #[command(flatten)]
    output: Output,
}

const OBJECTS: [Column<Unmanaged>; 6] = [
    ("STACK", |it| it.stack.clone()),
    ("TYPE", |it| it.kind.clone()),
    ("ID", |it| it.id.clone()),
    ("NAME", |it| it.name.clone()),
    ("FOUND", |it| time(it.found_at)),
    ("NOTE", |it| match &it.acknowledged_by {
        Some(by) => format!("acknowledged by {by}"),
        None => if it.ignored { "ignored" } else { "" }.into(),
    }),
];

pub fn list(
    api: &Api,
    Arguments { stack, all, refresh, acknowledge, undo, output }: Arguments,
) -> Result<(), Diagnostic> {
    if let Some(stack) = stack.as_ref().filter(|_| refresh) {
        api.at(&["stacks", stack, "discover"]).post::<UnmanagedList>(&json!({}))?;
    }
    if let Some(stack) = stack.as_ref().filter(|_| !acknowledge.is_empty()) {
        api.at(&["stacks", stack, "acknowledge"])
            .post::<UnmanagedList>(&Acknowledge { ids: acknowledge, undo })?;
    }
    let call = api.at(&["unmanaged"]).with("stack", stack).with("all", all.then_some(true));
    output.table(&call.clone().items(None)?, &OBJECTS)?;
    let UnmanagedList { unlisted, .. } = call.with("limit", Some(1)).get()?;
    let lines = unlisted.iter().map(|it| {
        format!(
            "{} cannot list {}: {}",
            it.stack,
            it.kind.as_deref().unwrap_or("objects"),
            it.reason
        )
    });
    console::remark(&Vec::from_iter(lines.map(Into::into)));
    Ok(())
}
