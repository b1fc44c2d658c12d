//! The plan as text for people.

mod block;
mod diff;
mod layout;
mod outline;
mod page;
mod pair;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use outline::{Entry, FORCES_REPLACEMENT, Line, Outline, lines};
pub use page::printable;

use super::secrets::{output_sides, secret_places, secret_places_in_drift};
use super::{drift, listed_changes};
use crate::engine::plan::{Action, Change, Drift, Goal, Plan, Reason};
use crate::lang::quoted;
use crate::module::addr::InstanceAddr;
use crate::module::blocks::ImportBy;
use crate::state::{Output, copied_paths};
use crate::value::{Marks, Name, Path};
use block::BlockDiff;
use diff::{Diff, Place, attribute_name};
use page::Page;
use pair::Pair;

const LEGEND: [(Action, &str, &str); 8] = [
    (Action::Create, "+", "create"),
    (Action::Update, "~", "update in place"),
    (Action::Delete, "-", "destroy"),
    (Action::DeleteThenCreate, "-/+", "destroy, then create a replacement"),
    (Action::CreateThenDelete, "+/-", "create a replacement, then destroy"),
    (Action::Forget, ".", "remove from the state, without destroying"),
    (Action::ForgetThenCreate, "./+", "create a replacement, and forget the old object"),
    (Action::Read, "<=", "read during the apply"),
];

pub fn text(plan: &Plan) -> String {
    let mut page = Page::default();
    outside_changes(&mut page, plan);
    resource_changes(&mut page, plan);
    output_changes(&mut page, plan);
    if plan.is_empty() {
        page.gap();
        page.prose(match plan.options.goal {
            Goal::Converge => "No changes. The infrastructure matches the configuration.",
            Goal::Destroy => "No changes. There is nothing to destroy.",
            Goal::RefreshOnly => "No changes. The state matches the infrastructure.",
        });
    }
    page.render()
}

/// Stored outputs, as an apply lists them at its end.
pub fn outputs_text(outputs: &BTreeMap<Name, Output>) -> String {
    let mut page = Page::default();
    for (name, output) in outputs {
        let marks = if output.sensitive { Marks::SENSITIVE } else { Marks::NONE };
        let value = output.value.clone().with_marks(marks);
        let entry = (attribute_name(name), Diff::of(Pair::of(&value, &value), &Place::default()));
        page.entries(0, &[entry], |_, _| true, false);
    }
    page.render()
}

/// A plan that only refreshes shows all that it found. Any other shows what it would undo.
fn outside_changes(page: &mut Page, plan: &Plan) {
    let only_refresh = plan.options.goal == Goal::RefreshOnly;
    let shown = |found: &&Drift| only_refresh || drift::undone(plan, found).is_some();
    let found: Vec<_> = plan.drift.iter().filter(shown).collect();
    if found.is_empty() {
        return;
    }
    page.prose(outline::DRIFT);
    for drift in found {
        let secret = secret_places_in_drift(plan, drift);
        let [stored, actual] =
            [&drift.stored, &drift.actual].map(|v| v.with_sensitive_paths(&secret));
        let diff = BlockDiff::of(&drift.kind.block, Pair::of(&stored, &actual), &Place::default());
        let what = if actual.is_null() { "has been deleted" } else { "has changed" };
        page.gap();
        page.prose(format!("  # {} {what}", drift.instance));
        if let Some(previous) = &drift.previous {
            page.prose(format!("  # (moved from {previous})"));
        }
        resource(page, diff.sign.symbol(), &drift.instance, &diff);
    }
    if only_refresh {
        page.gap();
        page.prose("An apply records this in the state, and changes no real object.");
    }
}

fn resource_changes(page: &mut Page, plan: &Plan) {
    let mut changes = listed_changes(plan);
    changes.retain(|change| change.has_effect());
    if changes.is_empty() {
        return;
    }
    page.gap();
    page.prose(outline::CHANGES);
    for (action, sign, meaning) in LEGEND {
        if changes.iter().any(|change| change.action == action) {
            page.line(1, sign, meaning);
        }
    }
    let places = secret_places(plan);
    for change in changes {
        page.gap();
        resource_change(page, change, &copied_paths(&change.provider, &places(change)));
    }
    page.gap();
    page.prose(format!("Plan: {}.", plan.summary()));
}

fn resource_change(page: &mut Page, change: &Change, also_secret: &[Path]) {
    let object = &change.object;
    let outcome = match change.action {
        Action::NoOp if change.imported.is_some() => "will be imported",
        Action::NoOp => "has a new address",
        Action::Forget => "will be removed from the state, but not destroyed",
        Action::Open => "will be opened",
        Action::Create => "will be created",
        Action::Read => "will be read during apply",
        Action::Update => "will be updated in-place",
        Action::DeleteThenCreate | Action::CreateThenDelete => "must be replaced",
        Action::ForgetThenCreate => "must be replaced, and the old object will not be destroyed",
        Action::Delete => "will be destroyed",
    };
    page.prose(format!("  # {object} {outcome}"));
    let moved = change.previous.as_ref().map(|previous| format!("moved from {previous}"));
    let imported = change
        .imported
        .as_ref()
        .map(|(ImportBy::Id(by) | ImportBy::Identity(by))| format!("imported from {by:?}"));
    for remark in reason(change).into_iter().chain(moved).chain(imported) {
        page.prose(format!("  # ({remark})"));
    }
    let [before, after] =
        [&change.before, &change.after].map(|v| v.with_sensitive_paths(also_secret));
    let after = if change.action == Action::Forget { before.clone() } else { after };
    let place = Place { replace_paths: &change.replace_paths, ..Place::default() };
    let diff = BlockDiff::of(&change.kind.block, Pair::of(&before, &after), &place);
    let sign = LEGEND.iter().find(|(action, ..)| *action == change.action);
    resource(page, sign.map_or("", |(_, sign, _)| sign), &object.instance, &diff);
}

fn reason(change: &Change) -> Option<String> {
    if change.object.deposed.is_some() {
        return Some("left behind by a replacement that did not finish".into());
    }
    let instance = &change.object.instance;
    let key = instance.key.as_ref().map(ToString::to_string).unwrap_or_default();
    Some(match change.reason? {
        Reason::CannotUpdate | Reason::InCheck => return None,
        Reason::Requested => "its replacement was asked for".into(),
        Reason::NoMoveTarget => "it has moved to a resource that is not declared".into(),
        Reason::Tainted => "it is tainted: its creation did not finish".into(),
        Reason::NoResourceConfig => {
            format!("the configuration no longer has {}", instance.resource)
        }
        Reason::NoModule => format!("the configuration no longer has {}", instance.module),
        Reason::WrongRepetition => "its block has gained or lost count or for_each".into(),
        Reason::Triggered => "something in its replace_triggered_by changes".into(),
        Reason::EnabledFalse => "it is no longer enabled".into(),
        Reason::CountIndex => format!("count no longer reaches {key}"),
        Reason::EachKey => format!("for_each no longer has {key}"),
        Reason::SkipDestroyInConfig => "its block has destroy = false".into(),
        Reason::SkipDestroyInState => {
            "its block had destroy = false when it was last applied".into()
        }
        Reason::ConfigUnknown => "some of its arguments are not known yet".into(),
        Reason::DependencyPending => "something that it depends on changes first".into(),
    })
}

fn resource(page: &mut Page, sign: &'static str, instance: &InstanceAddr, diff: &BlockDiff) {
    let resource = &instance.resource;
    let labels = [&resource.kind, &resource.name].map(|label| quoted(label)).join(" ");
    page.line(1, sign, format!("{} {labels}", resource.mode.keyword()));
    page.block(1, diff);
}

fn output_changes(page: &mut Page, plan: &Plan) {
    let changed = plan.outputs.iter().filter(|output| output.action != Action::NoOp);
    let compare = changed.map(|output| {
        let [before, after] = output_sides(output);
        let pair = Pair {
            before: (output.action != Action::Create).then_some(&before),
            after: (output.action != Action::Delete).then_some(&after),
        };
        let mut diff = Diff::of(pair, &Place::default());
        if output.action == Action::Update {
            // Also when only its sensitivity changes.
            diff.sign = pair::Sign::Change;
        }
        (attribute_name(&output.name), diff)
    });
    let entries: Vec<_> = compare.collect();
    if !entries.is_empty() {
        page.gap();
        page.prose(outline::OUTPUTS);
        page.entries(1, &entries, |_, _| true, true);
    }
}
