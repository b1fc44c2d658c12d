//! The commands that list, show and answer runs.

use std::fmt::Display;
use std::process::ExitCode;

use clap::Args;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value as Json;

use super::output::{Column, fields, or_blank, short_commit, table, time};
use super::wait::Wait;
use super::{Api, Output};
use crate::api::types::{Comment, Operation, Run, RunInFull};
use crate::cli::paint::{self, Line};
use crate::cli::values::{last_moment, moment, word_of};
use crate::lang::Diagnostic;
use crate::report::printable;
use crate::store::{RunCause, RunId, RunStatus, Time, Trigger};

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
    /// Only those of stacks with this label; repeatable
    #[arg(long, value_name = "NAME=VALUE")]
    label: Vec<String>,
    /// The start of a commit's hash
    #[arg(long)]
    commit: Option<String>,
    /// Only plans that change this object, or an instance of this resource
    #[arg(long)]
    address: Option<String>,
    /// Only from this day or time on, as in 2026-03-02 or 2026-03-02T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only up to this time, or to the end of this day
    #[arg(long, value_name = "TIME", value_parser = last_moment)]
    until: Option<Timestamp>,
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
pub struct Answer {
    #[command(flatten)]
    one: One,
    /// Why, for the run's page and the audit log
    #[arg(long, value_name = "TEXT")]
    comment: Option<String>,
}

#[derive(Args)]
pub struct Approve {
    #[command(flatten)]
    answer: Answer,
    #[command(flatten)]
    wait: Wait,
}

#[derive(Serialize)]
struct RunWithPlan {
    #[serde(flatten)]
    run: RunInFull,
    plan: Option<Json>,
}

const RUNS: [Column<Run>; 8] = [
    ("RUN", |run| run.id.to_string()),
    ("STACK", |run| run.stack.clone()),
    ("STATUS", |run| run.status.to_string()),
    ("TRIGGER", |run| match &run.request {
        Some(request) => format!("{} {}", run.trigger, request.kind),
        None => run.trigger.to_string(),
    }),
    ("TIME", |run| time(run.created_at)),
    ("PLAN", summary),
    ("COMMIT", |run| short_commit(commit_id(run))),
    ("CAUSE", |run| run.cause.clone()),
];

const RUN: [Column<Run>; 14] = [
    ("Run", |run| run.id.to_string()),
    ("Stack", |run| run.stack.clone()),
    ("Status", |run| run.status.to_string()),
    ("Reason", |run| or_blank(run.reason.as_ref())),
    ("Trigger", |run| run.trigger.to_string()),
    ("Request", request),
    ("Commit", |run| or_blank(commit_id(run))),
    ("Author", |run| or_blank(run.commit.as_ref().and_then(|it| it.author.as_ref()))),
    ("Subject", |run| or_blank(run.commit.as_ref().and_then(|it| it.subject.as_ref()))),
    ("Created", |run| time(run.created_at)),
    ("Approved", |run| signature(run.approved_by.as_ref(), run.approved_at)),
    ("Rejected", |run| signature(run.rejected_by.as_ref(), run.rejected_at)),
    ("Finished", |run| time(run.finished_at)),
    ("Retry", |run| time(run.retry_at)),
];

const OPERATIONS: [Column<Operation>; 4] = [
    ("ADDRESS", |it| it.address.clone()),
    ("OPERATION", |it| it.operation.clone()),
    ("STATUS", |it| it.status.clone()),
    ("TIME", |it| format!("{} ms", it.elapsed_ms)),
];

pub fn list(api: &Api, search: Search) -> Result<(), Diagnostic> {
    let Search { stack, status, trigger, label, commit, address, since, until, limit, output } =
        search;
    let call = match &stack {
        Some(stack) => api.at(&["stacks", stack, "runs"]),
        None => api.at(&["runs"]),
    };
    let call = call
        .with_labels(&label)
        .with("status", status)
        .with("trigger", trigger)
        .with("commit", commit);
    output.table(
        &call
            .with("address", address)
            .with("since", since)
            .with("until", until)
            .items(Some(limit))?,
        &RUNS,
    )
}

pub fn show(api: &Api, One { run, output }: One) -> Result<(), Diagnostic> {
    let id = run.to_string();
    let full: RunInFull = api.at(&["runs", &id]).get()?;
    let (run, has_plan) = (&full.run, full.run.summary.is_some());
    if output.is_json() {
        let plan = has_plan.then(|| api.at(&["runs", &id, "plan"]).get()).transpose()?;
        return output.lines(&RunWithPlan { run: full, plan }, Vec::<Line>::new());
    }
    let mut parts = vec![fields(run, &RUN)];
    let values = |it: &RunCause| Vec::from_iter(it.values.iter().map(|it| format!("  {it}")));
    let causes =
        run.causes.iter().flat_map(|it| [it.message.clone()].into_iter().chain(values(it)));
    parts.push(causes.map(|line| printable(&line).into()).collect());
    if has_plan {
        parts.push(paint::plan(&api.at(&["runs", &id, "plan", "lines"]).get::<Vec<_>>()?));
    }
    if !full.operations.is_empty() {
        parts.push(table(&full.operations, &OPERATIONS));
    }
    parts.push(diagnostics(run));
    let answers = full.approval.iter().flat_map(|it| &it.answers).map(ToString::to_string);
    parts.push(answers.chain(outstanding(&full)).map(|line| printable(&line).into()).collect());
    if run.status == RunStatus::AwaitingApproval {
        let answers = format!("Answer with `aplomb approve {id}` or `aplomb reject {id}`.");
        parts.push(vec![answers.into()]);
    }
    parts.retain(|part| !part.is_empty());
    output.lines(&full, parts.join(&Line::default()))
}

pub fn approve(api: &Api, Approve { answer, wait }: Approve) -> Result<ExitCode, Diagnostic> {
    if !wait.is_wanted() {
        return send(api, answer, "approve", "Approved").map(|()| ExitCode::SUCCESS);
    }
    let Answer { one, comment } = answer;
    let id = one.run.to_string();
    let watch = wait.watch(api, &api.at(&["runs", &id]).get::<Run>()?.stack)?;
    api.at(&["runs", &id, "approve"]).post::<Run>(&Comment { comment })?;
    watch.finish(Some(RunId(one.run.cast_signed())), one.output)
}

pub fn reject(api: &Api, answer: Answer) -> Result<(), Diagnostic> {
    send(api, answer, "reject", "Rejected")
}

pub fn reopen(api: &Api, One { run, output }: One) -> Result<(), Diagnostic> {
    let answer: Run = api.at(&["runs", &run.to_string(), "reopen"]).post_bytes(&[])?;
    let line = format!(
        "`{}` is planned again, and a new run will ask in place of run {run}.",
        answer.stack
    );
    output.lines(&answer, vec![line])
}

pub fn cancel(api: &Api, One { run, output }: One) -> Result<(), Diagnostic> {
    let answer: Run = api.at(&["runs", &run.to_string(), "cancel"]).post_bytes(&[])?;
    output.lines(&answer, vec![format!("Asked run {run} of `{}` to stop.", answer.stack)])
}

fn send(
    api: &Api,
    Answer { one, comment }: Answer,
    verb: &str,
    done: &str,
) -> Result<(), Diagnostic> {
    let full: RunInFull =
        api.at(&["runs", &one.run.to_string(), verb]).post(&Comment { comment })?;
    let line = format!("{done} run {} of `{}` ({}).", one.run, full.run.stack, summary(&full.run));
    one.output.lines(&full, Vec::from_iter([line].into_iter().chain(outstanding(&full))))
}

fn outstanding(RunInFull { run, approval, .. }: &RunInFull) -> Option<String> {
    approval
        .as_ref()
        .filter(|_| run.status == RunStatus::AwaitingApproval)
        .map(|it| it.outstanding())
}

pub fn invitation(run: impl Display) -> String {
    format!("Run {run} waits. Read it with `aplomb show {run}`.")
}

pub fn diagnostics(run: &Run) -> Vec<Line> {
    Vec::from_iter(run.diagnostics.iter().map(|it| paint::diagnostic(&it.text)))
        .join(&Line::default())
}

pub fn commit_id(run: &Run) -> Option<&str> {
    run.commit.as_ref()?.id.as_deref()
}

fn request(run: &Run) -> String {
    let Some(request) = &run.request else { return String::new() };
    let what = format!("{} {}", request.kind, request.replace.join(" "));
    format!("{}, by {}", what.trim_end(), request.by)
}

pub fn summary(run: &Run) -> String {
    let Some(counts) = run.counts() else { return String::new() };
    let signs = format!("+{} ~{} -{}", counts.add, counts.change, counts.destroy);
    counts.of_state_alone().fold(signs, |all, (count, verb)| format!("{all}, {count} to {verb}"))
}

fn signature(by: Option<&String>, at: Option<Time>) -> String {
    or_blank(by.map(|by| format!("{} by {by}", time(at))))
}
