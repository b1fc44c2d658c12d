//! One stack: how it stands, what waits for a person, and what has happened.

use axum::Extension;
use axum::extract::{Path, Query, State};
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::Frame;
use super::parts::{self, run_tone, sentence, stack_tone, visible};
use super::session::Visitor;
use super::timeline::{Position, Timeline};
use super::{Page, drift, fleet, requests, runs};
use crate::api::App;
use crate::store::DriftFilter;
use crate::store::{self, Pause, Run, RunFilter, RunStatus, StackRecord, StackStatus, StoreError};

const MAX_OPEN_DRIFT: i64 = 100;
const PAUSES: [(&str, &str); 5] = [
    ("1h", "For an hour"),
    ("4h", "For four hours"),
    ("24h", "For a day"),
    ("168h", "For a week"),
    ("", "Until someone resumes it"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Tab {
    Overview,
    Resources,
    Outputs,
    Graph,
}

const TABS: [(Tab, &str, &str); 4] = [
    (Tab::Overview, "", "Overview"),
    (Tab::Resources, "/resources", "Resources"),
    (Tab::Outputs, "/outputs", "Outputs"),
    (Tab::Graph, "/graph", "Graph"),
];

#[derive(Deserialize)]
pub struct After {
    #[serde(default)]
    pub done: String,
}

pub async fn page(
    State(app): State<App>,
    Extension(visitor): Extension<Visitor>,
    Path(name): Path<String>,
    Query(position): Query<Position>,
    Query(After { done }): Query<After>,
) -> Page {
    let stack = visitor.stack(&app, &name).await?;
    let open = store::Page { after: None, limit: MAX_OPEN_DRIFT };
    let unplanned = DriftFilter { is_unplanned: Some(true), ..DriftFilter::open_in(stack.id) };
    let unplanned = store::drift::list(&app.store, &unplanned, &open).await?;
    let open = store::drift::list(&app.store, &DriftFilter::open_in(stack.id), &open).await?;
    let unfinished = unfinished_runs(&app, &stack).await?;
    let creates = match stack.uncertain.is_empty() {
        true => Vec::new(),
        false => store::recovery::open_creates(&app.store, stack.id).await?,
    };
    let timeline = Timeline::read(&app.store, &stack, position).await?;
    let content = html! {
        (heading(&visitor, &stack, Tab::Overview))
        @for run in &unfinished { (call_to(run)) }
        @if !stack.uncertain.is_empty() { (uncertain(&visitor, &stack, &creates)) }
        @if !open.is_empty() {
            section #drift {
                h2 { "Open drift" }
                @for record in &open { (drift::open(&visitor, record, false)) }
                @if stack.drifted > MAX_OPEN_DRIFT {
                    p.quiet {
                        "These are the newest of " (stack.drifted) ". "
                        code { "aplomb drift " (stack.name) } " lists all."
                    }
                }
            }
        }
        (drift::unplanned(&visitor, &unplanned, false))
        section #timeline { h2 { "Timeline" } (timeline.render(&visitor, &stack)) }
    };
    Ok(Frame { title: &name, stack: Some(&name), done: &done, ..Frame::default() }
        .around(&visitor, content))
}

/// Another tab of the stack.
pub fn tab(visitor: &Visitor, stack: &StackRecord, tab: Tab, content: Markup) -> Markup {
    let frame = Frame { title: &stack.name, stack: Some(&stack.name), ..Frame::default() };
    frame.around(visitor, html! { (heading(visitor, stack, tab)) (content) })
}

async fn unfinished_runs(app: &App, stack: &StackRecord) -> Result<Vec<Run>, StoreError> {
    let mut runs = Vec::new();
    for status in [RunStatus::Applying, RunStatus::AwaitingApproval, RunStatus::Planning] {
        let filter =
            RunFilter { stack: Some(stack.id), status: Some(status), ..RunFilter::default() };
        runs.extend(store::history::runs(&app.store, &filter, &store::Page::ALL).await?);
    }
    runs.retain(|run| run.status != RunStatus::Planning || run.approved_by.is_some());
    Ok(runs)
}

pub fn paused(pause: &Pause) -> Markup {
    html! {
        "by " (pause.by)
        @if let Some(until) = pause.until { ", ending " (parts::ago(until)) }
        @if let Some(reason) = &pause.reason { " (" (visible(reason)) ")" }
    }
}

fn heading(visitor: &Visitor, stack: &StackRecord, current: Tab) -> Markup {
    let (here, tone) = (format!("/stacks/{}", stack.name), stack_tone(stack.status));
    html! {
        div #heading .heading {
            h1 { (stack.name) " " (fleet::badges(stack)) }
            @if visitor.may_operate(&stack.name) && stack.vanished.is_none() { (actions(visitor, stack, &here)) }
        }
        @if let Some(reason) = &stack.reason { p #reason .banner.(tone) { (sentence(reason)) } }
        dl #facts .facts {
            div { dt { "Source" } dd { (fleet::place(stack)) } }
            @for (label, commit) in [("Latest commit", &stack.commit), ("Applied commit", &stack.applied_commit)] {
                div { dt { (label) } dd { (commit.as_deref().map_or(html! { "none" }, parts::commit)) } }
            }
            @if let Some(place) = &stack.backend_place {
                div { dt { "Backend, " (parts::words(stack.backend_mode)) } dd { (visible(place)) } }
            }
            div { dt { "Resources" } dd { (stack.resources) } }
            div { dt { "Checked" } dd { (fleet::last_check(stack)) } }
            // Otherwise the reason says it.
            @if let Some(pause) = stack.pause.as_ref().filter(|_| stack.status != StackStatus::Paused) {
                div { dt { "Paused" } dd { (paused(pause)) } }
            }
        }
        nav #tabs .tabs aria-label="Stack" {
            @for (tab, path, label) in TABS {
                a href={ (here) (path) } aria-current=[(tab == current).then_some("page")] { (label) }
            }
        }
    }
}

fn actions(visitor: &Visitor, stack: &StackRecord, here: &str) -> Markup {
    let pause = html! {
        label { "Why" input name="reason" maxlength="1000" placeholder="Shown to everyone who looks"; }
        label { "How long" select name="for" { @for (duration, label) in PAUSES { option value=(duration) { (label) } } } }
        input type="hidden" name="unless_paused" value="true";
        p.quiet { "Checks go on. Nothing new is applied." }
        button.primary { "Pause the stack" }
    };
    html! {
        div.actions {
            (visitor.form(&format!("{here}/reconcile"), html! { button { "Reconcile now" } }))
            @if stack.pause.is_some() {
                (visitor.form(&format!("{here}/resume"), html! { button.primary { "Resume" } }))
            } @else {
                details #pause .menu {
                    summary.button { "Pause" }
                    (visitor.form(&format!("{here}/pause"), pause)) }
            }
            @if requests::are_possible(visitor, stack) { (requests::refresh_or_destroy(visitor, stack)) }
        }
    }
}

fn call_to(run: &Run) -> Markup {
    let (state, verb) = match run.status {
        RunStatus::Applying => ("is being applied", "Watch it"),
        RunStatus::Planning => ("is approved, and not applied yet", "See it"),
        _ => ("waits for approval", "Review the plan"),
    };
    html! {
        div #(format!("call-{}", run.id)) .call.(run_tone(run.status)) {
            div {
                strong { "Run " (run.id) " " (state) } " "
                @if let Some(summary) = &run.summary { (parts::summary(summary)) }
                p { (runs::cause(run)) }
            }
            a.button.primary href=(format!("/runs/{}", run.id)) { (verb) }
        }
    }
}

fn uncertain(visitor: &Visitor, stack: &StackRecord, creates: &[String]) -> Markup {
    let resolve = |address: &str, fields: Markup| {
        let fields = html! { input type="hidden" name="address" value=(address); (fields) };
        visitor.form(&format!("/stacks/{}/resolve", stack.name), fields)
    };
    html! {
        section #uncertain {
            h2 { "Interrupted" }
            p.quiet { "The provider was called, and its answer was never recorded." }
            @for address in &stack.uncertain {
                div #(format!("uncertain-{address}")) .card.padded {
                    h3 { code { (visible(address)) } }
                    @let is_create = creates.contains(address);
                    p.quiet {
                        @if is_create { "It was being created. Look for the object, and say what you found." }
                        @else { "It was being updated or deleted. The next check settles that." }
                    }
                    @if is_create && visitor.may_operate(&stack.name) && stack.vanished.is_none() {
                        div.resolve {
                            (resolve(address, html! {
                                input name="id" required aria-label="The id to import it by" placeholder="The id to import it by";
                                button { "It exists: adopt it" }
                            }))
                            (resolve(address, html! {
                                button name="retry" value="true" { "It does not exist: create it again" }
                            }))
                        }
                    }
                }
            }
        }
    }
}
