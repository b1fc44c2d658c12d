//! Tracing through the functions and templates whose result tells what went in.

use std::collections::BTreeSet;

use super::candidate::{Found, Kind};
use super::trace::{Tracer, Wish, computed, step_of};
use super::values::{changed, document, satisfies};
use crate::lang::ast::{Call, Expr, TemplatePart};
use crate::lang::edit::{self, TextEdit};
use crate::value::{Name, Step, Type, Value, json};

pub fn call(tracer: &Tracer<'_>, expr: &Expr, call: &Call, wish: Wish<'_>) -> Found {
    let text = |it: &Expr| tracer.value(it).as_str().map(str::to_owned);
    let found = || {
        Some(match (&*call.name.name, &call.arguments[..]) {
            _ if call.expand_last => return None,
            ("merge", maps) => merge(tracer, expr, maps, wish)?,
            ("try" | "coalesce" | "coalescelist", all) => {
                Found::any(all.iter().map(|it| tracer.trace(it, wish)))
            }
            ("lookup", [map, key, default @ ..]) => {
                let own = wish.within(&[step_of(&tracer.value(key))?], |it| tracer.trace(map, it));
                Found::any([own].into_iter().chain(default.iter().map(|it| tracer.trace(it, wish))))
            }
            ("element", [list, index]) => {
                let (index, length) = (
                    tracer.value(index).as_number()?.to_usize()?,
                    tracer.value(list).items()?.len(),
                );
                wish.within(&[Step::Index(index.checked_rem(length)?)], |it| tracer.trace(list, it))
            }
            ("concat" | "setunion", lists) => concat(tracer, lists, wish)?,
            (
                "toset" | "tolist" | "tomap" | "tostring" | "tonumber" | "tobool" | "compact"
                | "distinct" | "sort" | "trimspace" | "chomp" | "lower" | "upper",
                [only],
            ) => tracer.trace(only, wish),
            ("jsonencode", [only]) => {
                let new = json::infer(&document(wish.as_whole()?.as_str()?)?).ok()?;
                tracer.trace(only, Wish::whole(&new))
            }
            ("split", [separator, joined]) => {
                let new = changed(&tracer.value(expr), wish.path, wish.new)?;
                let parts = new.items()?.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?;
                tracer.trace(joined, Wish::whole(&parts.join(&text(separator)?).into()))
            }
            ("join", [separator, list]) => {
                let separator = text(separator).filter(|it| !it.is_empty())?;
                let parts = wish.as_whole()?.as_str()?.split(&separator).map(Value::from);
                tracer.trace(list, Wish::whole(&Value::tuple(parts)))
            }
            _ => return None,
        })
    };
    found().unwrap_or_else(|| computed(expr))
}

/// Later maps win, and tend to be those that reach the fewest objects.
fn merge(tracer: &Tracer<'_>, expr: &Expr, maps: &[Expr], wish: Wish<'_>) -> Option<Found> {
    let Some(step) = wish.path.first() else {
        let (old, new) = (tracer.value(expr), wish.new?);
        let names = BTreeSet::from_iter(
            [&old, new].into_iter().filter_map(Value::fields).flat_map(|it| it.keys()),
        );
        let differs = |name: &&Name| {
            !old.field(name).zip(new.field(name)).is_some_and(|(old, new)| satisfies(old, new))
        };
        let member = |name: &Name| {
            merge(
                tracer,
                expr,
                maps,
                Wish { path: &[Step::Key(name.clone())], new: new.field(name) },
            )
        };
        return names
            .into_iter()
            .filter(differs)
            .map(member)
            .collect::<Option<_>>()
            .map(Found::all);
    };
    let has_it = |map: &&Expr| tracer.value(map).child(step).is_some();
    if wish.new.is_none() && wish.path.len() == 1 {
        return Some(Found::all(
            maps.iter().filter(has_it).map(|it| tracer.trace(it, wish)).collect(),
        ));
    }
    let first = maps.iter().rposition(|it| has_it(&it)).unwrap_or(0);
    Some(Found::any(maps[first..].iter().rev().map(|it| tracer.trace(it, wish))))
}

fn concat(tracer: &Tracer<'_>, lists: &[Expr], wish: Wish<'_>) -> Option<Found> {
    let values =
        Vec::from_iter(lists.iter().map(|it| Vec::from_iter(tracer.value(it).children().cloned())));
    if let [Step::Index(index), rest @ ..] = wish.path {
        let mut places = lists
            .iter()
            .zip(&values)
            .flat_map(|(list, items)| (0..items.len()).map(move |at| (list, at)));
        let (list, at) = places.nth(*index)?;
        return Some(
            Wish { path: rest, ..wish }.within(&[Step::Index(at)], |it| tracer.trace(list, it)),
        );
    }
    // Each list in turn is to give what the others do not.
    let new = wish.as_whole()?;
    let alone = |(own, list): (usize, &Expr)| {
        let others =
            values.iter().enumerate().filter(|(at, _)| *at != own).flat_map(|(_, items)| items);
        let rest = new.children().filter(|it| !others.clone().any(|old| satisfies(old, it)));
        Some(tracer.trace(list, Wish::whole(&Value::collect(&new.ty(), rest.cloned().collect())?)))
    };
    Some(Found::any(lists.iter().enumerate().rev().filter_map(alone)))
}

/// A part can take the change if all others still stand around it.
pub fn template(tracer: &Tracer<'_>, expr: &Expr, parts: &[TemplatePart], wish: Wish<'_>) -> Found {
    let text = |part: &TemplatePart| match part {
        TemplatePart::Text(text) => Some(text.clone()),
        TemplatePart::Interpolation(it) => {
            tracer.value(it).convert(&Type::String).ok()?.as_str().map(Into::into)
        }
        _ => None,
    };
    let (new, texts) = (
        wish.as_whole().and_then(Value::as_str),
        parts.iter().map(text).collect::<Option<Vec<_>>>(),
    );
    let Some((new, texts)) = new.zip(texts) else { return computed(expr) };
    if parts.iter().all(|it| matches!(it, TemplatePart::Text(_))) {
        return tracer.rewrite(expr, wish);
    }
    let in_part = |(at, part): (usize, &TemplatePart)| {
        let own =
            new.strip_prefix(&texts[..at].concat())?.strip_suffix(&texts[at + 1..].concat())?;
        if let TemplatePart::Interpolation(inner) = part {
            let old = tracer.value(inner);
            return Some(
                tracer.trace(inner, Wish::whole(&Value::from(own).convert(&old.ty()).ok()?)),
            );
        }
        let text = match expr.span.text() {
            written if written.starts_with("<<") => in_heredoc(written, &texts[at], own)?,
            _ if edit::is_json(&expr.span) => return None,
            _ => edit::template_text(
                &[&parts[..at], &[TemplatePart::Text(own.into())], &parts[at + 1..]].concat(),
            )?,
        };
        Some(tracer.edit(Kind::Change, &expr.span, Some(TextEdit::new(&expr.span, text))))
    };
    Found::any(parts.iter().enumerate().filter_map(in_part).chain([computed(expr)]))
}

/// Only for a change within one line that stands there once.
fn in_heredoc(written: &str, old: &str, new: &str) -> Option<String> {
    let changed =
        Vec::from_iter(old.split('\n').zip(new.split('\n')).filter(|(old, new)| old != new));
    let [(old, new)] = changed[..] else { return None };
    let is_plain = !new.contains("${") && !new.contains("%{");
    (is_plain && written.matches(old).count() == 1).then(|| written.replace(old, new))
}
