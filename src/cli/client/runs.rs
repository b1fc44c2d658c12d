//! The commands that list, show and answer runs.

use std::fmt::Display;
use std::process::ExitCode;

use clap::Args;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value as Json;
use ureq::http::Method;

use super::output::{Column, each, fields, joined, short_commit, table, text, time};
use super::wait::Wait;
use super::{Api, Output};
use crate::cli::paint::{self, Line};
use crate::cli::values::{moment, word_of};
use crate::lang::Diagnostic;
use crate::store::RunSummary;
use crate::store::{RunStatus, Trigger};

#[derive(Args)]
pub struct Search {
    /// The stack [default: all]
    stack: Option<String>,
    /// Only those that have this status
    #[arg(long, value_parser = word_of::<RunStatus>())]
    status: Option<String>,
    /// Only those that have this trigger
    #[arg(long, value_parser = word_of::<Trigger>())]
    trigger: Option<String>,
    /// The start of a commit's hash
    #[arg(long)]
    commit: Option<String>,
    /// Only plans that change this object, or an instance of this resource
    #[arg(long)]
    address: Option<String>,
    /// Only at this time or later, as in 2026-03-02T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// The most runs to list
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: usize,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct One {
    /// Its number, as `aplomb runs` lists it
    run: u64,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct Approve {
    #[command(flatten)]
    one: One,
    #[command(flatten)]
    wait: Wait,
}

const RUNS: [Column; 8] = [
    ("RUN", |run| text(&run["id"])),
    ("STACK", |run| text(&run["stack"])),
    ("STATUS", |run| text(&run["status"])),
    ("TRIGGER", |run| match run["request"]["kind"].as_str() {
        Some(kind) => format!("{} {kind}", text(&run["trigger"])),
        None => text(&run["trigger"]),
    }),
    ("TIME", |run| time(&run["created_at"])),
    ("PLAN", summary),
    ("COMMIT", |run| short_commit(&run["commit"]["id"])),
    ("SUBJECT", |run| text(&run["commit"]["subject"])),
];

const RUN: [Column; 14] = [
    ("Run", |run| text(&run["id"])),
    ("Stack", |run| text(&run["stack"])),
    ("Status", |run| text(&run["status"])),
    ("Reason", |run| text(&run["reason"])),
    ("Trigger", |run| text(&run["trigger"])),
    ("Request", |run| request(&run["request"])),
    ("Commit", |run| text(&run["commit"]["id"])),
    ("Author", |run| text(&run["commit"]["author"])),
    ("Subject", |run| text(&run["commit"]["subject"])),
    ("Created", |run| time(&run["created_at"])),
    ("Approved", |run| signature(&run["approved_by"], &run["approved_at"])),
    ("Rejected", |run| signature(&run["rejected_by"], &run["rejected_at"])),
    ("Finished", |run| time(&run["finished_at"])),
    ("Retry", |run| time(&run["retry_at"])),
];

const OPERATIONS: [Column; 4] = [
    ("ADDRESS", |it| text(&it["address"])),
    ("OPERATION", |it| text(&it["operation"])),
    ("STATUS", |it| text(&it["status"])),
    ("TIME", |it| format!("{} ms", it["elapsed_ms"])),
];

pub fn list(api: &Api, search: Search) -> Result<(), Diagnostic> {
    let Search { stack, status, trigger, commit, address, since, limit, output } = search;
    let call = match &stack {
        Some(stack) => api.at(&["stacks", stack, "runs"]),
        None => api.at(&["runs"]),
    };
    let call = call.with("status", status).with("trigger", trigger).with("commit", commit);
    output.table(call.with("address", address).with("since", since).items(Some(limit))?, &RUNS)
}

pub fn show(api: &Api, One { run, output }: One) -> Result<(), Diagnostic> {
    let id = run.to_string();
    let mut run = api.at(&["runs", &id]).get()?;
    let plan = run["summary"].is_object().then(|| api.at(&["runs", &id, "plan"]));
    if output.is_json() {
        let plan = plan.map(|call| call.get()).transpose()?;
        if let Some(run) = run.as_object_mut() {
            run.insert("plan".into(), plan.into());
        }
        return output.lines(&run, Vec::<Line>::new());
    }
    let mut parts = vec![fields(&run, &RUN)];
    if let Some(plan) = plan {
        parts.push(paint::plan(&plan.with("format", Some("text")).send(Method::GET, &[])?));
    }
    if let Some(operations) = run["operations"].as_array().filter(|it| !it.is_empty()) {
        parts.push(table(operations, &OPERATIONS));
    }
    parts.push(diagnostics(&run));
    if run["status"] == "awaiting_approval" {
        let answers = format!("Answer with `aplomb approve {id}` or `aplomb reject {id}`.");
        parts.push(vec![answers.into()]);
    }
    parts.retain(|part| !part.is_empty());
    output.lines(&run, parts.join(&Line::default()))
}

pub fn approve(api: &Api, Approve { one, wait }: Approve) -> Result<ExitCode, Diagnostic> {
    if !wait.is_wanted() {
        return answer(api, one, "approve", "Approved").map(|()| ExitCode::SUCCESS);
    }
    let id = one.run.to_string();
    let watch = wait.watch(api, &text(&api.at(&["runs", &id]).get()?["stack"]))?;
    api.at(&["runs", &id, "approve"]).post_bytes(&[])?;
    watch.finish(Some(one.run), one.output)
}

pub fn reject(api: &Api, one: One) -> Result<(), Diagnostic> {
    answer(api, one, "reject", "Rejected")
}

pub fn cancel(api: &Api, One { run, output }: One) -> Result<(), Diagnostic> {
    let answer = api.at(&["runs", &run.to_string(), "cancel"]).post_bytes(&[])?;
    output.lines(&answer, vec![format!("Asked run {run} of `{}` to stop.", text(&answer["stack"]))])
}

fn answer(api: &Api, One { run, output }: One, verb: &str, done: &str) -> Result<(), Diagnostic> {
    let answer = api.at(&["runs", &run.to_string(), verb]).post_bytes(&[])?;
    let line = format!("{done} run {run} of `{}` ({}).", text(&answer["stack"]), summary(&answer));
    output.lines(&answer, vec![line])
}

pub fn invitation(run: impl Display) -> String {
    format!("Run {run} waits. Read it with `aplomb show {run}`.")
}

pub fn diagnostics(run: &Json) -> Vec<Line> {
    let notes = each(&run["diagnostics"], |note| paint::diagnostic(&text(&note["text"])));
    notes.join(&Line::default())
}

fn request(request: &Json) -> String {
    let Some(kind) = request["kind"].as_str() else { return String::new() };
    let what = format!("{kind} {}", joined(&request["replace"]));
    format!("{}, by {}", what.trim_end(), text(&request["by"]))
}

pub fn summary(run: &Json) -> String {
    let summary = RunSummary::deserialize(&run["summary"]).unwrap_or_default();
    let Some(counts) = summary.counts() else { return String::new() };
    let signs = format!("+{} ~{} -{}", counts.add, counts.change, counts.destroy);
    counts.of_state_alone().fold(signs, |all, (count, verb)| format!("{all}, {count} to {verb}"))
}

fn signature(by: &Json, at: &Json) -> String {
    by.as_str().map(|by| format!("{} by {by}", time(at))).unwrap_or_default()
}
