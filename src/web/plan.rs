//! A plan as a coloured diff, with what cannot be undone first.

use axum::Extension;
use axum::extract::{Path, State};
use maud::{Markup, html};

use super::parts::{self, Pager, badge};
use super::session::Visitor;
use crate::api::App;
use crate::api::problem::Problem;
use crate::engine::plan::Action;
use crate::report::{Entry, FORCES_REPLACEMENT, Line, LineKind, Outline};
use crate::store::RunId;
use crate::store::plans::{self, ShownPlan};

const PAGE_SIZE: usize = 100;

/// What happens to an object, in the order in which a page lists them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Destroy,
    Replace,
    Forget,
    Update,
    Create,
    Import,
    Move,
    Read,
    Other,
}

impl Kind {
    fn of(entry: &Entry) -> Self {
        match entry.action {
            Action::Delete => Self::Destroy,
            Action::DeleteThenCreate | Action::CreateThenDelete | Action::ForgetThenCreate => {
                Self::Replace
            }
            Action::Forget => Self::Forget,
            Action::Update => Self::Update,
            Action::Create => Self::Create,
            Action::Read => Self::Read,
            Action::NoOp if entry.is_import => Self::Import,
            Action::NoOp => Self::Move,
            Action::Open => Self::Other,
        }
    }

    fn tone_and_verb(self) -> (&'static str, &'static str) {
        match self {
            Self::Destroy => ("bad", "destroy"),
            Self::Replace => ("bad", "replace"),
            Self::Forget => ("warn", "forget"),
            Self::Update => ("warn", "update"),
            Self::Create => ("good", "create"),
            Self::Import => ("busy", "import"),
            Self::Move => ("idle", "move"),
            Self::Read => ("idle", "read"),
            Self::Other => ("idle", "open"),
        }
    }
}

pub async fn text(
    State(app): State<App>,
    Extension(visitor): Extension<Visitor>,
    Path(id): Path<RunId>,
) -> Result<String, Problem> {
    visitor.run(&app, id).await?;
    let text = plans::shown(&app.store, id).await?.map(ShownPlan::text);
    text.ok_or_else(|| Problem::not_found(format!("run {id} has no plan")))
}

/// Its text was made printable when it was written.
pub fn render(id: RunId, plan: ShownPlan, page: Option<usize>) -> Markup {
    let as_text = html! { a href=(format!("/runs/{id}/plan.txt")) { "As text" } };
    let Outline { drift, mut changes, outputs, .. } = match plan {
        ShownPlan::Outline(outline) => outline,
        ShownPlan::Text(text) => {
            return html! {
                div.heading { h2 { "Plan" } (as_text) }
                div.card { pre.diff { (text) } }
            };
        }
    };
    changes.sort_by_key(Kind::of);
    let pager = Pager::new(page, PAGE_SIZE, changes.len());
    html! {
        div.heading {
            h2 {
                "Plan"
                @for alike in changes.chunk_by(|a, b| Kind::of(a) == Kind::of(b)) {
                    @let (tone, verb) = Kind::of(&alike[0]).tone_and_verb();
                    " " (badge(tone, format!("{} to {verb}", alike.len())))
                }
            }
            (as_text)
        }
        @if changes.is_empty() { p.card.padded.quiet { "This plan changes no object." } }
        @for change in pager.of(&changes) {
            @let (tone, verb) = Kind::of(change).tone_and_verb();
            (entry(badge(tone, verb), change))
        }
        (pager.links(&format!("/runs/{id}"), "#plan"))
        @if !outputs.is_empty() {
            h2 { "Outputs" }
            div.card { (diff(&outputs)) }
        }
        @if !drift.is_empty() {
            h2 { "Changed outside of aplomb" }
            @for found in drift.iter().take(PAGE_SIZE) { (entry(badge("warn", "drift"), found)) }
            @if drift.len() > PAGE_SIZE { p.quiet { "The plan's text has all " (drift.len()) "." } }
        }
    }
}

fn entry(badge: Markup, entry: &Entry) -> Markup {
    html! {
        details.card.entry open {
            summary data-row { (badge) " " code { (entry.title) } }
            @for remark in &entry.remarks { p.remark { (parts::sentence(remark)) } }
            (diff(&entry.lines))
        }
    }
}

fn diff(lines: &[Line]) -> Markup {
    // A heredoc that comes or goes as a whole has its sign only on the line that opens it.
    let signs = lines.iter().scan("", |opening, line| {
        if line.kind != LineKind::Heredoc {
            *opening = if line.sign == "~" { "" } else { &line.sign };
        }
        Some(if line.sign.is_empty() { *opening } else { &line.sign })
    });
    html! {
        pre.diff {
            @for (line, sign) in lines.iter().zip(signs) {
                @let class = match sign {
                    "+" => "add",
                    "-" | "-/+" | "+/-" => "destroy",
                    "~" => "change",
                    _ => "same",
                };
                span.(class) {
                    (line)
                    @if line.forces_replacement { mark { (FORCES_REPLACEMENT) } }
                    "\n"
                }
            }
        }
    }
}
