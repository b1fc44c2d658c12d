//! `aplomb apply`

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::Once;

use clap::{ArgMatches, Args};

use super::console;
use super::one_shot::OneShot;
use super::options::Options;
use super::paint::{self, BAD, BOLD, GOOD, Line};
use super::progress::{News, Progress};
use crate::engine::apply::{Event, OperationResult, Status};
use crate::engine::plan::{Goal, Summary};
use crate::engine::recovery::Resolution;
use crate::engine::{self, Plan};
use crate::lang::{Diagnostic, Diagnostics};
use crate::module::addr::ObjectAddr;
use crate::report;
use crate::state::{Operation, StateFile};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    options: Options,
    /// Do not ask before making the changes
    #[arg(long)]
    auto_approve: bool,
    /// Exit with status 0 from a destroy that forgets objects which have `destroy = false`
    #[arg(long)]
    suppress_forget_errors: bool,
    /// Adopt the object of an interrupted create by its id, before planning
    #[arg(long, value_name = "ADDRESS=ID", value_parser = adoption)]
    adopt: Vec<(ObjectAddr, String)>,
    /// Let the object of an interrupted create be created again
    #[arg(long, value_name = "ADDRESS")]
    retry: Vec<ObjectAddr>,
}

pub async fn run(arguments: Arguments, matches: &ArgMatches) -> Result<ExitCode, Diagnostics> {
    let destroys = arguments.options.for_plan()?.goal == Goal::Destroy;
    let (mut run, file) = OneShot::prepare(arguments.options, matches).await?;
    run.check_clear_state_is_wanted()?;
    let adopted = arguments.adopt.into_iter().map(|(object, id)| (object, Resolution::Adopt(id)));
    let retried = arguments.retry.into_iter().map(|object| (object, Resolution::Retry));
    let answers = adopted.chain(retried).collect();
    let applied = plan_and_apply(&mut run, &file, answers, arguments.auto_approve).await;
    let outputs = file.state().await.outputs;
    // Also after a failure or a refusal, so that the file has all that its journal had.
    let closed = file.close().await.map_err(Diagnostic::error);
    let mut errors = Diagnostics::default();
    let (Some(summary), Some(())) = (errors.keep(applied), errors.keep(closed)) else {
        return Err(errors);
    };
    let Summary { add, change, destroy, forget, import, moves } = summary;
    let mut counts = format!(" {add} added, {change} changed, {destroy} destroyed");
    for (count, done) in [(forget, "forgotten"), (import, "imported"), (moves, "moved")] {
        counts.extend((count > 0).then(|| format!(", {count} {done}")));
    }
    counts.push('.');
    let last = Line::styled(GOOD.bold(), "Apply complete:").with(BOLD, counts);
    console::print_lines(&[Line::default(), last])?;
    if !outputs.is_empty() {
        console::print(&format!("\nOutputs:\n\n{}", report::outputs_text(&outputs)))?;
    }
    // A script may take success to mean that nothing is left.
    if destroys && forget > 0 && !arguments.suppress_forget_errors {
        let refusal = Diagnostic::error("the objects that the destroy has forgotten still exist");
        return Err(refusal.detail("Pass --suppress-forget-errors if that is expected.").into());
    }
    Ok(ExitCode::SUCCESS)
}

async fn plan_and_apply(
    run: &mut OneShot,
    file: &StateFile,
    answers: Vec<(ObjectAddr, Resolution)>,
    auto_approve: bool,
) -> Result<Summary, Diagnostics> {
    for (object, resolution) in answers {
        run.resolve(file, &object, &resolution).await?;
        console::print_lines(&[format!("{object}: resolved").into()])?;
    }
    let plan = run.plan().await?;
    console::print_lines(&paint::plan(&report::outline(&plan).lines()))?;
    if !plan.is_empty() && !auto_approve {
        confirm(run).await?;
    }
    let applied = apply(run, file, &plan).await;
    // Bringing the state up to date is done, whatever is held.
    if plan.options.goal == Goal::RefreshOnly {
        return applied;
    }
    let mut errors = Diagnostics::default();
    let summary = errors.keep(applied).unwrap_or_default();
    errors.extend(run.held(&file.state().await, Diagnostic::error));
    errors.or(summary)
}

/// An `=` may also be part of a key or of the id.
fn adoption(text: &str) -> Result<(ObjectAddr, String), &'static str> {
    let split = |(at, _)| Some((text[..at].parse().ok()?, text[at + 1..].to_owned()));
    let pair = text.match_indices('=').find_map(split);
    pair.filter(|(_, id)| !id.is_empty()).ok_or("write ADDRESS=ID")
}

async fn confirm(run: &OneShot) -> Result<(), Diagnostic> {
    if !io::stdin().is_terminal() {
        let refusal =
            Diagnostic::error("cannot ask for approval: standard input is not a terminal");
        return Err(refusal.detail("Pass --auto-approve to apply without being asked."));
    }
    console::print("\nType \"yes\" to apply this plan: ")?;
    match run.stop.run_until_cancelled(console::read_line()).await {
        Some(answer) if answer.trim() == "yes" => Ok(()),
        _ => Err(Diagnostic::error("the plan was not approved, so nothing was changed")),
    }
}

async fn apply(run: &OneShot, file: &StateFile, plan: &Plan) -> Result<Summary, Diagnostics> {
    let (progress, gap) = (Progress::start("Applying"), Once::new());
    let observer = |event: Event<'_>| {
        if let Some(line) = follow(&event, &progress) {
            gap.call_once(|| progress.tell(News::Print(Line::default())));
            progress.tell(News::Print(line));
        }
    };
    let report = engine::apply(plan, file, &observer, &run.context()).await;
    drop(progress);
    if report.diagnostics.has_errors() {
        let count =
            |status| report.outcomes.iter().filter(|outcome| outcome.status == status).count();
        let [done, failed, skipped] = [Status::Done, Status::Failed, Status::Skipped].map(count);
        let counts = format!(" {done} done, {failed} failed, {skipped} not started.");
        let last = Line::styled(BAD.bold(), "Apply incomplete:").with(BOLD, counts);
        let _ = console::print_lines(&[Line::default(), last]);
        return Err(report.diagnostics);
    }
    console::complain(report.diagnostics);
    let count = |operation| report.outcomes.iter().filter(|it| it.operation == operation).count();
    let [add, change, destroy] =
        [Operation::Create, Operation::Update, Operation::Delete].map(count);
    Ok(Summary { add, change, destroy, ..plan.summary() })
}

/// Keeps the progress up to date, and gives the event's line for standard output.
fn follow(event: &Event<'_>, progress: &Progress) -> Option<Line> {
    let words = |operation| match operation {
        Operation::Create => ("creating", "created"),
        Operation::Read => ("reading", "read"),
        Operation::Update => ("updating", "updated"),
        Operation::Delete => ("destroying", "destroyed"),
    };
    Some(match *event {
        Event::Started { object, operation } => {
            let (doing, _) = words(operation);
            progress.tell(News::Began(object.to_string(), doing));
            format!("{object}: {doing}...").into()
        }
        Event::Provisioner { object, line } => format!("{object} | {line}").into(),
        Event::Finished(OperationResult { object, operation, status, elapsed }) => {
            let (doing, done) = words(*operation);
            let (style, verdict) = match status {
                Status::Done => (GOOD, done),
                Status::Failed => (BAD, "failed"),
                Status::Skipped => return None,
            };
            progress.tell(News::Ended(object.to_string(), doing));
            let line = Line::from(format!("{object}: ")).with(style, verdict);
            line.plain(format!(" after {:.1}s", elapsed.as_secs_f32()))
        }
    })
}
