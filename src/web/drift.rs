//! Drift: what was expected beside what was found.

use maud::{Markup, html};

use super::layout::Frame;
use super::parts::{ago, badge, visible};
use super::session::Visitor;
use super::values::{differences, value};
use super::{Page, parts};
use crate::api::App;
use crate::report::DriftKind;
use crate::report::DriftedAttribute;
use crate::store::DriftRecord;
use crate::store::{self, DriftFilter};
use axum::Extension;
use axum::extract::State;

const MAX_STRETCHES: usize = 20;

const MAX_RECORDS: i64 = 100;

/// That of all stacks.
pub async fn page(State(app): State<App>, Extension(visitor): Extension<Visitor>) -> Page {
    let newest = store::Page { after: None, limit: MAX_RECORDS };
    let list = async |is_unplanned| {
        let filter = DriftFilter {
            scope: visitor.caller.stacks.clone(),
            is_unplanned: Some(is_unplanned),
            ..DriftFilter::default()
        };
        store::drift::list(&app.store, &filter, &newest).await
    };
    let (drift, notices) = (list(false).await?, list(true).await?);
    let content = html! {
        h1 { "Drift" }
        (tabs("/drift"))
        section #drift {
            @for record in &drift { (open(&visitor, record, true)) }
            @if drift.is_empty() {
                div.card { (parts::empty("No open drift", html! { "Each stack's timeline has the drift that was undone." })) }
            }
            @if drift.len() as i64 == MAX_RECORDS { p.quiet { "These are the newest. " code { "aplomb drift" } " lists all." } }
        }
        (unplanned(&visitor, &notices, true))
    };
    Ok(Frame { title: "Drift", ..Frame::default() }.around(&visitor, content))
}

pub fn tabs(here: &str) -> Markup {
    html! {
        nav #tabs .tabs aria-label="Drift" {
            @for (path, label) in [("/drift", "Changed"), ("/unmanaged", "Unmanaged")] {
                a href=(path) aria-current=[(path == here).then_some("page")] { (label) }
            }
        }
    }
}

pub fn unplanned(visitor: &Visitor, records: &[DriftRecord], names_stack: bool) -> Markup {
    html! {
        @if !records.is_empty() {
            section #unplanned {
                h2 { "Changes that no plan would undo" }
                p.quiet { "The configuration leaves these arguments unset." }
                @for record in records { (open(visitor, record, names_stack)) }
            }
        }
    }
}

pub fn open(visitor: &Visitor, record: &DriftRecord, names_stack: bool) -> Markup {
    html! {
        article #(format!("open-{}", record.id)) .card {
            header {
                @if names_stack { a href=(format!("/stacks/{}", record.stack)) { (record.stack) } }
                h3 { code { (visible(&record.address)) } }
                (badge("warn", record.detail.kind.as_str()))
                span.quiet { "found " (ago(record.detected_at)) }
            }
            (sides(record))
            (footer(visitor, record))
        }
    }
}

/// Who made the change, and the way to keep it.
pub fn footer(visitor: &Visitor, record: &DriftRecord) -> Markup {
    // Drift that went away by itself was kept already, or taken back.
    let may_keep = visitor.may_operate(&record.stack)
        && record.detail.kind != DriftKind::Deleted
        && (record.resolved_at.is_none() || record.corrected_by.is_some());
    let keep = html! { button name="record" value=(record.id) title="Open a pull request with the actual value" { "Keep this change" } };
    html! {
        footer {
            @if let Some(at) = record.attribution.changed_at {
                span.quiet { "Made " (ago(at)) " " (visible(&record.attribution.phrase())) }
            }
            @match (&record.pull_request, &record.branch) {
                (Some(url), _) => a.button href=(url) rel="noreferrer" { "See the pull request" },
                (_, Some(branch)) => span { "Proposed in the branch " code { (branch) } },
                _ if may_keep => (visitor.form(&format!("/stacks/{}/keep", record.stack), keep)),
                _ => {}
            }
        }
    }
}

pub fn sides(record: &DriftRecord) -> Markup {
    let attributes = &record.detail.attributes;
    html! {
        table.sides {
            thead { tr { th { "Attribute" } th { "Expected" } th { "Actual" } } }
            tbody {
                @for attribute in attributes { (rows(attribute)) }
                @if attributes.is_empty() {
                    tr { th scope="row" { "The whole object" } td.expected { "exists" } td.actual { "is gone" } }
                }
            }
        }
    }
}

fn rows(attribute: &DriftedAttribute) -> Markup {
    let sides = [&attribute.expected, &attribute.actual];
    let stretches = differences(sides);
    let is_long = stretches.is_some();
    let stretches = stretches.unwrap_or_else(|| vec![sides.map(value)]);
    let path = visible(&attribute.path);
    html! {
        @for (at, [expected, actual]) in stretches.iter().take(MAX_STRETCHES).enumerate() {
            tr.long[is_long] {
                th scope="row" {
                    code { (path) }
                    @if stretches.len() > 1 { small { "difference " (at + 1) " of " (stretches.len()) } }
                }
                td.expected { (expected) }
                td.actual { (actual) }
            }
        }
    }
}
