//! `aplomb keep` and `aplomb import`.

use std::process::ExitCode;

use clap::Args;

use super::{Api, Output};
use crate::api::types;
use crate::cli::console;
use crate::cli::paint::{BAD, GOOD, Line, PLAIN};
use crate::controller::Proposal;
use crate::lang::Diagnostic;
use crate::lang::HIDDEN;

/// Some objects are in the patch, and others are not.
const PARTLY: u8 = 2;
pub const EXIT_STATUSES: &str =
    "Exit status: 0 if the patch has every object, 2 if it has some, and 1 if there is none.";

#[derive(Args)]
pub struct Keep {
    /// The stack's name
    stack: String,
    /// Each one's open drift, or else the last that it had [default: all open drift]
    #[arg(value_name = "ADDRESS")]
    addresses: Vec<String>,
    /// One record, by the number that `aplomb drift --all` gives
    #[arg(long, value_name = "N", conflicts_with = "addresses")]
    record: Option<i64>,
    #[command(flatten)]
    form: Form,
}

#[derive(Args)]
pub struct Import {
    /// The stack that has found them, and is to manage them
    stack: String,
    /// As `aplomb unmanaged` lists them, or as TYPE.ID
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
    #[command(flatten)]
    form: Form,
}

#[derive(Args)]
struct Form {
    /// Only print a diff that `git apply` takes
    #[arg(long)]
    patch: bool,
    #[command(flatten)]
    output: Output,
}

pub fn keep(
    api: &Api,
    Keep { stack, addresses, record, form }: Keep,
) -> Result<ExitCode, Diagnostic> {
    form.print(&api.at(&["stacks", &stack, "keep"]).post(&types::Keep {
        addresses,
        record,
        patch: form.patch,
    })?)
}

pub fn import(api: &Api, Import { stack, ids, form }: Import) -> Result<ExitCode, Diagnostic> {
    form.print(
        &api.at(&["stacks", &stack, "import"]).post(&types::Import { ids, patch: form.patch })?,
    )
}

impl Form {
    fn print(&self, proposal: &Proposal) -> Result<ExitCode, Diagnostic> {
        let Proposal { patch, to_apply, refused, branch, pull_request, no_pull_request, .. } =
            proposal;
        let mut notes = Vec::from_iter(refused.iter().map(|it| format!("Left out: {it}")));
        notes.extend(to_apply.iter().map(|it| {
            format!("{it} was put back already, and gets the kept value again after a merge.")
        }));
        if self.patch && patch.contains(HIDDEN) {
            notes.push("A secret near the change is hidden, so `git apply` will refuse this diff. Without `--patch`, aplomb pushes a whole branch.".into());
        }
        notes.extend(branch.iter().map(|it| format!("Pushed the branch {it}.")));
        notes.extend(pull_request.iter().map(|it| format!("Opened {it}")));
        notes.extend(no_pull_request.iter().map(|it| format!("No pull request was opened: {it}")));
        let notes = Vec::from_iter(
            notes.iter().flat_map(|it| it.lines()).map(|it| Line::from(it.to_owned())),
        );
        if self.patch && !self.output.is_json() {
            console::print(patch)?;
            console::remark(&notes);
        } else {
            let style = |line: &str| {
                if line.starts_with('+') {
                    GOOD
                } else if line.starts_with('-') {
                    BAD
                } else {
                    PLAIN
                }
            };
            let diff = patch.lines().map(|it| Line::styled(style(it), it));
            self.output.lines(proposal, diff.chain([Line::default()]).chain(notes).collect())?;
        }
        Ok(if refused.is_empty() { ExitCode::SUCCESS } else { PARTLY.into() })
    }
}
