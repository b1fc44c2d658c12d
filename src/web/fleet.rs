//! All stacks, with those that need a person first.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use axum::Extension;
use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::Frame;
use super::parts::{self, Pager, ago, badge, count, link, sentence, stack_tone, words};
use super::session::Visitor;
use super::{Page, runs};
use crate::api::{self, types::Found};
use crate::api::{App, stacks};
use crate::settings::LabelFilter;
use crate::store::{self, RunFilter, StackRecord, StackStatus};

const PAGE_SIZE: usize = 50;
const LATEST_RUNS: i64 = 6;
const BY_URGENCY: [StackStatus; 9] = [
    StackStatus::Failed,
    StackStatus::Blocked,
    StackStatus::AwaitingApproval,
    StackStatus::Drifted,
    StackStatus::OutOfSync,
    StackStatus::Applying,
    StackStatus::Paused,
    StackStatus::Pending,
    StackStatus::InSync,
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    q: String,
    repository: String,
    label: String,
    status: Option<StackStatus>,
    page: Option<usize>,
}

impl Filter {
    /// All but the status, so that the count beside each status is what choosing it would give.
    fn finds(&self, stack: &StackRecord) -> bool {
        let fields = [&stack.repository, &stack.path, &stack.reason].into_iter().flatten();
        let text = fields.fold(stack.name.clone(), |text, field| text + " " + field).to_lowercase();
        self.q.to_lowercase().split_whitespace().all(|word| text.contains(word))
            && (self.repository.is_empty() || stack.repository.as_ref() == Some(&self.repository))
    }

    fn link(&self, status: Option<StackStatus>) -> String {
        let status = status.map(|status| status.to_string()).unwrap_or_default();
        link(
            "/",
            [
                ("q", &self.q),
                ("repository", &self.repository),
                ("label", &self.label),
                ("status", &status),
            ],
        )
    }
}

pub async fn page(
    State(app): State<App>,
    Extension(visitor): Extension<Visitor>,
    Query(filter): Query<Filter>,
) -> Page {
    let mut all =
        store::stacks::list_within(&app.store, &visitor.caller.stacks, &store::Page::ALL).await?;
    let scope = stacks::labelled(&app, visitor.caller.stacks.clone(), Some(&filter.label)).await?;
    let (setup, labels) =
        (app.controller.setup(), filter.label.parse::<LabelFilter>().unwrap_or_default());
    let pairs = all.iter().flat_map(|it| it.labels_in(&setup.settings));
    let pairs = BTreeSet::from_iter(pairs.map(|(name, value)| format!("{name}={value}")));
    let latest = store::Page { after: None, limit: LATEST_RUNS };
    let latest = store::history::runs(
        &app.store,
        &RunFilter { scope: scope.clone(), ..RunFilter::default() },
        &latest,
    )
    .await?;
    all.sort_by_key(|stack| {
        let urgency = BY_URGENCY.iter().position(|status| *status == stack.status);
        (!needs_attention(stack), urgency, Reverse(stack.drifted))
    });
    let found: Vec<_> = all
        .iter()
        .filter(|stack| filter.finds(stack) && labels.matches(&stack.labels_in(&setup.settings)))
        .collect();
    let mut listed = found.clone();
    listed.retain(|stack| filter.status.is_none_or(|status| stack.status == status));
    let pager = Pager::new(filter.page, PAGE_SIZE, listed.len());
    let headline = headline(&all);
    let others = match filter.q.trim() {
        "" => Found::default(),
        text => api::search::find(&app, &scope, text).await?,
    };
    let has_others = !others.objects.is_empty() || !others.dependencies.is_empty();

    let content = html! {
        h1 { (headline) }
        @if all.is_empty() {
            (no_stacks(&visitor))
        } @else {
            (search(&filter, &all, &pairs))
            (statuses(&filter, &found))
            section #stacks .card aria-label="Stacks" hidden[listed.is_empty() && has_others] {
                @if listed.is_empty() {
                    (parts::empty("No stack matches", html! { "Change the search, or " a href="/" { "show all stacks" } "." }))
                } @else {
                    (table(pager.of(&listed)))
                }
            }
            (pager.links(&filter.link(filter.status), ""))
            (super::found::sections(&others))
        }
        @if !latest.is_empty() {
            div #latest .heading { h2 { "Latest runs" } a href=(link("/runs", [("label", &filter.label)])) { "All runs" } }
            section.card { (runs::table(&latest)) }
        }
    };
    Ok(Frame { title: &headline, ..Frame::default() }.around(&visitor, content))
}

fn needs_attention(stack: &StackRecord) -> bool {
    use StackStatus::{Applying, InSync, Paused, Pending};
    match stack.status {
        Applying | InSync => false,
        Paused | Pending => stack.drifted > 0 || !stack.uncertain.is_empty(),
        _ => true,
    }
}

fn headline(all: &[StackRecord]) -> String {
    let is_calm = all.iter().all(|stack| stack.status == StackStatus::InSync);
    match (all.iter().filter(|stack| needs_attention(stack)).count(), all.len()) {
        (_, 0) => "Stacks".into(),
        (0, 1) if is_calm => "Your stack is in sync".into(),
        (0, all) if is_calm => format!("All {all} stacks are in sync"),
        (0, _) => "No stack needs attention".into(),
        (1, all) => format!("1 of {} needs attention", count(all, "stack")),
        (some, all) => format!("{some} of {all} stacks need attention"),
    }
}

fn no_stacks(visitor: &Visitor) -> Markup {
    let scope = &visitor.caller.stacks;
    let advice = html! {
        @if scope.is_limited() {
            "You may see only " code { (scope) } ". Ask an admin for more."
        } @else {
            "Add a " code { "[stacks.NAME]" } " table to the settings file, and it appears here. "
            "If one has a glob, the daemon's log says whether its repository could be fetched."
        }
    };
    html! { section.card { (parts::empty("There are no stacks yet", advice)) } }
}

fn search(filter: &Filter, all: &[StackRecord], labels: &BTreeSet<String>) -> Markup {
    let repositories: BTreeSet<_> = all.iter().filter_map(|it| it.repository.as_ref()).collect();
    html! {
        form #search .search role="search" action="/" {
            input type="search" name="q" value=(filter.q) aria-label="Search stacks"
                placeholder="Stack, object id, module or provider" aria-keyshortcuts="/";
            @if repositories.len() > 1 {
                select name="repository" aria-label="Repository" {
                    option value="" { "All repositories" }
                    @for name in repositories { option selected[*name == filter.repository] { (name) } }
                }
            }
            @if !labels.is_empty() {
                select name="label" aria-label="Label" {
                    option value="" { "All labels" }
                    @for label in labels { option selected[*label == filter.label] { (label) } }
                }
            }
            @if let Some(status) = filter.status { input type="hidden" name="status" value=(status); }
            button { "Search" }
        }
    }
}

fn statuses(filter: &Filter, found: &[&StackRecord]) -> Markup {
    let current = |status| (filter.status == status).then_some("true");
    html! {
        nav.chips aria-label="Filter by status" {
            a href=(filter.link(None)) aria-current=[current(None)] { "all " b { (found.len()) } }
            @for status in BY_URGENCY {
                @let number = found.iter().filter(|stack| stack.status == status).count();
                @if number > 0 || filter.status == Some(status) {
                    a.(stack_tone(status)) href=(filter.link(Some(status))) aria-current=[current(Some(status))] {
                        (words(status)) " " b { (number) }
                    }
                }
            }
        }
    }
}

fn table(stacks: &[&StackRecord]) -> Markup {
    html! {
        table.list.fleet {
            thead { tr { th { "Stack" } th { "Status" } th { "Why" } th.number { "Resources" } th.number { "Checked" } } }
            tbody {
                @for stack in stacks {
                    tr #(format!("stack-{}", stack.name)) {
                        td.name {
                            a data-row href=(format!("/stacks/{}", stack.name)) { (stack.name) }
                            small { (place(stack)) @if stack.is_watched() { " · watched" } }
                        }
                        td.status { (badge(stack_tone(stack.status), stack.status)) }
                        td.wide {
                            @if let Some(reason) = &stack.reason {
                                span.clamp { (sentence(reason.lines().next().unwrap_or_default())) }
                            }
                        }
                        td.number data-label="Resources" {
                            @if stack.drifted > 0 { span.change { (stack.drifted) " drifted" } " of " }
                            (stack.resources)
                        }
                        td.number data-label="Checked" { (last_check(stack)) }
                    }
                }
            }
        }
    }
}

pub fn place(stack: &StackRecord) -> String {
    let parts = [&stack.repository, &stack.path].into_iter().flatten();
    let parts: Vec<_> = parts.map(String::as_str).filter(|it| !matches!(*it, "" | ".")).collect();
    parts::visible(&parts.join(" / "))
}

pub fn last_check(stack: &StackRecord) -> Markup {
    stack.last_check_at.map_or(html! { "never" }, ago)
}
