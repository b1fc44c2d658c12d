//! All stacks, with those that need a person first.

use std::collections::BTreeSet;

use axum::Extension;
use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;

use super::fleet_list::{self, BY_URGENCY, FleetList};
use super::layout::Frame;
use super::parts::{self, ago, badge, count, link, sentence, stack_tone, words};
use super::session::Visitor;
use super::{Page, runs};
use crate::api::{self, types::Found};
use crate::api::{App, stacks};
use crate::controller::Setup;
use crate::settings::{Pattern, Scope};
use crate::store::fleet::Search;
use crate::store::{self, RunFilter, StackRecord, StackStatus};

const LATEST_RUNS: i64 = 6;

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
    let (visible, label) = (&visitor.caller.stacks, Some(&*filter.label));
    // All but the status, so that the count beside each status is what choosing it would give.
    let wanted = Search {
        repository: Some(filter.repository.clone()).filter(|it| !it.is_empty()),
        tables: stacks::labelled_tables(&app, label)?,
        ..fleet_list::search(&filter.q)
    };
    let all = FleetList::read(&app, visible, &wanted).await?;
    let (pager, listed) = all.page(&app, visible, &wanted, filter.status, filter.page).await?;
    let (scope, setup, tables) = (
        stacks::labelled(&app, visible.clone(), label).await?,
        app.controller.setup(),
        all.tables(),
    );
    let pairs =
        setup.settings.tables().filter(|it| tables.contains(&*it.name)).flat_map(|it| &it.labels);
    let pairs = BTreeSet::from_iter(pairs.map(|(name, value)| format!("{name}={value}")));
    let idle_globs = idle_globs(&setup, &tables, visible);
    let latest = store::Page { after: None, limit: LATEST_RUNS };
    let latest = store::history::runs(
        &app.store,
        &RunFilter { scope: scope.clone(), ..RunFilter::default() },
        &latest,
    )
    .await?;
    let headline = headline(&all, idle_globs.iter().any(|(tone, _)| *tone == "bad"));
    let others = match filter.q.trim() {
        "" => Found::default(),
        text => api::search::find(&app, &scope, text).await?,
    };
    let has_others = !others.objects.is_empty() || !others.dependencies.is_empty();

    let content = html! {
        h1 { (headline) }
        @for (tone, text) in &idle_globs { p.banner.glob.(tone) { (sentence(text)) } }
        @if all.count_all() == 0 {
            (no_stacks(&visitor))
        } @else {
            (search(&filter, &all, &pairs))
            (statuses(&filter, &all))
            section #stacks .card aria-label="Stacks" hidden[listed.is_empty() && has_others] {
                @if listed.is_empty() {
                    (parts::empty("No stack matches", html! { "Change the search, or " a href="/" { "show all stacks" } "." }))
                } @else {
                    (table(&listed))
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

/// A tone and a message for each glob that has no stack to show.
fn idle_globs(
    setup: &Setup,
    tables: &BTreeSet<&str>,
    scope: &Scope,
) -> Vec<(&'static str, String)> {
    // What it would find is not known, so only those who see every stack are told.
    let idle = setup
        .settings
        .patterns
        .iter()
        .filter(|(name, _)| !scope.is_limited() && !tables.contains(name.as_str()));
    let message = |(name, glob): (&String, &Pattern)| {
        let repository = &glob.template.repository;
        Some(match setup.sources.get(repository)?.tip().borrow().as_ref() {
            None => {
                ("idle", format!("`stacks.{name}` waits for the first fetch of `{repository}`."))
            }
            Some(Err(cause)) => (
                "bad",
                format!(
                    "`stacks.{name}` has no stacks, since `{repository}` cannot be fetched: {cause}"
                ),
            ),
            Some(Ok(_)) => {
                ("warn", format!("`stacks.{name}` has no stacks of its own in `{repository}`."))
            }
        })
    };
    idle.filter_map(message).collect()
}

fn headline(all: &FleetList, has_failed_glob: bool) -> String {
    let is_calm = all.count_in_sync() == all.count_all();
    match (all.count_needing_attention(), all.count_all()) {
        (0, _) if has_failed_glob => "A repository cannot be fetched".into(),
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
            "Add a " code { "[stacks.NAME]" } " table to the settings file, and it appears here."
        }
    };
    html! { section.card { (parts::empty("There are no stacks yet", advice)) } }
}

fn search(filter: &Filter, all: &FleetList, labels: &BTreeSet<String>) -> Markup {
    let repositories = all.repositories();
    html! {
        form #search .search role="search" action="/" {
            input type="search" name="q" value=(filter.q) aria-label="Search stacks"
                placeholder="Stack, object id, module or provider" aria-keyshortcuts="/";
            @if repositories.len() > 1 {
                select name="repository" aria-label="Repository" {
                    option value="" { "All repositories" }
                    @for name in repositories { option selected[name == filter.repository] { (name) } }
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

fn statuses(filter: &Filter, all: &FleetList) -> Markup {
    let current = |status| (filter.status == status).then_some("true");
    html! {
        nav.chips aria-label="Filter by status" {
            a href=(filter.link(None)) aria-current=[current(None)] { "all " b { (all.count_found(None)) } }
            @for status in BY_URGENCY {
                @let number = all.count_found(Some(status));
                @if number > 0 || filter.status == Some(status) {
                    a.(stack_tone(status)) href=(filter.link(Some(status))) aria-current=[current(Some(status))] {
                        (words(status)) " " b { (number) }
                    }
                }
            }
        }
    }
}

fn table(stacks: &[StackRecord]) -> Markup {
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
                        td.status { (badges(stack)) }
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

pub fn badges(stack: &StackRecord) -> Markup {
    html! {
        (badge(stack_tone(stack.status), stack.status))
        @if let Some(status) = stack.status_behind_pause() { " " (badge(stack_tone(status), status)) }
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
