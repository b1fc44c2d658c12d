//! A stack's resources and outputs, with secrets hidden as the API hides them.

use axum::Extension;
use axum::extract::{Path, Query, State};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::Value as Json;

use super::parts::{self, Pager, badge, link, visible};
use super::session::Visitor;
use super::stack::{Tab, tab};
use super::values::value;
use super::{Page, requests};
use crate::api::App;
use crate::api::contents::RedactedState;
use crate::api::types::Resource;
use crate::lang::HIDDEN;
use crate::store;
use crate::value::Type;

const PAGE_SIZE: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    q: String,
    page: Option<usize>,
}

pub async fn resources(
    State(app): State<App>,
    Extension(visitor): Extension<Visitor>,
    Path(name): Path<String>,
    Query(Filter { q, page }): Query<Filter>,
) -> Page {
    let stack = visitor.stack(&app, &name).await?;
    let mut objects = Vec::from_iter(store::state::addresses(&app.store, stack.id).await?);
    let (is_empty, wanted) = (objects.is_empty(), q.trim().to_lowercase());
    // The graph links to blocks, whose addresses lack the keys of their modules.
    objects.retain(|address| {
        address.to_string().to_lowercase().contains(&wanted)
            || address.instance.block().to_string() == q
    });
    let pager = Pager::new(page, PAGE_SIZE, objects.len());
    let listed = Vec::from_iter(pager.of(&objects).iter().map(ToString::to_string));
    let listed = store::state::objects_at(&app.store, stack.id, &listed).await?;
    let redacted = RedactedState::of(&app, &stack).await?;
    let drift =
        store::drift::list(&app.store, &store::DriftFilter::open_in(stack.id), &store::Page::ALL)
            .await?;
    let here = format!("/stacks/{name}/resources");
    let content = html! {
        @if !is_empty {
            form #search .search role="search" action=(here) {
                input type="search" name="q" value=(q) aria-label="Search resources"
                    placeholder="Search by address" aria-keyshortcuts="/";
                button { "Search" }
            }
        }
        section #resources .card {
            @if is_empty {
                (nothing_yet())
            } @else if objects.is_empty() {
                (parts::empty("No resource matches", html! { "Change the search, or " a href=(here) { "show all" } "." }))
            }
            @for (address, object) in &listed {
                @let shown = redacted.resource(address, object);
                @let may_replace = shown.mode == "managed" && address.deposed.is_none() && requests::are_possible(&visitor, &stack);
                @let actions = may_replace.then(|| requests::replace(&visitor, &stack, &shown.address));
                (resource(&shown, drift.iter().any(|it| it.address == shown.address), objects.len() == 1, actions))
            }
        }
        (pager.links(&link(&here, [("q", &q)]), ""))
    };
    Ok(tab(&visitor, &stack, Tab::Resources, content))
}

pub async fn outputs(
    State(app): State<App>,
    Extension(visitor): Extension<Visitor>,
    Path(name): Path<String>,
) -> Page {
    let stack = visitor.stack(&app, &name).await?;
    let outputs = store::state::outputs(&app.store, stack.id, &store::Page::ALL).await?;
    let redacted = RedactedState::of(&app, &stack).await?;
    let shown = Vec::from_iter(outputs.into_iter().map(|(name, it)| redacted.output(name, &it)));
    let content = html! {
        section #outputs .card {
            @if shown.is_empty() {
                (parts::empty("No outputs", html! {
                    "Each " code { "output" } " block of the root module appears here once it is applied."
                }))
            } @else {
                (values(shown.iter().map(|output| (&output.name, &output.value))))
            }
        }
    };
    Ok(tab(&visitor, &stack, Tab::Outputs, content))
}

pub fn nothing_yet() -> Markup {
    let advice = html! {
        "They appear as the first run applies. To bring in what exists already, use "
        code { "aplomb state push" } " or " code { "import" } " blocks."
    };
    parts::empty("No resources", advice)
}

fn resource(
    resource: &Resource,
    has_drifted: bool,
    is_open: bool,
    actions: Option<Markup>,
) -> Markup {
    let attributes = resource.attributes.as_object().into_iter().flatten();
    html! {
        details #(format!("resource-{}", resource.address)) .entry open[is_open] {
            summary data-row {
                code { (visible(&resource.address)) }
                @if has_drifted { " " (badge("warn", "drifted")) }
                @if resource.gone { " " (badge("bad", "gone")) }
                @if resource.tainted { " " (badge("bad", "tainted")) }
            }
            (values(attributes.map(|(name, it)| (name, untyped(it))).filter(|(_, value)| !value.is_null())))
            @if let Some(actions) = actions { (actions) }
        }
    }
}

/// An attribute of dynamic type, as those of `terraform_data` are, is stored beside its type.
fn untyped(json: &Json) -> &Json {
    let is_typed = json.as_object().is_some_and(|it| it.len() == 2)
        && (Type::from_json(&json["type"]).is_ok() || json["type"] == HIDDEN);
    json.get("value").filter(|_| is_typed).unwrap_or(json)
}

fn values<'a>(values: impl Iterator<Item = (&'a String, &'a Json)>) -> Markup {
    html! {
        table.values {
            tbody {
                @for (name, json) in values {
                    tr { th scope="row" { code { (visible(name)) } } td { (value(json)) } }
                }
            }
        }
    }
}
