//! Tracing into objects, tuples and `for` expressions.

use super::candidate::{Found, Kind};
use super::trace::{Element, Tracer, Wish, computed, step_of};
use super::values::{changed, satisfies};
use crate::lang::ast::{Expr, For};
use crate::lang::edit::{self, TextEdit};
use crate::value::{Data, Name, Step, Type, Value};

pub fn object(tracer: &Tracer<'_>, expr: &Expr, entries: &[(Expr, Expr)], wish: Wish<'_>) -> Found {
    let name_of =
        |key: &Expr| tracer.value(key).convert(&Type::String).ok()?.as_str().map(Name::from);
    let entry = |name: &Name| entries.iter().rfind(|(key, _)| name_of(key).as_ref() == Some(name));
    let add = |new: &[(&Name, &Value)]| {
        native(tracer, Kind::Addition, expr, || edit::add_entries(&expr.span, entries, new))
    };
    let remove = |(key, value): &(Expr, Expr)| {
        native(tracer, Kind::Change, expr, || vec![edit::remove_member(&key.span.to(&value.span))])
    };
    let Some((step, rest)) = wish.path.split_first() else {
        let Some(new) = wish.new.and_then(Value::fields) else { return tracer.rewrite(expr, wish) };
        let differences = entries.iter().filter_map(|own| match new.get(&name_of(&own.0)?) {
            Some(new) if satisfies(&tracer.value(&own.1), new) => None,
            Some(new) => Some(tracer.argument(&own.1, Wish::whole(new))),
            None => Some(remove(own)),
        });
        let more =
            Vec::from_iter(new.iter().filter(|(name, it)| entry(name).is_none() && !it.is_null()));
        return Found::all(differences.chain((!more.is_empty()).then(|| add(&more))).collect());
    };
    let Some(name) = step.name() else { return Found::default() };
    match (entry(name), rest, wish.new) {
        (Some(own), [], None) => remove(own),
        (Some((_, value)), ..) => tracer.argument(value, Wish { path: rest, ..wish }),
        (None, _, None) => Found::default(),
        (None, ..) => {
            changed(&Value::NULL, rest, wish.new).map(|it| add(&[(name, &it)])).unwrap_or_default()
        }
    }
}

pub fn tuple(tracer: &Tracer<'_>, expr: &Expr, items: &[Expr], wish: Wish<'_>) -> Found {
    let remove =
        |item: &Expr| native(tracer, Kind::Change, expr, || vec![edit::remove_member(&item.span)]);
    match (wish.path, wish.new) {
        ([], Some(new)) if new.items().is_some() => {}
        ([], _) => return tracer.rewrite(expr, wish),
        ([Step::Index(index)], None) => return items.get(*index).map(remove).unwrap_or_default(),
        ([Step::Index(index), rest @ ..], _) if *index < items.len() => {
            return tracer.argument(&items[*index], Wish { path: rest, ..wish });
        }
        _ => return Found::default(),
    }
    let is_set = wish.new.is_some_and(|it| matches!(it.data(), Data::Set(_)));
    // Each new member, with the item that it is written as already.
    let mut members =
        Vec::from_iter(wish.new.into_iter().flat_map(Value::children).map(|it| (it, None)));
    let mut gone = Vec::new();
    for item in items {
        let value = tracer.value(item);
        match members.iter_mut().find(|(new, own)| own.is_none() && satisfies(&value, new)) {
            Some((_, own)) => *own = Some(item),
            None => gone.push(item),
        }
    }
    let (mut gone, mut parts, mut appended) = (gone.into_iter(), Vec::new(), Vec::new());
    for (at, (new, _)) in members.iter().enumerate().filter(|(_, (_, own))| own.is_none()) {
        let next = members[at..].iter().find_map(|(_, own)| *own).filter(|_| !is_set);
        match (gone.next(), next) {
            (Some(item), _) => parts.push(tracer.argument(item, Wish::whole(new))),
            (None, Some(next)) => parts.push(native(tracer, Kind::Addition, expr, || {
                vec![edit::insert_before(&next.span, new)]
            })),
            (None, None) => appended.push(*new),
        }
    }
    parts.extend(gone.map(remove));
    if !appended.is_empty() {
        parts.push(native(tracer, Kind::Addition, expr, || {
            edit::add_items(&expr.span, items, &appended)
        }));
    }
    Found::all(parts)
}

pub fn comprehension(tracer: &Tracer<'_>, expr: &Expr, parts: &For, wish: Wish<'_>) -> Found {
    let (over, mut count) = (&parts.over, 0);
    let Some((step, rest)) = wish.path.split_first().filter(|_| !parts.grouped) else {
        return computed(expr);
    };
    for (key, value) in tracer.value(&over.collection).entries().unwrap_or_default() {
        let element = || Element {
            tracer: tracer.clone(),
            collection: over.collection.clone(),
            key: key.clone(),
            is_wrapped: false,
        };
        let inner =
            over.key.iter().fold(tracer.clone(), |it, name| it.binding(name, key.clone(), None));
        let inner = inner.binding(&over.value, value, Some(element()));
        if parts.condition.as_ref().is_some_and(|it| inner.value(it).as_bool() != Some(true)) {
            continue;
        }
        let name = |key| step_of(&inner.value(key).convert(&Type::String).ok()?);
        if parts
            .key
            .as_ref()
            .map_or(Some(Step::Index(count)), name)
            .is_some_and(|it| it.selects_same(step))
        {
            let wish = Wish { path: rest, ..wish };
            return match (rest, wish.new) {
                ([], None) => element().trace(wish),
                _ => inner.trace(&parts.value, wish),
            };
        }
        count += 1;
    }
    // A loop that only filters passes a new member on.
    tracer.trace(&over.collection, wish)
}

fn native(
    tracer: &Tracer<'_>,
    kind: Kind,
    expr: &Expr,
    edits: impl FnOnce() -> Vec<TextEdit>,
) -> Found {
    tracer.found(kind, &expr.span, (!edit::is_json(&expr.span)).then(edits))
}
