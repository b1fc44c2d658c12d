//! The runs of all stacks, newest first.

use axum::Extension;
use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;

use super::Page;
use super::layout::Frame;
use super::parts::{self, ago, badge, link, run_tone, visible, words};
use super::session::Visitor;
use crate::api::{App, stacks};
use crate::store::{self, Request, Run, RunFilter, RunStatus, Trigger};

const PAGE_SIZE: usize = 50;
const FILTERS: [RunStatus; 4] =
    [RunStatus::AwaitingApproval, RunStatus::Applying, RunStatus::Failed, RunStatus::Applied];

#[derive(Deserialize)]
pub struct Filter {
    status: Option<RunStatus>,
    label: Option<String>,
    commit: Option<String>,
    before: Option<i64>,
}

pub async fn page(
    State(app): State<App>,
    Extension(visitor): Extension<Visitor>,
    Query(Filter { status, label, commit, before }): Query<Filter>,
) -> Page {
    let scope = stacks::labelled(&app, visitor.caller.stacks.clone(), label.as_deref()).await?;
    let filter = RunFilter { scope, status, commit: commit.clone(), ..RunFilter::default() };
    let page = store::Page { after: before, limit: PAGE_SIZE as i64 + 1 };
    let mut runs = store::history::runs(&app.store, &filter, &page).await?;
    let has_older = runs.len() > PAGE_SIZE;
    runs.truncate(PAGE_SIZE);
    let only = |status: Option<RunStatus>| {
        link(
            "/runs",
            status
                .map(|it| ("status", it.to_string()))
                .into_iter()
                .chain(label.clone().map(|it| ("label", it)))
                .chain(commit.clone().map(|it| ("commit", it))),
        )
    };
    let current = |other| (status == other).then_some("true");
    let last = runs.last().filter(|_| has_older);
    let older = last.map(|last| link(&only(status), [("before", last.id.to_string())]));
    let content = html! {
        h1 { "Runs" }
        nav.chips aria-label="Filter by status" {
            a href=(only(None)) aria-current=[current(None)] { "all" }
            @for status in FILTERS {
                a.(run_tone(status)) href=(only(Some(status))) aria-current=[current(Some(status))] { (words(status)) }
            }
        }
        section.card {
            @if runs.is_empty() {
                (parts::empty("No such runs", html! {
                    "A run appears when a push, a changed input or drift gives aplomb something to plan."
                }))
            } @else {
                (table(&runs))
            }
        }
        (parts::newest_and_older(before.map(|_| only(status)), older))
    };
    Ok(Frame { title: "Runs", ..Frame::default() }.around(&visitor, content))
}

pub fn table(runs: &[Run]) -> Markup {
    html! {
        table.list {
            thead { tr { th { "Run" } th { "Status" } th { "Cause" } th.number { "Plan" } th.number { "Started" } } }
            tbody {
                @for run in runs {
                    tr #(format!("run-{}", run.id)) {
                        td.name { a data-row href=(format!("/runs/{}", run.id)) { (run.stack) " #" (run.id) } }
                        td.status { (badge(run_tone(run.status), run.status)) }
                        td.wide { span.clamp { (cause(run)) } }
                        td.number { @if let Some(summary) = &run.summary { (parts::summary(summary)) } }
                        td.number { (ago(run.created_at)) }
                    }
                }
            }
        }
    }
}

pub fn cause(run: &Run) -> Markup {
    html! {
        @match (run.trigger, &run.request) {
            (_, Some(asked)) => (request(asked)),
            (Trigger::Commit, _) if run.commit.is_some() => (commit(run)),
            _ => (visible(&run.cause())),
        }
    }
}

fn request(Request { kind, replace, by }: &Request) -> Markup {
    html! {
        (by) " asked to " (kind.verb())
        @if replace.is_empty() { " the stack" }
        @for address in replace { " " code { (visible(address)) } }
    }
}

pub fn commit(run: &Run) -> Markup {
    html! {
        @if let Some(commit) = &run.commit {
            (parts::commit(commit.id.as_deref().unwrap_or_default())) " "
            (visible(commit.subject.as_deref().unwrap_or_default()))
            @if let Some(author) = &commit.author {
                @let name = author.rsplit_once(" <").map_or(&**author, |(name, _)| name);
                span.quiet title=(visible(author)) { " by " (visible(name)) }
            }
        }
    }
}
