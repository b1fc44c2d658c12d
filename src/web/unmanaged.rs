//! The objects that no stack manages.

use axum::Extension;
use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::Frame;
use super::parts::{self, Pager, ago, sentence, visible};
use super::session::Visitor;
use super::{Page, drift};
use crate::api::App;
use crate::store::{self, unmanaged::Unmanaged};

const PAGE_SIZE: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Position {
    page: Option<usize>,
    done: String,
}

pub async fn page(
    State(app): State<App>,
    Extension(visitor): Extension<Visitor>,
    Query(Position { page, done }): Query<Position>,
) -> Page {
    let scope = &visitor.caller.stacks;
    let all = store::unmanaged::list(&app.store, scope, false, &store::Page::ALL).await?;
    let (unlisted, pager) = (
        store::discoveries::unlisted(&app.store, scope).await?,
        Pager::new(page, PAGE_SIZE, all.len()),
    );
    let is_on = store::unmanaged::counts(&app.store).await?.iter().any(|(name, _)| scope.has(name));
    let content = html! {
        h1 { "Unmanaged objects" }
        (drift::tabs("/unmanaged"))
        section #unmanaged .card {
            @if !all.is_empty() {
                table.list {
                    thead { tr { th { "Object" } th { "Type" } th.number { "Found" } th {} } }
                    tbody { @for it in pager.of(&all) { (row(&visitor, it)) } }
                }
            } @else if is_on {
                (parts::empty("None was found", html! { code { "aplomb unmanaged --all" } " also lists what is ignored or acknowledged." }))
            } @else {
                (parts::empty("No stack has listed objects", html! { "Give a stack " code { "discover" } " in the settings." }))
            }
        }
        (pager.links("/unmanaged", ""))
        @if !unlisted.is_empty() {
            section #unlisted {
                h2 { "Not listed" }
                @for it in &unlisted {
                    p.banner.warn { strong { (it.stack) } " " @if let Some(kind) = &it.kind { code { (kind) } " " } (sentence(&it.reason)) }
                }
            }
        }
    };
    Ok(Frame { title: "Unmanaged objects", done: &done, ..Frame::default() }
        .around(&visitor, content))
}

fn row(visitor: &Visitor, Unmanaged { row, object }: &Unmanaged) -> Markup {
    let button = |verb: &str, label: &str| {
        let button = html! { button name="ids" value=(format!("{}.{}", object.kind, object.id)) { (label) } };
        visitor.form(&format!("/stacks/{}/{verb}", row.stack), button)
    };
    html! {
        tr #(format!("unmanaged-{}", row.id)) {
            td.name { code { (visible(&object.id)) } @if object.name != object.id { small { (visible(&object.name)) } } }
            td.wide { code { (object.kind) } small { "found by " a href=(format!("/stacks/{}", row.stack)) { (row.stack) } } }
            td.number data-label="Found" { (ago(row.found_at)) }
            td.buttons {
                @if visitor.may_operate(&row.stack) { div { (button("import", "Import")) (button("acknowledge", "Acknowledge")) } }
            }
        }
    }
}
