//! What surrounds every page.

use maud::{DOCTYPE, Markup, html};

use super::session::Visitor;
use super::{assets, receipts};

/// A page that keeps itself up to date.
#[derive(Default)]
pub struct Frame<'a> {
    pub title: &'a str,
    /// Events of other stacks do not concern it.
    pub stack: Option<&'a str>,
    /// The verb of the action that led here.
    pub done: &'a str,
    /// It shows clocks that run, and so is fetched again every few seconds.
    pub is_busy: bool,
    /// It answers a form, and so cannot be fetched again.
    pub is_final: bool,
}

impl Frame<'_> {
    pub fn around(&self, visitor: &Visitor, content: Markup) -> Markup {
        let grants = Vec::from_iter(
            visitor.caller.grants.iter().map(|it| format!("{} on {}", it.role, it.stacks)),
        );
        let menu = html! {
            nav aria-label="Main" { a href="/" { "Stacks" } a href="/drift" { "Drift" } a href="/runs" { "Runs" } }
            span #connection role="status" {}
            span.who title=(grants.join("\n")) { (visitor.caller.name) }
            (visitor.form("/sign-out", html! { button.plain { "Sign out" } }))
        };
        let main = html! {
            @if let Some(receipt) = receipts::text(visitor, self.done) {
                p #receipt role="status" { (receipt) }
            }
            main #content data-live=[(!self.is_final).then(|| self.stack.unwrap_or_default())] data-busy[self.is_busy] { (content) }
        };
        document(self.title, menu, main)
    }
}

/// A page that needs no session.
pub fn public(title: &str, content: Markup) -> Markup {
    document(title, html! {}, html! { main #content { (content) } })
}

fn document(title: &str, menu: Markup, main: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · aplomb" }
                link rel="icon" href=(assets::url("icon.svg"));
                link rel="stylesheet" href=(assets::url("app.css"));
                script src=(assets::url("app.js")) {}
            }
            body {
                a.skip href="#content" { "Skip to the content" }
                header.top {
                    a.brand href="/" aria-label="aplomb" { img src=(assets::url("icon.svg")) alt=""; span { "aplomb" } }
                    (menu)
                    button #theme .plain type="button" aria-label="Switch between light and dark" hidden { "◐" }
                }
                (main)
            }
        }
    }
}
