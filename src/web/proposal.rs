//! What has come of keeping drift or importing an object.

use maud::{Markup, html};

use super::layout::Frame;
use super::parts::{sentence, visible};
use super::session::Visitor;
use crate::controller::Proposal;

pub fn page(visitor: &Visitor, stack: &str, proposal: &Proposal) -> Markup {
    let Proposal { patch, to_apply, branch, pull_request, no_pull_request, .. } = proposal;
    let title =
        if pull_request.is_some() { "A pull request is open" } else { "A branch is pushed" };
    let lines = patch.lines().filter(|it| {
        !["diff ", "index ", "--- ", "new file "].iter().any(|start| it.starts_with(start))
    });
    let content = html! {
        div #heading .heading {
            h1 { (title) }
            div.actions {
                @if let Some(url) = pull_request { a.button.primary href=(url) rel="noreferrer" { "Review it" } }
                a.button href=(format!("/stacks/{stack}")) { "Back to " (stack) }
            }
        }
        p { "A plan of " code { (branch.as_deref().unwrap_or_default()) } " changes nothing else. Merge it to go ahead." }
        @if let Some(why) = no_pull_request { p.banner.warn { "No pull request was opened. " (sentence(why)) } }
        @for address in to_apply { p.quiet { code { (visible(address)) } " was put back already, and gets the kept value again after a merge." } }
        section #patch .card.padded { pre.value.patch {
            @for line in lines {
                @match line.strip_prefix("+++ b/") {
                    Some(file) => strong { (visible(file)) "\n" },
                    None => span.add[line.starts_with('+')].destroy[line.starts_with('-')].quiet[line.starts_with('@')] { (visible(line)) "\n" },
                }
            }
        } }
    };
    Frame { title, is_final: true, ..Frame::default() }.around(visitor, content)
}
