//! From a place in an object to the argument or the nested blocks that stand for it.

use super::Obstacle;
use super::candidate::{Found, Kind};
use super::trace::{Element, Tracer, Wish};
use super::values::{changed, is_blank, satisfies};
use crate::engine::discovery::block_text;
use crate::engine::form::{DecodedBody, Item, Nested};
use crate::lang::edit;
use crate::value::{Name, Step, Value};

/// A nested block as it is written, or one of those that a `dynamic` block makes.
struct Written<'a, 'b> {
    item: &'b Item,
    tracer: Tracer<'a>,
    element: Option<Element<'a>>,
}

pub fn body(
    tracer: &Tracer<'_>,
    form: &DecodedBody,
    path: &[Step],
    [old, new]: [&Value; 2],
) -> Found {
    let Some((name, rest)) = path.split_first().and_then(|(step, rest)| Some((step.name()?, rest)))
    else {
        return Obstacle::NoArgument.into();
    };
    let is_gone = new.is_null() && rest.last().is_some_and(|it| it.name().is_some());
    let wish = Wish { path: rest, new: Some(new).filter(|_| !is_gone) };
    if let Some((expr, _)) = form.arguments.get(name) {
        let is_unset = rest.is_empty() && new.is_null() && expr.uses().traversals.is_empty();
        let removal = is_unset.then(|| {
            tracer.edit(Kind::Change, &expr.span, edit::remove_argument(&form.span, &expr.span))
        });
        return Found::any(removal.into_iter().chain([tracer.argument(expr, wish)]));
    }
    if let Some(nested) = form.nested.get(name) {
        let all = written(tracer, nested);
        let (own, inner) = match rest {
            [] => return blocks(tracer, form, (name, nested), &all, [old, new]),
            _ if nested.schema.holds_one() => (all.first(), rest),
            [Step::Index(index), inner @ ..] => (all.get(*index), inner),
            _ => (None, rest),
        };
        return match (own, changed(&Value::NULL, inner, wish.new)) {
            (Some(own), _) => body(&own.tracer, &own.item.form, inner, [old, new]),
            (None, Some(whole)) => add(tracer, form, (name, nested), &[&whole]),
            (None, None) => Found::default(),
        };
    }
    match changed(&Value::NULL, rest, wish.new).filter(|_| is_argument(form, name)) {
        Some(value) => {
            tracer.edit(Kind::Addition, &form.span, edit::add_argument(&form.span, name, &value))
        }
        None => Obstacle::NoArgument.into(),
    }
}

fn is_argument(form: &DecodedBody, name: &str) -> bool {
    form.nested.contains_key(name)
        || form.block.attributes.get(name).is_some_and(|it| it.optional || it.required)
}

fn written<'a, 'b>(tracer: &Tracer<'a>, nested: &'b Nested) -> Vec<Written<'a, 'b>> {
    let mut all = Vec::new();
    for item in &nested.items {
        let Some(dynamic) = &item.dynamic else {
            all.push(Written { item, tracer: tracer.clone(), element: None });
            continue;
        };
        for (key, value) in tracer.value(&dynamic.for_each).entries().unwrap_or_default() {
            let element = |is_wrapped| Element {
                tracer: tracer.clone(),
                collection: dynamic.for_each.clone(),
                key: key.clone(),
                is_wrapped,
            };
            let entry = Value::object([("key", key.clone()), ("value", value)]);
            let inner = tracer.clone().binding(&dynamic.iterator, entry, Some(element(true)));
            all.push(Written { item, tracer: inner, element: Some(element(false)) });
        }
    }
    all
}

/// For blocks that have no place of their own: those of a set, or of a list that has grown or shrunk.
fn blocks(
    tracer: &Tracer<'_>,
    form: &DecodedBody,
    kind: (&Name, &Nested),
    all: &[Written<'_, '_>],
    sides: [&Value; 2],
) -> Found {
    let [old, new] = sides.map(|it| match kind.1.schema.holds_one() {
        true => Vec::from_iter(Some(it).filter(|it| !it.is_null())),
        false => it.children().collect(),
    });
    let is_in =
        |one: &Value, others: &[&Value]| others.iter().any(|it| differing(one, it).is_empty());
    let mut added = Vec::from_iter(new.iter().copied().filter(|it| !is_in(it, &old)));
    let mut parts = Vec::new();
    for gone in old.iter().filter(|it| !is_in(it, &new)) {
        let Some(own) =
            all.iter().filter(|it| it.fits(gone)).max_by_key(|it| it.item.form.arguments.len())
        else {
            return Obstacle::Unreachable(form.span.to_string()).into();
        };
        let header = &own.item.form.span;
        let successor = (0..added.len())
            .min_by_key(|at| differing(gone, added[*at]).len())
            .map(|at| added.remove(at));
        match (successor, &own.element) {
            (Some(next), _) => {
                for name in
                    differing(gone, next).into_iter().filter(|it| is_argument(&own.item.form, it))
                {
                    let null = Value::NULL;
                    let sides = [gone, next].map(|it| it.field(name).unwrap_or(&null));
                    parts.push(body(
                        &own.tracer,
                        &own.item.form,
                        &[Step::Attr(name.clone())],
                        sides,
                    ));
                }
            }
            (None, Some(element)) => parts.push(element.trace(Wish { path: &[], new: None })),
            (None, None) => {
                parts.push(tracer.edit(Kind::Change, header, edit::remove_block(header)))
            }
        }
    }
    parts.extend((!added.is_empty()).then(|| add(tracer, form, kind, &added)));
    Found::all(parts)
}

fn add(
    tracer: &Tracer<'_>,
    form: &DecodedBody,
    (name, nested): (&Name, &Nested),
    values: &[&Value],
) -> Found {
    let texts = Vec::from_iter(values.iter().map(|it| block_text(name, &nested.schema.block, it)));
    let sibling = nested.items.last().map(|it| &it.form.span);
    tracer.edit(
        Kind::Addition,
        &form.span,
        edit::add_blocks(&form.span, sibling, &texts.join("\n\n")),
    )
}

fn differing<'a>(one: &'a Value, other: &Value) -> Vec<&'a Name> {
    let differs = |(name, own): &(&Name, &Value)| {
        !other.field(name).is_some_and(|it| it.same_as(own) || (is_blank(it) && is_blank(own)))
    };
    one.fields().into_iter().flatten().filter(differs).map(|(name, _)| name).collect()
}

impl Written<'_, '_> {
    /// Whether `block` has all the arguments that this one sets.
    fn fits(&self, block: &Value) -> bool {
        self.item.form.arguments.iter().all(|(name, (expr, _))| {
            let own = self.tracer.value(expr);
            own.is_null() || block.field(name).is_some_and(|it| satisfies(&own, it))
        })
    }
}
