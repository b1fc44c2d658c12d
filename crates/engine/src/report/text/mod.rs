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

pub use outline::{Entry, Outline};
pub use page::{FORCES_REPLACEMENT, Line, LineKind, printable};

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

pub fn outline(plan: &Plan) -> Outline {
    // A plan that only refreshes shows all that it found. Any other shows what it would undo.
    let only_refresh = plan.options.goal == Goal::RefreshOnly;
    let found = plan.drift.iter().filter(|it| only_refresh || drift::undone(plan, it).is_some());
    let places = secret_places(plan);
    let changes = listed_changes(plan).into_iter().filter(|change| change.has_effect());
    let entry = |it: &Change| resource_change(it, &copied_paths(&it.provider, &places(it)));
    Outline {
        versions: Vec::new(),
        goal: plan.options.goal,
        is_empty: plan.is_empty(),
        drift: found.map(|drift| outside_change(plan, drift)).collect(),
        changes: changes.map(entry).collect(),
        summary: plan.summary(),
        outputs: output_changes(plan),
    }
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
    page::text(&page.lines)
}

fn outside_change(plan: &Plan, drift: &Drift) -> Entry {
    let secret = secret_places_in_drift(plan, drift);
    let [stored, actual] = [&drift.stored, &drift.actual].map(|v| v.with_sensitive_paths(&secret));
    let diff = BlockDiff::of(&drift.kind.block, Pair::of(&stored, &actual), &Place::default());
    let (action, what) = match actual.is_null() {
        true => (Action::Delete, "has been deleted"),
        false => (Action::Update, "has changed"),
    };
    Entry {
        action,
        is_import: false,
        title: printable(&format!("{} {what}", drift.instance)),
        remarks: drift.previous.iter().map(|it| printable(&format!("moved from {it}"))).collect(),
        lines: resource(diff.sign.symbol(), &drift.instance, &diff),
    }
}

fn resource_change(change: &Change, also_secret: &[Path]) -> Entry {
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
    let moved = change.previous.as_ref().map(|previous| format!("moved from {previous}"));
    let imported = change
        .imported
        .as_ref()
        .map(|(ImportBy::Id(by) | ImportBy::Identity(by))| format!("imported from {by:?}"));
    let remarks = reason(change).into_iter().chain(moved).chain(imported);
    let [before, after] =
        [&change.before, &change.after].map(|v| v.with_sensitive_paths(also_secret));
    let after = if change.action == Action::Forget { before.clone() } else { after };
    let place = Place { replace_paths: &change.replace_paths, ..Place::default() };
    let diff = BlockDiff::of(&change.kind.block, Pair::of(&before, &after), &place);
    let sign = outline::LEGEND.iter().find(|(action, ..)| *action == change.action);
    Entry {
        action: change.action,
        is_import: change.imported.is_some(),
        title: printable(&format!("{object} {outcome}")),
        remarks: remarks.map(|remark| printable(&remark)).collect(),
        lines: resource(sign.map_or("", |(_, sign, _)| sign), &object.instance, &diff),
    }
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

fn resource(sign: &str, instance: &InstanceAddr, diff: &BlockDiff) -> Vec<Line> {
    let (mut page, resource) = (Page::default(), &instance.resource);
    let labels = [&resource.kind, &resource.name].map(|label| quoted(label)).join(" ");
    page.line(1, sign, &format!("{} {labels}", resource.mode.keyword()));
    page.block(1, diff);
    page.lines
}

fn output_changes(plan: &Plan) -> Vec<Line> {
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
    let mut page = Page::default();
    page.entries(1, &Vec::from_iter(compare), |_, _| true, true);
    page.lines
}
