//! A stack's runs, drift and answers about interrupted creates in one list, newest first.

use maud::{Markup, html};
use serde::Deserialize;

use super::parts::{self, ago, badge, exactly, link, roughly, run_tone, sentence, visible};
use super::session::Visitor;
use super::{drift, runs};
use crate::report::DriftKind;
use crate::store::recovery::GivenResolution;
use crate::store::{
    self, DriftRecord, Page, Run, RunFilter, RunStatus, StackRecord, Store, StoreError, Time,
};

const PAGE_SIZE: usize = 25;

/// The ids that a page starts below.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub struct Position {
    run: Option<i64>,
    drift: Option<i64>,
    answer: Option<i64>,
}

pub struct Timeline {
    moments: Vec<Moment>,
    position: Position,
    older: Option<Position>,
}

enum Moment {
    Run(Box<Run>),
    Drift(Box<DriftRecord>),
    Answer(GivenResolution),
}

impl Timeline {
    pub async fn read(
        store: &Store,
        stack: &StackRecord,
        position: Position,
    ) -> Result<Self, StoreError> {
        let page = |after| Page { after, limit: PAGE_SIZE as i64 + 1 };
        let filter = RunFilter { stack: Some(stack.id), ..RunFilter::default() };
        let mut runs =
            store::history::runs(store, &filter, &page(position.run)).await?.into_iter().peekable();
        let all =
            store::DriftFilter { stack: Some(stack.id), resolved_too: true, ..Default::default() };
        let drift = store::drift::list(store, &all, &page(position.drift)).await?;
        let (mut drift, mut moments, mut next) =
            (drift.into_iter().peekable(), Vec::new(), position);
        let mut answers = store::recovery::history(store, stack.id, &page(position.answer))
            .await?
            .into_iter()
            .peekable();
        while moments.len() < PAGE_SIZE {
            let found_at = drift.peek().map(|record| record.detected_at.0);
            let newest_other = found_at.max(runs.peek().map(|run| run.created_at.0));
            if let Some(answer) = answers.next_if(|it| Some(it.at.0) > newest_other) {
                next.answer = Some(answer.id);
                moments.push(Moment::Answer(answer));
            } else if let Some(run) =
                runs.next_if(|run| found_at.is_none_or(|at| run.created_at.0 >= at))
            {
                next.run = Some(run.id.0);
                moments.push(Moment::Run(Box::new(run)));
            } else if let Some(record) = drift.next() {
                next.drift = Some(record.id);
                moments.push(Moment::Drift(Box::new(record)));
            } else {
                break;
            }
        }
        let older = (runs.peek().is_some() || drift.peek().is_some() || answers.peek().is_some())
            .then_some(next);
        Ok(Self { moments, position, older })
    }

    pub fn render(&self, visitor: &Visitor, stack: &StackRecord) -> Markup {
        let at = |Position { run, drift, answer }| {
            let ids = [("run", run), ("drift", drift), ("answer", answer)].into_iter();
            let ids = ids.filter_map(|(name, id)| Some((name, id?.to_string())));
            link(&format!("/stacks/{}", stack.name), ids) + "#timeline"
        };
        let newest = Some(Position::default()).filter(|first| *first != self.position);
        html! {
            @if self.moments.is_empty() {
                div.card { (parts::empty("Nothing has happened yet", html! {
                    "The first run appears once the repository is fetched. Reconcile to fetch it now."
                })) }
            } @else {
                ol.timeline {
                    @for moment in &self.moments {
                        @match moment {
                            Moment::Run(run) => (of_run(run)),
                            Moment::Drift(record) => (of_drift(visitor, record)),
                            Moment::Answer(answer) => (of_answer(answer)),
                        }
                    }
                }
            }
            (parts::newest_and_older(newest.map(at), self.older.map(at)))
        }
    }
}

fn moment(id: String, tone: &str, at: Time, title: Markup, body: Markup) -> Markup {
    html! {
        li #(id) .(tone) {
            div.line { div { (title) } span.when { (ago(at)) span.exact { " · " (exactly(at)) } } }
            (body)
        }
    }
}

fn of_run(run: &Run) -> Markup {
    let tone = run_tone(run.status);
    let title = html! {
        a data-row href=(format!("/runs/{}", run.id)) { strong { "Run " (run.id) } } " "
        (badge(tone, run.status)) " "
        @if let Some(summary) = &run.summary { (parts::summary(summary)) }
    };
    // Why an applied run once waited is no longer news.
    let reason = run.notes.reason.as_ref().filter(|_| run.status != RunStatus::Applied);
    let body = html! {
        p {
            (runs::cause(run))
            @if let Some(by) = &run.approved_by { span.quiet { " · approved by " (by) } }
            @if let Some(by) = &run.rejected_by { span.quiet { " · rejected by " (by) } }
        }
        @if let Some(reason) = reason { p.quiet.clamp { (sentence(reason)) } }
    };
    moment(format!("run-{}", run.id), tone, run.created_at, title, body)
}

fn of_drift(visitor: &Visitor, record: &DriftRecord) -> Markup {
    let (name, verb) = match record.detail.kind {
        DriftKind::Unplanned => ("Unplanned change", "changed"),
        kind => ("Drift", kind.as_str()),
    };
    let title = html! { strong { (name) } " " code { (visible(&record.address)) } " was " (verb) };
    let body = html! {
        @if let Some(Time(end)) = record.resolved_at {
            @let lasted = roughly(end.duration_since(record.detected_at.0));
            @match record.corrected_by {
                Some(run) => p { "Corrected by " a href=(format!("/runs/{run}")) { "run " (run) } " after " (lasted) },
                None => p { "Gone after " (lasted) ", with no correction by aplomb" },
            }
            div.card { (drift::sides(record)) (drift::footer(visitor, record)) }
        } @else {
            p { a href=(format!("#open-{}", record.id)) { "Still open" } }
        }
    };
    moment(format!("drift-{}", record.id), "warn", record.detected_at, title, body)
}

fn of_answer(GivenResolution { id, at, actor, address, adopted_id }: &GivenResolution) -> Markup {
    let title = html! { strong { "Interrupted create" } " of " code { (visible(address)) } };
    let body = html! {
        p {
            (actor) " answered: "
            @match adopted_id {
                Some(id) => { "it exists, so adopt " code { (visible(id)) } }
                None => "it does not exist, so create it again",
            }
        }
    };
    moment(format!("answer-{id}"), "idle", *at, title, body)
}
