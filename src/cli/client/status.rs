//! The commands that show how stacks stand.

use clap::Args;

use super::output::{Column, fields, or_blank, short_commit, text, time};
use super::selection::Selection;
use super::{Api, OneStack, Output, runs};
use crate::api::types::{self, Run, Stack};
use crate::cli::paint::Line;
use crate::lang::Diagnostic;

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    stacks: Selection,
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

const OUTPUTS: [Column<types::Output>; 2] =
    [("NAME", |output| output.name.clone()), ("VALUE", |output| text(&output.value))];

pub fn status(api: &Api, Status { stacks, output }: Status) -> Result<(), Diagnostic> {
    let Some(name) = stacks.only_name() else {
        return output.table(&stacks.matching(api)?, &STACKS);
    };
    let stack: Stack = api.at(&["stacks", name]).get()?;
    let mut lines = fields(&stack, &STACK);
    let waiting = api.at(&["stacks", name, "runs"]).with("status", Some("awaiting_approval"));
    for run in waiting.items::<Run>(None)? {
        lines.extend([Line::default(), runs::invitation(run.id).into()]);
    }
    output.lines(&stack, lines)
}

pub fn outputs(api: &Api, OneStack { stack, output }: OneStack) -> Result<(), Diagnostic> {
    output.table(&api.at(&["stacks", &stack, "outputs"]).items(None)?, &OUTPUTS)
}
