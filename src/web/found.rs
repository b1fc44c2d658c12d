//! The objects, modules and providers that a search has found.

use maud::{Markup, html};

use super::parts::{link, visible};
use crate::api::types::Found;

const MAX_DEPENDENCIES: usize = 200;

pub fn sections(Found { objects, truncated, dependencies }: &Found) -> Markup {
    let stack = |name: &str| html! { td.name { a href=(format!("/stacks/{name}")) { (name) } } };
    html! {
        @if !objects.is_empty() {
            h2 { "Objects" }
            section #objects .card { table.list {
                thead { tr { th { "Stack" } th { "Address" } th { "Id" } } }
                tbody { @for it in objects { tr {
                    (stack(&it.stack))
                    td.wide { a data-row href=(link(&format!("/stacks/{}/resources", it.stack), [("q", &it.address)])) { code { (visible(&it.address)) } } }
                    td.wide { code { (visible(it.id.as_deref().unwrap_or_default())) } }
                } } }
            } }
        }
        @if !dependencies.is_empty() {
            h2 { "Modules and providers" }
            section #dependencies .card { table.list {
                thead { tr { th { "Stack" } th { "Uses" } th.number { "Version" } } }
                tbody { @for it in dependencies.iter().take(MAX_DEPENDENCIES) { tr {
                    (stack(&it.stack))
                    td.wide { (it.kind) " " code { (visible(&it.source)) } }
                    td.number { (it.version.as_deref().unwrap_or_default()) }
                } } }
            } }
        }
        @if *truncated || dependencies.len() > MAX_DEPENDENCIES { p.quiet { "There are more. Narrow the search." } }
    }
}
