//! One run: what it would do or did, how far it is, and what went wrong.

use axum::Extension;
use axum::extract::{Path, Query, State};
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use serde::Deserialize;

use super::approval::ApprovalView;
use super::layout::Frame;
use super::parts::{self, ago, badge, exactly, roughly, run_tone, sentence, visible};
use super::session::Visitor;
use super::{Page, plan, runs, stack};
use crate::api::App;
use crate::runner::Note;
use crate::store::run_logs::LogLine;
use crate::store::{
    self, OperationRecord, Run, RunCause, RunId, RunStatus, StackRecord, Time, Trigger, UnderWay,
    plans, some_of,
};

const MAX_OPERATIONS: usize = 200;
const LOG_LINES_AT_EACH_END: usize = 500;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct View {
    done: String,
    page: Option<usize>,
}

pub async fn page(
    State(app): State<App>,
    Extension(visitor): Extension<Visitor>,
    Path(id): Path<RunId>,
    Query(View { done, page }): Query<View>,
) -> Page {
    let run = visitor.run(&app, id).await?;
    let stack = visitor.stack(&app, &run.stack).await?;
    let waits = matches!(run.status, RunStatus::AwaitingApproval | RunStatus::Planning);
    let shown = plans::shown(&app.store, id).await?;
    let operations = store::history::operations(&app.store, id).await?;
    let approval = ApprovalView::load(&app, &visitor, &stack, id).await?;
    let is_busy = run.status == RunStatus::Applying;
    let under_way = store::under_way::list(&app.store, id).await?;
    let (log, _) = store::run_logs::read(&app.store, id, 0).await?;
    let (title, tone) = (format!("{} #{id}", run.stack), run_tone(run.status));
    let content = html! {
        div #heading .heading {
            h1 { a href=(format!("/stacks/{}", run.stack)) { (run.stack) } " #" (id) " " (badge(tone, run.status)) }
            @if run.status == RunStatus::AwaitingApproval { (approval.actions(&visitor, &run)) }
            @else if visitor.may_operate(&run.stack) { (actions(&visitor, &run)) }
        }
        @if let Some(standing) = standing(&run, &stack, &under_way) { p #reason .banner.(tone) { (standing) } }
        @if let Some(pause) = stack.pause.as_ref().filter(|_| waits && run.trigger != Trigger::Preview) {
            p #paused .banner.idle { "Nothing is applied while the stack is paused: " (stack::paused(pause)) }
        }
        (facts(&run))
        (approval.section(&run))
        @if !run.causes.is_empty() { (causes(&run.causes)) }
        @if !run.notes.diagnostics.is_empty() {
            section #diagnostics aria-label="Errors and warnings" {
                @for note in &run.notes.diagnostics { (diagnostic(note)) }
            }
        }
        @if is_busy || !operations.is_empty() || !under_way.is_empty() { (progress(&run, &under_way, &operations)) }
        @if !log.is_empty() { (log_section(id, &log)) }
        section #plan {
            @match shown {
                Some(shown) => (plan::render(id, shown, page)),
                None => { h2 { "Plan" } div.card { (no_plan(&run)) } }
            }
        }
    };
    Ok(Frame { title: &title, stack: Some(&run.stack), done: &done, is_busy, ..Frame::default() }
        .around(&visitor, content))
}

fn actions(visitor: &Visitor, run: &Run) -> Markup {
    let form = |verb: &str, fields| visitor.form(&format!("/runs/{}/{verb}", run.id), fields);
    // Each status has buttons of its own, so that a live update moves no focus onto another verb.
    html! {
        div #(format!("actions-{}", run.status)) .actions {
            @match run.status {
                RunStatus::Planning | RunStatus::Applying if run.trigger != Trigger::Preview && run.cancelled_by.is_none() => {
                    details #stop .menu {
                        summary.button { "Cancel…" }
                        (form("cancel", html! {
                            p { "Nothing new is started, and what is done stays." }
                            button.danger { "Cancel the run" }
                        }))
                    }
                }
                RunStatus::Rejected if run.is_open => (form("reopen", html! { button { "Offer it again" } })),
                _ => {}
            }
        }
    }
}

/// Why the run stands as it does, and what comes next.
fn standing(run: &Run, stack: &StackRecord, cut_off: &[UnderWay]) -> Option<Markup> {
    let has_errors = run.notes.diagnostics.iter().any(|note| note.severity == "error");
    let reason = run.notes.reason.as_deref().map(sentence);
    Some(match run.status {
        RunStatus::Applying if run.cancelled_by.is_some() => html! {
            "Cancelled by " (run.cancelled_by.as_deref().unwrap_or_default()) ". It stops when what is under way has ended."
        },
        RunStatus::Planning if run.approved_by.is_some() => html! {
            "Approved. It is planned again, and applied if the plan is the same and no pause or guard holds it."
        },
        RunStatus::Planning | RunStatus::Applying => return None,
        RunStatus::Superseded => html! {
            "The inputs, the plan or the state changed before this was applied. "
            a href=(format!("/stacks/{}", run.stack)) { "See what stands now." }
        },
        RunStatus::Interrupted if cut_off.is_empty() => {
            html! { "It was cut short. What it had finished is saved." }
        }
        RunStatus::Interrupted => html! {
            "It was cut short. What it had finished is saved, but not the result of "
            (visible(&some_of(&Vec::from_iter(cut_off.iter().map(|it| it.address.clone()))))) ". "
            a href=(format!("/stacks/{}", run.stack)) { "See what the stack needs now." }
        },
        RunStatus::Rejected if run.request.is_some() => html! { "Nothing was changed." },
        RunStatus::Rejected => {
            html! { "Nothing was changed. A push that changes the stack makes a new plan." }
        }
        RunStatus::Failed => html! {
            @if !has_errors { @if let Some(reason) = &reason { (reason) br; } }
            @match run.retry_at.filter(|Time(at)| *at > Timestamp::now() && run.is_open && stack.pause.is_none()) {
                Some(at) => { "It is tried again " (ago(at)) ", or when you push a fix or reconcile the stack." }
                None => { @if run.is_open { "A push or a reconcile plans it again. " } @else { "This run is not tried again. " } a href=(format!("/stacks/{}", run.stack)) { "See what the stack needs now." }
                }
            }
        },
        _ => reason?,
    })
}

fn facts(run: &Run) -> Markup {
    let answers = [
        ("Approved", run.approved_by.as_ref().zip(run.approved_at)),
        ("Rejected", run.rejected_by.as_ref().zip(run.rejected_at)),
    ];
    html! {
        dl #facts .facts {
            @if run.trigger != Trigger::Commit { div { dt { "Cause" } dd { (runs::cause(run)) } } }
            @if run.commit.is_some() { div { dt { "Commit" } dd { (runs::commit(run)) } } }
            div { dt { "Started" } dd { (exactly(run.created_at)) } }
            @for (label, answer) in answers {
                @if let Some((by, at)) = answer { div { dt { (label) } dd { "by " (by) ", " (ago(at)) } } }
            }
            @if let Some(at) = run.finished_at { div { dt { "Finished" } dd { (ago(at)) } } }
        }
    }
}

fn causes(causes: &[RunCause]) -> Markup {
    html! {
        section #causes {
            h2 { "Causes" }
            @for cause in causes.iter().take(MAX_OPERATIONS) {
                article.card.note {
                    header { h3 { (visible(&cause.message)) } }
                    @if !cause.values.is_empty() {
                        pre tabindex="0" { @for value in &cause.values { (visible(&value.to_string())) "\n" } }
                    }
                }
            }
        }
    }
}

fn diagnostic(note: &Note) -> Markup {
    let tone = if note.severity == "error" { "bad" } else { "warn" };
    // The first line of the text repeats the summary.
    let rest = note.text.split_once('\n').map_or("", |(_, rest)| rest);
    html! {
        article.card.note.(tone) {
            header {
                (badge(tone, &note.severity))
                @if let Some(address) = &note.address { code { (visible(address)) } }
                h3 { (sentence(note.summary.lines().next().unwrap_or_default())) }
            }
            @if !rest.trim().is_empty() { pre tabindex="0" { (visible(rest.trim_end())) } }
        }
    }
}

/// What is running or has failed comes first, and then the newest.
fn progress(run: &Run, under_way: &[UnderWay], operations: &[OperationRecord]) -> Markup {
    let planned =
        run.summary.iter().flat_map(|it| [it.add, it.change, it.destroy]).flatten().sum::<i64>();
    let total =
        usize::try_from(planned).unwrap_or_default().max(operations.len() + under_way.len());
    let done = operations.iter().filter(|it| it.status == "done").count();
    let mut listed: Vec<_> = operations.iter().rev().collect();
    listed.sort_by_key(|it| (it.status != "failed", it.status == "done"));
    html! {
        section #progress {
            div.heading { h2 { "Progress" } span.quiet { (done) " of " (total) " done" } }
            @if run.status == RunStatus::Applying { progress value=(done) max=(total.max(1)) {} }
            div.card.scrolls tabindex="0" { table.operations { tbody {
                @for it in under_way {
                    @let (status, took) = match run.status {
                            RunStatus::Applying => (badge("busy", "running"), Some(Timestamp::now().duration_since(it.since.0))),
                            _ => (badge("bad", "cut off"), None),
                        };
                        (operation(&it.address, &it.operation, status, took))
                }
                @for it in listed.iter().take(MAX_OPERATIONS) {
                    @let (tone, took) = match it.status.as_str() {
                        "done" => ("good", Some(it.elapsed_ms)),
                        "failed" => ("bad", Some(it.elapsed_ms)),
                        _ => ("idle", None),
                    };
                    (operation(&it.address, &it.operation, badge(tone, &it.status), took.map(SignedDuration::from_millis)))
                }
            } } }
            @if listed.len() > MAX_OPERATIONS {
                p.quiet { code { "aplomb show " (run.id) } " lists all " (listed.len()) "." }
            }
        }
    }
}

fn operation(address: &str, verb: &str, status: Markup, took: Option<SignedDuration>) -> Markup {
    html! {
        tr {
            td.status { (status) }
            td.wide { code { (visible(address)) } " " span.quiet { (verb) } }
            td.number { @if let Some(took) = took { (roughly(took)) } }
        }
    }
}

fn log_section(run: RunId, lines: &[LogLine]) -> Markup {
    let (head, rest) = lines.split_at(lines.len().min(LOG_LINES_AT_EACH_END));
    let (middle, tail) = rest.split_at(rest.len().saturating_sub(LOG_LINES_AT_EACH_END));
    let text =
        |lines: &[LogLine]| visible(&String::from_iter(lines.iter().map(|it| format!("{it}\n"))));
    html! {
        section #log {
            div.heading { h2 { "Log" } span.quiet { "times in UTC" } }
            div.card.log tabindex="0" {
                pre {
                    (text(head))
                    @if !middle.is_empty() { "(" (middle.len()) " more lines, which `aplomb logs " (run) "` prints)\n" }
                    (text(tail))
                }
            }
        }
    }
}

fn no_plan(run: &Run) -> Markup {
    match run.status {
        RunStatus::Planning => {
            parts::empty("Planning", html! { "The plan appears here when it is ready." })
        }
        _ => parts::empty(
            "There is no plan",
            html! { "The run ended before it had one, and changed nothing." },
        ),
    }
}
