//! A picture of what depends on what in a stack's state.

mod fold;
mod place;

use std::collections::BTreeSet;

use axum::Extension;
use axum::extract::{Path, Query, State};
use maud::{Markup, html};

use self::fold::{Folded, Node};
use self::place::{HEIGHT, Placement, Point, WIDTH};
use super::parts::{count, link, visible};
use super::session::Visitor;
use super::stack::{Tab, tab};
use super::{Page, contents};
use crate::api::App;
use crate::store;

/// More could not be read, and would take long to place.
const MAX_NODES: usize = 300;
const MAX_LABEL_LENGTH: usize = 27;

/// Where the page is, and which modules it has unfolded.
struct View {
    stack: String,
    open: BTreeSet<String>,
}

pub async fn page(
    State(app): State<App>,
    Extension(visitor): Extension<Visitor>,
    Path(name): Path<String>,
    Query(parameters): Query<Vec<(String, String)>>,
) -> Page {
    let stack = visitor.stack(&app, &name).await?;
    let objects = store::state::objects(&app.store, stack.id, &store::Page::ALL).await?;
    let drift =
        store::drift::list(&app.store, &store::DriftFilter::open_in(stack.id), &store::Page::ALL)
            .await?;
    let drifted = drift.into_iter().map(|record| record.address).collect();
    let open = parameters.into_iter().filter(|(key, _)| key == "open").map(|(_, module)| module);
    let view = View { stack: name, open: open.collect() };
    let content = tokio::task::block_in_place(|| {
        let blocks = objects.iter().map(|(address, object)| (address, &*object.dependencies));
        view.render(&Folded::of(blocks, &view.open, &drifted, MAX_NODES))
    });
    Ok(tab(&visitor, &stack, Tab::Graph, content))
}

impl View {
    fn render(&self, graph: &Folded) -> Markup {
        if graph.nodes.is_empty() {
            return html! { section.card { (contents::nothing_yet()) } };
        }
        html! {
            p.quiet { "An arrow leads from a resource to what depends on it. Choose a module to unfold it." }
            @if !self.open.is_empty() {
                nav.chips aria-label="Unfolded modules" {
                    @for module in &self.open { a href=(self.toggle(module)) { "Fold " code { (visible(module)) } } }
                }
            }
            @if graph.left_out > 0 {
                p.banner.warn {
                    "The picture leaves out " (graph.left_out) " of " (graph.left_out + graph.nodes.len())
                    ". Fold modules, or look under Resources."
                }
            }
            label.fit { input #fit type="checkbox"; " Fit to the width" }
            section #graph .card.picture tabindex="0" aria-label="Dependency graph" { (self.picture(graph)) }
        }
    }

    /// Folding a module also folds those within it.
    fn toggle(&self, module: &str) -> String {
        let inner = format!("{module}.");
        let others = self.open.iter().filter(|it| *it != module && !it.starts_with(&inner));
        let opened = Some(module).filter(|_| !self.open.contains(module));
        let open = others.map(String::as_str).chain(opened).map(|module| ("open", module));
        link(&format!("/stacks/{}/graph", self.stack), open) + "#" + module
    }

    fn picture(&self, graph: &Folded) -> Markup {
        let Placement { size, nodes, edges } = Placement::of(graph.nodes.len(), &graph.edges);
        html! {
            svg width=(size.x) height=(size.y) viewBox={ "0 0 " (size.x) " " (size.y) } {
                marker #arrow viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto-start-reverse" {
                    path d="M0 0L8 4L0 8z" {}
                }
                @for edge in &edges {
                    path.edge d=(curve(&edge.points))
                        marker-start=[edge.is_reversed.then_some("url(#arrow)")]
                        marker-end=[(!edge.is_reversed).then_some("url(#arrow)")] {}
                }
                // The page opens at the module that was just unfolded.
                @for module in &self.open {
                    @let inner = format!("{module}.");
                    @let boxes = graph.nodes.iter().zip(&nodes).filter(|(node, _)| node.address.starts_with(&inner));
                    @if let Some((_, at)) = boxes.min_by_key(|(_, at)| (at.x, at.y)) {
                        rect.anchor #(module) x=(at.x) y=(at.y) width=(WIDTH) height=(HEIGHT) {}
                    }
                }
                @for (node, at) in graph.nodes.iter().zip(nodes) { (self.node(node, at)) }
            }
        }
    }

    fn node(&self, node: &Node, Point { x, y }: Point) -> Markup {
        let target = match node.is_module {
            true => self.toggle(&node.address),
            false => link(&format!("/stacks/{}/resources", self.stack), [("q", &node.address)]),
        };
        let objects = (node.is_module || node.objects > 1).then(|| count(node.objects, "object"));
        let drifted = (node.drifted > 0).then(|| format!("{} drifted", node.drifted));
        let within = Some(node.within.replace("module.", "")).filter(|it| !it.is_empty());
        let notes: Vec<_> =
            [drifted, objects, within.map(|it| format!("in {it}"))].into_iter().flatten().collect();
        html! {
            a.node.module[node.is_module].drifted[node.drifted > 0] id=[node.is_module.then_some(&node.address)] href=(target) {
                title { (visible(&node.address)) }
                rect x=(x) y=(y) width=(WIDTH) height=(HEIGHT) rx="7" {}
                text.kind x=(x + 11) y=(y + 17) { (label(&node.kind)) }
                text.name x=(x + 11) y=(y + 34) { (label(&node.name)) }
                text.notes x=(x + 11) y=(y + 50) { (label(&notes.join(" · "))) }
                @if node.is_module { text.plus x=(x + WIDTH - 20) y=(y + 20) { "+" } }
            }
        }
    }
}

fn label(text: &str) -> String {
    let text = visible(text);
    match text.chars().count() > MAX_LABEL_LENGTH {
        true => text.chars().take(MAX_LABEL_LENGTH - 1).chain(['…']).collect(),
        false => text,
    }
}

/// Leaves and reaches each point level.
fn curve(points: &[Point]) -> String {
    let start = points.first().map(|Point { x, y }| format!("M{x} {y}"));
    let bends = points.iter().zip(points.iter().skip(1)).map(|(from, to)| {
        let middle = from.x.midpoint(to.x);
        format!("C{middle} {} {middle} {} {} {}", from.y, to.y, to.x, to.y)
    });
    start.into_iter().chain(bends).collect()
}
