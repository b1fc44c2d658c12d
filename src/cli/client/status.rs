//! The commands that show how stacks stand.

use clap::Args;
use serde::Deserialize;
use serde_json::Value as Json;

use super::output::{Column, each, fields, joined, short_commit, table, text, time};
use super::{Api, OneStack, Output, runs};
use crate::cli::paint::Line;
use crate::lang::Diagnostic;
use crate::settings::StackPolicy;

#[derive(Args)]
pub struct Status {
    /// The stack [default: all, one to a line]
    stack: Option<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct Drift {
    /// The stack's name
    stack: String,
    /// Also what is resolved
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    output: Output,
}

const STACKS: [Column; 7] = [
    ("STACK", |stack| text(&stack["name"])),
    ("STATUS", |stack| text(&stack["status"])),
    ("COMMIT", |stack| short_commit(&stack["commit"])),
    ("RESOURCES", |stack| text(&stack["resources"])),
    ("DRIFTED", |stack| text(&stack["drifted"])),
    ("APPLY", |stack| text(&stack["settings"]["apply"])),
    ("REASON", |stack| text(&stack["reason"]).lines().next().unwrap_or_default().into()),
];

const STACK: [Column; 12] = [
    ("Stack", |stack| text(&stack["name"])),
    ("Status", |stack| text(&stack["status"])),
    ("Reason", |stack| text(&stack["reason"])),
    ("Repository", |stack| text(&stack["repository"])),
    ("Path", |stack| text(&stack["path"])),
    ("Commit", |stack| text(&stack["commit"])),
    ("Applied", |stack| text(&stack["applied_commit"])),
    ("Checked", |stack| time(&stack["last_check_at"])),
    ("Resources", |stack| text(&stack["resources"])),
    ("Drifted", |stack| text(&stack["drifted"])),
    ("Uncertain", |stack| joined(&stack["uncertain"])),
    ("Policy", |stack| {
        let policy = StackPolicy::deserialize(&stack["settings"]);
        policy.map(|policy| policy.lines().join("\n")).unwrap_or_default()
    }),
];

const DRIFT: [Column; 7] = [
    ("ADDRESS", |drift| text(&drift["address"])),
    ("KIND", |drift| text(&drift["kind"])),
    ("DETECTED", |drift| time(&drift["detected_at"])),
    ("RESOLVED", |drift| time(&drift["resolved_at"])),
    ("ATTRIBUTE", |row| text(&row["path"])),
    ("EXPECTED", |row| row.get("expected").map(Json::to_string).unwrap_or_default()),
    ("ACTUAL", |row| row.get("actual").map(Json::to_string).unwrap_or_default()),
];

const OUTPUTS: [Column; 2] =
    [("NAME", |output| text(&output["name"])), ("VALUE", |output| text(&output["value"]))];

pub fn status(api: &Api, Status { stack, output }: Status) -> Result<(), Diagnostic> {
    let Some(name) = stack else { return output.table(api.at(&["stacks"]).items(None)?, &STACKS) };
    let stack = api.at(&["stacks", &name]).get()?;
    let mut lines = fields(&stack, &STACK);
    let waiting = api.at(&["stacks", &name, "runs"]).with("status", Some("awaiting_approval"));
    for run in waiting.items(None)? {
        lines.extend([Line::default(), runs::invitation(&run["id"]).into()]);
    }
    output.lines(&stack, lines)
}

pub fn drift(api: &Api, Drift { stack, all, output }: Drift) -> Result<(), Diagnostic> {
    let call = api.at(&["stacks", &stack, "drift"]).with("all", all.then_some(true));
    let records = call.items(None)?;
    let lines = table(&Vec::from_iter(records.iter().flat_map(drift_rows)), &DRIFT);
    output.lines(&records.into(), lines)
}

/// One for each attribute. The first also has the object's own fields.
fn drift_rows(record: &Json) -> Vec<Json> {
    let mut rows = each(&record["attributes"], Json::clone);
    let Some(Json::Object(first)) = rows.first_mut() else { return vec![record.clone()] };
    first.extend(record.as_object().cloned().unwrap_or_default());
    rows
}

pub fn outputs(api: &Api, OneStack { stack, output }: OneStack) -> Result<(), Diagnostic> {
    output.table(api.at(&["stacks", &stack, "outputs"]).items(None)?, &OUTPUTS)
}
