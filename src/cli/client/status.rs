//! The commands that show how stacks stand.

use clap::Args;

use super::output::{Column, fields, or_blank, short_commit, table, text, time};
use super::{Api, OneStack, Output, runs};
use crate::api::types::{self, Run, Stack};
use crate::cli::paint::Line;
use crate::lang::Diagnostic;
use crate::report::DriftedAttribute;

#[derive(Args)]
pub struct Status {
    /// The stack [default: all, one to a line]
    stack: Option<String>,
    /// Only the stacks with this label; repeatable
    #[arg(long, value_name = "NAME=VALUE", conflicts_with = "stack")]
    label: Vec<String>,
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

const STACKS: [Column<Stack>; 7] = [
    ("STACK", |stack| stack.name.clone()),
    ("STATUS", |stack| stack.status.to_string()),
    ("COMMIT", |stack| short_commit(stack.commit.as_deref())),
    ("RESOURCES", |stack| stack.resources.to_string()),
    ("DRIFTED", |stack| stack.drifted.to_string()),
    ("APPLY", |stack| {
        if stack.watched {
            "watched".into()
        } else {
            text(&serde_json::json!(stack.settings.as_ref().map(|it| it.apply)))
        }
    }),
    ("REASON", |stack| or_blank(stack.reason.as_ref().and_then(|it| it.lines().next()))),
];

const STACK: [Column<Stack>; 15] = [
    ("Stack", |stack| stack.name.clone()),
    ("Status", |stack| stack.status.to_string()),
    ("Reason", |stack| or_blank(stack.reason.as_ref())),
    ("Repository", |stack| or_blank(stack.repository.as_ref())),
    ("Path", |stack| or_blank(stack.path.as_ref())),
    ("Labels", |stack| {
        Vec::from_iter(stack.labels.iter().map(|(name, value)| format!("{name}={value}"))).join(" ")
    }),
    ("Backend", |stack| {
        or_blank(stack.backend.as_ref().map(|it| format!("{} ({})", it.place, it.mode)))
    }),
    ("Reads", |stack| stack.reads.join(" ")),
    ("Commit", |stack| or_blank(stack.commit.as_ref())),
    ("Applied", |stack| or_blank(stack.applied_commit.as_ref())),
    ("Checked", |stack| time(stack.last_check_at)),
    ("Resources", |stack| stack.resources.to_string()),
    ("Drifted", |stack| stack.drifted.to_string()),
    ("Uncertain", |stack| stack.uncertain.join(" ")),
    ("Policy", |stack| or_blank(stack.settings.as_ref().map(|it| it.lines().join("\n")))),
];

/// One for each attribute. Only an object's first has the object.
type DriftRow<'a> = (Option<&'a types::Drift>, Option<&'a DriftedAttribute>);

const OUTPUTS: [Column<types::Output>; 2] =
    [("NAME", |output| output.name.clone()), ("VALUE", |output| text(&output.value))];

pub fn status(api: &Api, Status { stack, label, output }: Status) -> Result<(), Diagnostic> {
    let Some(name) = stack else {
        return output.table(&api.at(&["stacks"]).with_labels(&label).items(None)?, &STACKS);
    };
    let stack: Stack = api.at(&["stacks", &name]).get()?;
    let mut lines = fields(&stack, &STACK);
    let waiting = api.at(&["stacks", &name, "runs"]).with("status", Some("awaiting_approval"));
    for run in waiting.items::<Run>(None)? {
        lines.extend([Line::default(), runs::invitation(run.id).into()]);
    }
    output.lines(&stack, lines)
}

pub fn drift(api: &Api, Drift { stack, all, output }: Drift) -> Result<(), Diagnostic> {
    let call = api.at(&["stacks", &stack, "drift"]).with("all", all.then_some(true));
    let records: Vec<types::Drift> = call.items(None)?;
    let columns: [Column<DriftRow>; 7] = [
        ("ADDRESS", |(drift, _)| or_blank(drift.map(|it| &it.address))),
        ("KIND", |(drift, _)| or_blank(drift.map(|it| it.kind.as_str()))),
        ("DETECTED", |(drift, _)| time(drift.map(|it| it.detected_at))),
        ("RESOLVED", |(drift, _)| time(drift.and_then(|it| it.resolved_at))),
        ("ATTRIBUTE", |(_, attribute)| or_blank(attribute.map(|it| &it.path))),
        ("EXPECTED", |(_, attribute)| or_blank(attribute.map(|it| &it.expected))),
        ("ACTUAL", |(_, attribute)| or_blank(attribute.map(|it| &it.actual))),
    ];
    output.lines(&records, table(&Vec::from_iter(records.iter().flat_map(drift_rows)), &columns))
}

fn drift_rows(drift: &types::Drift) -> impl Iterator<Item = DriftRow<'_>> {
    let others = drift.attributes.iter().skip(1).map(|attribute| (None, Some(attribute)));
    std::iter::once((Some(drift), drift.attributes.first())).chain(others)
}

pub fn outputs(api: &Api, OneStack { stack, output }: OneStack) -> Result<(), Diagnostic> {
    output.table(&api.at(&["stacks", &stack, "outputs"]).items(None)?, &OUTPUTS)
}
